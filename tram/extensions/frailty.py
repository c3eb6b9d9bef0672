"""Fitting a model whose hazard each row's own unobserved factor multiplies. Only F changes, by one parameter."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from tram.arrays import Array
from tram.bases.outcome import Outcome
from tram.bases.smooth import LinearBasis
from tram.distributions import MinExtremeValue
from tram.engine.arrow import Arrow
from tram.engine.constraints import Constraints, Linear
from tram.engine.covariance import meat
from tram.engine.newton import MAXITER, Evaluation, Solution, maximize
from tram.engine.problem import Problem
from tram.errors import ConvergenceWarning, OptionError, choose, warn
from tram.estimation import estimate
from tram.extensions.frailties import FRAILTIES, Frailty, PositiveStable
from tram.extensions.frailty_results import BOUNDARY, FrailtyResults, WithFrailty
from tram.inference.nesting import predictor_parts
from tram.prediction.distribution import ConditionalDistribution

if TYPE_CHECKING:
    from tram.model import TransformationModel

_STRONGEST = 12.0  # a variance of 160,000
_STEP = 1e-6


@dataclass(frozen=True)
class FrailtyLikelihood:
    """The model's own likelihood, with the frailty's strength as one more parameter at the end."""

    model: "TransformationModel"
    family: type[Frailty]

    @property
    def mean_weight(self) -> float:
        return self.model.problem.likelihood.mean_weight

    def at(self, strength: float) -> Problem:
        """The plain problem in which the strength is known."""
        problem, distribution = self.model.problem, self.family(max(float(strength), 0.0))
        layout, pilot = (
            replace(problem.layout, distribution=distribution),
            problem.pilot and problem.pilot.using(distribution),
        )
        return replace(problem, layout=layout, likelihood=problem.likelihood.using(distribution), pilot=pilot)

    @cached_property
    @np.errstate(all="ignore")
    def _positions(self) -> Array:
        """On the basis' axis: the two ends of the response, and then those of any truncation."""
        response, axis = self.model.sample.response, self.model.spec.layout.basis.axis
        ends = [response.lower, response.upper]
        if response.truncated:
            limits = (response.entry, -np.inf), (response.cutoff, np.inf)
            ends += [np.full(len(response), default) if end is None else end for end, default in limits]
        return np.array([axis.forward(end) for end in ends])

    def _z(self, params: Array) -> Array:
        layout, sample = self.model.spec.layout, self.model.sample
        own = np.pad(params[:-1], (0, layout.size + 1 - len(params)))
        rows = ConditionalDistribution(layout, Outcome(), own, sample.covariates, np.ones(len(sample), bool))
        return rows.along_axis(self._positions)[0]

    @np.errstate(all="ignore")
    def _in_strength(self, z: Array, strength: float) -> Array:
        """Each row's weighted derivative in the strength."""
        distribution, sample = self.family(max(float(strength), 0.0)), self.model.sample
        in_log_hazard, in_cumhazard = distribution.in_strength(z)
        in_cumhazard, logsf = np.where(np.isinf(z), 0, in_cumhazard), distribution.logsf(z)
        odds = 1 / np.expm1(logsf[::2] - logsf[1::2])  # of lying above the interval rather than in it
        in_mass = np.where(odds > 0, odds * (in_cumhazard[1::2] - in_cumhazard[::2]), 0) - in_cumhazard[::2]
        slopes = np.where(sample.response.exact, in_log_hazard[0] - in_cumhazard[0], in_mass[0]) - in_mass[1:].sum(
            axis=0
        )
        return slopes if sample.weights is None else slopes * sample.weights

    def value(self, params: Array) -> float:
        return self.at(params[-1]).likelihood.value(params[:-1])

    def evaluate(self, params: Array) -> Evaluation:
        """The information's last column is a difference of the analytic gradient."""
        z, strengths = self._z(params), (params[-1], params[-1] + _STEP)
        here, ahead = (self.at(strength).likelihood.evaluate(params[:-1]) for strength in strengths)
        gradient, moved = (
            np.append(at.gradient, self._in_strength(z, strength).sum())
            for at, strength in zip((here, ahead), strengths)
        )
        known, column = here.information, (gradient - moved) / _STEP
        edge = known.band.shape[1]
        corner = np.pad(known.corner, (0, 1))
        corner[-1] = corner[:, -1] = column[edge:]
        return Evaluation(
            here.value, gradient, Arrow(known.band, np.column_stack([known.border, column[:edge]]), corner)
        )

    def strength_scores(self, params: Array) -> Array:
        return self._in_strength(self._z(params), params[-1])

    def scores(self, params: Array) -> Array:
        own = self.at(params[-1]).likelihood.scores(params[:-1])  # type: ignore[attr-defined]
        last = self.strength_scores(params)[:, None]
        return sparse.hstack([own, sparse.csr_array(last)], "csr") if sparse.issparse(own) else np.hstack([own, last])

    def constraints(self, size: int) -> Constraints:
        """The model's, on its first ``size`` parameters, and the range of the strength."""
        own, last = self.model.problem.constraints, np.eye(1, size + 1, size)
        kept = own.inequalities
        if size < self.model.spec.layout.size:
            kept, own = kept[:1], self.model.spec.layout.constraints(size)
        placed = [each.placed(0, size + 1) if isinstance(each, Linear) else each for each in kept]
        bounds = Linear(np.vstack([last, -last]), np.array([0, -_STRONGEST]))
        return Constraints((*placed, bounds), own.fixed.placed(0, size + 1), own.equalities.placed(0, size + 1))

    def solve(self, plain: Solution, maxiter: int) -> Solution:
        """The best maximum, from no frailty and from a strong one. There can be one near each."""
        size = len(plain.params)
        constraints, strong = self.constraints(size), self.at(1.5)
        best = maximize(self, np.append(plain.params, 0.0), constraints, maxiter=maxiter)
        start = strong.solve(plain.params) if size == strong.layout.size else strong.solve_null()
        other = maximize(self, np.append(start.params, 1.5), constraints, maxiter=maxiter)
        margin = (1e-6 if best.converged else -1e-6) * self.mean_weight
        return other if other.value > best.value + margin else best


