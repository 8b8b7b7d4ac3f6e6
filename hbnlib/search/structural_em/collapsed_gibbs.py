"""One collapsed Gibbs step: resample a variable's unobserved states given its Markov blanket.

The CPTs are integrated out, so each row is subtracted from the counts before its own state is drawn.
"""

import math

import numpy as np

from hbnlib.search.hashing import draw_uniform, hash_integer
from hbnlib.utils.constants import DIRICHLET_PSEUDOCOUNTS
from hbnlib.utils.jit import jit

# The score's smallest pseudocount, so that nearly deterministic relations survive imputation.
GIBBS_PSEUDOCOUNT = float(DIRICHLET_PSEUDOCOUNTS.min())


@jit(allocates=True)
def resample_states(
    codes: np.ndarray,
    n_states: np.ndarray,
    weights: np.ndarray,
    is_intervened: np.ndarray,
    arcs: np.ndarray,
    variable: int,
    children: np.ndarray,
    rows: np.ndarray,
    likelihoods: np.ndarray,
    random_state: np.ndarray,
) -> None:
    """Draw `codes[variable, rows]` in place, given the CPTs of `children`, which may include `variable`.

    `likelihoods[index, state]` is the likelihood of all other evidence in row `rows[index]`. A child's CPT neither
    counts nor affects the rows in which `is_intervened[child]` is True.
    """
    # Contingency table 2 * f counts the family of children[f], and table 2 * f + 1 its parents. The cell of a row
    # is `cells[table, row] + strides[table] * state`, where `state` is that of `variable`.
    states = codes[variable]
    cells = np.zeros((2 * len(children), len(states)), np.uint32)
    strides = np.zeros(len(cells), np.uint32)
    # A larger table is hashed into this many cells, a power of two above 16 per row, by means of random strides.
    max_size = 32 << int(math.log2(len(states) + 32))
    cell_count = n_states[variable]  # the first cells absorb the rows in which the child was set
    for table in range(len(cells)):
        child = children[table // 2]
        indices = cells[table]
        size = n_states[variable]
        for member in range(len(codes)):
            if arcs[member, child] or (member == child and table % 2 == 0):
                if member == variable:
                    strides[table] = 1
                    continue
                column = codes[member]
                stride = size if size < max_size else hash_integer(member)
                for row in range(len(states)):
                    indices[row] += stride * column[row]
                size = min(size * n_states[member], max_size)
        for row in range(len(states)):
            indices[row] = 0 if is_intervened[child, row] else cell_count + (indices[row] & (max_size - 1))
        cell_count += size + n_states[variable]

    counts = np.zeros(cell_count)
    for row in range(len(states)):
        _add_row(counts, cells, strides, row, states[row], weights[row])

    odds = np.empty(n_states[variable])
    for index, row in enumerate(rows):
        _add_row(counts, cells, strides, row, states[row], -weights[row])
        total = 0.0
        for state in range(len(odds)):
            odds[state] = likelihoods[index, state]
            total += odds[state]
        for table in range(0, len(cells), 2):
            if not cells[table, row]:
                continue
            prior_count = GIBBS_PSEUDOCOUNT * n_states[children[table // 2]]
            scale = 1e100 if total < 1e-100 else 1.0  # the product over many children would underflow
            total = 0.0
            for state in range(len(odds)):
                family_count = counts[cells[table, row] + strides[table] * np.uint32(state)]
                parent_count = counts[cells[table + 1, row] + strides[table + 1] * np.uint32(state)]
                odds[state] *= scale * (family_count + GIBBS_PSEUDOCOUNT) / (parent_count + prior_count)
                total += odds[state]
        remainder = draw_uniform(random_state) * total
        for state in range(len(odds)):
            states[row] = state
            remainder -= odds[state]
            if remainder <= 0:
                break
        _add_row(counts, cells, strides, row, states[row], weights[row])


@jit(internal=True, inline="llvm")
def _add_row(counts: np.ndarray, cells: np.ndarray, strides: np.ndarray, row: int, state: int, weight: float) -> None:
    for table in range(len(cells)):
        counts[cells[table, row] + strides[table] * np.uint32(state)] += weight
