"""Evaluating a formula's expressions on some rows, while learning from them or replaying what was learned."""

import builtins
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from inspect import isfunction
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS as FORMULAIC_TRANSFORMS

from tram import limits
from tram.arrays import Array
from tram.errors import DataError, FormulaError, LimitError, listing, suggestion, user_frame, warn
from tram.formula.functions import CONSTANTS, FUNCTIONS, OPERATORS, PREFIXES, numbers
from tram.formula.syntax import Node, column
from tram.formula.transforms import TRANSFORMS, Constant, Summary
from tram.formula.values import Factor, as_factor, fitted_codes, from_pandas, is_missing, label, where

_TABULAR = np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | pd.Index
_FORMULAIC_SPLINES = ("cr", "cs", "cc")
_OWN = {*FUNCTIONS, *TRANSFORMS, *_FORMULAIC_SPLINES, "Surv", "R"}
_HARMLESS_NUMPY = ("clip", "round", "mean", "median", "std", "min", "max")
_MAKE_FACTORS = ("factor", "as.factor", "ordered", "as.ordered", "relevel", "interaction", "C", "as.character")
_LIKE_COLUMNS = ("id", "type", "min", "max", "sum", "range", "bin", "input", "format", "filter", "dir", "set")
_ELSEWHERE = {
    "strata": "Strata follow the response: 'Surv(time, event) | g ~ x'.",
    "cluster": "Give clusters as an option: cluster='id'.",
    "frailty": "Use the option frailty=, or tram.Mtram for shared effects.",
    "tt": "Let an effect vary with time by making it a stratum: 'Surv(time, event) | x ~ 1'.",
    **dict.fromkeys(["s", "pspline", "rcs"], "For a smooth effect write ns(x, df=4)."),
}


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
                f"'{node.label}' has the type {values.dtype}. Convert it to numbers: as.numeric() counts days."
            )
        if not self._has_rows(values):
            if node.kind == "name":
                raise _unknown_column(node.value, self.data.columns)
            raise FormulaError(f"{node.text} does not have one value for each row. Build it from columns.")
        return values if isinstance(values, Factor) or values.ndim == 1 else np.asarray(values, float)

    def _has_rows(self, values: Any) -> bool:
        is_column = isinstance(values, Factor) or (isinstance(values, np.ndarray | pd.Series) and values.ndim in (1, 2))
        return is_column and len(values) == len(self.index)

    def value(self, node: Node) -> Any:
        try:
            with np.errstate(all="ignore", invalid="call", call=lambda *_: self.undefined.append(node)):
                return self._value(node)
        except (FormulaError, DataError):
            raise
        except Exception as error:
            for name in node.names():  # a column that is not there, and happens to be a name of Python's
                if name in _LIKE_COLUMNS and self.captured.get(name) is vars(builtins)[name]:
                    raise _unknown_column(name, self.data.columns) from error
            kind = LimitError if isinstance(error, LimitError) else FormulaError
            used = self.columns_in(node)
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
            values = as_factor(values)
            if fitted.ordered:  # a new level has no place in the order
                fitted_codes(name, values, fitted.levels, self.index)
            return replace(values.extending(fitted.levels), ordered=fitted.ordered, guessed=fitted.guessed)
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
            return self._foreign(node)
        args = [self._value(arg) for arg in node.args]
        if self.learning and node.kind == "binary" and node.value in ("==", "!=", "%in%"):
            self._check_compared_levels(node, *args)
        if node.kind == "sum":
            return reduce(
                lambda total, part: OPERATORS[part[0]](total, part[1]), zip(node.value[1:], args[1:]), args[0]
            )
        if node.kind == "list":
            return args if all(isinstance(arg, list) for arg in args) else FUNCTIONS["c"](*args)
        return args[0] if node.kind == "group" else (PREFIXES if node.kind == "unary" else OPERATORS)[node.value](*args)

    def _check_compared_levels(self, node: Node, values: Any, compared: Any) -> None:
        """A misspelt level would match nothing, without a word."""
        if not isinstance(values, Factor) or not isinstance(compared, str | int | float | list):
            return
        if self.rows is not None and node.args[0].kind == "name" and node.args[0].value in self.data.columns:
            values = as_factor(self.data[node.args[0].value])
        wanted, known = set(map(label, compared if isinstance(compared, list) else [compared])), values.labels
        if absent := sorted(wanted.difference(known)):
            warn(f"In {node.text}, no row has the level {listing(absent)}. The levels are {listing(known)}.")

    def _name(self, name: str) -> Any:
        if name in self.data.columns and (
            self.learning or name in self.memory.columns or not (name in CONSTANTS or name in self.env)
        ):
            return self.column(name)
        if name in self.memory.columns:
            raise DataError(
                f"The new data have no column '{name}', which the model uses.{suggestion(name, self.data.columns)}"
            )
        if name in CONSTANTS:
            return CONSTANTS[name]
        if self._owner(name):
            return self._foreign(column(name))
        found = self._outside(name, _unknown_column(name, self.data.columns))
        if self.learning and isinstance(found, _TABULAR) and found.shape[:1] == (len(self.data),):
            raise FormulaError(f"'{name}' is a variable of yours, but no column. Add it with data.assign().")
        if (constant := _as_constant(found)) is not found and name.lstrip("@") in self.captured:
            self.captured[name.lstrip("@")] = constant  # a copy, which later edits cannot reach
        return constant

    def _owner(self, dotted: str) -> str | None:
        """The column of which ``dotted`` names an attribute, as in ``x.clip``."""
        parts = dotted.split(".")
        starts = (".".join(parts[:n]) for n in range(len(parts) - 1, 0, -1))
        columns = self.data.columns if self.learning else self.memory.columns
        return None if dotted in self.env else next((name for name in starts if name in columns), None)

    def columns_in(self, node: Node) -> list[str]:
        """The columns that an expression uses, also through their methods."""
        names = [*node.names(), *(part.function for part in node.walk() if "." in (part.function or ""))]
        found = (name if name in self.data.columns else self._owner(str(name)) for name in names)
        return list(dict.fromkeys(filter(None, found)))

    def _outside(self, dotted: str, unknown: Exception) -> Any:
        """An object of numpy's or of the caller's, or an attribute of a column. ``@`` marks the caller's."""
        owner, dotted = self._owner(dotted), dotted.lstrip("@")
        root, *path = dotted.split(".")
        try:
            if owner:
                return reduce(getattr, dotted[len(owner) + 1 :].split("."), self._python(column(owner)))
            if root == "np":
                return reduce(getattr, path, np)
            self.captured[dotted] = self.env[dotted] if dotted in self.env else reduce(getattr, path, self.env[root])
        except (KeyError, AttributeError):
            raise unknown from None
        return self.captured[dotted]

    def _is_redefined(self, name: str) -> bool:
        """Whether the caller wrote a function of this name. One that is merely imported does not hide ours."""
        found = self.env.get(name)
        return isfunction(found) and self.env.get("__name__", found.__module__) == found.__module__

    def _call(self, node: Node) -> Any:
        name = node.function or ""
        if name in ("Surv", "R"):
            raise FormulaError(
                f"{name}() must be the whole response. Transform its arguments instead: Surv(log(time), event)."
            )
        if name not in _OWN or self._is_redefined(name):
            return self._foreign(node)
        if name in _MAKE_FACTORS:
            args, named = self.arguments(node, self._categories)
        else:
            args, named = self.arguments(node, self._value)
        if name not in FUNCTIONS:
            return self._transform(node, numbers(args.pop(0) if args else named.pop("x")), args, named)
        if args and name in ("relevel", "factor", "ordered", "as.numeric", "as.integer"):
            args[0] = self._with_fitted_levels(node, args[0], bool(args[1:] or named))
        return FUNCTIONS[name](*args, **named)

    def _transform(self, node: Node, x: Any, args: list[Any], named: dict[str, Any]) -> Any:
        name = str(node.function)
        if x.ndim == 2 and x.shape[1] == 1:
            x = x[:, 0]
        if x.shape != (len(self.index),) or isinstance(x, pd.Series):
            raise TypeError("its first argument must be one column of numbers")
        if name in _FORMULAIC_SPLINES:
            if max(named.get("df") or 0, *args[:1], np.size(named.get("knots", 0))) > limits.ORDER:
                raise LimitError(f"df is above the limit of {limits.ORDER}; 3 to 10 is usual")
            columns = FORMULAIC_TRANSFORMS[name](x, *args, _state=self.remember(node.text, dict), **named)
            return np.column_stack(list(columns.values()))
        if self.learning and is_missing(x).all():
            return x
        source = next(arg for key, arg in zip(node.keywords, node.args[1:]) if key in (None, "x"))
        return self.remember(node.text, lambda: TRANSFORMS[name](self.summarize(source, x), *args, **named)).apply(x)

    def _categories(self, node: Node) -> Any:
        """A value from which a factor is made. Booleans keep their names when gaps have made them numbers."""
        values, key = self._value(node), f"{node.text} is boolean"
        if not isinstance(values, np.ndarray) or values.ndim != 1:
            return values
        if values.dtype == bool:
            self.memory.calls.update({key: True} if self.learning else {})
        elif node.kind == "name" and (np.abs(values) >= 2**53).any():  # long codes, which have merged as floats
            return as_factor(self.series(node.value))
        elif key in self.memory.calls:
            made = as_factor(values)
            return replace(made, levels=tuple(bool(each) if each in (0, 1) else each for each in made.levels))
        return values

    def _with_fitted_levels(self, node: Node, values: Any, has_options: bool) -> Any:
        """For functions that go by a level's position, which new data must not change."""
        counts = node.function in ("as.numeric", "as.integer")
        if not (isinstance(values, Factor) and not values.guessed if counts else has_options):
            return values
        values, source = as_factor(values), node.args[1 + node.keywords.index(None)]
        levels = self.remember(f"levels of {source.text}", lambda: values.levels)
        if not self.learning:
            fitted_codes(source.label, values, levels, self.index)
        return values.recoded(levels)

    @staticmethod
    def arguments(
        node: Node, evaluate: Callable[[Node], Any], respell: bool = True
    ) -> tuple[list[Any], dict[str, Any]]:
        """With ``respell``, R's names of arguments become Python's."""
        given = list(zip(node.keywords, node.args[1:]))
        named = {key: evaluate(arg) for key, arg in given if key}
        if respell:
            named = {"start" if key == "from" else key.replace(".", "_"): value for key, value in named.items()}
        return [evaluate(arg) for key, arg in given if not key], named

    def _python(self, node: Node) -> Any:
        """A value as the caller's own code expects it: columns are Series."""
        if node.kind == "attribute":
            return getattr(self._python(node.args[0]), node.value)
        if node.kind == "list":
            return [self._python(arg) for arg in node.args]
        if node.kind == "index":
            if node.args[0].function in _OWN:
                raise TypeError("R counts from 1 and Python from 0, so [] is not used here; ask for the one value")
            return reduce(lambda whole, key: whole[self._python(key)], node.args[1:], self._python(node.args[0]))
        values = self._value(node)
        if isinstance(values, Factor):
            series = values.to_series()
            return series.astype(object) if values.guessed else series
        return pd.Series(values, copy=True) if isinstance(values, np.ndarray) and values.ndim == 1 else values

    def _foreign(self, node: Node) -> Any:
        """Python code that is not ours: a call, an attribute or an index. What it makes of many rows is remembered."""
        if node.text in self.memory.calls:
            return self.memory.calls[node.text].value
        if node.text in self.memory.entangled and not self.learning:
            raise FormulaError(
                f"{node.text} depends on the other rows, so it cannot be replayed on new data. "
                "Compute it as a column, or use scale(), poly(), ns() or cut(), which remember the fitted rows."
            )
        result = self._run(node)
        if not self.learning:
            return result
        if self._has_rows(result):
            if not is_listed(node.function or "") and not self._is_row_wise(node, result):
                self.memory.entangled.append(node.text)
        elif isinstance(result, int | float | list) or self.columns_in(node):
            if isinstance(result, float | list) and np.any(pd.isna(result)):  # np.median() and the like, given gaps
                gaps = [is_missing(self.column(name)) for name in self.columns_in(node)]
                result = self._part(np.flatnonzero(~np.any(gaps, axis=0)))._run(node) if gaps else result
            self.memory.calls[node.text] = Constant(result)
        return result

    def _run(self, node: Node) -> Any:
        if node.kind == "name":
            return self._from_python(self._outside(node.value, _unknown_column(node.value, self.data.columns)), node)
        if node.kind != "call":
            return self._from_python(self._python(node), node)
        if (name := node.function) is None:
            function = self._python(node.args[0])
        else:
            advice = _ELSEWHERE.get(name) or suggestion(name, _OWN).lstrip() or "Define it; or, to multiply, write *."
            if not callable(function := self._outside(name, FormulaError(f"There is no function {name}(). {advice}"))):
                raise TypeError(f"'{name}' is not a function")
        args, named = self.arguments(node, self._python, respell=False)
        return self._from_python(function(*args, **named), node)

    def _part(self, positions: Array) -> "Scope":
        return Scope(self.data, self.env, self.memory, positions if self.rows is None else self.rows[positions])

    def _is_row_wise(self, node: Node, result: Any) -> bool:
        """Whether a few rows, and each extreme one, give on their own what they gave among all."""
        if isinstance(result, pd.Series):
            return True
        sizes = result.codes if isinstance(result, Factor) else np.nan_to_num(result.reshape(len(result), -1)[:, 0])
        spaced = np.arange(len(sizes))[::-1][:: max(len(sizes) // 7, 2)]
        for some in (spaced, np.array([sizes.argmin()]), np.array([sizes.argmax()])):
            try:
                alone = self._part(some)._run(node)
                if isinstance(result, Factor):
                    same = np.array_equal(as_factor(alone).recoded(result.levels).codes, result.codes[some])
                else:
                    same = np.allclose(alone, result[some], rtol=1e-9, atol=0, equal_nan=True)
            except Exception:
                same = False
            if not same:
                return False
        return True

    def _from_python(self, value: Any, node: Node) -> Any:
        tabular = isinstance(value, _TABULAR | list)
        if not tabular or (isinstance(value, np.ndarray) and not value.ndim) or len(value) != len(self.index):
            return _as_constant(value)
        if isinstance(value, list) and not self.columns_in(node):
            return value
        return np.asarray(value, float) if np.ndim(value) == 2 else from_pandas(pd.Series(value), node.label)


def _as_constant(value: Any) -> Any:
    """Numbers and short vectors as Python's own numbers and lists."""
    if isinstance(value, np.generic | _TABULAR):
        return np.asarray(value).tolist()
    return list(value) if isinstance(value, list | tuple | range | set | frozenset) else value
