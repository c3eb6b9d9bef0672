"""What a page declares, and the fitted scene that its panels draw from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

import pandas as pd
from htmltools import TagChild

from tram.explorer import sliders
from tram.explorer.calls import Call, collected_warnings, script
from tram.explorer.controls import Control, Group, Query, Settings, first, read_settings
from tram.explorer.panels import Panel
from tram.explorer.sources import Source
from tram.plotting.grids import covariate_names
from tram.results import Results

_REMEMBERED_FITS = 6


@dataclass(frozen=True, eq=False)
class Page:
    """``key`` names it in the address, and ``tab`` in the menu, where several pages may share one."""

    key: str
    tab: str
    title: str
    _: KW_ONLY
    equation: str = ""
    text: Sequence[str] = ()
    preface: TagChild = None
    groups: Sequence[Group] = ()

    def read(self, query: Query) -> Settings:
        return read_settings([control for group in self.groups for control in group.controls], query)


@dataclass(frozen=True, eq=False, kw_only=True)
class FormPage(Page):
    """A page that sees no data."""

    panels: Callable[[Settings], Iterable[Panel]]


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelPage(Page):
    """``calls`` gives the page's own model under the name ``fit``, and any that it is compared with.

    ``covariates`` get sliders, which with ``plots_follow_sliders`` also show above the plots.
    ``closing`` are the last lines of the page's code.
    """

    source: Source
    calls: Callable[[Settings], Mapping[str, Call]]
    panels: Callable[["Scene"], Iterable[Panel]]
    covariates: Sequence[str] = ()
    plots_follow_sliders: bool = False
    closing: Sequence[str] = ()

    @cached_property
    def sliders(self) -> dict[str, Control]:
        return {name: sliders.slider(name, self.source.data[name]) for name in self.covariates}


@dataclass(frozen=True)
class Fitted:
    call: Call
    results: Results
    warnings: Sequence[str]


@dataclass
class Visit:
    """One browser tab's recent fits, so that a slider or another view does not refit, and its pinned ones."""

    recent: dict[str, Fitted] = field(default_factory=dict)
    pinned: dict[str, Fitted] = field(default_factory=dict)

    def fit(self, call: Call, data: pd.DataFrame) -> Fitted:
        key = call.python()
        found = self.recent.pop(key, None)
        if found is None:
            with collected_warnings() as warnings:
                found = Fitted(call, call.fit(data), warnings)
        self.recent = dict([*self.recent.items(), (key, found)][-_REMEMBERED_FITS:])
        return found


class Scene:
    """A model page under some settings."""

    def __init__(self, page: ModelPage, query: Query, visit: Visit) -> None:
        self.page, self.query, self.visit, self.data = page, query, visit, page.source.data
        self.settings = page.read(query)
        self.calls = page.calls(self.settings)
        self.fitted = visit.fit(self.calls["fit"], self.data)
        self.fit = self.fitted.results

    def rival(self, name: str) -> Results:
        return self.visit.fit(self.calls[name], self.data).results

    @property
    def code(self) -> str:
        return script(self.page.source.code, self.calls, self.page.closing)

    @property
    def used(self) -> list[str]:
        """The covariates that the model depends on."""
        return covariate_names(self.fit.spec)

    @property
    def sliders(self) -> dict[str, Control]:
        """Those that move the prediction."""
        return {name: each for name, each in self.page.sliders.items() if name in (*self.used, *self.page.source.seeds)}

    def rows(self, **varied: Sequence[object]) -> pd.DataFrame:
        """The row that the sliders set, or one such row for each of some values."""
        in_sight = self.page.plots_follow_sliders or first(self.query, "view") == "predict"
        chosen = {name: each.value(self.query if in_sight else {}) for name, each in self.sliders.items()}
        rows = sliders.new_row(self.fit.model.frame.data, chosen)
        for name, values in varied.items():
            rows = rows.drop(columns=name).merge(pd.DataFrame({name: values}), how="cross")
        return self.page.source.derive(rows)
