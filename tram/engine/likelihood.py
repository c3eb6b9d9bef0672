"""The likelihood: value, gradient and information, summed over blocks in one pass."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse

from tram.arrays import Array, Sample
from tram.distributions import Distribution
from tram.engine.arrow import Arrow
from tram.engine.blocks import Block, make_blocks
from tram.engine.layout import Layout
from tram.engine.newton import Evaluation, Objective
from tram.engine.rows import RowTerms, row_terms


class Sums(Objective, Protocol):
    """What fitting needs of a likelihood, wherever its rows are kept."""

    def using(self, distribution: Distribution) -> Self: ...


@dataclass
class _Pass:
    """A block at given parameters: the rows' terms, and the pieces of z that the chain rule needs."""

    terms: RowTerms
    level: Array
    rise: Array | None
    width: Any
    stretch: Any = None  # c; None without scale terms
    shift_stretch: Any = None  # ∂z/∂η; None where it is 1
    moved: Any = None  # ∂z/∂log c

    @property
    def in_scale(self) -> Array:
        """∂ℓ/∂log c."""
        slope = self.terms.z * self.moved
        return slope if self.terms.d is None else slope + self.terms.d * self.width


def _times(values: Array, factor: Array | None) -> Array:
    return values if factor is None else values * factor


def _gram(columns: Array, curvature: Array) -> Array:
    if len(columns) > 40 and curvature.max() <= 0:
        root = columns * np.sqrt(-curvature)  # numpy halves the work for a matrix times its own transpose
        return -(root @ root.T)
    return (columns * curvature) @ columns.T


