"""Selection of a solver for each block, and joint posterior draws assembled from the blocks' solutions."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy.special import logsumexp

from hbnlib.inference.evidence import Evidence
from hbnlib.inference.hybrid.blocks import NO_INDEX, Blocks, find_relevant_cells, gather_values, label_blocks
from hbnlib.inference.hybrid.closed_forms import enumerate_states, solve_gaussian
from hbnlib.inference.hybrid.quadrature import integrate_blocks
from hbnlib.inference.hybrid.smc import run_smc
from hbnlib.inference.hybrid.solutions import NoiseSource, SamplerOptions, Solution
from hbnlib.inference.network_parts import NetworkParts

_MAX_CONFIGURATIONS = 2048  # enumerating this many costs about as much as sampling the block
GRID_POINTS = 33
_BATCH_CELLS = 2**23  # sampled values per batch, including an allowance of 8 cells per row for temporaries


def solve_exactly(blocks: Blocks, point_count: int = GRID_POINTS) -> tuple[Iterator[Solution], Blocks]:
    """Return the solutions of the blocks that need no sampling, and the remaining blocks."""
    is_gaussian = blocks.get_gaussian_mask()
    configuration_counts = blocks.n_states.astype(float).clip(0, 1e4)
    with np.errstate(over="ignore", invalid="ignore"):
        configuration_counts = np.nan_to_num(configuration_counts.prod(axis=1))
    is_enumerable = (configuration_counts > 0) & ((configuration_counts <= _MAX_CONFIGURATIONS) | (blocks.size == 1))
    is_univariate = ~is_gaussian & ~is_enumerable & (blocks.size == 1)
    enumeration_batches = (
        blocks[configuration_counts == count].iter_batches(int(count))
        for count in np.unique(configuration_counts[is_enumerable])
    )
    solutions = chain(
        map(solve_gaussian, blocks[is_gaussian].iter_batches(blocks.size + 1)),
        map(enumerate_states, chain.from_iterable(enumeration_batches)),
        integrate_blocks(blocks[is_univariate], point_count),
    )
    return solutions, blocks[~(is_gaussian | is_enumerable | is_univariate)]


def _solve_blocks(
    network: NetworkParts, evidence: Evidence, cells: np.ndarray, sampler_options: SamplerOptions
) -> Iterator[Solution]:
    """Partition `cells` into blocks, and solve each exactly if possible and otherwise by SMC."""
    for blocks in Blocks.group_by_size(network, evidence, label_blocks(network, evidence, cells)):
        solutions, remaining = solve_exactly(blocks)
        yield from solutions
        if len(remaining):
            yield from run_smc(remaining, sampler_options)


def compute_block_log_likelihoods(
    network: NetworkParts, evidence: Evidence, sampler_options: SamplerOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log-likelihood and its standard error."""
    log_likelihoods, variances = np.zeros((2, evidence.n_rows))
    unobserved = evidence.codes < 0
    incomplete = set(np.flatnonzero(unobserved.any(axis=1)).tolist())
    for variable, family in enumerate(network.numbering.families):
        rows = slice(None) if incomplete.isdisjoint(family) else np.flatnonzero(~unobserved[family].any(axis=0))
        if variable not in evidence.intervened and len(log_likelihoods[rows]):
            log_likelihoods[rows] += network.numbering.models[variable].log_density(
                *evidence.get_family(network, variable, rows)
            )
    if not incomplete:
        return log_likelihoods, variances
    for solution in _solve_blocks(network, evidence, find_relevant_cells(network, evidence), sampler_options):
        island_count = solution.log_evidence.shape[1]
        pooled = logsumexp(solution.log_evidence, axis=1) - np.log(island_count)
        np.add.at(log_likelihoods, solution.blocks.rows, pooled)
        if island_count > 1:
            island_variance = (solution.log_evidence - pooled.clip(-1e300)[:, None]).clip(-10).var(axis=1, ddof=1)
            np.add.at(variances, solution.blocks.rows, island_variance / island_count)
    return log_likelihoods, np.sqrt(variances)


class PosteriorDraws:
    """Joint posterior draws of the unobserved `cells`, which must include their unobserved ancestors."""

    def __init__(self, network: NetworkParts, evidence: Evidence, cells: np.ndarray, noise: NoiseSource) -> None:
        self.network = network
        self.evidence = evidence
        self.cells = cells
        self.n_draws = noise.n_draws
        self._slots = np.where(cells, cells.cumsum().reshape(cells.shape) - 1, NO_INDEX)
        self._values = np.empty((cells.sum(), noise.n_draws))
        self.has_evidence_below = is_relevant = find_relevant_cells(network, evidence) & cells
        if is_relevant.any():
            for solution in _solve_blocks(network, evidence, is_relevant, noise.sampler_options):
                blocks = solution.blocks
                self._values[self._slots[blocks.members, blocks.rows[:, None]]] = solution.draw(noise)
        # The other cells have no downstream evidence, so ancestral sampling is exact.
        for variable in np.flatnonzero((cells & ~is_relevant).any(axis=1)).tolist():
            rows = np.flatnonzero(cells[variable] & ~is_relevant[variable])
            parents = [self.get_values(parent, rows) for parent in network.numbering.families[variable][:-1]]
            normals = noise.draw_normals(np.full(len(rows), variable))
            self._values[self._slots[variable, rows]] = network.numbering.models[variable].from_noise(normals, parents)

    def get_values(self, variable: int, rows: np.ndarray | None = None, as_child: bool = False) -> np.ndarray:
        """Return values [row, draw], with a single column if `variable` is observed in all `rows`."""
        rows = np.arange(self.evidence.n_rows) if rows is None else rows
        return gather_values(
            self.network, self.evidence, variable, rows, self._slots[variable, rows], self._values, as_child
        )

    def get_available_mask(self, variable: int) -> np.ndarray:
        """Return whether `variable` is observed or sampled, and not set by an experiment, for each row."""
        return self.evidence.get_child_mask(variable) | self.cells[variable]

    def get_family(self, variable: int, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the values of `variable` and those of its parents, each flattened from [row, draw]."""
        members = (
            self.get_values(member, rows, as_child=member == variable)
            for member in self.network.numbering.families[variable]
        )
        *parents, child = (np.broadcast_to(cells, (len(rows), self.n_draws)).ravel() for cells in members)
        return child, parents


def iter_draw_batches(
    network: NetworkParts, evidence: Evidence, cells: np.ndarray, noise: NoiseSource
) -> Iterator[tuple[np.ndarray, PosteriorDraws]]:
    """Yield row indices with their posterior draws, in batches of bounded memory."""
    batches = (cells.sum(axis=0) + 8).cumsum() * noise.n_draws // _BATCH_CELLS
    for rows in np.split(np.arange(evidence.n_rows), np.flatnonzero(np.diff(batches)) + 1):
        yield rows, PosteriorDraws(network, evidence.take(rows), cells[:, rows], noise)
