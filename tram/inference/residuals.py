"""Residuals and scores of the fitted rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from tram import limits
from tram.arrays import Array
from tram.bases.outcome import Outcome
from tram.engine.likelihood import Likelihood
from tram.errors import DataError, LimitError, choose
from tram.formula.values import where

if TYPE_CHECKING:
    from tram.results.fit import Fit

TYPES = ("score", "cox-snell", "martingale", "deviance", "quantile")


def row_likelihood(fit: "Fit") -> Likelihood:
    """The fit's likelihood, with its rows in memory."""
    sample, known = fit.model.sample, fit.model.problem.likelihood
    if isinstance(known, Likelihood) and known.layout is fit.spec.layout:
        return known
    return Likelihood.of(fit.spec.layout, sample)


@np.errstate(all="ignore")
def residuals(fit: "Fit", type: str, rng: Any) -> Array:
    choose("type", type, TYPES)
    if type == "score":
        return -row_likelihood(fit).row_slopes(fit.estimate.params)[0]
    link = fit.spec.layout.distribution
    entry, lower, upper, cutoff = _ends(fit)
    seen = link.log_interval(entry, cutoff)
    if type == "quantile":
        share, within = np.random.default_rng(rng).random(len(seen)), link.log_interval(lower, upper)
        below = np.logaddexp(link.log_interval(entry, lower), np.log(share) + within)
        above = np.logaddexp(link.log_interval(upper, cutoff), np.log1p(-share) + within)
        return np.where(below < above, 1, -1) * special.ndtri_exp(np.minimum(below, above) - seen)
    event = _events(fit, type)
    # Where little hazard has accrued, the share that is gone has more digits than the share that is left.
    gone = np.exp(link.log_interval(entry, lower) - seen)
    hazard = np.where(gone < 0.5, -np.log1p(-gone), seen - link.log_interval(lower, cutoff))
    martingale = event - hazard
    if type == "deviance":
        return np.sign(martingale) * np.sqrt(np.maximum(-2 * (martingale + special.xlogy(event, hazard)), 0))
    return hazard if type == "cox-snell" else martingale


def _ends(fit: "Fit") -> tuple[Array, Array, Array, Array]:
    """z where each row came under observation, at the ends of its response, and where it left."""
    response = fit.model.sample.response
    # As in the likelihood, the bounds play no part.
    distribution = replace(fit.distribution_of(fit.rows_of(None)), outcome=Outcome())

    def z_at(y: Array | None, default: float) -> Array:
        return np.full(len(response), default) if y is None else distribution.transform(y)[0]

    entry, cutoff = z_at(response.entry, -np.inf), z_at(response.cutoff, np.inf)
    lower, upper = (np.clip(distribution.transform(y)[0], entry, cutoff) for y in (response.lower, response.upper))
    return entry, lower, upper, cutoff


def _events(fit: "Fit", type: str) -> Array:
    response = fit.model.sample.response
    other = ~response.exact & (response.upper < np.inf)
    if other.any():
        kind = "discrete" if fit.spec.outcome.discrete else "left- or interval-censored"
        raise DataError(
            f"type='{type}' is defined for exact and right-censored rows, and '{fit.spec.response_name}' is {kind} "
            f"({where(fit.model.frame.index, other)}). Use type='quantile' or type='score'."
        )
    return response.exact.astype(float)


@np.errstate(all="ignore")
def score_table(fit: "Fit") -> pd.DataFrame:
    """Each row's weighted gradient in the reported parameters that are estimated."""
    spec, layout, params = fit.spec, fit.spec.layout, fit.estimate.params
    if layout.size > limits.DENSE_PARAMETERS or layout.size * fit.nobs > limits.PREDICTIONS:
        raise LimitError(
            f"The scores of {fit.nobs:,} rows in {layout.size:,} parameters are above the limit of "
            f"{limits.DENSE_PARAMETERS:,} parameters and {limits.PREDICTIONS:,} numbers. Use residuals()."
        )
    basis, strata = layout.basis, layout.strata
    present = np.concatenate([np.repeat(~strata.aliased, basis.size), layout.estimated])
    jacobian = np.vstack([layout.baseline_jacobian(params), layout.coefficient_jacobian(params)])[present]
    held = np.abs(basis.fixed[0] @ basis.from_reported(np.eye(basis.size)))
    held = (held > 1e-9 * held.max(initial=0)).any(axis=0)
    free = np.concatenate([np.tile(~held, len(strata.aliased)), layout.estimated])
    names = np.array([*spec.baseline_names, *spec.recipe.coefficient_names], object)[present & free]
    scores = row_likelihood(fit).scores(params) @ np.linalg.inv(jacobian)[:, free[present]]
    return pd.DataFrame(scores, fit.model.frame.index, names, copy=False)
