"""`interventions=` against naive scores, enumeration of DAGs, and known parameters."""

from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency

import hbnlib as hb
from hbnlib.data.preparation import DataOptions, prepare_data
from hbnlib.graphs.equivalence import compute_cpdag
from hbnlib.graphs.interventions import constrain_by_interventions
from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.reports import Report, Settings
from hbnlib.search.overdispersion import estimate_dispersion
from tests.naive import scores as naive_scores

CHAIN = [("c", "b"), ("b", "a")]


def sample_chain(kind, targets=(None, None, "b"), row_count=3000, seed=0):
    """Sample c -> b -> a. A set value of a continuous variable is far from its other values."""
    rng = np.random.default_rng(seed)
    intervened = np.resize(np.array(targets, object), row_count)
    columns = {}
    values = np.zeros(row_count, int)
    for name in "cba":
        if kind == "discrete":
            values = values ^ (rng.random(row_count) < (0.5 if name == "c" else 0.15))
            values = np.where(intervened == name, rng.random(row_count) < 0.9, values)
        else:
            values = np.where(intervened == name, 4.0, 0.8 * values + rng.normal(size=row_count))
        columns[name] = values
    return pd.DataFrame(columns).assign(intervened=intervened)


def mask_at_random(table, proportion=0.25):
    is_masked = np.random.default_rng(1).random(table.shape) < proportion
    return table.mask(is_masked & (table.columns != "intervened") & (table[["intervened"]].values != [*table]))


def list_dags(node_count):
    pairs = list(combinations(range(node_count), 2))
    for directions in product((0, 1, -1), repeat=len(pairs)):
        dag = nx.empty_graph(node_count, nx.DiGraph)
        dag.add_edges_from(pair[::step] for pair, step in zip(pairs, directions, strict=True) if step)
        if nx.is_directed_acyclic_graph(dag):
            yield dag


def score_naively(score, dag, table):
    variables = table.drop(columns="intervened")
    return sum(
        naive_scores.score_family(score, variables[table.intervened != child], child, list(dag.pred[child]))
        for child in dag
    )


@pytest.mark.parametrize("score", ["loglik", "bic", "bdeu", "k2", "adaptive"])
def test_score_matches_naive_score(score):
    table = sample_chain("discrete", (None, "a", "b"), 200)
    dag = nx.DiGraph([*CHAIN, ("c", "a")])
    actual = hb.score(dag, table, score=score, interventions="intervened")
    assert actual == pytest.approx(score_naively(score, dag, table))


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("method_class", [hb.methods.Exhaustive, hb.methods.Order, hb.methods.Tabu])
def test_learn_finds_optimum_of_enumeration(method_class, n_jobs):
    table = sample_chain("discrete", (None, "a", "b"), 150)
    dags = [nx.relabel_nodes(dag, dict(enumerate("abc"))) for dag in list_dags(3)]
    result = hb.learn(table, method=method_class(score="bdeu"), interventions="intervened", n_jobs=n_jobs)
    assert result.stats.score == pytest.approx(max(score_naively("bdeu", dag, table) for dag in dags))


@pytest.mark.parametrize("target_sets", [[[], [0]], [[], [0, 1]], [[0, 1], [1, 2]], [[], [0], [3]]])
def test_constrain_by_interventions_matches_enumeration(target_sets):
    """Two DAGs are equivalent if they have the same skeleton and v-structures after each intervention."""
    is_intervened = np.array([np.isin(range(4), targets) for targets in [*target_sets, []]]).T
    classes = {}
    for dag in list_dags(4):
        key = []
        for targets in [*target_sets, []]:
            cut = nx.restricted_view(dag, [], list(dag.in_edges(targets)))
            key.append(frozenset(map(frozenset, cut.edges)))
            key.append(frozenset((frozenset((a, b)), child) for a, child, b in nx.dag.v_structures(cut)))
        classes.setdefault(tuple(key), []).append(nx.to_numpy_array(dag, dtype=bool))
    for members in classes.values():
        for arcs in members:
            constraints = constrain_by_interventions(build_empty_constraints(4), arcs, is_intervened)
            assert (compute_cpdag(arcs, constraints) == np.any(members, axis=0)).all()


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("kind", ["discrete", "continuous"])
@pytest.mark.parametrize("method", ["auto", "tabu", "chow-liu"])
def test_learn_orients_chain(method, kind, has_missing):
    table = sample_chain(kind, row_count=1500)
    result = hb.learn(mask_at_random(table) if has_missing else table, method=method, interventions="intervened")
    assert set(result.cpdag.edges) == set(CHAIN)
    assert set(result.dag) == set(result.network.nodes) == {"a", "b", "c"}
    assert result.edges.directed_by.tolist() == ["intervention"] * 2
    assert result.labels.empty


