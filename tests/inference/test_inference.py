"""Queries on networks of CPTs."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from naive import networks as naive

import hbnlib as hb
from hbnlib.inference.limits import TooLargeError

SPRINKLER = hb.Network.from_tables(
    dict.fromkeys(["cloudy", "sprinkler", "rain", "wet"], (0, 1)),
    {"sprinkler": ["cloudy"], "rain": ["cloudy"], "wet": ["sprinkler", "rain"]},
    {
        "cloudy": [0.5, 0.5],
        "sprinkler": [[0.5, 0.5], [0.9, 0.1]],
        "rain": [[0.8, 0.2], [0.2, 0.8]],
        "wet": [[1, 0], [0.1, 0.9], [0.1, 0.9], [0.01, 0.99]],
    },
)


def generate_random_query(seed):
    rng = np.random.default_rng(seed)
    network = hb.Network.from_tables(*naive.generate_network_parameters(rng, 7, zeros=seed % 2))
    values = {node: states[rng.integers(len(states))] for node, states in network.states.items()}
    roles = dict(zip(network.nodes, rng.choice(["free", "seen", "set"], 7, p=[0.6, 0.25, 0.15]), strict=True))
    evidence, do = ({node: values[node] for node in roles if roles[node] == role} for role in ("seen", "set"))
    return network, rng.permutation(network.nodes)[: 1 + seed % 3].tolist(), evidence, do


def build_pairwise_network(n_roots):
    """Return a network with a child for each pair of roots, and evidence on the children that couples all roots."""
    parents = {f"{a}-{b}": [a, b] for a, b in combinations(range(n_roots), 2)}
    tables = dict.fromkeys(range(n_roots), (0.5, 0.5))
    tables |= dict.fromkeys(parents, ((0.49, 0.51), (0.5, 0.5), (0.5, 0.5), (0.49, 0.51)))
    return hb.Network.from_tables(dict.fromkeys(tables, ("a", "b")), parents, tables), dict.fromkeys(parents, "b")


@pytest.mark.parametrize("seed", range(60))
def test_query_matches_enumeration(seed):
    network, targets, evidence, do = generate_random_query(seed)
    expected = naive.compute_joint(network, targets, evidence, do)
    assert network.probability(evidence, do=do) == pytest.approx(expected.sum())
    if not expected.any():
        with pytest.raises(ValueError, match="probability zero"):
            network.query(targets, evidence, do=do)
        return
    assert network.query(targets, evidence, do=do).to_numpy() == pytest.approx(expected / expected.sum())
    for node, actual in network.marginals(evidence, do=do).items():
        assert actual.to_numpy() == pytest.approx(naive.compute_joint(network, [node], evidence, do) / expected.sum())


@pytest.mark.parametrize("seed", range(0, 24, 2))
def test_sample_and_estimate_match_exact_posterior(seed):
    network, targets, evidence, do = generate_random_query(seed)
    exact = network.query(targets, evidence, do=do).to_numpy()
    sample_counts = network.sample(20_000, evidence=evidence, do=do, seed=seed).groupby(targets, observed=False).size()
    assert sample_counts.to_numpy() / 20_000 == pytest.approx(exact, abs=0.015)
    estimate = network.estimate(targets, evidence, do=do, draws=20_000, seed=seed)
    assert (abs(estimate.probability - exact) < 4.5 * estimate.error).all()


def test_estimate_standard_error_matches_std_across_seeds():
    runs = pd.DataFrame([SPRINKLER.estimate("rain", {"wet": 1}, draws=1000, seed=seed).loc[1] for seed in range(150)])
    assert runs.probability.std() == pytest.approx(runs.error.mean(), rel=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_row_methods_with_missing_values_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    network = hb.Network.from_tables(*naive.generate_network_parameters(rng, 6))
    rows = network.sample(40, seed=seed).mask(rng.random((40, 6)) < 0.3).drop(columns="v1").set_axis(np.arange(40) // 2)
    cases = naive.to_records(rows)
    joints = np.array(
        [naive.compute_joint(network, ["v2"], {k: v for k, v in case.items() if k != "v2"}) for case in cases]
    )
    actual = network.predict_proba(rows.assign(other=1), "v2")
    assert actual.index.equals(rows.index)
    assert actual.to_numpy() == pytest.approx(joints / joints.sum(axis=1, keepdims=True))
    assert network.predict(rows.astype(object), "v2").tolist() == [
        network.states["v2"][k] for k in joints.argmax(axis=1)
    ]
    log_likelihoods = np.log([naive.compute_joint(network, [], case)[0] for case in cases])
    assert network.log_likelihood(rows, by_row=True).to_numpy() == pytest.approx(log_likelihoods)
    assert network.log_likelihood(rows) == pytest.approx(log_likelihoods.sum())


def test_predict_proba_on_large_table_matches_single_queries():
    network = hb.datasets.network("alarm")
    rows = network.sample(30_000).drop(columns=["VENTLUNG", "CO"])
    rows.loc[::7, "HR"] = None
    actual = network.predict_proba(rows, "INTUBATION")
    for i in (0, 255, 256, 7001, 29_999):
        assert actual.loc[i].tolist() == pytest.approx(
            network.query("INTUBATION", rows.loc[i].drop("INTUBATION")).tolist()
        )
    assert network.predict_proba(rows.head(0), "HR").shape == (0, 3)


def test_query_with_do_removes_incoming_edges():
    assert SPRINKLER.query("wet", {"rain": 1}, do={"sprinkler": 1})[1] == pytest.approx(0.99)
    assert SPRINKLER.query("cloudy", do={"sprinkler": 1})[1] == pytest.approx(0.5)
    assert SPRINKLER.query("cloudy", {"sprinkler": 1})[1] == pytest.approx(1 / 6)
    # Impossible as evidence, but valid as an intervention.
    assert SPRINKLER.query("rain", {"sprinkler": 0}, do={"wet": 1})[0] > 0


def test_query_with_extensive_conflicting_evidence_does_not_underflow():
    children = range(3001)
    tables = {"cause": [0.5, 0.5]} | dict.fromkeys(children, ((0.9, 0.1), (0.1, 0.9)))
    states = dict.fromkeys(tables, ("a", "b"))
    evidence = {child: "ab"[child >= 1500] for child in children}
    star = hb.Network.from_tables(states, dict.fromkeys(children, ("cause",)), tables)
    assert star.query("cause", evidence)["b"] == pytest.approx(0.9)
    chain = hb.Network.from_tables(states, {child: [child - 1 if child else "cause"] for child in children}, tables)
    flips = {child: "ab"[child % 4 // 2] for child in children[::2]}
    assert chain.probability(flips, log=True) == pytest.approx(np.log(0.5) + 1500 * np.log(0.18))
    assert chain.query(1, flips)["a"] == pytest.approx(0.5)


def test_query_above_size_limit_raises_and_estimate_succeeds():
    network, evidence = build_pairwise_network(34)
    with pytest.raises(TooLargeError, match=r"3.44e\+10 cells \(256 GB\).*estimate"):
        network.query(0, evidence)
    assert network.estimate(0, evidence, draws=2000).probability["a"] == pytest.approx(0.5, abs=0.06)
    assert network.marginals()["0-1"]["b"] == pytest.approx(0.505)  # each single marginal is tractable
    with pytest.raises(TooLargeError, match="17,179,869,184 cells"):
        network.query(list(range(34)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda network: network.query("Rain"), "Did you mean 'rain'"),
        (lambda network: network.query("rain", {"wett": 1}), "Did you mean 'wet'"),
        (lambda network: network.query("rain", {"wet": 2}), "'wet' has no state 2. Its states are 0, 1"),
        (lambda network: network.query("rain", {"wet": [0, 1]}), "single state"),
        (lambda network: network.query("rain", ["wet"]), "must map nodes"),
        (lambda network: network.query(["rain", "rain"]), "distinct"),
        (lambda network: network.query("rain", {"wet": 1}, do={"wet": 1}), "both"),
        (lambda network: network.query("rain", do={"wet": None}), "needs a value"),
        (
            lambda network: network.query("cloudy", {"wet": 1, "rain": 0, "sprinkler": 0}),
            "zero: 'wet' is never 1.*are 0, 1",
        ),
        (lambda network: network.sample(5, evidence={"wet": 1, "rain": 0}, do={"sprinkler": 0}), "probability zero"),
        (lambda network: network.estimate("cloudy", {"wet": 1, "rain": 0, "sprinkler": 0}), "impossible"),
        (
            lambda network: network.predict(pd.DataFrame({"wet": [0, 1], "rain": 0, "sprinkler": 0}), "cloudy"),
            "Row 1 has",
        ),
        (lambda network: network.predict(pd.DataFrame({"wet": [0, 7]}), "rain"), "'wet' has no state 7"),
        (lambda network: network.predict(pd.DataFrame({"Wet": [0], "cloudy": [1]}), "rain"), "Did you mean 'wet'"),
        (lambda network: network.predict(pd.DataFrame({"height": [0]}), "rain"), "Unknown node 'height'"),
        (lambda network: network.update(network.sample(5)), "no counts"),
    ],
)
def test_query_methods_reject_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(SPRINKLER)


def test_query_accepts_float_string_and_missing_states():
    expected = SPRINKLER.query("rain", {"wet": 1}).tolist()
    for wet in (1.0, "1", np.int8(1), True):
        assert SPRINKLER.query("rain", {"wet": wet, "cloudy": np.nan}).tolist() == expected
    assert SPRINKLER.predict_proba(pd.DataFrame({"wet": [1, None]}), "rain")[1].tolist() == pytest.approx(
        [expected[1], 0.5]
    )
    assert SPRINKLER.log_likelihood(pd.DataFrame({"wet": [1], "rain": 0, "sprinkler": 0})) == -np.inf


@pytest.mark.parametrize(
    ("parents", "tables", "message"),
    [
        ({}, {"a": [0.5, 0.6], "b": [1, 0]}, "sum to 1.1"),
        ({}, {"a": [1.5, -0.5], "b": [1, 0]}, "not a probability"),
        ({}, {"a": [1, 0]}, "'b' has no table"),
        ({"b": ["a"]}, {"a": [1, 0], "b": [1, 0]}, r"needs \(2, 2\)"),
        ({"b": ["a"], "a": ["b"]}, {"a": np.eye(2), "b": np.eye(2)}, "cycle"),
        ({"b": ["A"]}, {"a": [1, 0], "b": np.eye(2)}, "Did you mean 'a'"),
    ],
)
def test_from_tables_rejects_invalid_network(parents, tables, message):
    with pytest.raises(ValueError, match=message):
        hb.Network.from_tables({"a": [0, 1], "b": [0, 1]}, parents, tables)


def test_plot_with_evidence_shows_posteriors():
    ax = SPRINKLER.plot({"sprinkler": 1})
    assert {"17%", "83%"} <= {label.get_text() for label in ax.texts}
    plt.close("all")
    assert "image/svg+xml" in SPRINKLER._repr_html_()
    assert hb.datasets.network("pigs")._repr_html_() is None
