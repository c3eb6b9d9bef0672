"""The tables that a page offers as files."""

import csv

import numpy as np
import pandas as pd

from tram.explorer.views import coefficients
from tram.results import Results

_QUANTILES = {"fitted_q10": 0.1, "fitted_median": 0.5, "fitted_q90": 0.9}


def fitted_table(fit: Results) -> pd.DataFrame:
    """The fitted rows, with their linear predictor and three quantiles."""
    quantiles = fit.predict(type="quantile", prob=list(_QUANTILES.values()))
    fitted = pd.DataFrame(quantiles).set_axis(list(_QUANTILES), axis=1)
    fitted.insert(0, "fitted_lp", np.asarray(fit.predict()))
    return pd.concat([fit.model.frame.data, fitted], axis=1)


def coefficient_table(fit: Results) -> pd.DataFrame:
    return coefficients(fit, with_baseline=True).rename_axis("term").reset_index()


TABLES = {"fitted": fitted_table, "coefficients": coefficient_table}


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@＝＋－＠")) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value


def as_csv(table: pd.DataFrame) -> bytes:
    cells = pd.DataFrame(np.frompyfunc(_inert, 1, 1)(table.to_numpy(object)), columns=table.columns.map(_inert))
    # Quoted, since a spreadsheet that splits at semicolons or tabs would start a new cell inside the text.
    return cells.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).encode("utf-8-sig")
