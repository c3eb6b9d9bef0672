"""Options with a value for each row: weights, offset, cluster and subset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tram.arrays import Array
from tram.errors import DataError
from tram.formula.scope import Scope
from tram.formula.syntax import Node, column, parse
from tram.formula.values import as_factor, from_pandas, where


def as_node(given: Any, data: pd.DataFrame) -> Node | None:
    """The expression that an option spells, if it is text."""
    if not isinstance(given, str):
        return None
    if given in data.columns:
        return column(given)
    node = parse(given)
    return node.args[0] if (node.kind, node.value) == ("unary", "~") else node  # R writes cluster = ~ id


def describe(option: str, given: Any) -> str:
    return f"'{given}' ({option})" if isinstance(given, str) else option


def row_values(option: str, given: Any, data: pd.DataFrame, env: Mapping[str, Any]) -> Any:
    """An option's value for every row of ``data``. A Series is aligned by label."""
    if option == "subset" and isinstance(given, str) and given not in data.columns:
        return Scope(data, env).variable(parse(given, condition=True))
    if (node := as_node(given, data)) is not None:
        return _clusters(node, Scope(data, env)) if option == "cluster" else Scope(data, env).variable(node)
    if isinstance(given, pd.Series) and not given.index.equals(data.index):
        if not given.index.is_unique or not data.index.isin(given.index).all():
            raise DataError(
                f"The labels of the Series given as {option} do not match the index of the data one to one. "
                "Align them, or pass .to_numpy() to go by position."
            )
        given = given.reindex(data.index)
    if np.shape(given) != (len(data),):
        raise DataError(
            f"{option} has the shape {np.shape(given)}, but the data have {len(data):,} rows. "
            "Give a column's name, or one value for each row."
        )
    series = given if isinstance(given, pd.Series | pd.Categorical | np.ma.MaskedArray) else np.array(given)
    return as_factor(pd.Series(series)) if option == "cluster" else from_pandas(pd.Series(series), option)


def _clusters(node: Node, scope: Scope) -> Any:
    if node.kind == "name" and node.value in scope.data.columns:
        return as_factor(scope.series(node.value))  # as stored: long IDs would merge as floats
    if node.kind == "sum":
        raise DataError(f"cluster takes one variable, not {node.text}. For combinations write interaction(a, b).")
    return scope.variable(node)


def row_numbers(option: str, given: Any, data: pd.DataFrame, env: Mapping[str, Any], used: Array) -> Array:
    values = row_values(option, given, data, env)
    name = describe(option, given)
    if not isinstance(values, np.ndarray) or values.ndim != 1:
        raise DataError(f"{name} must be numbers. Convert the column with pandas.to_numeric.")
    values = np.array(values, float)
    wrong = used & (np.isinf(values) | ((values < 0) if option == "weights" else False))
    if wrong.any():
        allowed = "finite and not negative" if option == "weights" else "finite"
        raise DataError(f"{name} must be {allowed} ({where(data.index, wrong)}). Correct or drop these rows.")
    return values


def subset_mask(subset: Any, data: pd.DataFrame, env: Mapping[str, Any]) -> Array:
    """The rows to keep. As in R, a missing condition leaves a row out."""
    if subset is None:
        return np.ones(len(data), bool)
    values = row_values("subset", subset, data, env)
    if not isinstance(values, np.ndarray) or values.ndim != 1 or not np.isin(np.nan_to_num(values), (0, 1)).all():
        raise DataError(f"{describe('subset', subset)} must be true or false for each row, as in subset='age > 50'.")
    return values == 1
