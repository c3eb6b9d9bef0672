"""The pages, in the order of the menu. Each declares its text, controls, models and plots."""

from dataclasses import replace

from tram.explorer.controls import Query, first
from tram.explorer.page import Page
from tram.explorer.pages import boston, builder, counts, diamonds, faithful, home, ordinal, own, scale, survival
from tram.explorer.panels import message
from tram.explorer.sources import Store

_TOUR = [
    faithful.PAGE,
    boston.LINEAR,
    boston.STRATIFIED,
    boston.CONDITIONAL,
    ordinal.PAGE,
    counts.PAGE,
    survival.PAGE,
    scale.SPREAD,
    scale.CROSSING,
    diamonds.PAGE,
    builder.PAGE,
    own.EMPTY,
]
PAGES: dict[str, Page] = {page.key: page for page in [home.page(_TOUR), *_TOUR]}


def find_page(query: Query, store: Store) -> Page:
    page = PAGES.get(first(query, "page"), PAGES["home"])
    if page is not own.EMPTY or "data" not in query:
        return page
    if (source := store.find(first(query, "data"))) is None:
        gone = message("The explorer no longer holds the data of this address. Upload the file again.")
        return replace(page, preface=[gone, page.preface])
    return own.page(source)
