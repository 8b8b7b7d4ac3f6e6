import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from naive import networks as naive
from scipy import stats

import hbnlib as hb
from hbnlib.api.fit import fit_learned_graph
from hbnlib.data.encoding import encode
from hbnlib.graphs.matrices import to_matrix
from hbnlib.inference.limits import TooLargeError

ASIA = hb.datasets.network("asia")
COMMON_HIDDEN_MODEL_ARCS = [("H", "SES"), ("H", "IQ"), ("SES", "CP"), ("IQ", "CP"), ("PE", "CP"), ("SEX", "PE")]


def assert_same_tables(first, second, tolerance=1e-12):
    assert first.parents == second.parents
    assert first.states == second.states
    for node in first.nodes:
        assert first.tables[node] == pytest.approx(second.tables[node], abs=tolerance)


def compute_auc(scores, positive):
    return stats.mannwhitneyu(scores[positive], scores[~positive]).statistic / (positive.sum() * (~positive).sum())


def make_mixed_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(100, 15, n_rows)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(0, 10, n_rows), "high": x > 112})


def fit_encoded_table(dag, table, labels=None, **options):
    encoded = encode(table, **options)
    labels = {encoded.index[name]: codes for name, codes in (labels or {}).items()}
    return fit_learned_graph(encoded, to_matrix(dag, encoded.names), labels)


def test_fit_gives_beta_posterior_for_binary_column():
    network = hb.fit([], pd.DataFrame({"coin": list("HHHHHHHTTT")}), prior=hb.priors.BDeu(ess=4))
    assert network.posterior.counts("coin").to_numpy().tolist() == [[7, 3]]
    assert network.posterior.weights("coin").to_numpy().tolist() == [[9, 5]]
    assert network.posterior.interval("coin", 0.9).loc["H"].tolist() == pytest.approx(
        [9 / 14, *stats.beta(9, 5).interval(0.9)]
    )


@pytest.mark.parametrize(("prior", "pseudocount"), [(None, 0), ("k2", 1), (hb.priors.BDeu(ess=16), 2)])
def test_fit_gives_smoothed_frequencies(prior, pseudocount):
    table = ASIA.sample(3000)
    network = hb.fit(ASIA.dag, table, prior=prior)
    counts = pd.crosstab([table[parent] for parent in network.parents["dysp"]], table.dysp)
    expected = (counts + pseudocount).div((counts + pseudocount).sum(axis=1), axis=0)
    for actual in network.table("dysp"), network.posterior.means("dysp"):
        assert actual.loc[expected.index.tolist()].to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("name", ["bdeu", "k2"])
def test_fit_score_is_exact_without_latent_variables(name):
    table = ASIA.sample(2000)
    posterior = hb.fit(ASIA.dag, table, prior=name).posterior
    assert posterior.score == pytest.approx(hb.score(ASIA.dag, table, score=name))
    assert posterior.score == pytest.approx(naive.compute_marginal_likelihood(posterior.prior, posterior.observed))


def test_fit_bde_pseudocounts_follow_prior_network():
    model = hb.datasets.network("cancer")
    table = model.sample(30).astype(str)  # too few rows to observe every state
    prior = hb.priors.BDe(model, ess=10)
    forward, backward = (
        hb.fit(nx.DiGraph([arc]), table, prior=prior) for arc in [("Cancer", "Xray"), ("Xray", "Cancer")]
    )
    assert forward.states["Cancer"] == model.states["Cancer"]
    assert forward.posterior.prior["Xray"].ravel() == pytest.approx(
        10 * naive.compute_joint(model, ["Cancer", "Xray"], {})
    )
    assert forward.posterior.score == pytest.approx(backward.posterior.score)


@pytest.mark.parametrize("prior", [None, "bdeu"])
def test_fit_with_batches_or_weights_equals_single_fit(prior):
    table = ASIA.sample(1000)
    expected = hb.fit(ASIA.dag, table, prior=prior)
    second_batch = table[300:].value_counts().reset_index()
    updated = hb.fit(ASIA.dag, table[:300], prior=prior).update(second_batch, weights="count")
    weighted = hb.fit(ASIA.dag, table.value_counts().reset_index(), weights="count", prior=prior)
    for other in updated, weighted:
        assert_same_tables(expected, other)
        assert other.posterior.score == pytest.approx(expected.posterior.score)


