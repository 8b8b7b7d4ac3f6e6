"""Tests of parent set scores from joint contingency tables, against scoring each family separately."""

import numpy as np
import pytest

from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.search.parent_sets import score_parent_sets
from hbnlib.statistics.counter import create_counter
from hbnlib.statistics.discrete_scores import BDEU, K2, create_count_scorer
from hbnlib.statistics.scorer import family_score, get_joint_score_function
from hbnlib.utils.control import Control

N_STATES = np.array([2, 40, 5, 1, 9, 300])


def create_random_counter(n_rows, weights):
    rng = np.random.default_rng(n_rows)
    shared = rng.geometric(0.3, n_rows)  # so that some cells have many rows, and others one
    codes = (shared + rng.integers(N_STATES, size=(n_rows, 6)).T * (rng.random((6, n_rows)) < 0.3)) % N_STATES[:, None]
    return create_counter(codes, N_STATES, weights and rng.choice(weights, n_rows))


@pytest.mark.parametrize("weights", [None, [1, 1, 2, 70], [0, 0.5, 1, 2.25]])
@pytest.mark.parametrize(("n_rows", "n_jobs"), [(1, 1), (30, 2), (3000, 1)])
def test_score_parent_sets_matches_family_bdeu(n_rows, n_jobs, weights):
    scorer = create_count_scorer(create_random_counter(n_rows, weights), BDEU, 3, arc_penalty=0.7)
    constraints = build_empty_constraints(6)
    constraints.required[4, 0] = True
    constraints.allowed[0, 4] = False
    assert get_joint_score_function(scorer, np.array([0b110110])) is not None
    control = Control(n_jobs=n_jobs, progress=False)
    parent_sets, finished = score_parent_sets(scorer, constraints, control, max_parents=None, slack=np.inf)
    assert finished and [len(child_sets.sets) for child_sets in parent_sets] == [16, 32, 32, 32, 16, 32]
    for child, (sets, scores) in enumerate(parent_sets):
        expected = [family_score(scorer, child, np.flatnonzero(parents >> np.arange(6) & 1)) for parents in sets]
        assert scores == pytest.approx(expected, rel=1e-10, abs=1e-7)


def test_get_joint_score_function_is_none_for_k2():
    assert (
        get_joint_score_function(create_count_scorer(create_random_counter(30, None), K2), np.array([0b110110])) is None
    )
