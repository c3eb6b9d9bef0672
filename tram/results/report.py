"""What the summary of a fit says."""

from typing import TYPE_CHECKING

import numpy as np

from tram.errors import listing
from tram.inference.wald import chi2_sf
from tram.results.interpretation import meaning
from tram.specification import Specification
from tram.summary import Summary, coefficient_table, number, p_value

if TYPE_CHECKING:
    from tram.results.estimated import Estimated
    from tram.results.fit import Fit


def summarize(results: "Fit", alpha: float) -> Summary:
    spec = results.spec
    notes = [meaning(spec)] if spec.recipe.shift.names else []
    if spec.recipe.scale.names:
        notes.append("A positive scl_ coefficient means a narrower distribution.")
    figures, table = fit_figures(results) + overall_test(results), coefficient_table(results, alpha)
    return Summary(f"{spec.family}: {spec.title}", description(spec), figures, [table], cautions(results) + notes)


def description(spec: Specification) -> list[tuple[str, str]]:
    layout = spec.layout
    baseline = layout.basis.description
    if spec.recipe.strata is not None:
        baseline += f", by {listing(spec.recipe.strata.variables)}"
    return [("Formula", spec.recipe.formula), ("Distribution", layout.distribution.name), ("Baseline", baseline)]


def fit_figures(results: "Estimated") -> list[tuple[str, str]]:
    estimate = results.estimate
    figures = [("Observations:", f"{results.nobs:,}")]
    if estimate.n_censored:
        figures.append(("Censored:", f"{estimate.n_censored:,}"))
    if estimate.total_weight != results.nobs:
        figures.append(("Sum of weights:", f"{estimate.total_weight:,.10g}"))
    clusters = f" ({estimate.n_clusters:,})" if estimate.n_clusters else ""
    return [
        *figures,
        ("Parameters:", f"{results.n_params:,}"),
        ("Covariance:", estimate.cov_type + clusters),
        ("Converged:", "yes" if results.converged else "NO"),
        ("Log-likelihood:", number(results.llf, 3)),
        ("AIC:", number(results.aic, 2)),
        ("BIC:", number(results.bic, 2)),
    ]


def overall_test(results: "Fit") -> list[tuple[str, str]]:
    """The test of all coefficients at once, if there are any."""
    if not results.df_model:
        return []
    name, statistic, df = _statistic(results)
    return [(f"{name} chi2({df}):", number(statistic, 2)), ("P > chi2:", p_value(chi2_sf(statistic, df)))]


def _statistic(results: "Fit") -> tuple[str, float, int]:
    """The likelihood ratio assumes independent rows, so a clustered fit gets the robust Wald test."""
    if results.cov_type != "cluster":
        return "LR", results.llr, results.df_model
    used = results.spec.layout.estimated
    params, bse = results.params.to_numpy()[used], results.bse.to_numpy()[used]
    correlation = np.nan_to_num(results.cov_params().to_numpy()[np.ix_(used, used)] / np.outer(bse, bse))
    solved, _, rank, _ = np.linalg.lstsq(correlation, params / bse, rcond=1e-10)
    # With fewer clusters than coefficients there is no joint test.
    return "Robust Wald", float(solved @ (params / bse)) if rank == used.sum() else np.nan, int(used.sum())


def cautions(results: "Fit") -> list[str]:
    """What the reader of the numbers must know."""
    spec, estimate = results.spec, results.estimate
    names, layout = np.array(spec.recipe.coefficient_names), spec.layout
    notes = [f"WARNING: the fit did not converge. {estimate.problem}"] if estimate.problem else []
    if estimate.n_missing:
        notes.append(f"{estimate.n_missing} row{'s' * (estimate.n_missing > 1)} dropped for missing values.")
    if layout.aliased.any():
        notes.append(f"Aliased, so not estimated: {listing(names[layout.aliased])}.")
    if (fixed := ~layout.estimated & ~layout.aliased).any():
        notes.append(f"Fixed: {listing(names[fixed])}.")
    if estimate.constrained:
        notes.append("A constraint on the coefficients binds. Standard errors and tests ignore it.")
    return notes
