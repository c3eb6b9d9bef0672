"""The pages' models, messages and code, without a browser."""

import csv
import html
import io
import re
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("shiny")

from htmltools import TagList

import tram
from tram.explorer import data_view, downloads, frame, views
from tram.explorer.calls import Call
from tram.explorer.controls import parse_query
from tram.explorer.page import ModelPage, Scene, Visit
from tram.explorer.pages import PAGES, boston, builder, find_page
from tram.explorer.sentences import sentences
from tram.explorer.sources import Store, example, from_frame

MODEL_PAGES = [key for key, page in PAGES.items() if isinstance(page, ModelPage)]
ODD_NAMES = ["<img src=x onerror=alert(1)>", "=cmd|' /C calc'!A0", '"); import os #', "a`b\\", "$x^{$", "if"]


def query_of(**settings):
    return parse_query(urlencode(settings, doseq=True))


def scene(page, data=None, **settings):
    store = Store()
    query = query_of(page=page, data=store.keep(from_frame(data)) if data is not None else "", **settings)
    return Scene(find_page(query, store), query, Visit())


def rendered(shown):
    return str(TagList(views.status(shown), views.results(shown)))


def problems(shown):
    return [html.unescape(text) for text in re.findall(r'class="message problem"[^>]*>([^<]*)', rendered(shown))]


def run(code, **names):
    exec(code, names)
    return names["fit"]


@pytest.fixture(scope="module")
def odd():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 6)), columns=ODD_NAMES)
    return data.assign(level=np.resize(["<script>alert(1)</script>", "@SUM(1)", "it's \\ $a^{$"], 60))


@pytest.mark.parametrize("page", MODEL_PAGES)
def test_a_page_draws_all_its_plots_and_its_code_gives_its_fit(page):
    shown = scene(page)
    assert not problems(shown)
    assert shown.fit.converged and run(shown.code).llf == shown.fit.llf


@pytest.mark.parametrize("view", ["summary", "predict", "check", "compare"])
@pytest.mark.parametrize(("page", "settings"), [("ordinal", {"x": "temp"}), ("counts", {"pairs": 1}), ("crossing", {})])
def test_the_shared_views_suit_each_kind_of_response(page, settings, view):
    assert not problems(scene(page, view=view, **settings))


def test_the_pages_reproduce_the_fits_of_r():
    # From R's tram 1.4-1 and mlt 1.8-0, whose coefficients on the linear page have the other sign.
    assert scene("unconditional").fit.llf == pytest.approx(-1035.2, abs=0.05)
    assert scene("ordinal").fit.llf == pytest.approx(-103.72, abs=0.005)
    linear = scene("linear", x=boston.PREDICTORS, censored="").fit
    assert linear.llf == pytest.approx(-1355.4, abs=0.05)
    assert_allclose(linear.params[["nox", "rm"]], [-4.772, 0.475], atol=2e-3)
    conditional = scene("conditional", x=boston.PREDICTORS, censored="").fit
    assert len(conditional.baseline_params) == 98 and conditional.llf >= -1242.2  # R stops short of the maximum


@pytest.mark.parametrize("page", ["linear", "stratified", "conditional"])
def test_the_boston_pages_model_the_cap_and_agree_that_rooms_raise_values(page):
    shown = scene(page)
    small, large = shown.fit.predict(shown.rows(rm=[5.5, 7.5]), type="quantile", prob=[0.5])[0.5]
    assert shown.fit.estimate.n_censored == 16 and "b" not in shown.used and small < large


def test_the_crossing_curves_cross():
    shown = scene("crossing")
    curves = shown.fit.predict(shown.rows(menostat=["Pre", "Post"]), type="survivor", q=[400, 2000])
    assert list(np.sign(curves.iloc[0] - curves.iloc[1])) == [-1, 1]


def test_the_births_are_a_daily_series_with_the_published_total():
    births = tram.datasets.load("births")
    assert pd.DatetimeIndex(births["date"]).equals(pd.date_range("1994-01-01", "2003-12-31"))
    assert births.loc[births["year"] == "2000", "births"].sum() == 4_058_814  # National Vital Statistics Reports 50(5)


