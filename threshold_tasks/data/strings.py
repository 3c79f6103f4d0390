"""Fast operations on columns of text.

Two of them read Arrow's buffers directly, because the library calls take as long as reading the file. On two million
ids, `is_plain_ascii` takes 4 ms and saves 63 ms of Unicode clean-up, and `repeats` takes 78 ms where pandas takes 591.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from threshold_tasks.core.arrays import Mask

TEXT: Any = pd.StringDtype("pyarrow", np.nan)
"""Text in Arrow's memory, with NaN for a blank: pandas' type str."""

_SLICE_ROWS = 1 << 15  # Few enough for the working arrays to stay in the processor's cache.
MIX = np.uint64(0x9E3779B97F4A7C15)
"""The odd multiplier that mixes the bits of every hash. Stored runs depend on it."""


def as_text(column: pd.Series) -> pd.Series:
    """Convert a column of any type to pandas' string type."""
    try:
        return column.astype(TEXT)
    except UnicodeError:  # The column holds binary ids, or an unpaired surrogate from JSON.
        return column.map(ascii, na_action="ignore").astype(TEXT)


def to_arrow(column: pd.Series) -> pa.ChunkedArray:
    """Convert a column of any type to Arrow strings."""
    text = pa.array(as_text(column))
    return (text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])).cast(pa.large_string())


def is_plain_ascii(text: pa.ChunkedArray) -> bool:
    """Whether every cell is ASCII with no spaces, and none is empty."""
    return all((bounds[1:] > bounds[:-1]).all() and data.view(np.int8).min() > 32 for bounds, data in _slices(text))


def fingerprints(text: pa.ChunkedArray) -> np.ndarray:
    """Hash each cell's length and first 256 bytes to an int64. Stored runs depend on these exact values."""
    found, done = np.empty(len(text), np.uint64), 0
    for bounds, data in _slices(text):
        lengths = np.diff(bounds)
        shortest, longest = int(lengths.min()), int(lengths.max())
        padded = np.concatenate([data, np.zeros(8, np.uint8)])
        windows = np.ndarray(len(data) + 1, "<u8", padded, strides=1)
        mixed = found[done : (done := done + len(lengths))]
        mixed[:] = lengths
        for at in range(0, min(longest, 256), 8):
            rows = slice(None) if at < shortest else np.flatnonzero(lengths > at)
            if shortest == longest:
                eight = windows[at::longest][: len(lengths)] << np.uint64(8 * max(at + 8 - longest, 0))
            else:
                eight = windows[bounds[:-1][rows] + at]
                eight <<= (8 * np.maximum(at + 8 - lengths[rows], 0)).view(np.uint64)  # Drops the next cell's bytes.
            eight ^= mixed[rows]
            eight ^= eight >> np.uint64(29)
            eight *= MIX
            mixed[rows] = eight
    return found.view(np.int64)


def repeats(column: pd.Series) -> Mask:
    """Mark the rows whose value an earlier row has. Blanks never count."""
    found = np.zeros(len(column), bool)
    keys = column.to_numpy() if pd.api.types.is_integer_dtype(column.dtype) else fingerprints(to_arrow(column))
    if (keys[1:] > keys[:-1]).all():
        return found
    ordered = np.sort(keys)  # Sorting takes far less memory than a hash table.
    if len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        rows = np.flatnonzero(pd.Series(keys, copy=False).isin(shared))
        found[rows] = column.iloc[rows].duplicated() & column.iloc[rows].notna()
    return found


def _slices(text: pa.ChunkedArray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield slices of the column, each as the offsets of its cells and their bytes."""
    for chunk in text.chunks:
        _, offsets, data = chunk.buffers()
        for start in range(0, len(chunk), _SLICE_ROWS):
            bounds = np.frombuffer(
                offsets, np.int64, min(_SLICE_ROWS, len(chunk) - start) + 1, 8 * (chunk.offset + start)
            )
            yield bounds - bounds[0], np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
