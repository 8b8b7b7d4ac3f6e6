"""Encoding of evidence: from the user's values, in their original units, to arrays."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from hbnlib.cpds.discretizers import Bins, Normals
from hbnlib.data.encoding import check_table
from hbnlib.data.schema import MISSING
from hbnlib.inference.factors import compute_logs
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.utils.validation import create_unknown_name_error, format_items


@dataclass
class Evidence:
    """Observations, virtual evidence and interventions for a batch of rows, indexed as in `Numbering`."""

    # [variable, row]: the state code, or MISSING. An observed continuous value has code 0.
    codes: np.ndarray
    # Continuous values by row; NaN where missing.
    values: dict[int, np.ndarray] = field(default_factory=dict)
    # Fractional indices among the ordered states, for numbers that did not occur in the training data.
    positions: dict[int, np.ndarray] = field(default_factory=dict)
    # Virtual evidence on discrete variables, [row, state]; all 0 in a row that has none.
    log_likelihoods: dict[int, np.ndarray] = field(default_factory=dict)
    # Virtual evidence on continuous variables; see `build_log_likelihood`.
    likelihood_functions: dict[int, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    # The variables that are set by an intervention.
    intervened: list[int] = field(default_factory=list)
    # For training rows: a mask [variable, row] of the observed values that an experiment set.
    is_intervened: np.ndarray | None = None

    @classmethod
    def create_empty(cls, network: NetworkParts, n_rows: int) -> Self:
        codes = np.full((len(network.nodes), n_rows), MISSING, np.int16)
        codes[network.numbering.constants] = 0  # variables with one state need no marginalization
        return cls(codes)

    @property
    def n_rows(self) -> int:
        return self.codes.shape[1]

    def set_observed(self, network: NetworkParts, variable: int, cells: np.ndarray) -> None:
        """Store the observations of `variable`, in the encoding of `Column.encode`."""
        node = network.numbering.order[variable]
        if cells.dtype.kind == "i":
            self.codes[variable] = cells
        elif network.schema[node].kind == "discrete":
            self.positions[variable] = cells
            self.codes[variable] = np.nan_to_num(cells.round().clip(0, len(network.states[node]) - 1), nan=MISSING)
        else:
            self.values[variable] = cells
            discretizer = network.numbering.discretizers.get(variable)
            if isinstance(discretizer, Normals):
                self.log_likelihoods[variable] = discretizer.log_densities(cells)
            elif isinstance(discretizer, Bins):
                self.codes[variable] = discretizer.encode(cells)
            else:
                self.codes[variable] = np.where(np.isnan(cells), np.int16(MISSING), np.int16(0))

    def take(self, rows: np.ndarray) -> Evidence:
        by_row = (self.values, self.positions, self.log_likelihoods)
        values, positions, likelihoods = (
            {variable: cells[rows] for variable, cells in arrays.items()} for arrays in by_row
        )
        codes = self.codes.take(rows, axis=1)
        is_intervened = None if self.is_intervened is None else self.is_intervened[:, rows]
        return Evidence(
            codes, values, positions, likelihoods, self.likelihood_functions, self.intervened, is_intervened
        )

    def get_child_mask(self, variable: int) -> np.ndarray:
        """Return whether each row has an observation from the CPD of `variable`, as opposed to a set value."""
        is_observed = self.codes[variable] >= 0
        return is_observed if self.is_intervened is None else is_observed & ~self.is_intervened[variable]

    def get_complete_mask(self, family: list[int]) -> np.ndarray:
        """Return whether each row is a complete case for the CPD of the last member of `family`."""
        return (self.codes[family] >= 0).all(axis=0) & self.get_child_mask(family[-1])

    def get_observed(self, network: NetworkParts, variable: int, as_child: bool = False) -> np.ndarray:
        """Return the observations of `variable` as CPD input. The entries of missing values are undefined.

        A number that is not one of the ordered states is given as its fractional index, or as its nearest state if
        `as_child` is true.
        """
        if not network.numbering.n_states[variable]:
            return self.get_measurements(variable)
        return self.codes[variable] if as_child else self.positions.get(variable, self.codes[variable])

    def get_family(
        self, network: NetworkParts, variable: int, rows: np.ndarray | slice
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the observations of `variable` and those of its parents, in `rows`."""
        *parents, child = (
            self.get_observed(network, member, as_child=member == variable)[rows]
            for member in network.numbering.families[variable]
        )
        return child, parents

    def get_measurements(self, variable: int) -> np.ndarray:
        return self.values[variable] if variable in self.values else np.full(self.n_rows, np.nan)

    def get_likelihood_mask(self) -> np.ndarray:
        """Return a mask [variable, row] of the CPDs that contribute a term to the likelihood of each row."""
        mask = self.codes >= 0
        for variable, log_likelihoods in self.log_likelihoods.items():
            mask[variable] |= log_likelihoods.any(axis=1)
        mask[list(self.likelihood_functions)] = True
        mask[self.intervened] = False
        return mask if self.is_intervened is None else mask & ~self.is_intervened

    def compute_unknown_level_penalty(self, variable: int) -> np.ndarray | float:
        """Return the log-likelihood penalty of an unknown number relative to its nearest ordered state.

        The penalty is Gaussian, with a standard deviation of one state.
        """
        return (
            np.nan_to_num((self.positions[variable] - self.codes[variable]) ** 2 / 2)
            if variable in self.positions
            else 0.0
        )