def _is_identified(model: "TransformationModel", family: type[Frailty]) -> bool:
    """A positive stable frailty only multiplies z, so something else must fix the scale of z."""
    if family is not PositiveStable or model.spec.layout.basis.fixed[1].any():
        return True
    columns, offset = predictor_parts(model, "shift")
    space = np.vstack([columns, np.ones(len(offset))]).T
    residual = offset - space @ np.linalg.lstsq(space, offset, rcond=None)[0]
    return bool(np.abs(residual).max() > 1e-8 * (1 + np.abs(offset).max()))


def solve_null(model: "TransformationModel") -> Solution:
    """The maximum over the baseline and the frailty."""
    family, plain = FRAILTIES[str(model.frailty)], model.problem.solve_null()
    return FrailtyLikelihood(model, family).solve(plain, MAXITER) if _is_identified(model, family) else plain


def fit(model: "TransformationModel", start: Array | None, maxiter: int, cov_type: str | None) -> FrailtyResults:
    family, distribution = FRAILTIES[choose("frailty", model.frailty, FRAILTIES)], model.spec.layout.distribution
    if distribution != MinExtremeValue():
        raise OptionError(
            f"frailty= multiplies a hazard, so it needs the minextrval distribution, not the {distribution.name} one. "
            "Use Coxph, or Survreg with dist='weibull', 'exponential' or 'rayleigh'."
        )
    likelihood, plain = FrailtyLikelihood(model, family), model.problem.solve(start, maxiter)
    if not _is_identified(model, family):
        warn(
            "A positive stable frailty only multiplies z by alpha, so alpha is not identified: this is the fit at "
            "alpha = 1. Fix the scale, with dist='exponential' or an offset, or choose frailty='Gamma'."
        )
        return _results(likelihood, 0.0, plain, cov_type)
    if not np.isfinite(plain.value):
        return _results(likelihood, 0.0, plain, cov_type)
    layout = model.spec.layout
    if not (isinstance(layout.basis, LinearBasis) or model.exog_names or model.sample.covariates.offset is not None):
        warn(
            "Without terms, a flexible baseline can mimic any frailty, so its parameter means little. "
            "Add terms, or use Survreg."
        )
    joint = likelihood.solve(plain, maxiter)
    strength = float(joint.params[-1]) if joint.params[-1] > 1e-7 else 0.0
    found = _results(likelihood, strength, likelihood.at(strength).solve(joint.params[:-1]), cov_type)
    own, constraints = found.estimate, likelihood.constraints(len(plain.params))
    sandwich = None
    if not strength:  # at its boundary it has no normal distribution, so the covariance holds it there
        constraints = constraints.holding(Linear(np.eye(1, len(joint.params), len(plain.params)), np.zeros(1)))
    if own.cov_type != "nonrobust":
        sandwich = meat(likelihood.scores(joint.params), model.frame.clusters if own.n_clusters else None)
    binding = np.vstack([joint.binding.rows, constraints.equalities.rows])
    covariance = WithFrailty(joint.at.information, constraints.fixed.rows, binding, sandwich)
    trouble = own.problem or _trouble(joint, covariance, likelihood)
    if trouble and not own.problem:
        warn(trouble, ConvergenceWarning)
    elif not strength:
        warn(BOUNDARY)
    return FrailtyResults(
        found.spec, replace(own, covariance=covariance, problem=trouble, iterations=joint.iterations), model
    )


def _results(
    likelihood: FrailtyLikelihood, strength: float, solution: Solution, cov_type: str | None
) -> FrailtyResults:
    """The fit as if the strength were known, with the checks of any plain fit."""
    known = copy.copy(likelihood.model)
    known.problem = likelihood.at(strength)
    known.spec = replace(known.spec, layout=known.problem.layout)
    return FrailtyResults(known.spec, estimate(known, solution, cov_type), likelihood.model)


def _trouble(joint: Solution, covariance: WithFrailty, likelihood: FrailtyLikelihood) -> str | None:
    strength, name = joint.params[-1], likelihood.family.parameter
    remedy = "Use a less flexible baseline, more terms or another frailty."
    if strength > _STRONGEST - 1e-3 or (strength > 5 and not joint.converged):
        return (
            f"The estimate of the frailty's {name} does not exist: "
            f"the likelihood keeps rising as the frailty grows. {remedy}"
        )
    if not joint.converged:
        return (
            f"The fit did not converge in {joint.iterations} iterations, so its numbers cannot be trusted. "
            "Raise maxiter."
        )
    if (
        covariance.joint.solve(np.eye(len(joint.params), 1, 1 - len(joint.params)))[-1, 0] * likelihood.mean_weight
        > 1e4
    ):
        return f"The data do not identify the frailty's {name}: other values fit equally well. {remedy}"
    return None
