"""Marginal, joint and conditional predictions of a multivariate model."""

from collections.abc import Sequence
from functools import partial
from math import comb
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tram.arrays import Array
from tram.errors import DataError, OptionError, listing
from tram.extensions import gaussian
from tram.extensions.copula import Dependence
from tram.extensions.margin import NORMAL, normal_scores
from tram.extensions.marginal import MarginPredictions, at_normal_scores, conditional_mean, conditioned, widened
from tram.extensions.results import JointResults
from tram.formula.values import where
from tram.prediction import tables
from tram.prediction.intervals import Prediction
from tram.prediction.request import argument_of
from tram.spelling import spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_JOINT_TYPES = [prefix + name for prefix in ("", "log") for name in ("density", "distribution", "survivor")]


class MmltPredictions(JointResults):
    @property
    def _entries(self) -> Array:
        """For each entry of Λ, its coefficients on the whitened columns."""
        return self._parts[-1].reshape(comb(len(self.spec.margins), 2), -1)

    def _require_marginal(self, method: str) -> None:
        if self.spec.conditional:
            raise OptionError(f"{method} describes the marginal models. Fit with conditional=False.")

    def _positions(self, option: str, given: Any) -> list[int]:
        names, positions = self.spec.names, []
        for each in [given] if np.ndim(given) == 0 else given:
            position = names.index(each) if isinstance(each, str) and each in names else each
            if not isinstance(position, int | np.integer) or not 0 <= position < len(names) or position in positions:
                raise OptionError(
                    f"{option} takes positions from 0 to {len(names) - 1} or the names {listing(names)}, "
                    f"each once, not {given!r}."
                )
            positions.append(int(position))
        return positions

    def _marginal(self, position: int, dependence: Dependence) -> MarginPredictions:
        """A response's predictions, whatever the others are."""
        return self._margin(
            position, partial(widened, spread=dependence.spread[position]) if self.spec.conditional else None
        )

    def _given(
        self, given: Sequence[int], chosen: Sequence[int], newdata: Any, dependence: Dependence
    ) -> tuple[Array, Array]:
        """The mean and covariance of the ``chosen`` normal scores, given the values of other responses."""
        scores = np.empty((len(given), dependence.spread.shape[1]))
        for score, position in zip(scores, given):
            margin, name = self._marginal(position, dependence), self.spec.names[position]
            response = margin.response_of(newdata)
            inexact = ~margin.spec.outcome.intervals(response.take(~np.isnan(response.lower))).exact
            if inexact.any():
                index = margin.rows_of(newdata).index[~np.isnan(response.lower)]
                raise DataError(
                    f"given= needs exact values, and '{name}' is censored or discrete ({where(index, inexact)}). "
                    "Divide a joint prediction by the marginal one instead."
                )
            rows = margin.get_distribution(newdata)
            score[:] = normal_scores(rows.link, rows.transform(response.lower)[0])[0]
        swept = gaussian.sweep(dependence.correlation, given)[0]
        return gaussian.times(swept[np.ix_(chosen, given)], scores), swept[np.ix_(chosen, chosen)]

    @spelled
    @np.errstate(all="ignore")
    def predict(
        self,
        newdata: Any = None,
        type: str = "density",
        margins: Any = None,
        given: Any = None,
        q: Any = None,
        prob: Any = None,
        *,
        original_scale: bool = False,
    ) -> pd.Series | pd.DataFrame:
        """Marginal, joint or conditional predictions for ``newdata``, or for the fitted rows.

        Parameters
        ----------
        type, q, prob, original_scale
            With one margin, as in that family's ``predict``. With several, ``"density"``, ``"distribution"``
            (all at most) or ``"survivor"`` (all above) or their logarithms, at each row's own responses.
        margins : list, optional
            Positions from 0, or the responses' names. By default, all that are not ``given``.
        given : list, optional
            Responses on whose exact values in ``newdata`` to condition.
        """
        known = [] if given is None else self._positions("given", given)
        others = [position for position in range(len(self.spec.names)) if position not in known]
        chosen = others if margins is None else self._positions("margins", margins)
        if not chosen or set(chosen) & set(known):
            raise OptionError("margins must name at least one response, and none that is also given.")
        if len(chosen) == 1:
            return self._predict_one(chosen[0], known, newdata, type, q=q, prob=prob, original_scale=original_scale)
        if q is not None or prob is not None or original_scale or type not in _JOINT_TYPES:
            raise OptionError(
                f"With several margins, type is one of {listing(_JOINT_TYPES)}, at the responses in newdata. "
                "For other types, q=, prob= or original_scale=, choose one response: margins=[0]."
            )
        index, design = self._term_rows(newdata)
        found = self._log_joint(type.removeprefix("log"), chosen, known, newdata, Dependence.of(self._entries @ design))
        return pd.Series(found if type.startswith("log") else np.exp(found), index, name=type)

    def _predict_one(
        self, position: int, given: Sequence[int], newdata: Any, type: str, **options: Any
    ) -> pd.Series | pd.DataFrame:
        if not given and (not self.spec.conditional or type == "lp"):
            return self._margin(position).predict(newdata, type, **options)
        index, design = self._term_rows(newdata)
        dependence = Dependence.of(self._entries @ design)
        margin = self._marginal(position, dependence)
        if not given:
            return margin.predict(newdata, type, **options)
        argument_of(type, options["q"], options["prob"])
        (mean,), ((variance,),) = self._given(given, [position], newdata, dependence)
        if type == "mean" and not margin.spec.outcome.discrete:
            rows = margin.get_distribution(newdata, original_scale=options["original_scale"])
            return pd.Series(conditional_mean(rows, mean, np.sqrt(variance)), index, name=type)
        if type in ("lp", "trafo", "mean", "rmst"):
            raise OptionError(
                f"With given=, there is no type='{type}' for '{self.spec.names[position]}'. "
                "Use 'quantile', 'distribution' or 'density', or 'mean' for a continuous response."
            )
        rows = conditioned(margin.get_distribution(newdata), mean, np.sqrt(variance))
        return self._margin(position, lambda _: rows).predict(newdata, type, **options)

    @spelled
    def get_prediction(
        self, newdata: Any = None, type: str = "density", margins: Any = None, q: Any = None, prob: Any = None
    ) -> Prediction:
        """One margin's ``predict`` with standard errors and intervals: call ``summary_frame()`` on the result."""
        return self._one_margin("get_prediction()", margins).get_prediction(newdata, type, q, prob)

    def confband(self, *args: Any, margins: Any = None, **options: Any) -> pd.DataFrame:
        """The family's ``confband`` for one response, chosen as in ``margins=[0]``."""
        return self._one_margin("confband()", margins).confband(*args, **options)

    def plot(self, *args: Any, margins: Any = None, **options: Any) -> "Axes":
        """The family's ``plot`` for one response, chosen as in ``margins=[0]``."""
        return self._one_margin("plot()", margins).plot(*args, **options)

    def _one_margin(self, subject: str, margins: Any) -> MarginPredictions:
        self._require_marginal(subject)
        if margins is None or len(chosen := self._positions("margins", margins)) != 1:
            raise OptionError(f"{subject} is for one response at a time. Choose it, as in margins=[0].")
        return self._margin(chosen[0])

    def _log_joint(
        self, type: str, chosen: Sequence[int], given: Sequence[int], newdata: Any, dependence: Dependence
    ) -> Array:
        mean, covariance = self._given(given, chosen, newdata, dependence)
        ends, exact, jacobian = np.empty((2, *mean.shape)), np.zeros(len(chosen), bool), np.zeros(mean.shape[1])
        for j, position in enumerate(chosen):
            own = self._marginal(position, dependence)._request(newdata, "trafo", None, None, False)
            rows, y = own.rows, own.at[0]
            ends[:, j] = normal_scores(rows.link, rows.transform(y)[0])[0]
            if type != "density":
                ends[int(type == "survivor"), j] = np.inf if type == "survivor" else -np.inf
            elif rows.outcome.discrete:
                ends[0, j] = normal_scores(rows.link, rows.transform(rows.outcome.before(y))[0])[0]
            else:
                exact[j] = True
                jacobian += rows.evaluate("logdensity", y) - NORMAL.logpdf(ends[0, j])
        ends -= mean
        found = np.where(np.isnan(ends).any(axis=(0, 1)) | np.isnan(covariance).any(axis=(0, 1)), np.nan, -np.inf)
        possible = np.where(exact[:, None], np.isfinite(ends[0]), ends[0] < ends[1]).all(axis=0) & ~np.isnan(found)
        if possible.any():
            found[possible] = (
                gaussian.mixed(ends[..., possible], exact, covariance[..., possible])[0] + jacobian[possible]
            )
        return found

    @spelled
    @np.errstate(all="ignore")
    def simulate(self, newdata: Any = None, nsim: int = 1, rng: Any = None) -> pd.DataFrame:
        """Uncensored joint draws. ``result[response]`` has a row for each of ``newdata`` and ``nsim`` columns."""
        index, design = self._term_rows(newdata)
        names, dependence = self.spec.names, Dependence.of(self._entries @ design)
        self._check_draws(nsim, len(index) * len(names))
        noise = np.random.default_rng(rng).standard_normal((len(names), nsim, len(index)))
        scores = gaussian.times(dependence.root, noise) / dependence.spread[:, None]
        scores[..., np.isnan(design).any(axis=0)] = np.nan
        parts = []
        for position, t in enumerate(scores):
            rows = self._marginal(position, dependence).get_distribution(newdata)
            parts.append(tables.response_table(rows, at_normal_scores(rows, t), index, pd.RangeIndex(nsim)))
        return pd.concat(parts, axis=1, keys=names)
