"""A form that writes the call for a model, in Python and in R. It sees no data and runs nothing."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tram.errors import OptionError, listing
from tram.explorer.calls import Call, added, literal, script
from tram.explorer.controls import Choice, Group, Lines, Settings, Text, plain
from tram.explorer.page import FormPage
from tram.explorer.pages import shared
from tram.explorer.panels import Panel, code

_R_WORDS = "if else repeat while function for in next break TRUE FALSE NULL Inf NaN NA"
_R_RESERVED = {*_R_WORDS.split(), "NA_integer_", "NA_real_", "NA_character_", "NA_complex_"}
_FAMILIES = {"Lm": "normal linear (Lm)", "BoxCox": "Box-Cox type (BoxCox)", "Colr": "continuous logistic (Colr)"}
_STRUCTURES = {"shift": "shifts", "strata": "strata, and shifts"}
_SMOOTH = ("family", "BoxCox", "Colr")


def _r_name(name: str) -> str:
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9._]*", name) and name not in _R_RESERVED:
        return name
    return "`" + re.sub(r"([`\\])", r"\\\1", name) + "`"


def _r_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"c({', '.join(map(_r_value, value))})"
    return f"{'-' * (value < 0)}Inf" if isinstance(value, float) and math.isinf(value) else literal(value)


def _structure(settings: Settings) -> str:
    return settings.get("structure") or settings.get("ordered_structure", "shift")


def _stratum(settings: Settings) -> str | None:
    if _structure(settings) != "strata":
        return None
    names = settings["covariates"]
    if len(names) < 2:
        raise OptionError("Strata need two covariates: one for the strata, and one to shift.")
    name = settings.get("stratum") or settings.get("ordered_stratum") or names[0]
    if name not in names:
        raise OptionError(f"The stratum must be one of the covariates: {listing(names)}.")
    return name


def _formula(settings: Settings, spell: Callable[[str], str]) -> str:
    response, names, stratum = settings["response"], settings["covariates"], _stratum(settings)
    terms = " + ".join(spell(name) for name in names if name != stratum)
    if _structure(settings) == "interacting":
        return f"{spell(response)} | {terms} ~ 1"
    return f"{spell(response)}{f' | 0 + {spell(stratum)}' if stratum else ''} ~ {terms}"


def _check_names(response: str, covariates: list[str]) -> None:
    names = [response, *covariates]
    if not response or not covariates:
        raise OptionError("Name the response, and at least one covariate.")
    if len(set(names)) < len(names):
        raise OptionError("The response and each covariate need a name of their own.")
    if wrong := [name for name in names if not name.isprintable() or re.fullmatch(r"\.+[0-9]*", name)]:
        raise OptionError(f"{wrong[0]!r} cannot name a column in a formula. Choose another name.")


def _model(settings: Settings) -> tuple[str, dict[str, Any]]:
    if settings["type"] == "ordered":
        return "Polr", {"method": settings["ordered_link"]}
    if settings["type"] == "count":
        return "Cotram", {"method": settings["count_link"], "order": settings["count_order"], "prob": 0.9}
    if settings["family"] == "Lm":
        return "Lm", {}
    return settings["family"], {"order": settings["order"], **shared.support_and_bounds(settings)}


def programs(settings: Settings) -> tuple[str, str]:
    """The Python and the R."""
    _check_names(settings["response"], settings["covariates"])
    family, options = _model(settings)
    about = "# `data` is your data frame" + ", in which the response is an ordered factor" * (family == "Polr")
    python, r = [about.replace("factor", "pandas.Categorical")], [about]
    if stratum := _stratum(settings):
        python.append(f'data[{literal(stratum)}] = data[{literal(stratum)}].astype("category")')
        r.append(f"data${_r_name(stratum)} <- factor(data${_r_name(stratum)})")
    call = Call(family, _formula(settings, lambda name: added([name])), options)
    package, function = ("cotram", "cotram") if family == "Cotram" else ("tram", family)
    arguments = ", ".join(["data = data", *(f"{name} = {_r_value(value)}" for name, value in options.items())])
    r += [f"fit <- {function}(\n  {_formula(settings, _r_name)},\n  {arguments}\n)", "summary(fit)"]
    return script("\n".join(python), {"fit": call}), "\n".join([f"library({package})\n", *r])


def _panels(settings: Settings) -> Iterator[Panel]:
    python, r = programs(settings)
    yield code("Python", python)
    yield code("R", r, "r")


def _for(kind: str) -> dict[str, Any]:
    return {"when": ("type", kind)}


_STRATUM = Text("stratum", "Stratum", "", when=("structure", "strata"), placeholder="the first covariate")
PAGE = FormPage(
    "builder",
    "Code builder",
    "Code builder",
    equation="response | strata ~ shift",
    text=[
        "Describe your data and the model that you want, and copy the code. It expects a data frame called data with "
        "the columns that you name here. This page sees no data and runs nothing.",
    ],
    groups=[
        Group(
            "Variables",
            [
                Choice("type", "Response type", "continuous", plain(["continuous", "ordered", "count"]), half=True),
                Text("response", "Response name", "y", half=True),
                Lines("covariates", "Covariates, one a line", "x1\nx2"),
            ],
        ),
        Group(
            "Model",
            [
                Choice("family", "Family", "Lm", _FAMILIES, **_for("continuous")),
                shared.order(when=_SMOOTH),
                *shared.support_controls(1, 100, when=_SMOOTH),
                *shared.bound_controls(0, 300, finite=True, when=_SMOOTH),
                Choice(
                    "structure",
                    "Covariates act as",
                    "shift",
                    {**_STRUCTURES, "interacting": "effects that vary with the response"},
                    **_for("continuous"),
                ),
                _STRATUM,
                Choice("ordered_link", "Link F", "logistic", plain(["logistic", "probit"]), **_for("ordered")),
                Choice("ordered_structure", "Covariates act as", "shift", _STRUCTURES, **_for("ordered")),
                replace(_STRATUM, name="ordered_stratum", when=("ordered_structure", "strata")),
                Choice("count_link", "Link F", "cloglog", shared.COUNT_LINKS, **_for("count")),
                replace(shared.order(**_for("count")), name="count_order"),
            ],
        ),
    ],
    panels=_panels,
)
