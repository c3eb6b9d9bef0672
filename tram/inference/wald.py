"""Wald inference, for anything with labelled estimates and their covariance."""

from abc import ABC, abstractmethod
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from tram.errors import OptionError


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
        return pd.DataFrame(
            params.to_numpy()[:, None] + np.outer(self._bse, [-1, 1]) * critical_value(alpha), params.index
        )
