import math
from functools import cache
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from naive.bayesian import compute_bdeu, enumerate_dags, generate_dependent_table

import hbnlib as hb


def compute_naive_posterior(table, ess=1, **constraints):
    score_family = cache(lambda child, parents: compute_bdeu(table, child, parents, ess))
    dags = list(enumerate_dags(table.columns, **constraints))
    scores = np.array([sum(score_family(node, tuple(dag.pred[node])) for node in dag) for dag in dags])
    weights = np.exp(scores - scores.max())
    return dags, scores, weights / weights.sum()


def compute_naive_joint(table, dag, ess, do):
    """Return the posterior predictive probability of each joint configuration."""
    states = [table[name].cat.categories for name in table]
    columns = table.astype(int).to_dict("list")
    joint = {}
    for values in product(*states):
        row = dict(zip(table, values, strict=True))
        joint[values] = 1.0
        for node in dag:
            prior = ess / math.prod(table[parent].nunique() for parent in dag.pred[node])
            given = np.all([np.equal(columns[name], row[name]) for name in dag.pred[node]] or [[True] * len(table)], 0)
            match_count = (given & np.equal(columns[node], row[node])).sum()
            probability = (match_count + prior / table[node].nunique()) / (given.sum() + prior)
            joint[values] *= row[node] == do[node] if node in do else probability
    return pd.Series(joint).rename_axis(list(table))


def get_arc_probabilities(posterior):
    return posterior.arcs.set_index(["source", "target"])["probability"].sort_index()


@pytest.mark.parametrize(("n_columns", "n_dags"), [(1, 1), (2, 3), (3, 25), (4, 543), (5, 29_281), (6, 3_781_503)])
def test_structure_posterior_enumerates_every_dag(n_columns, n_dags):
    posterior = hb.structure_posterior(generate_dependent_table(0, n_columns, 30))
    assert posterior.exact
    assert posterior.n_graphs == n_dags


@pytest.mark.parametrize("constraints", [{}, {"required": [("c", "a")], "forbidden": [("a", "b")], "max_parents": 2}])
def test_structure_posterior_matches_naive_enumeration(constraints):
    table = generate_dependent_table(1, 4, 40)
    dags, scores, weights = compute_naive_posterior(table, ess=3, **constraints)
    knowledge = hb.Knowledge(required=constraints.get("required", ()), forbidden=constraints.get("forbidden", ()))
    posterior = hb.structure_posterior(
        table, score=hb.scores.BDeu(3), knowledge=knowledge, max_parents=constraints.get("max_parents")
    )
    graphs = posterior.graphs.set_index(posterior.graphs["arcs"].map(frozenset))
    assert len(graphs) == len(dags)
    assert graphs["probability"].round(12).is_monotonic_decreasing
    actual = graphs.loc[[frozenset(dag.edges) for dag in dags]]
    assert actual["score"].to_numpy() == pytest.approx(scores)
    assert actual["probability"].to_numpy() == pytest.approx(weights)
    for arc, probability in get_arc_probabilities(posterior).items():
        assert probability == pytest.approx(weights @ [dag.has_edge(*arc) for dag in dags])
    assert set(posterior.dag(3).edges) == set(graphs["arcs"].iloc[3])


@pytest.mark.parametrize(
    ("n_columns", "n_rows", "knowledge"),
    [
        (2, 20, None),
        (5, 8, None),
        (5, 100, None),
        (5, 3000, None),
        (6, 60, hb.Knowledge(required=[("e", "a")], roots=["c"], forbidden=[("a", "b")])),
        (8, 300, hb.Knowledge(tiers=[[name] for name in "abcdefgh"])),
    ],
)
def test_structure_posterior_mcmc_matches_enumeration(n_columns, n_rows, knowledge):
    table = generate_dependent_table(n_rows, n_columns, n_rows)
    options = {"knowledge": knowledge, "max_parents": 1 if n_columns > 6 else 4}
    exact = hb.structure_posterior(table, method="exact", **options)
    sampled = hb.structure_posterior(table, method="mcmc", **options)
    assert not sampled.exact
    assert sampled.diagnostics.converged
    assert (get_arc_probabilities(sampled) - get_arc_probabilities(exact)).abs().max() < 0.025
    top_graphs = exact.graphs.head(10).merge(sampled.graphs, on="arcs", how="left").fillna(0)
    assert (top_graphs["probability_x"] - top_graphs["probability_y"]).abs().max() < 0.02


def test_diagnostics_error_matches_empirical_error():
    table = generate_dependent_table(2, 5, 100)
    exact = get_arc_probabilities(hb.structure_posterior(table))
    runs = [hb.structure_posterior(table, method="mcmc", draws=500, seed=seed) for seed in range(10)]
    empirical_error = np.sqrt(np.mean([(get_arc_probabilities(run) - exact) ** 2 for run in runs], axis=0)).max()
    assert 0.5 < np.mean([run.diagnostics.error for run in runs]) / empirical_error < 2


