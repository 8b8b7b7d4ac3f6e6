"""The transitive closure of a DAG, updated after each arc change, for constant-time cycle checks."""

from typing import NamedTuple

import numpy as np

from hbnlib.utils.jit import jit


class Ancestry(NamedTuple):
    """The ancestors of every variable."""

    ancestors: np.ndarray  # [variable, word]: bitset in 64-bit words
    outdated: np.ndarray  # whether a variable's ancestors must be recomputed


def build_ancestry(parents: np.ndarray, n_parents: np.ndarray) -> Ancestry:
    """Compute the ancestors in the DAG in which v has the parents `parents[v, : n_parents[v]]`."""
    n = len(parents)
    ancestry = Ancestry(np.zeros((n, -(-n // 64)), np.int64), np.ones(n, bool))
    _recompute_outdated(ancestry, parents, n_parents)
    return ancestry


@jit(internal=True, inline="llvm")
def is_ancestor(ancestry: Ancestry, ancestor: int, variable: int) -> bool:
    return (ancestry.ancestors[variable, ancestor >> 6] >> (ancestor & 63)) & 1 == 1


@jit(internal=True, inline="llvm")
def update_ancestry(ancestry: Ancestry, parents: np.ndarray, n_parents: np.ndarray, child: int) -> None:
    """Update `child` and its descendants after a change to the parents of `child`."""
    for variable in range(len(ancestry.outdated)):
        ancestry.outdated[variable] = variable == child or is_ancestor(ancestry, child, variable)
    _recompute_outdated(ancestry, parents, n_parents)


@jit()
def _recompute_outdated(ancestry: Ancestry, parents: np.ndarray, n_parents: np.ndarray) -> None:
    """Recompute the ancestors of the outdated variables, in topological order."""
    ancestors = ancestry.ancestors
    outdated = ancestry.outdated
    changed = True
    while changed:
        changed = False
        for variable in range(len(outdated)):
            if not outdated[variable]:
                continue
            variable_parents = parents[variable, : n_parents[variable]]
            parents_are_current = True
            for parent in variable_parents:
                parents_are_current &= not outdated[parent]
            if parents_are_current:
                for word in range(ancestors.shape[1]):
                    bits = 0
                    for parent in variable_parents:
                        bits |= ancestors[parent, word]
                    ancestors[variable, word] = bits
                for parent in variable_parents:
                    ancestors[variable, parent >> 6] |= np.int64(1) << (parent & 63)
                outdated[variable] = False
                changed = True
