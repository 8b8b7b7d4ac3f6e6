"""The E step for CPTs with missing values and latent variables, and the acceleration of EM.

`papers/heckerman.py` builds EM from these. An array of parameters or counts is indexed [run, cell].
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hbnlib.data.interventions import label_distinct_rows
from hbnlib.fitting.counts import count_observed_cells
from hbnlib.inference.exact.elimination import GroupedRows, run_elimination
from hbnlib.inference.factors import DISABLED_FACTOR, REQUIRED_FACTOR, DistributionLayout, Factors
from hbnlib.inference.limits import MAX_INFERENCE_CELLS
from hbnlib.inference.network_parts import Numbering
from hbnlib.utils.control import Control

TINY = 1e-300  # keeps every logarithm finite, so that two can be subtracted
_BATCH_CELLS = 2**21  # limit on runs * cells, and on runs * rows


@dataclass(frozen=True)
class EMOptions:
    """Settings of EM. A run stops when a step improves the objective by less than `tolerance` per observation."""

    restarts: int = 1
    tolerance: float = 1e-9
    max_steps: int = 5000
    seed: int = 0
    progress: bool | None = None


class EMRun(NamedTuple):
    log_tables: np.ndarray
    objectives: np.ndarray  # at the initial parameters and after each step
    converged: bool


def _split_by_targets(is_intervened: np.ndarray | None) -> list[tuple[np.ndarray, np.ndarray | slice]]:
    """Return each distinct set of intervened variables, with the rows that have it."""
    if is_intervened is None:
        return [(np.empty(0, int), slice(None))]
    labels = label_distinct_rows(is_intervened)
    groups = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
    return [(np.flatnonzero(is_intervened[:, rows[0]]), rows) for rows in groups]


class IncompleteFamilies:
    """The families with a missing or latent member, and the distinct rows of their variables."""

    def __init__(
        self,
        factors: Factors,
        codes: np.ndarray,
        weights: np.ndarray | None,
        max_cells: int,
        is_intervened: np.ndarray | None = None,
    ) -> None:
        self._factors = factors
        self._max_cells = max_cells
        self.layout = DistributionLayout(factors)
        relevant_codes = np.ascontiguousarray(codes[np.unique(factors.members)].T)
        keys = relevant_codes.view(f"V{relevant_codes[0].nbytes}").ravel()
        self._experiments = []  # the factors that a set of interventions disables, and its rows
        for targets, rows in _split_by_targets(is_intervened):
            _, first_rows, inverse = np.unique(keys[rows], return_index=True, return_inverse=True)
            counts = np.bincount(inverse, None if weights is None else weights[rows])
            self._experiments.append(
                (np.isin(factors.children, targets), GroupedRows(codes[:, rows][:, first_rows], counts))
            )
        row_weights = np.concatenate([distinct.weights for _, distinct in self._experiments])
        self.sample_size = float(row_weights.sum())
        self.batch_size = max(1, _BATCH_CELLS // max(int(factors.starts[-1]), len(row_weights)))

    def compute_expected_counts(self, log_tables: np.ndarray, prune: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-likelihood of each run, and its expected counts.

        `prune` omits the counts of barren variables, which changes neither the fixed points of EM nor the gradient.
        """
        children = self._factors.children if prune else REQUIRED_FACTOR
        total_log_likelihoods = np.zeros(len(log_tables))
        total_counts = np.zeros(log_tables.shape)
        for is_disabled, rows in self._experiments:
            factors = self._factors._replace(children=np.where(is_disabled, DISABLED_FACTOR, children))
            log_likelihoods, counts = run_elimination(factors, log_tables, rows, max_cells=self._max_cells)
            total_log_likelihoods += log_likelihoods @ rows.weights
            total_counts += counts
        return total_log_likelihoods, total_counts


