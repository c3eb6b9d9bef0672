"""A model without its data: all that predictions, summaries and saved files need."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from tram.arrays import Array, Response, Sample
from tram.baseline import Baseline, check_response
from tram.bases.outcome import Outcome
from tram.engine.layout import Layout
from tram.formula.frame import NewRows, Recipe
from tram.formula.scope import Scope


@dataclass(frozen=True)
class Specification:
    """``extent`` is the range of the fitted responses, and ``add`` widens the grids of plots beyond it."""

    family: str
    title: str
    response_name: str
    baseline: Baseline
    recipe: Recipe
    outcome: Outcome
    layout: Layout
    extent: tuple[float, float]
    add: tuple[float, float]

    @property
    def baseline_names(self) -> list[str]:
        names = self.layout.basis.names
        if self.recipe.strata is None:
            return names
        return [f"{name}:{column}" for column in self.recipe.strata.design.names for name in names]

    def observed(self, scope: Scope) -> Response:
        """The responses of new rows, as given: NaN where missing, and positions for levels."""
        observed = self.recipe.new_response(scope)
        check_response(self.baseline, observed, scope.index)
        return observed.response

    def new_sample(self, newdata: Any) -> tuple[Sample, NewRows]:
        """The complete rows of new data with their responses, and which those are."""
        scope = self.recipe.scope(newdata)
        rows, response = self.recipe.new_rows(scope), self.observed(scope)
        complete: Array = rows.complete & ~np.isnan(response.lower)
        sample = Sample(self.outcome.intervals(response.take(complete)), rows.covariates.take(complete))
        return sample, replace(rows, complete=complete)


class Named:
    """A model's names, where statsmodels looks for them."""

    spec: Specification

    @property
    def endog_names(self) -> str:
        return self.spec.recipe.response.label

    @property
    def exog_names(self) -> list[str]:
        return self.spec.recipe.coefficient_names

    @property
    def data(self) -> SimpleNamespace:
        """Names only. The fitted rows are ``frame.data``."""
        return SimpleNamespace(param_names=self.exog_names, xnames=self.exog_names, ynames=self.endog_names)
