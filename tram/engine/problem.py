"""Fitting: where to start, and in which stages to climb."""

from dataclasses import dataclass, replace

import numpy as np

from tram.arrays import Array, Sample, some_rows
from tram.bases.discrete import DiscreteBasis
from tram.bases.marginal import Marginal
from tram.bases.smooth import BernsteinBasis, SplineBasis
from tram.distributions import Logistic
from tram.engine.arrow import Arrow, Factor
from tram.engine.constraints import Constraints, Infeasible, Linear
from tram.engine.covariance import Covariance
from tram.engine.layout import Layout
from tram.engine.likelihood import Likelihood, Sums
from tram.engine.newton import MAXITER, TOLERANCE, Solution, make_feasible, maximize, newton_step

_WIDTHS = 10.0 ** -np.arange(0.5, 8.6, 0.5)  # of the smooth stand-ins for a distribution with a kink


@np.errstate(all="ignore")
def marginal_start(layout: Layout, marginal: Marginal, offset: float = 0.0) -> Array:
    """Baseline parameters that roughly give the marginal distribution, at a typical ``offset``."""
    basis, quantile = layout.basis, layout.distribution.ppf
    edge = 0.5 / (marginal.size + 1)
    if isinstance(basis, DiscreteBasis):
        # A trace of the uniform keeps thresholds apart where the Kaplan-Meier curve is flat.
        uniform = np.arange(1, basis.size + 1) / (basis.size + 1)
        theta = quantile(marginal.at(basis.axis.values[:-1]) * (1 - 1e-3 * edge) + uniform * 1e-3 * edge)
    else:
        top = min(max(marginal.cdf[-1], 3 * edge), 1 - edge)
        positions = marginal.event_positions(np.linspace(0, 1, 41))
        u = basis.axis.forward(marginal.values[positions])
        theta = quantile(np.interp(basis.sites, u, np.clip(marginal.cdf[positions], edge, top)))
        low, high = quantile(np.array([edge, top]))
        theta = 0.8 * theta + 0.2 * np.interp(basis.sites, basis.sites[[0, -1]], [low, high])
        # Outliers beyond the support must not start far out in a thin tail.
        ends = np.nan_to_num(basis.axis.forward(np.array(marginal.extent)), neginf=basis.sites[0])
        reached = basis.evaluate(theta[None], np.zeros(2, int), ends)[0]
        if np.ptp(reached) > high - low:
            theta = low + (theta - reached[0]) * (high - low) / np.ptp(reached)
        if len(basis.fixed[1]) and not basis.fixed[1].any():
            theta = theta - theta[0]
    return layout.pooled(theta - layout.sign * offset)


