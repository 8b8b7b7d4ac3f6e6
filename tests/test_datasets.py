import networkx as nx
import numpy as np
import pandas as pd
import pytest

from hbnlib import datasets

PUBLISHED_SIZES = {
    "alarm": (37, 46),
    "andes": (223, 338),
    "asia": (8, 8),
    "cancer": (5, 4),
    "child": (20, 25),
    "earthquake": (5, 4),
    "hailfinder": (56, 66),
    "hepar2": (70, 123),
    "insurance": (27, 52),
    "link": (724, 1125),
    "munin1": (186, 273),
    "pigs": (441, 592),
    "sachs": (11, 17),
    "survey": (6, 6),
    "water": (32, 66),
    "win95pts": (76, 112),
}


@pytest.mark.parametrize("name", datasets.NETWORKS)
def test_network_has_published_size(name):
    dag = datasets.network(name).dag
    assert (len(dag), dag.number_of_edges()) == PUBLISHED_SIZES[name]


def test_network_suggests_nearest_name():
    with pytest.raises(ValueError, match="Did you mean 'alarm'"):
        datasets.network("alarms")


def test_pima_masks_only_sentinel_zeros():
    published = datasets.pima()
    masked = datasets.pima(gaps=True)
    assert published.dropna().shape == (768, 9)
    assert published.diabetes.value_counts().to_dict() == {"neg": 500, "pos": 268}
    assert len(masked.dropna()) == 392
    assert masked.pregnant.equals(published.pregnant)


def test_college_plans_matches_published_counts():
    counts = datasets.college_plans().value_counts()
    assert counts.sum() == 10318
    assert counts["male", "low", "low", "low", "no"] == 349
    assert counts["female", "high", "high", "high", "yes"] == 360


def test_nhefs_matches_textbook_counts():
    table = datasets.nhefs()
    assert table.shape == (1629, 67)
    assert table.dropna(subset="wt82_71").qsmk.value_counts().to_dict() == {0: 1163, 1: 403}


def test_lalonde_matches_published_sample_sizes():
    counts = datasets.lalonde().value_counts(["source", "treat"])
    assert counts.to_dict() == {("cps", 0): 15_992, ("nsw", 0): 260, ("nsw", 1): 185}


def test_sachs_arcs_covers_columns_and_has_cycle():
    reference = datasets.sachs_arcs()
    assert set(reference) == set(datasets.sachs())
    assert not nx.is_directed_acyclic_graph(reference)


def test_tennessee_eastman_transposed_run_matches_test_run():
    table = datasets.tennessee_eastman()
    transposed_run = table.loc["d00"]
    test_run = table.loc["d00_te"]
    assert ((transposed_run.mean() - test_run.mean()).abs() < test_run.std()).all()


def test_refinery_keeps_data_quality_issues():
    table = datasets.refinery()
    assert table.shape == (3169, 108)
    assert (table.nunique() == 1).any()
    assert (table == "Inp OutRange").any(axis=None)


def test_blur_adds_noise_to_every_second_column():
    states = pd.Categorical(["low", "high", None] * 2000, categories=["low", "mid", "high"])
    table = pd.DataFrame(dict.fromkeys("dbca", states))
    blurred = datasets.blur(table, sd=0.25, seed=1)
    assert blurred[["c", "a"]].equals(table[["c", "a"]])
    noise = blurred[["b", "d"]].sub([0, 2, np.nan] * 2000, axis=0)
    assert np.allclose(noise.mean(), 0, atol=0.02)
    assert np.allclose(noise.std(), 0.25, atol=0.02)
    assert abs(noise.b.corr(noise.d)) < 0.06
    assert blurred.isna().equals(table.isna())
    assert datasets.blur(table[list("abcd")], ["d", "b"], sd=0.25, seed=1)[list("dbca")].equals(blurred)


@pytest.mark.parametrize(("options", "message"), [({"columns": ["Age"], "sd": 1}, "'age'"), ({"sd": -1}, "sd")])
def test_blur_rejects_invalid_input(options, message):
    with pytest.raises(ValueError, match=message):
        datasets.blur(datasets.pima(), **options)
