"""The CPD interface that inference relies on, for a family of each form."""

from dataclasses import fields, is_dataclass
from functools import cache

import numpy as np
import pytest
from scipy.special import expit, ndtr, ndtri

from hbnlib.cpds.base import Variable
from hbnlib.cpds.cpt import CPT
from hbnlib.cpds.model_selection import fit_cpd
from hbnlib.io.networks.json_schema import TAGS

ROW_COUNT = 2000
rng = np.random.default_rng(0)
x, z, base_noise = rng.normal(size=(3, ROW_COUNT))
size = np.exp(x)
group = rng.integers(3, size=ROW_COUNT)
rating = rng.integers(5, size=ROW_COUNT)
uniform = rng.random(ROW_COUNT)
logistic = rng.logistic(size=ROW_COUNT)
CONTINUOUS = Variable()
GROUP = Variable(3)
RATING = Variable(5, True)

# The child, its parents, their variables, and words that the description must have.
FAMILIES = {
    "normal": (5 + base_noise, [], [CONTINUOUS], "distribution with normal noise"),
    "skewed root": (rng.gamma(2, size=ROW_COUNT), [], [CONTINUOUS], "monotone"),
    "linear": (
        2 * x - z + group + base_noise,
        [x, z, group],
        [CONTINUOUS, CONTINUOUS, GROUP, CONTINUOUS],
        "linear regression with normal noise",
    ),
    "curved": (np.sin(1.5 * x) + 0.3 * base_noise, [x], [CONTINUOUS, CONTINUOUS], "regression with normal noise"),
    "log parent": (x + 0.5 * base_noise, [size], [CONTINUOUS, CONTINUOUS], "regression with normal noise"),
    "product": (
        x * z + group * x + base_noise,
        [x, z, group],
        [CONTINUOUS, CONTINUOUS, GROUP, CONTINUOUS],
        "with normal noise",
    ),
    "log child": (np.exp(x + 0.5 * base_noise), [x], [CONTINUOUS, CONTINUOUS], "log scale"),
    "negative log child": (-np.exp(x + 0.5 * base_noise), [x], [CONTINUOUS, CONTINUOUS], "log scale"),
    "monotone": (np.sinh(x + 0.7 * base_noise), [x], [CONTINUOUS, CONTINUOUS], "monotone scale"),
    "heavy tails": (
        3 * x + rng.standard_t(3, ROW_COUNT),
        [x],
        [CONTINUOUS, CONTINUOUS],
        "linear regression with a mixture",
    ),
    "skewed noise": (
        3 * x + rng.exponential(size=ROW_COUNT),
        [x],
        [CONTINUOUS, CONTINUOUS],
        "linear regression with a mixture",
    ),
    "spread": (
        x + np.exp(z / 2) * base_noise,
        [x, z],
        [CONTINUOUS, CONTINUOUS, CONTINUOUS],
        "normal noise, of varying spread",
    ),
    "spike": (
        np.where(uniform < expit(1 + x), 0, np.exp(z + base_noise / 2)),
        [x, z],
        [CONTINUOUS, CONTINUOUS, CONTINUOUS],
        "spike at 0",
    ),
    "inner spike": (np.where(uniform < 0.3, 1, x + base_noise), [x], [CONTINUOUS, CONTINUOUS], "spike at 1"),
    "count": (rng.poisson(np.exp(x / 2)).astype(float), [x], [CONTINUOUS, CONTINUOUS], "rounded to 1"),
    "inflated count": (
        rng.poisson(np.exp(2 + x / 3)) * (uniform < 0.5) * 1.0,
        [x],
        [CONTINUOUS, CONTINUOUS],
        "spike at 0",
    ),
    "tenths": (np.round(120 + (x + base_noise) / 5, 1), [x], [CONTINUOUS, CONTINUOUS], "rounded to 0.1"),
    "binary": ((x + group > logistic) * 1, [x, group], [CONTINUOUS, GROUP, Variable(2)], "logistic"),
    "classes": (
        np.argmax(np.array([x, z, 0 * x]) + rng.gumbel(size=(3, ROW_COUNT)), axis=0),
        [x, z],
        [CONTINUOUS, CONTINUOUS, GROUP],
        "multinomial",
    ),
    "ordered": (np.digitize(rating + logistic, [0, 1, 2, 4]), [rating], [RATING, RATING], "cumulative"),
    "table": ((rating + group + (uniform < 0.1)) % 5, [rating, group], [RATING, GROUP, RATING], "table"),
    "many states": (
        np.digitize(x + base_noise / 9, np.linspace(-2, 2, 299)),
        [x],
        [CONTINUOUS, Variable(300)],
        "discriminant",
    ),
}
CONTINUOUS_FAMILIES = [name for name, family in FAMILIES.items() if not family[2][-1].n_states]


