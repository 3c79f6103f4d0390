"""tune, compare and decide from Python, each beside its fastest peer."""

from functools import partial

import numpy as np
from scipy.stats import ks_2samp
from sklearn.metrics import confusion_matrix_at_thresholds

import threshold_tasks as tt
from benchmarks import guarantees
from benchmarks.measure import SHAPES, arrays, best_times, duration, table
from tests.simulations.sets import REWARDS, RULES, evaluation_set


def sweep(scores, labels, weights=None):
    """scikit-learn's counts at every threshold, and the best under +1/-2/0."""
    _, wrong, _, right, thresholds = confusion_matrix_at_thresholds(labels, scores, sample_weight=weights)
    return thresholds[np.argmax(right - 2 * wrong)]


def tuning(rows, seed):
    for shape in SHAPES:
        scores, labels, weights = arrays(shape, rows, seed)
        assert tt.tune(scores, labels, REWARDS, weights).threshold in (sweep(scores, labels, weights), np.inf)
        ours = [lambda o=o, a=(scores, labels), w=weights: tt.tune(*a, o, w) for o in (REWARDS, *RULES.values())]
        peer, rewards, *rules = best_times(
            lambda a=(scores, labels, weights): sweep(*a), *ours, repeats={1000: 200, 10**6: 5}.get(rows, 2)
        )
        yield [
            f"{shape}, {rows:,}",
            duration(peer),
            duration(rewards),
            f"{peer / rewards:.1f}",
            f"{peer / max(rules):.1f}",
        ]


def comparing(seed):
    config = {"data": {"score": "confidence", "label": "correct", "id": "id"}, "objective": REWARDS}
    old, new = (evaluation_set(10**6, seed + side) for side in (0, 1))
    text = {"id": lambda frame: "q-" + frame["id"].astype(str)}
    far = {"id": lambda frame: frame["id"] * 1_000_003}
    for name, frames in {
        "integer ids": (old, new),
        "integer ids, shuffled": (old, new.sample(frac=1, random_state=seed)),
        "integer ids, shuffled and far apart": (old.assign(**far), new.assign(**far).sample(frac=1, random_state=seed)),
        "text ids, same order": (old.assign(**text), new.assign(**text)),
    }.items():

        def peer(frames=frames):
            ks_2samp(*(frame["confidence"] for frame in frames))
            return [sweep(frame["confidence"], frame["correct"]) for frame in frames]

        theirs, ours = best_times(peer, lambda frames=frames: tt.compare(*frames, config))
        yield [name, duration(theirs), duration(ours), f"{theirs / ours:.1f}"]


def guaranteeing(seed):
    for shape in ("even", "piled up near 1"):
        sample = arrays(shape, 10**6, seed)[:2]
        theirs, ours = best_times(
            *(partial(method, *sample) for method in (guarantees.mapie, guarantees.ours)), repeats=2
        )
        yield [shape, duration(theirs), duration(ours), f"{theirs / ours:.0f}"]


def uncertainty():
    """The example of FINRA's guide, which its toolkit takes 2.5 s for."""
    random = np.random.RandomState(0)
    sample = np.concatenate([random.beta(5, 1, 600), random.beta(2, 3, 3000)]), np.arange(3600) < 600
    return best_times(partial(tt.tune, *sample, {"maximize": "-10*fn - fp"}, credibility=0.5))[0]


def deciding(seed):
    for shape in ("even", "float32"):
        scores, labels, _ = arrays(shape, 10**6, seed)
        policy = tt.tune(scores, labels, REWARDS).policy
        bare, ours = best_times(lambda s=scores: s >= 0.5, lambda s=scores, p=policy: p.decide(s), repeats=50)
        yield [shape, duration(bare), duration(ours), f"{ours / bare:.1f}"]


def main(seed=0):
    header = ["`tt.tune`: scores, rows", "scikit-learn", "Rewards", "Times faster", "Slowest rule, times faster"]
    table(header, (row for rows in (1000, 10**6, 10**7) for row in tuning(rows, seed)))
    table(["`tt.compare`, 1,000,000 rows", "KS test and two sweeps", "Ours", "Times faster"], comparing(seed))
    table(["A guaranteed precision floor, 1,000,000 rows", "MAPIE", "Ours", "Times faster"], guaranteeing(seed))
    print(f"\nThe expected utility of FINRA's example, with its band: {duration(uncertainty())}")
    table(["`Policy.decide`, 1,000,000 scores", "A bare `>=`", "Ours", "Times as long"], deciding(seed))


if __name__ == "__main__":
    main()
