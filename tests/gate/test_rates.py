"""The gate's error rates, on a few simulated releases. benchmarks/gate.py measures them closely."""

import pytest

from tests.simulations.releases import (
    BY_ANSWER,
    DATA,
    HARMLESS,
    OBJECTIVES,
    SCORED_HARMLESS,
    failures,
    honest_year,
    scored_failures,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_harmless_releases_seldom_block(objective):
    # At a rate of 1%, more than one of 18 is blocked once in seventy times.
    assert sum(bool(failures(objective, scenario, seed)) for scenario in HARMLESS for seed in range(3)) <= 1


@pytest.mark.parametrize("scenario", ["worse", "worse, no ids"])
def test_worse_models_are_blocked(scenario):
    assert sum("regression" in failures("rewards", scenario, seed) for seed in range(30)) >= 0.85 * 30


def test_with_a_scored_model_a_changed_set_costs_neither_false_blocks_nor_power():
    assert sum(bool(scored_failures("rewards", one, seed)) for one in SCORED_HARMLESS for seed in range(4)) <= 1
    assert sum("regression" in scored_failures("rewards", "worse, fresh sample", seed) for seed in range(30)) >= 25


@pytest.mark.parametrize("data", [DATA, BY_ANSWER], ids=["label", "expected and predicted"])
def test_an_honest_year_needs_a_person_in_at_most_two_weeks(data):
    assert sum(len(honest_year(data, seed)) for seed in range(2)) <= 2 * 2
