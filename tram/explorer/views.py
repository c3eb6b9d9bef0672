"""The views that every model page shares: its coefficients, predictions, diagnostics and pinned fits."""

from collections.abc import Iterator
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from htmltools import Tag, tags

import tram
from tram import plotting
from tram.explorer.controls import Number, Switch, Tabs
from tram.explorer.page import Scene
from tram.explorer.panels import Panel, code, grid, message, numbers, plot, shown
from tram.explorer.sentences import sentences
from tram.results import Results

_LABELS = {"plots": "Plots", "summary": "Summary", "predict": "Predict", "check": "Diagnostics", "compare": "Compare"}
VIEW = Tabs("view", "View", "plots", _LABELS)
THRESHOLD = Number("above", "Threshold to exceed", None, optional=True, placeholder="the overall median")
CROSS_VALIDATE = Switch("cv", "Add the 5-fold cross-validated log score", False)

_HEADINGS = {"n_params": "parameters", "llf": "log-likelihood", "aic": "AIC", "bic": "BIC", "pvalue": "p-value"}
_INTERVAL = {"lower": "95% from", "upper": "to"}
_MOST_COLUMNS = 40


def headed(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=_HEADINGS | _INTERVAL)


def is_survival(fit: Results) -> bool:
    return fit.spec.baseline.times or fit.spec.family == "Survreg"


def status(scene: Scene) -> Tag:
    fit = scene.fit
    levels = fit.spec.outcome.levels
    low, high = (levels[0], levels[-1]) if levels else map(shown, fit.spec.extent)
    estimate = fit.estimate
    facts = [
        f"{fit.nobs:,} rows" + f" ({estimate.n_censored:,} censored)" * bool(estimate.n_censored),
        *[f"{estimate.n_missing:,} incomplete rows dropped"] * bool(estimate.n_missing),
        f"{fit.spec.response_name} from {low} to {high}",
        f"{fit.n_params} parameters",
    ]
    return tags.div(
        tags.p(
            tags.b("Fitted" if fit.converged else "Not converged"),
            f" · {' · '.join(facts)} · log-likelihood ",
            tags.b(f"{fit.llf:.2f}", id="llf"),
            f" · AIC {fit.aic:.1f}",
        ),
        tags.p(tags.code(scene.fitted.call.label)),
        [message(text, "warning") for text in scene.fitted.warnings],
        class_="status" + " doubtful" * (not fit.converged),
    )


def results(scene: Scene) -> list[Tag]:
    views = {"plots": scene.page.panels, "summary": _summary, "predict": _predict, "check": _check, "compare": _compare}
    panels = views[VIEW.value(scene.query)](scene)
    return [grid([*panels, code("Python for this model", scene.code)]), _download_links(scene)]


def _download_links(scene: Scene) -> Tag:
    def link(table: str, text: str) -> Tag:
        query = urlencode({**scene.query, "table": [table]}, doseq=True)
        return tags.a(text, href=f"download?{query}", download=f"{table}.csv", class_="button")

    links = link("fitted", "Download the fitted table"), link("coefficients", "Download the coefficients")
    return tags.p(*links, class_="downloads")


def coefficients(fit: Results, with_baseline: bool = False) -> pd.DataFrame:
    limits = fit.conf_int().set_axis(["lower", "upper"], axis=1)
    table = pd.DataFrame({"coefficient": fit.params, "std. error": fit.bse, **limits, "pvalue": fit.pvalues})
    return pd.concat([table, fit.baseline_params.to_frame("coefficient")]) if with_baseline else table


def baseline_table(fit: Results) -> pd.DataFrame:
    """One row for each column of the strata."""
    strata = fit.spec.recipe.strata
    rows = strata.design.names if strata else ["h"]
    values = fit.baseline_params.to_numpy().reshape(len(rows), -1)
    return pd.DataFrame(values, rows, fit.basis.names)


