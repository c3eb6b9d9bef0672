"""The tables that we accept as data, brought to one form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tram.errors import DataError


def as_frame(data: Any, argument: str = "data") -> pd.DataFrame:
    """A pandas frame with text column names, from any table that we accept."""
    if not isinstance(data, pd.DataFrame):
        data = _convert(data, argument)
    return data if data.columns.inferred_type == "string" else data.rename(columns=str)


def _convert(data: Any, argument: str) -> pd.DataFrame:
    if isinstance(data, pd.Series):  # one row of a frame
        return data.to_frame().T.infer_objects()
    if isinstance(data, Mapping):
        single = not any(np.ndim(values) for values in data.values())
        try:
            return pd.DataFrame(dict(data), index=[0] if single else None)
        except ValueError as error:
            lengths = {name: len(values) for name, values in data.items() if np.ndim(values)}
            raise DataError(f"The columns of {argument} must be flat and equally long. Lengths: {lengths}.") from error
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    raise DataError(f"{argument} must be a data frame, an Arrow table or a dict of columns, not {type(data).__name__}.")


def snapshot(data: pd.DataFrame) -> pd.DataFrame:
    """A copy that later edits cannot reach. pandas 3 copies on write, so there it is free."""
    return data.copy(deep=pd.__version__ < "3")
