"""The baseline of ordered categories and of the nonparametric likelihood: one threshold a value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tram.arrays import Array, Response
from tram.bases.axes import Ranks
from tram.bases.base import Basis, Local


@dataclass(frozen=True, eq=False)
class DiscreteBasis(Basis):
    axis: Ranks
    labels: tuple[str, ...] | None = None

    @property
    def size(self) -> int:
        return len(self.axis.values) - 1

    @property
    def description(self) -> str:
        return f"{self.size} threshold{'s' * (self.size > 1)}"

    @property
    def sites(self) -> Array:
        return np.arange(self.size, dtype=float)

    @property
    def names(self) -> list[str]:
        if self.labels is None:
            return [f"<={value!r}" for value in self.axis.values[:-1].tolist()]
        return [f"{below}|{above}" for below, above in zip(self.labels, self.labels[1:])]

    @cached_property
    def inequalities(self) -> Any:
        if self.size <= 200:
            return np.diff(np.eye(self.size), axis=0)
        return sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(self.size - 1, self.size), format="csr")

    def first(self, u: Array) -> Array:
        return u.astype(np.intp)

    def local(self, u: Array) -> Local:
        return Local(self.first(u), np.ones((1, len(u))), np.zeros((1, len(u))))

    def invert(self, theta: Array, curve: Array, h: Array) -> Array:
        if len(theta) == 1:
            return np.searchsorted(theta[0], h).astype(float)
        return sum((thresholds[curve] < h for thresholds in theta.T), np.zeros(len(h)))

    def spans(self, other: Basis) -> bool:
        return other.axis == self.axis


def mass_points(response: Response) -> Array:
    """Where the nonparametric estimate can put mass: the upper ends of Turnbull's innermost intervals.

    These are the distinct exact values, followed by infinity if a row is censored beyond the last.
    """
    uppers = np.unique(response.upper)
    exact = response.exact
    if exact.all():
        return uppers
    # An upper end closes an innermost interval if some row opens after the upper end before it.
    opened = np.searchsorted(uppers, response.lower[~exact], "right")
    return np.union1d(uppers[opened], response.upper[exact])
