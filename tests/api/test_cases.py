"""Regression tests for common defects of structure learners, run against every method."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import hbnlib as hb
from hbnlib.utils.validation import DataWarning

NAMES = hb.methods.NAMES
for_each_method = pytest.mark.parametrize("method", NAMES)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::hbnlib.utils.validation.DataWarning")

CONSTRAINT_BASED = ["pc", "pc-stable", "mmhc", "bnsvo", "ibnsvo"]


@cache
def make_collider_table(row_count=600):
    """Sample from a -> c <- b and c -> d, with one independent column."""
    rng = np.random.default_rng(0)
    a, b, independent = rng.integers(2, size=(3, row_count))
    c = (a | b) ^ (rng.random(row_count) < 0.05)
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": c ^ (rng.random(row_count) < 0.1), "alone": independent})


@cache
def make_mixed_table(with_missing=False):
    rng = np.random.default_rng(1)
    table = make_collider_table().assign(e=lambda t: 4 * t.d + rng.normal(size=len(t)))
    return table.mask(rng.random(table.shape) < 0.05) if with_missing else table


def list_edges(graph):
    return sorted(map(list, graph.edges))


def get_skeleton(graph):
    return {frozenset(edge) for edge in graph.edges}


def assert_valid_result(result, table):
    assert list(result.dag) == list(result.cpdag) == list(result.kinds) == list(table.columns)
    assert nx.is_directed_acyclic_graph(result.dag)
    assert set(result.dag.edges) <= set(result.cpdag.edges)
    assert get_skeleton(result.dag) == get_skeleton(result.cpdag)
    assert result.stats.score is None or np.isfinite(result.stats.score)


def learn_all_graphs(n_jobs):
    tables = [make_collider_table().astype(str), make_mixed_table(with_missing=True)]
    return {name: [list_edges(hb.learn(table, method=name, n_jobs=n_jobs).dag) for table in tables] for name in NAMES}


def test_learn_is_invariant_to_process_hash_seed_and_n_jobs():
    expected = learn_all_graphs(n_jobs=1)
    script = "import json, test_cases; print(json.dumps(test_cases.learn_all_graphs(n_jobs=2)))"
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONHASHSEED": "12345", "PYTHONPATH": paths}
    process = subprocess.run([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, check=True)
    assert json.loads(process.stdout) == expected


@for_each_method
@pytest.mark.parametrize("kind", ["discrete", "mixed", "missing"])
def test_learn_is_invariant_to_row_and_column_order(method, kind):
    # Few rows, so that many scores are nearly tied.
    table = (
        hb.datasets.network("asia").sample(150) if kind == "discrete" else make_mixed_table(kind == "missing").head(120)
    )
    shuffled = table.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)
    assert list_edges(hb.learn(shuffled, method=method).cpdag) == list_edges(hb.learn(table, method=method).cpdag)


@pytest.mark.parametrize("method", CONSTRAINT_BASED)
def test_learn_returns_acyclic_graph_on_random_tables(method):
    edge_count = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        latent = rng.normal(size=(100, 10)) @ (np.eye(10) + rng.normal(size=(10, 10)) * (rng.random((10, 10)) < 0.3))
        table = pd.DataFrame(latent > 0)
        result = hb.learn(table, method=method)
        assert_valid_result(result, table)
        assert list_edges(hb.equivalence_class(hb.extend_to_dag(result.cpdag))) == list_edges(result.cpdag)
        edge_count += len(result.dag.edges)
    assert edge_count > 600


@for_each_method
@pytest.mark.parametrize(
    "table", [make_collider_table(), make_mixed_table(with_missing=True)], ids=["discrete", "mixed with missing values"]
)
def test_learn_respects_knowledge_that_contradicts_data(method, table):
    knowledge = hb.Knowledge(tiers=[["c"], ["a", "b"]], required=[("alone", "a")], forbidden=[("c", "d")], leaves=["b"])
    result = hb.learn(table, method=method, knowledge=knowledge)
    assert_valid_result(result, table)
    for graph in (result.dag, result.cpdag):
        assert graph.has_edge("alone", "a")
        assert graph.out_degree("b") == 0
        assert not {("a", "alone"), ("a", "c"), ("b", "c"), ("c", "d")} & set(graph.edges)


@for_each_method
def test_learn_rejects_invalid_knowledge_and_tables(method):
    with pytest.raises(ValueError, match="Did you mean 'alone'"):
        hb.learn(make_collider_table(), method=method, knowledge=hb.Knowledge(roots=["Alone"]))
    with pytest.raises(ValueError, match="'a' -> 'b' is required, but also forbidden"):
        hb.learn(
            make_collider_table(), method=method, knowledge=hb.Knowledge(required=[("a", "b")], forbidden=[("a", "b")])
        )
    with pytest.raises(ValueError, match="More than one column is named 'a'"):
        hb.learn(make_collider_table().rename(columns={"b": "a"}), method=method)
    with pytest.raises(ValueError, match="0 rows"):
        hb.learn(make_collider_table().head(0), method=method)


@for_each_method
def test_learn_keeps_ignored_columns_through_save_and_load(method, tmp_path):
    row_count = len(make_mixed_table())
    ignored_columns = {
        "constant": (7, "constant"),
        "empty": (np.nan, "empty"),
        "id": (np.arange(row_count), "identifier"),
        "remark": ([f"seen on visit {i}" for i in range(row_count)], "free text"),
        "when": (pd.date_range("2024-01-01", periods=row_count), "dates"),
    }
    table = make_mixed_table().assign(
        twin=lambda t: t.alone, **{name: values for name, (values, _) in ignored_columns.items()}
    )
    with pytest.warns(DataWarning, match="'when' is ignored"):
        result = hb.learn(table, method=method)
    assert_valid_result(result, table)
    for name, (_, reason) in ignored_columns.items():
        assert (result.kinds[name], result.dag.degree(name)) == ("ignored", 0)
        assert reason in result.notes[name]
    result.network.save(tmp_path / "net.json")
    loaded = hb.load(tmp_path / "net.json")
    assert set(loaded.nodes) == set(table.columns)
    assert list_edges(loaded.dag) == list_edges(result.dag)


@for_each_method
def test_learn_uses_incomplete_rows_of_pima(method):
    table = hb.datasets.pima(gaps=True)
    result = hb.learn(table, method=method)
    assert_valid_result(result, table)
    assert len(result.dag.edges) <= 20  # of 36 pairs
    # The complete-case estimate is 0.33.
    assert result.network.query("diabetes")["pos"] == pytest.approx((table.diabetes == "pos").mean(), abs=0.015)


@for_each_method
def test_learn_finds_edges_without_complete_rows(method):
    table = make_collider_table().assign(other=lambda t: t.alone[::-1].to_numpy())
    table = table.assign(alone=table.alone[::2], other=table.other[1::2])
    assert table.dropna().empty
    result = hb.learn(table, method=method)
    assert frozenset("cd") in get_skeleton(result.dag)
    assert repr(result.network.states["alone"]) == "(0, 1)"


@for_each_method
def test_learn_infers_column_types_unless_kinds_is_given(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"height": rng.normal(170, 8, 300).round().astype(int), "rating": rng.integers(1, 6, 300)})
    assert hb.learn(table, method=method).kinds == {"height": "continuous", "rating": "discrete"}
    swapped = {"height": "discrete", "rating": "continuous"}
    assert hb.learn(table, method=method, kinds=swapped).kinds == swapped


@for_each_method
def test_learn_is_invariant_to_dtypes_and_column_names(method):
    table = make_collider_table()
    expected = list_edges(hb.learn(table, method=method).cpdag)
    assert expected
    for dtype in (object, "string", "category", bool, "boolean", "Int64", "Float64", "int8[pyarrow]"):
        assert list_edges(hb.learn(table.astype(dtype), method=method).cpdag) == expected
    names = {"a": 0, "b": 1.5, "c": "c \"or\" 'k'", "d": "血糖", "alone": "all alone"}  # in the same order as text
    renamed = table.rename(columns=names)
    result = hb.learn(renamed, method=method)
    assert_valid_result(result, renamed)
    assert set(result.cpdag.edges) == {(names[a], names[b]) for a, b in expected}
    assert set(result.network.nodes) == set(names.values())


@for_each_method
def test_learn_gives_finite_scores_for_deterministic_dependence(method):
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    discrete = make_collider_table().head(200)[["a", "b"]].assign(twin=lambda t: t.a, both=lambda t: t.a + t.b)
    continuous = pd.DataFrame({"x": x, "y": y, "same": x, "half": x / 2, "total": x + y})
    for table in (discrete, continuous, discrete.join(continuous).assign(sign=x > 0)):
        result = hb.learn(table, method=method)
        assert_valid_result(result, table)
        assert np.isfinite(result.network.log_likelihood(table))


@for_each_method
def test_learn_cleans_non_numeric_cells_and_label_variants(method):
    clean = make_mixed_table().assign(a=lambda t: np.where(t.a, "Yes", "None"))
    clean.loc[:2, "e"] = np.nan
    corrupted = clean.astype({"e": object})
    corrupted.loc[:2, "e"] = ["Bad", "Scan Timeout", np.inf]
    corrupted.loc[corrupted.index[corrupted.a == "Yes"][:2], "a"] = ["yes ", "YES"]
    with pytest.warns(DataWarning, match="'e': 3 cells are not numbers"):
        result = hb.learn(corrupted, method=method)
    assert all(value in result.notes["e"] for value in ("'Bad'", "'Scan Timeout'", "inf"))
    assert "'YES', 'Yes', 'yes '" in result.notes["a"]
    assert (result.kinds["e"], result.network.states["a"]) == ("continuous", ("None", "Yes"))
    assert list_edges(result.cpdag) == list_edges(hb.learn(clean, method=method).cpdag)


@for_each_method
def test_learn_accepts_tiny_tables(method):
    for table in (make_mixed_table().head(1), make_mixed_table()[["a"]], make_mixed_table()[["e"]]):
        result = hb.learn(table, method=method)
        assert_valid_result(result, table)
        assert not result.dag.edges
        assert len(result.network.nodes) == table.shape[1]
    values = np.random.default_rng(0).normal(size=(6, 12))
    for table in (
        pd.DataFrame(values),
        pd.DataFrame(values > 0),
        make_mixed_table().iloc[[0, 2]],
        make_mixed_table(with_missing=True).head(4),
    ):
        result = hb.learn(table, method=method)
        assert_valid_result(result, table)
        assert np.isfinite(result.network.log_likelihood(table))


@for_each_method
@pytest.mark.parametrize(("n_parents", "n_states"), [(40, 2), (6, 20)])
def test_learn_scores_large_parent_set_that_fit_rejects(method, n_parents, n_states):
    values = np.random.default_rng(0).integers(n_states, size=(100, n_parents + 1))
    table = pd.DataFrame(values).astype("category").rename(columns={0: "child"})
    knowledge = hb.Knowledge(required=[(parent, "child") for parent in table.columns[1:]])
    if method == "exhaustive" and n_parents == 40:
        with pytest.raises(ValueError, match="41"):
            hb.learn(table, method=method, knowledge=knowledge)
        return
    result = hb.learn(table, method=method, knowledge=knowledge)
    assert_valid_result(result, table)
    assert result.dag.in_degree("child") == n_parents
    assert np.isfinite(hb.score(result.dag, table))
    with pytest.raises(ValueError, match=r"'child'.*\d"):
        hb.fit(result.dag, table)


@for_each_method
@pytest.mark.parametrize(
    "table", [make_collider_table(), make_mixed_table(with_missing=True)], ids=["discrete", "mixed with missing values"]
)
def test_learn_returns_graph_silently_at_time_limit(method, table, capfd):
    result = hb.learn(table, method=method, time_limit=1e-9, knowledge=hb.Knowledge(required=[("alone", "a")]))
    assert_valid_result(result, table)
    assert result.stats.stopped == "time limit"
    assert result.dag.has_edge("alone", "a")
    assert capfd.readouterr() == ("", "")
