"""What every kind of fit reads straight from its estimate."""

from abc import abstractmethod
from typing import Any

import numpy as np

from tram.errors import DataError
from tram.estimation import Estimate
from tram.inference.wald import WaldInference
from tram.spelling import unknown_attribute
from tram.summary import Summary

NO_ROWS = (
    "This needs the fitted rows, which a saved model does not keep. "
    "Pass newdata if the method takes it, or fit the model again."
)


class WithoutRows:
    """The model of a loaded fit. statsmodels finds its names; all else needs the rows."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else DataError(NO_ROWS)


class Estimated(WaldInference):
    estimate: Estimate

    @property
    @abstractmethod
    def n_params(self) -> int:
        """All estimated parameters, the baseline's included."""

    @abstractmethod
    def summary(self, alpha: float = 0.05) -> Summary: ...

    @property
    def converged(self) -> bool:
        """Whether the optimality conditions hold at a finite estimate."""
        return self.estimate.problem is None

    @property
    def cov_type(self) -> str:
        return self.estimate.cov_type

    @property
    def llf(self) -> float:
        return self.estimate.llf

    @property
    def nobs(self) -> int:
        """The number of fitted rows of non-zero weight."""
        return self.estimate.nobs

    @property
    def aic(self) -> float:
        return -2 * self.llf + 2 * self.n_params

    @property
    def bic(self) -> float:
        """Its n is the sum of the weights."""
        return -2 * self.llf + self.n_params * float(np.log(self.estimate.total_weight))

    def __getattr__(self, name: str) -> Any:
        if name in dir(type(self)):  # a property that failed: let its own error out
            return object.__getattribute__(self, name)
        raise unknown_attribute(self, name)

    def _repr_html_(self) -> str:
        return self.summary().as_html()
