# MLflow holds the baseline. A pull request is judged against it; only a push to main is recorded.
name: thresholds

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: thresholds-${{ github.ref }}
  queue: max  # Otherwise a third push would cancel the run that waits, and its commit would never be judged.

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - name: Install
        env:
          SOURCE: ${{ vars.THRESHOLD_TASKS_GIT_URL }}
        run: python -m pip install "git+${SOURCE:?Set the variable THRESHOLD_TASKS_GIT_URL}"
      - name: Validate, tune, compare and record
        id: thresholds
        env:
          MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.sha }}
        run: |
          # A fork gets no secrets.
          : "${MLFLOW_TRACKING_URI:?Set the secret MLFLOW_TRACKING_URI}"
          # Only the pull request that adds the config may pass without a baseline.
          config=$(git ls-tree --name-only "$BASE" -- thresholds.yaml)
          options=()
          if [[ -z "$config" ]]; then options=(--first-run); fi
          thresholds run thresholds.yaml "${options[@]}" --junit reports/run.xml
      - name: Use the threshold
        if: steps.thresholds.outputs.dry_run == 'false'
        env:
          THRESHOLD: ${{ steps.thresholds.outputs.threshold }}
        run: echo "Deploy with the threshold $THRESHOLD"
      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: reports
