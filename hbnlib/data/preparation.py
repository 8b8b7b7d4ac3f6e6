"""From a user's table and data options to the encoded table that every public function works on.

Two changes reach estimates: a row of totals is excluded, and a sentinel value that cannot plausibly be real is
missing. Outliers and duplicates are marked here, and only a graph search applies the marks.
"""

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hbnlib.data.changes import ChangeKind, DataChange
from hbnlib.data.encoding import SKIPPED, EncodedTable, check_columns, check_table, encode
from hbnlib.data.identifiers import find_identifiers, has_fraction
from hbnlib.data.interventions import Interventions, split_interventions
from hbnlib.data.quality.duplicate_columns import find_duplicate_columns
from hbnlib.data.quality.duplicate_rows import group_duplicate_rows, has_implausible_counts
from hbnlib.data.quality.outliers import find_outliers, find_total_row
from hbnlib.data.quality.sentinels import SENTINEL_CODES, find_sentinels
from hbnlib.data.resampling import is_usable
from hbnlib.data.sampling_design import build_design
from hbnlib.data.schema import MISSING, IgnoreReason, Kind, Order, downcast_integer, match_values, normalize_label
from hbnlib.data.type_inference import MAX_DISCRETE_VALUES
from hbnlib.data.weights import are_counts
from hbnlib.utils.validation import check_choice, format_items

type TableOrPath = pd.DataFrame | str | os.PathLike[str]
type NaValues = Mapping[Any, Iterable[Hashable] | Hashable] | Iterable[Hashable] | Hashable

MAX_ISOLATED_OUTLIERS = 10  # more in one column are a rare class, in which no single row decides an edge
MIN_CLASS_SIZE = 3  # this many outlying rows are a rare class too, if they are most of the rows of some state


@dataclass(frozen=True)
class DataOptions:
    """The keywords of every public function that reads a table. `hb.learn` documents them."""

    kinds: Mapping[Hashable, Kind] | None = None
    weights: Any = None
    sampling_weights: Any = None
    clean: bool = True
    na_values: NaValues = None
    cluster: Hashable = None  # "auto" detects it
    strata: Hashable = None
    interventions: Interventions = None
    variables: Collection[Hashable] = ()  # the columns that the caller models, which are not detected as identifiers

    @property
    def detects_cluster(self) -> bool:
        return isinstance(self.cluster, str) and self.cluster == "auto"


@dataclass(eq=False)
class AmbiguousSentinelError(ValueError):
    """Some values may be real or sentinel values. `as_missing` and `as_real` are the `na_values` for each case."""

    details: str
    as_missing: dict[Hashable, list[Hashable]]
    as_real: dict[Hashable, list[Hashable]]

    def format_message(self, format_option: Callable[[dict[Hashable, list[Hashable]]], str]) -> str:
        return (
            f"These values may be either real or sentinel values for missing data: {self.details}. "
            f"Pass {format_option(self.as_missing)} to treat them as missing, or {format_option(self.as_real)} to keep "
            "them. The choice can differ between columns."
        )

    def __str__(self) -> str:
        return self.format_message("na_values={}".format)


