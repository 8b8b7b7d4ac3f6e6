"""Perfect interventions: which variables an experiment set in which rows."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from hbnlib.data.schema import match_values, normalize_label
from hbnlib.utils.validation import create_unknown_name_error, format_items

type Interventions = Hashable | pd.DataFrame


def split_interventions(
    table: pd.DataFrame, interventions: Interventions, na_values: Mapping[Hashable, tuple[Hashable, ...]]
) -> tuple[pd.DataFrame, dict[Hashable, np.ndarray]]:
    """Return `table` without any column of target names, and for each target a mask of the rows that set it."""
    if interventions is None:
        return table, {}
    if isinstance(interventions, pd.DataFrame):
        masks = _convert_mask_frame(interventions, table.index)
    elif not isinstance(interventions, Hashable):
        raise ValueError(
            f"interventions must be a column name or a boolean pandas DataFrame; got {type(interventions).__name__}."
        )
    elif interventions not in table.columns:
        raise create_unknown_name_error("column", interventions, table.columns.tolist())
    else:
        targets = table[interventions].astype(object)
        table = table.drop(columns=[interventions])
        codes, names = pd.factorize(targets.mask(match_values(targets, na_values.get(interventions, ()))))
        masks = {name: codes == code for code, name in enumerate(names) if normalize_label(name) != ""}
    column_by_name = {column: column for column in table.columns}
    # A file's header is read as text, and its cells as numbers.
    column_by_name = {int(str(name)): name for name in column_by_name if str(name).isdecimal()} | column_by_name
    for name in masks:
        if name not in column_by_name:
            error = create_unknown_name_error("intervention target", name, table.columns.tolist())
            raise ValueError(f"{error} A target is the name of a column, and an observational row has no target.")
    return table, {column_by_name[name]: mask for name, mask in masks.items() if mask.any()}


def _convert_mask_frame(frame: pd.DataFrame, index: pd.Index) -> dict[Hashable, np.ndarray]:
    """Validate a boolean DataFrame that must have the table's `index`, and return its columns."""
    if not frame.index.equals(index):
        raise ValueError(
            f"interventions must have the table's index, in the same order. It has {len(frame):,} rows, and the table "
            f"has {len(index):,}."
        )
    if not frame.columns.is_unique:
        raise ValueError("The column names of interventions must be unique.")
    if invalid := [name for name, column in frame.items() if not column.astype(object).isin([False, True]).all()]:
        raise ValueError(f"interventions must contain only True and False, unlike its {format_items(invalid)}.")
    return {name: column.to_numpy(bool) for name, column in frame.items()}


def label_distinct_rows(columns: np.ndarray) -> np.ndarray:
    """Return an integer for each row of `columns` [variable, row], which is equal where the rows are equal."""
    labels = np.zeros(columns.shape[1], np.int64)
    for column in columns[columns.any(axis=1)]:
        labels = pd.factorize(labels * (int(column.max()) + 1) + column, sort=True)[0]
    return labels
