"""The starter config of `thresholds init`: the guessed columns, as commented YAML."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from threshold_tasks.config import Config, Validation
from threshold_tasks.config.fields import is_address
from threshold_tasks.config.loading import checked
from threshold_tasks.data.checking import checked_evaluation, load_evaluation
from threshold_tasks.data.evaluation import mapped_columns
from threshold_tasks.data.guessing import ColumnGuess, guess_columns
from threshold_tasks.data.guessing.review import Review, review
from threshold_tasks.data.table import read_table
from threshold_tasks.documents import Document

# For each key of the data section: its comment, and an example if the key is worth showing when it is unset.
_KEYS = {
    "path": ("relative to this file; --data overrides it", None),
    "score": ("a column, or a formula over columns", None),
    "label": ("whether acting on the row would be right", None),
    "positive": ("the labels that count as right", None),
    "negative": ("the labels that count as wrong", None),
    "missing": ("how the file spells a label that is not known", None),
    "expected": ("a row is right when expected and predicted are equal", None),
    "predicted": ("the model's answer", None),
    "id": ("pairs rows between runs, which shows smaller drops", "id"),
    "hash_ids": ("store a hash in place of each id and group", None),
    "segment": ("is reported and gated on its own", "topic"),
    "weight": ("how much traffic each row stands for", "weight"),
    "group": ("rows that belong together, and so are not independent", "user_id"),
    "prevalence": ("the share of right rows in real traffic, if this set has another", "2%"),
    "fold": ("the cross-validation fold that scored the row", None),
    "direction": ("lower, for distances: act when score <= threshold", "lower"),
    "unlabeled": ("for blank labels: error (the default), drop or wrong", "drop"),
    "unscored": ("for blank scores: error (the default), drop or unanswered", "unanswered"),
}
_REWARDS = """\
  # What each outcome is worth to you. The threshold follows from these on every run.
  # With these, acting pays where the model is right at least two times in three.
  rewards: {right: 1, wrong: -2, ignored: 0}
  # Or, instead of rewards, a rule: act as often as possible while right 85% of the time.
  # maximize: act_rate
  # at_least: {precision: 0.85}
  estimator: smoothed  # a threshold that is steadier than the exact optimum, and does better on fresh data"""


class InitResult(Document):
    """What `thresholds init --json` prints."""

    format: Literal[1] = 1
    config: str
    data: dict[str, Any]
    rows: int
    model: bool = False
    """Whether the file holds inputs, so that the config has `model`."""
    summary: str | None = None
    """How many rows are right, and how well the scores rank them."""


@dataclass(frozen=True)
class Starter:
    text: str
    name: str
    guess: ColumnGuess
    review: Review | None
    """A file of inputs, or with a column for each class, has none."""


def start(source: str, out: Path, given: dict[str, Any], act_rate: float | None, model: str | None) -> Starter:
    """Make the config for a file, to be written to `out`. Raise UserError if the set is unfit, or to ask a question."""
    guess = guess_columns(source, given, labelled=act_rate is None, of_inputs=model is not None)
    name = model or _name_of(source)
    config = checked(Config, {"name": name, "data": guess.data, "model": {} if guess.inputs else None}, "init")
    reviewed = None
    if config.model:
        _check_inputs(config, source)
    elif not (evaluation := load_evaluation(config, source)).data.multi_label:
        reviewed = review(evaluation, given)
        guess = replace(guess, data=guess.data | ({"direction": "lower"} if reviewed.direction == "lower" else {}))
    return Starter(_text(source, out, guess, act_rate, name), name, guess, reviewed)


def _name_of(source: str) -> str:
    """The name of the file, or for a pattern that of its folder."""
    path = Path(re.split(r"[?*{]", source)[0]).absolute()
    return re.sub(r"[^\w-]+", "-", path.name.partition(".")[0]).strip("-_")[:100] or "model"


def _text(source: str, out: Path, guess: ColumnGuess, act_rate: float | None, name: str) -> str:
    remote = is_address(source)
    path = source if remote else Path(os.path.relpath(Path(source).resolve(), out.parent.resolve())).as_posix()
    data = {"path": path, **guess.data}
    lines = [
        f"  {'' if key in data else '# '}{key}: {_yaml_value(value)}".ljust(34) + f"  # {comment}"
        for key, (comment, example) in _KEYS.items()
        if (value := data.get(key, guess.optional.get(key, example))) is not None
    ]
    rule = f"  maximize: act_rate\n  at_most: {{act_rate: {act_rate}}}  # act on the best-scored rows, up to this share"
    usual = Validation().min_rows
    few = f"; a threshold from under {usual} is mostly chance" if guess.rows < usual else ""
    mapped = "\n".join(lines)
    if guess.inputs:
        mapped += "\n\nmodel: {}  # score the registered model of that name. Its signature says which columns it takes"
    return f"""\
name: {_yaml_value(name)}  # the MLflow registered model and experiment

data:
{mapped}

objective:
{_REWARDS if act_rate is None else rule}

validation:
  min_rows: {min(usual, guess.rows)}  # a smaller set is refused{few}
  # score_range: [0, 1]
  # suite: expectations.json  # a Great Expectations suite of your own

# gate:
#   max_drop: 1%  # the drop in value to tolerate, as a share of what is at stake
"""


def _check_inputs(config: Config, source: str) -> None:
    """Raise UserError if a file of inputs breaks a rule, with stand-ins for the model's outputs."""
    data = config.data
    table = read_table(source, [column for role, column in mapped_columns(config).items() if role != "predicted"])
    outputs: dict[str, Any] = {
        data.score: 0.5,
        **({data.predicted: table.frame[data.expected]} if data.predicted else {}),
    }
    if len(table.frame.columns):
        checked_evaluation(replace(table, frame=table.frame.assign(**outputs)), config.with_data(unscored="error"))


def _yaml_value(value: Any) -> str:
    """Format a value for YAML, in quotes unless it is sure to be read back as the same text."""
    if value is True:
        return "true"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml_value, value))}]"
    if re.fullmatch(r"[A-Za-z][\w./-]*", value) and value.lower() not in ("null", "true", "false"):
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
