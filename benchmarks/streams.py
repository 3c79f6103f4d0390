"""Measure the stream learners' regret and speed against FINRA's toolkit."""

import argparse
import importlib.util
import sys
import time
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy import stats

import threshold_tasks as tt
from tests.simulations.streams import GUIDE, ROUNDS, SHAPES, Example, play, regret
from tests.support import REWARDS
from threshold_tasks.reports.chart import BLUE, RED, Line, chart

INSTALL = "pip install --no-deps mvtk==0.2.0 public"


# Scores are positive, because the toolkit explores with a threshold of 0.
EXAMPLES = {
    "the guide's": GUIDE,
    "overlapping": Example(0.4, stats.norm(11, 1), stats.norm(10, 1), 2),
    "overlapping, skewed": Example(0.3, stats.gamma(5), stats.gamma(3), 1),
    "overlapping, mostly right": Example(0.6, stats.logistic(21.5), stats.logistic(20), 1, 3),
    "rare (1%)": Example(0.01, stats.norm(12.5, 1), stats.norm(10, 1), 20),
    "rare (2%), long tail": Example(0.02, stats.gamma(6), stats.gamma(1.5), 10),
    "rare (5%), skewed": Example(0.05, stats.lognorm(0.7, scale=4), stats.lognorm(0.7), 5),
}


def toolkit():
    """Load only the toolkit's thresholding module, because its package needs JAX. Return None if it is absent."""
    if (package := importlib.util.find_spec("mvtk")) is None or importlib.util.find_spec("public") is None:
        return None
    spec = importlib.util.spec_from_file_location("thresholding", Path(package.origin).with_name("thresholding.py"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def play_toolkit(module, example, scores, labels):
    learner = module.AdaptiveThreshold(lambda tp, fp, tn, fn: -example.miss * fn - example.false_act * fp)
    acted, threshold = [], 0
    for score, label in zip(scores, labels, strict=True):
        acted.append(score >= threshold)
        threshold = learner(int(label), score)  # It ignores the label unless it was exploring.
    return np.array(acted)


def compare(seeds):
    if (module := toolkit()) is None:
        print(f"FINRA's toolkit is absent, so it is left out. Install it with: {INSTALL}")
    print(f"Regret per round and microseconds per event: {ROUNDS:,} rounds, {seeds} seeds")
    for name, example in EXAMPLES.items():
        found = []
        for seed in track(range(1000, 1000 + seeds), name, console=Console(stderr=True), transient=True):
            scores, labels, gains = example.draw(seed)
            found.append([])
            for ours in (True, False)[: 1 + bool(module)]:
                start = time.process_time()
                if ours:
                    acted = play(tt.AdaptiveThreshold(example.objective, seed=seed), scores, labels)[0]
                else:
                    acted = play_toolkit(module, example, scores, labels)
                found[-1].append([regret(acted, gains), (time.process_time() - start) / ROUNDS * 1e6])
        (lost, micros), *theirs = np.mean(found, axis=0)
        text = f"  {name:26} default {lost:.4f}, {micros:.0f} us"
        for other, slow in theirs:
            text += f"; toolkit {other:.4f}, {slow:.0f} us; ratios {lost / other:.2f}, 1/{slow / micros:.0f}"
        print(text, flush=True)


def exploration(plot):
    lines = []
    for strategy, colour in (("explore_exploit", RED), ("thompson", BLUE)):
        runs = [
            play(tt.AdaptiveThreshold(GUIDE.objective, strategy=strategy, seed=seed), *GUIDE.draw(seed)[:2])
            for seed in range(10)
        ]
        explored = np.array([run[1] for run in runs])
        first, last = explored[:, :100].mean(axis=1), explored[:, -500:].mean(axis=1)
        lost = np.mean([regret(run[0], GUIDE.draw(seed)[2]) for seed, run in enumerate(runs)])
        print(
            f"{strategy}, ten seeds: explores in {first.min():.0%} to {first.max():.0%} of the first 100 rounds "
            f"and {last.min():.1%} to {last.max():.1%} of the last 500; regret {lost:.4f}"
        )
        blocks = explored.reshape(10, -1, 100).mean(axis=2)
        lines.append(Line(strategy, colour, np.arange(50, ROUNDS, 100), blocks.mean(0), blocks.min(0), blocks.max(0)))
    if plot:
        svg = chart("Rounds that explore: mean and range of ten seeds", "round", lines, percent=True)
        Path(plot).write_text(f"{svg}\n", encoding="utf-8")


def convergence():
    print("Distance from the best threshold after 3,000, 30,000 and 100,000 rounds: median and worst of ten seeds")
    cases = {**SHAPES, "30 wrong labels first": (lambda s: s, 2 / 3)}
    for name, (chance, best) in cases.items():
        errors = []
        for seed in range(10):
            random, learner = np.random.default_rng(seed), tt.AdaptiveThreshold(REWARDS, seed=seed)
            while name not in SHAPES and learner.labels < 30:
                play(learner, [random.random()], [False])
            for rounds in (3000, 27_000, 70_000):
                scores = random.random(rounds)
                play(learner, scores.tolist(), (random.random(rounds) < chance(scores)).tolist())
                errors.append(abs(np.clip(learner.threshold, 0, 1) - best))
        pairs = (f"{np.median(part):.3f}, {max(part):.3f}" for part in np.reshape(errors, (10, -1)).T)
        print(f"  {name:22} {' -> '.join(pairs)}")


def flatness():
    print("Microseconds per event and bytes of state, in the first and last tenth of a million events")
    learners = {
        "AdaptiveThreshold": tt.AdaptiveThreshold(REWARDS),
        "  with a window": tt.AdaptiveThreshold(REWARDS, window=10_000),
        "RunningActRate": tt.RunningActRate(0.6),
        "  with a window ": tt.RunningActRate(0.6, window=10_000),
    }
    for name, learner in learners.items():
        random, found = np.random.default_rng(0), []
        for tenth in range(10):
            scores = random.random(100_000)
            scores, labels, start = scores.tolist(), (random.random(100_000) < scores).tolist(), time.process_time()
            if isinstance(learner, tt.AdaptiveThreshold):
                play(learner, scores, labels)
            else:
                sum(map(learner.decide, scores))
            if tenth in (0, 9):
                micros = (time.process_time() - start) * 10
                found.append(f"{micros:.1f} us, {len(learner.state().model_dump_json()):,} bytes")
        print(f"  {name:18} {' -> '.join(found)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="for the comparison with the toolkit, which is slow")
    parser.add_argument("--plot", metavar="SVG", help="where to write the plot of exploration")
    arguments = parser.parse_args()
    exploration(arguments.plot)
    convergence()
    flatness()
    compare(arguments.seeds)


if __name__ == "__main__":
    main()