@pytest.mark.parametrize("seed", range(8))
def test_fit_em_converges_monotonically_to_naive_fixed_point(seed):
    rng = np.random.default_rng(seed)
    true_network = hb.Network.from_tables(*naive.generate_network_parameters(rng, 5))
    hidden = dict.fromkeys(["v0", "v2"][: seed % 3], 2)
    table = true_network.sample(60, seed=seed).mask(rng.random((60, 5)) < 0.2).drop(columns=list(hidden))
    network = hb.fit(
        true_network.dag, table, hidden=hidden, prior="bdeu" if seed < 6 else None, restarts=3, tolerance=1e-13
    )
    posterior = network.posterior
    counts, log_likelihood = naive.compute_expected_counts(network, naive.to_records(table))
    for node in network.nodes:
        weights = counts[node] + posterior.prior[node]
        assert posterior.observed[node] == pytest.approx(counts[node], abs=1e-9)
        assert network.tables[node] * weights.sum(axis=-1, keepdims=True) == pytest.approx(weights, abs=1e-3)
    assert posterior.log_likelihood == pytest.approx(log_likelihood)
    assert np.diff(posterior.objective).min() > -1e-9
    assert posterior.objective[-1] == max(posterior.starts)
    if seed < 6:
        log_tables = {node: np.log(network.tables[node]) for node in network.nodes}
        expected_log_likelihood, log_prior = (
            sum((cell_weights[node] * log_tables[node]).sum() for node in log_tables)
            for cell_weights in (counts, posterior.prior)
        )
        assert posterior.objective[-1] == pytest.approx(log_likelihood + log_prior)
        assert posterior.score == pytest.approx(
            naive.compute_marginal_likelihood(posterior.prior, counts) - expected_log_likelihood + log_likelihood
        )


def test_fit_em_is_unbiased_when_missing_at_random():
    table = ASIA.sample(20_000)[["smoke", "bronc"]]
    table.loc[(table.bronc == "yes") & (table.index % 5 > 0), "smoke"] = None
    assert (table.smoke.dropna() == "yes").mean() < 0.43
    network = hb.fit([("smoke", "bronc")], table[:10_000])
    for actual in network, network.update(table[10_000:]):
        assert actual.query("smoke")["yes"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("arcs", "n_states", "score"), [([("PE", "IQ"), ("SES", "PE")], 2, -45628.27), ([("H", "PE")], 3, -45624.45)]
)
def test_fit_reproduces_latent_models_of_college_plans(arcs, n_states, score):
    table = hb.datasets.college_plans()
    options = {"prior": hb.priors.BDeu(ess=5), "hidden": {"H": n_states}}
    network = hb.fit(COMMON_HIDDEN_MODEL_ARCS + arcs, table, **options)
    assert network.posterior.score == pytest.approx(score, abs=0.03)
    assert network.posterior.converged
    assert_same_tables(network, hb.fit(COMMON_HIDDEN_MODEL_ARCS + arcs, table[::-1], **options), tolerance=1e-9)
    assert not hb.fit(COMMON_HIDDEN_MODEL_ARCS + arcs, table, max_steps=2, **options).posterior.converged


def test_fit_rejects_oversized_table():
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(50, 41)))
    with pytest.raises(TooLargeError, match="table of 40 would have 2,199,023,255,552 cells"):
        hb.fit([(parent, 40) for parent in range(40)], table)


@pytest.mark.parametrize(
    ("arcs", "options", "message"),
    [
        ([("Smoke", "lung")], {}, "Did you mean 'smoke'.*hidden="),
        ([("smoke", "lung"), ("lung", "smoke")], {}, "cycle"),
        ([("H", "lung")], {"hidden": {"h": 2}}, "Did you mean 'H'"),
        ([("H", "lung")], {"hidden": {"H": 0}}, "at least 1"),
        ([("H", "lung")], {"hidden": ["H"]}, "must map"),
        ([("smoke", "lung")], {"hidden": {"smoke": 2}}, "cannot be hidden"),
        ([("smoke", "lung")], {"kinds": {"smoke": "ignored"}}, "has arcs"),
        ([], {"prior": "bdue"}, "Did you mean 'bdeu'"),
        ([], {"prior": hb.scores.BDeu()}, "one of hb.priors"),
        ([], {"restarts": 0}, "restarts"),
        ([], {"weights": [1, 2]}, "one weight for each"),
    ],
)
def test_fit_rejects_invalid_arguments(arcs, options, message):
    with pytest.raises(ValueError, match=message):
        hb.fit(arcs, ASIA.sample(20), **options)


