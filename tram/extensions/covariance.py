"""The covariance of some parameters that were estimated together with others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tram.arrays import Array
from tram.engine.covariance import Covariance


@dataclass(frozen=True)
class PartialCovariance(Covariance):
    """A block of the ``joint`` covariance, which the inherited fields describe."""

    n_before: int = 0
    n_after: int = 0

    @cached_property
    def joint(self) -> Covariance:
        return Covariance(self.information, self.fixed, self.binding, self.meat)

    def _padded(self, vectors: Array) -> Array:
        return np.pad(vectors, [(self.n_before, self.n_after), *[(0, 0)] * (vectors.ndim - 1)])

    def solve(self, vectors: Array) -> Array:
        return self.joint.solve(self._padded(vectors))[self.n_before :][: len(vectors)]

    def times(self, vectors: Array) -> Array:
        return self.joint.times(self._padded(vectors))[self.n_before :][: len(vectors)]
