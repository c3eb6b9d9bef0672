"""Coverage of a coefficient's 95 % interval on responses of many shapes, with the spline and with R's default.

python -m studies.baseline_coverage [data sets] [rows]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special

import tram

NOISE = {"BoxCox": lambda rng, n: rng.normal(size=n), "Colr": lambda rng, n: rng.logistic(size=n)}


def warped(warp, family="BoxCox", effect=1.0, covariate=lambda rng, n: rng.normal(size=n)):
    def draw(rng, n):
        x = covariate(rng, n)
        return pd.DataFrame({"x": x, "y": warp(effect * x + NOISE[family](rng, n))})

    return family, "y ~ x", effect * (-1 if family == "Colr" else 1), draw


def survival(time_of_hazard, seen=0.7):
    def draw(rng, n):
        x = rng.normal(size=n)
        time = time_of_hazard(rng.exponential(size=n) * np.exp(-x))
        end = np.quantile(time, rng.uniform(size=n) ** (1 / seen - 1))
        return pd.DataFrame({"x": x, "y": np.minimum(time, end), "event": time <= end})

    return "Coxph", "Surv(y, event) ~ x", 1.0, draw


def counts(count_of_score):
    def draw(rng, n):
        x = rng.normal(size=n)
        return pd.DataFrame({"x": x, "y": np.floor(count_of_score(x + rng.logistic(size=n)))})

    return "Cotram", "y ~ x", 1.0, draw


SHAPES = {
    "normal": warped(lambda z: z),
    "very skewed": warped(lambda z: np.exp(2 * z)),
    "left-skewed": warped(lambda z: 100 - np.exp(-z)),
    "heavy tails": warped(lambda z: np.sinh(1.5 * z)),
    "Cauchy tails": warped(lambda z: np.tan(np.pi * (special.ndtr(z / 1.42) - 0.5))),
    "cubic": warped(lambda z: z**3 + 0.1 * z),
    "uniform": warped(lambda z: special.ndtr(z / 1.42)),
    "piled at both ends": warped(lambda z: special.expit(3 * z)),
    "two modes": warped(lambda z: z + 2 * np.tanh(2 * z)),
    "three modes": warped(lambda z: z + 2 * np.tanh(3 * z - 3) + 2 * np.tanh(3 * z + 3)),
    "shifted log-normal": warped(lambda z: 1000 + np.exp(1.5 * z)),
    "two far groups": warped(lambda z: z, effect=5.0, covariate=lambda rng, n: rng.integers(2, size=n)),
    "skewed covariate": warped(lambda z: z, effect=2.0, covariate=lambda rng, n: rng.lognormal(size=n)),
    "logistic, skewed": warped(np.exp, "Colr"),
    "logistic, heavy tails": warped(np.sinh, "Colr"),
    "falling hazard": survival(lambda h: h**2),
    "Gompertz hazard": survival(lambda h: np.log1p(1000 * h)),
    "bathtub hazard": survival(lambda h: np.log1p(h) ** 3 / (1 + np.log1p(h) ** 2.5)),
    "delayed events": survival(lambda h: 30 + h),
    "85 % censored": survival(lambda h: h**0.7, seen=0.15),
    "small counts": counts(lambda z: np.exp(0.4 * z)),
    "overdispersed counts": counts(lambda z: np.exp(2 + z)),
    "counts out of 20": counts(lambda z: 21 * special.expit(z + 1)),
}


def study(shape, repeats, n_rows, **options):
    """Coverage, and the mean error in standard errors."""
    family, formula, truth, draw = SHAPES[shape]
    rng = np.random.default_rng(11)
    fits = (getattr(tram, family)(formula, draw(rng, n_rows), **options).fit() for _ in range(repeats))
    errors = np.array([(fit.params["x"] - truth) / fit.bse["x"] for fit in fits])
    return np.mean(np.abs(errors) < 1.96), errors.mean()


def main(repeats=1000, n_rows=500):
    warnings.simplefilter("ignore", tram.ConvergenceWarning)
    print("| Response | Family | Spline covers | Bias, in SE | Bernstein covers | Bias, in SE |")
    print("|---|---|--:|--:|--:|--:|")
    for shape, (family, *_) in SHAPES.items():
        found = [study(shape, repeats, n_rows, basis=basis) for basis in ("spline", "bernstein")]
        print(
            f"| {shape} | {family} |",
            *(f"{100 * covered:.1f} % | {bias:+.2f} |" for covered, bias in found),
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
