"""CPD estimates against statsmodels and known parameters, and on degenerate families."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import ndtri
from statsmodels.miscmodels.ordinal_model import OrderedModel

from hbnlib.cpds import model_selection, regression_selection
from hbnlib.cpds.base import Variable
from hbnlib.cpds.coefficients import SlopeModel
from hbnlib.cpds.family_data import FamilyData

ROW_COUNT = 1500
rng = np.random.default_rng(1)
x, z, noise = rng.normal(size=(3, ROW_COUNT))
group = rng.integers(3, size=ROW_COUNT)
logistic = rng.logistic(size=ROW_COUNT)
CONTINUOUS = Variable()
GROUP = Variable(3)
height = 170 + 10 * x
DESIGN_MATRIX = np.column_stack([np.ones(ROW_COUNT), height, group == 1, group == 2])
NORMAL_QUANTILES = ndtri((np.arange(400) + 0.5) / 400)


def fit_cpd(child, parents, variables, weights=None, **options):
    """Fit a CPD with its slopes, as a network does."""
    model = model_selection.fit_cpd(child, parents, variables, weights, **options)
    rows = FamilyData.from_arrays(child, parents, weights)
    return model.estimate_slopes(rows) if isinstance(model, SlopeModel) else model


def get_coefficient_table(model):
    return np.array([(coefficient.estimate, coefficient.standard_error) for coefficient in model.coefficients()]).T


def integrate_mean(model, *values):
    return model.from_noise(NORMAL_QUANTILES, [np.asarray(value)[..., None] for value in values]).mean(axis=-1)


def test_fit_cpd_linear_matches_ols():
    y = 50 + np.exp(x) + group + noise
    model = fit_cpd(y, [height, group], [CONTINUOUS, GROUP, CONTINUOUS], linear=True)
    reference = sm.OLS(y, DESIGN_MATRIX).fit()
    assert get_coefficient_table(model) == pytest.approx(np.array([reference.params, reference.bse]), rel=1e-8)
    assert model.residual_sd == pytest.approx(reference.scale**0.5)
    assert (model.arcs()[0].slope, model.arcs()[0].standard_error) == pytest.approx(
        (reference.params[1], reference.bse[1])
    )
    labels = [coefficient.label(["height", "group"], [None, "abc"]) for coefficient in model.coefficients()]
    assert labels == ["intercept", "height", "group[b]", "group[c]"]


@pytest.mark.parametrize("n_states", [2, 3])
def test_fit_cpd_linear_matches_mnlogit(n_states):
    y = np.digitize(x + group + logistic, [0, 2][: n_states - 1])
    model = fit_cpd(y, [height, group], [CONTINUOUS, GROUP, Variable(n_states)], linear=True)
    reference = sm.MNLogit(y, DESIGN_MATRIX).fit(disp=False)
    assert get_coefficient_table(model) == pytest.approx(
        np.array([reference.params.T.ravel(), reference.bse.T.ravel()]), rel=1e-6
    )


def test_fit_cpd_ordinal_matches_ordered_model():
    y = np.digitize(x + group + logistic, [-1, 0, 2])
    model = fit_cpd(y, [height, group], [CONTINUOUS, GROUP, Variable(4, True)])
    reference = OrderedModel(y, DESIGN_MATRIX[:, 1:] - [170, 0, 0], distr="logit").fit(method="newton", disp=False)
    assert get_coefficient_table(model)[:, 3:] == pytest.approx(
        np.array([reference.params[:3], reference.bse[:3]]), rel=0.01
    )


def test_updated_matches_ols_with_frequency_weights():
    y = x + group + noise
    counts = 1 + np.arange(ROW_COUNT) % 3
    first = fit_cpd(y[:50], [height[:50], group[:50]], [CONTINUOUS, GROUP, CONTINUOUS], counts[:50], linear=True)
    updated = first.updated(y[50:], [height[50:], group[50:]], counts[50:])
    reference = sm.OLS(y.repeat(counts), DESIGN_MATRIX.repeat(counts, axis=0)).fit()
    assert get_coefficient_table(updated) == pytest.approx(np.array([reference.params, reference.bse]), rel=1e-8)


def test_arcs_report_shape_and_average_slope():
    size = np.exp(z)
    rank = rng.integers(6, size=ROW_COUNT)
    treated = rng.integers(2, size=ROW_COUNT)
    y = (
        (x + 1) ** 2
        + 2 * np.log(size)
        + rank / 2
        + treated * (1 + noise)
        + (group == 1)
        + rng.normal(size=ROW_COUNT) / 2
    )
    parents = [x, size, rank, treated, noise, group]
    variables = [CONTINUOUS, CONTINUOUS, Variable(6, True), Variable(2), CONTINUOUS, GROUP, CONTINUOUS]
    arcs = fit_cpd(y, parents, variables).arcs()
    names = ["spline", "log", "rank", "indicators with interaction", "linear with interaction", "indicators"]
    assert [arc.shape for arc in arcs] == names and np.isnan(arcs[-1].slope)
    expected_slopes = [2 * (x + 1).mean(), (2 / size).mean(), 0.5, 1 + noise.mean(), treated.mean()]
    for arc, expected in zip(arcs, expected_slopes, strict=False):
        assert abs(arc.slope - expected) < 4 * arc.standard_error < 0.25


def test_arcs_use_child_units_under_transform():
    treated = (z > 1) * 1
    y = np.exp(x / 2 + treated + noise / 2)
    model = fit_cpd(y, [x, treated], [CONTINUOUS, Variable(2), CONTINUOUS])
    assert get_coefficient_table(model)[0] == pytest.approx(
        [0, 0.5, 1], abs=0.08
    ) and model.residual_sd == pytest.approx(0.5, abs=0.03)
    expected_slopes = [y.mean() / 2, (np.e - 1) * np.exp(0.25)]
    assert [arc.slope for arc in model.arcs()] == pytest.approx(expected_slopes, rel=0.08)
    for child in y * (logistic > x), rng.poisson(np.exp(x / 2 - 1)) * 1.0:
        model = fit_cpd(child, [x], [CONTINUOUS, CONTINUOUS])
        slope = (integrate_mean(model, x + 0.1) - integrate_mean(model, x - 0.1)).mean() / 0.2
        assert model.arcs()[0].slope == pytest.approx(slope, abs=0.03)


def test_fit_cpd_extrapolates_spline_and_log_terms():
    steps = np.diff(integrate_mean(fit_cpd(x**2 + noise, [x], [CONTINUOUS, CONTINUOUS]), [5.0, 10, 15, 20]))
    assert steps == pytest.approx(steps[0])
    below = integrate_mean(fit_cpd(x + noise / 2, [np.exp(x)], [CONTINUOUS, CONTINUOUS]), [-1e9, 0, np.exp(x.min())])
    assert below[0] == below[1] == pytest.approx(below[2] - 1, abs=0.1)


@pytest.mark.parametrize("ordered_effects", [[0, 1, 2, 3], [0, 3, 1, 2]])
def test_fit_cpd_interpolates_between_ordinal_states(ordered_effects):
    rank = rng.integers(4, size=ROW_COUNT)
    model = fit_cpd(np.take(ordered_effects, rank) + noise, [rank], [Variable(4, True), CONTINUOUS])
    one, between, two = integrate_mean(model, [1.0, 1.5, 2.0])
    assert min(one, two) < between < max(one, two) and one == pytest.approx(integrate_mean(model, 1))


wide = rng.normal(size=(60, 30))
high_cardinality = rng.integers(3000, size=ROW_COUNT)
DEGENERATE_FAMILIES = {
    "one row": (x[:1], [z[:1]], [CONTINUOUS, CONTINUOUS]),
    "two rows": (x[:2], [z[:2], group[:2]], [CONTINUOUS, GROUP, CONTINUOUS]),
    "constant child": (0 * x + 3, [z], [CONTINUOUS, CONTINUOUS]),
    "constant parent": (x, [0 * z + 7, 0 * group], [CONTINUOUS, Variable(1), CONTINUOUS]),
    "collinear": (x + noise, [x, 2 * x, z, x - z], [CONTINUOUS] * 5),
    "exact": (x - 2 * z, [x, z], [CONTINUOUS] * 3),
    "exact and whole": (2.0 * group, [group * 1.0], [CONTINUOUS, CONTINUOUS]),
    "two values": ((x > 0) * 1.0, [x], [CONTINUOUS, CONTINUOUS]),
    "offset": (1e12 + x + noise, [1e12 + x], [CONTINUOUS, CONTINUOUS]),
    "tiny units": (1e-200 * (x + noise), [1e-200 * x], [CONTINUOUS, CONTINUOUS]),
    "few tiny values": (1e-200 * x[:3], [], [CONTINUOUS]),
    "outlier": (np.append(x[1:] + noise[1:], 1e9), [x], [CONTINUOUS, CONTINUOUS]),
    "wide": (wide[0] + noise[:30] / 9, list(wide), [CONTINUOUS] * 61),
    "wide logit": ((wide[0] > 0) * 1, list(wide), [CONTINUOUS] * 60 + [Variable(2)]),
    "empty states": (group + noise, [group], [Variable(5), CONTINUOUS]),
    "empty child states": (2 * group, [x], [CONTINUOUS, Variable(6)]),
    "empty ordered states": (2 * np.digitize(x + noise, [0, 1]) + 1, [x], [CONTINUOUS, Variable(7, True)]),
    "separated": ((x > 0) * 1, [x], [CONTINUOUS, Variable(2)]),
    "one state": (0 * group, [x], [CONTINUOUS, Variable(1)]),
    "many parent states": (
        high_cardinality % 7 + noise,
        [high_cardinality, x],
        [Variable(3000), CONTINUOUS, CONTINUOUS],
    ),
    "many states in a logit": (high_cardinality % 3, [high_cardinality, x], [Variable(3000), CONTINUOUS, GROUP]),
    "many child states": (high_cardinality, [x, group], [CONTINUOUS, GROUP, Variable(3000)]),
    "many ordered states": (high_cardinality, [high_cardinality], [Variable(3000, True)] * 2),
}


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("name", DEGENERATE_FAMILIES)
def test_fit_cpd_is_finite_for_degenerate_family(name, linear):
    child, parents, variables = DEGENERATE_FAMILIES[name]
    model = fit_cpd(child, parents, variables, linear=linear)
    child = child[:200]
    parents = [parent[:200] for parent in parents]
    for fit in model, model.updated(child, parents), model.refitted(child, parents):
        for values in fit.log_density(child[::-1], parents), fit.from_noise(noise[: len(child)], parents):
            assert np.isfinite(values).all()
        assert len(fit.arcs()) == len(parents) and np.isfinite(get_coefficient_table(fit)).all()


@pytest.mark.parametrize("linear", [False, True])
def test_fit_cpd_shrinks_with_more_parents_than_rows(linear):
    common = rng.normal(size=500)
    parents = common + rng.normal(size=(60, 500))
    model = fit_cpd(common[:30] + noise[:30] / 2, list(parents[:, :30]), [CONTINUOUS] * 61, linear=linear)
    assert np.std(model.from_noise(np.zeros(1), list(parents[:, 30:])) - common[30:]) < 0.4


def test_fit_cpd_pools_high_cardinality_parent():
    states = rng.integers(300, size=ROW_COUNT)
    model = fit_cpd(states % 7 + noise, [states], [Variable(300), CONTINUOUS])
    assert np.std(integrate_mean(model, np.arange(300)) - np.arange(300) % 7) < 0.65


def test_fit_cpd_refits_all_rows_after_subsampling(monkeypatch):
    monkeypatch.setattr(model_selection, "MAX_SELECTION_ROWS", 300)
    reference = sm.OLS(x + noise, sm.add_constant(x)).fit()
    assert get_coefficient_table(fit_cpd(x + noise, [x], [CONTINUOUS, CONTINUOUS]))[0] == pytest.approx(
        reference.params
    )


def test_regression_rejects_inconsistent_fields():
    model = fit_cpd(x + noise, [x], [CONTINUOUS, CONTINUOUS])
    with pytest.raises(ValueError, match="2 columns"):
        replace(model, estimates=np.zeros(3))
    with pytest.raises(ValueError, match="must be strictly increasing"):
        replace(model.transform, values=model.transform.values[::-1])


def test_fit_cpd_bounds_saturating_dispersion():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=4000)
    y = rng.normal(size=4000) * np.exp(np.minimum(x, 2))
    model = fit_cpd(y, [x], [Variable(), Variable()])
    low, high = model.from_noise(np.array([-1.0, 1.0]), [np.array([7.0, 7.0])])
    assert (high - low) / 2 == pytest.approx(np.exp(2), rel=0.5)


def test_fit_cpd_rarely_selects_spline_under_heteroscedasticity():
    draws = (np.random.default_rng(seed).normal(size=(2, 400)) for seed in range(200))
    shapes = [fit_cpd(x + np.exp(x / 2) * noise, [x], [Variable(), Variable()]).arcs()[0].shape for x, noise in draws]
    assert shapes.count("linear") > 180


def test_fit_cpd_tries_next_transform_when_log_inflates_variance(monkeypatch):
    monkeypatch.setattr(regression_selection, "_reproduces_variance", lambda model, rows: model.transform.kind != "log")
    y = np.exp(x / 2 + 1.5 * noise)
    model = fit_cpd(y, [x], [CONTINUOUS, CONTINUOUS])
    assert "monotone" in model.describe()
    assert np.median(model.from_noise(z, [x])) == pytest.approx(np.median(y), rel=0.5)
