"""Encoding a table as arrays, in a canonical variable order that does not depend on the column order."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, get_args

import numpy as np
import pandas as pd

from hbnlib.data.changes import DataChange
from hbnlib.data.limits import MAX_STATES, check_shape
from hbnlib.data.sampling_design import SamplingDesign
from hbnlib.data.schema import MISSING, Column, IgnoreReason, Kind, Schema
from hbnlib.data.time_types import Timeline
from hbnlib.data.type_inference import infer_column_type
from hbnlib.data.weights import are_counts, scale_to_effective_size, validate_weights
from hbnlib.utils.validation import check_choice, create_unknown_name_error, emit_data_warning, format_items

SKIPPED = -1
WEIGHTED_ROW_COST = 4  # the cost of counting a weighted row, relative to an unweighted one


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """The usable columns of a table, sorted by name. A variable is an index into `names`."""

    names: tuple[Hashable, ...]
    states: tuple[tuple[Hashable, ...], ...]  # empty for a continuous variable; the schema may have more
    codes: np.ndarray  # int16 [variable, row], with MISSING; 0 for an observed continuous value
    values: dict[int, np.ndarray]  # the values of each continuous variable, NaN where missing
    weights: np.ndarray | None  # all positive; see `hbnlib.data.weights`
    rows: np.ndarray  # each row's position in the DataFrame
    schema: Schema
    row_notes: tuple[str, ...] = ()  # messages about excluded rows and the interpretation of the weights
    timeline: Timeline | None = None  # of a time series, whose variables include lags
    row_labels: pd.Index = field(default_factory=lambda: pd.Index([]))  # the DataFrame's entire index
    na_values: Mapping[Hashable, tuple[Hashable, ...]] = field(default_factory=dict)  # declared or detected
    changes: tuple[DataChange, ...] = ()
    # A group index for each row of the DataFrame. A graph search uses one row per group, and none of SKIPPED.
    search_groups: np.ndarray | None = None
    design: SamplingDesign | None = None
    # For each target of an intervention, a mask of the DataFrame's rows in which it was set.
    interventions: Mapping[Hashable, np.ndarray] = field(default_factory=dict)

    @cached_property
    def kinds(self) -> dict[Hashable, Kind]:
        """The kind of every column, including ignored ones, in the DataFrame's order."""
        return {name: column.kind for name, column in self.schema.items()}

    @cached_property
    def notes(self) -> dict[Hashable, str]:
        """Why a column is ignored, or what was changed in it."""
        return {name: column.note for name, column in self.schema.items() if column.note}

    @property
    def ordered(self) -> np.ndarray:
        """For each variable, whether its states are ordered: as a category, or as plain numbers."""
        return np.array([self.schema[name].order is not None for name in self.names], bool)

    @property
    def n_variables(self) -> int:
        return len(self.names)

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> float:
        """The number of observations."""
        return float(self.n_rows if self.weights is None else self.weights.sum())

    @cached_property
    def n_states(self) -> np.ndarray:
        """The number of states of each variable; 1 for a continuous one."""
        return np.array([max(1, len(states)) for states in self.states], np.int64)

    @property
    def is_continuous(self) -> np.ndarray:
        return np.isin(np.arange(self.n_variables), list(self.values))

    @cached_property
    def has_missing(self) -> np.ndarray:
        """For each variable, whether any cell is missing."""
        return self.codes.min(axis=1, initial=0) == MISSING

    @cached_property
    def index(self) -> dict[Hashable, int]:
        return {name: variable for variable, name in enumerate(self.names)}

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """Each row's cluster, numbered from 0 without gaps, or None if the rows are independent."""
        if self.design is None or self.design.cluster_codes is None:
            return None
        codes = self.design.cluster_codes[self.rows]
        return pd.factorize(np.where(codes == MISSING, MISSING - np.arange(self.n_rows), codes), sort=True)[0]

    @cached_property
    def strata(self) -> np.ndarray | None:
        """Each row's stratum, numbered from 0 without gaps, or None if the sample is not stratified."""
        if self.design is None or self.design.stratum_codes is None:
            return None
        return pd.factorize(self.design.stratum_codes[self.rows], sort=True)[0]

    @cached_property
    def is_intervened(self) -> np.ndarray | None:
        """A mask [variable, row] of the values that an intervention set, or None if there are none."""
        if not self.interventions:
            return None
        mask = np.zeros(self.codes.shape, bool)
        for name in self.interventions.keys() & self.index.keys():
            mask[self.index[name]] = self.interventions[name][self.rows]
        return mask if mask.any() else None

    def select_observational_rows(self) -> EncodedTable:
        """Return the table of the rows without an intervention."""
        return self if self.is_intervened is None else self.take(np.flatnonzero(~self.is_intervened.any(axis=0)))

    def map_unintervened_tables[Value](self, function: Callable[[EncodedTable], Value]) -> list[Value]:
        """Return, for each variable, `function` of the rows in which it was not set. Equal tables share one call."""
        if self.is_intervened is None:
            return [function(self)] * self.n_variables
        masks = {mask.tobytes(): mask for mask in self.is_intervened}
        results = {key: function(self.take(np.flatnonzero(~mask))) for key, mask in masks.items()}
        return [results[mask.tobytes()] for mask in self.is_intervened]

    def get_labels(self, indices: Sequence[int] | np.ndarray) -> tuple[Hashable, ...]:
        """Return the DataFrame's index labels of the rows at `indices`, in the DataFrame's order."""
        return tuple(self.row_labels[np.sort(self.rows[indices])].tolist())

    def add_notes(self, *notes: str) -> EncodedTable:
        return replace(self, row_notes=(*self.row_notes, *notes))

    def skip_in_search(self, indices: Sequence[int] | np.ndarray) -> EncodedTable:
        """Return a table with the rows at `indices`, which may be a mask, marked as SKIPPED in `search_groups`."""
        groups = np.arange(len(self.row_labels)) if self.search_groups is None else self.search_groups.copy()
        groups[self.rows[indices]] = SKIPPED
        return replace(self, search_groups=groups)

    def select_search_rows(self) -> EncodedTable:
        """Return the table of the rows that a graph search uses, according to `search_groups`."""
        if self.search_groups is None:
            return self
        groups, first_indices = np.unique(self.search_groups[self.rows], return_index=True)
        return replace(self.take(np.sort(first_indices[groups != SKIPPED])), search_groups=None)

    def cells(self, name: Hashable) -> np.ndarray:
        """Return column `name` as its schema encodes it: floats, or codes that index all its declared states."""
        v = self.index[name]
        declared_states = self.schema[name].states
        if v in self.values or self.states[v] == declared_states:
            return self.values.get(v, self.codes[v])
        state_indices = {state: k for k, state in enumerate(declared_states)}
        return np.array([*(state_indices[state] for state in self.states[v]), MISSING], np.int16)[self.codes[v]]

    def to_frame(self) -> pd.DataFrame:
        """Return float and categorical columns, indexed by `rows`. Unused states remain as categories."""
        columns = {
            name: self.values[v] if v in self.values else pd.Categorical.from_codes(self.codes[v], self.states[v])
            for v, name in enumerate(self.names)
        }
        return pd.DataFrame(columns, index=self.rows)

    def narrowed(self) -> EncodedTable:
        """Drop unused states, and ignore the columns that are constant or empty in these rows."""
        schema = dict(self.schema)
        states = list(self.states)
        codes = self.codes
        for v, name in enumerate(self.names):
            if v in self.values:
                values = self.values[v]
                if np.fmin.reduce(values) < np.fmax.reduce(values):
                    continue
                states[v] = tuple(values[~np.isnan(values)][:1].tolist())
            elif not _contains_all_states(codes[v], len(states[v])):
                is_used = np.bincount(codes[v] + 1, minlength=len(states[v]) + 1)[1:] > 0
                codes = codes.copy() if codes is self.codes else codes
                codes[v] = np.append(is_used.cumsum() - 1, MISSING)[codes[v]]
                states[v] = tuple(compress(states[v], is_used))
            if len(states[v]) < 2:
                reason = IgnoreReason.CONSTANT if states[v] else IgnoreReason.EMPTY
                schema[name] = Column(name, "ignored", states[v], ignore_reason=reason, note=reason.value)
        table = replace(self, states=tuple(states), codes=codes, schema=schema)
        names = _sort_usable_names(schema, self.names)
        return table if names == list(self.names) else table.of_variables([self.index[name] for name in names])

    def warn(self) -> None:
        """Emit one `DataWarning` that lists the ignored columns and the changes to the data."""
        lines = []
        for column in self.schema.values():
            if column.note and column.ignore_reason != IgnoreReason.REQUESTED:
                status = " is ignored" if column.kind == "ignored" else ""
                lines.append(f"Column {column.name!r}{status}: {column.note}.")
        emit_data_warning([*lines, *self.row_notes])

    def take(self, rows: np.ndarray) -> EncodedTable:
        """Return the table of the rows at the indices `rows`, which may contain duplicates."""
        return replace(
            self,
            codes=self.codes.take(rows, axis=1),
            values={variable: cells[rows] for variable, cells in self.values.items()},
            weights=None if self.weights is None else self.weights[rows],
            rows=self.rows[rows],
        )

    def of_variables(self, variables: list[int]) -> EncodedTable:
        """Return the table with `variables[i]` as variable i. The schema keeps every column."""
        return replace(
            self,
            names=tuple(self.names[v] for v in variables),
            states=tuple(self.states[v] for v in variables),
            codes=self.codes[variables],
            values={i: self.values[v] for i, v in enumerate(variables) if v in self.values},
        )

    def in_canonical_order(self) -> EncodedTable:
        """Sort the rows by a hash of their values, so that seeded draws do not depend on the input order.

        Equal rows become adjacent. The hash uses ranks, so it is invariant to a change of units.
        """
        return self.take(self._compute_canonical_order())

    def representative(self, n_rows: int) -> EncodedTable:
        """Return an unweighted systematic sample of `n_rows` rows along the canonical order, proportional to weight."""
        rows = self._compute_canonical_order()
        cumulative_weights = np.arange(1, self.n_rows + 1) if self.weights is None else self.weights[rows].cumsum()
        sample_indices = cumulative_weights.searchsorted((np.arange(n_rows) + 0.5) * (cumulative_weights[-1] / n_rows))
        return replace(self.take(rows[sample_indices]), weights=None)

    def collapsed(self) -> EncodedTable:
        """Aggregate duplicate rows into weighted rows, if the table is complete and discrete and counting gets
        faster.
        """
        has_row_attributes = self.design or self.interventions
        if self.values or has_row_attributes or self.has_missing.any() or np.log2(self.n_states).sum() > 62:
            return self
        group_indices, distinct = pd.factorize(np.ravel_multi_index(tuple(self.codes), tuple(self.n_states)), sort=True)
        if len(distinct) * WEIGHTED_ROW_COST > self.n_rows:
            return self
        row_per_group = np.empty(len(distinct), np.intp)
        row_per_group[group_indices] = np.arange(self.n_rows)
        return replace(self.take(row_per_group), weights=np.bincount(group_indices, self.weights).astype(float))

    def _compute_canonical_order(self) -> np.ndarray:
        """Return the permutation that sorts the rows by a hash of their ranks, design, targets and weights."""
        key = np.zeros(self.n_rows, np.uint64)
        columns = [self.values.get(v, codes) for v, codes in enumerate(self.codes)]
        if design := self.design:
            columns += [codes[self.rows] for codes in (design.cluster_codes, design.stratum_codes) if codes is not None]
        if self.is_intervened is not None:
            columns += list(self.is_intervened.view(np.int8))
        for column in columns if self.weights is None else [*columns, self.weights]:
            cells = column if column.dtype.kind == "i" else np.unique(column, return_inverse=True)[1]
            key += (cells + 2).astype(np.uint64)
            key *= np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(29)
        return key.argsort()

    def require_discrete(self, caller: str) -> None:
        """Raise a ValueError if a variable is continuous. `caller` is named in the message."""
        if self.values:
            continuous_names = format_items(self.names[v] for v in self.values)
            raise ValueError(
                f"{caller} requires discrete columns, and these columns are continuous: {continuous_names}. "
                "Bin them with hb.discretize, or declare them 'discrete' in kinds=."
            )


