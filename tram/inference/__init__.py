"""Tests, intervals and diagnostics."""
