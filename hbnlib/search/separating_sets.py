"""The separating sets that a constraint-based search found, indexed by column name."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hbnlib.graphs.matrices import to_networkx
from hbnlib.search.skeleton import NO_SET, Skeleton

if TYPE_CHECKING:
    import networkx as nx

type Pair = tuple[Hashable, Hashable]


class SeparatingSets(Mapping[Pair, tuple[Hashable, ...]]):
    """A mapping from each separated pair of columns to its conditioning set. `sets[a, b]` equals `sets[b, a]`.

    If both endpoints found a set, the smaller one is used. Iteration is by increasing set size.
    """

    def __init__(self, skeleton: Skeleton, edges: np.ndarray, names: Sequence[Hashable]) -> None:
        self._names = names
        self._edges = edges
        self._index = {name: variable for variable, name in enumerate(names)}
        self._set_size = skeleton.set_size
        self._slot = skeleton.slot
        self._sets = skeleton.sets
        # NO_SET is the largest value as an unsigned integer, so the minimum ignores it.
        unsigned = skeleton.set_size.view(np.uint8)
        self._order = np.where(edges, np.int8(NO_SET), np.minimum(unsigned, unsigned.T).view(np.int8))

    def __getitem__(self, pair: Pair) -> tuple[Hashable, ...]:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise KeyError(pair)
        x, y = sorted(self._index[name] for name in pair)
        if (order := self._order[x, y]) == NO_SET:
            raise KeyError(pair)
        slot = self._slot[x, y] if self._set_size[x, y] == order else self._slot[y, x]
        return tuple(self._names[z] for z in sorted(self._sets[slot, :order]))

    def __iter__(self) -> Iterator[Pair]:
        for order in range(self._order.max() + 1):
            yield from ((self._names[x], self._names[y]) for x, y in np.argwhere(np.triu(self._order == order)))

    def __len__(self) -> int:
        return self.count_pairs_from_order(0)

    def __repr__(self) -> str:
        return f"<Separating sets of {len(self)} pairs>"

    def count_pairs_from_order(self, order: int) -> int:
        """Return the number of pairs whose separating set has at least `order` variables."""
        return int(np.count_nonzero(self._order >= order)) // 2

    def to_frame(self) -> pd.DataFrame:
        """Return one row per pair: `a`, `b`, the `order` of the test, and the conditioning set `given`."""
        rows = [(a, b, len(given), given) for (a, b), given in self.items()]
        return pd.DataFrame(rows, columns=["a", "b", "order", "given"])

    def skeleton(self, order: int) -> nx.DiGraph:
        """Return the skeleton after the tests with up to `order` conditioning columns.

        Each edge is stored in both directions. `order=-1` gives the initial graph.
        """
        return to_networkx(self._edges | (self._order > order), self._names)
