"""Counting and scores, compared with naive implementations and pgmpy."""

from collections import Counter
from dataclasses import replace

import networkx as nx
import numba
import numpy as np
import pandas as pd
import pytest
from naive import scores as naive_scores
from naive.bayesian import generate_dependent_table

import hbnlib as hb
from hbnlib.cpds.scoring.ranks import compute_rankings
from hbnlib.data.encoding import encode
from hbnlib.statistics.counter import ROWS_INDEXED, ROWS_SORTED, create_counter, recode_variable
from hbnlib.statistics.counting import count_block, stratify_rows
from hbnlib.statistics.discrete_scores import PENALIZED, create_count_scorer
from hbnlib.statistics.scorer import compute_addition_scores, enable_pruning, family_score

SCORES = ["loglik", "aic", "bic", "k2", "bdeu", "adaptive"]


@numba.njit
def call_count_block(counter, stratum, candidate):
    return count_block(counter, stratum, candidate)


@numba.njit
def call_stratify_rows(counter, child, parents, candidates):
    return stratify_rows(counter, child, parents, candidates)


def generate_random_dag(names, seed):
    rng = np.random.default_rng(seed)
    dag = nx.DiGraph()
    dag.add_nodes_from(names)
    order = rng.permutation(list(names)).tolist()
    dag.add_edges_from((a, b) for i, a in enumerate(order) for b in order[i + 1 :] if rng.random() < 0.5)
    return dag


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("missing_rate", [0, 0.2])
@pytest.mark.parametrize(
    ("n_states", "algorithm"),
    [
        ((2, 3), "masks"),
        ((3, 2, 4), "masks"),
        ((4, 4, 4, 4, 3), "crosstab"),
        ((40, 3), "crosstab"),
        ((5, 5, 5, 5, 9), "sorting"),
        ((9, 9, 30, 2), "sorting"),
        ((3, 5, 900), "sorting"),
    ],
)
def test_count_block_matches_naive_counts(n_states, algorithm, missing_rate, weighted):
    rng = np.random.default_rng(0)
    rows = np.where(
        rng.random((700, len(n_states))) < missing_rate, -1, rng.integers(n_states, size=(700, len(n_states)))
    )
    weights = rng.integers(1, 9, 700) / 4 if weighted else None
    expected = Counter()
    for i, row in enumerate(rows.tolist()):
        if min(row) >= 0:
            expected[tuple(row)] += weights[i] if weighted else 1
    by_stratum = {}
    for cell, count in expected.items():
        by_stratum.setdefault(cell[:-2], []).append(count)

    counter = create_counter(rows.T, np.array(n_states), weights)
    child = len(n_states) - 2
    blocks = []
    for stratum in range(call_stratify_rows(counter, child, np.arange(child), np.array([child + 1]))):
        height, width = call_count_block(counter, stratum, child + 1)
        blocks.append(sorted(count for count in counter.block[: height * width].tolist() if count))
    assert [block for block in blocks if block] == [sorted(by_stratum[key]) for key in sorted(by_stratum)]
    if counter.status[ROWS_INDEXED]:
        actual_algorithm = "crosstab"
    else:
        actual_algorithm = "sorting" if counter.status[ROWS_SORTED] else "masks"
    assert actual_algorithm == ("crosstab" if weighted and algorithm == "masks" else algorithm)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("n_rows", [150, 2000])
def test_score_matches_naive_with_rare_states(score, n_rows):
    rng = np.random.default_rng(0)
    sizes = {"a": 40, "b": 12, "c": 3, "d": 20, "e": 9}
    table = pd.DataFrame({name: pd.Categorical(rng.geometric(4 / (r + 4), n_rows) % r) for name, r in sizes.items()})
    for dag in (generate_random_dag(table, seed) for seed in range(3)):
        assert hb.score(dag, table, score=score) == pytest.approx(naive_scores.score_graph(score, dag, table), rel=1e-9)


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_enable_pruning_drops_only_worse_candidates(score):
    table = generate_dependent_table(6, 8, 30, noise=0.1)
    scorer = replace(hb.scores.resolve_score(score), arc_penalty=0 if score == "bic" else 1000).scorer(encode(table))
    parents = np.array([0, 1, 2])
    candidates = np.array([-1, 3, 4, 5, 6])
    exact, pruned = (
        compute_addition_scores(variant, 7, parents, candidates) for variant in (scorer, enable_pruning(scorer))
    )
    dropped = pruned == -np.inf
    assert dropped.any() and (exact[dropped] < exact[0]).all()
    assert pruned[~dropped].tolist() == exact[~dropped].tolist()


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize(("seed", "n_rows"), [(0, 40), (1, 300), (2, 3000)])
def test_score_matches_naive(score, seed, n_rows):
    table = generate_dependent_table(seed, 8, n_rows)
    dag = generate_random_dag(table, seed)
    assert hb.score(dag, table, score=score) == pytest.approx(naive_scores.score_graph(score, dag, table), rel=1e-10)


