"""The sparsity penalty, and the stages that the default learner selects for each kind of table."""

import math

import numpy as np
import pytest

import hbnlib as hb
from hbnlib.experiments import sampled, simulated
from hbnlib.methods import stages
from hbnlib.search.graph_prior import estimate_sparsity_penalty


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (sampled("asia", 500), [stages.search_all_rows, stages.prune_sparse_graph, stages.add_context_parents]),
        (sampled("asia", 50_000), [stages.search_subsample, stages.refine_on_all_rows, stages.prune_sparse_graph]),
        (simulated(500, columns=5), [stages.search_all_rows, stages.prune_sparse_graph]),
        (
            simulated(500, columns=5, noise="skewed"),
            [
                stages.search_all_rows,
                stages.refine_with_cpds,
                stages.prune_sparse_graph,
                stages.perturb_graph,
                stages.orient_by_noise_model,
            ],
        ),
    ],
    ids=["discrete", "many rows", "linear", "skewed"],
)
def test_select_stages_by_table_kind(dataset, expected, monkeypatch):
    plans = []
    run_stages = stages.run_stages

    def record_plan(plan):
        plans.append(plan)
        return run_stages(plan)

    monkeypatch.setattr(stages, run_stages.__name__, record_plan)
    hb.learn(dataset(0)[0])
    assert [stages.select_stages(plan) for plan in plans] == [expected]


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([], 0),
        ([50, 50], 0),
        ([1, 1], math.log(100)),
        ([50, 1], math.log(100 / 3)),
        ([50] * 40 + [0.1], math.log(100 / 81)),
        ([50] * 60 + [0.1], 0),
    ],
)
def test_estimate_sparsity_penalty_is_log_odds_of_kept_arcs(gains, expected):
    arcs = np.zeros((101, 101), bool)
    arcs[100, : len(gains)] = True
    penalty = estimate_sparsity_penalty(lambda child, parents: gains[child] * len(parents), arcs)
    assert penalty == pytest.approx(expected)
