"""Constraints on duplicate columns: one representative is searched, and the duplicates are its leaf children."""

from collections.abc import Hashable

from hbnlib.data.encoding import EncodedTable
from hbnlib.graphs.knowledge import Constraints


def constrain_duplicate_columns(table: EncodedTable, constraints: Constraints) -> tuple[Constraints, dict[int, int]]:
    """Return the tightened constraints, and a mapping from each merged duplicate to its representative.

    The representative of a group is the member that can represent the most others without violating `constraints`;
    ties favor the original column. A duplicate that it cannot represent is left unconstrained.
    """
    groups: dict[Hashable, list[int]] = {}
    for name, column in table.schema.items():
        if column.copy_of is not None and name in table.index and column.copy_of in table.index:
            groups.setdefault(column.copy_of, [table.index[column.copy_of]]).append(table.index[name])
    if not groups:
        return constraints, {}
    allowed = constraints.allowed.copy()
    required = constraints.required.copy()
    representatives: dict[int, int] = {}
    for original, *duplicates in groups.values():
        group = [original, *sorted(duplicates, key=lambda v: repr(table.names[v]))]
        representable = [
            [v for v in group if _can_represent(representative, v, group, constraints)] for representative in group
        ]
        representative, merged = max(zip(group, representable, strict=True), key=lambda choice: len(choice[1]))
        for v in merged:
            allowed[v] = False
            allowed[:, v] = False
            allowed[representative, v] = True
            required[representative, v] = True
            representatives[v] = representative
    return Constraints(allowed, required), representatives


def _can_represent(representative: int, duplicate: int, group: list[int], constraints: Constraints) -> bool:
    """Whether making `duplicate` a leaf child of `representative` loses no required arc and no possible child."""
    allowed, required = constraints
    exclusive_children = allowed[duplicate] & ~allowed[representative]
    exclusive_children[group] = False
    required_count = required[duplicate].sum() + required[:, duplicate].sum() - required[representative, duplicate]
    return bool(allowed[representative, duplicate] and not required_count and not exclusive_children.any())
