"""Run Great Expectations on a frame. Importing this module takes seconds, so import it only where it is used.

It is also the program that `validators.in_another_process` starts, and so imports nothing else of this package.
"""

import gc
import pickle
import sys
import threading
from contextlib import suppress
from typing import Any, Literal

if __name__ == "__main__":
    gc.disable()  # Collecting during the imports below would slow them.

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

# Great Expectations keeps its current context in a global.
_ONE_AT_A_TIME = threading.Lock()


def successes(frame: pd.DataFrame, wanted: list[tuple[str, dict[str, Any]]]) -> list[tuple[str, bool]]:
    """Each expectation's type and success, given the name of its class and its arguments."""
    found = results(frame, [getattr(gx.expectations, name)(**arguments) for name, arguments in wanted], "BOOLEAN_ONLY")
    return [(result.expectation_config.type, bool(result.success)) for result in found]


def results(frame: pd.DataFrame, expectations: list[Any], detail: Literal["BOOLEAN_ONLY", "SUMMARY"]) -> list[Any]:
    """Return each expectation's result, in the order given. Great Expectations reorders them."""
    for index, expectation in enumerate(expectations):
        expectation.meta = {"index": index}
    settings = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    with _ONE_AT_A_TIME:
        context = gx.get_context(mode="ephemeral", project_config=settings)
        asset = context.data_sources.add_pandas("files").add_dataframe_asset("set")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
        suite = gx.ExpectationSuite(name="evaluation set", expectations=expectations)
        found = batch.validate(suite, result_format=detail).results
    if len(found) != len(expectations):
        raise RuntimeError(f"Great Expectations gave {len(found)} results for {len(expectations)} expectations.")
    return sorted(found, key=lambda result: result.expectation_config.meta["index"])


if __name__ == "__main__":
    from tqdm import tqdm

    # The progress bars' own lock is a semaphore, which Python would report as leaked when this process is killed.
    tqdm.set_lock(threading.RLock())
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # The command has ended.
        while True:
            pickle.dump(successes(*pickle.load(sys.stdin.buffer)), replies)
            replies.flush()
