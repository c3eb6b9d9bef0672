"""The methods of a fit that test and diagnose."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tram.inference import residuals
from tram.results.fit import Fit
from tram.spelling import spelled


class Inference(Fit):
    @property
    def term_columns(self) -> Mapping[str, Sequence[int]]:
        """Each term's positions in ``params``, shift terms first."""
        return self.spec.recipe.term_columns

    @spelled
    def residuals(self, type: str = "score", *, rng: Any = None) -> pd.Series:
        """One residual for each fitted row, given that truncation let the row be seen.

        Parameters
        ----------
        type : str
            ``"score"`` is minus the weighted slope of the row's log-likelihood in a constant added to z.
            ``"quantile"`` is standard normal if the model is right. ``"cox-snell"``, ``"martingale"`` and
            ``"deviance"`` need exact or right-censored rows.
        rng : int or Generator, optional
            Draws the quantile residual of a censored or discrete row within its interval.
        """
        return pd.Series(residuals.residuals(self, type, rng), self.model.frame.index, name=type)

    def score_obs(self) -> pd.DataFrame:
        """Each fitted row's weighted gradient of the log-likelihood in the estimated parameters, baseline first."""
        return residuals.score_table(self)
