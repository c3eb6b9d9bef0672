"""Clustered observations: a transformation model for the margins, and random effects for the dependence."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tram.arrays import Array
from tram.engine.constraints import Constraints, Linear
from tram.engine.newton import MAXITER, Solution, make_feasible, maximize
from tram.errors import DataError, FormulaError, LimitError, OptionError, warn
from tram.estimation import estimate
from tram.extensions import joint
from tram.extensions.clustered import NODES, ClusterLikelihood, at_boundary, triangle
from tram.extensions.mtram_results import BOUNDARY, MtramResults, estimated_entries, read_groups
from tram.formula.scope import caller_names
from tram.formula.syntax import Node, parse
from tram.spelling import spelled

_MOST_EFFECTS = 6
_LARGEST_SPREAD = 1e3


class Mtram(joint.JointModel):
    """A marginally interpretable transformation model for clustered rows (Barbanti and Hothorn 2024).

    Within a cluster with random-effects design U, the scores ``d Φ⁻¹(F(z / d))`` are normal with covariance
    ``I + U G U'``, whose diagonal is ``d²``. So each row on its own has ``P(Y <= y) = F(z / d)``.

    Parameters
    ----------
    model : model or results
        Any family, without weights or truncation. Its rows may come in any order.
    formula : str
        ``"(1 | id)"`` for a random intercept, ``"(x | id)"`` for a correlated intercept and slope, or
        ``"(x || id)"`` for uncorrelated ones. The columns come from the model's data.
    env : mapping, optional
        Where the formula finds functions and constants. By default, where the caller would.
    """

    results_class = MtramResults

    def __init__(self, model: Any, formula: str, *, env: Mapping[str, Any] | None = None, **misspelt: Any) -> None:
        self._refuse_options(misspelt)
        margin = joint.as_margin(model, "Mtram")
        frame, name = margin.frame, margin.spec.response_name
        if frame.weights is not None and (frame.weights != 1).any():
            raise OptionError(
                f"Mtram takes no case weights, and the model of '{name}' has them. Repeat the rows instead."
            )
        if frame.clusters is not None:
            raise OptionError(
                f"The model of '{name}' has cluster=, and Mtram models the clusters itself. Leave cluster= out."
            )
        effects, grouping = _split(formula)
        scope = joint.scope_of([frame], caller_names() if env is None else env)
        terms, design = joint.read_terms(formula, effects, grouping, scope)
        codes, labels = read_groups(grouping, scope)
        joint.refuse_missing(scope, grouping, codes < 0)
        if len(labels) == 1:
            raise DataError(
                f"'{grouping.label}' has a single cluster in the fitted rows, and a variance needs several."
            )
        if len(labels) == len(codes):
            raise DataError(
                f"Each cluster of '{grouping.label}' has one row, so there is no dependence to model. "
                "Fit the plain model."
            )
        if not len(design):
            raise FormulaError(f"{formula} has no random effect. Write (1 | {grouping.text}).")
        most = _MOST_EFFECTS if margin.sample.response.exact.all() else max(NODES)
        if len(design) > most:
            raise LimitError(f"{formula} has {len(design)} random effects, and the limit for this response is {most}.")
        joint.check_size(margin.spec.layout.size, len(codes), "Mtram")
        # Whitening from the last column on keeps Λ lower triangular, and mere scaling keeps it diagonal.
        whitening, uncorrelated = (
            joint.whitening(design[::-1], terms.shift.names[::-1], formula)[::-1, ::-1],
            "||" in formula,
        )
        if uncorrelated:
            whitening = np.diag((design**2).mean(axis=1) ** -0.5)
        self.models, self.design, self.cluster = (margin,), whitening.T @ design, codes
        if not _determines_covariance(self.design, codes, uncorrelated):
            raise DataError(
                f"The data cannot determine all variances and correlations of {formula}, as when a variable with two "
                f"values is constant within each '{grouping.label}'. Leave it out of the random effects."
            )
        self.groups = pd.Index(labels, name=grouping.label)
        censored = joint.count_censored(self.models)
        self.spec = joint.JointSpecification(
            "Mtram", (margin.spec,), (name,), censored, terms, whitening, False, len(labels)
        )

    def likelihood(self, count: int) -> ClusterLikelihood:
        """The likelihood with ``count`` quadrature nodes for each effect, in the engine's coordinates."""
        return ClusterLikelihood.of(self.models[0].spec.layout, self.models[0].sample, self.design, self.cluster, count)

    @spelled
    def fit(self, *, maxiter: int = MAXITER) -> MtramResults:
        """Maximise the likelihood in at most ``maxiter`` Newton steps, from the fit that ignores the clusters."""
        joint.check_maxiter(maxiter)
        margin, size, edge = self.models[0], len(self.design), self.spec.edges[0]
        independent = estimate(margin, margin.problem.solve(), None)
        constraints = self._constraints(edge + size * (size + 1) // 2)
        held = np.eye(constraints.fixed.rows.shape[1])[edge:][~estimated_entries(self.spec)]
        constraints = constraints.holding(Linear(held, np.zeros(len(held))))
        # Λ's diagonal is left free, since a column's sign changes nothing. Zero is then no trap, only a saddle.
        solution = self._climb(self._start(independent.params, 1.0, constraints), constraints, maxiter)
        if not solution.converged or at_boundary(triangle(solution.params[edge:], size)):
            other = self._climb(self._start(independent.params, 3.0, constraints), constraints, maxiter)
            if other.value > solution.value + (1e-4 if solution.converged else -1e-4):
                solution = other
        root, trouble = triangle(solution.params[edge:], size), None
        if np.abs(root).max() > (_LARGEST_SPREAD if solution.converged else 10):
            trouble = (
                f"The variance of {self.spec.terms.formula} grows without bound, so no estimate exists: within "
                f"clusters, '{self.spec.names[0]}' hardly varies. Use one row a cluster, or fewer random effects."
            )
        found = self._estimate([independent], solution, joint.covariance_at(solution, constraints), trouble)
        if found.problem is None and at_boundary(root):
            warn(BOUNDARY.format(self.spec.terms.formula))
        return MtramResults(self.spec, found, self)

    def _start(self, independent: Array, spread: float, constraints: Constraints) -> Array:
        """Uncorrelated effects of this total ``spread``, and roughly the margins of the ``independent`` fit."""
        layout, size = self.spec.margins[0].layout, len(self.design)
        own = independent.copy()
        own[: layout.n_baseline + layout.shift.size] *= np.hypot(1, spread)
        entries = spread / np.sqrt(size) * np.eye(size)[np.triu_indices(size)]
        return make_feasible(np.concatenate([own, entries]), constraints)

    def _climb(self, start: Array, constraints: Constraints, maxiter: int) -> Solution:
        """Climb with ever more nodes, until the next rule no longer changes the likelihood."""
        if self.models[0].sample.response.exact.all():
            return maximize(self.likelihood(3), start, constraints, maxiter=maxiter)
        counts, steps = NODES[len(self.design)], 0
        likelihood, allowed = self.likelihood(counts[0]), max(2e-3, 2e-6 * self.spec.n_groups)
        for finer in counts[1:]:
            rough = maximize(likelihood, start, constraints, maxiter=maxiter - steps, tolerance=1e-2)
            steps += rough.iterations
            if not np.isfinite(rough.value):
                return rough
            start, check = rough.params, self.likelihood(finer)
            error = abs(check.value(start) - rough.value)
            if error < allowed or finer == counts[-1]:
                break
            likelihood = check
        solution = maximize(
            likelihood.pinned_at(start), start, constraints, maxiter=maxiter - steps, binding=rough.binding
        )
        if solution.converged and (error := abs(check.value(solution.params) - solution.value)) > 10 * allowed:
            warn(
                f"The integral over {self.spec.terms.formula} is off by about {error:.2g} in the log-likelihood, "
                "since the random effects are very large. Read the variances with care, or use fewer effects."
            )
        return replace(solution, iterations=steps + solution.iterations)


def _determines_covariance(design: Array, cluster: Array, uncorrelated: bool) -> bool:
    """Whether no two values of G give the same ``U G U'`` in every cluster."""
    size = len(design)
    grams = np.array([np.bincount(cluster, left * right) for left in design for right in design])
    if uncorrelated:
        squares = (grams * grams).sum(axis=1).reshape(size, size)
        return np.linalg.matrix_rank(squares, 1e-10 * squares.max()) == size
    products = (grams @ grams.T).reshape(size, size, size, size).transpose(0, 2, 1, 3)
    symmetric = products + products.transpose(0, 1, 3, 2)
    return np.linalg.matrix_rank(symmetric.reshape(size**2, -1), 1e-10 * symmetric.max()) == size * (size + 1) // 2


def _split(formula: Any) -> tuple[Node, Node]:
    """The effects and the grouping of ``(effects | grouping)``."""
    advice = "Write one term: '(1 | id)', '(x | id)' or '(x || id)'. Crossed and nested effects are not supported."
    if not isinstance(formula, str) or formula.replace("||", "|").count("|") != 1:
        raise FormulaError(f"Cannot use {formula!r} for the random effects. {advice}")
    node = parse(formula.replace("||", "|").strip().removeprefix("~"))
    while node.kind == "group":
        node = node.args[0]
    if (node.kind, node.value) != ("binary", "|") or node.args[1].kind == "sum" or node.args[1].value in ("/", "*"):
        raise FormulaError(f"Cannot use {formula!r} for the random effects. {advice}")
    return node.args[0], node.args[1]
