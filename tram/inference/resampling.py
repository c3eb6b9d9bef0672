"""New data like the fitted ones: rows or clusters drawn again, or responses drawn from the fit."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tram.arrays import Array, Response
from tram.bases.marginal import Marginal
from tram.errors import DataError, OptionError
from tram.formula.frame import ModelFrame
from tram.formula.values import where
from tram.inference.permutation import repeated_rows
from tram.prediction.distribution import ConditionalDistribution

if TYPE_CHECKING:
    from tram.results.fit import Fit


@dataclass(frozen=True)
class Redrawn:
    """Draws rows, or whole ``clusters``, with replacement. A row drawn twice gets twice the weight."""

    frame: ModelFrame
    clusters: Array | None

    def draw(self, rng: np.random.Generator) -> ModelFrame:
        weights = self.frame.weights
        if self.clusters is None and weights is not None and not (weights % 1).any():
            counts = rng.multinomial(int(weights.sum()), weights / weights.sum()).astype(float)
        else:
            n_units = len(self.frame.index) if self.clusters is None else int(self.clusters.max()) + 1
            counts = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units).astype(float)
            counts = (counts if self.clusters is None else counts[self.clusters]) * (1 if weights is None else weights)
        rows = np.flatnonzero(counts)
        return replace(self.frame.take(rows), weights=counts[rows])


@dataclass(frozen=True)
class _Censoring:
    """Censoring times: a censored row's own, and for the others a draw from those beyond its value.

    This is the conditional bootstrap of Davison and Hinkley (1997, section 3.5.2).
    """

    y: Array
    censored: Array
    marginal: Marginal | None

    @classmethod
    def of(cls, y: Array, censored: Array, entry: Array | None) -> "_Censoring":
        reverse = Response(y, np.where(censored, y, np.inf), entry)
        return cls(y, censored, Marginal.of(reverse, None) if censored.any() else None)

    def draw(self, rng: np.random.Generator) -> Array:
        if self.marginal is None:
            return np.full(len(self.y), np.inf)
        passed = self.marginal.at(np.nextafter(self.y, -np.inf))
        position = np.searchsorted(self.marginal.cdf, passed + (1 - passed) * (1 - rng.random(len(passed))))
        position = np.maximum(position, np.searchsorted(self.marginal.values, self.y))
        return np.where(self.censored, self.y, np.append(self.marginal.values, np.inf)[position])


@dataclass(frozen=True)
class Simulated:
    """Draws responses from the fit, within each row's truncation, and censors them as the data were."""

    frame: ModelFrame
    distribution: ConditionalDistribution
    extent: tuple[float, float]
    right: _Censoring
    left: _Censoring  # on the negated response

    @classmethod
    def of(cls, fit: "Fit") -> "Simulated":
        frame, outcome = fit.model.frame, fit.spec.outcome
        response = frame.observed.response
        if (closed := np.isfinite(response.lower) & np.isfinite(response.upper) & ~response.exact).any():
            raise DataError(
                f"'{fit.spec.response_name}' is interval-censored ({where(frame.index, closed)}), and the data do not "
                "say which intervals other values would have got. Use method='rows'."
            )
        if frame.weights is not None:
            rows = repeated_rows(frame.weights, "method='parametric'", "Use method='rows'.")
            frame = replace(frame.take(rows), weights=None)
            response = frame.observed.response
        y = np.where(response.upper < np.inf, response.upper, response.lower)
        valid = np.ones(len(y), bool)
        distribution = ConditionalDistribution(fit.spec.layout, outcome, fit.estimate.params, frame.covariates, valid)
        right = _Censoring.of(y, response.upper == np.inf, response.entry)
        left = _Censoring.of(-y, response.lower == -np.inf, None)
        return cls(frame, distribution, fit.spec.extent, right, left)

    @np.errstate(all="ignore")
    def draw(self, rng: np.random.Generator) -> ModelFrame:
        observed, distribution = self.frame.observed, self.distribution
        seen = distribution.outcome.intervals(observed.response)
        # Survival probabilities keep their digits for rows that enter late.
        most = 1.0 if seen.entry is None else distribution.evaluate("survivor", seen.entry)
        least = 0.0 if seen.cutoff is None else distribution.evaluate("survivor", seen.cutoff)
        y = distribution.quantile(least + (most - least) * rng.random(len(seen)), upper=True)
        high, low = self.right.draw(rng), -self.left.draw(rng)
        above, below = y > high, y <= low
        # What the fit puts at a bound, or at infinity, is known only to lie out there.
        bounds = (-np.inf, np.inf) if distribution.outcome.discrete else distribution.outcome.bounds
        at_top, at_bottom = (y >= bounds[1]) & ~above, (y <= bounds[0]) & ~below
        high = np.where(at_top, bounds[1] if np.isfinite(bounds[1]) else self.extent[1], high)
        low = np.where(at_bottom, bounds[0] if np.isfinite(bounds[0]) else self.extent[0], low)
        above, below = above | at_top, below | at_bottom
        lower, upper = (
            np.where(above, high, np.where(below, -np.inf, y)),
            np.where(above, np.inf, np.where(below, low, y)),
        )
        response = replace(observed.response, lower=lower, upper=upper)
        return replace(self.frame, observed=replace(observed, response=response), clusters=None)


def resampler(fit: "Fit", method: str) -> Redrawn | Simulated:
    frame = fit.model.frame
    if method == "clusters":
        if frame.clusters is None:
            raise OptionError("method='clusters' needs clusters. Give them to the model: cluster='id'.")
        return Redrawn(frame, frame.clusters)
    if fit.cov_type == "cluster":
        raise OptionError(
            f"method='{method}' assumes independent rows, and this fit has clusters. Use method='clusters'."
        )
    return Redrawn(frame, None) if method == "rows" else Simulated.of(fit)
