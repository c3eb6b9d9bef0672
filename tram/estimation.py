"""From the solver's answer to an estimate: its covariance, and whether it can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tram.arrays import Array
from tram.bases.smooth import LinearBasis
from tram.engine.covariance import Covariance
from tram.engine.existence import Undetermined, undetermined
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
    elif model.spec.layout.scale_shift:
        _warn_of_overflow(model, solution.params)
    n_clusters = None
    if cov_type != "nonrobust":
        meat, n_clusters = model.meat(solution.params, cov_type == "cluster")
        if n_clusters == 1:
            raise DataError("cluster has one value in all fitted rows, and a cluster-robust covariance needs several.")
        covariance = replace(covariance, meat=meat)
    constrained = bool(solution.binding.rows[:, model.spec.layout.n_baseline :].any())
    found = solution.params, solution.value, covariance, cov_type, trouble, solution.iterations
    return Estimate(*found, *model.counts, n_clusters, constrained)


def _warn_of_overflow(model: "TransformationModel", params: Array) -> None:
    """Under ``scale_shift`` the shift coefficients are reported where the scale columns are 0."""
    layout = model.spec.layout
    if abs(layout.scale.center @ layout.scale.coefficients(params[layout.size - layout.scale.size :])) > 600:
        warn(
            f"The scale terms {listing(model.spec.recipe.scale.names)} lie so far from 0 that the shift coefficients "
            "there are beyond the range of numbers. Predictions hold. Centre these terms, as with scale()."
        )


def _ranks_perfectly(model: "TransformationModel", params: Array) -> bool:
    """Whether a huge shift orders all responses. Only the stiffness of a smooth baseline then keeps it finite."""
    layout, sample = model.spec.layout, model.held_sample
    if model.baseline.transformation != "smooth" or np.linalg.norm(layout.split(params)[1]) < 30:
        return False
    exact = sample.take(sample.response.exact)
    shift = layout.predictors(params, exact.covariates)[0]
    y = exact.response.upper
    return len(y) > 2 and bool((np.diff(y[np.lexsort((y, -shift))]) >= 0).all())


def diagnose(model: "TransformationModel", solution: Solution, covariance: Covariance) -> str | None:
    """Why the solution is not a finite, unique maximum; None if it is."""
    spec, layout = model.spec, model.spec.layout
    name = spec.response_name
    if endless := model.endless_strata or _censored_groups(model):
        return (
            f"The baseline does not exist in the stratum {listing(endless)}, where '{name}' is always "
            "censored or in one category. The coefficients are those without it. Merge or drop that stratum."
        )
    theta = layout.split(solution.params)[0]
    runs_off = not solution.converged and np.abs(theta).max() > 1e6
    if model.marginal.has_exact and (runs_off or _ranks_perfectly(model, solution.params)):
        terms = [*spec.recipe.term_columns, *(spec.recipe.strata.variables if spec.recipe.strata else [])]
        return (
            f"The estimates do not exist: the terms {listing(terms)} reproduce '{name}' exactly "
            "in all or some rows. Remove a term that is computed from the response, or use more rows."
        )
    found = undetermined(layout, solution.params, covariance, model.problem.likelihood.mean_weight, solution.converged)
    if found and solution.converged and _determined_without_weights(model):
        found = None
    found = found or _still_rising(model, solution)
    if found is not None:
        names = listing(np.array(spec.recipe.coefficient_names)[found.coefficients])
        if found.infinite:
            return (
                f"The estimate of {names} does not exist (separation): the likelihood keeps rising as it grows, "
                "as when all rows of a group are censored or in an end category. Merge such levels, or remove the term."
            )
        return (
            f"The data do not identify {names}: other values fit equally well. Remove one of these terms; or, if a "
            "small group is all censored or in an end category (separation), merge it with another."
        )
    if runs_off and not layout.scale.size:
        return (
            f"The baseline's estimate does not exist: its coefficients grow without end where '{name}' has almost no "
            "rows. Lower the order, or use the default spline."
        )
    far_out = np.abs(solution.params).max() > 300 or np.abs(layout.split(solution.params)[2]).max(initial=0) > 20
    if not solution.converged and layout.scale.size and far_out:
        return (
            f"The estimates do not exist: the likelihood keeps rising as {listing(spec.recipe.scale.names)} shrink "
            "the scale of some rows to nothing. Use more rows, or fewer scale terms."
        )
    if not solution.converged:
        remedy = "use fewer terms"
        if layout.scale.size:
            remedy = (
                f"check the scale terms {listing(spec.recipe.scale.names)}: centre them, and look for an outlier or "
                "a level with few rows, whose scale can shrink without end"
            )
        return (
            f"The fit did not converge in {solution.iterations} iterations, so its numbers cannot be trusted. "
            f"Raise maxiter, or {remedy}."
        )
    if spec.outcome.kind == "ordinal":
        return _empty_end_category(model)
    return _one_inspection(model) or _flat_line(model, theta)


def _determined_without_weights(model: "TransformationModel") -> bool:
    """Among heavy rows, a coefficient that rests on light ones looks flat. Yet weights do not decide if it exists."""
    weights = model.held_sample.weights
    # Beyond the upper ratio the solver's tolerance hides the light rows.
    if model.survey or weights is None or not 10 < weights.mean() / weights.min() < 1e7:
        return False
    problem = model.varied(frame=replace(model.frame, weights=None)).problem
    solution = problem.solve()
    flat = undetermined(problem.layout, solution.params, problem.covariance(solution), 1.0, solution.converged)
    return solution.converged and flat is None


def _flat_line(model: "TransformationModel", theta: Array) -> str | None:
    """A linear baseline of slope 0, which censored rows alone can prefer."""
    spec = model.spec
    if not isinstance(spec.layout.basis, LinearBasis) or model.marginal.has_exact or spec.recipe.strata is not None:
        return None
    if spec.baseline.slope is not None or np.ptp(theta) > 1e-8:
        return None
    return (
        f"The scale of '{spec.response_name}' does not exist: the probability of lying below a limit does not rise "
        "with the limit. Check which end of each interval is open."
    )


@np.errstate(all="ignore")
def _still_rising(model: "TransformationModel", solution: Solution) -> Undetermined | None:
    """Huge coefficients that can grow further at no loss.

    In Cauchy tails the curvature is lost to rounding long before the climb ends, so standard errors do not tell.
    """
    problem, layout, params = model.problem, model.spec.layout, solution.params
    start = layout.n_baseline
    if (layout.scale.size and not solution.converged) or np.abs(params[start:]).max(initial=0) < 1e3:
        return None
    # From further out, the climb returns to a maximum if there is one.
    further = problem.solve(1.1 * params, maxiter=15)
    step = further.params - params
    lost = (solution.value - further.value) / problem.likelihood.mean_weight
    if not -1e-2 < lost < 1e-6 or step[start:] @ params[start:] < 0.03 * params[start:] @ params[start:]:
        return None
    jacobian = layout.coefficient_jacobian(params)
    share = np.abs(jacobian @ step) / np.linalg.norm(jacobian, axis=1)
    return Undetermined(share > 0.05 * np.nanmax(share), infinite=True)


def _open_ends(model: "TransformationModel") -> Iterator[tuple[str, float, float]]:
    """For each group of rows with a baseline of its own, the shares that are open below and open above."""
    sample, strata = model.held_sample, model.spec.recipe.strata
    if strata is None:
        return
    cell, varying = sample.covariates.cell, sample.covariates.varying
    below, above = sample.response.lower == -np.inf, sample.response.upper == np.inf
    if cell is not None:
        counts = np.maximum(np.bincount(cell), 1)
        yield from zip(strata.cell_names(), np.bincount(cell, below) / counts, np.bincount(cell, above) / counts)
    # The sketch of a large Dask frame need not hold a rare group's events.
    elif varying is not None and len(sample) == model.counts.nobs and (below.any() or above.any()):
        yield from ((name, below[rows].mean(), above[rows].mean()) for name, rows in strata.groups(varying))


def _censored_groups(model: "TransformationModel") -> list[str]:
    """Under numeric or additive strata, the groups that are all censored on one side."""
    if model.held_sample.covariates.varying is None or model.spec.baseline.anchored:
        return []
    return [name for name, below, above in _open_ends(model) if max(below, above) == 1]


def _empty_end_category(model: "TransformationModel") -> str | None:
    lacking = [name for name, below, above in _open_ends(model) if min(below, above) == 0]
    if not lacking:
        return None
    return (
        f"A threshold does not exist in the stratum {listing(lacking)}, which has no row in an end category "
        f"of '{model.spec.response_name}'. The coefficients hold. Merge categories or strata."
    )


def _one_inspection(model: "TransformationModel") -> str | None:
    """Rows that are all censored at one value tell the probability there, and nothing of the baseline's slope."""
    spec, response = model.spec, model.held_sample.response
    if model.marginal.has_exact or spec.outcome.discrete or spec.baseline.slope is not None:
        return None
    ends = np.concatenate([response.lower[response.lower > spec.outcome.bounds[0]], response.upper])
    ends = ends[ends < np.inf]
    if ends.min() < ends.max():
        return None
    return (
        f"The data do not identify the baseline: all rows of '{spec.response_name}' are censored at {ends[0]:g}, so "
        "only the probability of that value is known. The coefficients hold. Use Polr for a binary response."
    )
