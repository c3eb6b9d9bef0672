"""The shift between new rows and reference rows, from which the probabilistic index and its relatives follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tram.arrays import Array, Covariates
from tram.distributions import DISTRIBUTIONS
from tram.errors import DataError, OptionError, listing
from tram.formula.values import where
from tram.inference.wald import critical_value

if TYPE_CHECKING:
    from tram.results.fit import Fit


@dataclass(frozen=True)
class Shifts:
    """``η(reference) - η(new)`` for each new row, with its standard error."""

    estimate: pd.Series
    error: Array
    link: str

    @classmethod
    def between(cls, fit: "Fit", newdata: Any, reference: Any) -> "Shifts":
        layout = fit.spec.layout
        if DISTRIBUTIONS.get(layout.distribution.name) != layout.distribution:
            raise OptionError(
                "PI, OVL, TV, L1 and ROC are not available with frailty, whose parameter they would take as known. "
                "Use contrast()."
            )
        if layout.has_scale:
            raise OptionError(
                "PI, OVL, TV, L1 and ROC describe a pure shift, and this model has scale terms. Use contrast()."
            )
        if reference is None:
            raise OptionError("reference must hold the row to compare with, or one for each row of newdata.")
        new, old = fit.rows_of(newdata), fit.rows_of(reference)
        if len(old.index) not in (1, len(new.index)):
            raise DataError(
                f"reference must have one row, or as many as newdata ({len(new.index):,}), not {len(old.index):,}."
            )
        complete = new.complete & old.complete
        if (apart := (_strata(new.covariates) != _strata(old.covariates)).any(axis=0) & complete).any():
            assert fit.spec.recipe.strata is not None
            raise DataError(
                f"newdata and reference differ in the strata {listing(fit.spec.recipe.strata.variables)} "
                f"({where(new.index, apart)}), so no shift leads from one to the other. Use contrast()."
            )
        gap = layout.sign * (old.covariates.shift - new.covariates.shift)
        shift = np.nan_to_num(fit.params.to_numpy()[: len(gap)]) @ gap
        for side, offset in ((1, old.covariates.offset), (-1, new.covariates.offset)):
            shift = shift if offset is None else shift + side * layout.sign * offset
        covariance = np.nan_to_num(fit.cov_params().to_numpy()[: len(gap), : len(gap)])
        error = np.sqrt(np.maximum(np.einsum("ij,ij->j", covariance @ gap, gap), 0))
        return cls(pd.Series(np.where(complete, shift, np.nan), new.index), error, layout.distribution.name)

    def index(self, function: Callable[..., Any], alpha: float | None) -> pd.Series | pd.DataFrame:
        """``function`` of the shifts, and with ``alpha`` the image of their Wald intervals."""
        estimate = function(self.estimate, self.link).rename(function.__name__)
        if alpha is None:
            return estimate
        low, high = (self.estimate.to_numpy() + side * critical_value(alpha) * self.error for side in (-1, 1))
        # Each index is monotone on either side of zero.
        images = function(np.array([low, np.clip(0, low, high), high]), self.link)
        columns = {"estimate": estimate.to_numpy(), "lower": images.min(axis=0), "upper": images.max(axis=0)}
        return pd.DataFrame(columns, estimate.index)


def _strata(covariates: Covariates) -> Array:
    if covariates.cell is not None:
        return covariates.cell[None]
    return np.empty((0, len(covariates))) if covariates.varying is None else covariates.varying
