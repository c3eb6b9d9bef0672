"""The methods of a fit that predict."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tram.arrays import Array, Response
from tram.errors import DataError, OptionError, choose, warn
from tram.formula.frame import NewRows
from tram.formula.options import row_numbers
from tram.formula.values import where
from tram.prediction import contrasts, moments, scoring, tables
from tram.prediction.delta import Uncertainty
from tram.prediction.distribution import TYPES_AT_Q, ConditionalDistribution
from tram.prediction.intervals import Prediction, interval_table
from tram.prediction.original import Expression, on_original_scale, require_expression
from tram.prediction.request import Request, argument_of
from tram.results.fit import Fit
from tram.spelling import spelled


class Predictions(Fit):
    @spelled
    def get_distribution(self, newdata: Any = None, *, original_scale: bool = False) -> ConditionalDistribution:
        """Each row's distribution, with the methods of a frozen scipy one."""
        return self._distribution(self.rows_of(newdata), original_scale)

    @spelled
    def predict(
        self, newdata: Any = None, type: str = "lp", q: Any = None, prob: Any = None, *, original_scale: bool = False
    ) -> pd.Series | pd.DataFrame:
        """Predictions for ``newdata``, or for the fitted rows.

        Parameters
        ----------
        type : str
            ``"lp"``, ``"trafo"``, ``"quantile"``, ``"mean"``, ``"rmst"`` (the mean of ``min(Y, q)``), or one of
            ``"distribution"``, ``"survivor"``, ``"density"``, ``"hazard"``, ``"cumhazard"`` and ``"odds"``, each
            also with ``"log"`` in front.
        q, prob : array, optional
            Values of the response, or probabilities for quantiles. They become the columns of a table with
            one row for each of ``newdata``. Without them the result is a Series, at each row's own response.
        original_scale : bool
            For a response such as ``log(price)``, predict ``price`` itself. ``q`` is then a price too.
        """
        request = self._request(newdata, type, q, prob, original_scale)
        if request.grid is None:
            return pd.Series(request.estimates[0], request.index, name=type, copy=False)
        if type == "quantile":
            return tables.response_table(request.rows, request.estimates, request.index, pd.Index(request.grid))
        return pd.DataFrame(request.estimates.T, request.index, request.grid, copy=False)

    @spelled
    def get_prediction(
        self, newdata: Any = None, type: str = "lp", q: Any = None, prob: Any = None, *, original_scale: bool = False
    ) -> Prediction:
        """As ``predict``, with standard errors and pointwise intervals: call ``summary_frame()`` on the result."""
        return Prediction(self._request(newdata, type, q, prob, original_scale), self._uncertainty)

    @spelled
    def confband(
        self,
        newdata: Any = None,
        type: str = "trafo",
        q: Any = None,
        alpha: float = 0.05,
        simultaneous: bool = True,
        *,
        original_scale: bool = False,
    ) -> pd.DataFrame:
        """A confidence band for each row's curve: ``row``, ``q``, ``estimate``, ``lower`` and ``upper``.

        A ``simultaneous`` band holds at all of one row's ``q`` at once. By default ``q`` spans the fitted responses.
        """
        choose("type", type, TYPES_AT_Q)
        if q is None:
            q = self._default_grid(original_scale)
        request = self._request(newdata, type, q, None, original_scale)
        return interval_table(request, self._uncertainty, alpha, simultaneous).drop(columns="se")

    @spelled
    def contrast(
        self,
        settings: dict[str, Any],
        type: str = "lp",
        q: Any = None,
        prob: Any = None,
        newdata: Any = None,
        ratio: bool = False,
        *,
        alpha: float = 0.05,
        weights: Any = None,
        original_scale: bool = False,
    ) -> pd.DataFrame:
        """The second setting against the first, as in ``{"treated": [0, 1]}``, with a standard error and interval.

        Each setting is given to every row of ``newdata``, or every fitted row, and the predictions are averaged.
        The interval takes those rows as given.

        Parameters
        ----------
        type, q, prob, original_scale
            As in ``predict``. By default ``q`` spans the fitted responses.
        ratio : bool
            Divide the averages instead of subtracting. With ``type="hazard"`` this is the hazard ratio over time.
        weights : str or array, optional
            The rows' weights in the average. By default, the fitted rows have those of the fit.
        """
        if argument_of(type, q, prob) == "q" and q is None:
            q = self._default_grid(original_scale)
        recipe, frame = self.spec.recipe, self.model.frame if newdata is None else None
        data = recipe.scope(newdata).data if frame is None else frame.data
        if weights is not None:
            weights = row_numbers("weights", weights, data, {}, np.ones(len(data), bool))
            if np.isnan(weights).any():
                raise DataError(f"weights has missing values ({where(data.index, np.isnan(weights))}). Fill them.")
        elif frame is not None:
            weights = frame.weights
        sides = contrasts.rows_under(recipe, settings, data, None if frame is None else frame.covariates)
        requests = [self._request(None, type, q, prob, original_scale, rows) for rows in sides]
        return contrasts.contrast_table(requests, weights, self._uncertainty, ratio, alpha)

    @spelled
    def simulate(
        self, newdata: Any = None, nsim: int = 1, rng: Any = None, *, original_scale: bool = False
    ) -> pd.DataFrame:
        """Uncensored random responses: one row for each of ``newdata``, and ``nsim`` columns."""
        if not isinstance(nsim, int | np.integer) or nsim < 1:
            raise OptionError(f"nsim must be a positive whole number, not {nsim!r}.")
        rows = self.rows_of(newdata)
        tables.check_size(len(rows.index), nsim)
        distribution = self._distribution(rows, original_scale)
        draws = distribution.quantile(np.random.default_rng(rng).random((nsim, len(rows.index))))
        return tables.response_table(distribution, draws, rows.index, pd.RangeIndex(nsim))

    @spelled
    def scores(self, newdata: Any = None, *, original_scale: bool = False, rng: Any = None) -> pd.DataFrame:
        """How well each row's response was predicted.

        ``logscore`` is minus the row's log-likelihood, and ``crps`` the continuous ranked probability score:
        smaller is better for both. ``pit`` is the predicted distribution function at the response. For a censored
        or discrete response, ``crps`` covers the values that the row is known to be above or below, and ``pit``
        is the middle of its range, or with ``rng`` a random point in it.
        """
        rows, given = self.rows_of(newdata), self.response_of(newdata)
        rows = replace(rows, complete=rows.complete & ~np.isnan(given.lower))
        distribution = self._distribution(rows, False)
        with np.errstate(invalid="ignore"):  # a missing level has no position
            seen = self.spec.outcome.intervals(given)
        logscore = -scoring.log_likelihoods(distribution, seen)
        pit = scoring.pit(distribution, seen, 0.5 if rng is None else np.random.default_rng(rng).random(len(seen)))
        lower, upper = given.lower, given.upper
        if self.spec.outcome.kind in ("count", "ordinal"):
            lower = np.where(given.exact, lower, lower + 1)  # the least value of an interval
        if original_scale:
            distribution = on_original_scale(distribution, self._expression)
            lower, upper = (np.where(np.isinf(end), end, self._expression.inverse(end)) for end in (lower, upper))
            logscore -= np.where(seen.exact, self._expression.forward(upper)[1], 0)
        columns = {"logscore": logscore, "crps": moments.crps(distribution, lower, upper), "pit": pit}
        return pd.DataFrame(
            {name: np.where(distribution.valid, part, np.nan) for name, part in columns.items()}, rows.index
        )

    @spelled
    def concordance(self, newdata: Any = None) -> float:
        """Harrell's C: the share of pairs with responses of known order that the model puts in that order.

        Rows are ranked by ``lp``, and compared within their stratum. With scale terms, numeric strata or no
        shift terms, all rows are compared, by their medians. The fitted rows count with their weights.
        """
        rows, response = self.rows_of(newdata), self.response_of(newdata)
        distribution, covariates = self._distribution(rows, False), rows.covariates
        groups = np.zeros(len(response), np.intp)
        shifted = len(covariates.shift) > 0 or covariates.offset is not None
        if shifted and not self.spec.layout.has_scale and covariates.varying is None:
            predicted = scoring.shifts(distribution)
            groups = groups if covariates.cell is None else covariates.cell
        else:
            predicted = scoring.medians(distribution)
        usable = distribution.valid & ~np.isnan(response.lower)
        if not usable.all():
            warn(f"The concordance leaves out incomplete rows ({where(rows.index, ~usable)}).")
        weights = self.model.frame.weights if newdata is None else None
        weights = np.ones(len(response)) if weights is None else weights
        return scoring.harrell(response.take(usable), predicted[usable], weights[usable], groups[usable])

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self.estimate.covariance, self.spec.layout.size)

    @cached_property
    def _expression(self) -> Expression:
        return require_expression(self.spec.recipe)

    def _default_grid(self, original_scale: bool) -> Array:
        grid = tables.default_grid(self.spec.outcome, self.spec.extent)
        return self._expression.inverse(grid) if original_scale else grid

    def _distribution(self, rows: NewRows, original_scale: bool) -> ConditionalDistribution:
        found = self.distribution_of(rows)
        if self.estimate.n_censored:
            found = replace(found, follow_up=self.spec.extent)
        return on_original_scale(found, self._expression) if original_scale else found

    def _request(
        self, newdata: Any, type: str, q: Any, prob: Any, original_scale: bool, rows: NewRows | None = None
    ) -> Request:
        argument = argument_of(type, q, prob)
        rows = self.rows_of(newdata) if rows is None else rows
        if type == "lp":  # it stands even where the strata give no distribution
            spec = self.spec
            plain = ConditionalDistribution(
                spec.layout, spec.outcome, self.estimate.params, rows.covariates, rows.complete
            )
            return Request(plain, rows.index, type, np.zeros((1, 1)))
        distribution = self._distribution(rows, original_scale)
        if argument is None:
            return Request(distribution, rows.index, type, np.full((1, 1), np.inf))
        if argument == "q" and q is None:
            own = _own_values(self._own_response(newdata), self.spec.response_name, rows.index)
            return Request(
                distribution, rows.index, type, (self._expression.inverse(own) if original_scale else own)[None]
            )
        grid = tables.as_grid(argument, prob if q is None else q, len(rows.index))
        levels = argument == "q" and type != "rmst"
        at = distribution.encode(grid) if levels else tables.as_numbers(argument, grid)
        return Request(distribution, rows.index, type, at[:, None], grid)

    def _own_response(self, newdata: Any) -> Response:
        try:
            return self.response_of(newdata)
        except DataError as error:
            raise DataError(f"{error} Without q=, predictions are made at each row's own response.") from None


def _own_values(response: Response, name: str, index: pd.Index) -> Array:
    """Each row's exact value or censoring time."""
    if (closed := np.isfinite(response.lower) & np.isfinite(response.upper) & ~response.exact).any():
        raise DataError(f"'{name}' is an interval ({where(index, closed)}), not one value. Give q=.")
    return np.where(response.upper < np.inf, response.upper, response.lower)
