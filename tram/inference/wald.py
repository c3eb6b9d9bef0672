"""Wald inference, for anything with labelled estimates and their covariance."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from tram.arrays import Array
from tram.errors import OptionError, listing
from tram.inference.hypotheses import independent_hypotheses, quadratic_form, read_hypotheses
from tram.spelling import spelled

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults, WaldTestResults


def critical_value(alpha: float) -> float:
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise OptionError(f"alpha must lie between 0 and 1, not {alpha!r}. It is 0.05 for a 95 % interval.")
    return float(-special.ndtri(alpha / 2))


def chi2_sf(statistic: float, df: float) -> float:
    return float(special.chdtrc(df, max(statistic, 0))) if df > 0 else np.nan


class WaldInference(ABC):
    """Standard errors, z statistics and intervals. A fixed or aliased coefficient has none."""

    use_t = False

    @property
    @abstractmethod
    def params(self) -> pd.Series: ...

    @abstractmethod
    def cov_params(self) -> pd.DataFrame: ...

    @cached_property
    def _bse(self) -> np.ndarray:
        variance = self.cov_params().to_numpy().diagonal()
        return np.sqrt(np.where(variance > 0, variance, np.nan))

    @property
    def bse(self) -> pd.Series:
        """Standard errors."""
        return pd.Series(self._bse, self.params.index, copy=True)

    @property
    def tvalues(self) -> pd.Series:
        """z statistics."""
        return self.params / self._bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, from the normal distribution."""
        return 2 * special.ndtr(-self.tvalues.abs())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald intervals: the lower end in column 0 and the upper in column 1, as in statsmodels."""
        params = self.params
        ends = params.to_numpy()[:, None] + np.outer(self._bse, [-1, 1]) * critical_value(alpha)
        # statsmodels' summary_col adds text to these columns, which fails on empty ones of floats.
        return pd.DataFrame(ends, params.index, dtype=None if len(ends) else object)

    @property
    def term_columns(self) -> Mapping[str, Sequence[int]]:
        """Each term's positions in ``params``. By default, names that differ only in their levels make a term."""
        columns: dict[str, list[int]] = {}
        for position, name in enumerate(self.params.index):
            columns.setdefault(re.sub(r"\[.*?\](?=:|$)", "", name), []).append(position)
        return columns

    @spelled
    def t_test(self, r_matrix: Any) -> "ContrastResults":
        """A z test of each linear hypothesis, unadjusted, with ``effect``, ``sd``, ``tvalue`` and ``pvalue``.

        ``r_matrix`` is a string such as ``"a - b = 0, c = 1"``, a matrix with a column for each of ``params``,
        or a pair of a matrix and its values. A fixed coefficient counts as a constant; an aliased one gives NaN.
        """
        from statsmodels.stats.contrast import ContrastResults

        params = self.params
        rows, values = read_hypotheses(r_matrix, list(params.index))
        aliased = rows[:, params.isna()].any(axis=1)
        effect = np.where(aliased, np.nan, rows @ params.fillna(0).to_numpy())
        variance = np.einsum("ij,ij->i", rows @ np.nan_to_num(self.cov_params().to_numpy()), rows)
        sd = np.sqrt(np.where((variance > 0) & ~aliased, variance, np.nan))
        return ContrastResults(effect=effect, sd=sd, statistic=(effect - values) / sd, distribution="norm")

    @spelled
    def wald_test(self, r_matrix: Any, *, scalar: bool = True) -> "ContrastResults":
        """The joint chi-squared test of the hypotheses that ``t_test`` takes, with ``statistic`` and ``pvalue``.

        The statistic is always a scalar; ``scalar`` is there for code written for statsmodels.
        """
        from statsmodels.stats.contrast import ContrastResults

        params = self.params
        rows, values = read_hypotheses(r_matrix, list(params.index))
        constant = ~rows[:, np.isfinite(self._bse)].any(axis=1)
        lacking = (rows.any(axis=0) & params.isna().to_numpy()) | rows[constant].any(axis=0)
        if lacking.any():
            raise OptionError(
                f"Cannot test {listing(params.index[lacking])}: fixed or aliased, so not estimated. "
                "Leave it out of the hypothesis."
            )
        if constant.any():
            raise OptionError("A row of the hypothesis involves no coefficient. Leave it out.")
        statistic, df = self._wald(rows, values, self.cov_params().to_numpy(), "the hypothesis")
        return ContrastResults(statistic=statistic, df_denom=df, distribution="chi2", dist_args=(df,))

    @spelled
    def wald_test_terms(self, *, scalar: bool = True) -> "WaldTestResults":
        """For each term, the joint test that its estimated coefficients are zero. See the result's ``table``.

        The statistics are always scalars; ``scalar`` is there for code written for statsmodels.
        """
        from statsmodels.stats.contrast import WaldTestResults

        covariance, identity, tests = self.cov_params().to_numpy(), np.eye(len(self._bse)), []
        for term, columns in self.term_columns.items():
            rows = identity[[column for column in columns if np.isfinite(self._bse[column])]]
            statistic, df = self._wald(rows, np.zeros(len(rows)), covariance, f"'{term}'") if len(rows) else (np.nan, 0)
            tests.append((statistic, chi2_sf(statistic, df), df))
        table = pd.DataFrame(tests, list(self.term_columns), ["statistic", "pvalue", "df_constraint"])
        return WaldTestResults(None, "chi2", None, table=table)

    def _wald(self, rows: Array, values: Array, covariance: Array, subject: str) -> tuple[float, int]:
        """The statistic and its degrees of freedom, worked out in standard errors so that units do not matter."""
        used = np.isfinite(self._bse) & rows.any(axis=0)
        bse = self._bse[used]
        rows, gaps = independent_hypotheses(rows[:, used] * bse, rows @ self.params.fillna(0).to_numpy() - values)
        correlation = covariance[np.ix_(used, used)] / bse / bse[:, None]
        return quadratic_form(gaps, rows @ correlation @ rows.T, subject), len(rows)
