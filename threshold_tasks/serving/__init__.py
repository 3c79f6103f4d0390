"""Put a policy to work: load it, add its decisions to a file, or wrap a model with it."""

from threshold_tasks.serving.loading import load_policy

__all__ = ["load_policy"]
