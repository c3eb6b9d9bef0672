"""From the solver's answer to an estimate: its covariance, and whether it can be trusted."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tram.arrays import Array
from tram.bases.discrete import DiscreteBasis
from tram.engine.covariance import Covariance
from tram.engine.existence import undetermined
from tram.engine.newton import Solution
from tram.errors import ConvergenceWarning, DataError, OptionError, choose, listing, warn

if TYPE_CHECKING:
    from tram.model import TransformationModel


@dataclass(frozen=True)
class Estimate:
    """A fit in the engine's coordinates, without the data. ``problem`` says why it did not converge, if so."""

    params: Array
    llf: float
    covariance: Covariance
    cov_type: str
    problem: str | None
    iterations: int
    nobs: int
    total_weight: float
    n_missing: int
    n_censored: int
    n_clusters: int | None
    constrained: bool  # a constraint of the user's binds


class Counts(NamedTuple):
    nobs: int
    total_weight: float
    n_missing: int
    n_censored: int


def estimate(model: "TransformationModel", solution: Solution, cov_type: str | None) -> Estimate:
    usual = "cluster" if model.clustered else "nonrobust"
    cov_type = choose("cov_type", cov_type or usual, ["nonrobust", "HC0", "cluster"])
    if cov_type == "cluster" and not model.clustered:
        raise OptionError("cov_type='cluster' needs clusters. Give them to the model: cluster='id'.")
    if not np.isfinite(solution.value):
        raise DataError(
            f"The likelihood of '{model.spec.response_name}' is zero at every starting value. "
            "Check the offset, fixed values and constraints for numbers far too large."
        )
    covariance = model.problem.covariance(solution)
    trouble = diagnose(model, solution, covariance)
    if trouble:
        warn(trouble, ConvergenceWarning)
    n_clusters = None
    if cov_type != "nonrobust":
        meat, n_clusters = model.meat(solution.params, cov_type == "cluster")
        if n_clusters == 1:
            raise DataError("cluster has one value in all fitted rows, and a cluster-robust covariance needs several.")
        covariance = replace(covariance, meat=meat)
    constrained = bool(solution.binding.rows[:, model.spec.layout.n_baseline :].any())
    found = solution.params, solution.value, covariance, cov_type, trouble, solution.iterations
    return Estimate(*found, *model.counts, n_clusters, constrained)


def diagnose(model: "TransformationModel", solution: Solution, covariance: Covariance) -> str | None:
    """Why the solution is not a finite, unique maximum; None if it is."""
    spec, layout = model.spec, model.spec.layout
    name = spec.response_name
    if model.endless_strata:
        return (
            f"The baseline does not exist in the stratum {listing(model.endless_strata)}, where '{name}' is always "
            "censored or in one category. The coefficients are those without it. Merge or drop that stratum."
        )
    theta = layout.split(solution.params)[0]
    if not solution.converged and np.abs(theta).max() > 1e6 and model.marginal.has_exact:
        return (
            f"The estimates do not exist: the terms {listing(spec.recipe.term_columns)} reproduce '{name}' exactly "
            "in all or some rows. Remove a term that is computed from the response, or use more rows."
        )
    found = undetermined(layout, solution.params, covariance, model.problem.likelihood.mean_weight, solution.converged)
    if found is not None:
        names = listing(np.array(spec.recipe.coefficient_names)[found.coefficients])
        if found.infinite:
            return (
                f"The estimate of {names} does not exist (separation): the likelihood keeps rising as it grows, "
                "as when all rows of a group are censored or in an end category. Merge such levels, or remove the term."
            )
        return f"The data do not identify {names}: other values fit equally well. Remove one of these terms."
    if not solution.converged and layout.scale.size and np.abs(solution.params).max() > 300:
        return (
            f"The estimates do not exist: the likelihood keeps rising as {listing(spec.recipe.scale.names)} shrink "
            "the scale of some rows to nothing. Use more rows, or fewer scale terms."
        )
    if not solution.converged:
        return (
            f"The fit did not converge in {solution.iterations} iterations, so its numbers cannot be trusted. "
            "Raise maxiter, use fewer terms, or centre the variables of a model with scale terms."
        )
    if (
        isinstance(layout.basis, DiscreteBasis)
        and spec.outcome.kind == "ordinal"
        and model.held_sample.covariates.cell is not None
    ):
        return _empty_end_category(model)
    return None


def _empty_end_category(model: "TransformationModel") -> str | None:
    response, cell, strata = model.held_sample.response, model.held_sample.covariates.cell, model.spec.recipe.strata
    assert cell is not None and strata is not None
    lacking = (np.bincount(cell, response.lower == -np.inf) == 0) | (np.bincount(cell, response.upper == np.inf) == 0)
    if not lacking.any():
        return None
    return (
        f"A threshold does not exist in the stratum {listing(np.array(strata.cell_names())[lacking])}, which has no "
        f"row in an end category of '{model.spec.response_name}'. The coefficients hold. Merge categories or strata."
    )
