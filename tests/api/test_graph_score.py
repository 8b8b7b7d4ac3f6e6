"""The score of a graph depends only on the graph and the data."""

import numpy as np
import pandas as pd
import pytest

import hbnlib as hb


def make_tied_table(row_count):
    """Rounded measurements with skewed noise, for which the adaptive score dithers ties."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    y = x + rng.exponential(size=row_count)
    return pd.DataFrame({"x": x, "y": y, "z": y + rng.normal(size=row_count) > 1}).round(1)


@pytest.mark.parametrize("score", ["adaptive", "bic"])
@pytest.mark.parametrize("missing_proportion", [0, 0.1])
def test_score_ignores_row_and_column_order(score, missing_proportion):
    table = make_tied_table(500)
    table["x"] = table["x"].mask(np.random.default_rng(1).random(len(table)) < missing_proportion)
    arcs = [("x", "y"), ("y", "z")]
    shuffled = table.sample(frac=1, random_state=0)[["z", "x", "y"]]
    assert hb.score(arcs, shuffled, score=score) == pytest.approx(hb.score(arcs, table, score=score), rel=1e-9)


@pytest.mark.parametrize("missing_proportion", [0, 0.1])
def test_stats_score_covers_whole_table_after_subsample_search(missing_proportion, monkeypatch):
    monkeypatch.setattr("hbnlib.methods.auto.MAX_SEARCH_ROWS", 400)
    monkeypatch.setattr("hbnlib.methods.stages.MAX_SEARCH_ROWS", 400)
    table = make_tied_table(2000)
    table["x"] = table["x"].mask(np.random.default_rng(1).random(len(table)) < missing_proportion)
    result = hb.learn(table)
    assert result.stats.score == pytest.approx(hb.score(result.dag, table, score="adaptive"), rel=1e-9)
    assert result.stats.score > 3 * result.history["score"].iloc[-1]
