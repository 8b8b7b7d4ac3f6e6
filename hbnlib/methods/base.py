"""The base class of the structure learners, with their input and output types."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.graphs.knowledge import Constraints
from hbnlib.statistics.mixtures import Mixture
from hbnlib.utils.control import Control, Stop
from hbnlib.utils.validation import Options


@dataclass(frozen=True)
class Problem:
    """The validated input of a structure learner. Variables are indexed in the sorted order of their names.

    Attributes
    ----------
    table
        The usable columns, two or more. It has `names`, `n_variables`, `weights` (or None) and `to_frame()`.
    constraints
        The prior knowledge, as the boolean masks `allowed` and `required`, each indexed [parent, child].
    seed
        The random seed.
    control
        The time limit and thread count. `control.expired` is True once the time limit has passed.
    clusters
        For a resample, the Gaussian mixtures that were detected in the full table, by column name. Otherwise None.
    data
        The unmodified table, if `table` has residuals or lacks outlying or duplicate rows. Otherwise None.
    """

    table: EncodedTable
    constraints: Constraints
    seed: int
    control: Control
    clusters: dict[Hashable, Mixture] | None = None
    data: EncodedTable | None = None


@dataclass
class Found:
    """The output of a structure learner. Only `arcs` is required.

    Attributes
    ----------
    arcs
        The boolean adjacency matrix [parent, child] of a DAG that satisfies the constraints.
    score, tests, highest_order, stopped
        The fields of `result.stats`.
    history
        The rows of `result.history`: one for each move, sweep or round.
    labels, mixtures
        For each continuous variable with latent states: each row's mixture component and, optionally, the mixture.
    read_as
        How each continuous variable was modeled, for `result.notes`.
    directed_by_shape
        The arcs `(parent, child)` oriented by the additive noise model: they are undirected in the CPDAG, and their
        reversal clearly lowers the score.
    details
        Method-specific outputs, for `result.details`.
    """

    arcs: np.ndarray
    score: float | None = None
    tests: int | None = None
    highest_order: int | None = None
    stopped: Stop = Stop.CONVERGED
    history: list[dict[str, Any]] = field(default_factory=list)
    labels: dict[int, np.ndarray] = field(default_factory=dict)
    mixtures: dict[int, Mixture] = field(default_factory=dict)
    read_as: dict[int, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    directed_by_shape: list[tuple[int, int]] = field(default_factory=list)


class Method(Options, ABC):
    """A structure learner. Subclasses are frozen dataclasses that validate their options in `__post_init__`."""

    @property
    def merges_duplicate_columns(self) -> bool:
        """Internal. Whether duplicate columns are merged before the search. False for the papers' methods."""
        return False

    @property
    def detects_lags(self) -> bool:
        """Internal. Whether lags are added to a time series by default. False for the papers' methods."""
        return False

    @property
    def detects_clusters(self) -> bool:
        """Internal. Whether `cluster="auto"` detects an identifier. False for the papers' methods."""
        return True

    @property
    def supports_interventions(self) -> bool:
        """Internal. Whether the method accounts for `table.is_intervened`. Otherwise `interventions=` is an error."""
        return False

    @abstractmethod
    def run(self, problem: Problem) -> Found:
        """Learn a graph from a `Problem`, and return it as a `Found`. Subclasses implement it."""
