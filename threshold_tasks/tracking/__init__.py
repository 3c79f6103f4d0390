"""Where runs are kept: MLflow's tracking store and registry, and `--out` folders."""
