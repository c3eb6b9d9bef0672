"""A fitted frailty model: ordinary results, in which every standard error includes the frailty's parameter."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tram.arrays import Array
from tram.distributions import MinExtremeValue
from tram.engine.covariance import Covariance
from tram.engine.newton import Solution
from tram.errors import OptionError
from tram.extensions.covariance import PartialCovariance
from tram.extensions.frailties import Frailty
from tram.extensions.sensitivity import STEP, field_values, refuse_stepwise, working_slope
from tram.inference.nesting import Nesting, why_not_nested
from tram.inference.wald import critical_value
from tram.prediction.delta import Linearized, Uncertainty
from tram.prediction.intervals import Prediction
from tram.prediction.request import Request
from tram.results import Results
from tram.results.interpretation import is_location_scale, meaning
from tram.specification import Specification
from tram.spelling import spelled
from tram.summary import Summary, Table, number

BOUNDARY = (
    "The frailty is estimated at its boundary: the data show none, and the fit is that without it. "
    "Its parameter has no standard error. Leave frailty= out."
)


@dataclass(frozen=True)
class WithFrailty(PartialCovariance):
    """That of the model's own parameters. The joint one ends with the frailty's strength."""

    n_after: int = 1


@dataclass(frozen=True)
class _FrailtyRequest(Request):
    """Its gradients end with the derivative in the strength."""

    def linearized(self, value: Array, row: Array) -> Linearized:
        found, link = super().linearized(value, row), self.rows.link
        assert isinstance(link, Frailty)
        layout = replace(self.rows.layout, distribution=replace(link, strength=link.strength + STEP))
        in_strength = working_slope(self, replace(self.rows, layout=layout), value, row)
        return replace(found, gradient=sparse.hstack([found.gradient, sparse.csr_array(in_strength[:, None])], "csr"))


class FrailtyResults(Results):
    """Coefficients are conditional on the frailty, and predictions are marginal."""

    @property
    def _frailty(self) -> Frailty:
        distribution = self.spec.layout.distribution
        assert isinstance(distribution, Frailty)
        return distribution

    @property
    def _joint(self) -> Covariance | None:
        """None if the parameter was not identified, and so not estimated."""
        covariance = self.estimate.covariance
        return covariance.joint if isinstance(covariance, WithFrailty) else None

    @property
    def _strength_se(self) -> float:
        if self._joint is None or not self._frailty.strength:
            return np.nan
        size = self.spec.layout.size
        return float(np.sqrt(self._joint.of(np.eye(1, size + 1, size))[0, 0]))

    @property
    def frailty_params(self) -> pd.Series:
        """``rho`` (gamma), ``theta`` (inverse Gaussian) or ``alpha`` (positive stable)."""
        return pd.Series({self._frailty.parameter: self._frailty.reported[0]})

    @property
    def frailty_bse(self) -> pd.Series:
        """NaN at the boundary."""
        return pd.Series({self._frailty.parameter: abs(self._frailty.reported[1]) * self._strength_se})

    @spelled
    @np.errstate(all="ignore")
    def frailty_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """A Wald interval on the scale of ``log(1 + variance)`` or ``log(alpha)``, cut off at no frailty."""
        frailty = self._frailty
        ends = np.clip(frailty.strength + np.array([-1, 1]) * critical_value(alpha) * self._strength_se, 0, 300)
        return pd.DataFrame([sorted(replace(frailty, strength=end).reported[0] for end in ends)], [frailty.parameter])

    @property
    def n_params(self) -> int:
        """All estimated parameters, the baseline's and the frailty's included."""
        return super().n_params + (self._joint is not None)

    @property
    def solution(self) -> Solution:
        raise OptionError(
            "This would treat the frailty's parameter as known. Use the Wald tests, or anova of two fits."
        )

    @cached_property
    def _null(self) -> tuple[float, Array]:
        from tram.extensions.frailty import solve_null

        if not self.df_model:
            return self.llf, self.estimate.params[:2]
        solution = solve_null(self.model)
        return solution.value, solution.params[:2]

    def score_obs(self) -> pd.DataFrame:
        """Each fitted row's weighted gradient in the estimated parameters: the baseline first, the frailty last."""
        from tram.extensions.frailty import FrailtyLikelihood

        table, frailty = super().score_obs(), self._frailty
        if self._joint is not None:
            slopes = FrailtyLikelihood(self.model, type(frailty)).strength_scores(
                np.append(self.estimate.params, frailty.strength)
            )
            table.insert(table.shape[1], frailty.parameter, slopes / frailty.reported[1], allow_duplicates=True)
        return table

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        joint, size = self._joint, self.spec.layout.size
        return Uncertainty(self.estimate.covariance, size) if joint is None else Uncertainty(joint, size + 1)

    def _request(self, *args: Any, **named: Any) -> Request:
        request = super()._request(*args, **named)
        if self._joint is None or request.stepwise:
            return request
        return _FrailtyRequest(**field_values(request))

    @spelled
    def get_prediction(
        self, newdata: Any = None, type: str = "lp", q: Any = None, prob: Any = None, *, original_scale: bool = False
    ) -> Prediction:
        """As ``predict``, with standard errors and pointwise intervals that include the frailty's parameter."""
        request = self._request(newdata, type, q, prob, original_scale)
        refuse_stepwise(request, "frailty")
        return Prediction(request, self._uncertainty)

    @property
    def _conditional(self) -> Specification:
        """The model for a known frailty, in which the coefficients are read."""
        return replace(self.spec, layout=replace(self.spec.layout, distribution=MinExtremeValue()))

    @spelled
    def effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Hazard ratios between rows of equal frailty. Time ratios also hold for the population."""
        table = Results(self._conditional, self.estimate).effects(alpha)
        return table if is_location_scale(self.spec) else table.assign(effect=table["effect"] + " given the frailty")

    @spelled
    def summary(self, alpha: float = 0.05) -> Summary:
        """Print it, or call ``as_text``, ``as_html`` or ``as_latex``."""
        plain = super().summary(alpha)
        values = [*self.frailty_params, *self.frailty_bse, *self.frailty_conf_int(alpha).iloc[0]]
        headers = ["", "estimate", "std err", *plain.blocks[0].headers[-2:]]
        table = Table(headers, [[self._frailty.parameter, *map(number, values)]], "Frailty")
        notes = [meaning(self._conditional) if note == meaning(self.spec) else note for note in plain.notes]
        notes.append("Coefficients compare rows of equal frailty; predictions average over it.")
        if self._joint is None:
            notes.append("alpha is not identified, and is held at 1.")
        elif not self._frailty.strength:
            notes.append(BOUNDARY)
        elif self._strength_se > 0.25 and self.df_model and self.cov_type != "cluster":
            notes.append(
                "The data determine the frailty only weakly, so these intervals can be too short. "
                "Prefer conf_int(method='profile')."
            )
        return replace(plain, blocks=[*plain.blocks, table], notes=notes)

    @property
    def anova_label(self) -> str:
        """The model's name in ``tram.anova``."""
        return f"{self.spec.family}({self.spec.recipe.formula}, {type(self._frailty).__name__} frailty)"

    def anova_nesting(self, smaller: Any) -> Nesting:
        """A model without frailty lies on this one's boundary."""
        if not isinstance(smaller, Results) or smaller.model.frailty not in (None, self.model.frailty):
            return Nesting("it has another frailty, or random effects")
        added = self._joint is not None and smaller.model.frailty is None
        return Nesting(why_not_nested(smaller.model, self.model), n_boundary=int(added))
