from collections import Counter
from itertools import combinations, pairwise
from math import log, log2

import numpy as np
import pandas as pd
import pytest

import hbnlib as hb
from hbnlib.data.binning import compute_neighbor_cuts


def get_cuts(column):
    return column.cat.categories.right[:-1].tolist()


def compute_entropy(classes):
    return -sum(n / len(classes) * log2(n / len(classes)) for n in Counter(classes).values())


def compute_naive_mdl_bin_sizes(rows):
    """Return the bin sizes of Fayyad and Irani's method, for sorted (value, class) pairs."""
    classes = [label for _, label in rows]
    n = len(rows)
    split_indices = [i for i in range(1, n) if rows[i - 1][0] < rows[i][0]]
    if not split_indices:
        return [n]
    conditional_entropy, i = min(
        ((i * compute_entropy(classes[:i]) + (n - i) * compute_entropy(classes[i:])) / n, i) for i in split_indices
    )
    scaled_entropies = [len(set(part)) * compute_entropy(part) for part in (classes, classes[:i], classes[i:])]
    delta = log2(3 ** len(set(classes)) - 2) - (scaled_entropies[0] - scaled_entropies[1] - scaled_entropies[2])
    if compute_entropy(classes) - conditional_entropy <= (log2(n - 1) + delta) / n:
        return [n]
    return compute_naive_mdl_bin_sizes(rows[:i]) + compute_naive_mdl_bin_sizes(rows[i:])


def test_discretize_quantile_and_uniform_match_pandas():
    table = pd.DataFrame({"x": np.random.default_rng(0).lognormal(size=200)})
    assert hb.discretize(table, bins=5).x.cat.codes.tolist() == pd.qcut(table.x, 5).cat.codes.tolist()
    assert hb.discretize(table, bins=5, method="uniform").x.cat.codes.tolist() == pd.cut(table.x, 5).cat.codes.tolist()


def test_discretize_preserves_missing_values_index_and_other_columns():
    x = np.r_[np.zeros(60), np.arange(1, 40) / 3, np.nan]
    table = pd.DataFrame({"x": x, 7: ["a", "b"] * 50, "id": np.arange(100)}, index=np.arange(100) // 2)
    with pytest.warns(UserWarning, match="identifier"):
        binned = hb.discretize(table, bins=5)
    assert binned.x.value_counts(sort=False).tolist() == [60, 19, 20]
    assert binned.x.equals(pd.cut(table.x, binned.x.cat.categories))
    assert binned[7].dtype == "category" and binned[7].tolist() == table[7].tolist()
    assert binned.id.equals(table.id) and table.x.dtype == float


@pytest.mark.parametrize("seed", range(5))
def test_discretize_mdl_with_target_matches_naive_fayyad_irani(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(3, size=250)
    table = pd.DataFrame({"x": rng.normal(classes * 2).round(1), "class": classes})
    sizes = hb.discretize(table, method="mdl", target="class").x.value_counts(sort=False).tolist()
    assert len(sizes) > 2 and sizes == compute_naive_mdl_bin_sizes(sorted(zip(table.x, classes, strict=True)))
    assert len(get_cuts(hb.discretize(table, method="mdl", target="class", bins=2).x)) == 1


def test_discretize_mdl_without_target_finds_threshold_and_skips_noise():
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    table = pd.DataFrame({"x": x, "y": rng.normal(3.0 * (x > 0.3)), "noise": rng.random(2000)})
    binned = hb.discretize(table, method="mdl")
    assert get_cuts(binned.x) == pytest.approx([0.3], abs=0.02)
    assert get_cuts(binned.noise) == []


@pytest.mark.parametrize("seed", range(3))
def test_compute_neighbor_cuts_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(7, size=400).astype(float)
    neighbor = (rng.random(400) < rng.random(7)[x.astype(int)]).astype(np.int16)

    def compute_description_length(cuts):
        parts = [neighbor[(low < x) & (x <= high)].tolist() for low, high in pairwise([-1, *cuts, 7])]
        return sum(len(part) * compute_entropy(part) * log(2) + log(400) / 2 + log(7) for part in parts)

    best = min((cuts for k in range(4) for cuts in combinations(np.arange(6) + 0.5, k)), key=compute_description_length)
    assert compute_neighbor_cuts(x, [neighbor], 4).tolist() == list(best)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 1}, "at least 2"),
        ({"method": "quantiles"}, "Did you mean 'quantile'"),
        ({"target": "y"}, "Only method='mdl'"),
        ({"method": "mdl", "target": "x"}, "'x' is continuous"),
        ({"method": "mdl", "target": "Y"}, "Did you mean 'y'"),
    ],
)
def test_discretize_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        hb.discretize(pd.DataFrame({"x": np.arange(40) / 3, "y": [0, 1] * 20}), **options)
