"""The default baseline: straighten the response's axis, then place a spline's knots where the information is."""

import numpy as np
from scipy import special

from tram.arrays import Array
from tram.bases.axes import Asinh, Axis, Identity, Logarithm
from tram.bases.marginal import Marginal
from tram.bases.smooth import SplineBasis

_CENTERS = np.array([0.0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1.0])  # quantiles of the response
_SPREADS = np.array([0.01, 0.03, 0.1, 0.3, 1.0, 3.0])  # interquartile ranges


def _reach(n_events: float) -> float:
    """The normal score of the outermost knots: 0.85 of the one that leaves ten events, or 0.1 %, outside."""
    return max(0.85 * special.ndtri(1 - np.clip(10 / n_events, 0.001, 0.5)), 0.6)


def supporting_events(n_events: float, n_baselines: int) -> float:
    """The events that a baseline rests on: all of them, unless strata would leave its outer spans nearly empty."""
    each = n_events / n_baselines
    return n_events if each * special.ndtr(-_reach(n_events)) >= 4 else each


def default_size(n_events: float, n_baselines: int = 1, fewest_events: float = np.inf) -> int:
    """The number of coefficients: it grows with the events, and shrinks where strata spread them thin."""
    size = round(2 + 1.25 * np.log(max(supporting_events(n_events, n_baselines), 1)))
    if n_baselines > 1:
        size = min(size, n_events / (8 * n_baselines), max(fewest_events, size // 2 + 2))
    return max(int(size), 2)


def adaptive_spline(
    marginal: Marginal, size: int, axis: Axis, n_baselines: int = 1, anchored: bool = False
) -> SplineBasis:
    """A spline with at most ``size`` coefficients: ties merge knots."""
    values = marginal.values
    start, end = 0.0 if anchored else values[0], values[-1]
    if marginal.has_exact:
        # Rows censored after the last event would otherwise leave that event a spike of its own.
        end = marginal.extent[1]
    elif start < marginal.last_lower < end:
        # No row lies surely above this, so h would be free to rise without limit there.
        end = marginal.last_lower
    if not end > start:
        start, end = min(start, marginal.extent[0]), marginal.extent[1]
        start = start if np.isfinite(axis.forward(np.array(start))) else values[0] / 2
    distinct = int(np.searchsorted(values, end, "right"))
    # A density can spike at tied values if knots come close to them; a probability cannot.
    gap = 3 if marginal.has_exact else 1
    degree = int(np.clip(distinct // 2 if marginal.has_exact else distinct - 1, 1, min(3, size - 1)))
    knots = list(axis.forward(np.array([start, end], dtype=float)))
    if size > 4:
        reach = _reach(supporting_events(marginal.n_events, n_baselines))
        scores = np.linspace(-reach, reach, size - 4) if size > 5 else np.zeros(1)
        least, previous = 1e-6 * (knots[1] - knots[0]), 0
        positions = marginal.event_positions(special.ndtr(scores))
        fences = _fences(marginal, axis) if marginal.has_exact and not anchored else []
        if fences:
            inner = np.linspace(-reach, reach, max(size - 4 - len(fences), 0))
            positions = np.union1d(marginal.event_positions(special.ndtr(inner)), fences)[: size - 4]
        for position, knot in zip(positions, axis.forward(values[positions])):
            apart = position - previous >= gap and min(position, distinct - 1 - position) >= max(gap, 2)
            if (apart or position in fences) and knots[-2] + least < knot < knots[-1] - least:
                knots.insert(-1, knot)
                previous = position
    return SplineBasis(axis, np.array(knots), degree, anchored)


def _fences(marginal: Marginal, axis: Axis) -> list[int]:
    """The positions of the last values before gross outliers. A knot there keeps them from bending the bulk."""
    count = len(marginal.values)
    if count < 20:
        return []
    low, high = np.clip(marginal.event_positions(np.array([0.02, 0.98])), 2, count - 3)
    below, above = axis.forward(marginal.values[: low + 1]), axis.forward(marginal.values[high:])
    bulk = above[0] - below[-1]
    lower, upper = np.flatnonzero(np.diff(below) > bulk), np.flatnonzero(np.diff(above) > bulk)
    return [*(lower[-1:] + 1), *(upper[:1] + high)] if high > low else []


def straightest_axis(marginal: Marginal, natural: Axis | None = None) -> Axis:
    """The axis on which the response's quantiles are most nearly linear in their normal scores.

    A plainer axis wins unless another is clearly straighter, because it nests the linear models.
    ``natural`` is the axis that keeps times or counts from falling below zero.
    """
    plain: list[Axis] = [natural] if natural else [Identity(), Logarithm()][: 1 + (marginal.extent[0] > 0)]
    reach = -special.ndtri(0.5 / max(marginal.n_events, 2))
    positions = marginal.event_positions(special.ndtr(np.linspace(-reach, reach, 31)))
    if len(np.unique(positions)) < 5:
        return plain[0]
    # Gross outliers have no say in the shape of the bulk. They only rule out an axis that leaves them far off.
    median = marginal.values[marginal.event_positions(np.array(0.5))]
    # Over the distinct values, so that a large tie cannot make it zero.
    quartile_range = np.ptp(marginal.values[[len(marginal.values) // 4, 3 * len(marginal.values) // 4]])
    mild = Asinh(float(median), float(3 * quartile_range))
    if fences := _fences(marginal, mild):
        half = len(marginal.values) // 2
        positions = positions.clip(fences[0] * (fences[0] < half), fences[-1] if fences[-1] > half else None)
        plain = [mild if axis == Identity() else axis for axis in plain]
    y = marginal.values[positions]
    middle = (marginal.cdf[positions] + np.where(positions > 0, marginal.cdf[positions - 1], 0)) / 2
    scores = special.ndtri(np.clip(middle, 1e-12, 1 - 1e-12))
    margin = 0.003 + 1 / marginal.n_events
    crooked = _crookedness(np.array([axis.forward(y) for axis in plain]), scores)
    choice = int(crooked[-1] < crooked[0] - margin / 2)

    centers = marginal.values[marginal.event_positions(_CENTERS)].clip(y[0], y[-1])
    centers, spreads = (grid.ravel() for grid in np.meshgrid(centers, _SPREADS * quartile_range))
    u = np.arcsinh((y - centers[:, None]) / spreads[:, None])
    bent = _crookedness(u, scores)
    if natural == Logarithm():
        # Times may leave the logarithm only if zero lies far out in the tail.
        at_zero = (np.arcsinh(-centers / spreads) - u.mean(axis=1)) / u.std(axis=1) * scores.std() + scores.mean()
        bent[at_zero > -reach - 1] = np.inf
    best = int(np.argmin(bent.round(10)))
    if bent[best] < min(crooked[choice] - margin * (4 if natural else 1), crooked[choice] * 0.7):
        return Asinh(float(centers[best]), float(spreads[best]))
    return plain[choice]


def _crookedness(u: Array, scores: Array) -> Array:
    """One minus the squared correlation of each row of ``u`` with ``scores``."""
    u, scores = u - u.mean(axis=1, keepdims=True), scores - scores.mean()
    u = u / np.abs(u).max(axis=1, keepdims=True)
    return np.nan_to_num(1 - (u @ scores) ** 2 / ((u * u).sum(axis=1) * (scores @ scores)), nan=1.0)
