"""The `thresholds` command. Commands import what they need when they run, so that --help is instant."""

from threshold_tasks.cli.app import main

__all__ = ["main"]
