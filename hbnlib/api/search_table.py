"""Preparation of the table for a graph search, with lagged columns if it is a time series."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from hbnlib.data.encoding import EncodedTable, check_table
from hbnlib.data.preparation import DataOptions, list_search_changes, prepare_data
from hbnlib.data.sampling_design import get_column_or_level
from hbnlib.data.time_types import Lags
from hbnlib.methods.base import Method
from hbnlib.scores import Adaptive, resolve_score
from hbnlib.timeseries.detection import add_lags_if_series
from hbnlib.utils.validation import check_integer


def check_lags(lags: object) -> None:
    """Require "auto" or a non-negative integer."""
    if isinstance(lags, str) and lags != "auto":
        raise ValueError(f"lags must be 'auto' or an integer, not {lags!r}.")
    check_integer("lags", 0 if isinstance(lags, str) else lags)


def prepare_search_data(
    table: pd.DataFrame,
    method: Method | None,
    *,
    lags: Lags = "auto",
    time: Hashable = None,
    groups: Hashable | list[Hashable] = None,
    warn: bool = True,
    **options: Any,
) -> EncodedTable:
    """Encode `table` for a search by `method`, and record what the search changes. `options` go to `DataOptions`."""
    check_lags(lags)
    check_table(table)
    if not isinstance(groups, list):
        groups = [] if groups is None else [groups]
    index_names = groups if time is None else [*groups, time]
    for name in index_names:
        get_column_or_level(table, name)  # raises for an unknown name
    index_kinds = {name: "ignored" for name in index_names if name in table.columns}
    options["kinds"] = index_kinds | dict(options.get("kinds") or {})
    data_options = DataOptions(**options)
    is_series_requested = lags != 0 and (bool(index_names) or lags != "auto")
    if data_options.detects_cluster and (is_series_requested or not (method and method.detects_clusters)):
        data_options = replace(data_options, cluster=None)
    if is_series_requested and (data_options.cluster, data_options.strata) != (None, None):
        raise ValueError(
            "cluster= and strata= do not apply to a time series, whose units are given by groups=. "
            "To learn from clustered rows without lags, pass lags=0."
        )
    encoded = prepare_data(table, data_options, for_search=True, warn=False)
    if options.get("interventions") is not None:
        if method and not method.supports_interventions:
            raise ValueError(f"{type(method).__name__} cannot use interventions. Use a score-based method.")
        if is_series_requested:
            raise ValueError("interventions requires independent rows. Omit lags, time and groups, or pass lags=0.")
        lags = 0
    search_changes = tuple(list_search_changes(encoded))
    if lags != 0 and encoded.n_variables and (is_series_requested or (method and method.detects_lags)):
        # Nuisance covariates are continuous, and a discrete table may be searched with a score that rejects those.
        use_covariates = bool(encoded.values) or isinstance(resolve_score(getattr(method, "score", "bic")), Adaptive)
        add_lags = partial(add_lags_if_series, table, encoded, lags, time, groups, use_covariates=use_covariates)
        if encoded.design is None:
            encoded = add_lags(is_series_requested)
        elif encoded.design.is_detected and add_lags(requested=False).timeline:
            # A time index explains the correlation within a run or a batch, and lags model it.
            options["cluster"] = None
            return prepare_search_data(table, method, warn=warn, **options)
    if encoded.timeline:
        search_changes = tuple(change for change in search_changes if change.kind != "duplicate_rows")
    notes = [str(change) for change in search_changes if change.kind == "duplicate_rows"]
    encoded = replace(encoded, changes=encoded.changes + search_changes).add_notes(*notes)
    if warn:
        # The last note describes the lags, which need no warning if the caller requested them.
        row_notes = encoded.row_notes[:-1] if is_series_requested and encoded.timeline else encoded.row_notes
        replace(encoded, row_notes=row_notes).warn()
    return encoded