def test_query_discretizes_numeric_evidence():
    network = hb.fit([("x", "y"), ("x", "high")], make_mixed_table(4000), prior="bdeu")
    probabilities = {x: network.query("high", {"x": x})[True] for x in (1, -1e9, 111, 113, 150, 150.0, 1e9)}
    assert max(probabilities[1], probabilities[-1e9], probabilities[111]) < 0.02
    assert min(probabilities[113], probabilities[150], probabilities[1e9]) > 0.95
    assert network.query("high", {"x": network.states["x"][-1]})[True] == probabilities[150]
    assert network.sample(3, do={"x": 101.5}).x.tolist() == [101.5] * 3
    for invalid in ("tall", np.inf):
        with pytest.raises(ValueError, match="'x' is continuous"):
            network.query("y", {"x": invalid})
    with pytest.warns(UserWarning, match="'x'.*'Bad'.*missing"):
        actual = network.predict_proba(pd.DataFrame({"x": ["150", "Bad"]}), "high")[True]
    assert actual.tolist() == pytest.approx([probabilities[150], network.query("high")[True]])


def test_predict_and_sample_use_original_units():
    train = make_mixed_table(4000)
    test = make_mixed_table(1000, seed=1)
    network = hb.fit([("x", "y"), ("x", "high")], train, prior="bdeu")
    assert (network.predict(test, "y") - test.y).std() < 12.5  # the noise has standard deviation 10
    sample = network.sample(4000)
    assert stats.ks_2samp(sample.y, train.y).statistic < 0.03
    assert sample.x.corr(sample.y) > 0.88
    scaled = hb.fit([("x", "y"), ("x", "high")], train.assign(y=train.y * 1000), prior="bdeu")
    assert scaled.log_likelihood(test.assign(y=test.y * 1000)) / 1000 == pytest.approx(
        network.log_likelihood(test) / 1000 - np.log(1000), abs=0.01
    )


def test_plot_merges_adjacent_bins():
    network = hb.fit([], make_mixed_table(4000)[["x"]], prior="bdeu")
    ax = network.plot()
    assert len(network.states["x"]) == 16
    assert sum(label.get_text().endswith("]") for label in ax.texts) == 8
    plt.close("all")


def test_log_likelihood_of_binned_column_integrates_to_one():
    network = hb.fit([], make_mixed_table(500)[["x"]].round(), prior="bdeu")
    grid = pd.DataFrame({"x": np.arange(-2000, 2000, 0.02)})
    assert np.exp(network.log_likelihood(grid, by_row=True)).sum() * 0.02 == pytest.approx(1, abs=0.002)


def test_query_uses_soft_evidence_for_mixture_components():
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=3000)
    table = pd.DataFrame({"x": rng.normal(10 - 3 * label), "y": label ^ (rng.random(3000) < 0.1)})
    table.loc[::10, "x"] = np.nan
    network = fit_encoded_table(
        nx.DiGraph([("x", "y")]), table, kinds={"x": "continuous", "y": "discrete"}, labels={"x": label}
    )
    discretizer = network.readings["x"]
    assert discretizer.means == pytest.approx([7, 10], abs=0.1)
    assert "2 latent states" in network.notes["x"]
    joint = (network.tables["x"] * stats.norm(discretizer.means, discretizer.spreads).pdf(8.4)) @ network.tables["y"]
    assert network.query("y", {"x": 8.4}).to_numpy() == pytest.approx(joint / joint.sum())
    assert network.probability({"x": 8.4, "y": 1}) == pytest.approx(joint[1])
    assert network.predict_proba(pd.DataFrame({"x": [np.nan, 8.4]}), "y").loc[1].tolist() == pytest.approx(
        joint / joint.sum()
    )
    assert network.estimate("y", {"x": 8.4}).probability[1] == pytest.approx(joint[1] / joint.sum(), abs=0.01)
    assert network.sample(20_000, evidence={"x": 8.4}).y.astype(int).mean() == pytest.approx(
        joint[1] / joint.sum(), abs=0.02
    )
    assert network.query("y", do={"x": 8.0}).to_numpy() == pytest.approx(network.tables["y"][0])
    assert network.query("y", {"x": 1e200}).sum() == pytest.approx(1)
    assert network.update(table).posterior.counts("x").sum(axis=None) == pytest.approx(6000)


