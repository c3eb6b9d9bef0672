"""Estimates, likelihoods and reports of a fitted model."""

from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from tram import limits
from tram.arrays import Array, Response
from tram.bases.base import Basis
from tram.engine.likelihood import Likelihood
from tram.engine.newton import Solution
from tram.errors import DataError, LimitError, OptionError, listing, warn
from tram.estimation import Estimate
from tram.formula.frame import NewRows
from tram.formula.tables import is_lazy
from tram.formula.values import where
from tram.inference.wald import chi2_sf
from tram.prediction.distribution import ConditionalDistribution
from tram.results import interpretation
from tram.results.estimated import NO_ROWS, Estimated, WithoutRows
from tram.results.location_scale import LocationScale
from tram.results.report import summarize
from tram.specification import Named, Specification
from tram.spelling import spelled
from tram.summary import Summary

if TYPE_CHECKING:
    from tram.model import TransformationModel


class _NamesOnly(WithoutRows, Named):
    """The model of a loaded fit. statsmodels finds its names; all else needs the rows."""


class Fit(Estimated):
    """A specification with its estimate. A loaded fit has no ``model``, and so no fitted rows."""

    def __init__(
        self,
        spec: Specification,
        estimate: Estimate,
        model: "TransformationModel | None" = None,
        solution: Solution | None = None,
    ) -> None:
        self.spec, self.estimate, self._model, self._solution = spec, estimate, model, solution

    @property
    def model(self) -> "TransformationModel":
        return self._model or cast("TransformationModel", _NamesOnly(self.spec))

    @property
    def solution(self) -> Solution:
        if self._solution is None:
            raise DataError(NO_ROWS)
        return self._solution

    # Estimates

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.spec.recipe.coefficient_names, dtype=object)

    @property
    @np.errstate(all="ignore")
    def params(self) -> pd.Series:
        """The shift coefficients, then the scale coefficients. An aliased one is NaN."""
        layout = self.spec.layout
        return pd.Series(np.where(layout.aliased, np.nan, layout.coefficients(self.estimate.params)), self._names)

    @property
    def _aliased_baseline(self) -> Array:
        return np.repeat(self.spec.layout.strata.aliased, self.basis.size)

    @property
    @np.errstate(all="ignore")
    def baseline_params(self) -> pd.Series:
        """The baseline's coefficients, in R's order and parameterisation."""
        values = np.where(self._aliased_baseline, np.nan, self.spec.layout.baseline(self.estimate.params))
        return pd.Series(values, self.spec.baseline_names)

    @property
    def basis(self) -> Basis:
        """The baseline's basis, with its ``axis`` and ``knots``. Another model can take it as ``basis=``."""
        return self.spec.layout.basis

    @np.errstate(all="ignore")
    def cov_params(self, with_baseline: bool = False) -> pd.DataFrame:
        """The covariance of ``params``, with ``baseline_params`` in front if asked."""
        layout, psi = self.spec.layout, self.estimate.params
        jacobian, names, aliased = layout.coefficient_jacobian(psi), self._names, layout.aliased
        if with_baseline:
            if layout.size > limits.DENSE_PARAMETERS:
                raise LimitError(f"The full covariance is formed for at most {limits.DENSE_PARAMETERS:,} parameters.")
            jacobian = np.vstack([layout.baseline_jacobian(psi), jacobian])
            names, aliased = (
                pd.Index([*self.spec.baseline_names, *names]),
                np.concatenate([self._aliased_baseline, aliased]),
            )
        matrix = self.estimate.covariance.of(jacobian)
        matrix[aliased] = matrix[:, aliased] = np.nan
        return pd.DataFrame(matrix, names, names)

    # Likelihood

    @property
    def n_params(self) -> int:
        """All estimated parameters, the baseline's included."""
        return self.spec.layout.n_params

    @property
    def df_model(self) -> int:
        return self.spec.layout.size - self.spec.layout.n_baseline

    @cached_property
    def _null(self) -> tuple[float, Array]:
        solution = self.model.problem.solve_null() if self.df_model else self.solution
        return solution.value, solution.params[:2]

    @property
    def llnull(self) -> float:
        """The log-likelihood with the same baseline, strata and offset, but no coefficients."""
        return self._null[0]

    @property
    def null_scale(self) -> float:
        """The scale of the null model, if the baseline is linear or logarithmic."""
        return float(1 / self.basis.to_reported(self._null[1])[1])

    @property
    def llr(self) -> float:
        return 2 * (self.llf - self.llnull)

    @property
    def llr_pvalue(self) -> float:
        return chi2_sf(self.llr, self.df_model)

    def loglike(self, newdata: Any = None) -> float:
        """The unweighted log-likelihood of new rows; without them, ``llf``. Incomplete rows are left out."""
        if newdata is None:
            return self.llf
        if is_lazy(newdata):
            light = Fit(self.spec, self.estimate)
            lazy = import_module("tram.partitioned.predictions")
            return float(
                lazy.lazily(lambda part: pd.Series([light.loglike(part)]), newdata).sum(skipna=False).compute()
            )
        sample, rows = self.spec.new_sample(newdata)
        if not rows.complete.all():
            warn(f"The log-likelihood leaves out incomplete rows ({where(rows.index, ~rows.complete)}).")
        if not self.distribution_of(rows).valid[rows.complete].all():
            return np.nan
        return Likelihood.of(self.spec.layout, sample).value(self.estimate.params) if len(sample) else 0.0

    # Reports

    @spelled
    def summary(self, alpha: float = 0.05) -> Summary:
        """Print it, or call ``as_text``, ``as_html`` or ``as_latex``."""
        return summarize(self, alpha)

    @spelled
    def effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each coefficient as its family reads it, such as a hazard ratio, with an interval."""
        return interpretation.effects(self, alpha)

    def on_response_scale(self) -> LocationScale:
        return LocationScale(self)

    def as_lm(self) -> LocationScale:
        """An ``Lm`` fit as least squares would report it."""
        return self._only_for("Lm", "as_lm")

    def as_survreg(self) -> LocationScale:
        """A ``Survreg`` fit as an accelerated failure time model."""
        return self._only_for("Survreg", "as_survreg")

    def _only_for(self, family: str, method: str) -> LocationScale:
        if self.spec.family not in (family, "Tram"):
            other = {"Lm": "as_lm()", "Survreg": "as_survreg()"}.get(self.spec.family, "effects()")
            raise OptionError(f"{method}() is for {family}, and this is {self.spec.family}. Use {other}.")
        return self.on_response_scale()

    # Predictions

    def rows_of(self, newdata: Any) -> NewRows:
        """The covariates of ``newdata``, or of the fitted rows."""
        if newdata is None:
            frame = self.model.frame
            return NewRows(frame.index, frame.covariates, np.ones(len(frame.index), bool))
        return self.spec.recipe.new_rows(self.spec.recipe.scope(newdata))

    def response_of(self, newdata: Any) -> Response:
        """The encoded responses of ``newdata``, or of the fitted rows."""
        return (
            self.model.frame.observed.response
            if newdata is None
            else self.spec.observed(self.spec.recipe.scope(newdata))
        )

    def distribution_of(self, rows: NewRows) -> ConditionalDistribution:
        spec = self.spec
        found = ConditionalDistribution(spec.layout, spec.outcome, self.estimate.params, rows.covariates, rows.complete)
        if rows.covariates.varying is None or not (wrong := found.decreasing() & rows.complete).any():
            return found
        assert spec.recipe.strata is not None
        warn(
            f"Outside the fitted range of the strata {listing(spec.recipe.strata.variables)}, the transformation "
            f"may decrease and give no distribution ({where(rows.index, wrong)}). These rows are NaN."
        )
        return replace(found, valid=rows.complete & ~wrong)

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT converged"
        return f"<{self.spec.family} fit of {self.spec.recipe.formula!r}: llf {self.llf:.3f}{state}; see summary()>"