def prepare_data(
    table: pd.DataFrame,
    options: DataOptions,
    *,
    columns: Iterable[Hashable] | None = None,
    keep_unused: bool = False,
    for_search: bool = False,
    warn: bool = True,
) -> EncodedTable:
    """Encode `table` and record each change. `columns`, `keep_unused` and `warn` are as in `encode`.

    `for_search` also marks duplicate rows and columns, which bias no estimate and matter only to a graph search.
    """
    check_table(table)
    check_choice("value of clean", options.clean, (False, True))
    declared = normalize_na_values(options.na_values, table.columns)
    table, interventions = split_interventions(table, options.interventions, declared)
    kinds = dict(options.kinds or {})
    if isinstance(name := options.interventions, Hashable) and name is not None:
        is_modeled = kinds.pop(name, "ignored") != "ignored" or name in (*options.variables, *(columns or ()))
        if is_modeled or name in (options.cluster, options.strata):
            raise ValueError(f"Column {name!r} holds the interventions, so it cannot be a node, cluster or stratum.")
    design = build_design(table, None if options.detects_cluster else options.cluster, options.strata)
    if design and columns is None:
        kinds |= {name: "ignored" for name in {design.cluster, design.strata} - kinds.keys() if name in table.columns}
    encode_table = partial(
        encode,
        table,
        kinds=kinds,
        weights=options.weights,
        sampling_weights=options.sampling_weights,
        columns=columns,
        keep_unused=keep_unused,
        interventions=interventions,
        warn=False,
    )
    encoded = encode_table(na_values=declared)
    identifiers: list[Hashable] = []
    if options.detects_cluster and (identifiers := find_identifiers(table, _list_candidates(table, encoded, options))):
        design = build_design(table, identifiers[0], options.strata, is_detected=True)
        if columns is None:
            kinds |= {name: "ignored" for name in identifiers if name in table.columns}
            encode_table = partial(encode_table, kinds=kinds)
            encoded = encode_table(na_values=declared)
    changes = []
    if options.clean:
        if sentinels := _detect_sentinels(encoded, kinds):
            encoded = encode_table(na_values=declared | sentinels)
        if (total_row := find_total_row(list(_get_numeric_columns(encoded, _has_gap).values()))) is not None:
            changes.append(DataChange("total_row", None, encoded.get_labels([total_row])))
            encoded = encode_table(na_values=encoded.na_values, rows=np.delete(encoded.rows, total_row))
        encoded = encoded.add_notes(*map(str, changes))
        # Rows of one cluster may be equal, and its design effect accounts for that.
        if for_search and encoded.n_variables > 1 and (design is None or design.cluster is None):
            encoded = _mark_duplicate_rows(encoded, encode_table)
        if not are_counts(encoded.weights):
            encoded = _mark_outliers(encoded)
        if for_search:
            encoded = _mark_duplicate_columns(encoded)
    encoded = _validate_intervened_values(encoded)
    schema = dict(encoded.schema)
    if design:
        notes = dict.fromkeys(identifiers, IgnoreReason.IDENTIFIER.value)
        notes |= {design.strata: "identifies each stratum", design.cluster: "identifies each cluster"}
        for name, note in notes.items():
            if name in schema and schema[name].kind == "ignored":
                schema[name] = replace(schema[name], note=note)
        encoded = encoded.add_notes(design.note) if design.is_detected else encoded
    for change in _list_masked_cells(table, encoded, declared):
        changes.append(change)
        if change.kind == "sentinel":
            note = (
                f"sentinel values count as missing in {len(change.rows):,} of its cells: {format_items(change.values)}"
            )
            schema[change.column] = schema[change.column].add_note(note)
    encoded = replace(encoded, schema=schema, changes=tuple(changes), design=design)
    if warn:
        encoded.warn()
    return encoded


def _list_candidates(table: pd.DataFrame, encoded: EncodedTable, options: DataOptions) -> set[Hashable]:
    """Return the columns and index levels that may identify clusters, given the options and the inferred types."""
    excluded: list[Any] = [None, options.strata, options.weights, options.sampling_weights, *options.variables]
    excluded += [name for name, kind in (options.kinds or {}).items() if kind != "ignored"]
    excluded += [
        name
        for name, column in encoded.schema.items()
        if 0 < len(column.states) <= MAX_DISCRETE_VALUES or column.ignore_reason is IgnoreReason.TIMES
    ]
    excluded += [encoded.names[v] for v, values in encoded.values.items() if has_fraction(values[:64])]
    return {*table.columns, *table.index.names} - {name for name in excluded if pd.api.types.is_hashable(name)}


def normalize_na_values(na_values: NaValues, columns: pd.Index) -> dict[Hashable, tuple[Hashable, ...]]:
    """Return the values that count as missing, for each column that `na_values` applies to."""
    if na_values is None:
        return {}
    by_column: Mapping[Hashable, Any] = (
        na_values if isinstance(na_values, Mapping) else dict.fromkeys(columns, na_values)
    )
    check_columns(by_column, columns)
    normalized = {}
    for name, values in by_column.items():
        items = list(values) if pd.api.types.is_list_like(values) else [values]
        if not all(map(pd.api.types.is_scalar, items)):
            raise ValueError(f"na_values must be a list of values, or map columns to such lists; got {na_values!r}.")
        normalized[name] = tuple(item.item() if isinstance(item, np.number) else item for item in items)
    return normalized


