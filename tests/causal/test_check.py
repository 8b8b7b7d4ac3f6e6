"""Type I error and power of `hb.check`."""

from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

import hbnlib as hb
from benchmarks import effects as benchmark


def test_check_type_one_error_and_power_on_mixed_data():
    metrics = benchmark.estimate_type_one_error(tables=12)
    assert metrics["true graph rejected"] < 0.2 and 0.02 < metrics["tests under 0.05"] < 0.08
    assert metrics["dropped arc first"] == 1


@pytest.mark.parametrize("transform", [lambda z, u: 3.0 * (z > 0), lambda z, u: np.sin(z + u), lambda z, u: z * z * u])
def test_check_no_false_positive_with_misspecified_cpds(transform):
    z, u, e, f = np.random.default_rng(0).normal(size=(4, 2000))
    table = pd.DataFrame({"z": z, "u": u, "a": transform(z, u) + 0.5 * e, "b": transform(z, u) + 0.5 * f})
    assert not hb.check([("z", "a"), ("z", "b"), ("u", "a"), ("u", "b")], table).violated.any()


def test_check_type_one_error_with_shared_step_function():
    n_false_positives = 0
    for seed in range(40):
        z, e, f = np.random.default_rng(seed).normal(size=(3, 300))
        table = pd.DataFrame({"z": z, "a": 3 * (z > 0) + 0.5 * e, "b": 3 * (z > 0) + 0.5 * f})
        n_false_positives += hb.check([("z", "a"), ("z", "b")], table).violated.any()
    assert n_false_positives <= 5


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("arcs", [[], [("a", "z")]])
def test_check_detects_xor_in_both_directions(names, arcs):
    rng = np.random.default_rng(0)
    z, a = rng.random((2, 500)) < 0.5
    labels = dict(zip("ab", names, strict=True))
    table = pd.DataFrame({"z": z, "a": a, "b": a ^ z ^ (rng.random(500) < 0.2)}).rename(columns=labels)
    graph = nx.DiGraph([("z", "b"), *arcs])
    graph.add_node("a")
    tests = hb.check(nx.relabel_nodes(graph, labels), table)
    assert [{a, b} for a, b in tests[tests.violated][["a", "b"]].to_numpy()] == [{"a", "b"}]


def test_check_type_one_error_and_power_on_ordinal_data():
    noise = np.random.default_rng(0).normal(size=(1500, 12))
    noise[:, 1] += 0.3 * noise[:, 0]
    tests = hb.check(nx.empty_graph(12, nx.DiGraph), hb.discretize(pd.DataFrame(noise), bins=16))
    assert tests.violated.sum() == 1 and {tests.a[0], tests.b[0]} == {0, 1} and (tests.p_value < 0.05).mean() < 0.1


def test_check_tests_all_non_adjacent_pairs():
    network = hb.datasets.network("alarm")
    tests = hb.check(network, network.sample(2000))
    dag = network.dag
    assert len(tests) == 37 * 36 // 2 - 46 and not tests.violated.any()
    assert all(nx.is_d_separator(dag, {a}, {b}, set(given)) for a, b, given in tests[["a", "b", "given"]].to_numpy())


@pytest.mark.parametrize("link", [lambda a, e: a * a + e, lambda a, e: a * e, lambda a, e: abs(a) + e > 1])
def test_check_detects_nonlinearity_and_heteroscedasticity(link):
    z, a, e = np.random.default_rng(0).normal(size=(3, 1000))
    table = pd.DataFrame({"z": z, "a": a, "b": link(a, e + 0.3 * z), "c": np.roll(a, 1)})
    tests = hb.check([("z", "b"), ("z", "a"), ("z", "c")], table)
    assert tests.violated.tolist() == [True, False, False] and {tests.a[0], tests.b[0]} == {"a", "b"}
    assert tests.adjusted_p_value.tolist() == pytest.approx(multipletests(tests.p_value, method="holm")[1])


def test_check_with_latent_node():
    u, *noise = np.random.default_rng(0).normal(size=(5, 1000))
    table = pd.DataFrame({"a": u + noise[0], "b": u + noise[1], "c": u + noise[1] + noise[2]})
    with pytest.warns(hb.DataWarning, match="treated as latent: 'u'"):
        tests = hb.check([("u", "a"), ("u", "b"), ("b", "c")], table.mask(np.c_[noise[3]] > [1, 2, 9]))
    assert tests[["a", "b", "given", "violated"]].to_numpy().tolist() == [["a", "c", ["b"], False]]
    assert tests.rows[0] == (noise[3] <= 1).sum()


def test_check_with_frequency_and_sampling_weights():
    table = hb.datasets.college_plans()
    arcs = [("SES", "IQ"), ("IQ", "CP"), ("SEX", "CP")]
    weighted = hb.check(arcs, table.value_counts().reset_index(), weights="count")
    assert weighted.statistic.tolist() == pytest.approx(hb.check(arcs, table).statistic.tolist())
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(1000, 12)))
    tests = hb.check(nx.empty_graph(12, nx.DiGraph), noise, sampling_weights=1000 * rng.lognormal(size=1000))
    assert len(tests) == 66 and (tests.p_value < 0.05).mean() < 0.1


def test_check_complete_graph_returns_no_tests():
    table = hb.datasets.college_plans()
    assert hb.check(list(combinations(table, 2)), table).empty


def test_check_type_one_error_and_power_with_subsampled_fit(monkeypatch):
    monkeypatch.setattr("hbnlib.causal.residuals.MAX_FIT_ROWS", 500)
    table = benchmark.simulate_confounded_table(0, continuous=False, rows=6000)[0].assign(rare=np.arange(6000) == 7)
    arcs = [*benchmark.ARCS, ("rare", "y"), ("z0", "rare")]
    tests = hb.check([arc for arc in arcs if arc != ("w0", "y")], table)
    assert [{a, b} for a, b in tests[tests.violated][["a", "b"]].to_numpy()] == [{"w0", "y"}]
    assert (tests.p_value < 0.05).mean() < 0.15
