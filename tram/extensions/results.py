"""What the results of models over margins share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from tram.arrays import Array, Sample
from tram.errors import OptionError, choose, listing, warn
from tram.estimation import Estimate
from tram.extensions.covariance import PartialCovariance
from tram.extensions.joint import JointModel, JointNames, JointSpecification, label_of
from tram.extensions.marginal import Adjustment, MarginPredictions
from tram.formula.frame import NewRows
from tram.formula.values import where
from tram.inference.refits import profile_by_refits
from tram.inference.restricted import require_independent_rows
from tram.inference.wald import WaldInference, critical_value
from tram.prediction import tables
from tram.results.estimated import Estimated, WithoutRows
from tram.results.interpretation import meaning
from tram.results.report import fit_figures
from tram.spelling import spelled
from tram.summary import Summary, Table, coefficient_table

if TYPE_CHECKING:
    from tram.model import TransformationModel


class Estimates(WaldInference):
    """Some functions of the parameters, with ``params``, ``bse``, ``conf_int()`` and the Wald tests."""

    def __init__(self, params: pd.Series, covariance: Array) -> None:
        self._params, self._covariance = params, covariance

    @property
    def params(self) -> pd.Series:
        return self._params.copy()

    def cov_params(self) -> pd.DataFrame:
        return pd.DataFrame(self._covariance, self._params.index, self._params.index, copy=True)


class _Loaded(WithoutRows, JointNames):
    """The model of a loaded fit."""


class JointResults(Estimated):
    """A specification with its estimate. A loaded fit has no ``model``, and so no fitted rows."""

    def __init__(self, spec: JointSpecification, estimate: Estimate, model: JointModel | None = None) -> None:
        self.spec, self.estimate, self._model = spec, estimate, model

    @property
    def model(self) -> Any:
        return self._model or _Loaded(self.spec)

    # Estimates

    @property
    def _parts(self) -> list[Array]:
        """Each margin's internal parameters, then those of the dependence."""
        return np.split(self.estimate.params, self.spec.edges)

    def _margin(self, position: int, adjust: Adjustment | None = None) -> MarginPredictions:
        whole, params, stop = self.estimate.covariance, self._parts[position], int(self.spec.edges[position])
        others = stop - len(params), len(self.estimate.params) - stop
        covariance = PartialCovariance(whole.information, whole.fixed, whole.binding, whole.meat, *others)
        own = replace(self.estimate, params=params, covariance=covariance, n_censored=self.spec.n_censored[position])
        model = None if self._model is None else self._model.models[position]
        margin = MarginPredictions(self.spec.margins[position], own, model)
        margin.adjust = adjust
        return margin

    def _joined(self, attribute: str) -> pd.Series:
        parts = [getattr(self._margin(j), attribute) for j in range(len(self.spec.margins))]
        names = [prefix + name for prefix, part in zip(self.spec.prefixes, parts) for name in part.index]
        return pd.Series(np.concatenate(parts), pd.Index(names, dtype=object))

    @property
    def params(self) -> pd.Series:
        """The shift and scale coefficients of each margin in turn. An aliased one is NaN."""
        return self._joined("params")

    @property
    def baseline_params(self) -> pd.Series:
        return self._joined("baseline_params")

    @property
    def term_columns(self) -> Mapping[str, Sequence[int]]:
        """Each term's positions in ``params``."""
        recipes = [margin.recipe for margin in self.spec.margins]
        starts = np.cumsum([0, *(len(recipe.coefficient_names) for recipe in recipes)])
        return {
            prefix + term: [start + column for column in columns]
            for prefix, recipe, start in zip(self.spec.prefixes, recipes, starts)
            for term, columns in recipe.term_columns.items()
        }

    def _jacobian(self, method: str) -> Array:
        """One of the layouts' Jacobians, for all margins, in all parameters."""
        parts = self._parts
        blocks = [getattr(margin.layout, method)(part) for margin, part in zip(self.spec.margins, parts)]
        return block_diag(*blocks, np.empty((0, len(parts[-1]))))

    @np.errstate(all="ignore")
    def cov_params(self, with_baseline: bool = False) -> pd.DataFrame:
        """The covariance of ``params``, with ``baseline_params`` in front if asked."""
        jacobian, values = self._jacobian("coefficient_jacobian"), self.params
        aliased, names = values.isna().to_numpy(), values.index
        if with_baseline:
            jacobian, values = np.vstack([self._jacobian("baseline_jacobian"), jacobian]), self.baseline_params
            aliased, names = np.concatenate([values.isna(), aliased]), values.index.append(names)
        matrix = self.estimate.covariance.of(jacobian)
        matrix[aliased] = matrix[:, aliased] = np.nan
        return pd.DataFrame(matrix, names, names)

    @spelled
    def conf_int(self, alpha: float = 0.05, method: str = "wald") -> pd.DataFrame:
        """``"wald"`` or ``"profile"`` intervals: the lower end in column 0 and the upper in column 1."""
        if choose("method", method, ["wald", "profile"]) == "wald":
            return super().conf_int(alpha)
        require_independent_rows(self, "conf_int(method='profile')", "method='wald'")
        return pd.DataFrame(profile_by_refits(self, critical_value(alpha)), self.params.index)

    def _dependence_covariance(self, jacobian: Array) -> Array:
        """The covariance of functions of the dependence's parameters."""
        return self.estimate.covariance.of(np.hstack([np.zeros((len(jacobian), self.spec.edges[-1])), jacobian]))

    @property
    def n_params(self) -> int:
        """All estimated parameters: the margins', their baselines' and those of the dependence."""
        return sum(margin.layout.n_params for margin in self.spec.margins) + len(self._parts[-1])

    @property
    def df_model(self) -> int:
        """The number of estimated coefficients in ``params``."""
        return sum(int(margin.layout.estimated.sum()) for margin in self.spec.margins)

    @property
    def anova_label(self) -> str:
        return label_of(self.spec)

    @property
    def anova_models(self) -> tuple["TransformationModel", ...]:
        return self.model.models

    # New rows

    def _term_rows(self, newdata: Any) -> tuple[pd.Index, Array]:
        """The whitened columns of the dependence's terms; NaN in incomplete rows."""
        if newdata is None:
            return self.model.models[0].frame.index, self.model.design
        rows: NewRows = self.spec.terms.new_rows(self.spec.terms.scope(newdata))
        return rows.index, np.where(rows.complete, self.spec.whitening.T @ rows.covariates.shift, np.nan)

    def _new_samples(self, newdata: Any, design: Array) -> tuple[list[Sample], Array] | None:
        """The margins' samples in the rows that are complete, also in ``design``, and which those are.

        None if a margin has no distribution in one of them.
        """
        samples, rows = zip(*(margin.new_sample(newdata) for margin in self.spec.margins))
        complete = np.all([~np.isnan(design).any(axis=0), *(each.complete for each in rows)], axis=0)
        if not complete.all():
            warn(f"The log-likelihood leaves out incomplete rows ({where(rows[0].index, ~complete)}).")
        if not all(self._margin(j).distribution_of(each).valid[complete].all() for j, each in enumerate(rows)):
            return None
        return [sample.take(complete[each.complete]) for sample, each in zip(samples, rows)], complete

    @staticmethod
    def _check_draws(nsim: Any, n_values: int) -> None:
        if not isinstance(nsim, int | np.integer) or nsim < 1:
            raise OptionError(f"nsim must be a positive whole number, not {nsim!r}.")
        tables.check_size(n_values, int(nsim))

    # Reports

    @abstractmethod
    def _report(self, alpha: float) -> Summary:
        """The title, and all that the summary says of the dependence."""

    @spelled
    def summary(self, alpha: float = 0.05) -> Summary:
        """Print it, or call ``as_text``, ``as_html`` or ``as_latex``."""
        own, margins = self._report(alpha), self.spec.margins
        description = [
            (name, f"{margin.family}({margin.recipe.formula}); {margin.layout.basis.description}")
            for name, margin in zip(self.spec.names, margins)
        ]
        # A count of censored values over several responses would not be one of rows.
        figures = [each for each in fit_figures(self) if len(margins) == 1 or each[0] != "Censored:"]
        figures[1:1] = own.figures
        blocks: list[Table] = [coefficient_table(self, alpha), *own.blocks]
        return Summary(own.title, [*description, *own.description], figures, blocks, [*self._notes(), *own.notes])

    def _notes(self) -> list[str]:
        estimate, params = self.estimate, self.params
        notes = [f"WARNING: the fit did not converge. {estimate.problem}"] if estimate.problem else []
        for name, margin in zip(self.spec.names, self.spec.margins):
            if margin.recipe.shift.names and not (self.spec.conditional or self.spec.n_groups):
                notes.append(meaning(replace(margin, response_name=name)))
        if estimate.n_missing:
            notes.append(f"Rows dropped for missing values: {estimate.n_missing:,}.")
        if len(idle := params.index[~np.concatenate([margin.layout.estimated for margin in self.spec.margins])]):
            notes.append(f"Fixed or aliased, so not estimated: {listing(idle)}.")
        if estimate.constrained:
            notes.append("A constraint on the coefficients binds. Standard errors and tests ignore it.")
        return notes

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its data, to a file that ``tram.load`` reads."""
        from tram.saving import save

        save(self, path)

    def __repr__(self) -> str:
        return f"<{self.anova_label}: llf {self.llf:.3f}{'' if self.converged else ', NOT converged'}; see summary()>"
