"""The explorer as a user meets it: started from the command line, and driven in the Chromium on PATH.

Without Playwright or Chromium these tests are skipped, unless the environment variable CI is set.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

import tram

CHROMIUM = shutil.which("chromium")
if not (CHROMIUM and find_spec("playwright") and find_spec("shiny")):
    if os.environ.get("CI"):
        pytest.fail("CI must have shiny, playwright and chromium.")
    pytest.skip("needs shiny, playwright and chromium", allow_module_level=True)

from playwright.sync_api import expect, sync_playwright  # noqa: E402

QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def address():
    command = [sys.executable, "-m", "tram.explorer", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=[f"--disable-{each}" for each in QUIET])


@pytest.fixture
def page(browser, address):
    """The home page. Each test also checks that no script fails and that no request leaves the explorer."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("websocket", lambda socket: requests.append(socket.url.replace("ws:", "http:")))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.goto(address)
    yield page
    page.close()
    assert not faults
    assert not [url for url in requests if not url.startswith((address, "data:"))]


def visit(page, *links):
    for link in links:
        page.get_by_role("link", name=link, exact=True).click()


def field(page, name):
    return page.locator(f'[name="{name}"]')


def tick(page, name, value):
    page.locator(f'[name="{name}"][value="{value}"]').click()


def view(page, name):
    page.get_by_role("radiogroup").get_by_text(name).click()


def fit_of_the_code(page, **names):
    exec(page.locator("pre.python").inner_text(), names)
    return names["fit"]


def upload(page, path):
    field(page, "file").set_input_files(path)