class FamilyCounts:
    """The observed `counts` of all cells. `is_incomplete` marks the cells of the `incomplete` families, if any."""

    def __init__(
        self,
        numbering: Numbering,
        codes: np.ndarray,
        weights: np.ndarray | None,
        max_cells: int = MAX_INFERENCE_CELLS,
        is_intervened: np.ndarray | None = None,
    ) -> None:
        self.layout = DistributionLayout(numbering.factors)
        cell_children = np.arange(len(codes)).repeat(np.diff(numbering.factors.starts))
        self.counts = np.zeros(len(cell_children))
        for targets, rows in _split_by_targets(is_intervened):
            counts = count_observed_cells(numbering.factors, codes[:, rows], None if weights is None else weights[rows])
            self.counts += counts * ~np.isin(cell_children, targets)
        has_missing = set(np.flatnonzero(codes.min(axis=1) < 0).tolist())
        self.latent_variables = [variable for variable in has_missing if codes[variable].max() < 0]
        is_incomplete = np.array([not has_missing.isdisjoint(family) for family in numbering.families])
        self.is_incomplete = is_incomplete.repeat(np.diff(numbering.factors.starts))
        families = [numbering.families[variable] for variable in np.flatnonzero(is_incomplete)]
        factors = Factors.from_families(numbering.n_states, families)
        self.incomplete = IncompleteFamilies(factors, codes, weights, max_cells, is_intervened) if families else None


def run_squarem(
    iterate: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    data: IncompleteFamilies,
    log_tables: np.ndarray,
    options: EMOptions,
) -> list[EMRun]:
    """Run EM accelerated by SQUAREM (Varadhan and Roland 2008) from each row of `log_tables`.

    `iterate` returns the objective at its argument, and the log-parameters after one EM iteration. A step is two
    iterations, an extrapolation, and a third iteration that stabilizes it. An extrapolation that lowers the objective
    is rejected, so the objective is monotone.
    """
    objective, first_iterate = iterate(log_tables)
    history = [objective]
    n_steps = np.zeros(len(log_tables), int)
    optima = log_tables.copy()
    active = np.arange(len(log_tables))
    max_length = np.ones(len(log_tables))
    with Control(progress=options.progress).bar("EM steps") as report:
        while len(active) and len(history) <= options.max_steps:
            em_objective, second_iterate = iterate(first_iterate)
            first_difference = first_iterate - log_tables
            second_difference = second_iterate - 2 * first_iterate + log_tables
            # Unweighted, the cells that converge to zero would dominate the step length.
            probabilities = np.exp(first_iterate)
            step_length = np.sqrt(
                (probabilities * first_difference**2).sum(axis=1)
                / ((probabilities * second_difference**2).sum(axis=1) + TINY)
            )
            step_length = step_length.clip(1, max_length)[:, None]
            unclipped = log_tables + 2 * step_length * first_difference + step_length**2 * second_difference
            extrapolated = np.exp(unclipped.clip(second_iterate - 5, second_iterate + 5))
            stabilized = iterate(np.log(data.layout.normalize(extrapolated) + TINY))[1]
            objective, next_iterate = iterate(stabilized)
            accepted = objective >= em_objective
            increased_length = np.where(step_length[:, 0] == max_length, 4 * max_length, max_length)
            max_length = np.where(accepted, increased_length, np.maximum(step_length[:, 0] / 4, 1))
            log_tables = np.where(accepted[:, None], stabilized, first_iterate)
            first_iterate = np.where(accepted[:, None], next_iterate, second_iterate)
            history.append(history[-1].copy())
            history[-1][active] = np.where(accepted, objective, em_objective)
            optima[active] = log_tables
            n_steps[active] += 1
            gains = history[-1][active] - history[-2][active]
            is_active = (gains >= options.tolerance * data.sample_size) | (~accepted & (step_length[:, 0] > 1))
            active = active[is_active]
            log_tables = log_tables[is_active]
            first_iterate = first_iterate[is_active]
            max_length = max_length[is_active]
            report(1)
    objectives = np.array(history).T
    return [EMRun(optima[run], objectives[run, : count + 1], run not in active) for run, count in enumerate(n_steps)]
