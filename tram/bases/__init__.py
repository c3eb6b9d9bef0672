"""Baselines ``h(y) = a(u(y))'θ``: an axis u, a basis a on it, and the constraints that keep h increasing."""
