"""Likelihood ratios by whole new fits, for models with a frailty, random effects or several responses."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tram.arrays import Array
from tram.errors import ConvergenceWarning, listing, warn
from tram.inference.crossing import crossing

if TYPE_CHECKING:
    from tram.model import TransformationModel


def holding(model: "TransformationModel", values: Mapping[str, float]) -> "TransformationModel":
    """The model with more coefficients fixed. An aliased column must not step in for one of them."""
    aliased = {name: 0.0 for name, lost in zip(model.exog_names, model.spec.layout.aliased) if lost}
    return model.varied(fixed={**(model.fixed or {}), **aliased, **values})


def refitted_llf(fit: Any, held: Mapping[str, float]) -> float:
    """The maximum with coefficients held; NaN if there is none."""
    model = fit.model.holding(held) if hasattr(type(fit.model), "holding") else holding(fit.model, held)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as that a variance vanishes, which does the likelihood no harm
        found = model.fit()
    if not found.converged:
        warn(f"The fit with {listing(held)} held did not converge. {found.estimate.problem}", ConvergenceWarning)
    return found.llf if found.converged else np.nan


def profile_by_refits(fit: Any, critical: float) -> Array:
    """Profile intervals for all coefficients; NaN for those without a standard error."""
    ends = np.full((len(fit.params), 2), np.nan)
    for position, (name, error) in enumerate(fit.bse.items()):
        if np.isfinite(error):
            ends[position] = [_end(fit, name, error, target) for target in (-critical, critical)]
    return ends


def _end(fit: Any, name: str, error: float, target: float) -> float:
    estimate, failed = fit.params[name], False

    def signed_root(value: float) -> tuple[float, None]:
        nonlocal failed
        llf = np.nan if failed else refitted_llf(fit, {name: value})
        failed = bool(np.isnan(llf))
        return np.sign(value - estimate) * np.sqrt(np.maximum(2 * (fit.llf - llf), 0)), None

    end = crossing(signed_root, target, estimate, 0.0, error, 30 * error)
    return np.nan if failed else end
