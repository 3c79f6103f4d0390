import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from threshold_tasks.data import cells, strings


@given(st.decimals(0, 100, places=6), st.sampled_from(".,"))
def test_a_percentage_has_the_bits_of_the_plain_number(percent, mark):
    column = pd.Series([f"{percent:f}%".replace(".", mark)])
    assert cells.numbers(column)[0] == float(percent / Decimal(100))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "2,345.5"], [1234, 2345.5]),
        (["1.234", "2.345,5", "1\u00a0000,5"], [1234, 2345.5, 1000.5]),
        (["1.234", "7"], [1.234, 7]),
        (["1,234", "7"], [math.inf, 7]),
        (["1,234", "0.5"], [math.inf, 0.5]),
        (["\u22120.5", " ", None, "NaN", "n/a", "1,2,3"], [-0.5, math.nan, math.nan, math.nan, math.inf, math.inf]),
        (["0.5", "NA", "NULL", "\\N"], [0.5, math.nan, math.nan, math.nan]),
    ],
)
@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_a_number_is_read_only_where_its_column_leaves_no_doubt(written, meant, dtype):
    np.testing.assert_array_equal(cells.numbers(pd.Series(written, dtype=dtype)), meant)


@given(st.lists(st.sampled_from([0, 1, -1, 2]), min_size=1), st.sampled_from([int, float, "Int64", "str", "category"]))
def test_labels_are_spelled_alike_whatever_their_type(labels, dtype):
    assert list(cells.words(pd.Series(labels).astype(dtype))) == list(map(str, labels))


@given(st.lists(st.none() | st.text("aé", max_size=2).map(lambda s: s * 5) | st.text("ab", max_size=9)))
def test_repeats_are_the_values_seen_before(values):
    half = len(values) // 2
    column = pd.concat([pd.Series(part, dtype="str") for part in (values[:half], values[half:])])
    assert list(strings.repeats(column)) == [v is not None and v in values[:i] for i, v in enumerate(values)]


def test_long_ids_that_differ_only_at_the_end_are_no_repeats():
    assert not strings.repeats(pd.Series(["x" * 300 + "a", "x" * 300 + "b"])).any()


@pytest.mark.parametrize("written", [["007", "7"], ["1", "-0"], ["1", "0x10"], ["1", "9" * 30]])
def test_ids_stay_text_where_a_number_would_lose_something(written):
    assert list(cells.ids(pd.Series(written))) == written