@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood of a sample, in the internal parameters of ``layout``.

    A vector that stops after the baseline, or after the shift, stands for the model without the rest.
    """

    layout: Layout
    blocks: list[Block]
    n_rows: int
    mean_weight: float

    @classmethod
    def of(cls, layout: Layout, sample: Sample) -> "Likelihood":
        return cls(layout, make_blocks(layout, sample), len(sample), sample.total_weight / max(len(sample), 1))

    def using(self, distribution: Distribution) -> "Likelihood":
        return replace(self, layout=replace(self.layout, distribution=distribution))

    @cached_property
    def band_depth(self) -> int:
        _, size, depth = self.layout.shape
        return min(size * depth, max((block.place.count for block in self.blocks), default=1))

    def _pass(self, block: Block, params: Array) -> _Pass:
        layout = self.layout
        _, shift, scale = layout.split(params)
        level, rise = block.designs()
        z = block.place.dot(params, level)
        width: Any = None if rise is None else block.place.dot(params, rise)
        eta = block.shift_offset
        if len(shift):
            eta = shift @ block.shift if eta is None else shift @ block.shift + eta
        stretch = moved = None
        if len(scale) or block.scale_offset is not None:
            log_stretch = scale @ block.scale[: len(scale)]
            stretch = np.exp(log_stretch if block.scale_offset is None else log_stretch + block.scale_offset)
            if layout.scale_shift and eta is not None:
                z, eta = z + eta, None
            z = moved = z * stretch
            width = None if width is None else width * stretch
        terms = row_terms(layout.distribution, block.kind, z if eta is None else z + eta, width)
        if block.weights is not None:
            terms = terms.times(block.weights)
        return _Pass(terms, level, rise, width, stretch, stretch if layout.scale_shift else None, moved)

    @np.errstate(all="ignore")
    def value(self, params: Array) -> float:
        total = sum(self._pass(block, params).terms.value.sum() + block.log_jacobian for block in self.blocks)
        return float(total) if np.isfinite(total) else -np.inf

    @np.errstate(all="ignore")
    def evaluate(self, params: Array) -> Evaluation:
        n_baseline = self.layout.n_baseline
        hessian = Arrow.zeros(n_baseline, self.band_depth, len(params) - n_baseline)
        gradient, value = np.zeros(len(params)), 0.0
        for block in self.blocks:
            at = self._pass(block, params)
            value += at.terms.value.sum() + block.log_jacobian
            if not np.isfinite(value):
                return Evaluation(-np.inf, gradient, hessian)
            self._accumulate(block, at, gradient, hessian)
        return Evaluation(float(value), gradient, Arrow(-hessian.band, -hessian.border, -hessian.corner))

    def _accumulate(self, block: Block, at: _Pass, gradient: Array, hessian: Arrow) -> None:
        """The chain rule, from derivatives in z and the width to derivatives in the parameters."""
        terms, place, n_baseline = at.terms, block.place, self.layout.n_baseline
        n_shift = min(len(hessian.corner), len(block.shift))
        level = _times(at.level, at.stretch)
        by_z = level * terms.zz  # ∂/∂θ of ∂ℓ/∂z
        place.add_sums(gradient, level, terms.z)
        pairs = [(by_z, level)]
        if at.rise is not None:
            rise = _times(at.rise, at.stretch)
            by_d = rise * terms.dd
            if terms.zd is not None:
                by_z += rise * terms.zd
                by_d += level * terms.zd
            place.add_sums(gradient, rise, terms.d)  # type: ignore[arg-type]
            pairs.append((by_d, rise))
        place.add_products(hessian, pairs)
        if n_shift:
            shift = _times(block.shift, at.shift_stretch)
            gradient[n_baseline : n_baseline + n_shift] += shift @ terms.z
            place.add_sums(hessian.border[:, :n_shift], by_z, shift)
            hessian.corner[:n_shift, :n_shift] += _gram(shift, terms.zz)
        if len(hessian.corner) > n_shift:
            in_scale = at.in_scale
            gradient[n_baseline + n_shift :] += block.scale @ in_scale
            z_by_scale = terms.zz * at.moved if terms.zd is None else terms.zz * at.moved + terms.zd * at.width
            mixed = level * (z_by_scale + terms.z)
            curvature = z_by_scale * at.moved + in_scale
            if at.rise is not None:
                d_by_scale = terms.dd * at.width if terms.zd is None else terms.dd * at.width + terms.zd * at.moved
                mixed += rise * (d_by_scale + terms.d)
                curvature += d_by_scale * at.width
            place.add_sums(hessian.border[:, n_shift:], mixed, block.scale)
            hessian.corner[n_shift:, n_shift:] += _gram(block.scale, curvature)
            if n_shift:
                cross = shift @ (block.scale * (z_by_scale + terms.z if self.layout.scale_shift else z_by_scale)).T
                hessian.corner[:n_shift, n_shift:] += cross
                hessian.corner[n_shift:, :n_shift] += cross.T

    @np.errstate(all="ignore")
    def row_slopes(self, params: Array) -> tuple[Array, Array]:
        """Each row's weighted ∂ℓ/∂a, for a constant a added to z, and its weighted ∂ℓ/∂log c."""
        in_z, in_scale = np.zeros((2, self.n_rows))
        for block in self.blocks:
            at = self._pass(block, params)
            in_z[block.rows] += at.terms.z
            if at.stretch is not None:
                in_scale[block.rows] += at.in_scale
        return in_z, in_scale

    @np.errstate(all="ignore")
    def scores(self, params: Array) -> Any:
        """Each row's weighted gradient, rows by parameters. It is sparse if the baseline is very long."""
        n_baseline, n_shift = self.layout.n_baseline, self.layout.shift.size
        dense = n_baseline <= 100
        scores = np.zeros((self.n_rows, len(params) - (0 if dense else n_baseline)))
        entries = []
        for block in self.blocks:
            at = self._pass(block, params)
            baseline = at.level * at.terms.z if at.rise is None else at.level * at.terms.z + at.rise * at.terms.d
            baseline, columns = _times(baseline[: block.place.count], at.stretch), block.place.columns(len(block.rows))
            own = np.zeros((scores.shape[1], len(block.rows)))
            coefficients = own[n_baseline:] if dense else own
            coefficients[:n_shift] = block.shift * _times(at.terms.z, at.shift_stretch)
            if len(block.scale):
                coefficients[n_shift:] = block.scale * at.in_scale
            if dense:
                np.put_along_axis(own, columns, baseline, axis=0)
            else:
                entries.append([baseline.ravel(), np.tile(block.rows, len(columns)), columns.ravel()])
            scores[block.rows] += own.T
        if dense:
            return scores
        values, rows, columns = (np.concatenate(part) for part in zip(*entries))
        baseline = sparse.coo_array((values, (rows, columns)), shape=(self.n_rows, n_baseline))
        return sparse.hstack([baseline, sparse.coo_array(scores)], format="csr")
