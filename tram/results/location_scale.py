"""Linear and logarithmic baselines on the response's own scale, as ``lm`` and ``survreg`` report them."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tram.errors import OptionError
from tram.inference.wald import WaldInference
from tram.results.interpretation import is_location_scale
from tram.summary import Summary, coefficient_table, number

if TYPE_CHECKING:
    from tram.results.fit import Fit


class LocationScale(WaldInference):
    """``g(Y) = x'params + scale * error``, by maximum likelihood, so without ``lm``'s ``n - p``."""

    def __init__(self, results: "Fit") -> None:
        spec = results.spec
        if not is_location_scale(spec):
            raise OptionError(
                "Coefficients on the response's scale need a linear or logarithmic baseline without strata or scale terms, "
                "since otherwise there is no single scale. Use effects(), or predict()."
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

    @cached_property
    def rsquared(self) -> float:
        """The share of the null model's variance that the terms explain: R², if nothing is censored."""
        return 1 - (self.scale / self.results.null_scale) ** 2

    @property
    def rsquared_adj(self) -> float:
        n = self.results.estimate.total_weight
        return 1 - (1 - self.rsquared) * (n - 1) / self._df_resid

    @property
    def _df_resid(self) -> float:
        return self.results.estimate.total_weight - 1 - self.results.df_model

    def summary(self, alpha: float = 0.05) -> Summary:
        results = self.results
        full = results.summary(alpha)
        figures = [*full.figures, ("Scale:", number(self.scale))]
        notes = [note for note in full.notes if not note.startswith("A positive coefficient")]
        if results.spec.family == "Lm":
            figures += [("R-squared:", f"{self.rsquared:.4f}"), ("Adj. R-squared:", f"{self.rsquared_adj:.4f}")]
            if not results.estimate.n_censored and self._df_resid > 0:
                figures += [
                    (
                        "Residual std. error:",
                        number(self.scale * np.sqrt(results.estimate.total_weight / self._df_resid)),
                    )
                ]
            notes.append("Scale and standard errors are by maximum likelihood: lm's times sqrt((n - p) / n).")
        axis = results.spec.layout.basis.axis.label.replace("y", results.spec.response_name)
        notes.append(f"A coefficient is the change in {axis} for one unit of its column.")
        return Summary(full.title, full.description, figures, [coefficient_table(self, alpha)], notes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().as_html()