@pytest.mark.parametrize(
    ("page", "settings", "message"),
    [
        *[("linear", {"order": bad}, "whole number from 1 to 30") for bad in ("0", "2.5", "", "nan", "1e9", "x")],
        ("linear", {"link": "cauchy"}, "Link F must be one of"),
        ("linear", {"x": ""}, "Tick at least one predictor"),
        ("linear", {"x": "medv"}, "must be one of"),
        ("linear", {"censored": "1"}, "ticked or not"),
        ("unconditional", {"low": 120}, "must start below its end"),
        ("unconditional", {"upper": "number", "most": 90}, "must lie within the bounds"),
        ("survival", {"family": "__class__"}, "Family must be one of"),
    ],
)
def test_a_bad_setting_is_refused_in_plain_words(page, settings, message):
    with pytest.raises(ValueError, match=message):
        scene(page, **settings)


def test_sliders_set_the_row_and_stay_within_the_data():
    row = scene("linear", view="predict", **{"at.rm": 7, "at.chas": "1"}).rows()
    assert (row.loc[0, "rm"], row.loc[0, "chas"], row.loc[0, "tax"]) == (7, "1", 330)
    with pytest.raises(ValueError, match=r"rm must be a number from 3\.57 to 8\.78"):
        scene("linear", view="predict", **{"at.rm": 70}).rows()


@pytest.mark.parametrize(
    "term",
    [
        "__import__('os')",
        "print(eruptions)",
        "eruptions.abs()",
        "np.load('x')",
        "eruptions[0]",
        "I(Q('np.e') * eruptions)",
    ],
)
def test_a_formula_may_use_only_columns_and_the_listed_functions(term):
    with pytest.raises(tram.FormulaError, match=r"not allowed|no column"):
        scene("own", example("faithful").data, formula=f"waiting ~ {term}")


def test_a_formula_with_a_huge_design_is_refused_before_it_is_built():
    with pytest.raises(tram.LimitError, match="300 columns"):
        scene("own", example("boston").data, formula="cmedv ~ factor(tract):town")
    with pytest.raises(tram.LimitError, match="186 parameters"):
        scene("own", example("boston").data, formula="cmedv | rm + nox + dis + age + tax ~ 1", order=30)


def test_columns_of_any_type_are_terms_or_are_set_aside():
    rng = np.random.default_rng(0)
    terms = {
        "flag": pd.array([True, False, None, True, False] * 8),
        "whole": pd.array(rng.integers(9, size=40), "Int64"),
        "tiny": rng.random(40) * 1e-7,
        ".": rng.random(40),
    }
    others = {"day": pd.date_range("2020", periods=4).repeat(10).date, "lists": [[1]] * 40, "same": 1}
    data = pd.DataFrame({"y": rng.normal(size=40), **terms, **others}).set_axis([0] * 40)
    shown = scene("own", data, x=list(terms), view="predict")
    assert list(shown.page.covariates) == ["y", *terms] and len(shown.fit.params) == 4 and not problems(shown)


@pytest.mark.parametrize("view", views.VIEW.options)
def test_odd_names_and_levels_stay_text_in_the_page_and_its_code(odd, view):
    shown = scene("own", odd, response=ODD_NAMES[0], x=list(odd), view=view)
    rows = data_view.results(shown.page.source, query_of(rows="on"))
    page = rendered(shown) + str(TagList(frame.document(shown.page, shown.query), rows))
    # Inside an attribute's quotes they are text as they stand.
    assert not re.search(r"<img src=x|<script>alert", re.sub(r'="[^"]*"', "", page))
    assert 'class="message problem" role="alert">' not in page
    assert len(shown.fit.params) == 7 and run(shown.code, data=odd).llf == shown.fit.llf


def test_text_levels_take_the_order_that_is_listed(odd):
    levels = list(odd["level"].unique())[::-1]
    with pytest.raises(tram.DataError, match="not guessed"):
        scene("own", odd, response="level", family="Polr")
    shown = scene("own", odd, response="level", family="Polr", levels="\n".join(levels))
    assert list(shown.fit.spec.outcome.levels) == levels and not problems(shown)