def encode_case(network: NetworkParts, evidence: object, do: object, likelihoods: object = None) -> Evidence:
    """Encode one row from mappings of nodes to observed values, interventions and likelihoods."""
    encoded = Evidence.create_empty(network, 1)
    evidence = validate_mapping("evidence", evidence)
    do = validate_mapping("do", do)
    likelihoods = validate_mapping("likelihoods", likelihoods)
    for node in evidence.keys() & do.keys():
        raise ValueError(f"{node!r} is in both evidence and do. A node cannot be both observed and intervened on.")
    for node, value in evidence.items():
        _set_scalar(network, encoded, node, value)
    _set_interventions(network, encoded, do)
    for node, likelihood in likelihoods.items():
        variable = network.numbering.get_index(node)
        if encoded.codes[variable, 0] >= 0 or variable in encoded.values:
            raise ValueError(f"{node!r} is in evidence or do, so it cannot also be in likelihoods.")
        if network.states[node]:
            encoded.log_likelihoods[variable] = _encode_state_likelihoods(network, node, likelihood)
        elif callable(likelihood):
            encoded.likelihood_functions[variable] = likelihood
        else:
            raise ValueError(f"{node!r} is continuous, so its likelihood must be a function of an array of values.")
    return encoded


def encode_rows(
    network: NetworkParts, rows: pd.DataFrame, excluded: Iterable[Hashable] = (), do: object = None
) -> Evidence:
    """Encode `rows` as evidence. A node without a column is missing, and a column without a node is ignored.

    The `excluded` columns are not evidence. Nor are the descendants of `do`, which were observed without the
    intervention.
    """
    if not isinstance(rows, pd.DataFrame) or not rows.empty:
        check_table(rows)
    encoded = Evidence.create_empty(network, len(rows))
    do = validate_mapping("do", do)
    skipped = set(do)
    if do:
        for node in network.numbering.order:
            if not skipped.isdisjoint(network.parents[node]):
                skipped.add(node)
    skipped.update(excluded)
    _check_column_names(network, rows.columns.tolist(), skipped)
    for node, cells in rows.items():
        column = network.schema.get(node)
        if column and column.kind != "ignored" and node not in skipped:
            encoded.set_observed(network, network.numbering.index[node], column.encode(cells))
    _set_interventions(network, encoded, do)
    return encoded


def validate_mapping(parameter: str, argument: object) -> dict[Hashable, Any]:
    """Return the mapping `argument` as a dict; None gives an empty one. `parameter` names it in the error."""
    if argument is None:
        return {}
    if not isinstance(argument, dict | pd.Series | Mapping):
        raise ValueError(f"{parameter} must map nodes to values, such as {{'rain': 'yes'}}, not {argument!r}.")
    return dict(argument.items())