def encode(
    table: pd.DataFrame,
    *,
    kinds: Mapping[Hashable, Kind] | None = None,
    weights: Any = None,
    sampling_weights: Any = None,
    columns: Iterable[Hashable] | None = None,
    rows: np.ndarray | None = None,
    keep_unused: bool = False,
    na_values: Mapping[Hashable, tuple[Hashable, ...]] | None = None,
    interventions: Mapping[Hashable, np.ndarray] | None = None,
    warn: bool = True,
) -> EncodedTable:
    """Infer each column's kind, and encode the table.

    Parameters
    ----------
    kinds
        Overrides the kind of some columns.
    weights, sampling_weights
        As in `hb.learn`.
    columns, rows
        The columns, and the positions of the rows, to encode, if not all.
    keep_unused
        Keep unused categories and constant columns, which a fitted network needs and a search does not.
    na_values
        For some columns, the values that count as missing.
    interventions
        For some columns, a mask of the rows in which an intervention set them.
    warn
        Emit a `DataWarning` that names each ignored or changed column.

    Examples
    --------
    >>> encoded = encode(pd.DataFrame({"wet": ["yes", "no", "yes"], "rain": [True, False, None]}))
    >>> encoded.names, encoded.codes.tolist()
    (('rain', 'wet'), [[1, 0, -1], [1, 0, 1]])
    """
    check_table(table)
    kinds = dict(kinds or {})
    all_columns = table.columns.tolist()
    requested = all_columns if columns is None else list(dict.fromkeys(columns))
    check_columns([*kinds, *([] if columns is None else requested)], table.columns)
    for kind in kinds.values():
        check_choice("kind", kind, get_args(Kind))
    has_sampling_weights = sampling_weights is not None
    if has_sampling_weights:
        if weights is not None:
            raise ValueError("Pass either weights (frequency weights) or sampling_weights, not both.")
        weights = sampling_weights
    if weights is not None and isinstance(weights, Hashable) and not isinstance(weights, tuple | range):
        check_columns([weights], table.columns)
        requested = [name for name in requested if name != weights]
        weights = table[weights]
    rows = np.arange(len(table)) if rows is None else rows
    notes = []
    if weights is not None:
        weights = validate_weights(weights, table)
        rows = rows[weights[rows] > 0]
        weights = weights[rows]
        if has_sampling_weights or not are_counts(weights):
            weights = scale_to_effective_size(weights)
            effective_size = len(rows) if weights is None else weights.sum()
            note = (
                "The weights are not integers, so they are treated as sampling_weights, "
                f"with an effective sample size of {effective_size:,.0f}."
            )
            notes = [] if has_sampling_weights else [note]
    row_labels = table.index
    table = table if len(rows) == len(table) else table.iloc[rows]

    na_values = na_values or {}
    mean_weight = 1.0 if weights is None else float(weights.mean())
    # items() is faster than indexing by name.
    selected_columns = table.items() if requested == all_columns else ((name, table[name]) for name in requested)
    schema = {}
    cells = {}
    for name, column in selected_columns:
        schema[name], cells[name] = infer_column_type(
            column, kinds.get(name), mean_weight=mean_weight, na_values=na_values.get(name, ())
        )
    names = _sort_usable_names(schema, schema)
    values = {v: cells[name] for v, name in enumerate(names) if schema[name].kind == "continuous"}
    codes = np.empty((len(names), len(rows)), np.int16)
    for v, name in enumerate(names):
        if len(schema[name].states) > MAX_STATES:
            raise ValueError(
                f"Column {name!r} has {len(schema[name].states):,} states, and the limit is {MAX_STATES:,}. "
                f"Merge some, or pass kinds={{{name!r}: 'continuous'}} or 'ignored'."
            )
        codes[v] = np.where(np.isnan(values[v]), MISSING, 0) if v in values else cells[name]
    states = tuple(schema[name].states for name in names)
    encoded = EncodedTable(
        tuple(names), states, codes, values, weights, rows, schema, tuple(notes), None, row_labels, na_values
    )
    if interventions:
        encoded = replace(encoded, interventions=interventions)
    if not keep_unused:
        encoded = encoded.narrowed()
    if warn:
        encoded.warn()
    return encoded


