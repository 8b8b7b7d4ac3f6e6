"""Density plots, against the true density."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import norm

from hbnlib.api.distribution import Distribution
from hbnlib.inference.distribution import Marginals


@pytest.mark.parametrize(("centers", "tolerance"), [([0], 0.06), ([-8, 8], 0.12)])
def test_plot_density_smooths_samples_and_preserves_modes(centers, tolerance):
    rng = np.random.default_rng(0)
    draw_count = 16_000
    draws = np.sort(rng.choice(centers, draw_count) + rng.normal(size=draw_count))[None]
    marginals = Marginals.from_points(
        draws, np.full(draw_count, 1 / draw_count), np.array([draws.std() / draw_count**0.5])
    )
    x, heights = Distribution("x", marginals).plot().lines[0].get_data()
    plt.close()
    expected = norm.pdf(x[:, None], centers).mean(axis=1)
    assert abs(heights - expected).max() < tolerance * expected.max()
    peaks = (heights[1:-1] > np.maximum(heights[:-2], heights[2:])) & (heights[1:-1] > 0.05 * expected.max())
    assert peaks.sum() == len(centers)
