"""Other tables, scikit-learn, saved files, summaries and plots, each beside the plain way to do the same."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import statsmodels.formula.api as smf
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import tram
from benchmarks.common import TERMS, Timing, best_time, simulated
from tram import plotting
from tram.sklearn import TramRegressor

NUMBERS = [f"x{k}" for k in range(1, 9)]


def tables(n_rows: int) -> Iterator[Timing]:
    data = simulated(n_rows)

    def fit(table: object) -> float:
        return best_time(lambda: tram.BoxCox(f"cost ~ {TERMS}", table).fit())

    plain, enums = fit(data), {name: pl.Enum(data[name].cat.categories) for name in ("group", "site", "grade")}
    others = {
        "polars": pl.from_pandas(data).cast(enums),
        "pyarrow": pa.Table.from_pandas(data),
        "a dict": {name: column.array for name, column in data.items()},
    }
    for name, table in others.items():
        yield Timing(f"BoxCox from {name}", n_rows, fit(table), "from pandas", plain, 2)


def regressor(n_rows: int) -> Iterator[Timing]:
    data = simulated(n_rows)
    X, y = data[NUMBERS], data["cost"]
    ours, theirs = best_time(lambda: TramRegressor().fit(X, y)), best_time(lambda: LinearRegression().fit(X, y))
    yield Timing("TramRegressor.fit", n_rows, ours, "LinearRegression", theirs)
    model = TramRegressor().fit(X, y)
    direct = best_time(lambda: model.results_.predict(X, type="mean"))
    yield Timing("TramRegressor.predict", n_rows, best_time(lambda: model.predict(X)), "Results.predict", direct, 2)


def reports(n_rows: int) -> Iterator[Timing]:
    data = simulated(n_rows)
    res, ols = tram.BoxCox(f"cost ~ {TERMS}", data).fit(), smf.ols(f"y ~ {TERMS}", data).fit()
    ours, theirs = best_time(lambda: str(res.summary())), best_time(lambda: str(ols.summary()))
    yield Timing("summary as text", n_rows, ours, "statsmodels OLS", theirs, 1)
    with tempfile.TemporaryDirectory() as folder:
        path, other = Path(folder, "model.json"), Path(folder, "model.pickle")
        pickling = best_time(lambda: other.write_bytes(pickle.dumps(res)))
        yield Timing("save", n_rows, best_time(lambda: res.save(path)), "pickle", pickling)
        unpickling = best_time(lambda: pickle.loads(other.read_bytes()))
        yield Timing("load", n_rows, best_time(lambda: tram.load(path)), "pickle", unpickling)


def png_time(draw: Callable[[Axes], object]) -> float:
    def job() -> None:
        figure = Figure()
        draw(figure.subplots())
        figure.savefig(BytesIO(), format="png")

    return best_time(job)


def plots(n_rows: int) -> Iterator[Timing]:
    """The peer draws numbers that are already computed."""
    data = simulated(n_rows)
    res = tram.BoxCox(f"cost ~ {TERMS}", data).fit()
    rows, q = data.head(500), np.linspace(*res.spec.extent, 200)
    densities, lp, residuals = res.predict(rows, "density", q).T, res.predict(), np.sort(res.residuals("quantile"))
    jobs = {
        "500 densities": (lambda ax: res.plot(rows, "density", q, ax), lambda ax: ax.plot(densities, alpha=0.1)),
        "quantile bands": (lambda ax: plotting.quantile_bands(res, ax=ax), lambda ax: ax.scatter(lp, data["cost"])),
        "worm plot": (lambda ax: plotting.worm(res, ax=ax), lambda ax: ax.scatter(np.arange(n_rows), residuals)),
        "fit over the histogram": (lambda ax: plotting.marginal(res, ax=ax), lambda ax: ax.hist(data["cost"], 60)),
    }
    for name, (ours, bare) in jobs.items():
        yield Timing(f"{name}, to PNG", n_rows, png_time(ours), "bare matplotlib", png_time(bare), 3)


def run() -> Iterator[Timing]:
    for n_rows in (1_000, 100_000):
        for suite in (tables, regressor, reports, plots):
            yield from suite(n_rows)