def test_predict_accepts_continuous_values_after_wang2007():
    train, test = (hb.datasets.blur(ASIA.sample(3000, seed=seed), ["bronc", "smoke"], sd=0.2) for seed in (0, 1))
    network = hb.learn(train, method="wang2007-repaired").network
    assert (network.predict(test, "dysp") == test.dysp).mean() > 0.82
    assert network.sample(5000).bronc.std() == pytest.approx(train.bronc.std(), rel=0.05)


def test_network_keeps_ignored_columns_as_unused_nodes():
    table = make_mixed_table(300).assign(
        site="north", id=np.arange(300), day=pd.date_range("2020", periods=300), no=None
    )
    with pytest.warns(UserWarning, match="is ignored"):
        network = hb.learn(table, method="hc").network
    assert network.nodes == tuple(table.columns)
    assert network.notes["id"] == "ignored: an identifier"
    assert network.predict(table.assign(site="south"), "y").equals(network.predict(table[["x", "high"]], "y"))
    assert network.sample(2).site.tolist() == ["north"] * 2
    assert network.sample(2).id.isna().all()
    with pytest.raises(ValueError, match="'id' has no distribution"):
        network.query("id")


def test_fit_rejects_intractable_em_but_learned_graph_uses_available_cases():
    dag = nx.DiGraph([(parent, f"{a}-{b}") for a in range(30) for b in range(a) for parent in (a, b)])
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(40, len(dag))), columns=list(dag), dtype=float)
    table.loc[0, list(range(30))] = np.nan
    with pytest.raises(TooLargeError, match="EM cannot"):
        hb.fit(dag, table)
    network = fit_encoded_table(dag, table, kinds=dict.fromkeys(table, "discrete"))
    assert "whole family" in network.notes[0]
    assert network.posterior.counts(0).sum(axis=None) == 39


def test_predict_proba_generalizes_on_incomplete_pima():
    pima = hb.datasets.pima(gaps=True)
    fold = np.random.default_rng(0).permutation(len(pima)) % 10
    held_out = [hb.learn(pima[fold != k]).network.predict_proba(pima[fold == k], "diabetes") for k in range(10)]
    assert compute_auc(pd.concat(held_out).sort_index()["pos"], pima.diabetes == "pos") >= 0.80


@pytest.mark.parametrize("with_continuous", [False, True])
def test_interval_has_nominal_coverage_after_imputation(with_continuous, tmp_path):
    chain = hb.Network.from_tables(
        {name: [0, 1] for name in "abc"},
        {"b": ["a"], "c": ["b"]},
        {"a": [0.5, 0.5], "b": [[0.6, 0.4], [0.4, 0.6]], "c": [[0.6, 0.4], [0.4, 0.6]]},
    )
    covered = []
    for seed in range(30):
        rng = np.random.default_rng(seed + 100)
        rows = chain.sample(600, seed=seed)
        rows = rows.mask(rng.random(rows.shape) < 0.5)
        if with_continuous:
            rows = rows.assign(x=rng.normal(size=600))
        hb.fit(list(chain.dag.edges), rows[:300]).update(rows[300:]).save(tmp_path / "net.json")
        for node in "bc":
            bounds = hb.load(tmp_path / "net.json").posterior.interval(node, 0.8).iloc[[0, 3]]
            covered += ((bounds.low < 0.6) & (bounds.high > 0.6)).tolist()
    assert 0.72 < np.mean(covered) < 0.92
