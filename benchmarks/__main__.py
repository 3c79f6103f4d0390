"""The timings in docs/speed.md and docs/scale.md. Name some of them to run only those."""

import subprocess
import sys

TIMINGS = ("paths", "library", "commands", "scoring", "features", "reading", "history", "many_models", "cluster")

for name in sys.argv[1:] or TIMINGS:
    # A process each, so that none inherits another's memory or servers.
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
