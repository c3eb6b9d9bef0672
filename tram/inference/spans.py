"""What design columns span, whatever they are called. Matrices hold one column of the design a row."""

import numpy as np

from tram.arrays import Array, Covariates


def regress(
    columns: Array, space: Array, strata: Covariates | None = None, weights: Array | None = None, constant: bool = True
) -> tuple[Array, Array]:
    """Least squares of ``columns`` on ``space``, the ``strata`` and a ``constant``: slopes on ``space``, residuals."""
    n_given, cell = len(space), None if strata is None else strata.cell
    if strata is not None and strata.varying is not None:
        space = np.vstack([space, strata.varying])
    sizes = np.linalg.norm(space, axis=1)
    if constant:
        columns, space = _centered(columns, cell, weights), _centered(space, cell, weights)
    lengths = np.linalg.norm(space, axis=1)
    # Of a column that the strata explain, centring leaves only rounding.
    lengths = np.where(lengths > 1e-12 * sizes, lengths, np.inf)
    slopes = np.zeros((len(columns), len(space)))
    if len(space) and len(columns):
        root = 1.0 if weights is None else np.sqrt(weights)
        slopes = np.linalg.lstsq((space / lengths[:, None] * root).T, (columns * root).T, rcond=1e-10)[0].T / lengths
    return slopes[:, :n_given], columns - slopes @ space


def unexplained(
    columns: Array, space: Array, strata: Covariates | None = None, weights: Array | None = None, constant: bool = True
) -> Array:
    """The residuals of ``regress``, exactly zero for a column that lies in the span."""
    left = regress(columns, space, strata, weights, constant)[1]
    scale = np.maximum(columns.std(axis=1), 1e-6 * np.abs(columns).max(axis=1))
    return left * (np.sqrt((left**2).mean(axis=1)) > 1e-6 * scale)[:, None]


def _centered(matrix: Array, cell: Array | None, weights: Array | None) -> Array:
    weights = np.ones(matrix.shape[1]) if weights is None else weights
    if cell is None:
        return matrix - (matrix @ weights / weights.sum())[:, None]
    sizes = np.maximum(np.bincount(cell, weights), 1e-300)
    return np.array([row - (np.bincount(cell, row * weights) / sizes)[cell] for row in matrix]).reshape(matrix.shape)
