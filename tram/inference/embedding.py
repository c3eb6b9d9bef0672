"""A smaller model inside a larger one: as a point to start from, and as restrictions for a Wald test."""

from typing import TYPE_CHECKING

import numpy as np

from tram import limits
from tram.arrays import Array
from tram.bases.base import Basis
from tram.engine.constraints import Linear
from tram.engine.newton import Solution
from tram.errors import LimitError, OptionError
from tram.inference.nesting import predictor_parts, shared_covariates, strata_columns
from tram.inference.spans import regress, unexplained

if TYPE_CHECKING:
    from tram.results.fit import Fit


def climbed_from(small: "Fit", large: "Fit") -> Solution:
    """The larger model's maximum nearest to the smaller one's fit."""
    layout, problem = large.spec.layout, large.model.problem
    inner_rows, covariates = shared_covariates(small.model, large.model)
    location, stretch = small.spec.layout.predictors(small.estimate.params, inner_rows)
    columns, base = predictor_parts(large.model, "scale", covariates)
    scale = regress((2 * np.log(stretch) - base)[None], columns, covariates)[0][0]
    if layout.scale_shift:
        location = location / np.exp(layout.scale.predictor(covariates.scale, scale) / 2)
    columns, offset = predictor_parts(large.model, "shift", covariates)
    shift = layout.sign * regress((location - offset)[None], columns, covariates)[0][0]
    # With the coefficients in place, the baseline has one maximum.
    held = Linear(np.eye(large.df_model, layout.size, layout.n_baseline), np.concatenate([shift, scale]))
    return problem.solve(problem.solve_holding(held, large.solution).params)


def restrictions(small: "Fit", large: "Fit") -> tuple[Array, Array]:
    """What must be zero for the larger model to be the smaller: its gradients and its values at the estimate."""
    inner, outer = small.spec.layout, large.spec.layout
    df = large.n_params - small.n_params
    same_baseline = inner.n_params - small.df_model == outer.n_params - large.df_model
    if not same_baseline and inner.has_scale:
        raise OptionError(
            "With clusters, anova cannot compare models that have scale terms and differ in their baselines. "
            "Use wald_test() on the larger model, or refit both with cov_type='nonrobust'."
        )
    coefficients, jacobian = np.nan_to_num(large.params.to_numpy()), outer.coefficient_jacobian(large.estimate.params)
    in_shift = np.arange(len(coefficients)) < len(outer.shift.base)
    found = [_restrictions_of(small, large, "scale", coefficients[~in_shift], jacobian[~in_shift])]
    if same_baseline:
        found.append(_restrictions_of(small, large, "shift", coefficients[in_shift], jacobian[in_shift]))
    else:
        found.append(_restrictions_of_baseline(small, large))
    rows, gaps = (np.concatenate(part) for part in zip(*found))
    if len(gaps) != df:
        raise OptionError(
            "With clusters, anova needs the smaller model to be linear restrictions of the larger, and these are not. "
            "Use wald_test() on the larger model, or refit both with cov_type='nonrobust'."
        )
    return rows, gaps


def _restrictions_of(small: "Fit", large: "Fit", part: str, values: Array, jacobian: Array) -> tuple[Array, Array]:
    """The gradients and values of what the larger predictor has beyond the smaller one's span."""
    layout, (inner_rows, covariates) = large.spec.layout, shared_covariates(small.model, large.model)
    design, coordinates = getattr(covariates, part), getattr(layout, part)
    estimated, sign = coordinates.matrix.any(axis=1), layout.sign if part == "shift" else 1
    space, fixed = predictor_parts(small.model, part, inner_rows)
    own = predictor_parts(large.model, part, covariates)[1]
    spread = design[estimated].std(axis=1)[:, None]
    spread[spread == 0] = 1
    columns = np.vstack([sign * design[estimated] / spread, own - fixed])
    left = unexplained(columns, space, covariates if part == "shift" else None) / np.sqrt(len(covariates))
    return independent(left[:-1].T, left[-1], values[estimated] * spread[:, 0], jacobian[estimated] * spread)


def _restrictions_of_baseline(small: "Fit", large: "Fit") -> tuple[Array, Array]:
    """The same for ``h(y) + η`` as a whole, on a grid of y and on rows that span what the fitted ones do."""
    inner, outer = small.spec.layout, large.spec.layout
    if outer.size > limits.DENSE_PARAMETERS // 5:
        raise LimitError(
            f"With clusters, anova compares baselines of at most {limits.DENSE_PARAMETERS // 5:,} parameters."
        )
    parts = []
    for layout, covariates in zip((outer, inner), shared_covariates(large.model, small.model)):
        strata = strata_columns(covariates)
        strata = strata if covariates.varying is None else layout.strata.matrix.T @ strata
        offset = layout.predictors(np.zeros(layout.size), covariates)[0]
        parts += [strata, layout.shift.columns(covariates.shift, layout.sign), offset[None]]
    root = np.linalg.qr(np.vstack(parts).T, mode="r") / np.sqrt(len(covariates))
    pieces = np.split(root, np.cumsum([len(part) for part in parts])[:-1], axis=1)
    sites = outer.basis.sites
    grid = sites if large.spec.outcome.kind in ("ordinal", "nonparametric") else _refined(sites)
    designs = []
    for layout, (strata, shift, offset) in ((outer, pieces[:3]), (inner, pieces[3:])):
        cells, _, depth = layout.shape
        baseline = np.einsum("gk,rcd->grckd", _values(layout.basis, grid), strata.reshape(-1, cells, depth))
        design = np.hstack([baseline.reshape(len(grid) * len(root), -1), np.tile(shift, (len(grid), 1))])
        held = layout.constraints(design.shape[1]).fixed
        inverse = np.linalg.pinv(held.rows)
        known = np.tile(offset[:, 0], len(grid)) + design @ inverse @ held.limits
        designs.append((design - design @ inverse @ held.rows, known))
    (design, known), (space, other_known) = designs
    left = regress(np.vstack([design.T, known - other_known]), space.T, constant=False)[1]
    size = design.shape[1]
    return independent(left[:-1].T, left[-1], large.estimate.params[:size], np.eye(size, outer.size))


def _refined(sites: Array) -> Array:
    return np.unique(np.linspace(sites[:-1], sites[1:], 4))


def _values(basis: Basis, u: Array) -> Array:
    local, values = basis.local(u), np.zeros((len(u), basis.size))
    np.put_along_axis(values, local.first[:, None] + np.arange(len(local.values)), local.values.T, axis=1)
    return values


def independent(design: Array, offset: Array, values: Array, jacobian: Array) -> tuple[Array, Array]:
    """``design @ values + offset = 0`` as independent restrictions."""
    left, sizes, right = np.linalg.svd(design, full_matrices=False)
    kept = sizes > 1e-7
    return right[kept] @ jacobian, right[kept] @ values + offset @ left[:, kept] / sizes[kept]
