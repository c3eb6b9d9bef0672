"""A model's structure, without its data: what each internal parameter means, and how it is reported."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tram.arrays import Array, Covariates
from tram.bases.base import Basis
from tram.distributions import Distribution
from tram.engine.constraints import Constraints, Linear, Monotone
from tram.engine.coordinates import Coordinates, Strata


@dataclass(frozen=True)
class Layout:
    """``z = c h(y) + η``, or ``c (h(y) + η)`` with ``scale_shift``.

    The internal parameters are the baseline, of ``shape``, then the free shift and scale coordinates.
    Centring moves a constant from η, and a factor from c, into h; reporting moves them back.
    """

    distribution: Distribution
    basis: Basis
    sign: int
    scale_shift: bool
    strata: Strata
    shift: Coordinates
    scale: Coordinates

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return self.strata.n_cells, self.basis.size, self.strata.depth

    @cached_property
    def n_baseline(self) -> int:
        return self.basis.size * self.strata.matrix.shape[1]

    @cached_property
    def size(self) -> int:
        return self.n_baseline + self.shift.size + self.scale.size

    @property
    def n_params(self) -> int:
        return self.size - len(self.basis.fixed[1]) * self.strata.matrix.shape[1]

    @property
    def has_scale(self) -> bool:
        return bool(self.scale.size or self.scale.base.any())

    @property
    def aliased(self) -> Array:
        return np.concatenate([self.shift.aliased, self.scale.aliased])

    @property
    def estimated(self) -> Array:
        """Which of the reported coefficients are neither fixed nor aliased."""
        return np.concatenate([self.shift.matrix.any(axis=1), self.scale.matrix.any(axis=1)])

    def split(self, params: Array) -> tuple[Array, Array, Array]:
        edge = self.n_baseline + self.shift.size
        return params[: self.n_baseline].reshape(self.shape), params[self.n_baseline : edge], params[edge:]

    def predictors(self, params: Array, covariates: Covariates) -> tuple[Array, Array]:
        """For each row, the ``a`` and ``c`` of ``z = c h + a``."""
        _, shift, scale = self.split(params)
        eta = self.shift.predictor(covariates.shift, shift)
        eta = self.sign * (eta if covariates.offset is None else eta + covariates.offset)
        if not self.has_scale:
            return eta, np.ones(len(eta))
        stretch = np.exp(self.scale.predictor(covariates.scale, scale) / 2)
        return (stretch * eta if self.scale_shift else eta), stretch

    def curves(self, params: Array, covariates: Covariates) -> tuple[Array, Array]:
        """Baseline coefficients, one curve a row, and the curve of each observation."""
        theta = self.split(params)[0]
        if covariates.varying is not None:
            return covariates.varying.T @ self.strata.matrix @ theta[0].T, np.arange(len(covariates))
        return theta[:, :, 0], np.zeros(len(covariates), np.intp) if covariates.cell is None else covariates.cell

    def pooled(self, theta: Array) -> Array:
        """The baseline parameters that give every stratum the coefficients ``theta``."""
        strata = self.strata
        mix = strata.constant if strata.constant is not None else sum(part.mean(axis=0) for part in strata.corners)
        return np.tile(np.outer(theta, mix).ravel(), strata.n_cells)

    def constraints(self, size: int) -> Constraints:
        """The baseline's constraints, on a vector of ``size`` parameters that begins with it."""

        def in_every_stratum(rows: Array, limits: Array) -> Linear:
            if not len(rows):
                return Linear.none(size)
            cells, _, depth = self.shape
            return Linear(np.kron(np.eye(cells), np.kron(rows, np.eye(depth))), self.pooled(limits)).placed(0, size)

        equalities = self.basis.equalities
        return Constraints(
            (Monotone(self.basis.inequalities, self.shape, self.strata.corners),),
            in_every_stratum(*self.basis.fixed),
            in_every_stratum(equalities, np.zeros(len(equalities))),
        )

    def _shrinkage(self, params: Array) -> tuple[float, Array]:
        """The factor that centring moved into h, inverted, and the gradient of its logarithm."""
        gamma = self.scale.coefficients(self.split(params)[2])
        return float(np.exp(-gamma @ self.scale.center / 2)), -self.scale.center @ self.scale.matrix / 2

    def coefficients(self, params: Array) -> Array:
        """β then γ, as reported. Aliased ones are zero."""
        _, shift, scale = self.split(params)
        factor = self._shrinkage(params)[0] if self.scale_shift else 1.0
        return np.concatenate([factor * self.shift.coefficients(shift), self.scale.coefficients(scale)])

    def coefficient_jacobian(self, params: Array) -> Array:
        """The derivative of ``coefficients`` in all internal parameters."""
        n_shift, edge = len(self.shift.base), self.n_baseline + self.shift.size
        jacobian = np.zeros((n_shift + len(self.scale.base), self.size))
        jacobian[:n_shift, self.n_baseline : edge] = self.shift.matrix
        jacobian[n_shift:, edge:] = self.scale.matrix
        if self.scale_shift:
            factor, slope = self._shrinkage(params)
            jacobian[:n_shift] *= factor
            jacobian[:n_shift, edge:] = np.outer(self.coefficients(params)[:n_shift], slope)
        return jacobian

    def _report(self, theta: Array) -> Array:
        """R's order and parameterisation, for each column of internal baseline parameters."""
        by_function = theta.reshape(*self.shape, -1).transpose(1, 0, 2, 3).reshape(self.basis.size, -1, theta.shape[1])
        return (self.strata.matrix @ self.basis.to_reported(by_function)).transpose(1, 0, 2).reshape(-1, theta.shape[1])

    def baseline(self, params: Array) -> Array:
        """θ as reported. Aliased ones are zero."""
        level = self.sign * self.shift.coefficients(self.split(params)[1]) @ self.shift.center
        theta = params[: self.n_baseline] - level * self.pooled(np.ones(self.basis.size))
        return self._shrinkage(params)[0] * self._report(theta[:, None])[:, 0]

    def baseline_jacobian(self, params: Array) -> Array:
        factor, slope = self._shrinkage(params)
        level = np.outer(self.pooled(np.ones(self.basis.size)), self.sign * self.shift.center @ self.shift.matrix)
        linear = self._report(np.hstack([np.eye(self.n_baseline), -level]))
        return np.hstack([factor * linear, np.outer(self.baseline(params), slope)])

    def internal(self, baseline: Array, coefficients: Array) -> Array:
        """The inverse of ``baseline`` and ``coefficients``."""
        beta, gamma = np.split(coefficients, [len(self.shift.base)])
        scale = self.scale.free(gamma)
        factor = np.exp(-self.scale.coefficients(scale) @ self.scale.center / 2)
        shift = self.shift.free(beta / factor if self.scale_shift else beta)
        kept = ~self.strata.aliased
        theta = np.linalg.solve(self.strata.matrix[kept], baseline.reshape(len(kept), -1)[kept] / factor)
        theta = self.basis.from_reported(theta.T).reshape(self.basis.size, self.strata.n_cells, -1).transpose(1, 0, 2)
        level = self.sign * self.shift.coefficients(shift) @ self.shift.center
        return np.concatenate([theta.ravel() + level * self.pooled(np.ones(self.basis.size)), shift, scale])

    def uncentered_curvature(self, params: Array, gradient: Array) -> Array:
        """What the information gains in its scale columns when it is taken in the reported parameters.

        It vanishes with the gradient, so it matters only where a constraint binds.
        """
        edge = self.n_baseline + self.shift.size
        scaled = np.where(np.arange(self.size) < (edge if self.scale_shift else self.n_baseline), gradient, 0)
        return np.outer(scaled, self._shrinkage(params)[1])
