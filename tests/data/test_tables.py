"""Type inference for single columns, and the encoding of tables."""

import numpy as np
import pandas as pd
import pytest

import hbnlib as hb
from hbnlib.data.encoding import encode
from hbnlib.data.schema import MISSING, Column, encode_states
from hbnlib.data.type_inference import infer_column_type
from hbnlib.utils.validation import DataWarning

ROW_COUNT = 600
RNG = np.random.default_rng(0)
DAYS = pd.date_range("2020-01-01", periods=ROW_COUNT // 3).repeat(3)


def replace_head(numbers, texts):
    return [*texts, *numbers[len(texts) :]]


COLUMN_CASES = {
    "height": (RNG.normal(170, 9, ROW_COUNT).round().astype(int), "continuous", ""),
    "rating": (RNG.integers(1, 6, ROW_COUNT), "discrete", ""),
    "dose": (RNG.choice([0.5, 1.0, 2.5], ROW_COUNT), "discrete", ""),
    "income": (RNG.choice(10**6, ROW_COUNT, replace=False), "continuous", ""),
    "numbers as text": (RNG.normal(size=ROW_COUNT).astype(str), "continuous", ""),
    "sensor": (
        replace_head(RNG.normal(size=ROW_COUNT), ["Bad", "Bad", "Scan Timeout"]),
        "continuous",
        "'Bad', 'Scan Timeout'",
    ),
    "assay": (
        replace_head(RNG.integers(100, size=ROW_COUNT), [f"<{i}" for i in range(30)]),
        "continuous",
        "30 cells",
    ),
    "ratio": (replace_head(RNG.normal(size=ROW_COUNT), [np.inf]), "continuous", "inf"),
    "corrupted rating": (replace_head(RNG.integers(1, 6, ROW_COUNT), ["Bad"]), "discrete", "'Bad'"),
    "decimal commas": ([f"{i % 90},5" for i in range(ROW_COUNT)], "discrete", "not parsed as numbers"),
    "country": ([f"land {i % 90}" for i in range(ROW_COUNT)], "discrete", ""),
    "constant": ([3.5] * ROW_COUNT, "ignored", "constant"),
    "empty": ([None] * ROW_COUNT, "ignored", "empty"),
    "blank": ([" "] * ROW_COUNT, "ignored", "empty"),
    "row": (RNG.permutation(ROW_COUNT) + 1000, "ignored", "identifier"),
    "patient_id": (RNG.integers(10**6, size=ROW_COUNT // 3).repeat(3), "ignored", "identifier"),
    "lipid": (RNG.integers(100, 300, ROW_COUNT), "continuous", ""),
    "remark": ([f"seen by {i}" for i in range(ROW_COUNT)], "ignored", "free text"),
    "day": (DAYS, "ignored", "dates"),
    "ISO day": (DAYS.strftime("%Y-%m-%dT%H:%M"), "ignored", "dates"),
    "German day": (DAYS.strftime("%d.%m.%Y"), "ignored", "dates"),
    "spelt day": (DAYS.strftime("%d %b %Y"), "ignored", "dates"),
    "timestamp": (1_700_000_000 + 60 * np.arange(ROW_COUNT), "ignored", "dates"),
}


@pytest.mark.parametrize("name", COLUMN_CASES)
def test_encode_infers_kind_in_any_row_order(name):
    cells, kind, note = COLUMN_CASES[name]
    column = pd.Series(cells, name=name)
    column_schema, shuffled = (
        encode(cells.to_frame(), warn=False).schema[name] for cells in (column, column.sample(frac=1, random_state=0))
    )
    assert column_schema.kind == kind
    assert note in column_schema.note if note else not column_schema.note
    assert (shuffled.kind, shuffled.states, shuffled.note) == (
        column_schema.kind,
        column_schema.states,
        column_schema.note,
    )


@pytest.mark.parametrize(
    ("cells", "dtypes", "states"),
    [
        (["b", "a", None, "b"], [object, "str", "string", "category", "large_string[pyarrow]"], ("a", "b")),
        ([1, 0, None, 1], [object, float, "Int8", "Float64", "int64[pyarrow]", "category"], (0, 1)),
        ([True, False, None, True], [object, "boolean", "bool[pyarrow]"], (False, True)),
    ],
)
def test_infer_column_type_codes_independent_of_dtype(cells, dtypes, states):
    for dtype in dtypes:
        column_schema, codes = infer_column_type(pd.Series(cells, dtype=dtype))
        assert (codes.tolist(), repr(column_schema.states)) == ([1, 0, MISSING, 1], repr(states))


@pytest.mark.parametrize("dtype", ["float32", "Float64", "double[pyarrow]", object])
def test_infer_column_type_values_independent_of_dtype(dtype):
    numbers = [None, *np.arange(99) / 4]
    np.testing.assert_array_equal(infer_column_type(pd.Series(numbers, dtype=dtype))[1], np.array(numbers, float))


@pytest.mark.parametrize(
    ("cells", "states", "note"),
    [
        (["Yes", "Yes", "yes ", "YES", "yes.", "no"], ("Yes", "no"), "merged into one state, 'Yes'"),
        (["café", "café", "cafe\u0301", "tea"], ("café", "tea"), "merged into one state"),
        ([1, 1, "1", 2], (1, 2), "merged into one state, 1"),
        (["AA", "Aa", "aa", "AA"], ("AA", "Aa", "aa"), "not merged"),
        (pd.Categorical(["Yes", "yes ", "no"]), ("Yes", "no", "yes "), "not merged"),
        (["None", "NA", "mild", "mild"], ("NA", "None", "mild"), ""),
        (["10", "9", "10", "9"], ("9", "10"), ""),
    ],
)
def test_infer_column_type_reports_label_variants(cells, states, note):
    column_schema, codes = infer_column_type(pd.Series(cells))
    assert column_schema.states == states
    assert note in column_schema.note if note else not column_schema.note
    assert encode_states(pd.Series(cells), states).tolist() == codes.tolist()


def test_column_encode_rejects_unknown_state():
    with pytest.raises(ValueError, match=r"'ward' has no state 'west'.*'north', 'south'"):
        Column("ward", "discrete", ("north", "south")).encode(pd.Series(["north", "west"]))


def test_encode_applies_and_validates_kinds():
    table = pd.DataFrame({name: COLUMN_CASES[name][0] for name in ("height", "rating", "country")})
    kinds = {"height": "discrete", "rating": "continuous", "country": "ignored"}
    assert encode(table, kinds=kinds).kinds == kinds
    for invalid_kinds, message in [
        ({"country": "continuous"}, "contains no number"),
        ({"Height": "discrete"}, "Did you mean 'height'"),
        ({"height": "discret"}, "Did you mean 'discrete'"),
    ]:
        with pytest.raises(ValueError, match=message):
            encode(table, kinds=invalid_kinds)


def test_encode_keep_unused_preserves_categories():
    column = pd.Series(pd.Categorical(["c"] * 3000 + ["a"], ["c", "b", "a"]))
    without_unused = encode(column.to_frame("x"))
    with_unused = encode(column.to_frame("x"), keep_unused=True)
    assert (without_unused.states, without_unused.codes[0, -1]) == ((("c", "a"),), 1)
    assert with_unused.states == (without_unused.schema["x"].states,) == (("c", "b", "a"),)
    assert without_unused.cells("x").tolist() == with_unused.codes[0].tolist()


def test_take_matches_encoding_of_subset():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice(list("xyz"), 60), "b": rng.normal(size=60), "c": [0] * 59 + [1]})
    rows = np.flatnonzero((table.a != "y") & (table.c == 0))
    actual = encode(table).take(rows).narrowed()
    expected = encode(table.iloc[rows], warn=False)
    assert (actual.names, actual.states, actual.kinds, actual.notes) == (
        expected.names,
        expected.states,
        expected.kinds,
        expected.notes,
    )
    assert np.array_equal(actual.codes, expected.codes) and np.array_equal(actual.values[1], expected.values[1])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.zeros((3, 2)), "DataFrame"),
        (pd.DataFrame({"a": []}), "0 rows"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "More than one column is named 'a'"),
        (pd.DataFrame({"a": [[1], [2]]}), "'a' contains non-scalar values"),
        (pd.DataFrame(np.zeros((1, 10_001))), "10,001 columns"),
        (pd.DataFrame(np.broadcast_to(np.int8(0), (10**6, 3000)), copy=False), "3,000,000,000 cells"),
        (pd.DataFrame({"a": pd.Categorical(range(10_001))}), "'a' has 10,001 states"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_encode_rejects_invalid_table(table, message):
    with pytest.raises(ValueError, match=message):
        encode(table)


def test_encode_frequency_weights_match_repeated_rows():
    table = pd.DataFrame({"town": [f"town {i // 2}" for i in range(29)], "sick": [0, 1] * 14 + [0], "n": range(29)})
    weighted = encode(table, weights="n")
    repeated = encode(table.loc[table.index.repeat(table.n), ["town", "sick"]])
    assert (weighted.states, weighted.size) == (repeated.states, repeated.size)
    assert np.array_equal(weighted.codes.repeat(weighted.weights.astype(int), axis=1), repeated.codes)
    for weights, message in [
        ([1, 2], "each of the 29 rows"),
        (-table.n, "row 1 has -1"),
        (0 * table.n, "zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            encode(table, weights=weights)


def test_canonical_order_invariant_to_permutation():
    table = hb.datasets.pima(gaps=True)
    original = encode(table).in_canonical_order()
    permuted = encode(table.sample(frac=1, random_state=0).iloc[:, ::-1]).in_canonical_order()
    assert original.names == permuted.names
    assert np.array_equal(original.codes, permuted.codes)
    assert all(np.array_equal(original.values[v], permuted.values[v], equal_nan=True) for v in original.values)
    assert (original.codes == MISSING).sum() == 652


def test_encode_emits_single_warning_at_caller():
    with pytest.warns(DataWarning) as records:
        encoded = encode(hb.datasets.refinery())
    (warning,) = records
    assert warning.filename == __file__
    assert "'tag36': 1 cell is not a number and counts as missing: 'Scan Timeout'" in str(warning.message)
    assert "'tag4' is ignored: constant" in str(warning.message)
    assert encoded.n_states.max() <= 6
