"""Information matrices, held as a banded baseline block with a dense border and corner."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import lapack

from tram.arrays import Array


@cache
def _band_positions(size: int, depth: int) -> tuple[Array, Array]:
    row, column = np.tril_indices(size)
    return row[row - column < depth], column[row - column < depth]


@dataclass
class Arrow:
    """The symmetric matrix ``[[B, border], [border', corner]]``, where ``band[d, j]`` is ``B[j + d, j]``."""

    band: Array
    border: Array
    corner: Array

    @classmethod
    def zeros(cls, n_banded: int, depth: int, n_dense: int) -> "Arrow":
        return cls(np.zeros((depth, n_banded)), np.zeros((n_banded, n_dense)), np.zeros((n_dense, n_dense)))

    @classmethod
    def from_dense(cls, matrix: Array) -> "Arrow":
        return cls(np.zeros((1, 0)), np.zeros((0, len(matrix))), matrix)

    @classmethod
    def identity(cls, n_banded: int, n_dense: int) -> "Arrow":
        return cls(np.ones((1, n_banded)), np.zeros((n_banded, n_dense)), np.eye(n_dense))

    def __add__(self, other: "Arrow") -> "Arrow":
        return Arrow(self.band + other.band, self.border + other.border, self.corner + other.corner)

    @property
    def diagonal(self) -> Array:
        return np.concatenate([self.band[0], self.corner.diagonal()])

    def add_window(self, start: int, window: Array) -> None:
        """Add a dense symmetric block on the diagonal of the banded part."""
        row, column = _band_positions(len(window), len(self.band))
        self.band[row - column, start + column] += window[row, column]

    def to_dense(self) -> Array:
        size = self.band.shape[1]
        banded = np.zeros((size, size))
        for offset, diagonal in enumerate(self.band[:size]):
            index = np.arange(size - offset)
            banded[index + offset, index] = banded[index, index + offset] = diagonal[: size - offset]
        return np.block([[banded, self.border], [self.border.T, self.corner]])

    def stiffened(self, rows: Array, strength: float) -> "Arrow":
        """The matrix plus a penalty on moving along ``rows``. Within their null space it is unchanged."""
        if not len(rows):
            return self
        size = self.band.shape[1]
        rows = rows * np.sqrt(strength * (np.abs(rows) @ np.abs(self.diagonal) + 1e-8) / (rows**2).sum(axis=1))[:, None]
        banded, dense = rows[:, :size], rows[:, size:]
        used = banded != 0
        reach = size - used[:, ::-1].argmax(axis=1) - used.argmax(axis=1) if size else np.zeros(len(rows), int)
        depth = max(len(self.band), int(reach[used.any(axis=1)].max(initial=0)))
        band = np.vstack([self.band, np.zeros((depth - len(self.band), size))])
        for offset in range(min(depth, size)):
            band[offset, : size - offset] += np.einsum("ij,ij->j", banded[:, offset:], banded[:, : size - offset])
        return Arrow(band, self.border + banded.T @ dense, self.corner + dense.T @ dense)


class Factor:
    """``L L'``, equal to the matrix if that is positive definite and otherwise to one near it that is."""

    def __init__(self, matrix: Arrow) -> None:
        self.indefinite = False  # by more than rounding explains
        self._size = matrix.band.shape[1]
        self._band = self._factor_band(matrix.band)
        self._coupling = self._solve_band(matrix.border, "N")
        schur = matrix.corner - self._coupling.T @ self._coupling
        self._inverse_root = self._factor_corner(schur, np.sqrt(np.abs(matrix.corner.diagonal()) + 1e-30))

    def _factor_band(self, band: Array) -> Array:
        if not self._size:
            return band
        scale = np.abs(band[0]) + 1e-14 * np.abs(band[0]).max() + 1e-30
        # High orders and empty stretches leave directions that no row sees; a ridge pins them.
        for ridge in (0.0, 1e-11, 1e-8, *np.logspace(-5, 10, 31)):
            shifted = band.copy(order="F")
            shifted[0] += ridge * (scale if ridge < 1e-6 else scale + 1e-3 * scale.mean())
            root, failed = lapack.dpbtrf(shifted, lower=1, overwrite_ab=1)
            if not failed and (ridge or (root[0] ** 2 > 1e-11 * scale).all()):
                break
        self.indefinite = ridge > 1e-6
        if self.indefinite:
            # The smallest ridge that works leaves the matrix nearly singular, and the step wild.
            shifted = band.copy(order="F")
            shifted[0] += 2 * ridge * (scale + 1e-3 * scale.mean())
            root, _ = lapack.dpbtrf(shifted, lower=1, overwrite_ab=1)
        return root

    def _factor_corner(self, schur: Array, scale: Array) -> Array:
        if not len(schur):
            return schur
        schur = schur / scale / scale[:, None]
        root, failed = lapack.dpotrf(schur, lower=1)
        if not failed and root.diagonal().min() > 1e-7:
            return lapack.dtrtri(root, lower=1)[0] / scale
        values, vectors = np.linalg.eigh(schur)
        self.indefinite |= values[0] < -1e-7
        return (vectors / np.sqrt(np.maximum(np.abs(values), 1e-14))).T / scale

    def _solve_band(self, right: Array, transpose: str) -> Array:
        return lapack.dtbtrs(self._band, right, uplo="L", trans=transpose)[0] if right.size else right

    def whiten(self, vectors: Array) -> Array:
        """``L⁻¹ vectors``."""
        top = self._solve_band(vectors[: self._size], "N")
        return np.concatenate([top, self._inverse_root @ (vectors[self._size :] - self._coupling.T @ top)])

    def unwhiten(self, vectors: Array) -> Array:
        """``L⁻ᵀ vectors``."""
        bottom = self._inverse_root.T @ vectors[self._size :]
        return np.concatenate([self._solve_band(vectors[: self._size] - self._coupling @ bottom, "T"), bottom])
