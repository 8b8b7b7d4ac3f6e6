"""Monte Carlo EM for networks with regressions, and standard errors that account for the imputation.

Each iteration imputes every incomplete row several times, and refits every CPD to all imputations, which divide the
row's weight equally (Wei and Tanner 1990).

A CPD that is fitted to imputed rows treats them as observed. The *missing information* is the covariance of the scores
among the imputations of each row (Louis 1982). It couples the nodes: uncertainty about the distribution of a missing
parent increases the variance of a slope. It is therefore subtracted from the joint information matrix of all nodes'
parameters.

References
----------
Louis (1982), Finding the observed information matrix when using the EM algorithm, Journal of the Royal Statistical
Society B 44.
Wei and Tanner (1990), A Monte Carlo implementation of the EM algorithm and the poor man's data augmentation
algorithms, Journal of the American Statistical Association 85.
"""

from collections.abc import Hashable, Iterator, Mapping
from math import ceil, log

import numpy as np

from hbnlib.cpds.base import NodeModel
from hbnlib.cpds.cpt import CPT
from hbnlib.cpds.glm import compute_whitening_matrix
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.hybrid.blocks import find_relevant_cells
from hbnlib.inference.hybrid.solutions import NoiseSource, SamplerOptions
from hbnlib.inference.hybrid.solvers import PosteriorDraws, iter_draw_batches
from hbnlib.inference.network_parts import NetworkParts

_MAX_PARAMETERS = 600  # per information matrix, whose decomposition has cubic cost; larger networks are partitioned
# With this many imputations, the Monte Carlo error is small relative to the sampling error.
_IMPUTED_ROWS = 10_000
_MAX_IMPUTATIONS = 20
_MIN_ITERATIONS = 2
_MAX_ITERATIONS = 15
# The target proportion of the initial error. An iteration multiplies it by at most the proportion of incomplete rows.
_RESIDUAL_ERROR = 0.05
# Enough to estimate the fraction of missing information within a few percent.
_MAX_INFORMATION_ROWS = _IMPUTED_ROWS // 3

FamilyArrays = tuple[np.ndarray, list[np.ndarray], np.ndarray | None]  # child values, parent values and row weights
Imputations = list[tuple[np.ndarray, PosteriorDraws]]  # batches of row indices, with their draws


def _compute_covariance_inflations(
    draws: PosteriorDraws, weights: np.ndarray, complete_proportions: Mapping[int, float], n_imputations: int
) -> dict[int, np.ndarray]:
    """Return the covariance inflation matrix of each variable in `complete_proportions`, by Louis's method.

    `n_imputations` is the number of imputations per row that EM used.
    """
    inflations: dict[int, np.ndarray] = {}
    variables = [variable for variable in complete_proportions if draws.get_available_mask(variable).any()]
    for group in _partition_variables(draws.network, variables):
        deviations = [_compute_score_deviations(draws, variable, weights) for variable in group]
        stacked = np.vstack(deviations)
        fractions, eigenvectors = np.linalg.eigh(stacked @ stacked.T / (draws.n_draws - 1))
        # Monte Carlo error can push a fraction above 1, although complete rows always carry information.
        fractions = fractions.clip(0, 1 - min(complete_proportions[variable] for variable in group) / 2)
        # The second term is the Monte Carlo variance of EM, part of which each iteration propagates.
        variances = 1 / (1 - fractions) + fractions / (1 - fractions**2) / n_imputations
        eigenvector_blocks = np.split(eigenvectors, np.cumsum(list(map(len, deviations)))[:-1])
        inflations |= {
            variable: (rows * variances) @ rows.T for variable, rows in zip(group, eigenvector_blocks, strict=True)
        }
    return inflations


def _partition_variables(network: NetworkParts, variables: list[int]) -> Iterator[list[int]]:
    """Yield groups of `variables` with about `_MAX_PARAMETERS` parameters each.

    A CPD that exceeds the limit alone is omitted: it is a CPT or a discriminant model, which has no standard errors.
    """
    sizes = {
        variable: size
        for variable in variables
        if (size := network.numbering.models[variable].n_parameters) <= _MAX_PARAMETERS
    }
    group_indices = np.cumsum(list(sizes.values())) // _MAX_PARAMETERS
    for group_index in np.unique(group_indices):
        yield np.array(list(sizes))[group_indices == group_index].tolist()


def _compute_score_deviations(draws: PosteriorDraws, variable: int, weights: np.ndarray) -> np.ndarray:
    """Return the scores of a CPD, whitened to unit information and centered over each row's imputations."""
    model = draws.network.numbering.models[variable]
    rows = np.flatnonzero(draws.get_available_mask(variable))
    weighted_scores = model.scores(*draws.get_family(variable, rows)) * np.sqrt(weights[rows]).repeat(draws.n_draws)
    whitening = compute_whitening_matrix(weighted_scores @ weighted_scores.T / draws.n_draws)
    scores = np.zeros((len(weighted_scores), len(weights), draws.n_draws))
    scores[:, rows] = (whitening @ weighted_scores).reshape(len(weighted_scores), len(rows), draws.n_draws)
    scores = scores[:, draws.cells.any(axis=0)]
    return (scores - scores.mean(axis=2, keepdims=True)).reshape(len(weighted_scores), scores.shape[1] * draws.n_draws)


