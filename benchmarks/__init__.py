"""Timings, as ratios to a peer in the same run. Run them with ``python -m benchmarks``."""
