"""Tests of user-defined score functions in every score-based search, against the equivalent compiled score."""

import gc
import signal

import numpy as np
import pytest
from naive import scores as naive_scores
from naive.bayesian import generate_dependent_table

import hbnlib as hb
from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.methods import MMHC, Auto, ChowLiu, Exhaustive, HillClimbing, Order, Tabu
from hbnlib.search.order_search import search_orders
from hbnlib.statistics.function_scorer import function_scorer
from hbnlib.utils.control import Control

METHODS = [HillClimbing, Tabu, Order, Auto, Exhaustive, MMHC, ChowLiu]
TABLE = generate_dependent_table(1, 5, 200)


def compute_bic(table, child, parents):
    return naive_scores.score_family("bic", table, child, parents)


@pytest.mark.parametrize("method", METHODS)
def test_learn_with_score_function_matches_compiled_score(method):
    actual, compiled = (hb.learn(TABLE, method=method(score=score), n_jobs=2) for score in (compute_bic, "bic"))
    assert set(actual.cpdag.edges) == set(compiled.cpdag.edges) != set()
    assert actual.stats.score == pytest.approx(compiled.stats.score)
    assert hb.score(actual.dag, TABLE, score=compute_bic) == pytest.approx(actual.stats.score)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("method", [Tabu, Order, Exhaustive])
def test_learn_propagates_score_function_error(method, n_jobs):
    def raise_on_two_parents(table, child, parents):
        return compute_bic(table, child, parents) if len(parents) < 2 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        hb.learn(TABLE, method=method(score=raise_on_two_parents), n_jobs=n_jobs)


def test_learn_stops_immediately_on_sigint(request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    calls_since_interrupt = []

    def interrupt_on_two_parents(table, child, parents):
        if len(parents) == 2 or calls_since_interrupt:
            calls_since_interrupt.append(child)
            signal.raise_signal(signal.SIGINT)
        return compute_bic(table, child, parents)

    with pytest.raises(KeyboardInterrupt):
        hb.learn(TABLE, method=Order(score=interrupt_on_two_parents))
    assert len(calls_since_interrupt) == 1


def test_search_orders_scores_each_candidate_family_once():
    scored_families = []
    true_arcs = np.eye(6, k=1, dtype=bool)
    candidates = np.eye(6, k=1, dtype=bool) | np.eye(6, k=-2, dtype=bool)
    true_arcs[0, 5] = True

    def score(child, parents):
        scored_families.append((child, parents))
        return sum(1 if true_arcs[parent, child] else -np.inf for parent in parents)

    scorer = function_scorer(score, 6)
    del score
    gc.collect()  # the scorer alone must keep the function alive
    best = search_orders(scorer, build_empty_constraints(6).restrict_to(candidates), Control(), patience=3)
    assert (best.arcs == true_arcs & candidates).all() and best.score == 5
    assert len(scored_families) == len(set(scored_families))
    assert all(candidates[parent, child] for child, parents in scored_families for parent in parents)


def test_score_function_receives_weights_or_repeated_rows():
    counts = np.arange(len(TABLE)) % 3 + 1
    assert hb.score([("a", "b")], TABLE, score=compute_bic, weights=counts) == pytest.approx(
        hb.score([("a", "b")], TABLE, weights=counts)
    )
    total = hb.score([], TABLE, score=lambda table, child, parents, weights: weights.sum(), weights=counts)
    assert total == 5 * counts.sum()
    with pytest.raises(ValueError, match="named weights"):
        hb.score([], TABLE, score=compute_bic, weights=counts / 7)


def test_score_function_receives_complete_tables_and_resamples():
    received = set()

    def record_table(table, child, parents):
        received.add((len(table), bool(table.isna().any(axis=None))))
        return -len(parents)

    hb.learn(TABLE.mask(np.eye(200, 5, dtype=bool)), method=HillClimbing(score=record_table))
    hb.bootstrap(TABLE, method=HillClimbing(score=record_table), resamples=2)
    assert received == {(200, False), (160, False)}


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda child, parents: 0, r"function\(table, child, parents\)"),
        (lambda table, child, parents: np.nan, r"'a' given \[\] must be a finite number"),
        (lambda table, child, parents: None, "not None"),
        (hb.scores.BIC, "instance"),
    ],
)
def test_learn_rejects_invalid_score_function(score, message):
    with pytest.raises(ValueError, match=message):
        hb.learn(TABLE, method=HillClimbing(score=score))


@pytest.mark.parametrize("parents", [[0], [3], [-2], [1, 1]])
def test_family_score_rejects_invalid_parents(parents):
    with pytest.raises(ValueError, match="distinct indices below 3"):
        hb.scores.family_score(function_scorer(lambda child, parents: 0, 3), 0, parents)
