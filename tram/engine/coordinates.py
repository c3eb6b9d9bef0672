"""Well-conditioned coordinates for the design columns, found together with the columns that are aliased."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from tram.arrays import Array, Covariates, some_rows, take

_SURVEY_ROWS = 4_000


@dataclass(frozen=True)
class Coordinates:
    """The user's coefficients are ``base + matrix @ free``, and multiply the columns less ``center``.

    A fixed or aliased coefficient has a zero row in ``matrix``.
    """

    center: Array
    matrix: Array
    base: Array
    aliased: Array

    @property
    def size(self) -> int:
        return self.matrix.shape[1]

    def coefficients(self, free: Array) -> Array:
        return self.base + self.matrix @ free

    def free(self, coefficients: Array) -> Array:
        estimated = self.matrix.any(axis=1)
        return np.linalg.solve(self.matrix[estimated], coefficients[estimated])

    def columns(self, design: Array, factor: float = 1.0) -> Array:
        """The columns that multiply the free parameters, times ``factor``."""
        return (factor * self.matrix.T) @ (design - self.center[:, None])

    def predictor(self, design: Array, free: Array) -> Array:
        return self.coefficients(free) @ (design - self.center[:, None])


@dataclass(frozen=True)
class Strata:
    """The reported baselines are ``matrix`` times ours: one a cell, or one a whitened varying column.

    ``constant`` combines the varying columns into the constant 1, if they can. For ``corners`` see ``Monotone``.
    """

    n_cells: int
    matrix: Array
    constant: Array | None
    corners: tuple[Array, ...]

    @property
    def depth(self) -> int:
        return self.matrix.shape[1] // self.n_cells

    @property
    def aliased(self) -> Array:
        return np.count_nonzero(self.matrix, axis=1) == 0

    @classmethod
    def of_cells(cls, design: Array) -> "Strata":
        """One baseline for each column of ``design``, the strata design of the observed cells."""
        n_columns, n_cells = design.shape
        kept = np.arange(n_cells) if n_columns == n_cells else independent(design.T, 1e-9)[0]
        matrix = np.zeros(design.shape)
        matrix[kept] = np.linalg.inv(design[kept].T)
        return cls(n_cells, matrix, np.ones(1), (np.ones((1, 1)),))

    @classmethod
    def of_columns(cls, design: Array, corners: list[Array]) -> "Strata":
        """A baseline that varies linearly with the rows of ``design``."""
        n_rows = design.shape[1]
        kept, root = independent(_triangle(design) / np.sqrt(n_rows), 1e-10 * np.sqrt((design**2).mean(axis=1)))
        matrix = np.zeros((len(design), len(kept)))
        matrix[kept] = np.linalg.inv(root)
        constant = matrix.T @ design.mean(axis=1)
        has_constant = abs(constant @ constant - 1) < 1e-7
        return cls(1, matrix, constant if has_constant else None, tuple(part @ matrix for part in corners))


def independent(columns: Array, tolerance: Array | float) -> tuple[Array, Array]:
    """The columns that are further than ``tolerance`` from the span of those before, and their triangular factor."""
    tolerance = np.broadcast_to(tolerance, columns.shape[1])
    directions = np.zeros((min(columns.shape), len(columns)))
    kept: list[int] = []
    for position, column in enumerate(columns.T):
        known = directions[: len(kept)]
        for _ in range(2):  # a second projection removes what rounding left of the first
            column = column - (known @ column) @ known
        length = np.linalg.norm(column)
        if length > tolerance[position] and len(kept) < len(directions):
            directions[len(kept)] = column / length
            kept.append(position)
    return np.array(kept, int), np.triu(directions[: len(kept)] @ columns[:, kept])


def _triangle(design: Array) -> Array:
    """R of the QR decomposition of ``design'``, a stretch of rows at a time."""
    root, stretch = np.empty((0, len(design))), max(8_192, 8 * len(design))
    for start in range(0, design.shape[1], stretch):
        root = np.asarray(np.linalg.qr(np.vstack([root, design[:, start : start + stretch].T]), mode="r"))
    return root


def standardize(
    design: Array, fixed: dict[int, float], covariates: Covariates, strata: Strata | None, origin: Array | None = None
) -> Coordinates:
    """Whiten the columns that are not ``fixed``. Those that the ``strata`` and earlier columns explain are aliased.

    The columns are measured from ``origin``: by default, from a value in their middle.
    """
    n_columns, n_rows = design.shape
    base, aliased = np.zeros(n_columns), np.zeros(n_columns, bool)
    base[list(fixed)] = list(fixed.values())
    free = np.array([column for column in range(n_columns) if column not in fixed], int)
    # A middle value, which no outlier drags away from the bulk.
    center = np.sort(design[:, :: max(n_rows // 101, 1)], axis=1)
    center = center[:, center.shape[1] // 2]
    matrix = np.zeros((n_columns, len(free)))
    # Columns that are independent in some of the rows are independent in all.
    count = max(_SURVEY_ROWS, 30 * n_columns)
    attempts: list[Array | slice] = [some_rows(n_rows, count)] if n_rows > 2 * count else []
    for rows in [*attempts, slice(None)] if len(free) else []:
        residuals = take(design, rows)[free] - center[free, None]
        spread = np.array([blas.dnrm2(column) for column in residuals]) / np.sqrt(residuals.shape[1])  # cannot overflow
        # What varies only in its last digits is constant.
        spread = np.where(spread > 1e-13 * np.abs(center[free]), spread, np.inf)
        residuals *= (1 / (spread * np.sqrt(residuals.shape[1])))[:, None]
        _remove_baseline(residuals, covariates, rows, strata)
        root, failed = lapack.dpotrf(residuals @ residuals.T)
        if not failed and root.diagonal().min() > 1e-4:
            matrix[free] = lapack.dtrtri(root)[0] / spread[:, None]
            break
    else:
        if len(free):
            kept, root = independent(_triangle(residuals), np.maximum(1e-8, 1e-14 * np.abs(center[free]) / spread))
            matrix = np.zeros((n_columns, len(kept)))
            matrix[free[kept]] = np.linalg.inv(root) / spread[kept, None]
            aliased[np.delete(free, kept)] = True
    return Coordinates(center if origin is None else origin, matrix, base, aliased)


def _remove_baseline(columns: Array, covariates: Covariates, rows: Array | slice, strata: Strata | None) -> None:
    """Subtract in place what the baseline's level can absorb."""
    if strata is not None and covariates.varying is not None:
        varying = strata.matrix.T @ take(covariates.varying, rows)
        columns -= np.linalg.lstsq(varying.T, columns.T, rcond=None)[0].T @ varying
    elif strata is not None and covariates.cell is not None:
        cell = covariates.cell[rows]
        counts = np.maximum(np.bincount(cell), 1)
        for column in columns:
            column -= (np.bincount(cell, column) / counts)[cell]
    else:
        columns -= columns.mean(axis=1, keepdims=True)