def _validate_intervened_values(table: EncodedTable) -> EncodedTable:
    """Exclude the rows in which a set value is missing, and require unintervened values of every target."""
    if table.is_intervened is None:
        return table
    is_target = table.is_intervened.any(axis=1)
    if (is_excluded := (table.is_intervened & (table.codes == MISSING)).any(axis=0)).any():
        table = table.take(np.flatnonzero(~is_excluded)).add_notes(
            "Rows in which the value that an intervention set is missing are excluded: "
            f"{format_items(table.get_labels(is_excluded))}."
        )
    if names := [table.names[v] for v in np.flatnonzero(is_target & ~is_usable(table))]:
        raise ValueError(
            f"The distribution of {format_items(names)} cannot be estimated: interventions sets it in every row, or in "
            "every row in which it varies. Remove it from interventions, and declare it in hb.Knowledge(roots=...)."
        )
    return table


def _mark_duplicate_rows(table: EncodedTable, encode_table: Callable[..., EncodedTable]) -> EncodedTable:
    """Set `search_groups` if rows are duplicated beyond chance. With frequency weights, only add a note."""
    if are_counts(table.weights):
        note = (
            f"weights= gives frequency weights, here {table.size:,.0f} observations in {table.n_rows:,} rows, but "
            "so many identical observations are implausible. For survey weights, pass sampling_weights=."
        )
        return table.add_notes(note) if has_implausible_counts(table) else table
    if (groups := group_duplicate_rows(table)) is None:
        return table
    search_groups = np.zeros(len(table.row_labels), np.intp)
    search_groups[table.rows] = groups
    # Duplicates make an identifier recur, so it is recognized only among the distinct rows.
    distinct_rows = np.sort(table.rows[np.unique(groups, return_index=True)[1]])
    distinct = encode_table(na_values=table.na_values, rows=distinct_rows)
    ignored = {name: column for name, column in distinct.schema.items() if column.kind == "ignored"}
    table = table.of_variables([v for v, name in enumerate(table.names) if name not in ignored])
    return replace(table, schema=table.schema | ignored, search_groups=search_groups)


def _mark_duplicate_columns(table: EncodedTable) -> EncodedTable:
    """Set `copy_of` in the schema of each column that duplicates another."""
    schema = dict(table.schema)
    for original, *copies in find_duplicate_columns(table.select_search_rows()):
        for name in (table.names[v] for v in copies):
            marked = replace(schema[name], copy_of=table.names[original])
            schema[name] = marked.add_note(f"a duplicate of {marked.copy_of!r}")
    return replace(table, schema=schema)


def _get_numeric_columns(table: EncodedTable, accepts_states: Callable[[Any], object]) -> dict[int, np.ndarray]:
    """Return the continuous variables, and the discrete numeric ones whose states pass `accepts_states`, as floats.

    A value that an intervention set is NaN, because it need not resemble the others.
    """
    columns = dict(table.values)
    for v, (name, states) in enumerate(zip(table.names, table.states, strict=True)):
        if table.schema[name].order is Order.NUMERIC and accepts_states(states):
            columns[v] = np.array([*states, np.nan], float)[table.codes[v]]
    if table.is_intervened is None:
        return columns
    return {v: np.where(table.is_intervened[v], np.nan, column) for v, column in columns.items()}


def _has_gap(states: tuple[float, ...]) -> bool:
    """Whether one step spans half of the range, as it does where one state is a total or an outlier."""
    return bool(2 * np.diff(states).max() > states[-1] - states[0])


