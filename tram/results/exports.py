"""The methods of a fit that draw it or write it to a file."""

from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from tram.results.fit import Fit
from tram.spelling import spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Exports(Fit):
    @spelled
    def plot(
        self,
        newdata: Any = None,
        type: str = "distribution",
        q: Any = None,
        ax: "Axes | None" = None,
        *,
        prob: Any = None,
        band: str | None = None,
        alpha: float = 0.05,
        by: str | None = None,
        labels: Any = None,
        color: Any = None,
        original_scale: bool = False,
    ) -> "Axes":
        """Draw any type of ``predict``, a curve for each row of ``newdata`` or each distinct fitted row.

        ``tram.plotting.curves`` explains the options, and ``tram.plotting`` has the other plots.
        """
        return import_module("tram.plotting").curves(
            self, newdata, type=type, q=q, prob=prob, band=band, alpha=alpha, by=by, labels=labels, color=color,
            original_scale=original_scale, ax=ax,
        )  # fmt: skip

    @spelled
    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its rows, to one JSON file that ``tram.load`` reads."""
        import_module("tram.saving").save(self, path)
