"""Sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra 2006), for blocks with no exact solver.

Particles start from the prior. Each stage raises the exponent of the likelihood until the effective sample size
falls to one half, then resamples and moves the particles. Extensive, precise or extreme evidence therefore costs more
stages but no accuracy, whereas likelihood weighting would degenerate. A move is a preconditioned Crank-Nicolson (pCN)
step (Cotter et al. 2013) with a Gaussian reference fitted to the other islands; fitting it to the particles that it
moves would bias them.
"""

from collections.abc import Iterator

import numpy as np

from hbnlib.inference.hybrid.blocks import Blocks
from hbnlib.inference.hybrid.closed_forms import ParticleSolution
from hbnlib.inference.hybrid.solutions import (
    SamplerOptions,
    draw_stratified_normals,
    normalize_log_weights,
    searchsorted_by_row,
)

_PARTICLES_PER_MEMBER = 8  # on half of the islands: enough to estimate the covariance of the proposal
_MAX_STAGES = 2000  # a stage moves about one standard deviation; the last one raises the exponent to 1
_TARGET_ACCEPTANCE_RATE = 0.35
_OVERDISPERSION = 2.0  # the proposal covariance is multiplied by 1 + this / sqrt(dimension)


def run_smc(blocks: Blocks, sampler_options: SamplerOptions) -> Iterator[ParticleSolution]:
    """Solve the blocks in batches. All use common random numbers, so no result depends on the other blocks."""
    required_count = 2 * (_PARTICLES_PER_MEMBER * blocks.size // sampler_options.island_count)
    particle_count = max(sampler_options.particle_count, min(required_count, 4 * sampler_options.particle_count))
    initial_noise = np.array(
        [
            draw_stratified_normals((sampler_options.seed, 1, k), sampler_options.island_count, particle_count)
            for k in range(blocks.size)
        ]
    )
    for batch in blocks.iter_batches(sampler_options.island_count * particle_count):
        yield from _run_batch(
            batch, np.broadcast_to(initial_noise, (len(batch), *initial_noise.shape)), sampler_options
        )


def _run_batch(blocks: Blocks, noise: np.ndarray, sampler_options: SamplerOptions) -> Iterator[ParticleSolution]:
    """Run SMC from the initial `noise` [block, member, island, particle], yielding blocks as they reach exponent 1."""
    rng = np.random.default_rng([sampler_options.seed, 2])
    n_blocks, size, island_count, particle_count = noise.shape
    log_likelihoods = _compute_log_likelihoods(blocks, noise)
    exponent = np.zeros(n_blocks)
    step_sizes = np.ones(n_blocks)
    log_evidence = np.zeros((n_blocks, island_count))
    for stage in range(_MAX_STAGES):
        step = _find_tempering_step(log_likelihoods, 1 - exponent) if stage < _MAX_STAGES - 1 else 1 - exponent
        weights, log_increment = normalize_log_weights(step[:, None, None] * log_likelihoods)
        done = step == 1 - exponent
        exponent = exponent + step
        log_evidence = log_evidence + log_increment - np.log(particle_count)
        block, island = np.nonzero(log_increment == -np.inf)
        if len(block):  # an island whose particles all have zero likelihood restarts from the best island
            best_island = log_increment.argmax(axis=1)[block]
            noise = noise.copy()
            noise[block, :, island] = noise[block, :, best_island]
            log_likelihoods[block, island] = log_likelihoods[block, best_island]
            weights[block, island] = weights[block, best_island]
        if done.any():
            final_noise = noise[done].reshape(-1, size, island_count * particle_count)
            values = blocks[done].evaluate(final_noise, include_likelihood=False)[0]
            yield ParticleSolution(blocks[done], log_evidence[done], values, weights[done])
            if done.all():
                return
            blocks = blocks[~done]
            noise = noise[~done]
            log_likelihoods = log_likelihoods[~done]
            weights = weights[~done]
            exponent = exponent[~done]
            step_sizes = step_sizes[~done]
            log_evidence = log_evidence[~done]
        center, cholesky = _fit_proposals(noise, weights)
        # Systematic resampling within each island.
        uniforms = (np.arange(particle_count) + rng.random((island_count, 1))) / particle_count
        cumulative = weights.cumsum(axis=2).reshape(-1, particle_count)
        ancestors = searchsorted_by_row(cumulative, np.tile(uniforms, (len(blocks), 1))).reshape(log_likelihoods.shape)
        noise = np.take_along_axis(noise, ancestors[:, None], axis=3)
        log_likelihoods = np.take_along_axis(log_likelihoods, ancestors, axis=2)

        noise = noise.swapaxes(1, 2)  # [block, island, member, particle], for matrix products
        whitened = np.linalg.inv(cholesky) @ (noise - center)
        log_ratio = exponent[:, None, None] * log_likelihoods + ((whitened**2).sum(axis=2) - (noise**2).sum(axis=2)) / 2
        for _ in range(sampler_options.move_count):
            beta = step_sizes[:, None, None, None]
            proposed_whitened = np.sqrt(1 - beta**2) * whitened + beta * rng.standard_normal(whitened.shape[1:])
            proposed_noise = center + cholesky @ proposed_whitened
            proposed_log_likelihoods = _compute_log_likelihoods(blocks, proposed_noise.swapaxes(1, 2))
            proposed_log_ratio = (
                exponent[:, None, None] * proposed_log_likelihoods
                + ((proposed_whitened**2).sum(axis=2) - (proposed_noise**2).sum(axis=2)) / 2
            )
            accepted = proposed_log_ratio > log_ratio - rng.standard_exponential((island_count, particle_count))
            whitened = np.where(accepted[:, :, None], proposed_whitened, whitened)
            log_likelihoods = np.where(accepted, proposed_log_likelihoods, log_likelihoods)
            log_ratio = np.where(accepted, proposed_log_ratio, log_ratio)
            step_sizes = (step_sizes * np.exp(2 * (accepted.mean(axis=(1, 2)) - _TARGET_ACCEPTANCE_RATE))).clip(1e-3, 1)
        noise = (center + cholesky @ whitened).swapaxes(1, 2)


def _compute_log_likelihoods(blocks: Blocks, noise: np.ndarray) -> np.ndarray:
    return blocks.evaluate(noise.reshape(*noise.shape[:2], -1))[1].reshape(len(blocks), *noise.shape[2:])


def _find_tempering_step(log_likelihoods: np.ndarray, max_step: np.ndarray) -> np.ndarray:
    """Return the largest exponent increment up to `max_step` that keeps the effective sample size at one half.

    Only particles of positive likelihood count. The search is a bisection on the logarithm of the increment.
    """
    log_likelihoods = log_likelihoods.reshape(len(log_likelihoods), -1)
    min_effective_size = (log_likelihoods > -np.inf).sum(axis=1) / 2
    maximum = log_likelihoods.max(axis=1, keepdims=True).clip(-1e300)
    log_likelihoods = (log_likelihoods - maximum).clip(-1e30).astype(np.float32)

    def is_admissible(step: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        weights = np.exp(step[:, None].astype(np.float32) * log_likelihoods[rows])
        return weights.sum(axis=1) ** 2 >= min_effective_size[rows] * (weights**2).sum(axis=1)

    step = max_step.copy()
    rows = np.flatnonzero(~is_admissible(max_step, slice(None)))
    if not len(rows):
        return step
    halvings = np.full(len(rows), 64.0)
    for change in 2.0 ** np.arange(5, -4, -1):
        halvings -= change * is_admissible(max_step[rows] * 2 ** (change - halvings), rows)
    step[rows] *= 2**-halvings
    return step


def _fit_proposals(noise: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a Gaussian for each island to the other islands' particles.

    Return its mean [block, island, member, 1] and the Cholesky factor of its covariance.
    """
    noise = noise.swapaxes(1, 2)
    weights = weights[:, :, None]
    island_count, size, particle_count = noise.shape[1:]
    means = (noise * weights).sum(axis=3, keepdims=True)
    grand_mean = means.mean(axis=1, keepdims=True)
    noise = noise - grand_mean
    means = means - grand_mean
    second_moments = (noise * weights) @ noise.swapaxes(2, 3)
    means, second_moments = (
        (moment.sum(axis=1, keepdims=True) - moment) / (island_count - 1) for moment in (means, second_moments)
    )
    covariance = second_moments - means @ means.swapaxes(2, 3)
    # With too few particles for the dimension the covariance is singular, so its diagonal is inflated.
    ridge = (size / (particle_count * (island_count - 1))) ** 3 + 1e-10
    covariance += np.eye(size) * (ridge * covariance + 1e-14 * (1 + grand_mean**2))
    # A proposal narrower than the target undersamples its tails, and the error would compound over the stages.
    return grand_mean + means, np.linalg.cholesky(covariance * (1 + _OVERDISPERSION / np.sqrt(size)))
