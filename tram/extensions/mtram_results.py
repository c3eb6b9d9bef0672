"""A fitted model for clustered rows: its variances, its marginal effects and its predictions."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tram.arrays import Array
from tram.errors import OptionError
from tram.extensions import joint
from tram.extensions.clustered import NODES, ClusterLikelihood, at_boundary, triangle
from tram.extensions.margin import NORMAL
from tram.extensions.marginal import MarginPredictions, WidenedRequest, at_normal_scores, widened
from tram.extensions.results import Estimates, JointResults
from tram.extensions.sensitivity import field_values, refuse_stepwise
from tram.formula.scope import Scope
from tram.formula.syntax import Node
from tram.formula.values import as_factor
from tram.inference.nesting import Nesting, why_not_nested
from tram.prediction import tables
from tram.prediction.delta import Uncertainty
from tram.prediction.distribution import ConditionalDistribution
from tram.prediction.intervals import Prediction
from tram.prediction.request import Request
from tram.results.interpretation import is_location_scale, meaning
from tram.spelling import spelled
from tram.summary import Summary, Table, coefficient_table, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BOUNDARY = (
    "The covariance of {} is at its boundary: a variance is zero, or a correlation is perfect. The fit is valid, but "
    "the standard errors of the variances are not. Test the effect with tram.anova, or leave it out."
)


def read_groups(node: Node, scope: Scope) -> tuple[Array, list[Any]]:
    """Each row's cluster, numbered from 0 and -1 where it is missing, and the clusters' labels."""
    if (node.kind, node.value) == ("binary", ":"):
        (left, outer), (right, inner) = (read_groups(part, scope) for part in node.args)
        codes, found = pd.factorize(np.where((left < 0) | (right < 0), np.nan, left * len(inner) + right), sort=True)
        return codes, [f"{outer[pair // len(inner)]}:{inner[pair % len(inner)]}" for pair in found.astype(int)]
    # A column is read as it is: long integer labels would not survive as floats.
    groups = as_factor(
        scope.series(node.value) if node.kind == "name" and node.value in scope.data else scope.variable(node)
    )
    groups = groups.recoded(groups.used())
    return groups.codes, list(groups.levels)


def estimated_entries(spec: joint.JointSpecification) -> Array:
    """Which of Λ's entries, listed by columns, are not held at zero."""
    column, row = np.triu_indices(len(spec.whitening))
    return (column == row) | (not spec.uncorrelated)


class _Marginal(MarginPredictions):
    """The margin with the population-level coefficients, for the family to read."""

    source: Estimates

    @property
    def params(self) -> pd.Series:
        return self.source.params

    def cov_params(self, with_baseline: bool = False) -> pd.DataFrame:
        return self.source.cov_params()


