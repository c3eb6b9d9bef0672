"""Evaluating a formula's expressions on some rows, while learning from them or replaying what was learned."""

import builtins
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS as FORMULAIC_TRANSFORMS

from tram.arrays import Array
from tram.errors import DataError, FormulaError, LimitError, listing, suggestion, user_frame
from tram.formula.functions import CONSTANTS, FUNCTIONS, OPERATORS, PREFIXES, numbers
from tram.formula.syntax import Node
from tram.formula.transforms import TRANSFORMS, Constant, Summary
from tram.formula.values import Factor, as_factor, from_pandas, is_missing, label, where

_FORMULAIC_SPLINES = ("cr", "cs", "cc")
_OWN = {*FUNCTIONS, *TRANSFORMS, *_FORMULAIC_SPLINES, "Q", "Surv", "R"}
_HARMLESS_NUMPY = ("where", "clip", "round", "mean", "median", "std", "min", "max")


@dataclass
class Memory:
    """What evaluation learned from the fitted rows."""

    columns: dict[str, Factor | None] = field(default_factory=dict)  # a factor's levels; None for numbers
    calls: dict[str, Any] = field(default_factory=dict)  # by the text of the call
    entangled: list[str] = field(default_factory=list)  # calls whose value for a row depends on other rows


def is_listed(function: str) -> bool:
    """Whether a function is one of ours, or a numpy function that only computes."""
    module, _, name = function.partition(".")
    return function in _OWN or (
        module == "np" and (name in _HARMLESS_NUMPY or isinstance(vars(np).get(name), np.ufunc))
    )


def require_restricted(tree: Node, columns: Iterable[str]) -> None:
    """Refuse all but columns, literals and the listed functions. Check text from strangers with this."""
    allowed = {*columns, *CONSTANTS, "."}
    for node in tree.walk():
        if node.kind in ("attribute", "index") or (node.kind == "call" and not is_listed(node.function or "")):
            raise FormulaError(f"{node.text} is not allowed here: use only columns, numbers and the formula functions.")
        if node.kind == "name" and node.value not in allowed:
            raise _unknown_column(node.value, columns)


def caller_names() -> Mapping[str, Any]:
    frame = user_frame()[0]
    return ChainMap(dict(frame.f_locals), frame.f_globals, vars(builtins))


def _unknown_column(name: str, columns: Iterable[str]) -> FormulaError:
    columns = list(columns)
    return FormulaError(
        f"There is no column '{name}'.{suggestion(name, columns) or f' The columns are {listing(columns, 20)}.'}"
    )


