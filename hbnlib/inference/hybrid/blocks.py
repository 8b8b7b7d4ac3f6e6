"""Partition of the unobserved cells into blocks that are conditionally independent given the evidence.

A block is parameterized by the noise terms of its members, so its prior is a standard normal for any CPDs. Blocks of
equal size are evaluated together even if their members differ: each CPD is called once, on all blocks that involve it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hbnlib.cpds.base import ContinuousModel, DiscreteModel, select_state
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.factors import compute_logs
from hbnlib.inference.network_parts import NetworkParts

NO_INDEX = -1


def find_unobserved_ancestors(network: NetworkParts, evidence: Evidence, requested: np.ndarray) -> np.ndarray:
    """Return a mask [variable, row] of the unobserved cells in `requested` and their unobserved ancestors.

    Only paths through unobserved cells count. The CPDs of all other unobserved cells integrate to 1.
    """
    unobserved = evidence.codes < 0
    if not requested.any():
        return np.zeros_like(unobserved)
    reached = requested.copy()
    for variable in reversed(range(len(reached))):
        if parents := network.numbering.families[variable][:-1]:
            reached[parents] |= unobserved[parents] & reached[variable]
    return reached & unobserved


def find_relevant_cells(network: NetworkParts, evidence: Evidence, targets: Sequence[int] = ()) -> np.ndarray:
    """Return a mask [variable, row] of the unobserved cells on which the likelihood or the `targets` depend."""
    if not evidence.n_rows or evidence.codes.min() >= 0:
        return np.zeros(evidence.codes.shape, bool)
    requested = evidence.get_likelihood_mask()
    requested[list(targets)] |= evidence.codes[list(targets)] < 0
    return find_unobserved_ancestors(network, evidence, requested)


def label_blocks(network: NetworkParts, evidence: Evidence, cells: np.ndarray) -> np.ndarray:
    """Return labels [variable, row]: the first variable of the block of each of `cells`, and NO_INDEX elsewhere.

    The blocks are connected components, found by label propagation within families.
    """
    variable_count = len(cells)
    labels = np.where(cells, np.arange(variable_count, dtype=np.int32)[:, None], variable_count)
    is_active = evidence.get_likelihood_mask() | cells
    family_indices = []
    for variable, family in enumerate(network.numbering.families):
        if len(rows := np.flatnonzero(is_active[variable] & (cells[family].sum(axis=0) > 1))):
            family_indices.append(np.ix_(np.array(family), rows))
    changed = True
    while changed:
        changed = False
        for family_index in family_indices:
            old_labels = labels[family_index]
            new_labels = np.where(old_labels < variable_count, old_labels.min(axis=0), variable_count)
            changed |= bool((new_labels != old_labels).any())
            labels[family_index] = new_labels
        family_indices.reverse()  # alternating the direction propagates a label along any chain in one sweep
    return np.where(cells, labels, NO_INDEX)


@dataclass(frozen=True)
class _Step:
    """The evaluation of one variable's CPD on a subset of the blocks.

    `slots` [family member, block] has the index of each unobserved member in the flattened values, or NO_INDEX.
    """

    variable: int
    blocks: np.ndarray
    slots: np.ndarray
    is_sampled: bool  # whether the variable is unobserved in these blocks


@dataclass(frozen=True, eq=False)
class Blocks:
    """A batch of blocks of equal size. Arrays of evaluation points have shape [block, member, point]."""

    network: NetworkParts
    evidence: Evidence
    rows: np.ndarray
    members: np.ndarray  # [block, member]: variables, in topological order

    @classmethod
    def group_by_size(cls, network: NetworkParts, evidence: Evidence, labels: np.ndarray) -> Iterator[Blocks]:
        rows, variables = np.nonzero(labels.T != NO_INDEX)
        keys = rows * len(labels) + labels[variables, rows]
        order = keys.argsort(kind="stable")
        _, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
        for size in np.unique(sizes).tolist():
            cells = order[starts[sizes == size][:, None] + np.arange(size)]
            yield cls(network, evidence, rows[cells[:, 0]], variables[cells])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: np.ndarray | slice) -> Blocks:
        rows = self.rows[selection]
        return self if len(rows) == len(self) else replace(self, rows=rows, members=self.members[selection])

    def iter_batches(self, n_points: int, max_cells: int = 2**19) -> Iterator[Blocks]:
        batch_size = max(1, max_cells // (n_points * self.size))
        return (self[start : start + batch_size] for start in range(0, len(self), batch_size))

    @property
    def size(self) -> int:
        return self.members.shape[1]

    @property
    def n_states(self) -> np.ndarray:
        """The number of states [block, member]; 0 for a continuous member."""
        return np.array(self.network.numbering.n_states)[self.members]

    def get_gaussian_mask(self) -> np.ndarray:
        """Return whether each block is linear Gaussian: its members and their children are normal and linear in it."""
        is_gaussian = (self.n_states == 0).all(axis=1)
        if not is_gaussian.any():
            return is_gaussian
        for step in self._steps:
            linear = self.network.numbering.models[step.variable].linear_in
            if linear is None or step.variable in self.evidence.likelihood_functions:
                is_gaussian[step.blocks] = False
            else:
                is_gaussian[step.blocks] &= (step.slots[:-1][~np.array(linear, bool)] == NO_INDEX).all(axis=0)
        return is_gaussian

    def evaluate(self, noise: np.ndarray, *, include_likelihood: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return the members' values at `noise`, and the log-likelihood [block, point] of the evidence given them."""
        noise = np.broadcast_to(noise, (*self.members.shape, noise.shape[-1])).reshape(-1, noise.shape[-1])
        values = np.empty(noise.shape)
        log_values = np.zeros((len(self), noise.shape[-1]))
        for step in self._steps:
            if step.is_sampled:
                values[step.slots[-1]], log_weights = self._draw(step, noise[step.slots[-1]], values)
                if log_weights is not None:
                    log_values[step.blocks] += log_weights
            elif include_likelihood:
                log_values[step.blocks] += self._compute_log_density(step, values)
        return values.reshape(len(self), self.size, -1), np.where(np.isnan(log_values), -np.inf, log_values)

    def compute_log_joint(self, states: np.ndarray) -> np.ndarray:
        """Return the joint log-probability [block, point] of the members' `states` and the evidence."""
        states = states.reshape(-1, states.shape[-1])
        log_values = np.zeros((len(self), states.shape[-1]))
        for step in self._steps:
            log_values[step.blocks] += self._compute_log_density(step, states)
            if step.is_sampled and step.variable in self.evidence.log_likelihoods:
                by_state = self.evidence.log_likelihoods[step.variable][self.rows[step.blocks]]
                log_values[step.blocks] += np.take_along_axis(by_state, states[step.slots[-1]], axis=1)
        return log_values

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the standardized residuals [block, child, point] of the observed children, padded with zeros."""
        flat_values = values.reshape(-1, values.shape[-1])
        observed_steps = [step for step in self._steps if not step.is_sampled]
        max_child_count = np.bincount(np.concatenate([[0], *(step.blocks for step in observed_steps)])).max()
        residuals = np.zeros((len(self), max_child_count, flat_values.shape[-1]))
        child_counts = np.zeros(len(self), np.intp)
        for step in observed_steps:
            model = self.network.numbering.models[step.variable]
            assert isinstance(model, ContinuousModel)
            *parents, child = self._gather_family(step, flat_values)
            residuals[step.blocks, child_counts[step.blocks]] = model.to_noise(child, parents)
            child_counts[step.blocks] += 1
        return residuals

    def _draw(self, step: _Step, noise: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Map `noise` to values of the step's variable. Also return their log-weights, if it has virtual evidence."""
        variable = step.variable
        parents = self._gather_family(step, values, parents_only=True)
        model = self.network.numbering.models[variable]
        # Conditioning the proposal on the virtual evidence lowers the weights' variance.
        if variable in self.evidence.log_likelihoods:
            assert isinstance(model, DiscreteModel)
            log_values = (
                model.log_probabilities(parents) + self.evidence.log_likelihoods[variable][self.rows[step.blocks], None]
            )
            maximum = log_values.max(axis=-1, keepdims=True).clip(-1e300)
            weights = np.exp(log_values - maximum)
            return select_state(noise, weights), maximum[..., 0] + compute_logs(weights.sum(axis=-1))
        samples = model.from_noise(noise, parents)
        if variable in self.evidence.likelihood_functions:
            return samples, self.evidence.likelihood_functions[variable](samples)
        return samples, None

    def _compute_log_density(self, step: _Step, values: np.ndarray) -> np.ndarray:
        *parents, child = self._gather_family(step, values)
        return self.network.numbering.models[step.variable].log_density(child, parents)

    def _gather_family(self, step: _Step, values: np.ndarray, parents_only: bool = False) -> list[np.ndarray]:
        family = self.network.numbering.families[step.variable][: -1 if parents_only else None]
        rows = self.rows[step.blocks]
        return [
            gather_values(self.network, self.evidence, member, rows, slots, values, as_child=member == step.variable)
            for member, slots in zip(family, step.slots, strict=False)
        ]

    @cached_property
    def _steps(self) -> list[_Step]:
        """The CPD evaluations that these blocks need, in topological order."""
        families = self.network.numbering.families
        flat_members = self.members.ravel()
        variables, inverse = np.unique(flat_members, return_inverse=True)
        slots = np.full((len(variables) + 1, len(self)), NO_INDEX)  # the last row is for variables that are in no block
        slots[inverse, np.arange(len(flat_members)) // self.size] = np.arange(len(flat_members))
        slot_row = {variable: i for i, variable in enumerate(variables.tolist())}
        steps = []
        for variable, family in enumerate(families):
            if variable not in self.evidence.intervened and not slot_row.keys().isdisjoint(family):
                family_slots = slots[[slot_row.get(member, -1) for member in family]]
                is_observed = (self.evidence.codes[variable, self.rows] >= 0) & (family_slots != NO_INDEX).any(axis=0)
                if self.evidence.is_intervened is not None:
                    is_observed &= ~self.evidence.is_intervened[variable, self.rows]
                for mask, is_sampled in (family_slots[-1] != NO_INDEX, True), (is_observed, False):
                    if mask.any():
                        steps.append(_Step(variable, np.flatnonzero(mask), family_slots[:, mask], is_sampled))
        return steps


def gather_values(
    network: NetworkParts,
    evidence: Evidence,
    variable: int,
    rows: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    as_child: bool = False,
) -> np.ndarray:
    """Return [row, point]: `values[slot]` in the rows that have a slot, and the observed value in the others.

    If no row has a slot, the result has one column.
    """
    has_states = network.numbering.n_states[variable] > 0
    unobserved = slots != NO_INDEX
    if (unobserved_count := np.count_nonzero(unobserved)) == len(slots):
        return values[slots].astype(np.intp if has_states else float, copy=False)
    cells = evidence.get_observed(network, variable, as_child)[rows, None]
    if unobserved_count:
        cells = cells.repeat(values.shape[1], axis=1)
        cells[unobserved] = values[slots[unobserved]]
    return cells
