"""The operators and the functions of a formula that work row by row, with R's meaning.

A column is an array or a ``Factor``; a short vector from ``c()`` is a list.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from formulaic.transforms.contrasts import ContrastsRegistry, TreatmentContrasts
from formulaic.transforms.patsy_compat import PATSY_COMPAT_TRANSFORMS

from tram import limits
from tram.arrays import Array
from tram.errors import LimitError, listing
from tram.formula.values import Factor, as_factor, is_missing, label


def numbers(value: Any) -> Any:
    if isinstance(value, Factor | str):
        raise TypeError("it does arithmetic on text or categories; convert the column with pandas.to_numeric")
    if getattr(getattr(value, "dtype", None), "kind", "f") not in "fiub":
        return value  # dates and durations have their own arithmetic
    return np.asarray(value, float)


def _is_column(value: Any) -> bool:
    return isinstance(value, Factor) or getattr(value, "ndim", 0) > 0


def _logical(truth: Any, *sources: Any) -> Any:
    """Booleans, or floats with NaN where a source is missing."""
    missing = reduce(operator.or_, (is_missing(each) for each in sources if _is_column(each)), False)
    return np.where(missing, np.nan, truth) if np.any(missing) else np.asarray(truth)


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*args: Any) -> Any:
        result = function(*map(numbers, args))
        is_column = any(map(_is_column, args))
        return result if is_column else result.tolist()

    return apply


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        if isinstance(left, list) or isinstance(right, list):
            raise TypeError("it compares with several values at once; use %in%")
        factor = next((side for side in (left, right) if isinstance(side, Factor)), None)
        if factor is None:
            sides = (left, right) if hasattr(left, "dt") else (numbers(left), numbers(right))
            return _logical(compare(*sides), left, right)
        if compare not in (operator.eq, operator.ne) and not factor.ordered:
            raise TypeError("it orders text or categories that have no order; convert the column first")
        positions = []
        for side in (left, right):
            if _is_column(side):
                positions.append(as_factor(side).recoded(factor.levels).codes)
            elif label(side) in factor.labels:
                positions.append(np.array(factor.labels.index(label(side))))
            else:
                raise ValueError(f"'{label(side)}' is not among the levels {listing(factor.labels)}")
        return _logical(compare(*positions), left, right)

    return apply


def _member(values: Any, choices: Any) -> Any:
    choices = choices if isinstance(choices, list) else [choices]
    if isinstance(values, Factor):
        return _logical(values.spread(np.isin(values.labels, [label(each) for each in choices]), False), values)
    return _logical(np.isin(values, numbers(choices)), values)


def _not(value: Any) -> Any:
    return _logical(numbers(value) == 0, value)


def _and(left: Any, right: Any) -> Any:
    # FALSE & NA is FALSE.
    false = (numbers(left) == 0) | (numbers(right) == 0)
    return _logical(~false, np.where(false, 0, numbers(left) + numbers(right)))


def seq(start: float, to: float, by: float | None = None, length_out: int | None = None) -> list[float]:
    step = by or (1 if to >= start else -1)
    count = length_out or int((to - start) / step + 1e-10) + 1
    if count > limits.COLUMNS:
        raise LimitError(f"a sequence in a formula may have at most {limits.COLUMNS:,} values")
    return (np.linspace(start, to, count) if length_out else start + step * np.arange(count)).tolist()


def combine(*parts: Any) -> list[Any]:
    if any(map(_is_column, parts)):
        raise TypeError("c() and lists join constants, not columns")
    return [item for part in parts for item in (part if isinstance(part, list) else [part])]


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = numbers(test)
    if not any(isinstance(side, Factor | str) for side in (yes, no)):
        return np.where(np.isnan(test), np.nan, np.where(test != 0, numbers(yes), numbers(no)))
    yes, no = (
        side.spread(np.array(side.levels, object), None) if isinstance(side, Factor) else side for side in (yes, no)
    )
    chosen = np.where(test != 0, np.asarray(yes, object), np.asarray(no, object))
    return as_factor(np.where(np.isnan(test), None, chosen))  # type: ignore[call-overload]


def factor(x: Any, levels: Any = None, labels: Any = None, ordered: bool | None = None) -> Factor:
    made = as_factor(x)
    if levels is not None:
        made = made.recoded(combine(levels))
    if labels is not None:
        if len(labels) != len(made.levels):
            raise ValueError("give levels=, and one label for each level")
        made = replace(made, levels=tuple(labels)).recoded(list(dict.fromkeys(labels)))
    return made if ordered is None else replace(made, ordered=bool(ordered))


def relevel(x: Any, ref: Any) -> Factor:
    made = as_factor(x)
    if label(ref) not in made.labels:
        raise ValueError(f"the reference '{label(ref)}' is not among the levels {listing(made.labels)}")
    return made.recoded(sorted(made.levels, key=lambda level: label(level) != label(ref)))


def interaction(*factors: Any, sep: str = ".", drop: bool = True) -> Factor:
    made = [as_factor(each) for each in factors]
    shape = [len(each.levels) for each in made]
    # The first factor varies fastest. Only combinations that occur become levels.
    joint = np.ravel_multi_index([each.codes for each in made], shape, mode="clip", order="F")
    present = as_factor(np.where(np.any([each.codes < 0 for each in made], axis=0), np.nan, joint))
    cells = np.unravel_index(np.array(present.levels, np.intp), shape, order="F")
    names = zip(*(np.array(each.labels, object)[codes] for each, codes in zip(made, cells)))
    return replace(present, levels=tuple(sep.join(cell) for cell in names))


def categorical(data: Any, contrasts: Any = None, levels: Any = None) -> Factor:
    return replace(factor(data, levels), contrasts=contrasts() if isinstance(contrasts, type) else contrasts)


def as_numeric(x: Any) -> Array:
    """Text is read as numbers; categories give their positions from 1, as in R."""
    if not isinstance(x, Factor):
        return numbers(x)
    return x.spread(np.array(x.levels, float) if x.guessed else np.arange(1.0, len(x.levels) + 1), np.nan)


OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        symbol: _arithmetic(function)
        for symbol, function in zip(
            ["+", "-", "*", "/", "^", "%%", "%/%"],
            [np.add, np.subtract, np.multiply, np.divide, np.power, np.mod, np.floor_divide],
        )
    },
    **{
        symbol: _comparison(getattr(operator, name))
        for symbol, name in zip(["<", "<=", ">", ">=", "==", "!="], ["lt", "le", "gt", "ge", "eq", "ne"])
    },
    "&": _and,
    "|": lambda left, right: _not(_and(_not(left), _not(right))),
    "%in%": _member,
    ":": seq,
}

PREFIXES: dict[str, Callable[[Any], Any]] = {"-": _arithmetic(np.negative), "+": lambda x: x, "!": _not, "~": _not}

CONTRASTS: dict[str, Any] = {
    **{
        f"contr.{name}": getattr(ContrastsRegistry, name)
        for name in ("treatment", "poly", "sum", "helmert", "SAS", "diff")
    },
    **{name: PATSY_COMPAT_TRANSFORMS[name] for name in ("Poly", "Sum", "Helmert", "Diff")},
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _arithmetic(getattr(np, name))
        for name in "log2 log10 log1p sqrt exp expm1 abs sign floor trunc sin cos tan tanh".split()  # noqa: SIM905
    },
    **CONTRASTS,
    "Treatment": PATSY_COMPAT_TRANSFORMS["Treatment"],
    "log": lambda x, base=None: _arithmetic(np.log)(x) if base is None else np.log(numbers(x)) / np.log(base),
    "ceiling": _arithmetic(np.ceil),
    "asinh": _arithmetic(np.arcsinh),
    "round": lambda x, digits=0: np.round(numbers(x), int(digits)),
    "pmin": _arithmetic(lambda *args: reduce(np.minimum, args)),
    "pmax": _arithmetic(lambda *args: reduce(np.maximum, args)),
    "cbind": lambda *columns: np.column_stack([numbers(each) for each in columns]),
    "I": lambda x: x,
    "offset": numbers,
    "c": combine,
    "seq": seq,
    "ifelse": ifelse,
    "is.na": is_missing,
    "as.numeric": as_numeric,
    "as.integer": lambda x: np.trunc(as_numeric(x)),
    "as.character": lambda x: replace(as_factor(x), guessed=True),
    "factor": factor,
    "as.factor": factor,
    "ordered": lambda x, levels=None, labels=None: factor(x, levels, labels, True),
    "as.ordered": lambda x: factor(x, ordered=True),
    "relevel": relevel,
    "interaction": interaction,
    "C": categorical,
}

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["TRUE", "True", "T"], True),
    **dict.fromkeys(["FALSE", "False", "F"], False),
    **dict.fromkeys(["NULL", "None"], None),
    **dict.fromkeys(["NA", "np.nan"], np.nan),
    **dict.fromkeys(["Inf", "np.inf"], np.inf),
    **dict.fromkeys(["pi", "np.pi"], np.pi),
    **CONTRASTS,
    "Treatment": TreatmentContrasts,
}