class Scope:
    """The ``rows`` of ``data``, or all of them. Without a ``memory`` it learns one.

    Names that are no column are looked up in ``env``; those used are kept in ``captured``.
    """

    def __init__(
        self,
        data: pd.DataFrame,
        env: Mapping[str, Any],
        memory: Memory | None = None,
        rows: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        self.data, self.env, self.rows, self.weights = data, env, rows, weights
        self.learning = memory is None
        self.memory = memory or Memory()
        self.captured: dict[str, Any] = {}
        self.index = data.index if rows is None else data.index[rows]
        self.undefined: list[Node] = []  # expressions in which an operation had no real result
        self._columns: dict[str, Any] = {}

    def remember(self, key: str, learn: Callable[[], Any]) -> Any:
        if key not in self.memory.calls:
            self.memory.calls[key] = learn()
        return self.memory.calls[key]

    def summarize(self, argument: Node, values: Array) -> Summary:
        if np.isinf(values).any():
            raise DataError(f"'{argument.label}' is infinite ({where(self.index, np.isinf(values))}). Drop these rows")
        return Summary(values, self.weights)

    def variable(self, node: Node) -> Any:
        """The value of an expression that must have one for each row."""
        values = self.value(node)
        if isinstance(values, pd.Series):
            raise DataError(
                f"'{node.label}' has the type {values.dtype}. Convert it to numbers first, such as days from a start."
            )
        if not isinstance(values, Factor | np.ndarray) or np.shape(getattr(values, "codes", values))[:1] != (
            len(self.index),
        ):
            if node.kind == "name":
                raise _unknown_column(node.value, self.data.columns)
            raise FormulaError(f"{node.text} does not have one value for each row. Build it from columns.")
        return values

    def value(self, node: Node) -> Any:
        try:
            with np.errstate(all="ignore", invalid="call", call=lambda *_: self.undefined.append(node)):
                return self._value(node)
        except (FormulaError, DataError):
            raise
        except Exception as error:
            kind = LimitError if isinstance(error, LimitError) else FormulaError
            used = [name for name in node.names() if name in self.data.columns]
            raise kind(f"Cannot compute {node.text}{f' from {listing(used)}' if used else ''}: {error}.") from error

    def series(self, name: str) -> pd.Series:
        series = self.data[name]
        if not isinstance(series, pd.Series):
            raise DataError(f"The data have several columns named '{name}'. Rename or drop all but one.")
        return series if self.rows is None else series.iloc[self.rows]

    def column(self, name: str) -> Any:
        if name not in self._columns:
            values = from_pandas(self.series(name), name)
            if self.learning:
                is_factor = isinstance(values, Factor)
                self.memory.columns[name] = replace(values, codes=np.empty(0, np.intp)) if is_factor else None
            elif name in self.memory.columns:
                values = self._as_fitted(name, values, self.memory.columns[name])
            self._columns[name] = values
        return self._columns[name]

    def _as_fitted(self, name: str, values: Any, fitted: Factor | None) -> Any:
        if fitted is not None:
            values, known = as_factor(values), set(fitted.labels)
            levels = [*fitted.levels, *(level for level in values.levels if label(level) not in known)]
            return replace(values.recoded(levels), ordered=fitted.ordered, guessed=fitted.guessed)
        if not isinstance(values, Factor):
            return values
        if any(isinstance(level, str) for level in values.used()):
            raise DataError(f"'{name}' was numeric in the fit, but is text in the new data. Use pandas.to_numeric.")
        return values.spread(pd.to_numeric(pd.Series(values.levels, dtype=object), errors="coerce"), np.nan)

    def _value(self, node: Node) -> Any:
        if node.kind == "literal":
            return node.value
        if node.kind == "name":
            return self._name(node.value)
        if node.kind == "call":
            return self._call(node)
        if node.kind in ("attribute", "index"):
            return self._from_python(self._python(node), node)
        args = [self._value(arg) for arg in node.args]
        if node.kind == "sum":
            return reduce(
                lambda total, part: OPERATORS[part[0]](total, part[1]), zip(node.value[1:], args[1:]), args[0]
            )
        if node.kind == "list":
            return args if all(isinstance(arg, list) for arg in args) else FUNCTIONS["c"](*args)
        return args[0] if node.kind == "group" else (PREFIXES if node.kind == "unary" else OPERATORS)[node.value](*args)

    def _name(self, name: str) -> Any:
        if name in self.data.columns and (
            self.learning or name in self.memory.columns or name not in {**CONSTANTS, **self.env}
        ):
            return self.column(name)
        if name in self.memory.columns:
            raise DataError(
                f"The new data have no column '{name}', which the model uses.{suggestion(name, self.data.columns)}"
            )
        if name in CONSTANTS:
            return CONSTANTS[name]
        found = self._outside(name, _unknown_column(name, self.data.columns))
        if np.shape(found)[:1] == (len(self.data),) and not isinstance(found, list | tuple) and not self._owner(name):
            raise FormulaError(f"'{name}' is a variable of yours, but no column. Add it with data.assign().")
        return self._from_python(found, Node("name", name, name))

    def _owner(self, dotted: str) -> str | None:
        """The column of which ``dotted`` names an attribute, as in ``x.clip``."""
        parts = dotted.split(".")
        return next(
            (name for n in range(len(parts) - 1, 0, -1) if (name := ".".join(parts[:n])) in self.data.columns), None
        )

    def _outside(self, dotted: str, unknown: Exception) -> Any:
        """An object of numpy's or of the caller's, or an attribute of a column."""
        root, *path = dotted.split(".")
        try:
            if dotted not in self.env and (owner := self._owner(dotted)):
                return reduce(getattr, dotted[len(owner) + 1 :].split("."), self._python(Node("name", owner, owner)))
            if root == "np":
                return reduce(getattr, path, np)
            self.captured[dotted] = self.env[dotted] if dotted in self.env else reduce(getattr, path, self.env[root])
        except (KeyError, AttributeError):
            raise unknown from None
        return self.captured[dotted]

    def _call(self, node: Node) -> Any:
        name = node.function
        if name in ("Surv", "R"):
            raise FormulaError(
                f"{name}() must be the whole response. Transform its arguments instead: Surv(log(time), event)."
            )
        if name not in _OWN:
            return self._foreign_call(node)
        args, named = self.arguments(node, self._value)
        if name == "Q":
            return self._name(*args)
        if name in FUNCTIONS:
            if name in ("relevel", "as.numeric", "as.integer", "factor") and args and node.args[1].kind != "name":
                args[0] = self._with_fitted_levels(node, args[0])
            elif name in ("relevel", "factor") and args:
                args[0] = self._with_fitted_levels(node, as_factor(args[0]))
            return FUNCTIONS[str(name)](*args, **named)
        x = numbers(args[0] if args else named.pop("x"))
        if x.ndim == 2 and x.shape[1] == 1:
            x = x[:, 0]
        if x.shape != (len(self.index),):
            raise TypeError("its first argument must be one column")
        if name in _FORMULAIC_SPLINES:
            columns = FORMULAIC_TRANSFORMS[name](x, *args[1:], _state=self.remember(node.text, dict), **named)
            return np.column_stack(list(columns.values()))
        if is_missing(x).all() and self.learning:
            return x
        return self.remember(
            node.text, lambda: TRANSFORMS[str(name)](self.summarize(node.args[1], x), *args[1:], **named)
        ).apply(x)

    def _with_fitted_levels(self, node: Node, values: Any) -> Any:
        """For functions that go by a level's position, which new data must not change."""
        if not isinstance(values, Factor):
            return values
        levels = self.remember(f"levels of {node.args[1].text}", lambda: values.levels)
        known = {label(level) for level in levels}
        return values.recoded([*levels, *(level for level in values.levels if label(level) not in known)])

    @staticmethod
    def arguments(node: Node, evaluate: Callable[[Node], Any]) -> tuple[list[Any], dict[str, Any]]:
        given = list(zip(node.keywords, node.args[1:]))
        named = {("start" if key == "from" else key.replace(".", "_")): evaluate(arg) for key, arg in given if key}
        return [evaluate(arg) for key, arg in given if not key], named

    def _python(self, node: Node) -> Any:
        """A value as the caller's own code expects it: columns are Series."""
        if node.kind == "attribute":
            return getattr(self._python(node.args[0]), node.value)
        if node.kind == "index":
            return reduce(lambda whole, key: whole[self._python(key)], node.args[1:], self._python(node.args[0]))
        values = self._value(node)
        if isinstance(values, Factor):
            series = values.to_series()
            return series.astype(object) if values.guessed else series
        if isinstance(values, pd.Series):
            return values.reset_index(drop=True)
        return pd.Series(values, copy=True) if isinstance(values, np.ndarray) and values.ndim == 1 else values

    def _foreign_call(self, node: Node) -> Any:
        if node.text in self.memory.calls:
            return self.memory.calls[node.text].value
        if node.text in self.memory.entangled and not self.learning:
            raise FormulaError(
                f"{node.text} depends on the other rows, so it cannot be replayed on new data. "
                "Compute it as a column, or use scale(), poly(), ns() or cut(), which remember the fitted rows."
            )
        result = self._run(node)
        if self.learning and not isinstance(result, Factor | np.ndarray | pd.Series):
            if set(node.names()) & set(self.data.columns) or self._owner(node.function or ""):
                self.memory.calls[node.text] = Constant(result)
        elif self.learning and not is_listed(node.function or "") and not self._is_row_wise(node, result):
            self.memory.entangled.append(node.text)
        return result

    def _run(self, node: Node) -> Any:
        name = node.function
        unknown = FormulaError(f"There is no function {name}().{suggestion(name, _OWN)} To multiply, write *.")
        function = self._python(node.args[0]) if name is None else self._outside(name, unknown)
        args, named = self.arguments(node, self._python)
        return self._from_python(function(*args, **named), node)

    def _is_row_wise(self, node: Node, result: Any) -> bool:
        """Whether a few rows, on their own, give what they gave among all."""
        some = np.arange(len(self.index))[::-1][:: max(len(self.index) // 7, 2)]
        part = Scope(self.data, self.env, self.memory, some if self.rows is None else self.rows[some])
        try:
            alone = part._run(node)
            if isinstance(result, Factor):
                return np.array_equal(alone.recoded(result.levels).codes, result.codes[some])
            return isinstance(result, pd.Series) or np.allclose(alone, result[some], rtol=1e-9, atol=0, equal_nan=True)
        except Exception:
            return False

    def _from_python(self, value: Any, node: Node) -> Any:
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
            return value.item()
        if isinstance(value, tuple | range):
            return list(value)
        if not isinstance(value, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | pd.Index):
            return value
        if len(value) != len(self.index):
            return np.asarray(value).tolist()
        return np.asarray(value, float) if value.ndim == 2 else from_pandas(pd.Series(value), node.label)
