"""The Shiny app and its two plain routes. Each page has its own address, so only the visible one computes."""

from pathlib import Path

from htmltools import Tag, TagChild
from shiny import App, Inputs, Outputs, Session, reactive, render
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from tram.errors import OptionError, choose
from tram.explorer import data_view, downloads, frame, views
from tram.explorer.controls import Query, first, parse_query
from tram.explorer.page import FormPage, ModelPage, Scene, Visit
from tram.explorer.pages import find_page
from tram.explorer.panels import attempt, explain, grid, message
from tram.explorer.reading import MAX_BYTES
from tram.explorer.sources import Store, from_upload

_MOST_PINS = 8


def create_app(store: Store) -> Starlette:
    def document(request: Request) -> Tag:
        query = parse_query(request.url.query)
        return frame.document(find_page(query, store), query)

    def server(input: Inputs, output: Outputs, session: Session) -> None:
        _serve(input, session, store)

    async def upload(request: Request) -> Response:
        """Not Shiny's file input, which has no size limit and whose path a client could set."""
        query, content = parse_query(request.url.query), bytearray()
        async for chunk in request.stream():
            content += chunk
            if len(content) > MAX_BYTES:
                break
        options = first(query, "encoding", "utf-8-sig"), first(query, "decimal", "auto")
        try:
            source = from_upload(bytes(content), first(query, "name", "data.csv"), *options)
        except Exception as error:
            return JSONResponse({"problem": explain(error)}, 400)
        return JSONResponse({"data": store.keep_upload(source)})

    async def download(request: Request) -> Response:
        query = parse_query(request.url.query)
        try:
            name = choose("table", first(query, "table"), downloads.TABLES)
            table = downloads.TABLES[name](Scene(_model_page(query, store), query, Visit()).fit)
        except Exception as error:
            return PlainTextResponse(explain(error), 400)
        headers = {"content-disposition": f'attachment; filename="{name}.csv"'}
        return Response(downloads.as_csv(table), headers=headers, media_type="text/csv")

    shiny = App(document, server, static_assets={"/static": Path(__file__).parent / "static"})
    routes = [Route("/upload", upload, methods=["POST"]), Route("/download", download), Mount("/", shiny)]
    return Starlette(routes=routes)


def _model_page(query: Query, store: Store) -> ModelPage:
    page = find_page(query, store)
    if not isinstance(page, ModelPage):
        raise OptionError("This page has no data. Upload the file again.")
    return page


def _serve(input: Inputs, session: Session, store: Store) -> None:
    visit, pins_changed = Visit(), reactive.value(0)

    @reactive.calc
    def scene() -> Scene | Tag:
        """Or the message that says why there is none."""
        text = input.settings()
        try:
            query = parse_query(text)
            return Scene(_model_page(query, store), query, visit)
        except Exception as error:
            return message(explain(error))

    @render.ui
    async def status() -> TagChild:
        found = scene()
        if not isinstance(found, Scene):
            return found
        used = [each.name for each in found.sliders.values()]
        used += [] if found.fit.spec.outcome.levels else [views.THRESHOLD.name]
        await session.send_custom_message("sliders", {"used": used})
        return views.status(found)

    @render.ui
    def results() -> TagChild:
        text, _ = input.settings(), pins_changed()

        def build() -> TagChild:
            query = parse_query(text)
            if isinstance(page := find_page(query, store), FormPage):
                return grid(page.panels(page.read(query)))
            return views.results(found) if isinstance(found := scene(), Scene) else None

        return attempt(build)

    @render.ui
    def rows() -> TagChild:
        text = input.table()
        return attempt(lambda: data_view.results(_model_page(parse_query(text), store).source, parse_query(text)))

    @reactive.effect
    @reactive.event(input.pin)
    def pin() -> None:
        if isinstance(found := scene(), Scene):
            pinned = visit.pinned | {found.fitted.call.python(): found.fitted}
            visit.pinned = dict(list(pinned.items())[-_MOST_PINS:])
            pins_changed.set(pins_changed() + 1)

    @reactive.effect
    @reactive.event(input.unpin)
    def unpin() -> None:
        visit.pinned = {}
        pins_changed.set(pins_changed() + 1)
