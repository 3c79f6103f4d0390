"""Timings and simulations. `python -m benchmarks` runs the timings; docs/ says what each module measures."""
