"""A control for each covariate, and the one row of new data that they set."""

import math
from typing import Any

import pandas as pd

from tram.explorer.controls import Choice, Control, Slider, plain

MAX_LEVELS = 50


def is_quantity(column: pd.Series) -> bool:
    return column.dtype.kind in "fiu"


def sortable(column: pd.Series) -> pd.Series:
    """Cells of mixed types have no order until they are text."""
    return column.map(str) if column.dtype == object else column


def levels(column: pd.Series) -> pd.Series:
    """Those that occur, in order, under their labels."""
    distinct = column.dropna().drop_duplicates()
    distinct = distinct.sort_values(key=sortable)
    return distinct.set_axis([str(level) for level in distinct])


def is_usable(column: pd.Series) -> bool:
    """Whether it can be a term as it stands."""
    if is_quantity(column):
        return column[column.abs() < math.inf].nunique() > 1
    try:
        kind = pd.api.types.infer_dtype(column)
        return not kind.startswith(("date", "time", "period", "complex")) and 1 < column.nunique() <= MAX_LEVELS
    except TypeError:  # lists in the cells
        return False


def slider(name: str, column: pd.Series) -> Control:
    """It starts at the median or the commonest level, and stays within the data."""
    key = f"at.{name}"
    if not is_quantity(column):
        return Choice(key, name, str(column.value_counts().index[0]), plain(levels(column).index))
    values = column[column.abs() < math.inf].dropna().astype(float)
    digits = 2 - math.floor(math.log10(values.max() - values.min()))
    digits = min(digits, 0) if (values % 1 == 0).all() else digits
    step = 10.0**-digits
    low, high = math.ceil(values.min() / step - 1e-9), math.floor(values.max() / step + 1e-9)
    middle = min(max(round(values.quantile(0.5, interpolation="lower") / step), low), high)
    default, start, end, step = (
        round(count * step, digits) if digits > 0 else count * 10**-digits for count in (middle, low, high, 1)
    )
    return Slider(key, name, default, start, end, step=step)


def new_row(data: pd.DataFrame, chosen: dict[str, Any]) -> pd.DataFrame:
    """``chosen`` has numbers and the labels of levels. The other columns are those of a row of ``data``."""
    row = data.iloc[:1].reset_index(drop=True)
    for name, value in chosen.items():
        row[name] = value if is_quantity(data[name]) else levels(data[name]).loc[[value]].array[:1]
    return row