def _find_imputed_rows(draws: PosteriorDraws, variable: int) -> np.ndarray:
    members = draws.network.numbering.families[variable]
    return np.flatnonzero(draws.get_available_mask(variable) & draws.cells[members].any(axis=0))


class IncompleteRows:
    """The training rows of Monte Carlo EM. Only the `cells` on which the likelihood depends are imputed."""

    def __init__(
        self, network: NetworkParts, evidence: Evidence, weights: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        self.evidence = evidence
        self.rng = rng
        self.cells = find_relevant_cells(network, evidence)
        self.weights = np.ones(evidence.n_rows) if weights is None else weights
        self.rows = np.flatnonzero(self.cells.any(axis=0))
        # For each family with values to impute: the proportion of complete rows among those that affect its fit.
        self.complete_proportions: dict[int, float] = {}
        for variable, family in enumerate(network.numbering.families):
            is_available = evidence.get_child_mask(variable) | self.cells[variable]
            complete = evidence.get_complete_mask(family)
            if (is_available != complete).any():
                self.complete_proportions[variable] = (self.weights @ complete + 1) / (self.weights @ is_available + 1)

    @property
    def n_iterations(self) -> int:
        if not self.complete_proportions:
            return 1
        incomplete = max(1 - min(self.complete_proportions.values()), _RESIDUAL_ERROR)
        return int(np.clip(ceil(log(_RESIDUAL_ERROR) / log(incomplete)), _MIN_ITERATIONS, _MAX_ITERATIONS))

    def draw_imputations(self, network: NetworkParts) -> Imputations:
        if not self.complete_proportions:
            return []
        rows = self.rows
        noise = self._create_noise_source(len(self.rows))
        batches = iter_draw_batches(network, self.evidence.take(rows), self.cells[:, rows], noise)
        return [(rows[batch], draws) for batch, draws in batches]

    def build_family_data(self, network: NetworkParts, variable: int, imputations: Imputations) -> FamilyArrays:
        """Return the rows in which the family of `variable` is complete, followed by each imputation of the others."""
        members = network.numbering.families[variable]
        complete = np.flatnonzero(self.evidence.get_complete_mask(members))
        parts = [(*self.evidence.get_family(network, variable, complete), self.weights[complete])]
        for batch, draws in imputations:
            if len(rows := _find_imputed_rows(draws, variable)):
                draw_weights = self.weights[batch[rows]].repeat(draws.n_draws) / draws.n_draws
                parts.append((*draws.get_family(variable, rows), draw_weights))
        children, parents, weights = zip(*parts, strict=True)
        return np.concatenate(children), list(map(np.concatenate, zip(*parents, strict=True))), np.concatenate(weights)

    def find_source_rows(self, network: NetworkParts, variable: int, imputations: Imputations) -> np.ndarray:
        """Return the training row of each row of `build_family_data`."""
        members = network.numbering.families[variable]
        imputed = (batch[_find_imputed_rows(draws, variable)].repeat(draws.n_draws) for batch, draws in imputations)
        return np.concatenate([np.flatnonzero(self.evidence.get_complete_mask(members)), *imputed])

    def correct_uncertainty(
        self, network: NetworkParts, previous: dict[Hashable, NodeModel], is_sandwich: bool = False
    ) -> dict[Hashable, NodeModel]:
        """Return the CPDs with standard errors and counts that discount the imputed values.

        `previous` has the CPDs before an update, and is empty for a first fit. `is_sandwich` says that the
        covariances are sandwiches of the observed rows' scores, which contain the inverse information twice.
        """
        models = dict(network.models)
        if not self.complete_proportions:
            return models
        order = network.numbering.order
        rows = self.rng.permutation(self.evidence.n_rows)[:_MAX_INFORMATION_ROWS]
        draws = PosteriorDraws(
            network, self.evidence.take(rows), self.cells[:, rows], self._create_noise_source(len(rows))
        )
        by_variable = _compute_covariance_inflations(
            draws, self.weights[rows], self.complete_proportions, _get_imputation_count(len(self.rows))
        )
        for variable, inflation in by_variable.items():
            node = order[variable]
            models[node] = models[node].less_sure(
                inflation @ inflation if is_sandwich else inflation, previous.get(node)
            )
        for variable in self.complete_proportions:
            if isinstance(cpt := models[order[variable]], CPT):
                previous_model = previous.get(order[variable])
                fit_observed = previous_model.updated if isinstance(previous_model, CPT) else cpt.refitted
                models[order[variable]] = cpt.marked(fit_observed(*self.build_family_data(network, variable, [])))
        return models

    def _create_noise_source(self, n_rows: int) -> NoiseSource:
        """Return a noise source with few particles, which suffice because the errors average out over the rows."""
        options = SamplerOptions(island_count=2, particle_count=32, move_count=2, seed=int(self.rng.integers(2**31)))
        return NoiseSource(_get_imputation_count(n_rows), options, self.rng)


def _get_imputation_count(n_rows: int) -> int:
    return int(np.clip(_IMPUTED_ROWS // n_rows, 1, _MAX_IMPUTATIONS))
