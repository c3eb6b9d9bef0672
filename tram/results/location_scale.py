"""Linear and logarithmic baselines on the response's own scale, as ``lm`` and ``survreg`` report them."""

from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from tram.errors import OptionError
from tram.inference.wald import WaldInference
from tram.results.interpretation import is_location_scale
from tram.results.report import cautions, description, fit_figures, overall_test
from tram.spelling import spelled
from tram.summary import Summary, coefficient_table, number, p_value

if TYPE_CHECKING:
    from tram.results.fit import Fit


class LocationScale(WaldInference):
    """``g(Y) = x'params + scale * error``, by maximum likelihood, so without ``lm``'s ``n - p``."""

    def __init__(self, results: "Fit") -> None:
        spec = results.spec
        if not is_location_scale(spec):
            raise OptionError(
                "Coefficients on the response's scale need a linear or logarithmic baseline without strata or "
                "scale terms, since otherwise there is no single scale. Use effects(), or predict()."
            )
        self.results = results
        layout, psi = spec.layout, results.estimate.params
        (intercept, slope), baseline_jacobian = layout.baseline(psi), layout.baseline_jacobian(psi)
        self.scale = float(1 / slope)
        self._params = np.concatenate([[-intercept], -layout.sign * results.params.to_numpy()]) / slope
        jacobian = np.vstack([-baseline_jacobian[:1], -layout.sign * layout.coefficient_jacobian(psi)])
        self._jacobian = (jacobian - np.outer(self._params, baseline_jacobian[1])) / slope
        self._names = pd.Index(["Intercept", *spec.recipe.coefficient_names])

    @property
    def params(self) -> pd.Series:
        return pd.Series(self._params, self._names, copy=True)

    def cov_params(self) -> pd.DataFrame:
        """By the delta method."""
        known = np.where(np.isnan(self._params), np.nan, 1)
        matrix = self.results.estimate.covariance.of(np.nan_to_num(self._jacobian))
        return pd.DataFrame(matrix * np.outer(known, known), self._names, self._names)

    @property
    def model(self) -> SimpleNamespace:
        """The names, where statsmodels' ``summary_col`` looks for them."""
        names = list(self._names)
        response = self.results.spec.recipe.response.label
        return SimpleNamespace(endog_names=response, exog_names=names, data=SimpleNamespace(param_names=names))

    @property
    def nobs(self) -> int:
        return self.results.nobs

    @property
    def df_resid(self) -> float:
        """Weights are frequencies, so n is their sum."""
        return self.results.estimate.total_weight - 1 - self.results.df_model

    @property
    def _is_normal(self) -> bool:
        return self.results.spec.layout.distribution.name == "normal"

    @property
    def _has_offset(self) -> bool:
        spec = self.results.spec
        return bool(spec.recipe.offsets or spec.recipe.unnamed_offset or spec.layout.shift.base.any())

    @property
    def _is_least_squares(self) -> bool:
        """Only then is the log-likelihood a function of the scale alone. Truncation, for one, breaks that."""
        estimate = self.results.estimate
        if not self._is_normal or estimate.n_censored or estimate.constrained or self._has_offset:
            return False
        mean = -(np.log(2 * np.pi * self.scale**2) + 1) / 2
        return self.df_resid > 0 and abs(estimate.llf / estimate.total_weight - mean) < 1e-6

    @cached_property
    def rsquared(self) -> float:
        """The share of the null model's variance that the terms explain; NaN unless the errors are normal.

        An offset counts in units of the scale, so the two variances cannot be compared. It is then
        ``1 - exp(-llr / n)``, which for least squares is the same number.
        """
        results = self.results
        if not self._is_normal:
            return np.nan
        if self._has_offset:
            return float(-np.expm1(-results.llr / results.estimate.total_weight))
        return 1 - (self.scale / results.null_scale) ** 2 if results.df_model else 0.0

    @property
    def rsquared_adj(self) -> float:
        n = self.results.estimate.total_weight
        return 1 - (1 - self.rsquared) * (n - 1) / self.df_resid if self.df_resid > 0 else np.nan

    @property
    def fvalue(self) -> float:
        """``lm``'s F statistic. NaN unless the fit is least squares with the usual covariance."""
        df_model = self.results.df_model
        if not (df_model and self._is_least_squares and self.results.cov_type == "nonrobust"):
            return np.nan
        return ((self.results.null_scale / self.scale) ** 2 - 1) * self.df_resid / df_model

    @property
    def f_pvalue(self) -> float:
        return float(special.fdtrc(self.results.df_model, self.df_resid, self.fvalue))

    @spelled
    def summary(self, alpha: float = 0.05) -> Summary:
        results, spec = self.results, self.results.spec
        figures = [*fit_figures(results), ("Scale:", number(self.scale))]
        axis = spec.layout.basis.axis.label.replace("y", spec.response_name)
        notes = [f"A coefficient is the change in {axis} for one unit of its column."]
        if self._is_least_squares:
            residual = self.scale * np.sqrt(results.estimate.total_weight / self.df_resid)
            figures += [("Residual std. error:", number(residual)), ("Residual df:", f"{self.df_resid:,.10g}")]
            notes.append(
                "Scale and standard errors are by maximum likelihood, so without lm's factor sqrt(n / (n - p))."
            )
        if self._is_normal and spec.family != "Survreg":
            figures += [("R-squared:", f"{self.rsquared:.4f}"), ("Adj. R-squared:", f"{self.rsquared_adj:.4f}")]
        if np.isnan(self.fvalue):
            figures += overall_test(results)
        else:
            name = f"F({results.df_model}, {self.df_resid:.10g}):"
            figures += [(name, number(self.fvalue, 2)), ("P > F:", p_value(self.f_pvalue))]
        if self._has_offset:
            notes.append(f"Offsets and fixed coefficients count in units of the scale, not of {axis}.")
        table = coefficient_table(self, alpha)
        title = f"{spec.family} on the response's scale"
        return Summary(title, description(spec), figures, [table], cautions(results) + notes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().as_html()
