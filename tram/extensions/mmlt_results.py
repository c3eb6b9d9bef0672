"""A fitted multivariate model: its correlations and its reports."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from tram.arrays import Array
from tram.errors import choose
from tram.extensions import gaussian, joint
from tram.extensions.copula import CopulaLikelihood, Dependence
from tram.extensions.mmlt_predictions import MmltPredictions
from tram.extensions.results import Estimates
from tram.inference import embedding
from tram.inference.nesting import Nesting, why_not_nested
from tram.inference.spans import unexplained
from tram.inference.wald import critical_value
from tram.spelling import spelled
from tram.summary import Summary, Table, coefficient_table, number

# Each measure, and its derivative, from Pearson's correlation of the normal scores.
_MEASURES: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "pearson": lambda c: (c, np.ones_like(c)),
    "spearman": lambda c: (6 / np.pi * np.arcsin(c / 2), 6 / np.pi / np.sqrt(4 - c * c)),
    "kendall": lambda c: (2 / np.pi * np.arcsin(c), 2 / np.pi / np.sqrt(1 - c * c)),
}


class MmltResults(MmltPredictions):
    """A fitted ``Mmlt`` or ``Compris``. Coefficients are named ``response.coefficient``."""

    @property
    def _pairs(self) -> list[tuple[str, str]]:
        names = self.spec.names
        return [(names[later], names[earlier]) for later, earlier in zip(*np.tril_indices(len(names), -1))]

    @property
    def _constant(self) -> bool:
        return not self.spec.terms.shift.terms

    @property
    def lambdas(self) -> Estimates:
        """``lambda_params`` with their intervals and Wald tests."""
        names = [".".join([*pair, column]) for pair in self._pairs for column in self.spec.terms.shift.names]
        jacobian = np.kron(np.eye(len(self._pairs)), self.spec.whitening)
        return Estimates(pd.Series(jacobian @ self._parts[-1], names), self._dependence_covariance(jacobian))

    @property
    def lambda_params(self) -> pd.Series:
        """The coefficients of Λ's entries, by rows. A positive correlation goes with a negative entry."""
        return self.lambdas.params

    @property
    def lambda_bse(self) -> pd.Series:
        return self.lambdas.bse

    def _correlation_rows(self, newdata: Any) -> tuple[pd.Index, Array]:
        if newdata is None and self._constant:
            return pd.RangeIndex(1), self.spec.whitening.sum(axis=0)[:, None]
        return self._term_rows(newdata)

    @spelled
    @np.errstate(all="ignore")
    def corr(self, newdata: Any = None, method: str = "pearson") -> pd.DataFrame | Array:
        """The correlations of the normal scores, or the responses' ``"spearman"`` or ``"kendall"`` ones.

        One table if they are constant and there is no ``newdata``; otherwise an array with a matrix for each row.
        """
        measure, names = _MEASURES[choose("method", method, _MEASURES)], self.spec.names
        pearson = Dependence.of(self._entries @ self._correlation_rows(newdata)[1]).correlation
        found = measure(pearson.clip(-1, 1))[0]
        gaussian.diagonal(found)[:] = 1
        return (
            pd.DataFrame(found[..., 0], names, names)
            if newdata is None and self._constant
            else np.moveaxis(found, 2, 0)
        )

    @spelled
    @np.errstate(all="ignore")
    def corr_conf_int(self, newdata: Any = None, method: str = "pearson", alpha: float = 0.05) -> pd.DataFrame:
        """``corr`` as a long table, with standard errors and Wald intervals taken on Fisher's z scale."""
        measure, critical = _MEASURES[choose("method", method, _MEASURES)], critical_value(alpha)
        index, design = self._correlation_rows(newdata)
        dependence, size = Dependence.of(self._entries @ design), len(self.spec.names)
        covariance = self._dependence_covariance(np.eye(self._entries.size))
        parts = []
        for later, earlier in zip(*np.tril_indices(size, -1)):
            unit = np.zeros((size, size, len(index)))
            unit[later, earlier] = unit[earlier, later] = 0.5
            gradient = (dependence.through_correlation(unit)[:, None] * design).reshape(len(covariance), len(index))
            pearson, se = (
                dependence.correlation[later, earlier],
                np.sqrt((covariance @ gradient * gradient).sum(axis=0)),
            )
            ends = np.tanh(np.arctanh(pearson) + np.array([[-critical], [critical]]) * se / (1 - pearson**2))
            value, slope = measure(pearson)
            parts.append([value, slope * se, *measure(ends)[0]])
        table = pd.DataFrame(
            np.transpose(parts, (2, 0, 1)).reshape(-1, 4), columns=["estimate", "se", "lower", "upper"]
        )
        second, first = np.tile(np.array(self._pairs, object).T, len(index))
        labels = {"row": index.repeat(len(parts)).to_flat_index(), "first": first, "second": second}
        table = pd.concat([pd.DataFrame(labels), table], axis=1)
        return table.drop(columns="row") if newdata is None and self._constant else table

    @spelled
    def effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each coefficient as its margin's family reads it, such as a hazard ratio, with an interval."""
        self._require_marginal("effects()")
        parts = [self._margin(position).effects(alpha) for position in range(len(self.spec.names))]
        return pd.concat([part for part in parts if len(part)] or parts).set_axis(self.params.index)

    def loglike(self, newdata: Any = None) -> float:
        """The unweighted log-likelihood of new rows; without them, ``llf``. Incomplete rows are left out."""
        if newdata is None:
            return self.llf
        design = self._term_rows(newdata)[1]
        if (found := self._new_samples(newdata, design)) is None:
            return np.nan
        samples, complete = found
        if not complete.any():
            return 0.0
        layouts = [margin.layout for margin in self.spec.margins]
        return CopulaLikelihood.of(layouts, samples, design[:, complete], self.spec.conditional).value(
            self.estimate.params
        )

    def anova_nesting(self, smaller: Any) -> Nesting:
        """How ``smaller`` lies within this model, for ``tram.anova``."""
        if not isinstance(smaller, MmltResults) or smaller.spec.conditional != self.spec.conditional:
            return Nesting("they are not the same kind of model")
        if not joint.spans(self.model.design, smaller.model.design):
            return Nesting("the terms of its correlations are not within the other's")
        return Nesting(next(filter(None, map(why_not_nested, smaller.anova_models, self.anova_models)), None))

    def anova_restrictions(self, smaller: "MmltResults") -> tuple[Array, Array]:
        """The hypotheses of a Wald test against the nested ``smaller``: their gradients and values."""
        parts = [embedding.restrictions(smaller._margin(j), self._margin(j)) for j in range(len(self.spec.names))]
        design = self.model.design
        if len(design):
            beyond = unexplained(design, smaller.model.design, constant=False).T / np.sqrt(design.shape[1])
            zero, unit = np.zeros(len(beyond)), np.eye(len(design))
            parts += [embedding.independent(beyond, zero, entry, unit) for entry in self._entries]
        rows, gaps = zip(*parts)
        return block_diag(*rows), np.concatenate(gaps)

    def _report(self, alpha: float) -> Summary:
        blocks, notes = [coefficient_table(self.lambdas, alpha, "Lambda")], []
        if self._constant and self._entries.size:
            rows = [
                [f"{first}, {second}", *map(number, values)]
                for first, second, *values in self.corr_conf_int(alpha=alpha).to_numpy()
            ]
            blocks.append(Table(["", "estimate", "std err", *blocks[0].headers[-2:]], rows, "Correlation"))
        if self._entries.size:
            notes.append("Correlations are those of the normal scores. A positive one goes with a negative lambda.")
        if not self._constant:
            notes.append(
                "The correlations vary with the terms, so the model depends on the order of the margins. See corr()."
            )
        if self.spec.conditional:
            notes.append(
                "Coefficients are on the unstandardised scale of conditional=True, not that of the marginal models."
            )
        competing = self.spec.family == "Compris"
        if competing:
            notes.append(
                "Only the parametric assumptions identify the correlation, so the likelihood is flat in it. A margin's "
                "survivor function is that of its latent time, not one minus a cumulative incidence."
            )
        title = "Dependent competing risks" if competing else "Multivariate transformation model"
        return Summary(f"{self.spec.family}: {title}", [("Lambda", self.spec.terms.formula)], [], blocks, notes)
