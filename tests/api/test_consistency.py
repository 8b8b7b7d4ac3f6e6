"""A fitted network is consistent with its training data and across its methods, on non-Gaussian synthetic tables."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import hbnlib as hb

ROW_COUNT = 1500
ARCS = [("x", "z"), ("x", "y"), ("z", "y"), ("group", "y")]


def generate_table(kind, seed=0, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    x, noise, other_noise = rng.normal(size=(3, row_count))
    group = rng.integers(2, size=row_count)
    z = x + (0.05 if kind == "collinear" else 1) * other_noise
    signal = 0.5 * x + 0.3 * z + 0.5 * group
    y = {
        "skewed": np.exp(signal + noise),
        "signed_skewed": np.exp(0.5 * x + noise) * np.where(rng.random(row_count) < 0.25, -0.2, 1) + group,
        "additive_skewed": 5 + signal + np.exp(noise) * (2 - group),
        "tied": np.round(np.exp(0.5 * signal + 0.6 * noise)),
        "collinear": np.exp(5 * (x - z) + 0.1 * x * z + 0.3 * noise),
        "zero_inflated": np.exp(signal + 0.8 * noise) * (rng.logistic(size=row_count) < x),
        "bounded": 100 / (1 + np.exp(-2 * signal - noise)),
    }[kind]
    return pd.DataFrame({"x": x, "z": z, "group": group, "y": y})


@cache
def fit_network(kind):
    table = generate_table(kind)
    return hb.fit(ARCS, table, kinds={"y": "continuous"}), table


KINDS = ["skewed", "signed_skewed", "additive_skewed", "tied", "collinear", "zero_inflated", "bounded"]
for_each_kind = pytest.mark.parametrize("kind", KINDS)


@for_each_kind
def test_predict_matches_subgroup_means(kind):
    network, table = fit_network(kind)
    residuals = network.predict(table, "y") - table.y
    for mask in table.x < -0.4, table.x > 0.4, table.z > 0.6, table.group == 1, table.group >= 0:
        assert abs(residuals[mask].mean()) < 0.03 * table.y.std() + 2 * residuals[mask].sem()


@for_each_kind
def test_predict_is_as_accurate_as_least_squares(kind):
    network, train = fit_network(kind)
    coefficients = np.linalg.lstsq(train.assign(y=1.0), train.y)[0]
    for table, max_ratio in (train, 1.05), (generate_table(kind, seed=1), 1.1):
        baseline = np.linalg.norm(table.assign(y=1.0) @ coefficients - table.y)
        assert np.linalg.norm(network.predict(table, "y") - table.y) < max_ratio * baseline


@for_each_kind
def test_summary_slope_matches_finite_difference_of_predict(kind):
    network, table = fit_network(kind)
    slopes = network.summary().query("target == 'y'").set_index("source").slope
    for parent, lower, upper, width in ("x", table.x - 0.01, table.x + 0.01, 0.02), ("group", 0, 1, 1):
        lower_prediction, upper_prediction = (
            network.predict(table.assign(**{parent: values}), "y") for values in (lower, upper)
        )
        assert slopes[parent] == pytest.approx(
            (upper_prediction - lower_prediction).mean() / width, rel=0.03, abs=0.005 * table.y.std()
        )


@for_each_kind
def test_curve_stays_in_observed_range(kind):
    network, table = fit_network(kind)
    for parent in "x", "z", "group":
        curve = network.curve(parent, "y")
        assert len(curve) >= 2
        assert table.y.min() <= curve.min(axis=None) <= curve.max(axis=None) <= table.y.max()


@for_each_kind
def test_sample_matches_column_moments(kind):
    network, table = fit_network(kind)
    sample = network.sample(20_000).y
    assert sample.mean() == pytest.approx(table.y.mean(), abs=0.05 * table.y.std())
    assert sample.std() == pytest.approx(table.y.std(), rel=0.3)


@pytest.mark.parametrize("kind", ["skewed", "additive_skewed", "zero_inflated"])
def test_summary_standard_error_matches_sampling_distribution(kind):
    networks = [hb.fit(ARCS, generate_table(kind, seed, 600)) for seed in range(25)]
    summaries = pd.concat([network.summary().query("source == 'group'") for network in networks])
    assert 0.6 < summaries.standard_error.mean() / summaries.slope.std() < 1.5


def test_curve_uses_training_rows_when_graph_omits_parent_dependence(tmp_path):
    """For y = x z with z near x, the local effects of x accumulate to x² / 2. Partial dependence is flat."""
    rng = np.random.default_rng(0)
    x, noise, other_noise = rng.normal(size=(3, 2000))
    z = x + 0.3 * other_noise
    network = hb.fit([("x", "y"), ("z", "y")], pd.DataFrame({"x": x, "z": z, "y": x * z + 0.2 * noise}))
    curve = network.curve("x", "y")
    assert curve["mean"].to_numpy() == pytest.approx(curve.index.to_numpy() ** 2 / 2 + 0.5, abs=0.3)
    network.save(tmp_path / "network.json")
    assert hb.load(tmp_path / "network.json").curve("x", "y").equals(curve)
    restored = pickle.loads(pickle.dumps(network))
    assert type(restored.curves) is dict and restored.curve("x", "y").equals(curve)


def test_update_keeps_summary_equal_to_query_when_zeros_increase():
    rng = np.random.default_rng(0)

    def generate_rows(row_count, zero_proportion):
        x = rng.normal(size=row_count)
        y = (10 + 2 * x + rng.normal(size=row_count)) * (rng.random(row_count) > zero_proportion)
        return pd.DataFrame({"x": x, "y": y})

    network = hb.fit([("x", "y")], generate_rows(1000, 0.1)).update(generate_rows(6000, 0.8))
    lower, upper = (network.query("y", {"x": value}).mean() for value in (-0.5, 0.5))
    assert network.summary().slope[0] == pytest.approx(upper - lower, rel=0.05)
    assert upper - lower == pytest.approx(0.3 * 2, abs=0.25)


def test_summary_slope_of_nearly_exact_integer_sum():
    rng = np.random.default_rng(0)
    first, second = rng.integers(40, size=(2, 2000))
    errors = rng.choice([-1, 0, 1], 2000, p=[0.03, 0.94, 0.03])
    table = pd.DataFrame({"first": first, "second": second, "total": first + second + errors})
    network = hb.fit([("first", "total"), ("second", "total")], table)
    assert network.summary().slope.to_numpy() == pytest.approx([1, 1], abs=0.02)