def test_structure_posterior_samples_optimal_dag_beyond_enumeration_limit():
    table = generate_dependent_table(0, 9, 1500)
    posterior = hb.structure_posterior(table)
    best = hb.learn(table, method=hb.methods.Exhaustive(score="bdeu")).stats.score
    assert not posterior.exact
    assert posterior.graphs["score"].max() == pytest.approx(best)
    assert all(nx.is_directed_acyclic_graph(nx.DiGraph(list(arcs))) for arcs in posterior.graphs["arcs"])


def test_structure_posterior_depends_only_on_seed():
    table = generate_dependent_table(0, 7, 60)
    first = hb.structure_posterior(table, draws=500).arcs
    assert first.equals(hb.structure_posterior(table.iloc[::-1, ::-1], draws=500, n_jobs=2).arcs)
    assert not first.equals(hb.structure_posterior(table, draws=500, seed=1).arcs)


def test_structure_posterior_warns_when_chains_do_not_converge():
    with pytest.warns(RuntimeWarning, match="chains disagree"):
        posterior = hb.structure_posterior(generate_dependent_table(0, 10, 500), draws=6)
    assert not posterior.diagnostics.converged


def test_structure_posterior_warns_when_default_max_parents_is_reached(monkeypatch):
    monkeypatch.setattr("hbnlib.api.structure_posterior.DEFAULT_PARENT_SET_BUDGET", 10)
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(2000, 7)), columns=list("abcdefg"))
    table["g"] = table[list("abcd")].sum(axis=1) > 2
    with pytest.warns(RuntimeWarning, match="'g' all 3 parents"):
        assert hb.structure_posterior(table).max_parents == 3


@pytest.mark.parametrize(("evidence", "do"), [({}, {}), ({"b": 1, "c": 0}, {}), ({"c": 1}, {"b": 0})])
@pytest.mark.parametrize("best", [None, 1])
def test_query_averages_joint_distributions_before_conditioning(evidence, do, best):
    table = generate_dependent_table(3, 3, 15)
    posterior = hb.structure_posterior(table, score=hb.scores.BDeu(2))
    dags, _, weights = compute_naive_posterior(table, ess=2) if best is None else ([posterior.dag()], None, [1])
    joint = sum(weight * compute_naive_joint(table, dag, 2, do) for dag, weight in zip(dags, weights, strict=True))
    for name, value in evidence.items():
        joint = joint[joint.index.get_level_values(name) == value]
    expected = joint.groupby("a").sum() / joint.sum()
    assert posterior.query("a", evidence=evidence, do=do, best=best).to_dict() == pytest.approx(expected.to_dict())


def test_query_on_sampled_graphs_approximates_full_average(monkeypatch):
    posterior = hb.structure_posterior(generate_dependent_table(3, 4, 25))
    expected = posterior.query(["a", "b"], evidence={"d": 1})
    monkeypatch.setattr("hbnlib.api.model_averaging.MAX_NETWORKS", 100)
    assert 0 < (posterior.query(["a", "b"], evidence={"d": 1}) - expected).abs().max() < 0.01


def test_structure_posterior_weights_equal_repeated_rows():
    table = generate_dependent_table(0, 4, 80)
    unweighted = hb.structure_posterior(table)
    aggregated = table.value_counts().reset_index()
    weighted = hb.structure_posterior(aggregated, weights="count")
    assert get_arc_probabilities(weighted).to_numpy() == pytest.approx(get_arc_probabilities(unweighted).to_numpy())
    assert weighted.query("a", best=5).to_numpy() == pytest.approx(unweighted.query("a", best=5).to_numpy())


def test_structure_posterior_supports_plot_but_not_query_for_continuous_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(500, 3)), columns=list("abc")).eval("c = a + b + c")
    posterior = hb.structure_posterior(table)
    assert get_arc_probabilities(posterior)[[("a", "c"), ("b", "c")]].min() > 0.75
    assert [label.get_text() for label in posterior.plot().texts] == list("abc")
    with pytest.raises(ValueError, match="discretize"):
        posterior.query("c")


@pytest.mark.parametrize(
    ("n_columns", "options", "message"),
    [
        (7, {"method": "exact"}, "too many graphs"),
        (64, {}, "1 to 63 usable columns"),
        (40, {"max_parents": 9}, "parent sets; the limit is"),
        (3, {"max_parents": 0, "knowledge": hb.Knowledge(required=[("a", "b")])}, "required of 'b'"),
        (3, {"method": "gibbs"}, "Unknown method"),
        (3, {"chains": 1}, "chains must be"),
    ],
)
def test_structure_posterior_rejects_invalid_options(n_columns, options, message):
    with pytest.raises(ValueError, match=message):
        hb.structure_posterior(generate_dependent_table(0, n_columns, 50), **options)


def test_query_rejects_ignored_column():
    with pytest.warns(UserWarning, match="constant"):
        posterior = hb.structure_posterior(generate_dependent_table(0, 3, 50).assign(same=1))
    assert "same" in posterior.dag()
    with pytest.raises(ValueError, match="'same' is not a node of the graphs: constant"):
        posterior.query("a", evidence={"same": 1})
