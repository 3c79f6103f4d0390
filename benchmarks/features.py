"""Every feature through Python, the command line and the flow, and how its cost grows with ten times the rows."""

import os
import tracemalloc
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import threshold_tasks as tt
from benchmarks.measure import THRESHOLDS, best_times, cost, duration, table, write_config
from tests.simulations.sets import REWARDS, RULES, evaluation_set
from threshold_tasks.cli.app import ENVIRONMENT
from threshold_tasks.cli.engine import prefect_session

SIZES = (100_000, 1_000_000)
ACTIONS = [
    {"name": "answer", "rewards": {"right": 1, "wrong": -3}},
    {"name": "hedge", "rewards": {"right": 0.6, "wrong": -0.6}},
    {"name": "offer_three", "label": "in_top_3", "rewards": {"right": 0.2, "wrong": -0.3}},
    {"name": "ignore", "rewards": 0},
]
STAGES = [
    {"name": "small", "score": "score_a", "label": "label_a", "cost": 0.01, "rewards": {"right": 1, "wrong": -2}},
    {"name": "large", "score": "score_b", "label": "label_b", "cost": 0.2, "rewards": {"right": 1, "wrong": -2}},
    {"name": "human", "rewards": 0},
]
# Each with what it adds to the config's data section.
OBJECTIVES = {
    "Rewards": (REWARDS, {}),
    "Several actions": ({"actions": ACTIONS}, {}),
    "Rewards by row": ({"rewards": {"right": "0.9 * amount", "wrong": -40}}, {}),
    "1,000 segments": (REWARDS, {"segment": "topic"}),
    "`per_segment`, 1,000": ({**REWARDS, "per_segment": True}, {"segment": "topic"}),
    "Smoothed": ({**REWARDS, "estimator": "smoothed"}, {}),
    "Guaranteed": ({**RULES["precision 85%"], "confidence": 0.95}, {}),
    "A guarantee in groups, at a prevalence": (
        {**RULES["precision 85%"], "confidence": 0.95},
        {"group": "bundle", "prevalence": 0.5},
    ),
    "A limit on one action": ({"actions": ACTIONS[:2] + ACTIONS[3:], "at_most": {"hedge.rate": 0.05}}, {}),
    "`every_segment`, 10": (
        {**RULES["precision 85%"], "every_segment": True, "per_segment": True},
        {"segment": "team"},
    ),
    "`per_class`, 1,000": ({**REWARDS, "per_class": True}, {"predicted": "topic"}),
    "Multi-label, 2 classes": ({"maximize": "macro_f1"}, {"score": "score_{class}", "label": "label_{class}"}),
    "A cascade of two": ({"actions": STAGES}, {"score": None, "label": None}),
}
# A function of a config and a frame, and the command that does the same.
OTHERS = {
    "Uncertainty": (partial(tt.tune_config, uncertainty=True), None),
    "Calibration": (tt.calibrate, ["calibrate"]),
    "Elicitation, with a pick": (lambda c, rows: tt.elicit(c, data=rows, picks=[0.7]), ["elicit", "--pick", "0.7"]),
}


def python_costs(function, config, frames):
    seconds, peaks = best_times(*(partial(function, config, frame) for frame in frames), repeats=3), []
    for frame in frames:
        tracemalloc.start()
        function(config, frame)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return [duration(seconds[1]), f"{seconds[1] / seconds[0]:.1f}", f"{peaks[1] / peaks[0]:.1f}"]


def flow_seconds(config):
    """A later run, with its gate, uncertainty and report, in a process that has the flow imported."""
    from threshold_tasks.flows import update_thresholds

    def later():
        with suppress(tt.Blocked):
            update_thresholds(config)

    update_thresholds(config, "old.parquet")
    return duration(best_times(later, repeats=1)[0])


def with_every_column(size, seed):
    frame, other = evaluation_set(size, seed, segments=1000), evaluation_set(size, [seed, 1])
    return frame.assign(
        bundle=frame["id"] // 20,
        team=other["topic"],
        score_a=frame["confidence"],
        label_a=frame["correct"],
        score_b=other["confidence"],
        label_b=other["in_top_3"],
    )


def rows(seed):
    frames = [with_every_column(size, seed) for size in SIZES]
    frames[1].to_parquet("new.parquet")
    with_every_column(SIZES[1], seed + 1).to_parquet("old.parquet")
    for number, (name, (objective, data)) in enumerate(OBJECTIVES.items()):
        config = write_config(Path.cwd(), {"path": "new.parquet", **data}, objective, f"model-{number}")
        command = duration(cost([THRESHOLDS, "tune", config], ".", 2).seconds)
        yield [name, *python_costs(tt.tune_config, config, frames), command, flow_seconds(config)]
    config = write_config(Path.cwd(), {"path": "new.parquet"})
    for name, (function, words) in OTHERS.items():
        command = duration(cost([THRESHOLDS, words[0], config, *words[1:]], ".", 2).seconds) if words else "in the flow"
        yield [name, *python_costs(function, config, frames), command, ""]


def main(seed=0):
    with TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(ENVIRONMENT, PREFECT_HOME=folder)
        with prefect_session():
            header = ["1,000,000 rows", "Python", "Time grew", "Memory grew", "Command line", "Whole flow"]
            table(header, rows(seed))


if __name__ == "__main__":
    main()
