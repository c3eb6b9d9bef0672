"""The arrays that the numerical core works on. Matrices hold one variable a row, one observation a column."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class _ByRow:
    def take(self, rows: Array | slice) -> Self:
        """The same arrays for some of the observations."""
        present = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: take(value, rows) for name, value in present.items() if value is not None})


def take(values: Array, rows: Array | slice) -> Array:
    if isinstance(rows, slice) or rows.dtype == bool:
        return values[..., rows]
    return values.take(rows, axis=-1)


@dataclass(frozen=True)
class Response(_ByRow):
    """Each observation lies in ``(lower, upper]``, or is exact where the two are equal. Open ends are infinite.

    With truncation, it was seen only because it lay in ``(entry, cutoff]``.
    """

    lower: Array
    upper: Array
    entry: Array | None = None
    cutoff: Array | None = None

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def exact(self) -> Array:
        return self.lower == self.upper

    @property
    def truncated(self) -> bool:
        return self.entry is not None or self.cutoff is not None


@dataclass(frozen=True)
class Covariates(_ByRow):
    """Design columns in the user's units. Strata are either a ``cell`` number or ``varying`` columns."""

    shift: Array
    scale: Array
    offset: Array | None = None
    cell: Array | None = None
    varying: Array | None = None

    def __len__(self) -> int:
        return self.shift.shape[1]


@dataclass(frozen=True)
class Sample:
    """All that the likelihood needs of the data. No weights means that all are 1."""

    response: Response
    covariates: Covariates
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.response)

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def take(self, rows: Array | slice) -> "Sample":
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.response.take(rows), self.covariates.take(rows), weights)


def some_rows(n_rows: int, count: int) -> Array:
    """A fixed pseudo-random choice of rows, one from each of ``count`` equal stretches."""
    stride = n_rows // count
    return np.arange(count) * stride + np.random.default_rng(0).integers(stride, size=count)


def weighted_quantile(values: Array, weights: Array, prob: Any) -> Array:
    """numpy's linear quantiles of sorted ``values``, each repeated as often as its weight."""
    counts = np.cumsum(weights)
    if counts[-1] < len(values):  # shares, not counts
        counts = counts * (len(values) / counts[-1])
    position = np.asarray(prob, dtype=float) * (counts[-1] - 1)
    below = np.floor(position)
    left, right = (values[np.searchsorted(counts, at, "right").clip(max=len(values) - 1)] for at in (below, below + 1))
    return left + (position - below) * (right - left)
