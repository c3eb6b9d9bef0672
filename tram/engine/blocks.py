"""Rows sorted once into cache-sized blocks of one kind, each meeting few baseline parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tram.arrays import Array, Covariates, Sample
from tram.bases.base import Local
from tram.engine.arrow import Arrow
from tram.engine.layout import Layout
from tram.engine.rows import Kind, classify

BLOCK_ROWS = 8_192
_WIDEST_WINDOW = 40


@dataclass(frozen=True)
class Window:
    """All rows of the block meet the same ``count`` baseline parameters. A design may end in a row of zeros."""

    start: int
    count: int

    def dot(self, theta: Array, design: Array) -> Array:
        return theta[self.start : self.start + self.count] @ design[: self.count]

    def add_sums(self, total: Array, design: Array, factors: Array) -> None:
        """Add ``design @ factors.T`` to the rows of ``total`` that the design meets."""
        total[self.start : self.start + self.count] += (design @ factors.T)[: self.count]

    def add_products(self, total: Arrow, pairs: list[tuple[Array, Array]]) -> None:
        products = np.sum([left @ right.T for left, right in pairs], axis=0)
        total.add_window(self.start, products[: self.count, : self.count])

    def columns(self, n_rows: int) -> Array:
        return np.broadcast_to(self.start + np.arange(self.count)[:, None], (self.count, n_rows))


@dataclass(frozen=True)
class Scattered:
    """Each row meets its own ``count`` baseline parameters, as with thousands of thresholds or many strata."""

    start: Array
    count: int

    def dot(self, theta: Array, design: Array) -> Array:
        return sum(theta[offset:].take(self.start) * values for offset, values in enumerate(design))  # type: ignore[return-value]

    def add_sums(self, total: Array, design: Array, factors: Array) -> None:
        n_rows, low, high = len(self.start), self.start.min(), self.start.max() + self.count
        entries = design.T.ravel(), self.columns(n_rows).T.ravel() - low, np.arange(n_rows + 1) * self.count
        total[low:high] += sparse.csc_array(entries, shape=(high - low, n_rows)) @ factors.T

    def add_products(self, total: Arrow, pairs: list[tuple[Array, Array]]) -> None:
        low = self.start.min()
        local = self.start - low
        for depth in range(min(self.count, len(total.band))):
            products = sum(left[depth:] * right[: self.count - depth] for left, right in pairs)
            for offset, values in enumerate(products):  # type: ignore[arg-type]
                sums = np.bincount(local, values)
                total.band[depth, low + offset : low + offset + len(sums)] += sums

    def columns(self, n_rows: int) -> Array:
        return self.start + np.arange(self.count)[:, None]


@dataclass(frozen=True)
class Block:
    """Designs in internal coordinates: ``h = level'θ``, width ``= rise'θ``, ``η = shift'b``, ``log c = scale'g``."""

    kind: Kind
    rows: Array
    weights: Array | None  # negative for the probability that truncation divides by
    place: Window | Scattered
    level: Array
    rise: Array | None
    varying: Array | None
    shift: Array
    scale: Array
    shift_offset: Array | None
    scale_offset: Array | None
    log_jacobian: float  # of the axis, summed over the rows

    def designs(self, padded: bool = True) -> tuple[Array, Array | None]:
        """``level`` and ``rise``, times the varying strata. The products are too large to keep."""
        if self.varying is None:
            used = slice(None if padded else self.place.count)
            return self.level[used], None if self.rise is None else self.rise[used]
        shape = (-1, len(self.rows))
        rise = None if self.rise is None else (self.rise[:, None] * self.varying).reshape(shape)
        return (self.level[:, None] * self.varying).reshape(shape), rise


@np.errstate(all="ignore")
def make_blocks(layout: Layout, sample: Sample) -> list[Block]:
    response = sample.response
    blocks = list(_blocks(layout, sample, response.lower, response.upper, sample.weights))
    if response.truncated:
        unbounded = np.full(len(sample), np.inf)
        entry = -unbounded if response.entry is None else response.entry
        cutoff = unbounded if response.cutoff is None else response.cutoff
        weights = -np.ones(len(sample)) if sample.weights is None else -sample.weights
        blocks += _blocks(layout, sample, entry, cutoff, weights)
    return blocks


def _stretches(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + 4 * BLOCK_ROWS) for start in range(0, n_rows, 4 * BLOCK_ROWS))


def _blocks(layout: Layout, sample: Sample, lower: Array, upper: Array, weights: Array | None) -> Iterator[Block]:
    basis, n_rows = layout.basis, len(sample)
    n_places = layout.strata.n_cells * basis.size
    low = np.empty(n_rows)
    high = low if upper is lower else np.empty(n_rows)
    # Short keys get numpy's radix sort.
    key = np.empty(n_rows, np.min_scalar_type(len(Kind) * n_places))
    for part in _stretches(n_rows):
        low[part] = basis.axis.forward(lower[part])
        if high is not low:
            high[part] = basis.axis.forward(upper[part])
        kinds = classify(low[part], high[part], lower[part] == upper[part])
        place = basis.first(np.nan_to_num(np.where(kinds == Kind.BELOW, high[part], low[part]), posinf=0, neginf=0))
        if sample.covariates.cell is not None:
            place += sample.covariates.cell[part] * basis.size
        key[part] = place + kinds.astype(np.intp) * n_places
    order = np.argsort(key, kind="stable")
    key = key[order]
    edges = np.searchsorted(key, (np.arange(len(Kind)) * n_places).astype(key.dtype))
    # Long runs of one key get blocks of their own, with the narrowest window. Mixed blocks are kept short.
    runs = np.concatenate([[0], np.flatnonzero(key[1:] != key[:-1]) + 1, [n_rows]])
    long = np.diff(runs) > BLOCK_ROWS // 4
    cuts = np.unique(np.concatenate([edges, runs[:-1][long], runs[1:][long]]))
    for start, stop in zip(cuts, cuts[1:][cuts[1:] <= edges[-1]]):
        kind = Kind(int(key[start]) // n_places)
        most = BLOCK_ROWS if key[start] == key[stop - 1] or basis.size > _WIDEST_WINDOW else BLOCK_ROWS // 5
        for rows in np.array_split(order[start:stop], -((start - stop) // most)):
            chosen = None if weights is None else weights[rows]
            log_jacobian = 0.0
            if kind == Kind.EXACT:
                slopes = basis.axis.log_slope(upper[rows])
                log_jacobian = float(slopes.sum() if chosen is None else slopes @ chosen)
            ends = [end[rows] for end in {Kind.INTERVAL: (low, high), Kind.BELOW: (high,)}.get(kind, (low,))]
            yield _block(layout, kind, rows, chosen, ends, sample.covariates.take(rows), log_jacobian)


def _block(
    layout: Layout,
    kind: Kind,
    rows: Array,
    weights: Array | None,
    ends: list[Array],
    covariates: Covariates,
    log_jacobian: float,
) -> Block:
    parts = [layout.basis.local(end) for end in ends]
    shifted = 0 if covariates.cell is None else covariates.cell * layout.basis.size
    firsts = [part.first + shifted for part in parts]
    start, depth = _span(firsts, parts), layout.strata.depth
    count = len(parts[0].values) + max(int((first - start).max()) for first in firsts)
    if not isinstance(start, int):
        start = np.minimum(start, layout.strata.n_cells * layout.basis.size - count)
    # BLAS multiplies eight rows in half the time of seven, the size of R's default polynomial.
    height = count + (count % 4 == 3 and isinstance(start, int) and depth == 1)
    values = [_aligned(part.values, first - start, height) for part, first in zip(parts, firsts)]
    level, rise = values[0], None
    if kind == Kind.INTERVAL:
        level, rise = (values[0] + values[1]) / 2, values[1] - values[0]
    elif kind == Kind.EXACT:
        rise = _aligned(parts[0].slopes, firsts[0] - start, height)
    shift_offset = scale_offset = None
    if covariates.offset is not None or layout.shift.base.any():
        shift_offset = layout.shift.predictor(covariates.shift, np.zeros(layout.shift.size))
        shift_offset = layout.sign * (shift_offset + (0 if covariates.offset is None else covariates.offset))
    if layout.scale.base.any():
        scale_offset = layout.scale.predictor(covariates.scale, np.zeros(layout.scale.size)) / 2
    return Block(
        kind,
        rows,
        weights,
        Window(start * depth, count * depth) if isinstance(start, int) else Scattered(start * depth, count * depth),
        level,
        rise,
        None if covariates.varying is None else layout.strata.matrix.T @ covariates.varying,
        layout.shift.columns(covariates.shift, layout.sign),
        layout.scale.columns(covariates.scale, 0.5),
        shift_offset,
        scale_offset,
        log_jacobian,
    )


def _span(firsts: list[Array], parts: list[Local]) -> "int | Array":
    """Where the rows' designs start: at one parameter for all, if a dense window from there is narrow."""
    start = int(firsts[0].min())
    own = len(parts[0].values) + int((firsts[-1] - firsts[0]).max())
    width = len(parts[0].values) + int(firsts[-1].max()) - start
    return start if width <= max(_WIDEST_WINDOW, 3 * own) else firsts[0]


def _aligned(values: Array, offsets: Array, count: int) -> Array:
    """``count`` rows, with each column of ``values`` moved down by its offset."""
    if count == len(values):
        return values
    aligned = np.zeros((count, values.shape[1]))
    if offsets.min() == offsets.max():
        aligned[offsets[0] : offsets[0] + len(values)] = values
    else:
        aligned[offsets + np.arange(len(values))[:, None], np.arange(values.shape[1])] = values
    return aligned
