"""Beyond a limit a request is refused; what users really bring stays below them."""

import numpy as np
import pandas as pd
import pytest

import tram
from tram import limits

WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 120))).add_prefix("x")
NAMES = list(WIDE.columns[1:])


@pytest.mark.parametrize(
    "terms",
    [
        pytest.param("(" * 5000 + "x1" + ")" * 5000, id="parentheses"),
        pytest.param("log(" * 5000 + "x1" + ")" * 5000, id="calls"),
        pytest.param("-" * 5000 + "x1", id="signs"),
        pytest.param("I(x1" + "^2" * 5000 + ")", id="powers"),
        pytest.param("x1" + ".abs()" * 5000, id="methods"),
        pytest.param("x1 + " * limits.FORMULA_CHARACTERS + "x1", id="length"),
        pytest.param(" * ".join(NAMES[:40]), id="products"),
        pytest.param(" + ".join(["."] * 5000), id="repeats"),
        pytest.param("I(x1 %in% c(" + "1:5000, " * 1000 + "))", id="vectors"),
        ".^99",
        "poly(x1, 1e6)",
        "bs(x1, df=1e9)",
        "cr(x1, df=1e9)",
        "ns(x1, knots=seq(-1, 1, by=0.001))",
        "cut(x1, 1e9)",
        "cut(x1, 1:1e12)",
        "poly(x1, 20):poly(x2, 20):poly(x3, 20)",
    ],
)
def test_a_formula_that_nests_or_expands_without_end_is_refused(terms):
    with pytest.raises(tram.LimitError):
        tram.Lm(f"x0 ~ {terms}", WIDE)


def test_a_long_formula_and_all_pairs_of_twenty_columns_are_accepted():
    assert tram.Lm("x0 ~ " + " + ".join(NAMES * 10), WIDE).exog_names == NAMES
    assert len(tram.Lm("x0 ~ .^2", WIDE.iloc[:, :21]).exog_names) == 20 + 190


@pytest.mark.parametrize("formula", ["y ~ id", "y | id ~ 1", "y ~ x | id", "y ~ factor(x)", "y ~ ."])
@pytest.mark.parametrize("n_rows", [100, 20_000])
def test_an_id_column_is_refused_by_name(formula, n_rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=n_rows), "x": rng.normal(size=n_rows)})
    with pytest.raises(tram.LimitError, match=r"'(id|factor\(x\))'.*ID"):
        tram.Colr(formula, data.assign(id=[f"p{row}" for row in range(n_rows)]))


@pytest.mark.parametrize("option", ["order", "df"])
def test_an_absurd_basis_is_refused(option):
    with pytest.raises(tram.LimitError, match=option):
        tram.Colr("x0 ~ x1", WIDE, **{option: 10**9})


def test_an_absurd_number_of_draws_is_refused():
    with pytest.raises(tram.LimitError):
        tram.Lm("x0 ~ x1", WIDE).fit().simulate(nsim=10**9)
