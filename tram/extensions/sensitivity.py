"""How predictions move with a parameter that the family's own delta method does not know."""

from dataclasses import fields
from typing import Any

import numpy as np

from tram.arrays import Array
from tram.errors import OptionError
from tram.prediction.distribution import OF_Z, ConditionalDistribution
from tram.prediction.request import Request

STEP = 1e-4


def field_values(value: Any) -> dict[str, Any]:
    """A dataclass's fields, from which to build one of its subclasses."""
    return {each.name: getattr(value, each.name) for each in fields(value)}


def refuse_stepwise(request: Request, model: str) -> None:
    if request.stepwise:
        raise OptionError(f"With {model}, quantiles of a discrete response have no intervals. Use type='survivor'.")


@np.errstate(all="ignore")
def working_slope(request: Request, nudged: ConditionalDistribution, value: Array, row: Array) -> Array:
    """The predictions' derivative on their working scale, if ``nudged`` is their rows one ``STEP`` further."""
    # A type on the same working scale that keeps its digits in the tails.
    type = {"density": "logdensity", "hazard": "loghazard"}.get(request.type, request.type)
    type = "logcumhazard" if type in (*OF_Z, "odds") and type != "trafo" else type
    here, ahead = (
        Request(rows, request.index, type, request.at).linearized(value, row) for rows in (request.rows, nudged)
    )
    return np.nan_to_num((ahead.estimate - here.estimate) / (STEP * here.slope), posinf=0, neginf=0)
