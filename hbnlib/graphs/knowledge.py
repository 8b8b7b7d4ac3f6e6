"""Background knowledge: structural constraints that are specified before learning."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from hbnlib.utils.validation import Options, create_unknown_name_error

Arc = tuple[Hashable, Hashable]


class Constraints(NamedTuple):
    """`Knowledge` as boolean masks [parent, child]. A required arc is allowed, and its reverse is forbidden."""

    allowed: np.ndarray
    required: np.ndarray

    def restrict_to(self, candidates: np.ndarray) -> Constraints:
        """Internal. Return constraints that allow only the required arcs and the mask `candidates` [parent, child]."""
        return Constraints(self.allowed & (candidates | self.required), self.required)


def build_empty_constraints(n_variables: int) -> Constraints:
    """Return constraints that allow every arc except self-loops, and require none."""
    return Constraints(~np.eye(n_variables, dtype=bool), np.zeros((n_variables, n_variables), dtype=bool))


def as_arcs(description: str, pairs: object) -> tuple[Arc, ...]:
    """Convert `pairs` to a tuple of (parent, child). `description` names the argument in error messages."""
    if isinstance(pairs, str) or not isinstance(pairs, Iterable):
        raise ValueError(f"{description} must be a list of (parent, child) pairs, not {pairs!r}.")
    arcs = []
    for pair in pairs:
        endpoints = as_names(pair)
        if len(endpoints) != 2:
            raise ValueError(f"{description} must be a list of (parent, child) pairs, but contains {pair!r}.")
        arcs.append((endpoints[0], endpoints[1]))
    return tuple(arcs)


def check_acyclic(description: str, arcs: Iterable[Arc]) -> None:
    """Raise a ValueError that lists a cycle, if `arcs` contains one."""
    sorter: TopologicalSorter[Hashable] = TopologicalSorter()
    for parent, child in arcs:
        sorter.add(child, parent)
    try:
        sorter.prepare()
    except CycleError as error:
        raise build_cycle_error(description, error) from None


def build_cycle_error(description: str, error: CycleError) -> ValueError:
    """Convert a `graphlib.CycleError` to a ValueError that lists the cycle."""
    return ValueError(f"{description} form a cycle: {' -> '.join(map(repr, error.args[1]))}.")


def as_names(names: object) -> tuple[Any, ...]:
    """Convert a name or an iterable of names to a tuple. A string is a single name."""
    return (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)


@dataclass(frozen=True, kw_only=True)
class Knowledge(Options):
    """Structural constraints (background knowledge) that every method satisfies, regardless of the data.

    Parameters
    ----------
    roots, leaves
        Columns without parents, and columns without children.
    required, forbidden
        Arcs, as (parent, child). Forbid both directions to exclude the edge.
    tiers
        Lists of columns, earliest first. No arc leads from a later tier to an earlier one.
        Arcs within a tier, and arcs of a column that is in no tier, are unconstrained.

    Raises
    ------
    ValueError
        If the constraints contradict each other.

    Examples
    --------
    >>> import hbnlib as hb
    >>> known = Knowledge(roots=["SEX", "SES"], required=[("PE", "CP")])
    >>> dag = hb.learn(hb.datasets.college_plans(), method="hc", knowledge=known).dag
    >>> dag.in_degree("SES"), dag.has_edge("PE", "CP")
    (0, True)
    """

    roots: Sequence[Hashable] = ()
    leaves: Sequence[Hashable] = ()
    required: Sequence[Arc] = ()
    forbidden: Sequence[Arc] = ()
    tiers: Sequence[Sequence[Hashable]] = ()

    def __post_init__(self) -> None:
        # Copy to tuples, so that mutating the caller's lists cannot bypass validation.
        for option in ("roots", "leaves"):
            object.__setattr__(self, option, as_names(getattr(self, option)))
        for option in ("required", "forbidden"):
            object.__setattr__(self, option, as_arcs(option, getattr(self, option)))
        object.__setattr__(self, "tiers", tuple(map(as_names, as_names(self.tiers))))
        for name in self._list_names():
            if not isinstance(name, Hashable):
                raise ValueError(f"Column names in Knowledge must be hashable; got {name!r}.")
        self._check_consistent()

    def _list_names(self) -> list[Hashable]:
        groups = (self.roots, self.leaves, *self.required, *self.forbidden, *self.tiers)
        return [name for group in groups for name in group]

    def _check_consistent(self) -> None:
        tier_by_name: dict[Hashable, int] = {}
        for tier_number, tier in enumerate(self.tiers, start=1):
            for name in tier:
                if tier_by_name.setdefault(name, tier_number) != tier_number:
                    raise ValueError(f"{name!r} is in tier {tier_by_name[name]} and in tier {tier_number}.")
        forbidden = set(self.forbidden)
        for parent, child in self.required:
            message_prefix = f"The arc {parent!r} -> {child!r} is required, but"
            if (parent, child) in forbidden:
                raise ValueError(f"{message_prefix} also forbidden.")
            if child in self.roots:
                raise ValueError(f"{message_prefix} {child!r} is a root.")
            if parent in self.leaves:
                raise ValueError(f"{message_prefix} {parent!r} is a leaf.")
            if parent in tier_by_name and child in tier_by_name and tier_by_name[parent] > tier_by_name[child]:
                raise ValueError(
                    f"{message_prefix} leads from tier {tier_by_name[parent]} back to tier {tier_by_name[child]}."
                )
        check_acyclic("The required arcs", self.required)

    def build_constraints(
        self, names: Sequence[Hashable], ignored: Mapping[Hashable, str] | None = None
    ) -> Constraints:
        """Internal. Return the masks over the variables `names`.

        `ignored` maps each column that is excluded from the search to the reason for its exclusion.
        """
        ignored = ignored or {}
        index = {name: i for i, name in enumerate(names)}
        for name in self._list_names():
            if name not in index and name not in ignored:
                raise create_unknown_name_error("column in the knowledge:", name, [*names, *ignored])

        def get_indices(group: Iterable[Hashable]) -> list[int]:
            return [index[name] for name in group if name in index]

        allowed, required = build_empty_constraints(len(index))
        allowed[:, get_indices(self.roots)] = False
        allowed[get_indices(self.leaves), :] = False
        earlier_indices: list[int] = []
        for tier in map(get_indices, self.tiers):
            allowed[np.ix_(tier, earlier_indices)] = False
            earlier_indices += tier
        for parent, child in self.forbidden:
            if parent in index and child in index:
                allowed[index[parent], index[child]] = False
        for parent, child in self.required:
            for name in (parent, child):
                if name not in index:
                    raise ValueError(
                        f"The arc {parent!r} -> {child!r} is required, but {name!r} is ignored: {ignored[name]}."
                    )
            required[index[parent], index[child]] = True
            allowed[index[child], index[parent]] = False
        return Constraints(allowed, required)
