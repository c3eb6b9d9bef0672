"""Predictions as labelled tables."""

from typing import Any

import numpy as np
import pandas as pd

from tram import limits
from tram.arrays import Array
from tram.errors import LimitError, OptionError
from tram.prediction.distribution import ConditionalDistribution


def as_grid(name: str, values: Any, n_rows: int) -> Array:
    """The argument ``q`` or ``prob`` as a flat array."""
    grid = np.atleast_1d(np.asarray(values))
    if grid.ndim != 1:
        raise OptionError(f"{name} must be a number or a flat list. For one value a row, use get_distribution().")
    check_size(n_rows, len(grid))
    if name == "prob" and (grid.dtype.kind not in "fiu" or not ((grid >= 0) & (grid <= 1)).all()):
        raise OptionError(f"prob must lie between 0 and 1, not {values!r}. Write 0.95 for 95 %.")
    return grid


def check_size(n_rows: int, n_values: int) -> None:
    if n_rows * n_values > limits.PREDICTIONS:
        raise LimitError(
            f"{n_rows:,} rows by {n_values:,} values is above the limit of {limits.PREDICTIONS:,}. Predict in parts; "
            "for one value a row, use get_distribution()."
        )


def response_table(distribution: ConditionalDistribution, y: Array, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """Encoded values, one line a column of the table, with an ordinal response as ordered categories."""
    if distribution.outcome.levels is None:
        return pd.DataFrame(y.T, index, columns, copy=False)
    dtype = pd.CategoricalDtype(pd.Index(distribution.outcome.levels), ordered=True)
    codes = np.nan_to_num(y, nan=-1).astype(np.intp)
    if len(columns) > 1_000:  # categorical columns are built one by one
        return pd.DataFrame(distribution.decode(y).T, index, columns, dtype=object)
    table = pd.DataFrame(
        {position: pd.Categorical.from_codes(line, dtype=dtype) for position, line in enumerate(codes)}
    )
    return table.set_axis(index).set_axis(columns, axis=1)
