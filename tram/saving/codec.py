"""Values as strict JSON and back, to the last bit. What JSON lacks is an object with one key, which names its kind."""

import datetime
import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tram.arrays import Array
from tram.errors import DataError
from tram.formula.frame import Recipe
from tram.formula.syntax import Node
from tram.saving import formulas
from tram.saving.registry import CLASSES

# What a factor's levels may be beside numbers and text. A subclass comes before its parent.
_TEXTUAL: dict[str, tuple[type, Callable[[str], Any]]] = {
    "timestamp": (pd.Timestamp, pd.Timestamp),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "timedelta": (pd.Timedelta, pd.Timedelta),
    "decimal": (Decimal, Decimal),
}
_DTYPES: dict[str, type] = {"float": np.float64, "int": np.intp, "bool": np.bool_}
_SPARSE = {"csr": sparse.csr_array, "csc": sparse.csc_array}


def encode(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, dict):
        return {"dict": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return {"array": _encode_array(value)}
    if sparse.issparse(value):
        value = value if value.format in _SPARSE else value.tocsr()
        return {"sparse": encode([value.format, value.shape, value.data, value.indices, value.indptr])}
    if isinstance(value, pd.Interval):
        return {"interval": encode([value.left, value.right, value.closed])}
    if CLASSES.get(name := type(value).__name__) is type(value):
        value = formulas.detached(value) if isinstance(value, Recipe) else value
        return {name: {field.name: encode(getattr(value, field.name)) for field in fields(value)}}
    for name, (kind, _) in _TEXTUAL.items():
        if isinstance(value, kind):
            return {name: str(value)}
    raise DataError(
        f"A saved model cannot hold a {type(value).__name__}. If it is a factor's level, convert the column to text. "
        "A basis or distribution of your own can be kept with pickle."
    )


def _encode_array(array: Array) -> dict[str, Any]:
    # The order in memory decides the order of sums, and so the last bit of a product.
    order: Any = "F" if array.ndim > 1 and array.strides[0] < array.strides[-1] else "C"
    flat = array.ravel(order)
    values = flat.tolist()
    for position in np.flatnonzero(~np.isfinite(flat)):
        values[position] = repr(values[position])
    dtype = {"f": "float", "b": "bool"}.get(array.dtype.kind, "int")
    return {"dtype": dtype, "shape": list(array.shape), "order": order, "values": values}


def decode(value: Any, env: Mapping[str, Any], in_recipe: bool = False) -> Any:
    """Only the registry's classes are built. Expressions may stand only in a recipe, where they are checked."""
    if isinstance(value, list):
        return [decode(item, env, in_recipe) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        flat: Array = np.array(content["values"], _DTYPES[content["dtype"]])
        return flat.reshape(content["shape"], order=content["order"])
    if kind in CLASSES:
        cls = CLASSES[kind]
        if set(content) != {field.name for field in fields(cls)} or (cls is Node and not in_recipe):
            raise ValueError(f"a {kind} has the wrong fields or place")
        built = cls(**{name: decode(item, env, in_recipe or cls is Recipe) for name, item in content.items()})
        return formulas.attached(built, env) if cls is Recipe else built
    if kind in _TEXTUAL:
        return _TEXTUAL[kind][1](content)
    if kind not in _PLAIN:
        raise ValueError(f"{kind!r} is no part of a model")
    return _PLAIN[kind](decode(content, env, in_recipe))


def _decode_sparse(content: list[Any]) -> Any:
    form, shape, *parts = content
    matrix = _SPARSE[form](tuple(parts), shape=shape)
    matrix.check_format(full_check=True)  # scipy's compiled loops trust the indices
    return matrix


_PLAIN: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "sparse": _decode_sparse,
    "interval": lambda content: pd.Interval(*content),
}