def test_learn_with_joint_targets_leaves_their_edge_undirected():
    table = sample_chain("discrete", (None,)).drop(columns="intervened")
    is_set = pd.DataFrame(dict.fromkeys("cb", table.index % 3 == 0))
    rng = np.random.default_rng(5)
    table[["c", "b"]] = table[["c", "b"]].mask(is_set, rng.integers(2, size=is_set.shape))
    table["a"] = table.b ^ (rng.random(len(table)) < 0.15)
    assert set(hb.learn(table, interventions=is_set).cpdag.edges) == {*CHAIN, ("b", "c")}


def test_estimate_dispersion_matches_pearson_statistic():
    table = sample_chain("discrete")
    encoded = prepare_data(table, DataOptions(interventions="intervened"))
    crosstabs = [pd.crosstab(rows.a, rows.intervened.isna()) for _, rows in table.groupby("c")]
    expected = np.mean([chi2_contingency(crosstab, correction=False).statistic for crosstab in crosstabs])
    assert estimate_dispersion(encoded, 0, [2]) == pytest.approx(expected)
    assert estimate_dispersion(encoded, 0, [1]) == 1


def test_learn_prunes_arc_from_off_target_effect():
    table = sample_chain("discrete")
    table["d"] = np.random.default_rng(3).random(len(table)) < np.where(table.intervened == "b", 0.8, 0.2)
    assert hb.learn(table, method="order", interventions="intervened").dag.degree("d") > 0
    assert set(hb.learn(table, interventions="intervened").dag.edges) == set(CHAIN)