def pilot_likelihood(layout: Layout, sample: Sample, marginal: Marginal) -> Likelihood | None:
    """The likelihood of a few of many rows, weighted to stand for all. On it the first iterations are cheap."""
    count = max(len(sample) // 32, 150 * layout.size, 3_000)
    if len(sample) < 4 * count:
        return None
    rows = some_rows(len(sample), count)
    # The baseline's ends rest on the few extreme rows, so keep all of those.
    low, high = marginal.values[marginal.event_positions(np.array([0.003, 0.997]))]
    extreme = (sample.response.upper < low) | (sample.response.lower >= np.nextafter(high, np.inf))
    extreme &= np.count_nonzero(extreme) < count
    rows = rows[~extreme[rows]]
    kept = np.flatnonzero(extreme)
    shares = [(len(sample) - len(kept)) / max(len(rows), 1), 1.0]
    pilot = sample.take(np.concatenate([rows, kept]))
    weights = np.repeat(shares, [len(rows), len(kept)]) * (1 if pilot.weights is None else pilot.weights)
    return Likelihood.of(layout, replace(pilot, weights=weights))


@dataclass(frozen=True)
class Problem:
    """A likelihood with its constraints and a start for the baseline."""

    layout: Layout
    likelihood: Sums
    constraints: Constraints
    start: Array
    total_weight: float
    pilot: Sums | None = None

    def solve(self, start: Array | None = None, maxiter: int = MAXITER) -> Solution:
        """The maximum. Without ``start``, a likelihood that is not concave is climbed from several sides."""
        return self._solve(self.constraints, self.layout.size, start, maxiter)

    def solve_null(self) -> Solution:
        """The maximum over the baseline alone."""
        size = self.layout.n_baseline
        return self._solve(self._baseline_constraints(size), size, None, MAXITER)

    def solve_holding(self, held: Linear, near: Solution) -> Solution:
        """The maximum with ``held`` as further equalities, from where the curvature at ``near`` puts it."""
        constraints = self.constraints.holding(held)
        try:
            with np.errstate(all="ignore"):
                step, binding, _ = newton_step(near.at, near.params, constraints, near.binding)
            solution = self._climb(self.likelihood, near.params + step, constraints, binding=binding)
            if solution.converged:
                return solution
        except Infeasible:
            pass
        return self._solve(constraints, self.layout.size, near.params, MAXITER)

    def covariance(self, solution: Solution) -> Covariance:
        layout, information = self.layout, solution.at.information
        if self._has_kink and np.isfinite(solution.value):
            # A kink's curvature sits at one point: spread it over the rows nearby, as a kernel would.
            smooth = layout.distribution.smoothed((self.total_weight / min(self.likelihood.mean_weight, 1)) ** -0.4)
            information = self.likelihood.using(smooth).evaluate(solution.params).information  # type: ignore[arg-type]
        if isinstance(layout.basis, BernsteinBasis) and layout.scale.size and len(solution.binding):
            information = _as_reported(layout, solution, information)
        binding = np.vstack([solution.binding.rows, self.constraints.equalities.rows])
        covariance = Covariance(information, self.constraints.fixed.rows, binding)
        return _pinned(covariance, layout) if isinstance(layout.basis, SplineBasis) else covariance

    @property
    def _has_kink(self) -> bool:
        # An anchored z never falls below the edge at zero.
        return not self.layout.basis.anchored and self.layout.distribution.smoothed(1.0) is not None

    def _baseline_constraints(self, size: int) -> Constraints:
        return replace(self.layout.constraints(size), inequalities=self.constraints.inequalities[:1])

    def _solve(self, constraints: Constraints, size: int, start: Array | None, maxiter: int) -> Solution:
        plain = np.concatenate([self.start, np.zeros(size - len(self.start))])
        if start is not None:
            solution = self._climb(self.likelihood, start, constraints, maxiter)
            return (
                solution if np.isfinite(solution.value) else self._climb(self.likelihood, plain, constraints, maxiter)
            )
        if self.pilot is not None:
            rough = self._search(self.pilot, plain, constraints, min(maxiter, 40), 1e-2)
            # The blend keeps h strictly increasing at the rows that the pilot did not see.
            start = rough.params.copy()
            rises = self.start - self.layout.pooled(np.full(self.layout.basis.size, self.start.mean()))
            start[: len(rises)] += 1e-3 * rises * (len(rough.binding) > 0)
            if rough.converged:
                solution = self._climb(self.likelihood, start, constraints, maxiter)
                if solution.converged or solution.iterations == maxiter:
                    return solution
        return self._search(self.likelihood, plain, constraints, maxiter, TOLERANCE)

    def _search(
        self, likelihood: Sums, plain: Array, constraints: Constraints, maxiter: int, tolerance: float
    ) -> Solution:
        """The best of the maxima reached from the plain start and, if there may be several, from simpler models."""
        starts = [plain]
        edge = self.layout.n_baseline + self.layout.shift.size
        if len(plain) > edge and self.layout.shift.size:
            shift_only = self._climb(likelihood, plain[:edge], self._baseline_constraints(edge), maxiter, 1e-2)
            starts.insert(0, np.concatenate([shift_only.params, plain[edge:]]))
        if not self.layout.distribution.log_concave:
            # Heavy tails make a maximum for each set of rows that could be the outliers.
            robust = self._climb(likelihood.using(Logistic()), plain, constraints, maxiter, 1e-2).params
            starts += [robust, np.concatenate([4 * robust[:edge], robust[edge:]])]
        best = self._climb(likelihood, starts[0], constraints, maxiter, tolerance)
        for start in starts[1:]:
            other = self._climb(likelihood, start, constraints, maxiter, tolerance)
            if other.value > best.value + (1e-6 if best.converged else -1e-6) * likelihood.mean_weight:
                best = other
        return best

    def _climb(
        self,
        likelihood: Sums,
        start: Array,
        constraints: Constraints,
        maxiter: int = MAXITER,
        tolerance: float = TOLERANCE,
        binding: Linear | None = None,
    ) -> Solution:
        start = make_feasible(start, constraints, self.layout.n_baseline)
        if not self._has_kink:
            return maximize(likelihood, start, constraints, maxiter=maxiter, tolerance=tolerance, binding=binding)
        previous, iterations = None, 0
        for width in _WIDTHS if tolerance <= TOLERANCE else _WIDTHS[:2]:
            smooth = likelihood.using(self.layout.distribution.smoothed(width))  # type: ignore[arg-type]
            if previous is not None:
                # The maxima lie nearly on a line in the width.
                ahead = start + (start - previous) * _WIDTHS[1] / _WIDTHS[0]
                better = constraints.violated(ahead) is None and smooth.value(ahead) > smooth.value(start)
                previous, start = start, ahead if better else start
            else:
                previous = start
            loose = max(tolerance, 1e-2 * width, 1e-7)
            solution = maximize(smooth, start, constraints, maxiter=maxiter, tolerance=loose, binding=binding)
            start, binding, iterations = solution.params, solution.binding, iterations + solution.iterations
        exact = likelihood.value(start)
        at = replace(solution.at, value=exact) if np.isfinite(exact) else solution.at
        return replace(solution, at=at, iterations=iterations)


def _pinned(covariance: Covariance, layout: Layout) -> Covariance:
    """Hold those of the spline's binding constraints along which the data say next to nothing.

    Ignoring them would spread a variance that they rule out over every prediction in that stratum.
    """
    rows = covariance.binding[~covariance.binding[:, layout.n_baseline :].any(axis=1)]
    if not 0 < len(rows) <= 300:
        return covariance
    # A cumulative hazard carries the error of each rise into all later times.
    blind = np.einsum("ij,ji->i", rows, covariance.solve(rows.T)) > (0 if layout.basis.anchored else 100)
    return replace(covariance, fixed=np.vstack([covariance.fixed, rows[blind]])) if blind.any() else covariance


def _as_reported(layout: Layout, solution: Solution, information: Arrow) -> Arrow:
    """The information as R takes it, without centring the scale columns, if that is positive definite too."""
    extra = layout.uncentered_curvature(solution.params, solution.at.gradient)
    n_shift, moved = layout.shift.size, Arrow(information.band, information.border.copy(), information.corner.copy())
    moved.border[:, n_shift:] += extra[: layout.n_baseline]
    moved.corner[:, n_shift:] += extra[layout.n_baseline :]
    moved.corner[n_shift:] += extra[layout.n_baseline :].T
    return information if Factor(moved).indefinite else moved
