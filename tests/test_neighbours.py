import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from statsmodels.formula.api import ols
from statsmodels.iolib.summary2 import summary_col

import tram
from tram.formula.tables import as_frame

GRADES, DOSES = ["low", "mid", "high"], ["none", "half", "full"]  # neither in alphabetical order
FORMULA = "grade ~ x + dose + site + flag + n"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical.from_codes(np.digitize(x + rng.logistic(size=200), [-1, 1]), GRADES, ordered=True),
            "dose": pd.Categorical.from_codes(rng.integers(3, size=200), DOSES, ordered=True),
            "site": ["z", "a", "m", "a"] * 50,
            "flag": pd.array(rng.random(200) < 0.5, "boolean"),
            "n": pd.array(rng.integers(9, size=200), "Int64"),
            "w": rng.integers(1, 4, size=200),
            "x": x,
        }
    )
    for row, name in enumerate(["dose", "site", "flag", "n", "x"], 10):
        frame.loc[row, name] = None
    return frame


def as_polars(frame):
    kinds = {"grade": pl.Enum(GRADES), "dose": pl.Enum(DOSES), "site": pl.Categorical}
    return pl.from_pandas(frame).with_columns(pl.col(name).cast(pl.String).cast(kind) for name, kind in kinds.items())


def as_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


TABLES = {
    "polars": as_polars,
    "arrow": as_arrow,
    "arrow batch": lambda frame: as_arrow(frame).to_batches()[0],
    "arrow in pandas": lambda frame: as_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "dict": lambda frame: {name: column.array for name, column in frame.items()},
    "dict of polars": lambda frame: as_polars(frame).to_dict(),
    "dict of arrow": lambda frame: dict(zip(frame, as_arrow(frame).columns)),
}


@pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)
def test_every_table_fits_and_predicts_as_pandas(data, convert):
    expected, table = tram.Polr(FORMULA, data, weights="w").fit(), convert(data)
    res = tram.Polr(FORMULA, table, weights=table["w"]).fit()
    assert list(res.baseline_params.index) == ["low|mid", "mid|high"] and res.nobs == 195
    assert list(res.params.index[1:5]) == ["dose[T.half]", "dose[T.full]", "site[T.m]", "site[T.z]"]
    pd.testing.assert_series_equal(res.params, expected.params)
    new = data.head(20)
    pd.testing.assert_series_equal(expected.predict(convert(new), "density"), expected.predict(new, "density"))


def test_polars_needs_no_pyarrow():
    code = (
        "import sys; sys.modules['pyarrow'] = None\n"
        "import polars as pl, tram\n"
        "y = pl.Series(list('zzaazmma'), dtype=pl.Enum(list('zma')))\n"
        "res = tram.Polr('y ~ g', pl.DataFrame({'y': y, 'g': list('uvuvuvuv')})).fit()\n"
        "assert list(res.baseline_params.index) == ['z|m', 'm|a']"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_other_polars_types_keep_their_values():
    noon = datetime.datetime(2020, 1, 1, 12)
    table = pl.DataFrame({"d": [Decimal("1.5")], "list": [[1, 2]], "record": [{"a": 1}], "t": [noon]})
    row = as_frame(table.with_columns(pl.col("t").dt.replace_time_zone("Asia/Tokyo"))).iloc[0]
    assert (row["d"], row["list"], row["record"], row["t"].hour) == (1.5, [1, 2], {"a": 1}, 12)


def test_a_dict_of_numbers_is_one_row_and_numbers_beside_columns_repeat():
    assert as_frame({"a": 1, "b": "text"}).shape == (1, 2)
    assert as_frame({"a": [1, 2], "b": "text"})["b"].tolist() == ["text", "text"]


@pytest.mark.parametrize(
    "given, message",
    [
        ({"y": [1, 2, 3], "x": [1, 2]}, "equally long"),
        ({"y": np.ones((3, 2))}, "flat"),
        (pl.LazyFrame({"y": [1]}), r"collect\(\)"),
        (pa.array([1, 2]), "must be a data frame"),
        (np.ones((3, 2)), "not ndarray"),
    ],
)
def test_what_is_no_table_is_refused(given, message):
    with pytest.raises(tram.DataError, match=message):
        tram.Lm("y ~ x", given)


def test_summary_col_sets_our_results_beside_least_squares():
    boston = tram.datasets.load("boston")
    theirs, ours = ols("cmedv ~ rm", boston).fit(), tram.Lm("cmedv ~ rm", boston).fit()
    table = summary_col([theirs, ours.as_lm(), ours], model_names=["ols", "lm", "tram"], stars=True).tables[0]
    for row in ("Intercept", "rm", "R-squared", "R-squared Adj."):
        assert table.loc[row, "lm"] == table.loc[row, "ols"]
    assert_allclose(float(table.loc["rm", "tram"].rstrip("*")), theirs.params["rm"] / theirs.resid.std(ddof=0), 1e-4)


def test_summary_col_takes_a_model_without_coefficients():
    boston = tram.datasets.load("boston")
    empty, full = (tram.Lm(formula, boston).fit() for formula in ("cmedv ~ 1", "cmedv ~ rm"))
    table = summary_col([empty, full], stars=True, info_dict={"N": lambda res: res.nobs}).tables[0]
    assert table.loc["rm"].tolist() == ["", f"{full.params['rm']:.4f}***"]
