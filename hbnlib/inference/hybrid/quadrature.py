"""Adaptive quadrature for blocks of one continuous variable, over its noise term.

The grid is the sinh of equally spaced points, so it is dense at its center and sparse in the tails. The trapezoid rule
converges geometrically on it (Trefethen and Weideman 2014, section 5), so the difference between the even and the odd
points estimates the error. Where it is too large, the grid is fitted to the mean and range of the posterior, and
every third refinement quadruples the number of points.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from hbnlib.inference.hybrid.blocks import Blocks
from hbnlib.inference.hybrid.solutions import (
    PRIOR_GRID_PARAMETERS,
    NoiseSource,
    Solution,
    build_sinh_grids,
    normalize_log_weights,
    searchsorted_by_row,
)

_MAX_POINTS = 2**14 + 1
_MAX_BATCH_POINTS = 2**16  # so that the temporary arrays fit in the CPU cache
_MAX_NOISE = 1e6  # in standard deviations of the prior
_NEGLIGIBLE_NATS = 14.0  # below the mode: less than a millionth of its density
_TOLERANCE = 0.02  # between the even and odd points; the error of the full grid is about its fourth power


@dataclass(frozen=True, eq=False)
class GridSolution(Solution):
    """A univariate posterior for each block, as weights on a grid."""

    noise: np.ndarray  # [block, point], ascending
    values: np.ndarray
    weights: np.ndarray  # normalized within each block

    def draw(self, noise: NoiseSource) -> np.ndarray:
        levels = ndtr(noise.draw_normals(self.blocks.members[:, 0]))
        cumulative = self.weights.cumsum(axis=1)
        indices = searchsorted_by_row(cumulative, levels)
        arrays = cumulative, self.weights, self.noise, np.gradient(self.noise, axis=1)
        upper, weight, center, step = (np.take_along_axis(array, indices, axis=1) for array in arrays)
        sampled_noise = center + step * (0.5 - (upper - levels) / (weight + 1e-300)).clip(-0.5, 0.5)
        return self.blocks.evaluate(sampled_noise[:, None], include_likelihood=False)[0]


def integrate_blocks(blocks: Blocks, point_count: int) -> Iterator[GridSolution]:
    """Solve the blocks in batches. `point_count` is the odd initial size of the grids."""
    return _refine_grids(blocks, np.tile(PRIOR_GRID_PARAMETERS, (len(blocks), 1)), point_count, 1)


def _refine_grids(blocks: Blocks, parameters: np.ndarray, point_count: int, depth: int) -> Iterator[GridSolution]:
    """Yield the solutions that have converged, and recurse on the rest. `parameters` go to `build_sinh_grids`."""
    batch_size = _MAX_BATCH_POINTS // point_count
    is_last_at_size = depth % 3 == 0
    for start in range(0, len(blocks), batch_size):
        batch = blocks[start : start + batch_size]
        noise, steps = build_sinh_grids(parameters[start : start + batch_size], point_count)
        values, log_likelihoods = batch.evaluate(noise[:, None])
        log_densities = (log_likelihoods - noise**2 / 2).clip(-1e300)
        weights, log_sum = normalize_log_weights(log_densities + np.log(steps / np.sqrt(2 * np.pi)))
        log_evidence = np.where(log_sum > -1e299, log_sum, -np.inf)

        threshold = log_densities.max(axis=1, keepdims=True) - _NEGLIGIBLE_NATS
        is_narrow = _find_narrow_modes(values[:, 0], log_densities, threshold)
        has_mass = is_narrow | (log_densities >= threshold)
        converged = _compare_subgrids(noise, weights) & ~(is_narrow.any(axis=1) | has_mass[:, 0] | has_mass[:, -1])
        converged |= is_last_at_size and point_count >= _MAX_POINTS
        if converged.any():
            yield GridSolution(
                batch[converged],
                log_evidence[converged, None],
                noise[converged],
                values[converged, 0],
                weights[converged],
            )
        next_parameters = _fit_grids(*(array[~converged] for array in (noise, steps, weights, has_mass)))
        next_count = min(4 * point_count - 3, _MAX_POINTS) if is_last_at_size else point_count
        yield from _refine_grids(batch[~converged], next_parameters, next_count, depth + 1)


def _fit_grids(noise: np.ndarray, steps: np.ndarray, weights: np.ndarray, has_mass: np.ndarray) -> np.ndarray:
    """Return the parameters of grids that span the points of `has_mass`, and are dense at the posterior mean."""
    # A margin of two steps keeps a narrow mode away from the bounds. A bound that has mass is extended far outward.
    extension = 4 * (noise[:, -1] - noise[:, 0])
    low = np.where(has_mass, noise - 2 * steps, np.inf).min(axis=1) - extension * has_mass[:, 0]
    high = np.where(has_mass, noise + 2 * steps, -np.inf).max(axis=1) + extension * has_mass[:, -1]
    center = np.vecdot(weights, noise)
    # The step bounds the standard deviation of a mode that the grid does not resolve.
    scale = np.sqrt(np.vecdot(weights, 4 * (noise - center[:, None]) ** 2 + steps**2))
    return np.column_stack([low, high, center, scale]).clip(-_MAX_NOISE, _MAX_NOISE)


def _compare_subgrids(noise: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each block, whether the even and the odd points give the same mass and mean."""
    deviations = noise - np.vecdot(weights, noise)[:, None]
    std = np.sqrt(np.vecdot(weights, deviations**2))
    alternating = weights * (-1) ** np.arange(noise.shape[1])
    return np.hypot(alternating.sum(axis=1) * std, np.vecdot(alternating, deviations)) < _TOLERANCE * std


def _find_narrow_modes(values: np.ndarray, log_densities: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """[block, point]: the local maxima that are narrower than half a step, and may pass `threshold` between points."""
    left = log_densities[:, :-2]
    middle = log_densities[:, 1:-1]
    right = log_densities[:, 2:]
    curvature = 2 * middle - left - right  # a parabola would rise by an eighth of this at most
    is_narrow = (middle >= left) & (middle > right) & (curvature > 4) & (middle + curvature > threshold)
    is_increasing = np.diff(values) > 0  # a rounded value has a plateau, whose edge is no mode
    return np.pad(is_narrow & is_increasing[:, 1:] & is_increasing[:, :-1], ((0, 0), (1, 1)))
