"""Where a test statistic reaches its critical value.

Each evaluation is a fit and the statistics are nearly straight, so this extrapolates from the estimate instead of
bracketing first, as scipy's root finders do: two or three evaluations are usual.
"""

from collections.abc import Callable

import numpy as np

Statistic = Callable[[float], tuple[float, float | None]]  # the value, and the slope if that is known

_EVALUATIONS = 80


def crossing(statistic: Statistic, target: float, start: float, value: float, step: float, reach: float) -> float:
    """The point nearest ``start`` at which a rising ``statistic``, which is ``value`` there, equals ``target``.

    ``step`` is about the distance over which it rises by one. NaN marks points that are out of bounds, so the
    crossing may be their edge. It is infinite if the statistic stays short of ``target`` within ``reach``.
    """
    side = 1.0 if target > value else -1.0
    inner, outer = 0.0, np.inf  # distances known to be short of the crossing, and beyond it
    before, gap_before = 0.0, abs(target - value)
    distance = min(gap_before, 4) * step
    for _ in range(_EVALUATIONS):
        if distance == before:
            break
        found, slope = statistic(start + side * distance)
        gap = side * (target - found)
        inner, outer = (distance, outer) if gap > 0 else (inner, distance)
        if inner >= reach:
            return side * np.inf
        # Newton's step leaves an error of about its square; the secant's a larger one.
        close = 1e-4 if slope is None else 2e-3
        if slope is None:
            slope = (gap_before - gap) / (distance - before)
        ahead = distance + gap / slope if slope > 0 else np.nan
        if abs(gap) < close and inner <= ahead <= outer:
            return start + side * ahead
        if outer - inner < 1e-7 * step:
            return start + side * outer
        stalled = outer < np.inf and abs(gap) > 0.7 * abs(gap_before)
        if np.isfinite(gap):
            before, gap_before = distance, gap
        if outer == np.inf:
            distance = min(ahead, 2.5 * inner) if ahead > inner else 2.5 * inner
        else:
            distance = ahead if inner < ahead < outer and not stalled else (inner + outer) / 2
    return start + side * distance
