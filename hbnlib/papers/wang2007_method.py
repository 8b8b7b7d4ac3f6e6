"""`hb.methods.Wang2007`: the options, limits and outputs around the algorithm in `wang2007.py`."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from hbnlib.data.encoding import encode
from hbnlib.graphs.equivalence import extend_pdag
from hbnlib.graphs.matrices import to_networkx
from hbnlib.methods.base import Found, Method, Problem
from hbnlib.papers.wang2007 import Settings, Stage, Steps, Sweeps, learn_structure
from hbnlib.papers.wang2007_primitives import ContinuousColumn, LabelTable, encode_configurations
from hbnlib.papers.wang2007_repairs import REPAIRS
from hbnlib.utils.control import Stop
from hbnlib.utils.validation import check_between, check_choice, check_integer

_MAX_LABEL_COUNT = 50
_INITIAL_STAGE_COUNT = 3  # the tree, the polytree and the initial DAG


@dataclass(frozen=True, kw_only=True)
class Wang2007(Settings, Method):
    """Alternate between clustering each continuous column given its parents and updating the graph on the labels.

    The defaults are the method as printed, apart from the iteration limits. `Wang2007.repaired()` sets
    the last six options to their alternative values. Counts use available-case analysis, so no row is dropped, and a
    test without any complete row removes no edge.

    `result.history` has a row for each sweep (`labels_changed`) and each round (`edges_changed`). `result.details`
    holds the Chow-Liu "tree", the "polytree" after the collider rule, the fully oriented "start" and the graph after
    each of the "rounds".

    Parameters
    ----------
    max_states
        The paper's M: the maximum number of labels of a continuous column. The minimum is 2.
    epsilon
        The independence threshold on mutual information, in bits.
    delta
        A common neighbor is a collider if conditioning on it raises the information by more than this proportion.
    eta
        A column has converged when a sweep changes less than this proportion of its labels.
    n0
        The graph has converged when a round changes fewer edges than this.
    max_sweeps, max_rounds
        Iteration limits. The paper has none.
    start
        The initial labels of a column: "random", or the components of a Gaussian "mixture".
    normals
        One normal distribution for each label and parent configuration ("per-cell"), or for each label ("shared").
    label
        Whether a row's new label is "drawn" from its conditional distribution or is the "most-probable" one.
    states_by
        The criterion that selects the number of labels: the paper's "mdl", or the BIC of the "mixture".
    correct_bias
        Subtract the expected mutual information under independence before comparing with `epsilon`.
    edge_order
        Edges are tested in the order of the "columns", sorted by name, or "weakest-first".

    Examples
    --------
    >>> import hbnlib as hb
    >>> table = hb.datasets.blur(hb.datasets.network("asia").sample(2000), ["bronc"], sd=0.2)
    >>> result = hb.learn(table, method=Wang2007.repaired(max_states=6))
    >>> result.notes["bronc"], result.stats.stopped
    ('read as 2 clusters', 'converged')

    References
    ----------
    Wang, Li and Hou (2007), "Learning in a hybrid Bayesian network structure for causal analysis", CAAI Transactions
    on Intelligent Systems 2(6): section 1 (the start), 2.1 (labels), 2.2 (edges and directions) and 2.3 (stopping).
    """

    max_rounds: int = 10
    start: Literal["random", "mixture"] = "random"
    normals: Literal["per-cell", "shared"] = "per-cell"
    label: Literal["drawn", "most-probable"] = "drawn"
    states_by: Literal["mdl", "mixture"] = "mdl"
    correct_bias: bool = False
    edge_order: Literal["columns", "weakest-first"] = "columns"

    def __post_init__(self) -> None:
        for option, minimum in {"max_states": 2, "n0": 0, "max_sweeps": 0, "max_rounds": 0}.items():
            check_integer(option, getattr(self, option), minimum)
        check_between("max_states", self.max_states, 2, _MAX_LABEL_COUNT + 1, include_low=True)
        check_between("epsilon", self.epsilon)
        check_between("delta", self.delta, include_low=True)
        check_between("eta", self.eta, 0, 1, include_low=True)
        for option, repair in REPAIRS.items():
            check_choice(f"value of {option}", getattr(self, option), (getattr(Wang2007, option), repair.value))

    @property
    def steps(self) -> Steps:
        """Internal. The paper's steps, with the replacements that the options select."""
        selected = (repair for option, repair in REPAIRS.items() if getattr(self, option) == repair.value)
        return Steps(**{repair.step: repair.replacement for repair in selected})

    @classmethod
    def repaired(cls, **changes: Any) -> Self:
        """Create the method with all six corrections. The options in `changes` override them.

        Parameters
        ----------
        changes
            Any options of the class.

        Returns
        -------
        Wang2007
            The method, for `hb.learn`.

        Examples
        --------
        >>> Wang2007.repaired(label="drawn").normals
        'shared'
        """
        repairs: dict[str, Any] = {option: repair.value for option, repair in REPAIRS.items()}
        return cls(**repairs | changes)

    @property
    def detects_clusters(self) -> bool:
        return False

    def run(self, problem: Problem) -> Found:
        data = problem.table
        columns = {variable: ContinuousColumn(values, data.weights) for variable, values in data.values.items()}
        max_states = np.where(data.is_continuous, self.max_states, data.n_states)
        table = LabelTable(data.codes, max_states, columns, data.weights, problem.control)
        sequence = learn_structure(table, self, problem.constraints, np.random.default_rng(problem.seed))
        stages: list[Stage] = []
        try:
            with problem.control.bar("rounds", self.max_rounds) as report_progress:
                for stage in islice(sequence, _INITIAL_STAGE_COUNT + self.max_rounds):
                    stages.append(stage)
                    codes = table.codes.copy()  # a timeout leaves the table with the labels of an unfinished round
                    report_progress(len(stages) > _INITIAL_STAGE_COUNT)
            stopped = Stop.CONVERGED if stages[-1].changed_edge_count < self.n0 else Stop.ROUND_LIMIT
        except TimeoutError:
            stopped = Stop.TIME_LIMIT
            while len(stages) < _INITIAL_STAGE_COUNT:
                stages.append(Stage(extend_pdag(stages[-1].graph, problem.constraints)))

        tree, polytree, start, *rounds = (to_networkx(stage.graph, data.names, data.kinds) for stage in stages)
        return Found(
            stages[-1].graph,
            tests=table.n_tests,
            highest_order=table.highest_order,
            stopped=stopped,
            history=list(_iterate_history(stages[_INITIAL_STAGE_COUNT:], data.names)),
            labels={v: codes[v] for v in columns},
            read_as={v: _describe_labels(codes[v]) if rounds else "split at its mean" for v in columns},
            details={"tree": tree, "polytree": polytree, "start": start, "rounds": rounds},
        )

    def sweeps(
        self, table: pd.DataFrame, column: Hashable, *, n_states: int, parents: Sequence[Hashable] = (), seed: int = 0
    ) -> Sweeps:
        """Create an iterator over the relabeling sweeps of one continuous column.

        Parameters
        ----------
        table, column
            A DataFrame, and the column of it to cluster.
        n_states
            The number of labels.
        parents
            The discrete columns to condition on.
        seed
            The random seed of the initial labels and the draws.

        Returns
        -------
        Sweeps
            Iterating over it sweeps until the labels converge. It also has `sweep()`, `labels` and `changes`.

        Examples
        --------
        >>> table = pd.DataFrame({"height": [150.0, 181.0, 152.0, 179.0, 151.0, 180.0]})
        >>> sweeps = Wang2007.repaired().sweeps(table, "height", n_states=2)
        >>> sweeps.sweep(), sweeps.labels.tolist(), sweeps.settled
        (0.0, [0, 1, 0, 1, 0, 1], True)
        """
        check_integer("n_states", n_states, minimum=2)
        check_between("n_states", n_states, 2, _MAX_LABEL_COUNT + 1, include_low=True)
        check_integer("seed", seed)
        parents = [parents] if isinstance(parents, str) else parents
        encoded_column = encode(table, columns=[column], kinds={column: "continuous"})
        if not encoded_column.values:
            raise ValueError(f"Column {column!r} has nothing to cluster: it is {encoded_column.notes[column]}.")
        encoded_parents = encode(table, columns=parents)
        encoded_parents.require_discrete("A parent")
        rng = np.random.default_rng(seed)
        return Sweeps(
            ContinuousColumn(encoded_column.values[0]),
            int(n_states),
            encode_configurations(encoded_parents.codes),
            self,
            rng,
        )


def _describe_labels(labels: np.ndarray) -> str:
    return f"read as {labels.max() + 1} clusters" if labels.max() else "read as one cluster"


def _iterate_history(rounds: Sequence[Stage], names: Sequence[Hashable]) -> Iterator[dict[str, Any]]:
    """Yield the rows of `result.history`: each round's sweeps, then the round itself."""
    for round_number, stage in enumerate(rounds, start=1):
        for record in stage.sweep_records:
            for sweep_number, proportion in enumerate(record.changes, start=1):
                yield {
                    "round": round_number,
                    "step": "sweep",
                    "column": names[record.variable],
                    "states": record.n_states,
                    "kept": record.is_kept,
                    "sweep": sweep_number,
                    "labels_changed": proportion,
                }
        yield {
            "round": round_number,
            "step": "round",
            "edges": int(stage.graph.sum()),
            "edges_changed": stage.changed_edge_count,
        }
