"""Sets as folders of Parquet files."""

import numpy as np


def write_parts(frame, folder, parts=4):
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), parts)):
        frame.iloc[rows].to_parquet(folder / f"part-{number}.parquet")
    return folder
