"""A margin's predictions inside a joint model. They are the family's own, from an adjusted distribution."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from tram.arrays import Array, Covariates
from tram.distributions import Distribution
from tram.engine.layout import Layout
from tram.errors import warn
from tram.extensions.margin import NORMAL, from_normal_scores, normal_scores
from tram.extensions.sensitivity import STEP, field_values, working_slope
from tram.formula.frame import NewRows
from tram.prediction.delta import Linearized
from tram.prediction.distribution import ConditionalDistribution
from tram.prediction.request import Request
from tram.results.exports import Exports
from tram.results.predictions import Predictions

Adjustment = Callable[[ConditionalDistribution], ConditionalDistribution]


class MarginPredictions(Predictions, Exports):
    """Serves one call: ``adjust`` belongs to the rows of that call's ``newdata``."""

    adjust: Adjustment | None = None

    def distribution_of(self, rows: NewRows) -> ConditionalDistribution:
        found = super().distribution_of(rows)
        return found if self.adjust is None else self.adjust(found)


@dataclass(frozen=True)
class _SpreadCovariates(Covariates):
    spread: Any = None


@dataclass(frozen=True)
class _SpreadLayout(Layout):
    @property
    def has_scale(self) -> bool:
        return True

    def predictors(self, params: Array, covariates: Covariates) -> tuple[Array, Array]:
        assert isinstance(covariates, _SpreadCovariates)
        location, stretch = super().predictors(params, covariates)
        return location / covariates.spread, stretch / covariates.spread


def widened(rows: ConditionalDistribution, spread: Array) -> ConditionalDistribution:
    """``F(z / spread)``, with one spread a row. Where that is NaN, so is the row."""
    known = np.isfinite(spread)
    covariates = _SpreadCovariates(**field_values(rows.covariates), spread=np.where(known, spread, 1))
    return replace(
        rows, layout=_SpreadLayout(**field_values(rows.layout)), covariates=covariates, valid=rows.valid & known
    )


@dataclass(frozen=True)
class WidenedRequest(Request):
    """For ``widened`` rows. Gradients end with further parameters, in which log spread has ``spread_jacobian``."""

    spread_jacobian: Any = None

    def linearized(self, value: Array, row: Array) -> Linearized:
        found, layout, covariates = super().linearized(value, row), self.rows.layout, self.rows.covariates
        gradient, in_spread = found.gradient.tocoo(), np.zeros(len(row))
        if isinstance(covariates, _SpreadCovariates):  # the linear predictor is not widened
            nudged = replace(self.rows, covariates=replace(covariates, spread=covariates.spread * np.exp(STEP)))
            in_spread = working_slope(self, nudged, value, row)
            if not layout.scale_shift:  # then the family's chain rule takes the shift to be unscaled
                shift = (gradient.col >= layout.n_baseline) & (gradient.col < layout.n_baseline + layout.shift.size)
                gradient.data = gradient.data / np.where(shift, covariates.spread[row][gradient.row], 1)
        further = sparse.coo_array(np.nan_to_num(self.spread_jacobian[:, row] * in_spread).T)
        return replace(found, gradient=sparse.hstack([gradient, further], "csr"))


@dataclass(frozen=True, eq=False)
class _Given(Distribution):
    """z, if its normal score has the ``mean`` and ``spread`` that other responses give it in each row."""

    name = "conditional"
    link: Distribution
    mean: Array = field(repr=False)
    spread: Array = field(repr=False)

    def _standard(self, z: Array) -> Array:
        return (normal_scores(self.link, z)[0] - self.mean) / self.spread

    def logpdf(self, z: Array) -> Array:
        return NORMAL.logpdf(self._standard(z)) + normal_scores(self.link, z)[1] - np.log(self.spread)

    def dlogpdf(self, z: Array) -> Array:
        t, log_rate = normal_scores(self.link, z)
        return self.link.dlogpdf(z) + np.exp(log_rate) * (t - self._standard(z) / self.spread)

    def d2logpdf(self, z: Array) -> Array:
        t, log_rate = normal_scores(self.link, z)
        rate, pull = np.exp(log_rate), t - self._standard(z) / self.spread
        return self.link.d2logpdf(z) + rate * (rate * (1 - self.spread**-2) + pull * (self.link.dlogpdf(z) + t * rate))

    def logcdf(self, z: Array) -> Array:
        return NORMAL.logcdf(self._standard(z))

    def logsf(self, z: Array) -> Array:
        return NORMAL.logsf(self._standard(z))

    def log_interval(self, lower: Array, upper: Array) -> Array:
        return NORMAL.log_interval(self._standard(lower), self._standard(upper))

    def ppf(self, p: Array) -> Array:
        return from_normal_scores(self.link, self.mean + self.spread * special.ndtri(p))

    def isf(self, p: Array) -> Array:
        return from_normal_scores(self.link, self.mean - self.spread * special.ndtri(p))


def conditioned(rows: ConditionalDistribution, mean: Array, spread: Array) -> ConditionalDistribution:
    """The distributions whose normal scores have this ``mean`` and ``spread``. They cannot be split by rows."""
    layout = replace(rows.layout, distribution=_Given(rows.link, mean, spread))
    return replace(rows, layout=layout, valid=rows.valid & np.isfinite(mean + spread))


@np.errstate(all="ignore")
def at_normal_scores(rows: ConditionalDistribution, t: Array) -> Array:
    """The encoded responses whose normal scores are ``t``."""
    return rows.untransform(from_normal_scores(rows.link, t))


@np.errstate(all="ignore")
def conditional_mean(rows: ConditionalDistribution, mean: Array, spread: Array) -> Array:
    """The mean of ``conditioned`` continuous rows, by the trapezoidal rule over their normal scores."""
    nodes = np.linspace(-8, 8, 161)[:, None]
    weights, found = NORMAL.pdf(nodes) / NORMAL.pdf(nodes).sum(), np.empty(len(rows))
    for start in range(0, len(rows), 1_000):
        at = slice(start, start + 1_000)
        terms = weights * at_normal_scores(rows.take(at), mean[at] + spread[at] * nodes)
        settled = np.abs(terms[[0, -1]]).sum(axis=0) < 1e-6 * np.abs(terms).sum(axis=0)
        found[at] = np.where(settled, terms.sum(axis=0), np.nan)
    if (lost := np.isnan(found) & rows.valid & np.isfinite(mean + spread)).any():
        warn(f"The tails are too heavy for a mean in {lost.sum():,} of {len(rows):,} predictions. Use type='quantile'.")
    return found