def _summary(scene: Scene) -> Iterator[Panel]:
    fit = scene.fit
    if len(fit.params):
        notes = " ".join(fit.summary().notes)
        yield numbers(f"Coefficients: {fit.spec.title.lower()}", lambda: headed(coefficients(fit)), notes)
        yield Panel(
            "In words",
            lambda: tags.ul([tags.li(sentence) for sentence in sentences(fit)], class_="sentences"),
            "Each holds the other terms fixed. A variable that is in several terms has no one effect, and no sentence.",
            wide=True,
        )
        height = min(1 + 0.22 * len(fit.params), 14)
        yield plot("Effects, with 95% intervals", lambda ax: plotting.forest(fit, ax=ax), height=height)
    caption = f"{fit.basis.description}." + f" The first {_MOST_COLUMNS} are shown." * (fit.basis.size > _MOST_COLUMNS)
    yield numbers("Baseline coefficients", lambda: baseline_table(fit).iloc[:, :_MOST_COLUMNS], caption)


def _predict(scene: Scene) -> Iterator[Panel]:
    fit, row = scene.fit, scene.rows()
    above = THRESHOLD.value(scene.query)
    mass = "Probabilities" if fit.spec.outcome.discrete else "Density"
    title, kind = ("Survivor function", "survivor") if is_survival(fit) else ("Distribution function", "distribution")
    yield plot(mass, lambda ax: plotting.curves(fit, row, type="density", labels=False, ax=ax))
    yield plot(
        f"{title}, with a 95% pointwise band",
        lambda ax: plotting.curves(fit, row, type=kind, band="pointwise", labels=False, ax=ax),
    )
    notes = ["Values beyond the last observed time rest on the model's form alone."] * is_survival(fit)
    if not scene.page.source.seeds:
        notes += [f"{name} is held at {row[name].iloc[0]}." for name in scene.used if name not in scene.sliders]
    yield numbers("The predicted distribution", lambda: headed(_prediction_table(fit, row, above)), " ".join(notes))


def _prediction_table(fit: Results, row: pd.DataFrame, above: float | None) -> pd.DataFrame:
    name, levels = fit.spec.response_name, fit.spec.outcome.levels
    asked: list[tuple[list[str], dict]]
    if levels:
        asked = [([f"P({name} = {level})" for level in levels], {"type": "density", "q": list(levels)})]
    else:
        if above is None:
            response = fit.model.frame.observed.response
            above = float(np.median(np.where(response.upper < np.inf, response.upper, response.lower)))
        asked = [
            *[(["mean"], {"type": "mean"})] * (not is_survival(fit)),
            (["10% quantile", "median", "90% quantile"], {"type": "quantile", "prob": [0.1, 0.5, 0.9]}),
            ([f"P({name} > {shown(above)})"], {"type": "survivor", "q": [above]}),
        ]
    parts = [fit.get_prediction(row, **options).summary_frame().set_axis(labels) for labels, options in asked]
    return pd.concat(parts)[["estimate", "lower", "upper"]]


def _check(scene: Scene) -> Iterator[Panel]:
    fit = scene.fit
    yield plot("The fit against the data", lambda ax: plotting.marginal(fit, ax=ax), "Averaged over the rows.")
    yield plot("QQ plot", lambda ax: plotting.qq(fit, ax=ax), "Quantile residuals are normal if the model is right.")
    yield plot("PIT histogram", lambda ax: plotting.pit(fit, ax=ax), "It is flat if the model is right.")
    yield plot("Worm plot", lambda ax: plotting.worm(fit, ax=ax), "The QQ plot without its diagonal.")
    if fit.spec.recipe.shift.names:
        yield numbers(
            "Is each effect the same at every value of the response?",
            lambda: headed(fit.proportionality_test()),
            "A small p-value says that one shift does not describe the term. Try it as a stratum or a scale term.",
        )


def _compare(scene: Scene) -> Iterator[Panel]:
    pinned = scene.visit.pinned
    fits = {f"pin {number}": each for number, each in enumerate(pinned.values(), 1)} | {"on screen": scene.fitted}
    folds = 5 if CROSS_VALIDATE.value(scene.query) else None

    def table() -> pd.DataFrame:
        found = tram.compare(*(each.results for each in fits.values()), cv=folds).set_axis(list(fits))
        models = [each.call.label for each in fits.values()]
        return headed(found).rename(columns={"cv_logscore": "log score"}).assign(model=models)

    advice = (
        "A lower AIC, BIC or log score is better."
        if pinned
        else "Pin this fit, change a control, and compare the two here."
    )
    yield numbers("Pinned fits", table, advice)
