"""Time reading and checking an evaluation set against pandas reading the same file.

python -m benchmarks.reading [ROWS]
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.measure import best_times, duration, table
from threshold_tasks import load_config
from threshold_tasks.data.checking import load_evaluation
from threshold_tasks.data.evaluation import interpret, read

DATA = {"score": "score", "expected": "expected", "predicted": "predicted", "id": "id", "segment": "topic"}


def simulated(rows):
    random = np.random.default_rng(0)
    intents, score = np.array([f"intent_{n}" for n in range(150)], object), random.random(rows).round(6)
    expected = random.integers(150, size=rows)
    return pd.DataFrame(
        {
            "id": "request-" + pd.Series(random.permutation(rows)).astype("str"),
            "topic": pd.Categorical.from_codes(expected // 15, [f"topic_{n}" for n in range(10)]),
            "expected": pd.Categorical.from_codes(expected, intents),
            "predicted": pd.Categorical.from_codes(np.where(random.random(rows) < score, expected, 0), intents),
            "score": score,
        }
    )


def main(rows=2_000_000):
    config, frame = load_config({"data": DATA}), simulated(rows)
    tenth, european = frame[: rows // 10], {"sep": ";", "decimal": ","}
    broken = tenth.assign(note="two\nlines")
    cases = [
        ("CSV", frame, partial(frame.to_csv, index=False), pd.read_csv),
        ("CSV", tenth, partial(tenth.to_csv, index=False), pd.read_csv),
        (
            "CSV, decimal commas",
            tenth,
            partial(tenth.to_csv, index=False, **european),
            partial(pd.read_csv, **european),
        ),
        ("CSV, line breaks in cells", broken, partial(broken.to_csv, index=False), pd.read_csv),
        ("JSON Lines", tenth, partial(tenth.to_json, orient="records", lines=True), partial(pd.read_json, lines=True)),
        ("Parquet", frame, frame.to_parquet, pd.read_parquet),
    ]

    def timed(path, name, written, write, read_with_pandas):
        write(path)
        readers = (
            partial(read_with_pandas, path),
            lambda: interpret(read(config, path), config),
            partial(load_evaluation, config, path),
        )
        pandas, typed, checked = best_times(*readers)
        ratios = (f"{seconds / pandas:.1f}" for seconds in (typed, checked))
        return [f"{name}, {len(written):,} rows", duration(pandas), duration(typed), *ratios]

    with TemporaryDirectory() as folder:
        table(
            ["Five columns, read and typed", "pandas", "Ours", "Times as long", "With our checks"],
            (timed(Path(folder, "set"), *c) for c in cases),
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
