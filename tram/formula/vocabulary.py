"""The functions that a formula knows by itself, and what to say of names that it does not know."""

from collections.abc import Iterable

import numpy as np

from tram.errors import FormulaError, listing, suggestion
from tram.formula.functions import FUNCTIONS
from tram.formula.transforms import TRANSFORMS

FORMULAIC_SPLINES = ("cr", "cs", "cc")
OWN = {*FUNCTIONS, *TRANSFORMS, *FORMULAIC_SPLINES, "Surv", "R"}
_HARMLESS_NUMPY = ("clip", "round", "mean", "median", "std", "min", "max")
_ELSEWHERE = {
    "strata": "Strata follow the response: 'Surv(time, event) | g ~ x'.",
    "cluster": "Give clusters as an option: cluster='id'.",
    "frailty": "Use the option frailty=, or tram.Mtram for shared effects.",
    "tt": "Let an effect vary with time by making it a stratum: 'Surv(time, event) | x ~ 1'.",
    **dict.fromkeys(["s", "pspline", "rcs"], "For a smooth effect write ns(x, df=4)."),
}


def is_listed(function: str) -> bool:
    """Whether a function is one of ours, or a numpy function that only computes."""
    module, _, name = function.partition(".")
    return function in OWN or (module == "np" and (name in _HARMLESS_NUMPY or isinstance(vars(np).get(name), np.ufunc)))


def unknown_column(name: str, columns: Iterable[str]) -> FormulaError:
    columns = list(columns)
    return FormulaError(
        f"There is no column '{name}'.{suggestion(name, columns) or f' The columns are {listing(columns, 20)}.'}"
    )


def unknown_function(name: str) -> FormulaError:
    advice = _ELSEWHERE.get(name) or suggestion(name, OWN).lstrip() or "Define it; or, to multiply, write *."
    return FormulaError(f"There is no function {name}(). {advice}")
