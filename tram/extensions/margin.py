"""A margin inside a joint likelihood: each row's z and width, their Jacobians, and the chain rule through them.

As in the engine, z is taken at a row's one finite end or its midpoint. The width is the slope of z for an
exact row, and its rise across an interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from tram.arrays import Array, Sample
from tram.distributions import Distribution, Normal
from tram.engine.blocks import make_blocks
from tram.engine.layout import Layout
from tram.engine.rows import Kind

NORMAL = Normal()
_STEP = 3e-7
_NARROW = 1e-4


def normal_scores(distribution: Distribution, z: Array) -> tuple[Array, Array]:
    """``t = Φ⁻¹(F(z))``, taken in the nearer tail, and the logarithm of its derivative."""
    if distribution == NORMAL:
        return z, np.zeros_like(z)
    below, above = distribution.logcdf(z), distribution.logsf(z)
    t = np.copysign(special.ndtri_exp(np.minimum(below, above)), below - above)
    return t, np.where(np.isinf(t), 0, distribution.logpdf(z) - NORMAL.logpdf(t))


def from_normal_scores(distribution: Distribution, t: Array) -> Array:
    if distribution == NORMAL:
        return t
    tail = special.ndtr(-np.abs(t))
    return np.where(t < 0, distribution.ppf(tail), distribution.isf(tail))


@dataclass(frozen=True)
class Margin:
    """Dense designs in internal coordinates. ``level`` holds the baseline's columns and then the shift's."""

    layout: Layout
    kind: Array
    level: Array
    rise: Array
    scale: Array
    shift_offset: Array
    scale_offset: Array

    @classmethod
    def of(cls, layout: Layout, sample: Sample) -> tuple["Margin", float]:
        """The margin, and the part of its weighted log slopes that no parameter changes."""
        n_rows, n_baseline = len(sample), layout.n_baseline
        kind = np.full(n_rows, Kind.ANYWHERE, np.int8)
        level, rise = np.zeros((n_baseline + layout.shift.size, n_rows)), np.zeros((n_baseline, n_rows))
        scale, offsets = np.zeros((layout.scale.size, n_rows)), np.zeros((2, n_rows))
        blocks = make_blocks(layout, sample)
        for block in blocks:
            rows, columns = block.rows, block.place.columns(len(block.rows))
            kind[rows], level[n_baseline:, rows], scale[:, rows] = block.kind, block.shift, block.scale
            for design, values in zip((level, rise), block.designs(padded=False)):
                if values is not None:
                    design[columns, rows] = values
            for offset, values in zip(offsets, (block.shift_offset, block.scale_offset)):
                if values is not None:
                    offset[rows] = values
        # Across so narrow an interval the midpoint rule, an exact row's formula, beats a difference.
        kind[(kind == Kind.INTERVAL) & (np.abs(rise).sum(axis=0) < _NARROW)] = Kind.EXACT
        return cls(layout, kind, level, rise, scale, *offsets), sum(block.log_jacobian for block in blocks)

    def take(self, rows: Array) -> "Margin":
        return replace(self, **{name: part.take(rows, -1) for name, part in vars(self).items() if name != "layout"})

    @property
    def exact(self) -> Array:
        return self.kind == Kind.EXACT

    @property
    def closed(self) -> Array:
        return self.kind == Kind.INTERVAL

    @property
    def _n_stretched(self) -> int:
        """How many of the leading parameters the scale multiplies."""
        return len(self.level) if self.layout.scale_shift else len(self.rise)

    def _stretch(self, params: Array) -> Array:
        return np.exp(params[len(self.level) :] @ self.scale + self.scale_offset)

    def _scaled_part(self, params: Array) -> Array:
        edge = self._n_stretched
        return params[:edge] @ self.level[:edge] + self.layout.scale_shift * self.shift_offset

    def predictors(self, params: Array) -> Array:
        """z and the width."""
        z, width = params[: len(self.level)] @ self.level + self.shift_offset, params[: len(self.rise)] @ self.rise
        if not self.layout.has_scale:
            return np.array([z, width])
        stretch = self._stretch(params)
        return np.array([z + (stretch - 1) * self._scaled_part(params), stretch * width])

    def jacobians(self, params: Array) -> tuple[Array, Array]:
        """Of z and of the width, parameters by rows. Trailing parameters that do not matter are left out."""
        if not self.layout.has_scale:
            return self.level, self.rise
        stretch, edge = self._stretch(params), self._n_stretched
        moved, width = stretch * self._scaled_part(params), stretch * (params[: len(self.rise)] @ self.rise)
        unmoved = np.zeros((self.layout.shift.size, len(stretch)))
        return (
            np.vstack([self.level[:edge] * stretch, self.level[edge:], self.scale * moved]),
            np.vstack([self.rise * stretch, unmoved, self.scale * width]),
        )

    def curvature(self, jacobians: Sequence[Array], slopes: Array) -> Array:
        """The second derivatives of z and the width in the parameters, summed with the weights ``slopes``."""
        size, edge = self.layout.size, len(self.level)
        total = np.zeros((size, size))
        if len(self.scale):
            in_z, in_width = (jacobian @ (self.scale * slope).T for jacobian, slope in zip(jacobians, slopes))
            in_z[self._n_stretched : edge] = 0
            total[:, edge:] = in_z + in_width
            total[edge:, :edge] = total[:edge, edge:].T
        return total

    def ends(self, z: Array, width: Array) -> Array:
        """z at the lower and the upper end. For an exact row they are equal."""
        half, kind = np.where(self.closed, width / 2, 0), self.kind
        no_upper = (kind == Kind.ABOVE) | (kind == Kind.ANYWHERE)
        return np.array([np.where(kind >= Kind.BELOW, -np.inf, z - half), np.where(no_upper, np.inf, z + half)])

    def from_ends(self, slopes: Array) -> Array:
        """Derivatives in z and the width, from those in the two ends."""
        return np.array([slopes[0] + slopes[1], np.where(self.closed, (slopes[1] - slopes[0]) / 2, 0)])

    def steps(self, z: Array, width: Array) -> list[Array | None]:
        """By how much ``row_curvatures`` should move z and the width."""
        return [step_for(z), np.where(self.closed, _STEP * width, _STEP) if self.closed.any() else None]

    def log_slopes(self, width: Array) -> Array:
        return np.log(np.where(self.exact, width, 1))

    def log_slope_derivatives(self, width: Array) -> tuple[Array, Array]:
        inverse = np.where(self.exact, 1 / width, 0)
        return inverse, -inverse * inverse


def step_for(predictor: Array) -> Array:
    return _STEP * (1 + np.abs(predictor))


def row_curvatures(
    gradient: Callable[[Array], Array], predictors: Array, slopes: Array, steps: Sequence[Array | None]
) -> Array:
    """Each row's second derivatives in its few ``predictors``, by differences of its analytic ``gradient``.

    ``slopes`` is the gradient at the predictors. One with no step does not enter it.
    """
    curvatures = np.zeros((len(predictors), *predictors.shape))
    for position, step in enumerate(steps):
        if step is not None:
            moved = predictors.copy()
            moved[position] += step
            curvatures[position] = (gradient(moved) - slopes) / (moved[position] - predictors[position])
    return (curvatures + curvatures.transpose(1, 0, 2)) / 2


@dataclass(frozen=True)
class Chain:
    """The Jacobian of each row-level predictor in the parameters from its ``start`` on, out of ``size``."""

    starts: Sequence[int]
    jacobians: Sequence[Array]
    size: int

    @property
    def _parts(self) -> list[tuple[slice, Array]]:
        return [(slice(start, start + len(part)), part) for start, part in zip(self.starts, self.jacobians)]

    def scores(self, slopes: Array) -> Array:
        """Each row's gradient, parameters by rows."""
        scores = np.zeros((self.size, slopes.shape[1]))
        for (place, jacobian), slope in zip(self._parts, slopes):
            scores[place] += jacobian * slope
        return scores

    def gradient(self, slopes: Array) -> Array:
        gradient = np.zeros(self.size)
        for (place, jacobian), slope in zip(self._parts, slopes):
            gradient[place] += jacobian @ slope
        return gradient

    def hessian(self, curvatures: Array) -> Array:
        half, parts = np.zeros((self.size, self.size)), self._parts
        for first, second in zip(*np.nonzero(np.tril(curvatures.any(axis=2)))):
            (rows, left), (columns, right) = parts[first], parts[second]
            half[rows, columns] += left @ (right * curvatures[first, second]).T / (1 + (first == second))
        return half + half.T
