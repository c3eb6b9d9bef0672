"""Transformation models: regression for whole distributions, ``P(Y <= y | x) = F(h(y | x))``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each public name with its module, imported on first use.
_HOMES = {
    **dict.fromkeys(
        ["Aareg", "BoxCox", "Colr", "Cotram", "Coxph", "Lehmann", "Lm", "Polr", "Survreg", "Tram"], "tram.families"
    ),
    **dict.fromkeys(
        ["ConvergenceWarning", "DataError", "FormulaError", "LimitError", "ModelWarning", "OptionError"], "tram.errors"
    ),
    "TransformationModel": "tram.model",
    "Results": "tram.results",
    "anova": "tram.comparison",
    "compare": "tram.evaluation",
    **dict.fromkeys(["L1", "OVL", "PI", "ROC", "TV"], "tram.inference.indices"),
    **dict.fromkeys(["Compris", "Mmlt", "Mtram"], "tram.extensions"),
    "load": "tram.saving",
    "explore": "tram.explorer",
}
_SUBMODULES = ["datasets", "limits", "plotting", "sklearn"]

__all__ = sorted([*_HOMES, "datasets"])

if TYPE_CHECKING:
    from tram import datasets as datasets
    from tram.comparison import anova as anova
    from tram.errors import *  # noqa: F403
    from tram.evaluation import compare as compare
    from tram.explorer import explore as explore
    from tram.extensions import *  # noqa: F403
    from tram.families import *  # noqa: F403
    from tram.inference.indices import L1, OVL, PI, ROC, TV  # noqa: F401
    from tram.model import TransformationModel as TransformationModel
    from tram.results import Results as Results
    from tram.saving import load as load


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"tram.{name}")
    if name not in _HOMES:
        near = [known for known in _HOMES if known.lower() == name.lower()]
        raise AttributeError(f"module 'tram' has no attribute '{name}'." + (f" Write tram.{near[0]}." if near else ""))
    globals()[name] = found = getattr(import_module(_HOMES[name]), name)
    return found


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES])