def _detect_sentinels(table: EncodedTable, kinds: Mapping[Hashable, Kind]) -> dict[Hashable, tuple[Hashable, ...]]:
    """Return the certain sentinel values of the columns that `na_values` omits, or raise `AmbiguousSentinelError`."""
    certain = {}
    ambiguous = {}
    for v, values in _get_numeric_columns(table, SENTINEL_CODES.intersection).items():
        name = table.names[v]
        if name not in table.na_values and kinds.get(name) != "discrete":
            certain[name], ambiguous[name] = ([*map(downcast_integer, codes)] for codes in find_sentinels(values))
    if names := [name for name in table.schema if ambiguous.get(name)]:
        declared = {name: list(values) for name, values in table.na_values.items()}
        as_missing = declared | {name: sorted(certain[name] + ambiguous[name]) for name in names}  # type: ignore[type-var]
        as_real = declared | {name: certain[name] for name in names}
        details = "; ".join(f"{format_items(ambiguous[name])} in {name!r}" for name in names)
        raise AmbiguousSentinelError(details, as_missing, as_real)
    return {name: tuple(codes) for name, codes in certain.items() if codes}


def _mark_outliers(table: EncodedTable) -> EncodedTable:
    """Return the table with a note on its outliers, and with the isolated ones marked for the search to skip.

    Winsorizing them is not enough: a row at the maximum of two dependent columns can still have a huge residual.
    """
    columns = _get_numeric_columns(table, _has_gap)
    if table.is_intervened is not None:  # the descendants of an extreme set value are extreme too
        columns = {v: np.where(table.is_intervened.any(axis=0), np.nan, column) for v, column in columns.items()}
    outliers = find_outliers(columns)
    if not outliers:
        return table
    is_outlying = np.isin(np.arange(table.n_rows), np.concatenate(list(outliers.values())))
    is_isolated = is_outlying.copy()
    for rows in outliers.values():
        is_isolated[rows] &= len(rows) <= MAX_ISOLATED_OUTLIERS
    for v in set(range(table.n_variables)) - table.values.keys() - outliers.keys():
        shifted_codes = table.codes[v].astype(np.intp) - MISSING
        outlier_counts = np.bincount(shifted_codes, is_outlying)
        is_isolated &= ((outlier_counts < MIN_CLASS_SIZE) | (2 * outlier_counts <= np.bincount(shifted_codes)))[
            shifted_codes
        ]
    marked = table.skip_in_search(is_isolated)
    if is_isolated.any() and is_usable(marked.select_search_rows()).all():
        table = marked
    return table.add_notes(
        f"Influential rows, with outliers in {format_items(table.names[v] for v in sorted(outliers))}: "
        f"{format_items(table.get_labels(is_outlying))}. Estimates use them as given."
    )


def list_search_changes(table: EncodedTable) -> Iterator[DataChange]:
    """Yield the rows that a graph search skips as outliers or duplicates."""
    if table.search_groups is None:
        return
    groups = table.search_groups[table.rows]
    if (is_skipped := groups == SKIPPED).any():
        yield DataChange("outlying_rows", None, table.get_labels(is_skipped))
    if (is_duplicate := pd.Index(groups).duplicated() & ~is_skipped).any():
        yield DataChange("duplicate_rows", None, table.get_labels(is_duplicate))


def _list_masked_cells(
    table: pd.DataFrame, encoded: EncodedTable, declared: Iterable[Hashable]
) -> Iterator[DataChange]:
    """Yield the cells that have a value in `table` and are missing in `encoded`."""
    for v, name in enumerate(encoded.names):
        column = encoded.schema[name]
        if not column.missing_codes and not column.note:
            continue
        cells = table[name].iloc[encoded.rows[encoded.codes[v] == MISSING]].dropna()
        is_code = match_values(cells, column.missing_codes)
        is_blank = np.array([normalize_label(cell) == "" for cell in cells], bool)
        code_kind: ChangeKind = "na_values" if name in declared else "sentinel"
        masks: dict[ChangeKind, np.ndarray] = {code_kind: is_code, "non_numeric": ~is_code & ~is_blank}
        for kind, mask in masks.items():
            if mask.any():
                values = sorted(map(downcast_integer, cells[mask].unique().tolist()), key=repr)
                yield DataChange(kind, name, tuple(cells.index[mask].tolist()), tuple(values))