def test_learn_with_clusters_orients_chain():
    table = sample_chain("continuous").assign(plate=np.arange(3000) // 50)
    assert set(hb.learn(table, interventions="intervened", cluster="plate").cpdag.edges) == set(CHAIN)


def test_learn_ignores_row_and_column_order():
    table = mask_at_random(sample_chain("continuous", row_count=300))
    shuffled = table.sample(frac=1, random_state=0).iloc[:, ::-1]
    first, second = (hb.learn(rows, interventions="intervened") for rows in (table, shuffled))
    assert first.history.equals(second.history)


@pytest.mark.parametrize("value", [-999.0, 9999.0, 60.0])
def test_learn_keeps_extreme_set_values(value):
    table = sample_chain("continuous", (None,), 1000).drop(columns="intervened") + 10
    table.loc[:4, "a"] += 0.8 * (value - table.b[:5])
    table.loc[:4, ["b", "intervened"]] = value, "b"
    result = hb.learn(table, interventions="intervened")
    assert not result.data_changes
    assert not result.row_notes
    assert set(result.cpdag.edges) == set(CHAIN)


def test_bootstrap_counts_interventional_directions():
    confidence = hb.bootstrap(sample_chain("discrete"), interventions="intervened", resamples=5)
    assert [confidence.get_support(*arc) for arc in CHAIN] == [(1, 1), (1, 1)]


@pytest.mark.parametrize("has_prior_network", [False, True])
def test_fit_counts_only_unintervened_rows(has_prior_network):
    table = sample_chain("discrete")
    prior = hb.priors.BDe(hb.fit([], table[["a", "b", "c"]]), ess=1) if has_prior_network else "auto"
    posterior = hb.fit(CHAIN, table, interventions="intervened", prior=prior).posterior
    natural = table[table.intervened.isna()]
    assert (posterior.counts("b").values == pd.crosstab(natural.c, natural.b).values).all()
    assert (posterior.counts("a").values == pd.crosstab(table.b, table.a).values).all()


def test_fit_with_missing_states_maximizes_truncated_likelihood():
    table = mask_at_random(sample_chain("discrete", row_count=300))
    network = hb.fit(CHAIN, table, interventions="intervened", prior=None, tolerance=1e-13)
    tables = {node: network.posterior.means(node).to_numpy() for node in "abc"}
    expected = {node: np.zeros_like(values) for node, values in tables.items()}
    for c_value, b_value, a_value, target in table.itertuples(index=False):
        states = list(product(*((0, 1) if np.isnan(x) else [int(x)] for x in (c_value, b_value, a_value))))
        is_natural = target != "b"
        weights = np.array(
            [tables["c"][0, c] * tables["b"][c, b] ** is_natural * tables["a"][b, a] for c, b, a in states]
        )
        for (c, b, a), weight in zip(states, weights / weights.sum(), strict=True):
            expected["c"][0, c] += weight
            expected["b"][c, b] += weight * is_natural
            expected["a"][b, a] += weight
    for node, counts in expected.items():  # a fixed point of EM by enumeration
        assert tables[node] == pytest.approx(counts / counts.sum(axis=1, keepdims=True), abs=1e-5)


def test_fit_matches_least_squares_on_unintervened_rows():
    table = sample_chain("continuous")
    slopes = hb.fit(CHAIN, table, interventions="intervened", nodes="linear").summary().set_index("target").slope
    natural = table[table.intervened.isna()]
    assert slopes["b"] == pytest.approx(np.polyfit(natural.c, natural.b, 1)[0], rel=1e-3)
    assert slopes["a"] == pytest.approx(np.polyfit(table.b, table.a, 1)[0], rel=1e-3)


def test_fit_with_clusters_matches_fit_of_unintervened_rows():
    table = sample_chain("continuous").assign(plate=np.arange(3000) // 50)
    options = {"nodes": "linear", "cluster": "plate"}
    actual = hb.fit(CHAIN, table, interventions="intervened", **options).summary().set_index("target")
    expected = hb.fit(nx.DiGraph(CHAIN), table[table.intervened.isna()], **options).summary().set_index("target")
    assert actual.standard_error["b"] == pytest.approx(expected.standard_error["b"])


def test_network_with_missing_values_recovers_parameters():
    network = hb.learn(mask_at_random(sample_chain("continuous"), 0.4), interventions="intervened").network
    assert network.summary().slope.tolist() == pytest.approx([0.8, 0.8], abs=0.07)
    assert network.sample(5000).mean().tolist() == pytest.approx([0, 0, 0], abs=0.12)


def test_learn_excludes_rows_with_missing_set_value():
    table = sample_chain("discrete")
    with pytest.warns(hb.DataWarning, match="intervention set is missing are excluded: 2"):
        result = hb.learn(table.assign(b=table.b.mask(table.index == 2)), interventions="intervened")
    assert result.stats.score == hb.learn(table.drop(index=2), interventions="intervened").stats.score


def test_learn_without_targets_equals_observational_result():
    table = sample_chain("discrete", (None, "", "none"))
    result = hb.learn(table, interventions="intervened", na_values={"intervened": ["none"]})
    assert result.edges.equals(hb.learn(table.drop(columns="intervened")).edges)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interventions": "intervend"}, "Did you mean 'intervened'"),
        ({"interventions": ["b"]}, "column name or a boolean"),
        ({"interventions": pd.DataFrame({"B": [True] * 30})}, "intervention target 'B'"),
        ({"interventions": pd.DataFrame({"b": [True] * 29})}, "table's index"),
        ({"interventions": pd.DataFrame({"b": [True, None] * 15})}, "only True and False"),
        ({"interventions": pd.DataFrame({"b": [True] * 30})}, "sets it in every row"),
        ({"cluster": "intervened"}, "holds the interventions"),
        ({"kinds": {"intervened": "discrete"}}, "holds the interventions"),
        ({"lags": 1}, "independent rows"),
        *(({"method": name}, "cannot use interventions") for name in ("pc", "mmhc")),
    ],
)
def test_learn_rejects_invalid_interventions(options, message):
    with pytest.raises(ValueError, match=message):
        hb.learn(sample_chain("discrete", row_count=30), **{"interventions": "intervened"} | options)


def test_effect_and_check_reject_interventional_result():
    table = sample_chain("discrete", row_count=300)
    result = hb.learn(table, interventions="intervened")
    for call in (
        lambda: result.effect("b", "a"),
        lambda: hb.effect(result, table, "b", "a"),
        lambda: hb.check(result, table),
    ):
        with pytest.raises(ValueError, match="observational rows are required"):
            call()


def test_report_uses_interventions(tmp_path):
    sample_chain("discrete", row_count=600).to_csv(tmp_path / "cells.csv", index=False)
    report = Report(tmp_path / "cells.csv", Settings(interventions="intervened", resamples=2, target="a", folds=2))
    assert report.edges.directed_by.tolist() == ["intervention"] * 2
    assert report.errors.accuracy["network"] > report.errors.accuracy["baseline"]
