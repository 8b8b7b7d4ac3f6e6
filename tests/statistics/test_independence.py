"""Independence tests, compared with scipy, least squares and naive counting."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from naive import constraint as naive
from scipy import stats

import hbnlib as hb
from hbnlib.data.encoding import encode
from hbnlib.methods.constraint import create_test_from_options
from hbnlib.statistics import independence


def to_categorical_frame(rows):
    return pd.DataFrame(rows).mask(rows < 0).astype("category")


def compute_normal_scores(table):
    return (table.rank() - 0.5).div(table.count()).apply(stats.norm.ppf)


def compute_residuals(columns, given):
    design = np.column_stack([np.ones(len(columns)), given])
    return columns - design @ np.linalg.lstsq(design, columns)[0]


@pytest.fixture
def mixed_table():
    rng = np.random.default_rng(0)
    z = rng.normal(size=400)
    noise = rng.normal(size=(4, 400))
    table = pd.DataFrame({"z": z, "x": np.exp(z + noise[0]), "y": z + 0.2 * noise[0] + noise[1]})
    return table.assign(grade=np.digitize(z + noise[2], [-1, 0, 1]), flag=z + noise[3] > 0)


@pytest.mark.parametrize("dof", [1, 2, 3, 10, 77, 5000, 1e6])
def test_chi2_logsf_matches_scipy(dof):
    for statistic in [1e-9, *stats.chi2.isf([0.999, 0.6, 0.4, 0.05, 1e-5, 1e-200], dof), dof + 2]:
        expected = stats.chi2.logsf(statistic, dof)
        assert independence.chi2_logsf(statistic, float(dof)) == pytest.approx(expected, rel=1e-7, abs=1e-12)


def test_chi2_logsf_finite_when_p_value_underflows():
    assert independence.chi2_logsf(1e6, 2.0) == pytest.approx(-5e5)


@pytest.mark.parametrize(("test", "dof"), list(product(["g-squared", "chi-squared"], ["nominal", "adjusted"])))
@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_independence_test_discrete_matches_naive_counts(test, dof, missing_rate):
    rng = np.random.default_rng(1)
    rows = rng.integers([3, 4, 2, 5, 40], size=(300, 5))
    rows[rng.random(rows.shape) < missing_rate] = -1
    # These cover mask counting (small tables), dense counting (medium) and sparse counting (large).
    for x, y, *given in [(0, 1), (0, 1, 2), (1, 0, 2, 3), (0, 2, 4), (4, 1, 0), (2, 4, 0, 3), (2, 4, 0, 1, 3)]:
        result = hb.independence_test(to_categorical_frame(rows), x, y, given=given, test=test, dof=dof)
        statistic, expected_dof = naive.compute_test_statistic(
            rows, x, y, given, test == "chi-squared", dof == "adjusted"
        )
        assert (result.statistic, result.dof, result.test) == (pytest.approx(statistic), expected_dof, test)
        assert result.p_value == pytest.approx(stats.chi2.sf(statistic, expected_dof))
        assert result.rows == (rows[:, [x, y, *given]] >= 0).all(axis=1).sum()


def test_independence_test_marginal_matches_scipy(mixed_table):
    expected = stats.chi2_contingency(pd.crosstab(mixed_table.grade, mixed_table.flag), lambda_="log-likelihood")
    result = hb.independence_test(mixed_table, "grade", "flag")
    assert (result.statistic, result.dof, result.p_value) == pytest.approx(
        (expected.statistic, expected.dof, expected.pvalue)
    )
    assert hb.mutual_information(mixed_table, "grade", "flag") == pytest.approx(
        expected.statistic / (2 * len(mixed_table))
    )


@pytest.mark.parametrize("missing_rate", [0, 0.2])
@pytest.mark.parametrize("given", [[], ["z"], ["z", "grade"]])
def test_independence_test_fisher_z_matches_regression(mixed_table, given, missing_rate):
    table = mixed_table.mask(np.random.default_rng(2).random(mixed_table.shape) < missing_rate)
    scores = compute_normal_scores(table[["x", "y", "z"]]).assign(grade=table.grade)[["x", "y", *given]].dropna()
    design = pd.get_dummies(scores, columns=given[1:], drop_first=True).to_numpy(float)
    r = np.corrcoef(compute_residuals(design[:, :2], design[:, 2:]).T)[0, 1]
    z = np.arctanh(r) * np.sqrt(len(scores) - design[:, 2:].shape[1] - 3)
    result = hb.independence_test(table, "x", "y", given=given)
    assert (result.statistic, result.p_value) == pytest.approx((z**2, 2 * stats.norm.sf(abs(z))), rel=1e-3)
    assert (result.test, result.rows) == ("fisher-z", len(scores))
    assert hb.mutual_information(table, "x", "y", given=given) == pytest.approx(-np.log(1 - r**2) / 2, rel=1e-3)


def test_independence_test_wilks_matches_anova(mixed_table):
    table = mixed_table.assign(x=np.random.default_rng(3).normal(size=len(mixed_table)) + 0.1 * mixed_table.grade)
    groups = [group for _, group in compute_normal_scores(table[["x"]]).x.groupby(table.grade)]
    for a, b in [("x", "grade"), ("grade", "x")]:
        result = hb.independence_test(table, a, b)
        assert (result.test, result.dof) == ("wilks", 3)
        assert result.p_value == pytest.approx(stats.f_oneway(*groups).pvalue, rel=1e-3)


@pytest.mark.parametrize("missing_rate", [0, 0.1])
@pytest.mark.parametrize("names", [("x", "y", "z"), ("grade", "flag"), ("grade", "x", "flag")])
def test_independence_test_weights_equal_repeated_rows(mixed_table, names, missing_rate):
    rng = np.random.default_rng(4)
    table = mixed_table.mask(rng.random(mixed_table.shape) < missing_rate)
    weights = rng.integers(4, size=len(mixed_table))
    weighted = hb.independence_test(table, *names[:2], given=names[2:], weights=weights)
    repeated = hb.independence_test(table.loc[table.index.repeat(weights)], *names[:2], given=names[2:])
    assert (weighted.statistic, weighted.rows) == pytest.approx((repeated.statistic, repeated.rows))


def test_compute_log_p_values_matches_independence_test(mixed_table):
    table = mixed_table.assign(coin=mixed_table.y > 1, y=mixed_table.y.mask(mixed_table.index % 7 == 0))
    encoded = encode(table)
    (tester,) = independence.create_cached_tests(create_test_from_options(encoded, "g-squared", "adjusted"), 0.05)
    for x, z in product(range(6), repeat=2):  # each test is requested twice, with x and y swapped
        candidates = np.setdiff1d(range(6), [x, z])
        out = np.empty(4)
        if x != z:
            independence.compute_log_p_values(tester, x, np.array([z]), candidates, out)
            a = encoded.names[x]
            given = [encoded.names[z]]
            expected = [hb.independence_test(table, a, encoded.names[y], given=given).p_value for y in candidates]
            assert np.exp(out) == pytest.approx(expected, rel=1e-3)
    assert tester.test_counts[1] == 120


def test_independence_test_constant_column(mixed_table):
    table = mixed_table.assign(same=1)
    with pytest.warns(match="'same'"):
        assert hb.independence_test(table, "x", "same").p_value == 1
    with pytest.warns(match="'same'"):
        assert hb.independence_test(table, "x", "y", given="same") == hb.independence_test(table, "x", "y")


def test_independence_test_finite_for_duplicate_column(mixed_table):
    result = hb.independence_test(mixed_table.assign(half=mixed_table.x / 2), "x", "half")
    assert np.isfinite(result.statistic) and result.p_value == 0


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (("X", "y"), {}, "Did you mean 'x'"),
        (("x", "x"), {}, "must be distinct"),
        (("x", "y"), {"given": ["y"]}, "must be distinct"),
        (("x", ["y", "z"]), {}, "one column"),
        (("x", "y"), {"test": "g2"}, "Unknown test"),
        (("x", "y"), {"dof": "adjust"}, "Did you mean 'adjusted'"),
        (("x", "y"), {"weights": "x"}, "contains the weights"),
        (("x", "id"), {}, "'id' cannot be tested"),
        (("early", "late"), {}, "No row has"),
    ],
)
def test_independence_test_rejects_invalid_arguments(mixed_table, names, options, message):
    table = mixed_table.assign(
        id=[f"row {i}" for i in mixed_table.index], early=mixed_table.x[:200], late=mixed_table.y[200:]
    )
    with pytest.raises(ValueError, match=message):
        hb.independence_test(table, *names, **options)
