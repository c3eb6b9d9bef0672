"""Comparing fitted models."""

from typing import Any

import numpy as np
import pandas as pd

from tram.arrays import Array, Covariates
from tram.bases.smooth import SplineBasis
from tram.errors import DataError, OptionError, warn
from tram.inference.wald import chi2_sf
from tram.model import TransformationModel
from tram.results import Results


def anova(*models: Any) -> pd.DataFrame:
    """Likelihood-ratio tests of nested models, in order of size: each against the one before.

    Takes results or unfitted models, in any order, of the same rows, response and weights. Models
    that are not nested get no p-value.
    """
    if len(models) < 2:
        raise OptionError("anova needs at least two models.")
    fits = [_fitted(model) for model in models]
    for other in fits[1:]:
        require_same_data(fits[0], other)
    fits = sorted(_on_one_basis(fits), key=lambda fit: fit.n_params)
    rows = [[fit.n_params, fit.llf, fit.aic, fit.bic, np.nan, np.nan, np.nan] for fit in fits]
    for row, small, large in zip(rows[1:], fits, fits[1:]):
        df, statistic = large.n_params - small.n_params, 2 * (large.llf - small.llf)
        reason = why_not_nested(small, large)
        if reason:
            warn(
                f"{_label(small)} is not nested in {_label(large)}: {reason}. So there is no p-value; compare their AIC."
            )
        row[4:] = df, statistic, np.nan if reason else chi2_sf(statistic, df)
    columns = ["n_params", "llf", "aic", "bic", "df", "statistic", "pvalue"]
    return pd.DataFrame(rows, [_label(fit) for fit in fits], columns)


def _label(fit: Results) -> str:
    return f"{fit.spec.family}({fit.spec.recipe.formula})"


def _fitted(model: Any) -> Results:
    if not isinstance(model, Results | TransformationModel):
        raise OptionError(
            f"anova takes tram's models or results, each as its own argument, not {type(model).__name__}."
        )
    return model if isinstance(model, Results) else model.fit()


def require_same_data(first: Results, second: Results) -> None:
    one, two = first.model.frame, second.model.frame
    if not one.index.equals(two.index):
        raise DataError(
            f"The models were fitted on different rows ({first.nobs:,} and {second.nobs:,}), or in another order. "
            "Drop the rows with missing values in any of them, and refit."
        )
    responses = (vars(fit.model.sample.response).values() for fit in (first, second))
    if not all(_same(*pair) for pair in zip(*responses)):
        raise DataError(
            "The models have different responses, or treat one differently, so their likelihoods do not compare."
        )
    if not _same(*(np.ones(first.nobs) if frame.weights is None else frame.weights for frame in (one, two))):
        raise DataError("The models have different weights, so their likelihoods do not compare.")


def _same(one: Array | None, two: Array | None) -> bool:
    return one is two or (one is not None and two is not None and np.array_equal(one, two))


def _on_one_basis(fits: list[Results]) -> list[Results]:
    """Thin strata shrink the default spline. The other models are then refitted on it, so that they nest."""
    chosen = [fit for fit in fits if isinstance(fit.basis, SplineBasis) and fit.model.basis_options.df is None]
    smallest = min((fit.basis for fit in chosen), key=lambda basis: basis.size, default=None)
    return [
        fit.model.varied(basis=smallest).fit(cov_type=fit.cov_type)
        if smallest and fit in chosen and fit.basis.axis == smallest.axis and fit.basis.size > smallest.size
        else fit
        for fit in fits
    ]


def why_not_nested(small: Results, large: Results) -> str | None:
    """Nesting is judged by what the columns span, whatever they are called."""
    inner, outer = small.spec.layout, large.spec.layout
    if inner.distribution != outer.distribution:
        return "their distributions differ"
    if not outer.basis.spans(inner.basis):
        return "the larger model's baseline cannot take the shape of the other's"
    one, two = small.model.frame.covariates, large.model.frame.covariates
    if not _strata_nest(one, two):
        return "the strata of one are not within those of the other"
    if inner.has_scale and inner.scale_shift != outer.scale_shift and (inner.shift.size or one.offset is not None):
        return "only one has scale_shift"
    # A stratum's own baseline can take any shift or scale; one that varies linearly can take a shift.
    shift_absorbed = two if not inner.has_scale or inner.scale_shift else None
    scale_absorbed = two if two.cell is not None and not inner.scale_shift else None
    parts = [("shift", shift_absorbed), ("scale", scale_absorbed)]
    for part, absorbed in parts:
        (columns, offset), (space, other_offset) = (_free_columns(fit, part) for fit in (small, large))
        if not _within(np.vstack([columns, offset - other_offset]), space, absorbed):
            return f"its {part} terms are not within the other's"
    if large.model.constraints not in (None, small.model.constraints):
        return "the larger model has constraints of its own"
    return None


def _free_columns(fit: Results, part: str) -> tuple[Array, Array]:
    """The columns whose coefficients are estimated, and the part of the predictor that is fixed."""
    layout, covariates = fit.spec.layout, fit.model.frame.covariates
    coordinates, design = getattr(layout, part), getattr(covariates, part)
    offset = coordinates.base @ design
    if part == "shift":
        offset = layout.sign * (offset if covariates.offset is None else offset + covariates.offset)
    return coordinates.columns(design), offset


def _strata_nest(one: Covariates, two: Covariates) -> bool:
    if one.cell is not None and two.cell is not None:
        return _within(one.cell[None].astype(float), np.empty((0, len(one))), two)
    columns = one.varying if one.cell is None else one.cell == np.arange(one.cell.max() + 1)[:, None]
    return columns is None or _within(columns.astype(float), np.empty((0, len(one))), two)


def _within(columns: Array, space: Array, strata: Covariates | None) -> bool:
    """Whether ``columns`` lie in the span of ``space``, the constant and the ``strata``."""
    if strata is not None and strata.varying is not None:
        space = np.vstack([space, strata.varying])
    cell = np.zeros(columns.shape[1], int) if strata is None or strata.cell is None else strata.cell
    scale = np.maximum(columns.std(axis=1), 1e-9 * np.abs(columns).max(axis=1))

    def centered(matrix: Array) -> Array:
        counts = np.bincount(cell)
        return np.array([row - (np.bincount(cell, row) / counts)[cell] for row in matrix]).reshape(matrix.shape)

    columns, space = centered(columns), centered(space)
    if len(space):
        space = space / np.maximum(np.linalg.norm(space, axis=1, keepdims=True), 1e-6)
        columns = columns - np.linalg.lstsq(space.T, columns.T, rcond=1e-10)[0].T @ space
    return bool((columns.std(axis=1) <= 1e-6 * scale).all())