class MtramResults(JointResults):
    """A fitted ``Mtram``. ``params`` and ``baseline_params`` are those of z; predictions are marginal."""

    @property
    def _root(self) -> Array:
        """Λ on the whitened columns, with either sign in each column."""
        return triangle(self._parts[-1] * estimated_entries(self.spec), len(self.spec.whitening))

    @property
    def _signs(self) -> Array:
        return np.where(self._root.diagonal() < 0, -1, 1)

    @property
    def _variances(self) -> Estimates:
        names, size = self.spec.terms.shift.names, len(self.spec.whitening)
        column, row = np.triu_indices(size)
        jacobian = self.spec.whitening[np.ix_(row, row)] * (column == column[:, None]) * self._signs[column]
        kept = estimated_entries(self.spec)
        jacobian, row, column = jacobian[kept], row[kept], column[kept]
        group = self.spec.terms.response.label
        labels = [".".join([group, *dict.fromkeys([names[j], names[k]])]) for j, k in zip(row, column)]
        covariance = self._dependence_covariance(jacobian) * (np.nan if at_boundary(self._root) else 1)
        return Estimates(pd.Series(jacobian @ self._parts[-1], labels), covariance)

    @property
    def n_params(self) -> int:
        """All estimated parameters: the baseline, the coefficients and ``variance_params``."""
        return self.spec.margins[0].layout.n_params + int(estimated_entries(self.spec).sum())

    @property
    def variance_params(self) -> pd.Series:
        """The entries of Λ by columns, as in lme4's ``theta``."""
        return self._variances.params

    @property
    def variance_bse(self) -> pd.Series:
        """The standard errors of ``variance_params``; NaN if these are at their boundary."""
        return self._variances.bse

    @property
    def cov_re(self) -> pd.DataFrame:
        """``G = ΛΛ'``, the covariance of the random effects. The rows' own variance is 1."""
        root, names = self.spec.whitening @ self._root, self.spec.terms.shift.names
        return pd.DataFrame(root @ root.T, names, names)

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each cluster's most likely effects on the normal scores. A positive one means larger responses."""
        modes = self.model.likelihood(1).modes(self.estimate.params)
        return pd.DataFrame(
            (self.spec.whitening @ self._root @ modes).T, self.model.groups, self.spec.terms.shift.names
        )

    @property
    def marginal(self) -> Estimates:
        """``marginal_params`` with their standard errors, intervals and Wald tests."""
        if self.spec.terms.shift.terms:
            raise OptionError(
                f"With the random slopes of {self.spec.terms.formula}, marginal effects differ from row to row. "
                "Use predict(), or a random intercept alone."
            )
        params, gamma = self.params, self._parts[-1][0]
        shift = np.arange(len(params)) < len(self.spec.margins[0].recipe.shift.names)
        factor = np.where(shift, 1 / np.hypot(1, gamma), 1)
        jacobian = factor[:, None] * self._jacobian("coefficient_jacobian")
        jacobian[:, -1] = -gamma * params.fillna(0) * factor**3 * shift
        return Estimates(params * factor, self.estimate.covariance.of(jacobian))

    @property
    def marginal_params(self) -> pd.Series:
        """The population-level effects under a random intercept γ: shift coefficients over ``√(1 + γ²)``."""
        return self.marginal.params

    @spelled
    def effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """The marginal effects as the family reads them, such as odds ratios, with intervals."""
        margin = self._margin(0)
        if not is_location_scale(margin.spec):  # on the response's own scale, d cancels
            margin = _Marginal(margin.spec, margin.estimate)
            margin.source = self.marginal
        return margin.effects(alpha)

    # Predictions

    def _widened(self, newdata: Any) -> MarginPredictions:
        spread = np.sqrt(1 + ((self._root.T @ self._term_rows(newdata)[1]) ** 2).sum(axis=0))
        return self._margin(0, partial(widened, spread=spread))

    @spelled
    def get_distribution(self, newdata: Any = None, *, original_scale: bool = False) -> ConditionalDistribution:
        """Each row's marginal distribution, ``F(z / d)``, with the methods of a frozen scipy one."""
        return self._widened(newdata).get_distribution(newdata, original_scale=original_scale)

    @spelled
    def predict(
        self, newdata: Any = None, type: str = "lp", q: Any = None, prob: Any = None, *, original_scale: bool = False
    ) -> pd.Series | pd.DataFrame:
        """As in the family, for a row of an unknown cluster. ``"lp"`` uses ``params``; ``"trafo"`` is z / d."""
        return self._widened(newdata).predict(newdata, type, q, prob, original_scale=original_scale)

    @spelled
    def get_prediction(
        self, newdata: Any = None, type: str = "lp", q: Any = None, prob: Any = None, *, original_scale: bool = False
    ) -> Prediction:
        """As ``predict``, with standard errors and pointwise intervals: call ``summary_frame()`` on the result."""
        return self._population.get_prediction(newdata, type, q, prob, original_scale=original_scale)

    def confband(self, *args: Any, **options: Any) -> pd.DataFrame:
        """A confidence band for each row's marginal curve, with the arguments of the family's ``confband``."""
        return self._population.confband(*args, **options)

    def plot(self, *args: Any, **options: Any) -> "Axes":
        """Draw marginal predictions, with the arguments of the family's ``plot``."""
        return self._population.plot(*args, **options)

    @property
    def _population(self) -> "_Population":
        margin = self._margin(0)
        population = _Population(margin.spec, margin.estimate, margin._model)
        population.source = self
        return population

    def _clusters(self, newdata: Any) -> Array:
        terms = self.spec.terms
        return self.model.cluster if newdata is None else read_groups(terms.response, terms.scope(newdata))[0]

    @spelled
    def simulate(self, newdata: Any = None, nsim: int = 1, rng: Any = None) -> pd.DataFrame:
        """Uncensored random responses, rows by ``nsim``. Each draw gives every cluster new random effects."""
        (index, design), cluster = self._term_rows(newdata), self._clusters(newdata)
        self._check_draws(nsim, len(index))
        loadings, generator = self._root.T @ design, np.random.default_rng(rng)
        scores = generator.standard_normal((nsim, len(index)))
        for loading in loadings:
            scores += loading * generator.standard_normal((nsim, cluster.max(initial=0) + 1))[:, cluster]
        scores /= np.where(cluster < 0, np.nan, np.sqrt(1 + (loadings**2).sum(axis=0)))
        rows = self.get_distribution(newdata)
        return tables.response_table(rows, at_normal_scores(rows, scores), index, pd.RangeIndex(nsim))

    def loglike(self, newdata: Any = None) -> float:
        """The log-likelihood of new clusters; without them, ``llf``. Incomplete rows are left out."""
        if newdata is None:
            return self.llf
        design, cluster = self._term_rows(newdata)[1], self._clusters(newdata)
        if (found := self._new_samples(newdata, np.where(cluster < 0, np.nan, design))) is None:
            return np.nan
        (sample,), complete = found
        if not complete.any():
            return 0.0
        layout, count = self.spec.margins[0].layout, NODES.get(len(design), (5, 5))[-2]
        likelihood = ClusterLikelihood.of(
            layout, sample, design[:, complete], pd.factorize(cluster[complete])[0], count
        )
        return likelihood.value(self.estimate.params)

    # Reports

    def _spans_effects(self, smaller: "MtramResults") -> bool:
        own, other = self.model.design, smaller.model.design
        if not self.spec.uncorrelated:
            return joint.spans(own, other)
        matched = all(any(joint.spans(mine[None], column[None]) for mine in own) for column in other)
        return matched and (smaller.spec.uncorrelated or len(other) == 1)

    def anova_nesting(self, smaller: Any) -> Nesting:
        """How ``smaller`` lies within this model, for ``tram.anova``."""
        inner, n_effects = smaller.anova_models[0], len(self.model.design)
        if inner.frailty is not None:
            return Nesting("only it has a frailty")
        if isinstance(smaller, MtramResults):
            if not np.array_equal(*(pd.factorize(each.model.cluster)[0] for each in (smaller, self))):
                return Nesting("their clusters differ")
            if not self._spans_effects(smaller):
                return Nesting("its random effects are not within the other's")
            n_effects -= len(smaller.model.design)
        return Nesting(why_not_nested(inner, self.anova_models[0]), n_boundary=n_effects)

    def _report(self, alpha: float) -> Summary:
        spec, variances, margin = self.spec, self._variances, self.spec.margins[0]
        rows = [
            [str(name), number(value), number(se)] for (name, value), se in zip(variances.params.items(), variances.bse)
        ]
        blocks, notes = [Table(["", "estimate", "std err"], rows, "Random effects (Lambda)")], []
        if margin.recipe.shift.names:
            if spec.terms.shift.terms:
                notes.append("With random slopes, the marginal effects are the coefficients over each row's own d.")
            else:
                blocks.insert(0, coefficient_table(self.marginal, alpha, "Marginal effects"))
                notes.append(f"Marginal effects: {meaning(margin)}")
            if margin.layout.distribution == NORMAL:
                notes.append("The coefficients in the first table are the effects within a cluster.")
        if at_boundary(self._root):
            notes.append(BOUNDARY.format(spec.terms.formula))
        description, figures = [("Random", spec.terms.formula)], [("Clusters:", f"{spec.n_groups:,}")]
        return Summary("Mtram: Transformation model for clustered data", description, figures, blocks, notes)


class _Population(MarginPredictions):
    """The margin for a row of an unknown cluster. Its intervals include the uncertainty of the variances."""

    source: MtramResults

    @property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self.source.estimate.covariance, len(self.source.estimate.params))

    def predict(self, *args: Any, **options: Any) -> pd.Series | pd.DataFrame:
        return self.source.predict(*args, **options)

    def _request(self, newdata: Any, *args: Any, **options: Any) -> Request:
        request, root = self.source._widened(newdata)._request(newdata, *args, **options), self.source._root
        refuse_stepwise(request, "random effects")
        design, (column, row) = self.source._term_rows(newdata)[1], np.triu_indices(len(root))
        loadings = root.T @ design
        jacobian = design[row] * loadings[column] / (1 + (loadings**2).sum(axis=0))
        return WidenedRequest(**field_values(request), spread_jacobian=jacobian)