@cache
def fit_family(name):
    child, parents, variables, _ = FAMILIES[name]
    return fit_cpd(child, parents, variables), child, parents


@pytest.mark.parametrize("name", FAMILIES)
def test_fit_cpd_selects_true_form(name):
    assert FAMILIES[name][3] in fit_family(name)[0].describe()


@pytest.mark.parametrize("name", FAMILIES)
def test_from_noise_matches_normalized_density(name):
    model, _, parents = fit_family(name)
    row = [parent[3:4] for parent in parents]
    levels = (np.arange(100_000) + 0.5) / 100_000
    quantiles = model.from_noise(ndtri(levels), row)
    assert (np.diff(quantiles) >= 0).all()
    values, counts = np.unique(quantiles, return_counts=True)
    densities = np.exp(model.log_density(values, row))
    is_point_mass = (counts > 10) | (len(values) < 1000)
    assert densities[is_point_mass] == pytest.approx(counts[is_point_mass] / len(levels), abs=2e-4)
    areas = np.gradient(values[~is_point_mass]) * densities[~is_point_mass] if not is_point_mass.all() else np.zeros(1)
    assert densities[is_point_mass].sum() + areas.sum() == pytest.approx(1, abs=2e-3)
    assert areas.cumsum() == pytest.approx(np.linspace(0, areas.sum(), len(areas)), abs=2e-3)


@pytest.mark.parametrize("name", CONTINUOUS_FAMILIES)
def test_to_noise_inverts_from_noise_in_tails(name):
    model, _, parents = fit_family(name)
    rows = [parent[:5, None] for parent in parents]
    noise = np.linspace(-40, 40, 161)
    values = model.from_noise(noise, rows)
    recovered = model.to_noise(values, rows)
    assert np.isfinite(values).all() and np.isfinite(recovered).all() and (np.diff(values) >= 0).all()
    if "rounded" in model.describe() or "spike" in model.describe() or name == "skewed root":
        assert (recovered >= noise - 1e-6).all()
        assert model.from_noise(recovered - 1e-7, rows) == pytest.approx(values, rel=1e-4, abs=1e-4)
    else:
        assert recovered == pytest.approx(noise + 0 * recovered, abs=1e-6)


@pytest.mark.parametrize("name", CONTINUOUS_FAMILIES)
def test_log_density_is_low_and_finite_for_outliers(name):
    model, child, parents = fit_family(name)
    rows = [parent[:1] for parent in parents]
    outliers = np.array([child.min() - 10 * np.ptp(child), child.max() + 10 * np.ptp(child)])
    for log_values in model.log_density(outliers, rows), model.log_tail(outliers, rows):
        assert np.isfinite(log_values).all() and (log_values < -10).all()
    assert np.isfinite(model.log_density(np.array([0, 0.123, -0.5]), rows)).all()
    extreme_parents = [np.array([-1e3, 0, 1e3]) if parent.dtype.kind == "f" else parent[:3] for parent in parents]
    assert np.isfinite(model.log_density(child[:3], extreme_parents)).all()
    assert abs(model.from_noise(np.zeros(3), extreme_parents)).max() < 1e6


@pytest.mark.parametrize("name", CONTINUOUS_FAMILIES)
def test_from_noise_intervals_have_nominal_coverage(name):
    model, child, parents = fit_family(name)
    low, high = (model.from_noise(np.array(ndtri(level)), parents) for level in (0.05, 0.95))
    assert ((low < child) & (child < high)).mean() < 0.94 and ((low <= child) & (child <= high)).mean() > 0.88
    tails = np.exp(model.log_tail(child, parents))
    assert (tails < 0.1).mean() < 0.125 and tails.max() <= 1


@pytest.mark.parametrize("name", FAMILIES)
def test_log_density_broadcasts(name):
    model, child, parents = fit_family(name)
    arrays = [child[:12].reshape(3, 4), *(p[:3, None] if i % 2 else p[:4] for i, p in enumerate(parents))]
    flat = [array.ravel() for array in np.broadcast_arrays(*arrays)]
    for method in model.log_density, model.log_tail:
        assert method(arrays[0], arrays[1:]).ravel() == pytest.approx(method(flat[0], flat[1:]))


