"""Seeded simulations that are too long for the test suite. Run one with ``python -m studies.NAME``."""
