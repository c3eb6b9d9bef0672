"""R's recipe for a Bernstein baseline: its support and its pre-transformation."""

import numpy as np
from scipy import special

from tram.arrays import Array
from tram.bases.axes import SmoothedLogit
from tram.bases.marginal import Marginal


def quantile_support(marginal: Marginal, prob: Array, survival: bool) -> Array:
    """The support at the probabilities ``prob``; 0 and 1 stand for the least and greatest observed value."""
    support = marginal.survival_quantile(prob) if survival else marginal.quantile(prob)
    least = marginal.extent[0] or marginal.values[0]  # a lower end of 0 is an open one
    return np.select([prob == 0, prob == 1], [least, marginal.extent[1]], support)


def pretransformation(marginal: Marginal) -> SmoothedLogit:
    """A fixed, smoothed logit of the marginal distribution function."""
    drops = np.flatnonzero(np.diff(marginal.cdf, prepend=0) > 0)
    start, end = marginal.values[[0, drops[-1]]]
    if not end > start:
        start, end = marginal.extent
    order = 6 + int(np.ceil(np.sqrt(min(marginal.size, 1e8))))
    levels = np.clip(marginal.at(np.linspace(start, end, order + 1)), 1 / marginal.size, 1 - 1 / marginal.size)
    logits = special.logit(levels)
    ties = np.concatenate([[0], np.cumsum(np.diff(logits) < 1.5e-8)])
    return SmoothedLogit(float(start), float(end), logits + 0.1 * ties)
