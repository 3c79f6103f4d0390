"""Write the example log for `thresholds rewards`: `python configs/generate_log.py`. Every row is simulated."""

from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 3000


def requests() -> pd.DataFrame:
    """A wrong answer drives users away more than silence does; a right one sells 7% of the time, at about 22."""
    random = np.random.default_rng(0)
    outcome = random.choice(3, ROWS, p=[0.55, 0.2, 0.25])
    bought = random.random(ROWS) < np.array([0.07, 0.01, 0.03])[outcome]
    came_back = random.random(ROWS) < np.array([0.6, 0.25, 0.45])[outcome]
    return pd.DataFrame(
        {
            "outcome": np.array(["right", "wrong", "ignored"])[outcome],
            "profit": (bought * random.gamma(8, 22 / 8, ROWS)).round(2),
            "came_back": np.where(came_back, "yes", "no"),
        }
    )


if __name__ == "__main__":
    requests().to_csv(Path(__file__).parent / "data" / "requests.csv", index=False)
