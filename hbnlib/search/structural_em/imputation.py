"""Gibbs sampling of missing values, and of the mixture components of continuous columns.

References
----------
Andrieu, Doucet and Holenstein (2010), Particle Markov chain Monte Carlo methods, JRSS B 72(3), on conditional
importance resampling.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hbnlib.cpds.base import NodeModel, Variable
from hbnlib.cpds.model_selection import fit_cpd
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.schema import MISSING
from hbnlib.data.time_types import is_past
from hbnlib.search.hashing import create_random_state
from hbnlib.search.structural_em.collapsed_gibbs import resample_states
from hbnlib.statistics.mixtures import Mixture
from hbnlib.utils.constants import (
    IMPUTATION_PROPOSAL_COUNT,
    MAX_CPD_SWEEPS,
    MAX_EXPANDED_ROWS,
    MAX_SELECTION_ROWS,
    MIN_ROWS_PER_TERM,
)
from hbnlib.utils.control import Control


class _CpdSampler:
    """Evaluates and samples unobserved values with the fitted CPDs of a variable and of its children.

    `table` holds the current imputations and is shared with the caller. `source` is the table before imputation.
    """

    def __init__(self, table: EncodedTable, source: EncodedTable) -> None:
        self.table = table
        self.is_observed = source.codes != MISSING
        self.is_intervened = np.zeros_like(self.is_observed) if source.is_intervened is None else source.is_intervened
        self.columns = [table.values.get(v, codes) for v, codes in enumerate(table.codes)]
        state_counts = map(len, table.states)
        is_lagged = is_past(table.names).tolist()
        self.variables = list(map(Variable, state_counts, table.ordered.tolist(), is_lagged, strict=True))
        self.models: dict[tuple[int, ...], NodeModel] = {}
        self.families: dict[int, tuple[int, ...]] = {}  # the current families that need a CPD, with the child last

    def fit(self, arcs: np.ndarray, children: list[int], control: Control) -> None:
        """Fit the CPD of each of `children`, given its parents in `arcs`."""
        self.families = {v: (*np.flatnonzero(arcs[:, v]).tolist(), v) for v in children}
        for family in self.families.values():
            if not control.expired:
                self.models[family] = self._fit_family(family)

    def resample_values(self, v: int, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Resample the continuous variable `v` in `rows`, by conditional importance resampling.

        Proposals are drawn given the parents. One of them, or the current value, is selected with probability
        proportional to the likelihood of the children.
        """
        own_family = self.families[v]
        column = self.columns[v]
        child_families = [family for family in self.families.values() if v in family[:-1]]
        observed_values = column[self.is_observed[v]]
        noise = rng.normal(size=(len(rows), IMPUTATION_PROPOSAL_COUNT if child_families else 1))
        candidates = self.models[own_family].from_noise(
            noise, [self._get_values(u, (rows, None)) for u in own_family[:-1]]
        )
        # Clip, so that an imputed outlier cannot determine an arc.
        candidates = candidates.clip(observed_values.min(), observed_values.max())
        if child_families:
            candidates[:, 0] = column[rows]
        gumbel_scores = self._compute_log_likelihoods(v, rows, candidates, child_families) + rng.gumbel(
            size=candidates.shape
        )
        column[rows] = candidates[np.arange(len(rows)), gumbel_scores.argmax(axis=1)]

    def compute_state_log_likelihoods(self, v: int, rows: np.ndarray) -> np.ndarray:
        """Return the log-likelihood [row, state] of the fitted families that contain the discrete variable `v`."""
        families = [family for family in self.families.values() if v in family]
        return self._compute_log_likelihoods(v, rows, np.arange(self.table.n_states[v])[None], families)

    def _fit_family(self, family: tuple[int, ...]) -> NodeModel:
        """Fit the CPD of `family`, whose last member is the child.

        The model is selected on the family's complete rows, where imputed values cannot create a spurious dependence.
        Later iterations refit it on all rows in which the child is observed, because the complete rows are biased if
        missingness depends on the child.
        """
        is_eligible = self.is_observed[family[-1]] & ~self.is_intervened[family[-1]]
        is_complete = is_eligible & self.is_observed[list(family)].all(axis=0)
        previous_model = self.models.get(family)
        use_complete_rows = not previous_model and is_complete.sum() >= MIN_ROWS_PER_TERM * len(family)
        rows = np.flatnonzero(is_complete if use_complete_rows else is_eligible)
        rows = rows[:: len(rows) // MAX_SELECTION_ROWS + 1]
        *parents, child = (self._get_values(v, rows) for v in family)
        weights = None if self.table.weights is None else self.table.weights[rows]
        if previous_model:
            return previous_model.refitted(child, parents, weights)
        return fit_cpd(child, parents, [self.variables[v] for v in family], weights)

    def _compute_log_likelihoods(
        self, v: int, rows: np.ndarray, candidates: np.ndarray, families: list[tuple[int, ...]]
    ) -> np.ndarray:
        """Return the total log-likelihood [row, candidate] of `families`, with `v` set to each of `candidates`."""
        log_likelihoods = np.zeros((len(rows), candidates.shape[1]))
        for family in families:
            *parents, child = (candidates if u == v else self._get_values(u, (rows, None)) for u in family)
            is_intervened = self.is_intervened[family[-1], rows, None]
            log_likelihoods += np.where(is_intervened, 0, self.models[family].log_density(child, parents))
        return log_likelihoods

    def _get_values(self, v: int, rows: np.ndarray | tuple[np.ndarray, None]) -> np.ndarray:
        """Return the current values of `v` in `rows`: floats if it is continuous, and otherwise state codes."""
        return self.columns[v][rows].astype(float if v in self.table.values else np.intp)


class GibbsImputer:
    """The state of the Gibbs sampler. A column in `mixtures` is replaced by its mixture component."""

    def __init__(self, table: EncodedTable, mixtures: Mapping[int, Mixture], seed: int) -> None:
        source, self._first_copies = _expand_weighted_rows(table)
        self.source = source
        self.mixtures = dict(mixtures)
        self._rng = np.random.default_rng(seed)
        self._random_state = create_random_state(self._rng)
        codes = source.codes.copy()
        values = {v: column.copy() for v, column in source.values.items() if v not in mixtures}
        states = list(source.states)
        self._unobserved_rows: dict[int, np.ndarray] = {}
        self._likelihoods: dict[int, np.ndarray] = {}  # [unobserved row, state], given the column's own value
        for v in np.flatnonzero(source.has_missing).tolist():
            rows = np.flatnonzero(codes[v] == MISSING)
            self._unobserved_rows[v] = rows
            column = values.get(v, codes[v])
            column[rows] = self._rng.choice(np.delete(column, rows), len(rows))
            self._likelihoods[v] = np.ones((len(rows), len(states[v])), np.float32)
        for v, mixture in mixtures.items():
            self._unobserved_rows[v] = np.arange(source.n_rows)
            self._likelihoods[v] = _exponentiate(mixture.log_densities(source.values[v]))
            states[v] = tuple(range(mixture.n_components))
            posteriors = mixture.posteriors(source.values[v])
            codes[v] = (posteriors.cumsum(axis=1)[:, :-1] < self._rng.random((source.n_rows, 1))).sum(axis=1)
        codes[list(values)] = 0
        self._current = replace(source, codes=codes, values=values, states=tuple(states))
        self._cpds = _CpdSampler(self._current, source)

    def copy_table(self) -> EncodedTable:
        """Return a copy of the table with its current imputations."""
        current = self._current
        return replace(current, codes=current.codes.copy(), values={v: x.copy() for v, x in current.values.items()})

    def get_labels(self) -> dict[int, np.ndarray]:
        """Return the current mixture component of each input row, for each column in `mixtures`."""
        return {v: self._current.codes[v, self._first_copies] for v in self.mixtures}

    def run_sweeps(self, arcs: np.ndarray, n_sweeps: int, control: Control) -> None:
        """Resample all unobserved cells `n_sweeps` times given `arcs`, or until the time limit expires.

        A discrete family contributes its counts, and a family with a continuous member its fitted CPD.
        """
        table = self._current
        arcs = np.ascontiguousarray(arcs)
        membership = arcs | np.eye(len(arcs), dtype=bool)  # [variable, child of the family]
        is_discrete = ~membership[table.is_continuous].any(axis=0)
        needs_cpd = ~is_discrete & membership[list(self._unobserved_rows)].any(axis=0)
        self._cpds.fit(arcs, np.flatnonzero(needs_cpd).tolist(), control)
        uses_cpd = membership[:, needs_cpd].any(axis=1)
        weights = np.ones(table.n_rows) if table.weights is None else table.weights
        arrays = table.codes, table.n_states, weights, self._cpds.is_intervened, arcs
        for sweep_index in range(n_sweeps):
            for v, rows in self._unobserved_rows.items():
                if control.expired:
                    return
                if uses_cpd[v] and sweep_index >= MAX_CPD_SWEEPS:
                    continue
                if v in table.values:
                    self._cpds.resample_values(v, rows, self._rng)
                    continue
                likelihoods = self._likelihoods[v]
                if uses_cpd[v]:
                    likelihoods = likelihoods * _exponentiate(self._cpds.compute_state_log_likelihoods(v, rows))
                children = np.flatnonzero(membership[v] & is_discrete)
                resample_states(*arrays, v, children, rows, likelihoods, self._random_state)


def _exponentiate(log_likelihoods: np.ndarray) -> np.ndarray:
    """Return likelihoods relative to each row's maximum, bounded below so that a product of two cannot underflow."""
    relative = log_likelihoods - log_likelihoods.max(axis=1, keepdims=True)
    return np.exp(np.maximum(relative, -40)).astype(np.float32, order="C")


def _expand_weighted_rows(table: EncodedTable) -> tuple[EncodedTable, np.ndarray]:
    """Repeat rows by weight, so that each observation gets its own draw. Also returns each row's first index."""
    if table.weights is None:
        return table, np.arange(table.n_rows)
    copies = np.ceil(table.weights / max(1.0, table.size / MAX_EXPANDED_ROWS)).astype(np.int64)
    expanded = replace(table, weights=table.weights / copies).take(np.repeat(np.arange(table.n_rows), copies))
    if np.array_equal(copies, table.weights):
        expanded = replace(expanded, weights=None)
    return expanded, copies.cumsum() - copies
