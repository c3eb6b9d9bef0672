"""Lazy predictions for a Dask frame."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from tram.formula.frame import Recipe
from tram.partitioned.source import Source


class _Apply:
    def __init__(self, job: Callable[[pd.DataFrame], Any], empty: Any) -> None:
        self.job, self.empty = job, empty

    def __call__(self, data: pd.DataFrame) -> Any:
        return self.job(data) if len(data) else self.empty


def lazily(job: Callable[[pd.DataFrame], Any], data: Any) -> Any:
    """``job`` on each partition. It runs at once on no rows, which checks its arguments and gives the columns."""
    from dask.dataframe.utils import make_meta

    empty = job(make_meta(data))
    return data.map_partitions(_Apply(job, empty), meta=empty)


def fitted_rows(source: Source, recipe: Recipe) -> Any:
    selection = source.selection

    def keep(data: pd.DataFrame) -> pd.DataFrame:
        return data.iloc[selection.apply(data, 0).complete(recipe).rows] if len(data) else data

    return lazily(keep, source.data[source.columns])