@pytest.mark.parametrize(
    ("links", "control"),
    [
        (["Unconditional"], "order"),
        (["Linear shift"], "order"),
        (["Stratified"], "order"),
        (["Fully conditional"], "order"),
        (["Counts"], "order"),
        (["Survival"], "order"),
        (["Shift and scale"], "order"),
        (["Shift and scale", "Crossing survival curves"], "order"),
        (["Log or not"], "df"),
        (["Your own data", "faithful"], "order"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else value,
)
def test_a_page_refits_shows_its_code_and_explains_a_bad_setting(page, links, control):
    visit(page, *links)
    llf, picture = page.locator("#llf"), page.locator("#results img").first
    before, drawn = llf.inner_text(), picture.get_attribute("src")
    field(page, control).fill("3")
    expect(page.locator("pre.python")).to_contain_text(f"{control}=3")
    assert llf.inner_text() != before and picture.get_attribute("src") != drawn
    assert llf.inner_text() == f"{fit_of_the_code(page).llf:.2f}"
    expect(page.locator("#results .problem")).to_have_count(0)
    field(page, control).fill("0")
    expect(page.locator("#status")).to_contain_text("must be a whole number from")
    expect(picture).to_have_count(0)
    page.get_by_role("button", name="reset").first.click()
    expect(llf).to_have_text(before)


def test_the_ordinal_page_takes_predictors_and_ignores_a_link_that_it_lacks(page, address):
    visit(page, "Ordinal")
    expect(page.locator("#llf")).to_have_text("-103.72")
    page.get_by_role("button", name="all").click()
    expect(page.locator("#llf")).to_have_text("-86.49")  # as R's ordinal::clm
    expect(page.locator("pre.python")).to_contain_text("temp + contact")
    assert fit_of_the_code(page).llf == pytest.approx(-86.49, abs=0.005)
    page.goto(f"{address}?page=ordinal&link=none")
    expect(page.locator("#llf")).to_have_text("-103.72")


def test_the_address_keeps_the_settings(page):
    visit(page, "Linear shift")
    page.get_by_role("button", name="none").click()
    expect(page.locator("#status")).to_have_text("Tick at least one predictor.")
    tick(page, "x", "rm")
    tick(page, "censored", "on")
    field(page, "link").select_option("logistic")
    view(page, "Summary")
    page.wait_for_url(re.compile("view=summary"))
    page.reload()
    expect(page.locator("#status")).to_contain_text('cmedv ~ rm, distribution="logistic"')
    expect(page.locator(".sentences")).to_contain_text("One unit more of rm multiplies the odds")


def test_a_slider_moves_the_prediction(page):
    visit(page, "Linear shift")
    view(page, "Predict")
    median = page.get_by_role("row", name="median").get_by_role("cell").first
    before = median.inner_text()
    expect(field(page, "at.b")).to_be_hidden()
    field(page, "at.rm").fill("8")
    expect(median).not_to_have_text(before)
    assert float(median.inner_text()) > float(before)


def test_a_pinned_fit_stays_for_comparison(page):
    visit(page, "Unconditional")
    view(page, "Compare")
    expect(page.get_by_role("row", name="on screen")).to_be_visible()
    page.get_by_role("button", name="Pin this fit").click()
    expect(page.get_by_role("row", name="pin 1")).to_be_visible()
    field(page, "order").fill("1")
    tick(page, "cv", "on")
    expect(page.get_by_role("row", name="on screen")).to_contain_text("order=1")
    expect(page.get_by_role("row", name="pin 1")).to_contain_text("2,088.3")
    expect(page.get_by_role("columnheader", name="log score")).to_be_visible()


def test_a_tick_reveals_the_data(page):
    visit(page, "Stratified")
    tick(page, "rows", "on")
    expect(page.locator("#rows")).to_contain_text("506 of 506 rows")
    field(page, "search").fill("Nahant")
    expect(page.locator("#rows")).to_contain_text("1 of 506 rows")
    expect(page.locator("#rows")).to_contain_text("mean rooms per dwelling")


def test_the_builders_code_runs(page):
    visit(page, "Code builder")
    field(page, "type").select_option("count")
    field(page, "response").fill("Days")
    field(page, "covariates").fill("")
    expect(page.locator("#results")).to_contain_text("at least one covariate")
    field(page, "covariates").fill("Sex\nLrn")
    expect(page.locator("pre.r")).to_contain_text("Days ~ Sex + Lrn")
    fit = fit_of_the_code(page, data=tram.datasets.load("quine"))
    assert fit.spec.family == "Cotram" and list(fit.params.index) == ["Sex[T.M]", "Lrn[T.SL]"]


def test_an_untidy_upload_gives_the_fit_of_the_clean_table(page, tmp_path, monkeypatch):
    name = "<img src=x onerror=alert(1)>"
    clean = tram.datasets.load("faithful").set_axis(["durée", name], axis=1)
    text = "Old Faithful;\n\n" + clean.to_csv(sep=";", decimal=",", index=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "geyser.csv").write_bytes(text.encode("cp1252"))
    visit(page, "Your own data")
    upload(page, "geyser.csv")
    expect(page.locator("#upload .message")).to_contain_text("not UTF-8")
    field(page, "encoding").select_option("cp1252")
    expect(page.locator(".warning")).to_contain_text("Skipped line 1")
    field(page, "family").select_option("Lm")
    tick(page, "x", name)
    expect(page.locator("pre.python")).to_contain_text(f'Lm("durée ~ `{name}`"')
    line = np.polyval(np.polyfit(clean[name], clean["durée"], 1), clean[name])
    llf = -len(clean) / 2 * (np.log(2 * np.pi * np.var(clean["durée"] - line)) + 1)
    expect(page.locator("#llf")).to_have_text(f"{llf:.2f}")
    with pytest.warns(tram.ModelWarning, match="Skipped line 1"):
        assert fit_of_the_code(page).llf == pytest.approx(llf)
    with page.expect_download() as download:
        visit(page, "Download the fitted table")
    np.testing.assert_allclose(pd.read_csv(download.value.path())["fitted_median"], line, rtol=1e-6)
    field(page, "formula").fill("durée ~ print(1)")
    expect(page.locator("#status")).to_contain_text("print(1) is not allowed here")


def test_a_parquet_upload_survives_a_visit_to_another_page(page, tmp_path):
    tram.datasets.load("wine").to_parquet(tmp_path / "wine.parquet")
    visit(page, "Your own data")
    upload(page, tmp_path / "wine.parquet")
    expect(page.locator("#llf")).to_be_visible()
    visit(page, "Home")
    page.wait_for_url(re.compile("page=home"))
    visit(page, "Your own data")
    field(page, "response").select_option("rating")
    field(page, "family").select_option("Polr")
    expect(page.locator("#llf")).to_have_text("-103.72")
