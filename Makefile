PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: run test test-slow lint wheel benchmark

run: .venv/installed
	$(BIN)/thresholds run configs/rewards.yaml --prefect

# Every core has a test process already, so numpy's idle threads would only spin.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadfile

test: .venv/installed
	$(PYTEST) -n auto -m "not slow"

# These tests often wait for a server, so they get one process more than there are cores.
test-slow: .venv/installed
	$(PYTEST) -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports

wheel: .venv/installed
	.ci/wheel

benchmark: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt mapie optuna
	$(BIN)/python -m benchmarks

.venv/installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
