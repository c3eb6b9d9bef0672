"""What a coefficient means. It follows from the distribution and the sign, so no family spells it out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tram.bases.axes import Logarithm
from tram.bases.smooth import LinearBasis
from tram.prediction.original import read_expression
from tram.specification import Specification

if TYPE_CHECKING:
    from tram.results.fit import Fit


@dataclass(frozen=True)
class Reading:
    """The effect is ``exp(power * coef)``, or the coefficient itself if ``power`` is 0."""

    name: str
    power: float


def shift_reading(spec: Specification) -> Reading:
    sign, name = spec.layout.sign, spec.layout.distribution.name
    return {
        "logistic": Reading("odds ratio of Y <= y" if sign > 0 else "odds ratio of Y > y", 1),
        "minextrval": Reading("hazard ratio", sign),
        "maxextrval": Reading("reverse-time hazard ratio", -sign),
        "normal": Reading("shift in latent standard deviations", 0),
    }.get(name, Reading(f"shift on the latent {name} scale", 0))


def meaning(spec: Specification) -> str:
    """One line on the sign, which differs between families."""
    reading = shift_reading(spec)
    formula = {1: "exp(coef)", -1: "exp(-coef)", 0: "coef"}[int(reading.power)]
    direction = "smaller" if spec.layout.sign > 0 else "larger"
    return f"A positive coefficient means {direction} values of {spec.response_name}; {formula} is the {reading.name}."


def is_location_scale(spec: Specification) -> bool:
    return isinstance(spec.layout.basis, LinearBasis) and spec.recipe.strata is None and not spec.recipe.scale.names


def effects(results: "Fit", alpha: float) -> pd.DataFrame:
    spec = results.spec
    names = spec.recipe.coefficient_names
    n_shift = len(spec.recipe.shift.names)
    if is_location_scale(spec):
        source = results.on_response_scale()
        logarithmic = isinstance(spec.layout.basis.axis, Logarithm)
        reading = Reading("time ratio", 1) if logarithmic else Reading("mean difference", 0)
        if spec.layout.distribution.name == "cauchy" and not logarithmic:
            reading = Reading("median difference", 0)
        expression = read_expression(spec.recipe)
        if expression is not None and expression.log_factor and not logarithmic:
            reading = Reading(f"ratio of {expression.logged}", expression.log_factor)
        values = np.column_stack([source.params, source.conf_int(alpha)])[1:]
    else:
        reading = shift_reading(spec)
        values = np.column_stack([results.params, results.conf_int(alpha)])
    readings = [reading] * n_shift + [Reading("ratio of latent spreads", -0.5)] * (len(names) - n_shift)
    power = np.array([each.power for each in readings]).reshape(-1, 1)
    with np.errstate(over="ignore"):
        values = np.where(power == 0, values, np.exp(power * values))
    values[:, 1:].sort(axis=1)
    table = pd.DataFrame(values, names, ["estimate", "lower", "upper"])
    return table.assign(effect=[each.name for each in readings])
