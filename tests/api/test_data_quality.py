"""Data quality issues raise a warning and do not change the learned graph. Clean tables are not modified."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import hbnlib as hb
from hbnlib.api.search_table import prepare_search_data
from hbnlib.utils.validation import DataWarning

for_each_method = pytest.mark.parametrize("method", hb.methods.NAMES)
DUPLICATE_MERGING_METHODS = [name for name in hb.methods.NAMES if not name.startswith(("wang", "bnsvo", "ibnsvo"))]
CHAIN = {frozenset(pair) for pair in zip("abcde", "bcdef", strict=True)}


def get_skeleton(graph):
    return set(map(frozenset, graph.edges))


def make_normal_table(row_count=500, column_count=8, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, column_count))).add_prefix("x")


def make_discrete_table(row_count=500, column_count=20, n_states=3, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).integers(n_states, size=(row_count, column_count))).add_prefix("x")


def make_chain_table(row_count=600):
    return make_normal_table(row_count, 6).cumsum(axis=1).set_axis(list("abcdef"), axis=1)


def call_expecting_warning(message, function, *arguments, **options):
    with pytest.warns(DataWarning, match=message) as caught:
        result = function(*arguments, **options)
    assert len(caught) == 1
    return result


def prepare_search_table(table, **options):
    return prepare_search_data(table, None, **options).select_search_rows()


def is_unmodified(table, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        actual = prepare_search_table(table, **options)
    flagged_columns = [
        column for column in actual.schema.values() if column.missing_codes or column.copy_of is not None
    ]
    return actual.n_rows == len(table) and not actual.changes and not flagged_columns


TOTAL_ROWS = {
    "normal": lambda: (make_normal_table(2000), make_normal_table(2000).sum()),
    "heavy tails": lambda: (table := np.exp(2 * make_normal_table(60)), table.sum().round(2)),
    "ratings": lambda: (make_discrete_table(column_count=8), make_discrete_table(column_count=8).sum()),
}


@pytest.mark.parametrize("case", TOTAL_ROWS)
def test_learn_excludes_total_row(case):
    table, row = TOTAL_ROWS[case]()
    corrupted = table.copy()
    corrupted.loc["last"] = row
    result = call_expecting_warning("Row 'last' is excluded", hb.learn, corrupted)
    expected = hb.learn(table)
    assert (get_skeleton(result.dag), result.kinds) == (get_skeleton(expected.dag), expected.kinds)
    assert result.stats.score == pytest.approx(expected.stats.score)
    assert result.data_changes == (hb.DataChange("total_row", None, ("last",)),)


@for_each_method
def test_learn_and_bootstrap_skip_duplicate_rows(method):
    table = make_chain_table(200)
    doubled = pd.concat([table, table])
    result = call_expecting_warning("skips 200 rows", hb.learn, doubled, method=method)
    assert set(result.dag.edges) == set(hb.learn(table, method=method).dag.edges)
    assert len(result.labels) == 400
    confidence = call_expecting_warning("skips 200 rows", hb.bootstrap, doubled, method=method, resamples=2)
    assert confidence.table.equals(hb.bootstrap(table, method=method, resamples=2).table)


@pytest.mark.parametrize("row_count", [30, 300, 3000])
def test_prepare_data_keeps_heavy_tails_and_point_masses(row_count):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        size = np.exp(rng.normal(0, 2.5, (row_count, 1)))
        noise = rng.normal(size=(row_count, 12))
        tables = [
            rng.standard_cauchy((row_count, 12)),
            size * np.exp(noise),
            rng.standard_t(2, (row_count, 12)).cumsum(axis=1),
            (rng.pareto(1, (row_count, 12)) * 3).round(),
            (rng.random((row_count, 1)) < 0.5) * (5000 + noise),
        ]
        for data in tables:
            search_table = prepare_search_table(pd.DataFrame(data), warn=False)
            assert search_table.n_rows >= row_count - 3
            assert all(column.copy_of is None for column in search_table.schema.values())


@pytest.mark.parametrize("name", ["pima", "college_plans", "sachs", "wind_mast"])
def test_prepare_data_keeps_bundled_datasets_unmodified(name):
    assert is_unmodified(getattr(hb.datasets, name)())


@for_each_method
def test_learn_treats_sentinel_as_missing(method):
    table = make_chain_table(300)
    missing_mask = np.random.default_rng(1).random(table.shape) < 0.1
    result = call_expecting_warning(
        "'a': sentinel values count as missing", hb.learn, table.mask(missing_mask, -999), method=method
    )
    assert set(result.dag.edges) == set(hb.learn(table.mask(missing_mask), method=method).dag.edges)


@pytest.mark.parametrize(
    ("values", "sentinels", "kind"),
    [
        (np.arange(18, 91), [9998, 9999], "continuous"),
        (np.arange(0, 200_000, 700), [-999], "continuous"),
        (np.linspace(0, 1, 60), [-999.9, 9999], "continuous"),
        (np.arange(1, 6).repeat(9), [-9], "discrete"),
        (np.arange(1, 5).repeat(9), [98, 99], "discrete"),
    ],
)
def test_prepare_data_detects_sentinels_and_encode_masks_them(values, sentinels, kind):
    data = pd.Series([*values, *sentinels * 3], name="x")
    column = call_expecting_warning("sentinel values", prepare_search_table, data.to_frame()).schema["x"]
    assert (column.missing_codes, column.kind) == (tuple(sorted(set(sentinels))), kind)
    np.testing.assert_array_equal(column.encode(data), column.encode(data.mask(data.isin(sentinels))))


@pytest.mark.parametrize("values", [[*range(18, 91), 99, 99, 99], [0, 50, 99] * 9, [*range(500, 520), *[0] * 30]])
def test_prepare_data_keeps_valid_extreme_values(values):
    assert is_unmodified(pd.DataFrame({"x": values}))


def test_predict_masks_sentinels_detected_by_learn(tmp_path):
    table = make_chain_table()
    missing_mask = np.random.default_rng(1).random(table.shape) < 0.1
    result = call_expecting_warning("-999", hb.learn, table.mask(missing_mask, -999))
    assert get_skeleton(result.dag) == CHAIN
    assert result.network.sample(1000).min(axis=None) > -20
    result.network.save(tmp_path / "chain.json")
    for network in (result.network, hb.load(tmp_path / "chain.json")):
        with_sentinel, with_nan = (
            network.predict(table.mask(missing_mask, fill_value).head(30), "c") for fill_value in (-999, np.nan)
        )
        assert with_sentinel.tolist() == pytest.approx(with_nan.tolist())


def test_prepare_data_keeps_table_when_clean_is_false():
    table = pd.concat([make_discrete_table().assign(copy=lambda t: t.x0, x1=lambda t: t.x1.replace(2, -999))] * 2)
    assert is_unmodified(table, clean=False)
    assert not is_unmodified(table)


@pytest.mark.parametrize("method", ["auto", "hc", "pc-stable", "mmhc", "bnsvo"])
def test_learn_with_sampling_weights_adds_no_false_edges(method):
    table = make_discrete_table()
    weights = np.random.default_rng(1).lognormal(-0.5, 1, 500)
    actual = hb.learn(table, method=method, sampling_weights=1e4 * weights).dag
    assert actual.number_of_edges() <= hb.learn(table, method=method).dag.number_of_edges() + 3
    effective_sample_size = round(weights.sum() ** 2 / (weights**2).sum())
    assert get_skeleton(
        call_expecting_warning(
            f"effective sample size of {effective_sample_size}", hb.learn, table, method=method, weights=weights
        ).dag
    ) == get_skeleton(actual)


def test_sampling_weights_correct_selection_bias():
    rng = np.random.default_rng(0)
    table = make_discrete_table(6000, 2, n_states=2, seed=1)
    table["w"] = np.where(table.x0 == table.x1, 1, 3)
    table = table[rng.random(6000) < 1 / table.w]
    assert hb.learn(table[["x0", "x1"]]).dag.number_of_edges() == 1
    assert hb.learn(table, sampling_weights="w").dag.number_of_edges() == 0
    assert hb.independence_test(table, "x0", "x1", sampling_weights="w").p_value > 0.01
    assert (hb.bootstrap(table, sampling_weights="w", resamples=20).table.presence < 0.3).all()
    with pytest.raises(ValueError, match="not both"):
        hb.learn(table, weights="w", sampling_weights="w")


@pytest.mark.parametrize(
    "table",
    [make_discrete_table(), make_discrete_table(n_states=2), make_normal_table()],
    ids=["three", "two", "normal"],
)
def test_prepare_data_warns_when_integer_weights_are_not_frequencies(table):
    weights = np.random.default_rng(0).integers(500, 9000, 500)
    assert (
        call_expecting_warning(
            "weights= gives frequency weights.*sampling_weights=", prepare_search_table, table, weights=weights
        ).size
        == weights.sum()
    )


@pytest.mark.parametrize("name", ["asia", "child", "alarm"])
def test_prepare_data_distinguishes_random_duplicates_from_doubled_table(name):
    for row_count in (3000, 30_000):
        table = hb.datasets.network(name).sample(row_count)
        assert is_unmodified(table)
        assert is_unmodified(table.groupby(list(table)).size().reset_index(name="n"), weights="n")
        assert is_unmodified(pd.get_dummies(table.iloc[:, :6], drop_first=True))
        deduplicated = call_expecting_warning("duplicate others", prepare_search_table, pd.concat([table, table]))
        assert np.array_equal(
            deduplicated.in_canonical_order().codes, prepare_search_table(table).in_canonical_order().codes
        )


@pytest.mark.parametrize(
    "table",
    [make_discrete_table(), make_discrete_table(n_states=2), make_normal_table()],
    ids=["three", "two", "normal"],
)
def test_prepare_data_deduplicates_partially_repeated_table(table):
    assert (
        call_expecting_warning("skips 170 rows", prepare_search_table, pd.concat([table, table.head(170)])).n_rows
        == 500
    )


def test_prepare_data_deduplicates_one_to_many_join():
    table = make_normal_table().assign(key=[f"person {i}" for i in range(500)])
    actual = call_expecting_warning(
        "duplicate others",
        prepare_search_table,
        table.loc[table.index.repeat(np.random.default_rng(0).geometric(0.3, 500))],
    )
    assert (actual.n_rows, actual.kinds["key"]) == (500, "ignored")


@pytest.mark.parametrize("method", DUPLICATE_MERGING_METHODS)
def test_learn_keeps_edges_with_rescaled_duplicate_column(method):
    result = call_expecting_warning(
        "'w': a duplicate of 'c'", hb.learn, make_chain_table().assign(w=lambda t: 0.5 * t.c), method=method
    )
    assert get_skeleton(result.dag) == CHAIN | {frozenset("cw")}
    assert "adjacent only to 'c'" in result.notes["w"]


@pytest.mark.parametrize(
    "transform", [lambda c: -c, np.exp, lambda c: (1.8 * c + 32).round(1), lambda c: c.mask(c.index % 9 == 0)]
)
def test_prepare_data_detects_transformed_duplicate_columns(transform):
    assert (
        call_expecting_warning(
            "a duplicate", prepare_search_table, make_chain_table().assign(w=lambda t: transform(t.c))
        )
        .schema["w"]
        .copy_of
        == "c"
    )


def test_prepare_data_keeps_correlated_and_randomly_equal_columns():
    assert is_unmodified(
        make_chain_table().assign(w=lambda t: t.c.clip(0), v=lambda t: t.d + 0.01 * make_normal_table(600, 1, 5).x0)
    )
    assert is_unmodified(make_discrete_table(12, 300, n_states=2))
    assert is_unmodified(make_normal_table(5, 100))


@pytest.mark.parametrize("n_codes", [3, 30])
def test_bootstrap_keeps_presence_with_recoded_duplicate_column(n_codes):
    rng = np.random.default_rng(0)
    code = rng.integers(n_codes, size=1500)
    table = pd.DataFrame({"code": code, "label": [f"shop {k * 7 % n_codes}" for k in code]})
    table["sale"] = rng.random(1500) < np.where(code % 2, 0.2, 0.8)
    assert call_expecting_warning("a duplicate", hb.bootstrap, table, resamples=10).table.presence.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("constraints", "arc"),
    [({"leaves": ["c"]}, "wc"), ({"required": [("w", "d")]}, "wd"), ({"tiers": [["a", "b", "w"], ["c"]]}, "wc")],
)
def test_learn_selects_duplicate_column_by_knowledge(constraints, arc):
    table = make_chain_table().assign(w=lambda t: 2 * t.c)
    dag = call_expecting_warning("a duplicate", hb.learn, table, method="pc", knowledge=hb.Knowledge(**constraints)).dag
    assert dag.has_edge(*arc)
    assert set(dag.to_undirected()["w"]) == set("bcd")


@pytest.mark.parametrize(
    ("name", "start", "row_count", "kind"),
    [
        ("year", 1960, 60, "continuous"),
        ("FiscalYear", 1700, 300, "continuous"),
        ("dose_mg", 1, 60, "continuous"),
        ("temperature", 20, 60, "continuous"),
        ("Unnamed: 0", 0, 60, "ignored"),
        ("subject", 1, 60, "ignored"),
        ("invoice", 1001, 600, "ignored"),
    ],
)
@pytest.mark.filterwarnings("ignore::hbnlib.utils.validation.DataWarning")
def test_learn_distinguishes_regular_measurements_from_identifiers(name, start, row_count, kind):
    table = pd.DataFrame(
        {name: start + np.arange(row_count), "y": np.arange(row_count) + 5 * make_normal_table(row_count).x0}
    )
    result = hb.learn(table)
    assert (result.kinds[name], result.dag.number_of_edges()) == (kind, kind == "continuous")


@for_each_method
def test_bootstrap_accepts_columns_absent_from_resample(method):
    table = make_chain_table(60).assign(
        rare=pd.Series([0.3, 1.7, 2.2, 5.1]), seldom=pd.Series(["u", "v", "u"], [9, 20, 31])
    )
    knowledge = hb.Knowledge(required=[("a", "rare")])
    actual = hb.bootstrap(table, method=method, knowledge=knowledge, resamples=20, fraction=0.4).pattern(1)
    assert actual.has_edge("a", "rare")
    assert set(actual) == set(table)


@pytest.mark.parametrize(
    ("arcs", "message"),
    [(np.ones((2, 2), int), "bool array"), (np.eye(2, dtype=bool), "not within"), (~np.eye(2, dtype=bool), "cycle")],
)
def test_learn_validates_graph_of_custom_method(arcs, message):
    @dataclass(frozen=True)
    class CustomMethod(hb.methods.Method):
        def run(self, problem):
            return hb.methods.Found(arcs)

    with pytest.raises(ValueError, match=f"CustomMethod .*{message}"):
        hb.learn(make_discrete_table(column_count=2), method=CustomMethod())