def _sort_usable_names(schema: Schema, names: Iterable[Hashable]) -> list[Hashable]:
    """Return the names of the columns that are not ignored, in canonical order."""
    return sorted((name for name in names if schema[name].kind != "ignored"), key=lambda name: (str(name), repr(name)))


def _contains_all_states(codes: np.ndarray, n_states: int) -> bool:
    """Return True if every state occurs in `codes`; False may be a false negative.

    This is a fast path: the byte search stops at each state's first occurrence.
    """
    return n_states < 128 and all(map(codes.astype(np.int8, copy=False).tobytes().__contains__, range(n_states)))


def check_table(table: pd.DataFrame) -> None:
    """Raise a ValueError unless `table` is a non-empty DataFrame within the size limits, with unique column names."""
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"table must be a pandas DataFrame; got {type(table).__name__}.")
    n_rows, n_columns = table.shape
    if table.empty:
        raise ValueError(f"The table is empty: it has {n_rows} rows and {n_columns} columns.")
    check_shape(n_rows, n_columns)
    if not table.columns.is_unique:
        duplicate_names = table.columns[table.columns.duplicated()].unique()
        raise ValueError(f"More than one column is named {format_items(duplicate_names)}.")
    if not isinstance(table.columns, pd.MultiIndex) and table.columns.hasnans:
        raise ValueError(f"Column number {table.columns.isna().argmax() + 1} has no name.")


def check_columns(names: Iterable[Hashable], columns: Collection[Hashable]) -> None:
    """Raise an error for the first of `names` that is not in `columns`."""
    for name in names:
        if name not in columns:
            raise create_unknown_name_error("column", name, list(columns))
