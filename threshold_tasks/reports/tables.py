"""Tables as files."""

import json
import math
import re
from pathlib import Path

import pandas as pd

from threshold_tasks.data.strings import as_text
from threshold_tasks.tuning.wording import exact

_FORMULA = r"^([=+\-@\t\r])"


def mlflow_table(frame: pd.DataFrame) -> str:
    """Return JSON that MLflow shows as a table. MLflow's log_table would round thresholds to ten decimals."""

    def shown(column: str, cell: float) -> float | str | None:
        if not math.isfinite(cell):
            return None if math.isnan(cell) else exact(cell)
        # MLflow's UI prints every digit, so round here. The CSV file has the full values.
        return cell if column == "threshold" else float(f"{cell:.6g}")

    rows = [list(map(shown, frame.columns, row, strict=True)) for row in frame.to_numpy(float).tolist()]
    return json.dumps({"columns": list(frame.columns), "data": rows})


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV file, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = frame.copy(deep=False)
    for at, (_, column) in enumerate(frame.items()):
        column = column.astype(object) if column.dtype == "category" else column
        if pd.api.types.infer_dtype(column) in ("string", "mixed", "mixed-integer"):
            column = as_text(column)
            is_number = column.str.fullmatch(r"[-+]\d*\.?\d+", na=False)
            safe.isetitem(at, column.str.replace(_FORMULA, r"'\1", regex=True).mask(is_number, column))  # type: ignore[arg-type]
    safe.to_csv(path, index=False, header=[re.sub(_FORMULA, r"'\1", str(name)) for name in frame.columns])
