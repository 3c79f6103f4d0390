"""Whatever changes in the config at the same time, a far worse model is blocked, and the gate gives a verdict."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import threshold_tasks as tt
from tests.simulations.releases import OBJECTIVES, History, Requests, release, with_answers

RANDOM = np.random.default_rng(0)
REQUESTS = Requests.draw(RANDOM, 800)
GOOD, RETRAINED, WORSE = (
    with_answers(REQUESTS.scored(RANDOM, harm), RANDOM).assign(amount=lambda rows: 1 + rows["id"] % 3)
    for harm in (0, 0, 2.5)
)
EDITS = {
    "none": lambda rows: rows,
    "shuffled": lambda rows: rows.sample(frac=1, random_state=0),
    "more rows": lambda rows: rows.iloc[[*range(800), *range(200)]].assign(id=range(1000)),
    "fewer rows": lambda rows: rows[:700],
    "other segments": lambda rows: rows.assign(segment=rows["id"] % 3),
}
objectives = st.sampled_from(
    [
        *(
            objective
            for name, objective in OBJECTIVES.items()
            if name not in ("smoothed", "guaranteed 85%", "correct 30%")
        ),
        {"rewards": {"right": "amount", "wrong": -3}},
        {"rewards": {"right": 1, "wrong": -2}, "boost": {"amount": 1, "until_rows": 10**6}},
    ]
)


@st.composite
def terms(draw):
    objective = draw(objectives)
    data = dict(draw(st.sampled_from([{"label": "label"}, {"expected": "expected", "predicted": "predicted"}])))
    data |= {role: column for role, column in (("id", "id"), ("weight", "amount")) if draw(st.booleans())}
    data |= {"segment": "segment"} if objective.get("per_segment") or draw(st.booleans()) else {}
    return objective, {**data, "fold": "fold"}


@settings(max_examples=30)
@given(terms(), terms(), st.sampled_from(list(EDITS)))
def test_no_change_of_terms_or_rows_gets_a_far_worse_model_through(old, new, edit):
    history = History()
    history.submit(release(GOOD, *old))
    history.submit(release(RETRAINED, *old), approve=True)
    comparison = history.submit(release(EDITS[edit](WORSE), *new, settings={"max_drop": 0.9}))
    assert comparison.verdict == "block"
    assert tt.Comparison.model_validate_json(comparison.to_json()).checks == comparison.checks


@settings(max_examples=30)
@given(objectives, objectives, terms())
def test_a_new_objective_alone_passes(old, new, columns):
    data, history = {**columns[1], "segment": "segment"}, History()
    history.submit(release(GOOD, old, data))
    comparison = history.submit(release(GOOD, new, data))
    assert (comparison.verdict, comparison.changes.model) == ("pass", False)
