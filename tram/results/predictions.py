"""The methods of a fit that predict."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tram.arrays import Array
from tram.errors import DataError, OptionError, choose
from tram.formula.frame import NewRows
from tram.formula.values import where
from tram.prediction import tables
from tram.prediction.distribution import TYPES_AT_Q, ConditionalDistribution
from tram.spelling import spelled

if TYPE_CHECKING:
    pass


from tram.results.fit import Fit


class Predictions(Fit):
    @spelled
    def get_distribution(self, newdata: Any = None) -> ConditionalDistribution:
        """Each row's distribution, with the methods of a frozen scipy one."""
        return self.distribution_of(self.rows_of(newdata))

    @spelled
    def predict(
        self, newdata: Any = None, type: str = "lp", q: Any = None, prob: Any = None
    ) -> pd.Series | pd.DataFrame:
        """Predictions for ``newdata``, or for the fitted rows.

        Parameters
        ----------
        type : str
            ``"lp"``, ``"trafo"``, ``"quantile"``, or one of ``"distribution"``, ``"survivor"``, ``"density"``,
            ``"hazard"``, ``"cumhazard"`` and ``"odds"``, each also with ``"log"`` in front.
        q, prob : array, optional
            Values of the response, or probabilities for quantiles. They become the columns of a table with
            one row for each of ``newdata``. Without them the result is a Series, at each row's own response.
        """
        choose("type", type, ["lp", "quantile", *TYPES_AT_Q])
        wanted = "prob" if type == "quantile" else None if type == "lp" else "q"
        for name, given in (("q", q), ("prob", prob)):
            if given is not None and name != wanted:
                right = f"It takes {wanted}=." if wanted else "Choose a type, such as 'distribution' or 'quantile'."
                raise OptionError(f"type='{type}' does not take {name}=. {right}")
        if type == "quantile" and prob is None:
            raise OptionError("type='quantile' needs prob=, such as prob=[0.1, 0.5, 0.9].")
        rows = self.rows_of(newdata)
        if type == "lp":
            return pd.Series(self._linear_predictor(rows), rows.index, name=type)
        distribution = self.distribution_of(rows)
        if type == "quantile":
            grid = tables.as_grid("prob", prob, len(rows.index))
            return tables.response_table(distribution, distribution.quantile(grid[:, None]), rows.index, pd.Index(grid))
        if q is None:
            return pd.Series(distribution.evaluate(type, self._own_values(newdata, rows)), rows.index, name=type)
        grid = tables.as_grid("q", q, len(rows.index))
        return pd.DataFrame(
            distribution.evaluate(type, distribution.encode(grid)[:, None]).T, rows.index, grid, copy=False
        )

    def _linear_predictor(self, rows: NewRows) -> Array:
        shift, offset = rows.covariates.shift, rows.covariates.offset
        predictor = self.spec.layout.coefficients(self.estimate.params)[: len(shift)] @ shift
        return np.where(rows.complete, predictor if offset is None else predictor + offset, np.nan)

    def _own_values(self, newdata: Any, rows: NewRows) -> Array:
        """Each row's exact value or censoring time."""
        try:
            response = self.response_of(newdata)
        except DataError as error:
            raise DataError(f"{error} Without q=, predictions are made at each row's own response.") from None
        if (closed := np.isfinite(response.lower - response.upper) & ~response.exact).any():
            raise DataError(
                f"'{self.spec.response_name}' is an interval ({where(rows.index, closed)}), not one value. Give q=."
            )
        return np.where(response.upper < np.inf, response.upper, response.lower)

    @spelled
    def simulate(self, newdata: Any = None, nsim: int = 1, rng: Any = None) -> pd.DataFrame:
        """Uncensored random responses: one row for each of ``newdata``, and ``nsim`` columns."""
        if not isinstance(nsim, int | np.integer) or nsim < 1:
            raise OptionError(f"nsim must be a positive whole number, not {nsim!r}.")
        rows = self.rows_of(newdata)
        tables.check_size(len(rows.index), nsim)
        distribution = self.distribution_of(rows)
        draws = distribution.quantile(np.random.default_rng(rng).random((nsim, len(rows.index))))
        return tables.response_table(distribution, draws, rows.index, pd.RangeIndex(nsim))
