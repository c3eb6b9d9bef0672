"""How often 95 % intervals of predictions cover the truth: ``python -m studies.prediction_coverage``.

No true baseline lies in the span of the default spline, so the figures include its bias.
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

import tram

Hits = Iterator[tuple[str, bool]]
TIMES = np.linspace(0.25, 1.5, 26)
PATIENT = pd.DataFrame({"treated": [1], "x": [0.5]})


def covers(table: pd.DataFrame, truth: object) -> bool:
    return bool(((table["lower"] <= truth) & (truth <= table["upper"])).all())


def survival(rng: np.random.Generator, n_rows: int) -> Hits:
    """Gompertz proportional hazards, with about a third of the rows censored."""

    def risk(treated: object, x: object) -> np.ndarray:
        return 0.5 * np.exp(-0.5 * np.asarray(treated) + 0.5 * np.asarray(x))

    def survivor(t: object, rate: np.ndarray) -> np.ndarray:
        return np.exp(-rate * np.expm1(t))

    def restricted_mean(rate: np.ndarray) -> np.ndarray:
        return np.exp(rate) * (special.exp1(rate) - special.exp1(rate * np.exp(1.5)))

    treated, x = np.arange(n_rows) % 2, rng.normal(size=n_rows)
    time, end = np.log1p(rng.exponential(size=n_rows) / risk(treated, x)), rng.uniform(0, 3.5, n_rows)
    data = pd.DataFrame({"treated": treated, "x": x, "time": np.minimum(time, end), "event": time < end})
    res, rate, arms = tram.Coxph("Surv(time, event) ~ treated + x", data).fit(), risk(1, 0.5), {"treated": [0, 1]}

    def predicted(type: str, **at: float) -> pd.DataFrame:
        return res.get_prediction(PATIENT, type=type, **at).summary_frame()

    for prob in (0.1, 0.5, 0.9):
        yield f"Coxph: {prob} quantile", covers(predicted("quantile", prob=prob), np.log1p(-np.log1p(-prob) / rate))
    yield "Coxph: survivor", covers(predicted("survivor", q=1), survivor(1, rate))
    yield "Coxph: hazard", covers(predicted("hazard", q=1), rate * np.e)
    yield "Coxph: restricted mean", covers(predicted("rmst", q=1.5), restricted_mean(rate))
    yield "Coxph: simultaneous band", covers(res.confband(PATIENT, "survivor", TIMES), survivor(TIMES, rate))
    before, after = risk(0, x), risk(1, x)
    truth = np.mean(survivor(1, after) - survivor(1, before))
    yield "Coxph: difference in survival", covers(res.contrast(arms, "survivor", q=1), truth)
    truth = restricted_mean(after).mean() / restricted_mean(before).mean()
    yield "Coxph: ratio of restricted means", covers(res.contrast(arms, "rmst", q=1.5, ratio=True), truth)
    stratified = tram.Coxph("Surv(time, event) | treated ~ x", data).fit()
    yield (
        "Coxph, strata: hazard ratio at a time",
        covers(stratified.contrast(arms, "hazard", q=1, ratio=True), np.exp(-0.5)),
    )


def skewed(rng: np.random.Generator, n_rows: int) -> Hits:
    """``y = z + exp(z)`` for a normal z, and the counts that come of rounding ``3 exp(z)`` down."""
    x = rng.normal(size=n_rows)
    z = 0.5 * x + 0.6 * rng.normal(size=n_rows)
    data = pd.DataFrame({"x": x, "y": z + np.exp(z), "count": np.floor(3 * np.exp(z))})
    res = tram.BoxCox("y ~ x", data).fit()
    yield "BoxCox: mean", covers(res.get_prediction(PATIENT, "mean").summary_frame(), 0.25 + np.exp(0.25 + 0.18))
    yield (
        "BoxCox: median",
        covers(res.get_prediction(PATIENT, "quantile", prob=0.5).summary_frame(), 0.25 + np.exp(0.25)),
    )
    table = tram.Cotram("count ~ x", data, method="probit").fit().get_prediction(PATIENT, "quantile", prob=0.9)
    yield "Cotram: 0.9 quantile", covers(table.summary_frame(), np.floor(3 * np.exp(0.25 + 0.6 * special.ndtri(0.9))))


def coverage(n_rows: int, n_sets: int) -> pd.Series:
    rng = np.random.default_rng(n_rows)
    with warnings.catch_warnings(action="ignore", category=tram.ModelWarning):
        hits = [dict([*survival(rng, n_rows), *skewed(rng, n_rows)]) for _ in range(n_sets)]
    return 100 * pd.DataFrame(hits).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=1_000)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 40])
    options = parser.parse_args()
    print(pd.DataFrame({f"{n} rows": coverage(n, options.sets) for n in options.rows}).round(1).to_string())
