"""Tests between nested models, and of a model's terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tram.bases.smooth import SplineBasis
from tram.engine.constraints import Infeasible, Linear
from tram.engine.newton import Solution
from tram.errors import ConvergenceWarning, OptionError, warn
from tram.estimation import estimate
from tram.inference import embedding
from tram.inference.hypotheses import quadratic_form
from tram.inference.nesting import fitted, paired_models, require_same_data
from tram.inference.refits import refitted_llf
from tram.inference.restricted import best_holding, coefficient_rows, require_independent_rows
from tram.inference.tables import AnnotatedTable, model_labels
from tram.inference.wald import chi2_sf
from tram.model import TransformationModel
from tram.results import Results
from tram.spelling import keywords

_LIKELIHOOD_RATIO = "Likelihood-ratio tests"
_ROBUST_WALD = "Cluster-robust Wald tests (a likelihood ratio assumes independent rows)"
_ROUNDING = 1e-3  # a likelihood-ratio statistic may fall this far below zero, per unit of weight


def anova(*models: Any) -> pd.DataFrame:
    """Test nested models against each other, or each term of one model.

    Several results or unfitted models, of the same rows, response and weights, are put in order of size, and
    each is tested against the one before. Those that are not nested get no p-value. With one model, each term
    is dropped in turn. The tests are likelihood ratios; with clusters they are robust Wald tests.
    """
    if not models:
        raise OptionError("anova needs a model, or several nested ones.")
    fits = [fitted(model, "anova") for model in models]
    return _of_terms(fits[0]) if len(fits) == 1 else _of_models(fits)


def _is_plain(fit: Any) -> bool:
    return isinstance(fit, Results) and fit.model.frailty is None


def _is_clustered(fit: Any) -> bool:
    return getattr(fit, "cov_type", None) == "cluster"


def _of_terms(fit: Any) -> pd.DataFrame:
    if not fit.term_columns:
        raise OptionError("The model has no shift or scale terms to test. To test strata, give anova two models.")
    if _is_clustered(fit):
        table = fit.wald_test_terms().table.rename(columns={"df_constraint": "df"})
        return AnnotatedTable.of(table[["df", "statistic", "pvalue"]], [f"{_ROBUST_WALD} of each term."])
    require_independent_rows(fit, "anova", "wald_test_terms()")
    estimated = np.concatenate([model.spec.layout.estimated for model in fit.anova_models])
    terms = {term: np.array([at for at in columns if estimated[at]], int) for term, columns in fit.term_columns.items()}
    tested = {term: columns for term, columns in terms.items() if len(columns)}
    if _is_plain(fit):
        rows = coefficient_rows(fit.spec.layout)
        dropped = {term: found for term, columns in tested.items() if (found := _without(fit, term, rows[columns]))}
        best = max(dropped.values(), key=lambda found: found.value, default=fit.solution)
        if _exceeds(best.value, fit):
            fit = _refitted(fit, fit.model.problem.solve(best.params))
        llf = {term: found.value for term, found in dropped.items()}
    else:
        llf = {term: refitted_llf(fit, dict.fromkeys(fit.params.index[at], 0.0)) for term, at in tested.items()}
    tests = []
    for term, columns in terms.items():
        statistic = np.maximum(2 * (fit.llf - llf.get(term, np.nan)), 0.0)
        tests.append((len(columns), statistic, chi2_sf(statistic, len(columns))))
    notes = [f"{_LIKELIHOOD_RATIO}, dropping one term at a time."]
    if fit.estimate.constrained:
        notes.append("A constraint on the coefficients binds, so the p-values are approximate.")
    return AnnotatedTable.of(pd.DataFrame(tests, list(fit.term_columns), ["df", "statistic", "pvalue"]), notes)


def _without(fit: Results, term: str, held: Linear) -> Solution | None:
    try:
        found = best_holding(fit.model.problem, held, fit.solution)
    except Infeasible:
        warn(f"The constraints do not let '{term}' be zero, so it has no test.")
        return None
    if fit.converged and not found.converged:
        warn(f"The fit without '{term}' did not converge, so its test is in doubt.", ConvergenceWarning)
    return found


def _exceeds(llf: float, fit: Any) -> bool:
    return 2 * (llf - fit.llf) > _ROUNDING * fit.anova_models[0].problem.likelihood.mean_weight


def _refitted(fit: Results, solution: Solution) -> Results:
    if not solution.value > fit.llf:
        return fit
    warn(
        f"{fit.anova_label} had missed its maximum. Started from a smaller model, its log-likelihood rose from "
        f"{fit.llf:.3f} to {solution.value:.3f}; the table uses that. Fit it again with other start_params.",
        ConvergenceWarning,
    )
    return type(fit)(fit.spec, estimate(fit.model, solution, fit.cov_type), fit.model, solution)


def _of_models(fits: list[Any]) -> pd.DataFrame:
    for other in fits[1:]:
        for pair in paired_models(fits[0], other):
            require_same_data(*pair)
    notes: list[str] = []
    fits = sorted(_on_one_basis(fits, notes), key=lambda fit: fit.n_params)
    tests = [(np.nan, np.nan, np.nan)]
    for position in range(1, len(fits)):
        small, large = fits[position - 1 : position + 1]
        nesting, df = large.anova_nesting(small), large.n_params - small.n_params
        if not nesting.reason and _is_plain(small) and _is_plain(large) and _exceeds(small.llf, large):
            fits[position] = large = _refitted(large, embedding.climbed_from(small, large))
        statistic = 2 * (large.llf - small.llf)
        if nesting.reason:
            notes.append(
                f"{small.anova_label} is not nested in {large.anova_label}: {nesting.reason}. "
                "So there is no p-value; compare their AIC."
            )
            warn(notes[-1])
        elif df:
            statistic = _statistic(small, large, notes)
        if nesting.n_boundary and not nesting.reason:
            kind = "" if nesting.n_boundary == 1 else ", which is conservative"
            notes.append(f"A variance is tested at its boundary: p mixes chi2({df - 1}) and chi2({df}) equally{kind}.")
        tests.append((df, statistic, nesting.pvalue(statistic, df)))
    for fit in fits:
        if not fit.converged:
            notes.append(f"{fit.anova_label} did not converge, so its tests cannot be trusted.")
            warn(notes[-1], ConvergenceWarning)
    rows = [(fit.n_params, fit.llf, fit.aic, fit.bic, *test) for fit, test in zip(fits, tests)]
    columns = ["n_params", "llf", "aic", "bic", "df", "statistic", "pvalue"]
    return AnnotatedTable.of(pd.DataFrame(rows, model_labels(fits), columns), notes)


def _statistic(small: Any, large: Any, notes: list[str]) -> float:
    if _is_clustered(small) or _is_clustered(large):
        alike = type(small) is type(large) and small.anova_models[0].frailty == large.anova_models[0].frailty
        if not (_is_clustered(large) and alike):
            raise OptionError(
                "A likelihood ratio assumes independent rows, and a model here has clusters. For a robust Wald test "
                "give cluster= to the larger model. A frailty or a random effect itself has no such test."
            )
        notes.append(f"{_ROBUST_WALD}, each model against the one before.")
        rows, gaps = large.anova_restrictions(small)
        return quadratic_form(gaps, large.estimate.covariance.of(rows), "the two models' difference")
    if getattr(large, "cov_type", None) == "HC0":
        warn("anova rests on the likelihood, and ignores cov_type='HC0'. For the robust form use wald_test().")
    notes.append(f"{_LIKELIHOOD_RATIO}, each model against the one before.")
    if _exceeds(small.llf, large):
        notes.append(f"{large.anova_label} fits worse than a model within it, so it missed its maximum: no test.")
        warn(notes[-1], ConvergenceWarning)
        return np.nan
    return max(2 * (large.llf - small.llf), 0.0)


def _on_one_basis(fits: list[Any], notes: list[str]) -> list[Any]:
    """Thin strata shrink the default spline. The other models are then refitted on it, so that they nest."""
    by_response = [_smallest_spline(models) for models in zip(*(fit.anova_models for fit in fits))]
    refitted = []
    for fit, models in zip(fits, zip(*by_response)):
        if any(new is not old for new, old in zip(models, fit.anova_models)):
            notes.append(f"{fit.anova_label} was refitted on the stratified model's smaller spline, so that it nests.")
            model = models[0] if isinstance(fit, Results) else fit.model.with_margins(models)
            fit = model.fit(**({"cov_type": fit.cov_type} if "cov_type" in keywords(model.fit) else {}))
        refitted.append(fit)
    return refitted


def _smallest_spline(models: Sequence[TransformationModel]) -> list[TransformationModel]:
    """Models of one response, with those that have the default spline put on the smallest such."""
    bases = {
        at: model.spec.layout.basis
        for at, model in enumerate(models)
        if isinstance(model.spec.layout.basis, SplineBasis)
        and model.basis_options.df is None
        and model.basis_options.basis in (None, "spline")
    }
    found = list(models)
    for at, basis in bases.items():
        smallest = min(bases.values(), key=lambda each: each.size)
        if basis.axis == smallest.axis and basis.size > smallest.size:
            found[at] = models[at].varied(basis=smallest)
    return found
