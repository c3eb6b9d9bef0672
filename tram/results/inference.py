"""The methods of a fit that test and diagnose."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from tram.arrays import Array
from tram.errors import choose
from tram.inference import embedding, indices, proportionality, residuals, restricted, score_tests
from tram.inference.bootstrap import Bootstrap, bootstrap
from tram.inference.nesting import Nesting, why_not_nested
from tram.inference.score_tests import Hypothesis, ScoreTest
from tram.inference.shifts import Shifts
from tram.inference.wald import critical_value
from tram.results.fit import Fit
from tram.spelling import spelled

if TYPE_CHECKING:
    from tram.model import TransformationModel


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

    @spelled
    def conf_int(self, alpha: float = 0.05, method: str = "wald") -> pd.DataFrame:
        """Intervals for ``params``: the lower end in column 0 and the upper in column 1.

        ``method`` is ``"wald"``, ``"profile"`` (the likelihood ratio) or ``"score"``. The last two assume
        independent rows, and an end that does not exist is infinite.
        """
        if choose("method", method, ["wald", "profile", "score"]) == "wald":
            return super().conf_int(alpha)
        return pd.DataFrame(restricted.intervals(self, method, critical_value(alpha)), self.params.index)

    @spelled
    def score_test(
        self, parm: str, *, nullvalue: float = 0, alternative: str = "two-sided", alpha: float = 0.05
    ) -> ScoreTest:
        """Rao's test that the coefficient ``parm`` is ``nullvalue``, with ``statistic``, ``pvalue``, ``conf_int``.

        ``alternative`` may be ``"greater"`` or ``"less"``: the coefficient is above, or below, ``nullvalue``.
        """
        return score_tests.score_test(self, Hypothesis(parm, nullvalue, alternative, alpha))

    @spelled
    def perm_test(
        self,
        parm: str,
        *,
        alternative: str = "two-sided",
        alpha: float = 0.05,
        nresample: int | None = None,
        rng: Any = None,
    ) -> ScoreTest:
        """The permutation score test that ``parm`` is zero. Its column must be exchangeable within the strata.

        The permutation distribution is taken as normal, unless ``nresample`` permutations are drawn with ``rng``.
        """
        return score_tests.perm_test(self, Hypothesis(parm, 0, alternative, alpha), nresample, rng)

    @spelled
    def robust_score_test(
        self,
        parm: str,
        *,
        nullvalue: float = 0,
        alternative: str = "two-sided",
        alpha: float = 0.05,
        learner: Any = None,
    ) -> ScoreTest:
        """The doubly robust score test (Kook et al. 2025). It is cluster-robust if the fit is.

        The column of ``parm`` is first regressed on the others: by least squares, or by a copy of ``learner``,
        which has ``fit(X, y)`` and ``predict(X)`` like a scikit-learn regressor.
        """
        return score_tests.robust_score_test(self, Hypothesis(parm, nullvalue, alternative, alpha), learner)

    def proportionality_test(self) -> pd.DataFrame:
        """For each shift term, a score test that its effect is constant over the response.

        That is proportional hazards for ``Coxph`` and proportional odds for ``Colr`` and ``Polr``. The alternative
        is an effect that drifts with the response's rank. The test is robust if the fit's covariance is.
        """
        return proportionality.proportionality_test(self)

    @spelled
    def PI(self, newdata: Any, reference: Any, alpha: float | None = None) -> pd.Series | pd.DataFrame:
        """The probabilistic index ``P(Y_reference <= Y_new)`` for each row of ``newdata``.

        ``reference`` has one row, or as many, in the same strata. With ``alpha`` the result is a table of
        ``estimate``, ``lower`` and ``upper``. For a discrete response it describes the latent continuous one.
        """
        return Shifts.between(self, newdata, reference).index(indices.PI, alpha)

    @spelled
    def OVL(self, newdata: Any, reference: Any, alpha: float | None = None) -> pd.Series | pd.DataFrame:
        """The overlap of each row's density with the reference's. For the arguments see ``PI``."""
        return Shifts.between(self, newdata, reference).index(indices.OVL, alpha)

    @spelled
    def TV(self, newdata: Any, reference: Any, alpha: float | None = None) -> pd.Series | pd.DataFrame:
        """The total variation distance from the reference, ``1 - OVL``. For the arguments see ``PI``."""
        return Shifts.between(self, newdata, reference).index(indices.TV, alpha)

    @spelled
    def L1(self, newdata: Any, reference: Any, alpha: float | None = None) -> pd.Series | pd.DataFrame:
        """The area between each row's density and the reference's, ``2 TV``. For the arguments see ``PI``."""
        return Shifts.between(self, newdata, reference).index(indices.L1, alpha)

    @spelled
    def ROC(self, newdata: Any, reference: Any, prob: Any = None) -> pd.DataFrame:
        """Each row's sensitivity against the reference, at the false positive rates ``prob``. Its area is ``PI``."""
        shifts = Shifts.between(self, newdata, reference)
        return indices.ROC(shifts.estimate, prob, shifts.link)

    @spelled
    def bootstrap(
        self,
        n: int = 999,
        *,
        method: str | None = None,
        statistic: Callable[[Any], Any] | None = None,
        rng: Any = None,
        n_jobs: int = 1,
    ) -> Bootstrap:
        """Refit on ``n`` resamples, on the same basis. The result has ``replicates``, ``bse`` and ``conf_int()``.

        Parameters
        ----------
        method : {"rows", "clusters", "parametric"}, optional
            Draw rows or whole clusters with replacement, or draw responses from the fit and censor them as the
            data were. By default ``"clusters"`` for a clustered fit, and ``"rows"`` for any other.
        statistic : callable, optional
            Takes a fit and gives the numbers of interest. By default they are ``params``.
        rng : int or Generator, optional
            The same seed gives the same replicates, whatever ``n_jobs`` is.
        n_jobs : int
            The number of processes; -1 is one a core.
        """
        return bootstrap(self, n, method, statistic, rng, n_jobs)

    @property
    def anova_label(self) -> str:
        """The model's name in ``tram.anova``."""
        return f"{self.spec.family}({self.spec.recipe.formula})"

    @property
    def anova_models(self) -> "tuple[TransformationModel, ...]":
        """The models whose data ``tram.anova`` compares."""
        return (self.model,)

    def anova_nesting(self, smaller: Any) -> Nesting:
        """Whether ``smaller`` is a special case of this model."""
        if not isinstance(smaller, Fit) or smaller.model.frailty != self.model.frailty:
            return Nesting("it has a frailty or random effects that the other lacks")
        return Nesting(why_not_nested(smaller.model, self.model))

    def anova_restrictions(self, smaller: Any) -> tuple[Array, Array]:
        """The hypotheses of a Wald test against the nested ``smaller``: their gradients and values."""
        return embedding.restrictions(smaller, self)
