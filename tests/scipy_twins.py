"""Each of our distributions, as scipy has it."""

from scipy import stats

SCIPY = {
    "normal": stats.norm,
    "logistic": stats.logistic,
    "minextrval": stats.gumbel_l,
    "maxextrval": stats.gumbel_r,
    "exponential": stats.expon,
    "cauchy": stats.cauchy,
    "laplace": stats.laplace,
}
