"""Checks that the tests of the extension models share."""

import numpy as np
from numpy.testing import assert_allclose


def assert_derivatives(objective, params, tolerance=2e-5):
    """The gradient and the information equal central differences of the value and of the gradient."""
    at, steps = objective.evaluate(params), 1e-5 * np.eye(len(params))
    assert_allclose(at.value, objective.value(params), rtol=1e-12)
    gradient = np.array([objective.value(params + step) - objective.value(params - step) for step in steps]) / 2e-5
    assert_allclose(at.gradient, gradient, atol=1e-6 * np.abs(gradient).max())
    moved = [objective.evaluate(params - step).gradient - objective.evaluate(params + step).gradient for step in steps]
    information = np.array(moved) / 2e-5
    scale = np.sqrt(np.abs(information.diagonal()) + 1)
    assert_allclose((at.information.to_dense() - information) / scale / scale[:, None], 0, atol=tolerance)


def near(fit, params=None):
    """Internal parameters away from the maximum, with the baselines still increasing."""
    params = fit.estimate.params if params is None else params
    return 0.9 * params + 0.03
