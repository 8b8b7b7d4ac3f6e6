"""Maximal ancestral graphs (MAGs) and their equivalence classes, partial ancestral graphs (PAGs), without selection.

References
----------
Richardson and Spirtes (2002), Ancestral graph Markov models, Annals of Statistics 30(4).
Zhang (2008), On the completeness of orientation rules for causal discovery in the presence of latent confounders and
selection bias, Artificial Intelligence 172.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import combinations

import numpy as np

from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.paths import Successors, build_successor_sets, find_reachable

TAIL = "tail"
ARROW = "arrow"
CIRCLE = "circle"

type Marks = list[dict[int, str]]  # marks[a][b] is the mark at b of the edge between a and b
type SeparatorLookup = Callable[[int, int], Collection[int]]  # a set that separates two non-adjacent variables


def convert_dag_to_mag(arcs: np.ndarray) -> Marks:
    """Return the marks of the DAG with the adjacency matrix `arcs`."""
    return [
        {b: ARROW if arcs[a, b] else TAIL for b in row} for a, row in enumerate(build_successor_sets(arcs | arcs.T))
    ]


def list_parents(marks: Marks) -> Successors:
    """Return, for each variable b, the variables a with an edge a -> b."""
    return [{a for a, mark in row.items() if mark == TAIL} for row in marks]


def create_ancestor_lookup(mag: Marks) -> Callable[..., set[int]]:
    """Return a function from variables to their ancestors, themselves included. These separate a non-adjacent pair."""
    find_ancestors = cache(partial(find_reachable, list_parents(mag)))
    return lambda *variables: set().union(*map(find_ancestors, variables))


def is_m_separated(mag: Marks, a: int, b: int, given: Collection[int]) -> bool:
    """Whether every walk from `a` to `b` has a collider outside `given`, or a non-collider in it."""
    pending = [(v, mark) for v, mark in mag[a].items()]
    visited = set(pending)
    while pending:
        v, incoming_mark = pending.pop()
        if v == b:
            return False
        for state in mag[v].items():
            is_collider = incoming_mark == mag[state[0]][v] == ARROW
            if is_collider == (v in given) and state not in visited:
                visited.add(state)
                pending.append(state)
    return True


def is_mag(marks: Marks) -> bool:
    """Whether no arrowhead points to an ancestor, and every non-adjacent pair has a separating set."""
    get_ancestors = create_ancestor_lookup(marks)
    if any(mark == ARROW and b in get_ancestors(a) for a, row in enumerate(marks) for b, mark in row.items()):
        return False
    # Only a path of bidirected edges can make a non-adjacent pair of an ancestral graph inseparable.
    spouses = [{b for b, mark in row.items() if mark == marks[b][a] == ARROW} for a, row in enumerate(marks)]
    return all(
        is_m_separated(marks, a, b, get_ancestors(a, b) - {a, b})
        for a, row in enumerate(marks)
        for b in find_reachable(spouses, a).difference(row)
        if a < b
    )


def select_mag(pag: Marks) -> Marks:
    """Return a MAG of a valid `pag` (Zhang's theorem 2): o-> becomes ->, and o-o is oriented without a new collider."""
    mag = [dict(row) for row in pag]
    visited_neighbor_counts = dict.fromkeys((a for a, row in enumerate(pag) if CIRCLE in row.values()), 0)
    while visited_neighbor_counts:  # maximum cardinality search
        a = max(visited_neighbor_counts, key=visited_neighbor_counts.__getitem__)
        del visited_neighbor_counts[a]
        for b, mark in mag[a].items():
            if mark == mag[b][a] == CIRCLE:
                mag[a][b] = ARROW
                visited_neighbor_counts[b] += 1
    return [{b: TAIL if mark == CIRCLE else mark for b, mark in row.items()} for row in mag]


def convert_mag_to_pag(mag: Marks, constraints: Constraints) -> Marks:
    """Return the PAG of the MAGs that are Markov equivalent to `mag`, which satisfies `constraints`."""
    return compute_pag(mag, create_ancestor_lookup(mag), constraints)


def compute_pag(skeleton: Sequence[Collection[int]], get_separator: SeparatorLookup, constraints: Constraints) -> Marks:
    """Orient the edges of `skeleton` by the knowledge, and by Zhang's rules R0 to R4 and R8 to R10.

    A forbidden arc a -> b puts an arrowhead at a, and a required one a tail.
    """
    pag = [dict.fromkeys(sorted(row), CIRCLE) for row in skeleton]
    for b, row in enumerate(pag):
        for a in row:
            if constraints.required[b, a] or not constraints.allowed[b, a]:
                pag[a][b] = TAIL if constraints.required[b, a] else ARROW
        for a, c in combinations(row, 2):
            if c not in pag[a] and b not in get_separator(a, c):  # R0
                pag[a][b] = pag[c][b] = ARROW
    circles = [(a, b) for a, row in enumerate(pag) for b, mark in row.items() if mark == CIRCLE]
    # The path rule is the most expensive, so it runs only when the other rules make no progress.
    local_rules = partial(_apply_local_rules, get_separator=get_separator)
    while _resolve_circles(pag, circles, local_rules) or _resolve_circles(pag, circles, _apply_path_rule):
        pass
    return pag


def _resolve_circles(pag: Marks, circles: list[tuple[int, int]], rule: Callable[[Marks, int, int], str]) -> bool:
    """Set each circle at b of an edge (c, b) to `rule(pag, b, c)`. Return whether any mark changed."""
    has_changed = False
    for c, b in circles:
        if pag[c][b] == CIRCLE and (mark := rule(pag, b, c)) != CIRCLE:
            pag[c][b] = mark
            has_changed = True
            if mark == TAIL:  # without selection bias, no edge has two tails
                pag[b][c] = ARROW
    return has_changed


def _apply_local_rules(pag: Marks, b: int, c: int, get_separator: SeparatorLookup) -> str:
    """Return the mark at `b` of the edge b o-* c that R1 to R4 and R8 imply, or else a circle."""
    into_b = [a for a in pag[b] if pag[a][b] == ARROW]
    if any(a not in pag[c] for a in into_b):  # R1: b is no collider
        return TAIL
    if any(pag[c][a] == ARROW and TAIL in (pag[a][c], pag[b][a]) for a in into_b):  # R2: b is no ancestor of c
        return ARROW
    if any(d not in pag[a] and pag[a][c] == pag[d][c] == CIRCLE for a, d in combinations(into_b, 2)):  # R3
        return ARROW
    if any(pag[a][b] == pag[c].get(a) == TAIL for a in pag[b]):  # R8: b is an ancestor of c
        return TAIL
    if (start := _find_discriminating_path_start(pag, b, c)) is not None:  # R4; R2 adds the other arrowheads
        return TAIL if b in get_separator(start, c) else ARROW
    return CIRCLE


def _find_discriminating_path_start(pag: Marks, b: int, c: int) -> int | None:
    """Return a variable that is not adjacent to `c`, and reaches `b` through colliders that are parents of `c`."""
    colliders = [a for a, mark in pag[b].items() if mark == ARROW and pag[c].get(a) == TAIL]
    for collider in colliders:  # a breadth-first search, which extends the list
        for v, mark in pag[collider].items():
            if pag[v][collider] == ARROW and v != c and v not in colliders:
                if v not in pag[c]:
                    return v
                if mark == ARROW and pag[c][v] == TAIL:
                    colliders.append(v)
    return None


def _apply_path_rule(pag: Marks, b: int, c: int) -> str:
    """Return the mark at `b` of the edge b o-> c that R9 and R10 imply, or else a circle.

    `b` is no collider between two non-adjacent successors, so it is an ancestor of one. If an uncovered, possibly
    directed path leads through each of them to `c` or a parent of `c`, then `b` is an ancestor of `c`.
    """
    if pag[b][c] != ARROW:
        return CIRCLE

    @cache
    def leads_to_c(first: int) -> bool:
        pending = [(b, first)]
        visited = set(pending)
        while pending:
            previous, v = pending.pop()
            if v == c or pag[c].get(v) == TAIL:
                return True
            steps = {(v, w) for w in pag[v] if pag[w][v] != ARROW and w != previous and w not in pag[previous]}
            pending += steps - visited
            visited |= steps
        return False

    successors = [v for v in pag[b] if pag[v][b] != ARROW]
    is_ancestor = any(v not in pag[w] and leads_to_c(v) and leads_to_c(w) for v, w in combinations(successors, 2))
    return TAIL if is_ancestor else CIRCLE
