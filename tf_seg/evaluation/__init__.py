"""Scoring runs, comparing them, and writing submissions to benchmarks."""
