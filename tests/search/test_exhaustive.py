"""Tests of exact search against enumeration of all DAGs."""

from functools import cache

import networkx as nx
import numpy as np
import pytest
from naive.bayesian import enumerate_dags, generate_dependent_table

import hbnlib as hb
from hbnlib.data.encoding import encode
from hbnlib.methods import Exhaustive
from hbnlib.scores import resolve_score
from hbnlib.statistics.scorer import family_score


def compute_max_score_by_enumeration(table, score, **constraints):
    encoded = encode(table)
    scorer = resolve_score(score).scorer(encoded)
    score_family = cache(lambda child, parents: family_score(scorer, child, parents))
    index = encoded.index
    return max(
        sum(score_family(index[node], tuple(index[parent] for parent in dag.pred[node])) for node in dag)
        for dag in enumerate_dags(encoded.names, **constraints)
    )


@pytest.mark.parametrize("score", ["bic", "aic", "loglik", "k2", hb.scores.BDeu(ess=5), hb.scores.BIC(arc_penalty=3)])
@pytest.mark.parametrize("n_rows", [12, 60, 800])
def test_exhaustive_matches_enumeration(score, n_rows):
    table = generate_dependent_table(n_rows, 4, n_rows)
    result = hb.learn(table, method=Exhaustive(score=score))
    assert result.stats.score == pytest.approx(compute_max_score_by_enumeration(table, score), abs=1e-6)
    assert result.stats.score == pytest.approx(hb.score(result.dag, table, score=score))


@pytest.mark.parametrize("seed", range(4))
def test_exhaustive_matches_enumeration_with_constraints(seed):
    table = generate_dependent_table(seed, 4, 400)
    constraints = {"required": [("d", "a")], "forbidden": [("a", "b"), ("b", "c")]}
    result = hb.learn(table, method=Exhaustive(max_parents=1 + seed % 2), knowledge=hb.Knowledge(**constraints))
    assert result.stats.score == pytest.approx(
        compute_max_score_by_enumeration(table, "bic", max_parents=1 + seed % 2, **constraints)
    )
    assert result.dag.has_edge("d", "a")


def test_exhaustive_matches_enumeration_with_continuous_column():
    table = generate_dependent_table(0, 4, 300)
    table["b"] = table["b"].astype(float) + np.random.default_rng(0).normal(size=300)
    assert hb.learn(table, method="exhaustive").stats.score == pytest.approx(
        compute_max_score_by_enumeration(table, "bic")
    )


@pytest.mark.parametrize("seed", range(3))
def test_exhaustive_pruning_preserves_optimum(seed, monkeypatch):
    table = generate_dependent_table(seed, 9, 150, noise=0.1)
    pruned = hb.learn(table, method="exhaustive", n_jobs=2).stats.score
    monkeypatch.setattr("hbnlib.search.parent_sets.compute_upper_bounds", lambda scorer, child, sets, _: sets + np.inf)
    assert pruned == pytest.approx(hb.learn(table, method="exhaustive").stats.score)


def test_exhaustive_accepts_20_columns_and_rejects_21():
    table = generate_dependent_table(0, 21, 200)
    with pytest.raises(ValueError, match="at most 20 columns, and this table has 21"):
        hb.learn(table, method="exhaustive")
    table = table.iloc[:, :20]
    assert hb.learn(table, method="exhaustive").stats.score > hb.learn(table, method="tabu").stats.score


def test_exhaustive_satisfies_knowledge_after_timeout():
    knowledge = hb.Knowledge(required=[("c", "a"), ("a", "b")])
    result = hb.learn(generate_dependent_table(0, 8, 200), method="exhaustive", knowledge=knowledge, time_limit=1e-9)
    assert result.stats.stopped == "time limit"
    assert set(knowledge.required) <= set(result.dag.edges)
    assert nx.is_directed_acyclic_graph(result.dag)


def test_exhaustive_matches_known_optimum_of_college_plans():
    knowledge = hb.Knowledge(roots=["SEX", "SES"], leaves=["CP"])
    result = hb.learn(hb.datasets.college_plans(), method=Exhaustive(score=hb.scores.BDeu(ess=5)), knowledge=knowledge)
    assert round(result.stats.score, 2) == -45652.73
    assert set(result.dag.pred["IQ"]) == {"SES", "PE"}


@pytest.mark.parametrize("weighted", [False, True])
def test_exhaustive_score_unchanged_by_aggregating_duplicates(weighted):
    table = generate_dependent_table(1, 4, 3000)
    weights = np.random.default_rng(0).uniform(0.5, 2, 3000) if weighted else None
    assert encode(table, weights=weights).collapsed().n_rows == len(table.drop_duplicates())
    result = hb.learn(table, method="exhaustive", weights=weights)
    assert result.stats.score == pytest.approx(hb.score(result.dag, table, weights=weights))