def test_no_cell_of_a_download_starts_like_a_spreadsheet_formula(odd):
    fit = scene("own", odd, response="if", x=list(odd)).fit
    for make in downloads.TABLES.values():
        rows = csv.reader(io.StringIO(downloads.as_csv(make(fit)).decode("utf-8-sig")), quoting=csv.QUOTE_NONNUMERIC)
        texts = [cell for row in rows for cell in row if isinstance(cell, str)]
        assert any("=cmd" in text for text in texts) and not any(text.startswith(tuple("=+-@")) for text in texts)


def test_the_fitted_medians_of_a_linear_model_are_those_of_least_squares():
    data = example("faithful").data
    table = downloads.fitted_table(scene("own", data, response="waiting", family="Lm", x="eruptions").fit)
    line = np.polyfit(data["eruptions"], data["waiting"], 1)
    assert_allclose(table["fitted_median"], np.polyval(line, data["eruptions"]), rtol=1e-6)


def test_sentences_read_each_link_and_skip_what_cannot_be_read_alone():
    # R's ordinal::clm has 2.503 for tempwarm.
    said = sentences(scene("ordinal", x=["temp", "contact"]).fit)[0]
    assert said.startswith("temp = warm, against the reference level, multiplies the odds that rating is above")
    assert f"by {np.exp(2.503):.3g} (95% interval" in said
    for link, words in (("probit", "standard deviations"), ("cloglog", "cumulative hazard"), ("loglog", "the power")):
        assert words in sentences(scene("ordinal", x="temp", link=link).fit)[0]
    fit = Call("BoxCox", "cmedv ~ rm * chas + nox + I(nox^2) + dis + crim | crim").fit(example("boston").data)
    assert [sentence.split()[4] for sentence in sentences(fit)] == ["dis"]


def test_the_data_table_searches_sorts_and_pages():
    text = str(TagList(data_view.results(example("boston"), query_of(rows="on", search="nahant"))))
    assert "Page 1 of 1: 1 of 506 rows" in text
    query = query_of(rows="on", sort="waiting", descending="on", sheet=99)
    text = str(TagList(data_view.results(example("faithful"), query)))
    assert "Page 28 of 28" in text and re.findall(r"<td>(\d+)</td>\s*</tr>", text)[:2] == ["45", "43"]


def programs(**settings):
    return builder.programs(builder.PAGE.read(query_of(**settings)))


@pytest.mark.parametrize(
    "settings",
    [
        *[
            {"family": family, "structure": kind}
            for family in ("Lm", "Colr")
            for kind in ("shift", "strata", "interacting")
        ],
        {"family": "BoxCox", "lower": "infinite", "upper": "infinite"},
        {"type": "ordered", "response": "grade", "ordered_structure": "strata", "ordered_link": "probit"},
        {"type": "count", "response": "count"},
    ],
)
def test_the_builders_python_runs(settings):
    rng = np.random.default_rng(1)
    y = rng.uniform(1, 100, 200)
    data = pd.DataFrame({"y": y, "x1": rng.integers(2, size=200), "x2": rng.normal(size=200)})
    fit = run(programs(**settings)[0], data=data.assign(grade=pd.qcut(y, 3, list("abc")), count=y // 10))
    kind = settings.get("structure", settings.get("ordered_structure", "shift"))
    assert fit.converged and len(fit.params) == {"shift": 2, "strata": 1, "interacting": 0}[kind]


def test_the_builder_quotes_names_for_both_languages(odd):
    python, r = programs(response="if", covariates="\n".join(ODD_NAMES[:5]))
    assert len(run(python, data=odd).params) == 5
    assert "`if` ~ `<img src=x onerror=alert(1)>` + " in r and r" + `a\`b\\` + " in r


def test_the_builders_r_has_the_same_options():
    r = programs(family="Colr", structure="strata", stratum="x2", upper="infinite")[1]
    assert "Colr(\n  y | 0 + x2 ~ x1,\n  data = data, order = 6, support = c(1, 100), bounds = c(0, Inf)\n)" in r


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": ""}, "at least one covariate"),
        ({"covariates": "y"}, "name of their own"),
        ({"covariates": "x", "structure": "strata"}, "two covariates"),
        ({"structure": "strata", "stratum": "z"}, "one of the covariates"),
        ({"response": "a\nb"}, "cannot name a column"),
    ],
)
def test_the_builder_refuses_a_form_that_gives_no_model(settings, message):
    with pytest.raises(ValueError, match=message):
        programs(**settings)
