"""Simulated populations and histories. Tests run a few of each, and benchmarks run many."""
