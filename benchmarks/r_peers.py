"""Against R's tram, cotram, survival and ordinal, each with its summary."""

from benchmarks.common import RESPONSES, TERMS, Timing, r_time, simulated
from benchmarks.families import WITHOUT_BASIS, fit_time

SPEEDUPS = {500: 4, 10_000: 25, 100_000: 50}
SPECIALIST_SPEEDUPS = {10_000: 1.5, 100_000: 5}
SPECIALISTS = {"Survreg": ("survival", "survreg"), "Polr": ("ordinal", "clm")}
SETUP = "d$grade <- ordered(d$grade)"


def run():
    for n_rows, speedup in SPEEDUPS.items():
        data = simulated(n_rows, seed=n_rows)
        repeats = {500: 5, 10_000: 2}.get(n_rows, 1)
        for family, response in RESPONSES.items():
            if family == "Tram":  # the same fit as BoxCox
                continue
            formula = f"{response} ~ {TERMS}"
            package, function = ("cotram", "cotram") if family == "Cotram" else ("tram", family)
            code = f"capture.output(summary({function}({formula}, data = d)))"
            peer = r_time([package, "survival"], code, data, SETUP, repeats)
            for options in [{}] if family in WITHOUT_BASIS else [{}, {"basis": "bernstein"}]:
                seconds = fit_time(family, formula, data, **options)
                yield Timing(family + ", Bernstein" * bool(options), n_rows, seconds, f"R {package}", peer, 1 / speedup)
            if family in SPECIALISTS:
                package, function = SPECIALISTS[family]
                code = f"capture.output(summary({function}({formula}, data = d)))"
                target = 1 / SPECIALIST_SPEEDUPS[n_rows] if n_rows in SPECIALIST_SPEEDUPS else None
                yield Timing(family, n_rows, seconds, f"R {function}", r_time([package], code, data, SETUP), target)
