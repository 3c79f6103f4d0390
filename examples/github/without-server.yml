# Git holds the baseline: the evaluation set is judged against its state before the change.
name: thresholds

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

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
      - name: Compare with the base commit
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        run: |
          # The first push has no base, and a new set has no earlier state. Any other failure stops the job.
          if [[ "$BASE" =~ ^0+$ ]]; then exit 0; fi
          earlier=$(git ls-tree --name-only "$BASE" -- eval.csv)
          if [[ -z "$earlier" ]]; then exit 0; fi
          git show "$BASE:eval.csv" > "$RUNNER_TEMP/base.csv"
          # The change must also pass under the config that it replaces.
          config=$(git ls-tree --name-only "$BASE" -- thresholds.yaml)
          if [[ -n "$config" ]]; then git show "$BASE:thresholds.yaml"; else cat thresholds.yaml; fi > "$RUNNER_TEMP/base.yaml"
          thresholds compare thresholds.yaml "$RUNNER_TEMP/base.csv" eval.csv \
            --old-config "$RUNNER_TEMP/base.yaml" --junit reports/compare.xml
      - name: Validate and tune
        id: thresholds
        # The step above is the gate. This one starts with an empty store every time.
        run: thresholds run thresholds.yaml --first-run --out release --junit reports/run.xml
      - name: Keep the policy
        if: steps.thresholds.outputs.dry_run == 'false'
        uses: actions/upload-artifact@v4
        with:
          name: policy
          path: release/policy.json
      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: reports