def _set_interventions(network: NetworkParts, encoded: Evidence, do: dict[Hashable, Any]) -> None:
    for node, value in do.items():
        codes = network.schema[node].missing_codes if node in network.schema else ()
        is_missing_marker = isinstance(value, str | int | float) and (value in codes or not str(value).strip())
        if pd.isna(value) is True or is_missing_marker:
            raise ValueError(f"do needs a value for {node!r}, not {value!r}.")
        _set_scalar(network, encoded, node, value)
        encoded.intervened.append(network.numbering.index[node])


def _set_scalar(network: NetworkParts, encoded: Evidence, node: Hashable, value: Any) -> None:
    variable = network.numbering.get_index(node)
    column = network.schema[node]
    if not isinstance(value, Hashable):
        raise ValueError(f"The value of {node!r} must be a single state or number, not {value!r}.")
    if pd.isna(value) is True or column.kind == "ignored" or value in column.missing_codes:
        return
    if value in column.states:
        encoded.codes[variable] = column.states.index(value)
    elif column.kind == "continuous" and isinstance(value, int | float) and np.isfinite(float(value)):
        # Fast path: building a Series would take longer than the query.
        encoded.set_observed(network, variable, np.full(encoded.n_rows, float(value)))
    else:
        encoded.set_observed(network, variable, column.encode(pd.Series([value], dtype=object)).repeat(encoded.n_rows))


def _encode_state_likelihoods(network: NetworkParts, node: Hashable, likelihood: object) -> np.ndarray:
    """Validate a mapping of states to likelihoods, and return its logarithms with shape [1, state]."""
    states = network.states[node]
    by_state = validate_mapping(f"The likelihood of {node!r}", likelihood)
    if set(by_state) != set(states):
        raise ValueError(
            f"The likelihood of {node!r} needs a number for each of {format_items(states)}, "
            f"not {format_items(by_state)}."
        )
    numbers = pd.to_numeric(np.array([by_state[state] for state in states], object), errors="coerce").astype(float)
    if not (np.isfinite(numbers).all() and numbers.min() >= 0 < numbers.max()):
        raise ValueError(f"The likelihoods of {node!r} must be finite, non-negative and not all zero: {by_state}.")
    return compute_logs(numbers)[None]


def _check_column_names(network: NetworkParts, columns: list[Hashable], skipped: set[Hashable]) -> None:
    """Reject a column that resembles an absent node, which would otherwise be marginalized silently."""
    extra_columns = [column for column in columns if column not in network.schema]
    if not extra_columns:
        return
    if len(extra_columns) == len(columns):
        raise create_unknown_name_error("node", columns[0], network.nodes)
    covered_nodes = skipped.union(columns)
    for node, definition in network.schema.items():
        if node in covered_nodes or definition.kind == "ignored" or not isinstance(node, str | Real):
            continue
        for column in extra_columns:
            if _are_similar_names(str(node), str(column)):
                raise ValueError(
                    f"Unknown node {column!r}. Did you mean {node!r}? `rows` has no column {node!r}. "
                    f"Rename {column!r}, or drop it if it is another variable."
                )


def _are_similar_names(first: str, second: str) -> bool:
    """Whether the names differ only by case, punctuation, added words or a typo.

    >>> [_are_similar_names("glucose", name) for name in ("Glucose ", "glucose_mg", "glucoseMg", "glukose", "dose")]
    [True, True, True, True, False]
    >>> _are_similar_names("height", "weight"), _are_similar_names("sensor10", "sensor1"), _are_similar_names("x", "x1")
    (False, False, False)
    """
    words = [
        re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold()) for name in (first, second)
    ]
    shorter, longer = sorted(map(set, words), key=len)
    first, second = map("".join, words)
    # Names that differ in their digits or only in their last character belong to a numbered or lettered family.
    are_siblings = re.findall(r"\d+", first) != re.findall(r"\d+", second) or first[:-1] == second[:-1]
    is_typo = (
        not are_siblings and min(len(first), len(second)) > 4 and SequenceMatcher(None, first, second).ratio() > 0.85
    )
    return bool(shorter) and (shorter <= longer or first == second or is_typo)
