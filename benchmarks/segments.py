"""How often per_segment gives a segment its own threshold, rightly and wrongly, and how long it takes."""

import numpy as np

import threshold_tasks as tt

SAMPLES = 300
OBJECTIVE = {"rewards": {"right": 1, "wrong": -2}, "per_segment": True}


def sample(random, segments, rows, different):
    """The chance of being right is the score, or its fourth root in the segments numbered below `different`."""
    scores, segment = random.random(segments * rows), np.arange(segments * rows) % segments
    return scores, random.random(len(scores)) < np.where(segment < different, scores**0.25, scores), segment


def with_own(scores, labels, segment):
    return tt.tune(scores, labels, OBJECTIVE, segments=segment).policy.segments


def main():
    random = np.random.default_rng(0)
    for rows in (100, 300, 1000):
        wrongly = np.mean([bool(with_own(*sample(random, 10, rows, 0))) for _ in range(SAMPLES)])
        rightly = np.mean(["0" in with_own(*sample(random, 10, rows, 1)) for _ in range(SAMPLES)])
        print(f"10 segments of {rows:,} rows: any split when alike {wrongly:.0%}; the odd one found {rightly:.0%}")


if __name__ == "__main__":
    main()
