"""The user's own data. The controls are made from its columns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import pandas as pd
from htmltools import Tag, TagChild, tags

from tram import datasets, plotting
from tram.errors import DataError, OptionError, listing
from tram.explorer import reading, views
from tram.explorer.calls import Call, added
from tram.explorer.cells import DECIMALS
from tram.explorer.controls import Choice, Group, Lines, Number, Settings, Text, plain
from tram.explorer.page import ModelPage, Page, Scene
from tram.explorer.pages import shared
from tram.explorer.pages.ordinal import latent_panels
from tram.explorer.panels import Panel, message, numbers, plot
from tram.explorer.sliders import MAX_LEVELS, is_quantity, is_usable, levels
from tram.explorer.sources import Source

_FAMILIES = {
    "BoxCox": "any shape, normal link (BoxCox)",
    "Colr": "any shape, odds ratios (Colr)",
    "Coxph": "proportional hazards (Coxph)",
    "Lehmann": "reverse-time hazards (Lehmann)",
    "Lm": "normal linear (Lm)",
    "Survreg": "parametric survival (Survreg)",
    "Polr": "ordered categories (Polr)",
    "Cotram": "counts (Cotram)",
}
_CONTINUOUS = ("family", "BoxCox", "Colr", "Coxph", "Lehmann", "Lm", "Survreg")
_SMOOTH = ("family", "BoxCox", "Colr", "Coxph", "Lehmann", "Cotram")
_DISTRIBUTIONS = plain(["weibull", "lognormal", "loglogistic", "exponential"])
_OPTIONS = {"dist": "dist", "link": "method", "count_link": "method", "order": "order"}


def _upload_form() -> Tag:
    def select(name: str, label: str, options: dict[str, str]) -> Tag:
        return tags.label(
            label, tags.select([tags.option(text, value=key) for key, text in options.items()], name=name)
        )

    return tags.form(
        tags.label(
            tags.b("A CSV or Parquet file"), tags.input(type="file", name="file", accept=".csv,.tsv,.txt,.parquet")
        ),
        select("encoding", "Encoding", reading.ENCODINGS),
        select("decimal", "Decimal mark", DECIMALS),
        tags.small(
            f"Up to {reading.SIZE_LIMIT}. Or try an example:",
            [[" ", tags.a(name, href=f"?page=own&data={name}")] for name in datasets.names()],
        ),
        tags.div(class_="message problem", role="alert", hidden=True),
        id="upload",
        data_limit=str(reading.MAX_BYTES),
        data_too_large=f"The file is too large: the limit is {reading.SIZE_LIMIT}. Use a sample, or fit it in Python.",
    )


EMPTY = Page(
    "own",
    "Your own data",
    "Your own data",
    equation="response | strata ~ shift | scale",
    text=[
        "Upload a table with a row of column names, or call tram.explore(data) on a frame. Then choose the response, "
        "the family and the terms. The table stays in this computer's memory, and is forgotten when the explorer "
        "stops.",
    ],
    preface=_upload_form(),
)


def _ordered(column: pd.Series, name: str, given: list[str]) -> str:
    found = list(levels(column).index)
    if len(found) > MAX_LEVELS:
        raise DataError(f"'{name}' has {len(found):,} values, too many for categories. Choose Colr, for odds ratios.")
    if given:
        if is_quantity(column):
            raise OptionError(f"'{name}' holds numbers, which have their own order. Empty the list of levels.")
        if sorted(given) != sorted(found):
            raise OptionError(f"The list of levels must have each of {listing(found, 20)} once, one a line.")
        spelled = ("'" + level.replace("\\", "\\\\").replace("'", "\\'") + "'" for level in given)
        return f"ordered({added([name])}, levels=c({', '.join(spelled)}))"
    if is_quantity(column):
        return f"ordered({added([name])})"
    if len(found) > 2 and not getattr(column.dtype, "ordered", False):
        raise DataError(f"The order of the levels of '{name}' is not guessed. List {listing(found, 20)}, lowest first.")
    return added([name])


def _chosen_formula(data: pd.DataFrame, settings: Settings) -> str:
    name, event = str(settings["response"]), settings.get("event")
    response = added([name])
    if settings["family"] == "Polr":
        response = _ordered(data[name], name, settings["levels"])
    elif event:
        response = f"Surv({response}, {added([event])})"
    stratum = settings["stratum"] if settings["stratum"] not in (name, event) else ""
    shift = [each for each in settings["x"] if each not in (name, event, stratum)]
    scale = [each for each in settings["scale"] if each not in (name, event)]
    left = f"{response} | {added([stratum])}" if stratum else response
    return f"{left} ~ {added(shift)}" + f" | {added(scale)}" * bool(scale)


def _calls(data: pd.DataFrame, settings: Settings) -> dict[str, Call]:
    options = {option: settings[name] for name, option in _OPTIONS.items() if settings.get(name) is not None}
    return {"fit": Call(settings["family"], settings["formula"] or _chosen_formula(data, settings), options)}


def _panels(scene: Scene) -> Iterator[Panel]:
    fit = scene.fit
    if fit.spec.outcome.levels:
        yield from latent_panels(scene)
    else:
        yield plot("The fit against the data", partial(plotting.marginal, fit), "Averaged over the rows.")
        if numeric := [name for name in scene.used if is_quantity(scene.data[name])]:
            against = None if fit.spec.recipe.strata is None and len(fit.spec.recipe.shift.names) > 1 else numeric[0]
            yield shared.quantile_bands("Quantiles over the data", fit, x=against)
        elif scene.used:
            yield shared.quantile_bands("Quantiles over the data", fit, x=scene.used[0])
        kind = "survivor" if views.is_survival(fit) else "density"
        yield shared.curves("The row that the sliders set", fit, scene.rows(), type=kind, labels=False)
        yield plot("Transformation h", partial(plotting.baseline, fit))
    if len(fit.params):
        yield numbers("Coefficients", lambda: views.headed(views.coefficients(fit)), "Summary puts them into words.")


def _groups(data: pd.DataFrame, usable: list[str]) -> list[Group]:
    quantities = [name for name in usable if is_quantity(data[name])]
    # A column that numbers the rows is an unlikely response.
    measured = [name for name in quantities if not data[name].is_monotonic_increasing and data[name].nunique() > 2]
    binary = [name for name in usable if data[name].nunique() == 2 and data[name].dtype.kind in "fiub"]
    none = {"": "(none)"}
    response = [
        Choice("response", "Response", (measured or quantities or usable)[0], plain(usable)),
        Choice("family", "Family", "BoxCox" if quantities else "Polr", _FAMILIES),
        Choice(
            "event", "Censoring", "", none | plain(binary), when=_CONTINUOUS, hint="1 if observed, 0 if right-censored."
        ),
        Choice("dist", "Distribution", "weibull", _DISTRIBUTIONS, when=("family", "Survreg")),
        Choice("link", "Link F", "logistic", shared.POLR_LINKS, when=("family", "Polr")),
        Lines("levels", "Levels of a text response, lowest first", "", when=("family", "Polr"), hint="One a line."),
        Choice("count_link", "Link F", "logit", shared.COUNT_LINKS, when=("family", "Cotram")),
        Number(
            "order", "Order M", None, 1, 30, whole=True, optional=True, placeholder="an adaptive spline", when=_SMOOTH
        ),
    ]
    terms = [
        shared.ticks("x", "Shift", usable, [], hint="The response is skipped if it is ticked."),
        Choice("stratum", "Strata", "", none | plain(usable)),
        shared.ticks("scale", "Scale", usable, []),
    ]
    formula = Text(
        "formula",
        "In place of the response and terms above",
        "",
        placeholder="y ~ log(x) + ns(z, 3)",
        hint="Columns, numbers and the formula functions. Put an unusual name in `backquotes`.",
    )
    return [Group("Model", response), Group("Terms", terms), Group("Formula", [formula])]


@lru_cache(maxsize=2)
def page(source: Source) -> Page:
    data = source.data
    usable = [name for name in data.columns if name and is_usable(data[name])]
    notes = list(source.notes)
    if unusable := [name for name in data.columns if name not in usable]:
        notes.append(f"Not offered, since they are constant, dates, or text of many kinds: {listing(unusable)}.")
    preface: list[TagChild] = [EMPTY.preface, [message(note, "warning") for note in notes]]
    if not usable:
        return replace(EMPTY, preface=[*preface, message("No column can serve as a response.")])
    return ModelPage(
        EMPTY.key,
        EMPTY.tab,
        source.title,
        text=[f"{len(data):,} rows and {data.shape[1]:,} columns. Choose the response, the family and the terms."],
        preface=preface,
        groups=_groups(data, usable),
        source=source,
        calls=partial(_calls, data),
        panels=_panels,
        covariates=usable,
        plots_follow_sliders=True,
    )
