"""The model that all families share: it joins a formula and data to the engine."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Self, cast

import numpy as np

from tram import assembly
from tram.arrays import Array, Sample
from tram.baseline import Baseline, BasisOptions, choose_basis, choose_outcome
from tram.bases.base import Basis
from tram.bases.marginal import Marginal
from tram.distributions import Distribution
from tram.engine.covariance import meat
from tram.engine.layout import Layout
from tram.engine.likelihood import Likelihood
from tram.engine.newton import MAXITER, watched
from tram.engine.problem import Problem, marginal_start, pilot_likelihood
from tram.errors import DataError, FormulaError, OptionError, SpellingError, flag
from tram.estimation import Counts, estimate
from tram.formula.frame import ModelFrame, build_frame
from tram.formula.scope import caller_names
from tram.formula.tables import is_lazy
from tram.progress import progress_bar
from tram.results import Results
from tram.results.report import description
from tram.specification import Named, Specification
from tram.spelling import keywords, spelled, unknown_attribute, unknown_option
from tram.summary import Summary

_LONG_FIT = 5_000_000  # numbers in the design, from which a fit shows its progress


class TransformationModel(Named):
    """``P(Y <= y) = F(c h(y) + s x'b)``. A family declares F, the baseline h and the sign s.

    Parameters
    ----------
    formula : str
        ``"response | strata ~ shift | scale"``; strata and scale are optional.
    data : DataFrame
        A pandas or polars frame, a pyarrow table, a dict of arrays or a Dask frame. It is never changed.
    weights, offset, cluster : str or array, optional
        A column's name or one value a row. Weights are frequencies, an offset is a shift term
        with coefficient 1, and clusters make the covariance cluster-robust.
    subset : str or boolean array, optional
        The rows to use.
    missing : {"drop", "raise"}
        What to do with incomplete rows.
    basis : {"spline", "bernstein"}, optional
        The smooth baseline: an adaptive spline by default, or R's polynomial. It may also be another
        fit's ``basis``.
    df : int, optional
        The most coefficients that the spline may have.
    order, support, prob, log_first, extrapolate : optional
        As in R. Giving any of them selects the Bernstein basis.
    bounds, add : pair of float, optional
        The limits of the response, and how far plots reach beyond the data.
    scale_shift : bool
        Let the scale multiply the shift too: ``c (h(y) + s x'b)``.
    fixed : dict, optional
        Coefficients to hold, as in ``{"x": 0}``.
    constraints : list of str, optional
        Linear constraints on the coefficients, as in ``["x >= 0"]``.
    frailty : {"Gamma", "InvGauss", "PositiveStable"}, optional
        Multiply each row's hazard by its own unobserved factor.
    env : mapping, optional
        Where the formula finds functions and constants. By default, where the caller would.
    """

    title: ClassVar[str] = "Transformation model"
    distribution: Distribution
    sign: int = -1
    baseline: Baseline = Baseline()
    results_class: ClassVar[type[Results]] = Results

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        cluster: Any = None,
        subset: Any = None,
        missing: str = "drop",
        basis: str | Basis | None = None,
        df: int | None = None,
        order: int | None = None,
        support: Sequence[float] | None = None,
        prob: float | Sequence[float] | None = None,
        bounds: Sequence[float] | None = None,
        add: Sequence[float] | None = None,
        log_first: bool | None = None,
        extrapolate: bool | None = None,
        scale_shift: bool = False,
        fixed: Mapping[str, float] | None = None,
        constraints: Sequence[str] | None = None,
        frailty: str | None = None,
        env: Mapping[str, Any] | None = None,
        **misspelt: Any,
    ) -> None:
        for name in misspelt:
            known = [*keywords(type(self).__init__), *keywords(TransformationModel.__init__)]
            raise unknown_option(type(self).__name__, name, dict.fromkeys(known))
        self.formula, self.fixed, self.constraints, self.frailty = formula, fixed, constraints, frailty
        self.scale_shift = flag("scale_shift", scale_shift)
        self.basis_options = BasisOptions(basis, df, order, support, prob, bounds, add, log_first, extrapolate)
        env = caller_names() if env is None else env
        rows = {"weights": weights, "offset": offset, "cluster": cluster, "subset": subset, "missing": missing}
        self.clustered = cluster is not None
        self.survey = (
            import_module("tram.partitioned.survey").survey(formula, data, env, **rows) if is_lazy(data) else None
        )
        # The rows in memory: all that are fitted, or the sketch of a Dask frame.
        self.held_frame = frame = self.survey.frame if self.survey else build_frame(formula, data, env, **rows)
        if self.baseline.anchored and (frame.recipe.shift.names or frame.covariates.offset is not None):
            raise FormulaError(
                f"{type(self).__name__} takes no shift terms or offset. Make the variables strata: 'y | x ~ 1'."
            )
        self._specify()
        assembly.report_aliasing(frame.recipe, self.spec.layout)

    @classmethod
    def from_formula(cls, formula: str, data: Any, **options: Any) -> Self:
        """The same as calling the class."""
        return cls(formula, data, **options)

    def _specify(self) -> None:
        frame, options = self.held_frame, self.basis_options
        recipe, observed = frame.recipe, frame.observed
        fixed = assembly.fixed_positions(self.fixed, recipe.coefficient_names)
        outcome = choose_outcome(self.baseline, options, observed, frame.index)
        self.held_sample = sample = Sample(outcome.intervals(observed.response), frame.covariates, frame.weights)
        assembly.check_rows(observed.name, sample, len(recipe.coefficient_names) - len(fixed))
        free_slope = self.baseline.slope is None or outcome.values is not None
        self.endless_strata = assembly.check_spread(recipe, observed.name, sample, free_slope)
        core = self.survey.core if self.survey else None
        self.marginal = Marginal.of(observed.response, frame.weights, core)
        if outcome.discrete:
            last = float(sample.response.lower.max())
            self.marginal = replace(self.marginal, has_exact=False, last_lower=last)
        strata = assembly.make_strata(recipe, sample.covariates)
        n_baselines = strata.matrix.shape[1]
        basis = choose_basis(
            self.baseline, options, outcome, observed, self.marginal, n_baselines, _fewest_events(sample)
        )
        assembly.check_thresholds(basis, n_baselines, sample)
        constrained = self.constraints is not None
        layout = assembly.make_layout(
            self.distribution, basis, self.sign, self.scale_shift, strata, sample, fixed, constrained
        )
        add = (0.0, 0.0) if options.add is None else (float(options.add[0]), float(options.add[1]))
        self.spec = Specification(
            type(self).__name__,
            self.title,
            observed.name,
            self.baseline,
            recipe,
            outcome,
            layout,
            self.marginal.extent,
            add,
        )
        self._constraints = assembly.make_constraints(layout, sample, self.constraints, recipe.coefficient_names)

    def varied(self, **changes: Any) -> Self:
        """The model with some attributes replaced (``frame``, ``fixed``, ``constraints``), on the same basis."""
        twin = object.__new__(type(self))
        options = replace(self.basis_options, basis=changes.pop("basis", self.spec.layout.basis))
        frame = changes.pop("frame", self.held_frame)
        vars(twin).update(self.__getstate__(), basis_options=options, held_frame=frame, **changes)
        twin._specify()
        return twin

    @cached_property
    def problem(self) -> Problem:
        """The likelihood and constraints, in the engine's coordinates."""
        layout, sample = self.spec.layout, self.held_sample
        start = marginal_start(layout, self.marginal, _typical_offset(layout, sample))
        if self.survey:
            partitioned = import_module("tram.partitioned.likelihood").PartitionedLikelihood
            likelihood = partitioned(self.survey.source, self.spec, self.counts.total_weight / self.counts.nobs)
            pilot: Likelihood | None = Likelihood.of(layout, sample)
        else:
            likelihood, pilot = Likelihood.of(layout, sample), pilot_likelihood(layout, sample, self.marginal)
        return Problem(layout, likelihood, self._constraints, start, self.counts.total_weight, pilot)

    @property
    def frame(self) -> ModelFrame:
        """The fitted rows, as the formula read them."""
        self._require_rows()
        return self.held_frame

    @property
    def sample(self) -> Sample:
        """The fitted rows, as the likelihood sees them."""
        self._require_rows()
        return self.held_sample

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, for work that needs it row by row."""
        self._require_rows()
        return cast(Likelihood, self.problem.likelihood)

    def _require_rows(self) -> None:
        if self.survey:
            raise DataError(
                "This needs the fitted rows in memory, and they are in a Dask frame. "
                "Pass a pandas frame as newdata if the method takes it, or fit on data.compute() or a sample of it."
            )

    @property
    def counts(self) -> Counts:
        if self.survey:
            return self.survey.counts
        n_censored = int(np.count_nonzero(~self.frame.observed.response.exact))
        return Counts(len(self.sample), self.sample.total_weight, self.frame.n_missing, n_censored)

    def meat(self, params: Array, clustered: bool) -> tuple[Any, int | None]:
        """The middle of the sandwich covariance, and the number of clusters."""
        if self.survey:
            return cast(Any, self.problem.likelihood).meat(params, clustered)
        clusters = self.frame.clusters if clustered else None
        n_clusters = None if clusters is None else int(clusters.max()) + 1
        return None if n_clusters == 1 else meat(self.likelihood.scores(params), clusters), n_clusters

    @spelled
    def fit(self, *, cov_type: str | None = None, start_params: Any = None, maxiter: int = MAXITER) -> Results:
        """Maximise the likelihood.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "cluster"}, optional
            By default ``"cluster"`` if the model has clusters, and ``"nonrobust"`` if not.
        start_params : array, optional
            Starting values for ``params``, or for ``baseline_params`` followed by them.
        maxiter : int
            The most Newton steps to take.
        """
        if not isinstance(maxiter, int | np.integer) or maxiter < 0:
            raise OptionError(f"maxiter must be a whole number, not {maxiter!r}.")
        start = None if start_params is None else self._start(start_params)
        if self.frailty is not None:
            return import_module("tram.extensions.frailty").fit(self, start, maxiter, cov_type)
        with ExitStack() as watching:
            if self.survey or self.held_frame.covariates.shift.size > _LONG_FIT:
                bar = watching.enter_context(progress_bar(description="Newton steps"))
                watching.enter_context(watched(lambda _: bar.update()))
            solution = self.problem.solve(start, maxiter)
        return self.results_class(self.spec, estimate(self, solution, cov_type), self, solution)

    def _start(self, given: Any) -> Array:
        layout, names = self.spec.layout, self.exog_names
        n_baseline = len(self.spec.baseline_names)
        if hasattr(given, "keys") and set(given.keys()) == set(names):
            given = [given[name] for name in names]
        values = np.nan_to_num(np.asarray(given, float))
        if values.shape not in ((len(names),), (n_baseline + len(names),)):
            raise OptionError(
                f"start_params must have {len(names)} values, or {n_baseline + len(names)} with the baseline first."
            )
        if len(values) > len(names):
            return layout.internal(values[:n_baseline], values[n_baseline:])
        start = layout.internal(np.zeros(n_baseline), values)
        start[: layout.n_baseline] = self.problem.start
        return start

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "problem"}

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in dir(self.results_class) and name not in dir(type(self)):
            raise SpellingError(
                f"'{name}' belongs to the results. Call fit() first: {type(self).__name__}(...).fit().{name}"
            )
        if name in dir(type(self)):  # a property that failed: let its own error out
            return object.__getattribute__(self, name)
        raise unknown_attribute(self, name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.formula!r}, {self.counts.nobs:,} rows), not yet fitted"

    def _repr_html_(self) -> str:
        figures = [("Observations:", f"{self.counts.nobs:,}"), ("Fitted:", "not yet")]
        return Summary(f"{self.spec.family}: {self.spec.title}", description(self.spec), figures, [], []).as_html()


def _typical_offset(layout: Layout, sample: Sample) -> float:
    """The part of the shift that is not estimated: its mean, but leaning to the side where F has a thin tail."""
    covariates = sample.covariates
    if covariates.offset is None and not layout.shift.base.any():
        return 0.0
    offset = layout.shift.predictor(covariates.shift, np.zeros(layout.shift.size))
    if covariates.offset is not None:
        offset += covariates.offset
    side = layout.sign * {"minextrval": 1, "maxextrval": -1}.get(layout.distribution.name, 0)
    if not side:
        return float(offset.mean())
    top = (side * offset).max()
    return float(side * (top + np.log(np.exp(side * offset - top).mean())))


def _fewest_events(sample: Sample) -> float:
    """In any stratum."""
    cell = sample.covariates.cell
    if cell is None:
        return np.inf
    events = sample.response.upper < np.inf
    rows = np.bincount(cell, events)
    return float(
        (rows if sample.weights is None else np.maximum(rows, np.bincount(cell, events * sample.weights))).min()
    )
