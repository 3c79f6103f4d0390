"""The gate: align a release with its baseline, make every check, and reach a verdict."""

from threshold_tasks.gate.release import Lineage, Release
from threshold_tasks.gate.verdict import compare, without_checks

__all__ = ["Lineage", "Release", "compare", "without_checks"]