@pytest.mark.parametrize("score", SCORES)
def test_score_matches_naive_with_sampling_weights(score):
    table = generate_dependent_table(3, 5, 200)
    dag = generate_random_dag(table, 3)
    weights = np.random.default_rng(3).uniform(0.1, 9, 200)
    expected = naive_scores.score_graph(score, dag, table, (weights * weights.sum() / (weights**2).sum()).tolist())
    assert hb.score(dag, table, score=score, sampling_weights=weights) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("score", "pgmpy_name", "options"),
    [
        ("loglik", "LogLikelihood", {}),
        ("aic", "AIC", {}),
        ("bic", "BIC", {}),
        ("k2", "K2", {}),
        (hb.scores.BDeu(ess=5), "BDeu", {"equivalent_sample_size": 5}),
    ],
)
def test_score_matches_pgmpy(score, pgmpy_name, options):
    from pgmpy import structure_score

    child = hb.datasets.network("child")
    table = child.sample(5000)
    scorer = getattr(structure_score, pgmpy_name)
    expected = sum(scorer(table, **options).local_score(v, tuple(child.dag.pred[v])) for v in table)
    assert hb.score(child.dag, table, score=score) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("given", [(), ("c",), ("c", "d", "e")])
def test_mutual_information_matches_naive(given):
    table = generate_dependent_table(4, 5, 500)
    expected = naive_scores.compute_information(table, "a", "b", given)
    assert hb.mutual_information(table, "a", "b", given=given) == pytest.approx(expected)


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_score_equal_for_markov_equivalent_graphs(score):
    table = generate_dependent_table(5, 3, 200)
    chain = [("a", "b"), ("b", "c")]
    fork = [("b", "a"), ("b", "c")]
    assert hb.score(chain, table, score=score) == pytest.approx(hb.score(fork, table, score=score))
    assert hb.score(chain, table, score=score) != pytest.approx(hb.score([("a", "b"), ("c", "b")], table, score=score))


def test_score_rank_linear_matches_least_squares():
    table, _ = hb.experiments.simulated(400, columns=6, discrete=0.3, recorded="exponential")(1)
    child = next(name for name in reversed(table.columns) if table[name].dtype == float)
    parents = [name for name in table if name != child]
    gain = hb.score([(parent, child) for parent in parents], table, score="loglik") - hb.score(
        [], table, score="loglik"
    )
    assert gain == pytest.approx(naive_scores.compute_rank_linear_gain(table, child, parents), rel=1e-4)


@pytest.mark.parametrize("effects", ["linear", "curved"])
def test_compute_addition_scores_mixed_matches_family_score(effects):
    table, _ = hb.experiments.simulated(800, columns=8, discrete=0.4, effects=effects)(2)
    encoded = encode(table)
    scorer = hb.scores.Adaptive().create_linear_scorer(encoded, compute_rankings(encoded))
    rng = np.random.default_rng(0)
    for _ in range(30):
        child, *others = rng.permutation(8)
        parents = np.array(others[:2])
        candidates = np.array(others[2:])
        expected = [family_score(scorer, child, [candidate, *parents]) for candidate in candidates]
        assert compute_addition_scores(scorer, child, parents, candidates) == pytest.approx(expected, abs=1e-5)


def test_score_rejects_invalid_arguments():
    table = pd.DataFrame({"a": [0, 1, 0, 1], "b": [0, 1, None, 1], "x": [0.1, 0.7, 0.35, 2.5]})
    with pytest.raises(ValueError, match="continuous: 'x'"):
        hb.score([], table[["a", "x"]], score="bdeu")
    with pytest.raises(ValueError, match="Did you mean 'bic'"):
        hb.score([], table, score="BIC")


@pytest.mark.parametrize("weights", [None, np.arange(400) % 3 + 1.0])
def test_enable_pruning_reuses_cached_counts_between_children(weights):
    rng = np.random.default_rng(0)
    codes = (rng.integers(8, size=400) + rng.integers(3, size=(3, 400))) % 8
    uncached = create_count_scorer(create_counter(codes, np.full(3, 8), weights), PENALIZED, 0.5)
    families = [(0, [1]), (0, [1, 2]), (1, [0]), (2, [0, 1])]
    expected = [family_score(uncached, *family) for family in families]
    cached = enable_pruning(uncached)
    actual = [family_score(cached, *family) for family in families[:2]]
    family_score(cached, 0, [])
    recode_variable(uncached.counter, 0, np.zeros(400, np.int16), 8)  # a recount would now give different scores
    actual += [family_score(cached, *family) for family in families[2:]]
    assert actual == pytest.approx(expected, rel=1e-12)
    assert family_score(enable_pruning(uncached), *families[3]) != pytest.approx(expected[3])
