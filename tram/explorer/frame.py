"""The one frame that every page is set in."""

from urllib.parse import urlencode

from htmltools import Tag, TagChild, tags
from shiny import ui

from tram.explorer import data_view, views
from tram.explorer.controls import Query, first
from tram.explorer.page import FormPage, ModelPage, Page
from tram.explorer.pages import PAGES


def document(page: Page, query: Query) -> Tag:
    head = ui.head_content(
        tags.title(f"{page.title} · tram"),
        tags.meta(name="viewport", content="width=device-width, initial-scale=1"),
        tags.link(rel="icon", href="data:,"),
        tags.link(rel="stylesheet", href="static/explorer.css"),
        tags.script(src="static/explorer.js", defer=True),
    )
    opening = tags.div(
        tags.div(tags.h1(page.title), tags.p(page.equation, class_="equation") if page.equation else None),
        tags.div([tags.p(paragraph) for paragraph in page.text]),
        class_="opening",
    )
    main = tags.main(_variants(page), opening, page.preface, _workspace(page, query), _data(page, query))
    return tags.div(head, _menu(page), main, lang="en")


def _link(text: str, target: Page, current: bool) -> Tag:
    return tags.a(text, href=f"?page={target.key}", aria_current="page" if current else None)


def _menu(page: Page) -> Tag:
    tabs: dict[str, Page] = {}
    for each in PAGES.values():
        tabs.setdefault(each.tab, each)
    return tags.nav(tags.b("tram"), [_link(tab, each, tab == page.tab) for tab, each in tabs.items()])


def _variants(page: Page) -> TagChild:
    siblings = [each for each in PAGES.values() if each.tab == page.tab]
    links = [_link(each.title, each, each.key == page.key) for each in siblings]
    return tags.p(links, class_="variants") if len(links) > 1 else None


def _form(name: str, page: Page, query: Query, *children: TagChild) -> Tag:
    """The script sends its controls to the input ``name``, as one query string."""
    fixed = urlencode({"page": page.key} | ({"data": first(query, "data")} if "data" in query else {}))
    return tags.form(*children, id=f"{name}-form", data_input=name, data_fixed=fixed, novalidate=True)


def _workspace(page: Page, query: Query) -> TagChild:
    if not isinstance(page, ModelPage | FormPage):
        return None
    above = [ui.output_ui("status"), *_view_controls(page, query)] if isinstance(page, ModelPage) else []
    controls = tags.aside([group.html(query) for group in page.groups])
    return _form("settings", page, query, controls, tags.div(above, ui.output_ui("results"), class_="results"))


def _view_controls(page: ModelPage, query: Query) -> list[Tag]:
    sliders = [each.html(query) for each in page.sliders.values()]
    threshold = tags.div(views.THRESHOLD.html(query), data_views="predict")
    pins = [tags.button(text, type="button", data_send=name) for name, text in _PIN_BUTTONS.items()]
    slider_views = "predict" + " plots" * page.plots_follow_sliders
    return [
        views.VIEW.html(query),
        tags.div(sliders, threshold, class_="strip", data_views=slider_views),
        tags.div(pins, views.CROSS_VALIDATE.html(query), class_="strip pins", data_views="compare"),
    ]


_PIN_BUTTONS = {"pin": "Pin this fit", "unpin": "Clear the pins"}


def _data(page: Page, query: Query) -> TagChild:
    if not isinstance(page, ModelPage):
        return None
    controls = tags.div([each.html(query) for each in data_view.controls(page.source)], class_="table-controls")
    return _form("table", page, query, controls, ui.output_ui("rows"))
