"""The default learner, `hb.learn(table)`, on tables with a known graph."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from naive import scores as naive_scores

import hbnlib as hb
from hbnlib.api.problem import build_problem, create_control
from hbnlib.data.encoding import encode
from hbnlib.experiments import clustered, sampled, simulated, with_gaps
from hbnlib.search.hashing import create_random_state
from hbnlib.search.structural_em import collapsed_gibbs as gibbs
from hbnlib.search.structural_em.imputation import GibbsImputer
from hbnlib.utils.control import Control


@pytest.mark.parametrize(
    ("dataset", "max_shd"),
    [
        (sampled("alarm", 10_000), 3),
        (clustered("child", 4000, sd=0.3), 3),
        (clustered("sachs", 4000), 5),
        (with_gaps(sampled("child", 4000), 0.15), 3),
        (simulated(3000, columns=15), 3),
        (simulated(3000, columns=15, noise="heavy"), 4),
        (simulated(3000, columns=15, effects="curved"), 2),
        (simulated(2000, columns=12, recorded="survey"), 3),
        (with_gaps(simulated(3000, columns=12, discrete=0.25, recorded="exponential"), 0.1), 6),
    ],
)
def test_learn_has_low_shd(dataset, max_shd):
    errors = [hb.compare(hb.learn(table).dag, truth).shd for table, truth in map(dataset, range(3))]
    assert np.median(errors) <= max_shd


@pytest.mark.parametrize("row_count", [50, 1000, 30_000])
@pytest.mark.parametrize("distribution", ["integers", "normal", "lognormal"])
def test_learn_finds_few_edges_in_independent_columns(distribution, row_count):
    rng = np.random.default_rng(row_count)
    values = (
        rng.integers(3, size=(row_count, 30))
        if distribution == "integers"
        else getattr(rng, distribution)(size=(row_count, 30))
    )
    assert hb.learn(pd.DataFrame(values)).dag.number_of_edges() <= (3 if row_count < 100 else 1)


@pytest.mark.parametrize("dataset", [sampled("child", 200_000), simulated(200_000, columns=12)])
def test_learn_recovers_cpdag_with_many_rows(dataset):
    table, truth = dataset(0)
    assert hb.compare(hb.learn(table).dag, truth).shd == 0


def test_learn_labels_match_mixture_components():
    table, _ = clustered("child", 4000, sd=0.25)(0)
    states = hb.datasets.network("child").sample(4000, seed=0)
    result = hb.learn(table)
    assert set(result.labels) == {name for name in table if table[name].dtype == float}
    for name, labels in result.labels.items():
        assert (labels == states[name].cat.codes).mean() > 0.9


def test_auto_returns_mixtures_consistent_with_labels():
    table = clustered("cancer", 500, sd=0.15)(0)[0]
    problem = build_problem(table, create_control())
    found = hb.methods.Auto().run(problem)
    assert found.labels and found.mixtures.keys() == found.labels.keys()
    for v, mixture in found.mixtures.items():
        assert (mixture.most_probable(problem.table.values[v]) == found.labels[v]).mean() > 0.95


@pytest.mark.parametrize(
    "options",
    [{"noise": "heavy"}, {"noise": "skewed"}, {"recorded": "exponential"}, {"recorded": "rounded"}, {"discrete": 0.4}],
)
def test_learn_detects_no_mixture_in_unimodal_columns(options):
    table, _ = simulated(3000, columns=12, **options)(0)
    result = hb.learn(table)
    assert result.labels.columns.empty
    assert {result.notes[name] for name, kind in result.kinds.items() if kind == "continuous"} == {
        "modelled by regression"
    }


def test_learn_detects_no_mixture_in_correlated_bimodal_columns():
    rng = np.random.default_rng(0)
    speed = rng.gamma(2, size=3000) + 9 * rng.integers(2, size=3000)
    sensors = pd.DataFrame({name: speed + rng.normal(0, 0.1, 3000) for name in ("north", "south")})
    assert hb.learn(sensors).labels.columns.empty


def test_learn_is_invariant_to_row_order_when_subsampling():
    table, _ = sampled("insurance", 50_000)(0)
    reordered = table.sort_values(list(table), ascending=False)
    assert set(hb.learn(table).dag.edges) == set(hb.learn(reordered).dag.edges)


def test_learn_finds_pure_interaction():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 3000))
    dag = hb.learn(pd.DataFrame({"a": a, "b": b, "product": a * b + 0.3 * noise})).dag
    assert set(dag.edges) == {("a", "product"), ("b", "product")}


@pytest.mark.parametrize(
    "dataset",
    [clustered("asia", 2000), simulated(1000, columns=10), with_gaps(simulated(1000, columns=8, noise="skewed"), 0.1)],
)
def test_learn_is_invariant_to_units(dataset):
    table, _ = dataset(1)
    rescaled = table.copy()
    for scale, name in zip([1e-9, 2.54, 1e12] * 9, table.select_dtypes(float), strict=False):
        rescaled[name] = scale * (table[name] + 273.15)
    before = hb.learn(table)
    after = hb.learn(rescaled)
    assert set(after.cpdag.edges) == set(before.cpdag.edges)
    assert after.notes == before.notes


def test_learn_treats_weights_as_counts_with_missing_values():
    table, truth = with_gaps(sampled("cancer", 60_000), 0.2)(0)
    counted = table.value_counts(dropna=False).reset_index()
    assert hb.compare(hb.learn(counted, weights="count").dag, truth).shd == 0


@pytest.mark.parametrize("n_parents", [1, 12], ids=["dense tables", "hashed tables"])
def test_resample_states_matches_enumeration(n_parents):
    """Resample three missing values of a variable that has a parent and a child with other parents."""
    rng = np.random.default_rng(0)
    rows = np.array([0, 1, 2])
    codes = np.zeros((n_parents + 2, 8), np.int16)
    codes[:3] = rng.integers(2, size=(3, 8))
    arcs = np.zeros((len(codes), len(codes)), bool)
    arcs[0, 1] = arcs[1, 2] = True
    arcs[3:, 2] = True
    evidence = rng.uniform(0.2, 1, (3, 2)).astype(np.float32)

    expected = {}
    prior = dict.fromkeys((0, 1), gibbs.GIBBS_PSEUDOCOUNT)
    for states in product((0, 1), repeat=3):
        codes[1, rows] = states
        table = pd.DataFrame(codes.T)
        log_marginal_likelihood = naive_scores.compute_dirichlet_score(
            table, 1, [0], prior
        ) + naive_scores.compute_dirichlet_score(table, 2, [1], prior)
        expected[states] = np.exp(log_marginal_likelihood) * evidence[rows, states].prod()

    visit_counts = dict.fromkeys(expected, 0)
    random_state = create_random_state(0)
    arrays = codes, np.full(len(codes), 2), np.ones(8), np.zeros(codes.shape, bool), arcs
    for _ in range(40_000):
        gibbs.resample_states(*arrays, 1, np.array([1, 2]), rows, evidence, random_state)
        visit_counts[tuple(codes[1, rows].tolist())] += 1
    for states, weight in expected.items():
        assert visit_counts[states] / 40_000 == pytest.approx(weight / sum(expected.values()), abs=0.02)


@pytest.mark.parametrize("kind", ["measurement", "state"])
def test_gibbs_imputer_preserves_interaction(kind):
    """Imputed and masked values have the same distribution, so they predict the child equally well."""
    cause, other, noise = np.random.default_rng(0).normal(size=(3, 4000))
    cause = cause if kind == "measurement" else (cause + other > 0) * 2.0 - 1
    effect = cause * other + noise / 2
    is_missing = np.arange(4000) % 4 == 0
    table = pd.DataFrame({"a": np.where(is_missing, np.nan, cause), "b": other, "c": effect})
    imputer = GibbsImputer(encode(table), {}, 0)
    arcs = np.array([[0, 0, 1], [kind == "state", 0, 1], [0, 0, 0]], bool)
    imputer.run_sweeps(arcs, 4, Control())
    imputed = imputer.copy_table().to_frame().a.to_numpy(float)
    assert np.array_equal(imputed[~is_missing], cause[~is_missing])
    assert (effect - imputed * other)[is_missing].std() == pytest.approx(0.5, rel=0.08)
    assert np.mean((imputed * other)[is_missing]) == pytest.approx(np.mean((cause * other)[is_missing]), abs=0.05)


@pytest.mark.parametrize("options", [{"discrete": 0.3}, {"recorded": "survey"}])
def test_learn_recovers_skeleton_with_interactions_and_missing_values(options):
    dataset = with_gaps(simulated(2000, columns=10, effects="joint", **options), 0.25)
    errors = [hb.compare(hb.learn(table).dag, truth, by="skeleton").shd for table, truth in map(dataset, range(3))]
    assert np.mean(errors) <= 1


def test_gibbs_imputer_keeps_counts_integer():
    table = with_gaps(simulated(500, columns=8, recorded="survey"), 0.2)(0)[0]
    imputer = GibbsImputer(encode(table, kinds={"x1": "continuous"}), {}, 0)
    imputer.run_sweeps(np.eye(8, k=1, dtype=bool), 2, Control())
    assert (imputer.copy_table().to_frame().x1 % 1 == 0).all()


def test_learn_labels_all_rows_when_subsampling():
    rng = np.random.default_rng(0)
    a, b, c = np.logical_xor.accumulate(rng.random((3, 50_000)) < [[0.5], [0.1], [0.1]])
    table = pd.DataFrame(
        {"a": a, "b": b + rng.normal(0, 0.3, 50_000), "c": np.where(rng.random(50_000) < 0.1, None, c)}
    )
    result = hb.learn(table)
    assert set(map(frozenset, result.dag.edges)) == {frozenset("ab"), frozenset("bc")}
    assert (result.labels.b == b).mean() > ((table.b > 0.5) == b).mean()


def test_learn_incomplete_nonlinear_table_with_two_threads():
    x, first_noise, second_noise = np.random.default_rng(0).normal(size=(3, 400))
    table = pd.DataFrame({"x": x, "y": np.exp(x + first_noise / 2), "z": x**2 + second_noise})
    table.loc[:20, "y"] = np.nan
    assert set(hb.learn(table, n_jobs=2).dag.edges) == set(hb.learn(table).dag.edges)
