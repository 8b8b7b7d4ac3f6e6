"""`hb.score` and `hb.structure_posterior` on incomplete tables, against the complete tables."""

import numpy as np
import pandas as pd
import pytest

import hbnlib as hb

CHAIN = [("a", "b"), ("b", "c")]
SHORTCUT = [("a", "b"), ("b", "c"), ("a", "c")]


def make_chain_tables(discrete):
    rng = np.random.default_rng(0)
    values = (
        (rng.random((3000, 3)) < [0.5, 0.2, 0.2]).cumsum(axis=1) % 2
        if discrete
        else rng.normal(size=(3000, 3)).cumsum(axis=1)
    )
    complete = pd.DataFrame(values, columns=list("abc"))
    # Missing at random but not completely, so that complete-case analysis is biased.
    return complete, complete.assign(b=complete.b.mask(rng.random(3000) < np.where(complete.c > 0, 0.4, 0.05)))


@pytest.mark.parametrize("discrete", [True, False])
def test_score_approximates_complete_data_score_in_any_order(discrete):
    complete, table = make_chain_tables(discrete)
    gains = [hb.score(CHAIN, variant) - hb.score([], variant) for variant in (table, complete, table.dropna())]
    assert gains[0] == pytest.approx(gains[1], rel=0.08)
    assert gains[2] != pytest.approx(gains[1], rel=0.15)
    assert hb.score(CHAIN, table) > hb.score(SHORTCUT, table)
    assert hb.score([("c", "b"), ("b", "a")], table.iloc[::-1, ::-1]) == pytest.approx(hb.score(CHAIN, table))


def test_structure_posterior_avoids_complete_case_bias():
    complete, table = make_chain_tables(discrete=True)
    posterior = hb.structure_posterior(table)
    assert hb.compare(posterior.dag(), CHAIN).shd == 0
    assert posterior.graphs.probability.head(3).sum() > 0.9
    assert posterior.query("b")[1] == pytest.approx(complete.b.mean(), abs=0.015)
    assert abs(table.b.mean() - complete.b.mean()) > 0.04
