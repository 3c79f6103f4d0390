"""Write the examples' data, all of it simulated, and the config's JSON Schema: `python configs/generate.py`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from threshold_tasks.config import Config

ROWS = 1500


def support_bot(noise: float, sharpness: float, seed: int) -> pd.DataFrame:
    """One model's answers to the same requests. Noise makes it worse; sharpness only rescales its scores."""
    requests, model = np.random.default_rng(0), np.random.default_rng(seed)
    ease, luck = requests.normal(1.2, 2.0, ROWS), requests.logistic(size=ROWS)
    margin = ease - noise / 2 + luck + model.normal(0, 0.2, ROWS)
    confidence = 1 / (1 + np.exp(-sharpness * (ease + model.normal(0, noise, ROWS))))
    return pd.DataFrame(
        {
            "id": [f"q{number:04}" for number in range(ROWS)],
            "topic": requests.choice(["billing", "delivery", "returns", "account"], ROWS),
            "confidence": confidence.round(5),
            "confidence_2": (np.minimum(confidence, 1 - confidence) * model.uniform(0.3, 1, ROWS)).round(5),
            "correct": np.where(margin > 0, "yes", "no"),
            "in_top_3": np.where(margin > -2, "yes", "no"),
            "relevance": np.select([margin > 1.5, margin > 0], ["high", "moderate"], "none"),
            "fold": np.arange(ROWS) % 10,
        }
    )


def payments() -> pd.DataFrame:
    random = np.random.default_rng(1)
    fraud = random.random(ROWS) < 0.06
    risk = 1 / (1 + np.exp(-random.normal(np.where(fraud, 1.0, -2.0), 1.3)))
    return pd.DataFrame(
        {
            "id": np.arange(ROWS),
            "risk": risk.round(5),
            "distance": (-np.log(risk)).round(5),
            "amount": random.lognormal(4, 1, ROWS).round(2),
            "outcome": np.where(fraud, "fraud", "ok"),
        }
    )


def tickets() -> pd.DataFrame:
    """A classifier that is too sure of some intents and too modest about others, and more so in one language."""
    random, rows = np.random.default_rng(2), 2 * ROWS
    intents = np.array(["refund", "invoice", "delivery", "password", "cancel", "complaint"])
    predicted, language = random.integers(6, size=rows), random.choice(["en", "en", "de", "fr"], rows)
    evidence = random.normal(1, 2, rows)
    right = evidence + random.logistic(size=rows) > 0
    log_odds = evidence + np.linspace(-2, 2, 6)[predicted] + 2.5 * (language == "fr")
    expected = np.where(right, predicted, (predicted + random.integers(1, 6, rows)) % 6)
    columns = {"language": language, "intent": intents[expected], "predicted": intents[predicted]}
    return pd.DataFrame({"id": np.arange(rows), **columns, "confidence": (1 / (1 + np.exp(-log_odds))).round(5)})


def tags() -> pd.DataFrame:
    """A multi-label model. Its scores for the rarer tags are too low."""
    random, columns = np.random.default_rng(3), dict[str, np.ndarray]()
    for name, share, bias in (("bug", 0.3, 1), ("billing", 0.15, 0), ("urgent", 0.08, -1.5), ("legal", 0.04, -3)):
        label = random.random(ROWS) < share
        log_odds = np.log(share / (1 - share)) + 2.2 * random.normal(2.2 * (label - 0.5)) + bias
        columns |= {f"score_{name}": (1 / (1 + np.exp(-log_odds))).round(5), f"label_{name}": label.astype(int)}
    return pd.DataFrame({"id": np.arange(ROWS), **columns})


def language_models() -> pd.DataFrame:
    """A small and a large model answer the same questions."""
    random, columns = np.random.default_rng(4), {}
    ease, tokens = random.normal(0, 2, ROWS), random.integers(100, 900, ROWS)
    for name, skill in (("small", 0.3), ("large", 2.0)):
        log_odds = skill + ease + random.normal(0, 1, ROWS)
        columns[f"{name}_score"] = (1 / (1 + np.exp(-log_odds))).round(5)
        columns[f"{name}_correct"] = (log_odds + random.logistic(size=ROWS) > 0).astype(int)
    return pd.DataFrame({"id": np.arange(ROWS), "tokens": tokens, **columns})


if __name__ == "__main__":
    folder = Path(__file__).parent / "data"
    support_bot(0.3, 1.0, seed=1).to_csv(folder / "support.csv", index=False)
    support_bot(0.3, 0.4, seed=2).to_csv(folder / "support_rescaled.csv", index=False)
    support_bot(2.0, 1.0, seed=3).to_csv(folder / "support_worse.csv", index=False)
    payments().to_csv(folder / "payments.csv", index=False)
    tickets().to_csv(folder / "tickets.csv", index=False)
    tags().to_csv(folder / "tags.csv", index=False)
    language_models().to_csv(folder / "language_models.csv", index=False)
    (folder.parent / "schema.json").write_text(json.dumps(Config.model_json_schema(), indent=2) + "\n")