@pytest.mark.parametrize("name", FAMILIES)
def test_refitted_and_updated_approximate_full_fit(name):
    model, child, parents = fit_family(name)
    half = model.refitted(child[:1000], [parent[:1000] for parent in parents])
    updated = half.updated(child[1000:], [parent[1000:] for parent in parents])
    assert half.describe() == updated.describe() == model.describe()
    full_score, first, second = (m.log_density(child, parents).mean() for m in (model, half, updated))
    assert first - 3e-3 < second == pytest.approx(full_score, abs=0.012)
    assert model.refitted(child, parents).log_density(child, parents).mean() == pytest.approx(full_score, abs=2e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_fit_cpd_is_invariant_to_parent_scale_and_row_replication(name):
    model, child, parents = fit_family(name)
    variables = FAMILIES[name][2]
    expected = model.log_density(child, parents)
    changed = [parent if v.n_states else -1e6 * parent for parent, v in zip(parents, variables, strict=False)]
    assert fit_cpd(child, changed, variables).log_density(child, changed) == pytest.approx(expected, abs=1e-3)
    stacked = fit_cpd(np.tile(child, 4), [np.tile(p, 4) for p in parents], variables, np.full(4 * ROW_COUNT, 0.25))
    assert stacked.log_density(child, parents) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_fit_cpd_stores_serializable_fields_and_no_rows(name):
    def rebuild(value):
        if is_dataclass(value):
            assert type(value) in (*TAGS, CPT)
            return type(value)(**{field.name: rebuild(getattr(value, field.name)) for field in fields(value)})
        if isinstance(value, tuple):
            return tuple(map(rebuild, value))
        assert value is None or isinstance(value, str) or (np.size(value) < ROW_COUNT and np.isfinite(value).all())
        return value

    model, child, parents = fit_family(name)
    assert (rebuild(model).log_density(child, parents) == model.log_density(child, parents)).all()
    assert len(model.arcs()) == len(parents)
    assert name == "table" or all(np.isfinite(coefficient.standard_error) for coefficient in model.coefficients())


@pytest.mark.parametrize("name", ["linear", "product", "binary", "classes", "ordered"])
def test_scores_match_fisher_information(name):
    model, child, parents = fit_family(name)
    scores = model.scores(child, parents)
    k = len(model.precision)
    information = model.precision.diagonal() / getattr(model, "sd", 1) ** 2
    assert (scores[:k] ** 2).sum(axis=1) == pytest.approx(information, rel=0.25)
    assert (abs(scores[:k].sum(axis=1)) < information**0.5).all()


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in ("table", "many states")])
def test_less_sure_scales_standard_errors(name):
    model, child, parents = fit_family(name)
    identity = np.eye(len(model.scores(child, parents)))
    before, after = ([c.standard_error for c in m.coefficients()] for m in (model, model.less_sure(4 * identity)))
    assert after == pytest.approx(2 * np.array(before))


@pytest.mark.parametrize("name", CONTINUOUS_FAMILIES)
def test_compute_mean_matches_quadrature_and_the_sample_mean(name):
    model, child, parents = fit_family(name)
    noise = ndtri((np.arange(20_000) + 0.5) / 20_000)
    rows = [parent[:50] for parent in parents]
    expected = model.from_noise(noise, [row[:, None] for row in rows]).mean(axis=-1)
    assert model.compute_mean(rows) == pytest.approx(expected, abs=0.01 * child.std())
    assert model.compute_mean(parents).mean() == pytest.approx(child.mean(), abs=0.01 * child.std())


def test_linear_in_flags_linear_gaussian_parents():
    assert fit_family("linear")[0].linear_in == (True, True, False)
    assert fit_family("spread")[0].linear_in == (True, False)
    assert fit_family("product")[0].linear_in == (False, False, False)
    assert fit_family("normal")[0].linear_in == ()
    for name in "log child", "heavy tails", "tenths", "spike":
        assert fit_family(name)[0].linear_in is None


def test_from_noise_respects_support():
    noise = np.random.default_rng(1).normal(size=ROW_COUNT)
    costs, counts, tenths, sizes = (
        fit_family(n)[0].from_noise(noise, fit_family(n)[2]) for n in ("spike", "count", "tenths", "skewed root")
    )
    assert costs.min() == 0 and (costs == 0).mean() == pytest.approx((fit_family("spike")[1] == 0).mean(), abs=0.03)
    assert np.bincount(counts.astype(int))[:4] == pytest.approx(
        np.bincount(fit_family("count")[1].astype(int))[:4], abs=60
    )
    assert (counts == counts.round()).all() and (tenths == tenths.round(1)).all() and sizes.min() > 0
    assert ndtr(fit_family("skewed root")[0].to_noise(np.array(1e-9), [])) < 0.01
