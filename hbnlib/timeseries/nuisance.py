"""Nuisance covariates: calendar harmonics and unit levels, which are exogenous nodes like the lags.

The search sees each continuous column with its covariates partialled out (Frisch-Waugh-Lovell). The network is fitted
to the original values, with the covariates as additional parents.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtri

from hbnlib.cpds.transforms import find_point_mass
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.schema import Column, Schema
from hbnlib.data.time_types import NO_ROW, Harmonic, Lag, Level, LevelModel, Timeline
from hbnlib.timeseries.cycles import compute_harmonic, select_harmonics
from hbnlib.timeseries.time_index import convert_to_absolute_times
from hbnlib.timeseries.unit_levels import estimate_levels, has_levels
from hbnlib.utils.constants import SIGNIFICANCE_LEVEL

MAX_INDICATOR_COUNT = 4  # the most frequent states of a nominal column that are tested for cycles and levels


def add_covariates(table: EncodedTable, timeline: Timeline) -> tuple[EncodedTable, Timeline]:
    """Return `table` with a variable for each covariate that a column needs, and `timeline` with their description."""
    if (timeline.previous == NO_ROW).all():
        return table, timeline
    order = timeline.in_order(table.rows)
    table = table.take(order[np.isfinite(timeline.times[table.rows[order]])])
    inliers = table.select_search_rows()  # an isolated outlier would shift all the other rows of its group
    levels = _list_levels(inliers, timeline.groups[inliers.rows])
    features = pd.DataFrame(
        {level: _build_feature(level, inliers.cells(level.column)) for level in levels}, inliers.rows
    )
    harmonics = select_harmonics(features, timeline)
    values: dict[Hashable, np.ndarray] = {
        term: compute_harmonic(term, timeline.labels[table.rows], timeline.timing.step)
        for terms in harmonics.values()
        for term in terms
    }
    models, draws = _fit_level_models(features.reindex(table.rows), values, harmonics, timeline)
    covariates: set[tuple[Hashable, Hashable]] = {(model.level.column, model.level) for model in models}
    covariates |= {(level.column, term) for level, terms in harmonics.items() for term in terms}
    values |= draws
    extended = replace(
        table,
        names=(*table.names, *values),
        states=(*table.states, *[()] * len(values)),
        codes=np.pad(table.codes, ((0, len(values)), (0, 0))),
        values=table.values | dict(enumerate(values.values(), table.n_variables)),
        schema=table.schema | {name: Column(name, "continuous") for name in sorted(values, key=str)},
    )
    return extended, replace(timeline, timing=replace(timeline.timing, levels=models), covariates=covariates)


def _list_levels(table: EncodedTable, groups: np.ndarray) -> list[Level]:
    """Return one candidate for each numeric, ordered or binary column, and several for each nominal one."""
    levels = []
    for v, name in enumerate(table.names):
        if table.n_states[v] <= 2 or table.schema[name].order:
            levels.append(Level(name, None, v in table.values and _is_multiplicative(table.values[v], groups)))
        else:
            states = pd.Series(table.cells(name)[table.codes[v] >= 0]).value_counts().index[:-1]
            levels += [Level(name, state) for state in states[:MAX_INDICATOR_COUNT].tolist()]
    return levels


def _is_multiplicative(values: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether several `groups` fit their means far better on the log scale, by the Box-Cox likelihood."""
    if np.nanmin(values) <= 0 or groups[0] == groups[-1]:
        return False
    logs = np.log(values)
    scales = pd.DataFrame({"raw": values, "log": logs * np.exp(np.nanmean(logs))})
    variances = scales.groupby(groups).var().mean()
    return bool(variances["log"] < variances["raw"] * np.exp(-chdtri(1, SIGNIFICANCE_LEVEL) / len(values)))


def _build_feature(level: Level, cells: np.ndarray) -> np.ndarray:
    """Return the numbers whose mean is `level`, from the encoded `cells` of its column. Missing values are NaN."""
    values = np.where(cells < 0, np.nan, cells) if cells.dtype.kind == "i" else cells
    if level.is_factor:
        return np.log(np.where(values > 0, values, np.nan))
    return values if level.state is None else np.where(np.isnan(values), np.nan, values == level.state)


def _fit_level_models(
    features: pd.DataFrame,
    harmonic_values: Mapping[Hashable, np.ndarray],
    harmonics: Mapping[Level, list[Harmonic]],
    timeline: Timeline,
) -> tuple[tuple[LevelModel, ...], dict[Hashable, np.ndarray]]:
    """Return a model of each significant level, and a posterior draw of it for each row of `features`."""
    group_codes, first_indices, group_indices = np.unique(timeline.groups[features.index], True, True)
    by_group = features.groupby(group_indices)
    is_constant = (by_group.max() == by_group.min()).sum() == by_group.count().astype(bool).sum()
    if len(group_codes) < 2 or is_constant.all():
        return (), {}
    # A level excludes the significant effects of columns that are constant within groups, so those remain arcs.
    means = by_group.mean()
    is_related = len(means) * means.corr().loc[is_constant] ** 2 > chdtri(1, SIGNIFICANCE_LEVEL)
    predictors = pd.DataFrame(dict(features.items()) | dict(harmonic_values))
    residuals = features.loc[:, ~is_constant].copy()
    fixed_effects = {}
    for level, values in residuals.items():
        terms = [*harmonics.get(level, []), *is_related.index[is_related[level]]]
        design = _build_design(predictors[terms])
        coefficients = np.linalg.lstsq(design[values.notna()], values.dropna())[0]
        residuals[level] = values - design @ coefficients
        fixed_effects[level] = (tuple(terms), tuple(coefficients))
    scales = residuals.std()
    residuals = (residuals / scales).loc[:, scales > 1e-6 * features.std()[scales.index]]
    if residuals.empty or not has_levels(residuals, timeline):
        return (), {}
    # The levels share a linear trend, so that a growing panel does not revert to its past means.
    times = pd.Series(convert_to_absolute_times(timeline.labels[features.index]), features.index)
    elapsed = times - times.groupby(group_indices).transform("mean")
    drifts = elapsed @ (residuals - residuals.groupby(group_indices).transform("mean")).fillna(0) / (elapsed @ elapsed)
    if timeline.labels.name is None and not timeline.timing.dated:  # row counts restart in each new table
        drifts *= 0
    trends = np.outer(times - times.mean(), drifts)
    levels, draws, variance_ratios = estimate_levels(residuals - trends, timeline)
    keys = timeline.get_keys(features.index[first_indices])
    models = []
    row_draws = {}
    for j in np.flatnonzero((1 + variance_ratios) * len(keys) > chdtri(len(keys), 0.05)):
        level = residuals.columns[j]
        scale = scales[level]
        by_key = tuple(zip(keys, levels[:, j] * scale, strict=True))
        prior_size = len(features) / len(keys) / variance_ratios[j]
        models.append(
            LevelModel(level, by_key, *fixed_effects[level], (drifts[level] * scale, times.mean()), prior_size)
        )
        row_draws[level] = (np.exp if level.is_factor else np.asarray)((draws[group_indices, j] + trends[:, j]) * scale)
    return tuple(models), row_draws


def _build_design(predictors: pd.DataFrame) -> np.ndarray:
    """Return a constant and the `predictors`, with each missing value replaced by its column's mean."""
    return np.column_stack([np.ones(len(predictors)), predictors.fillna(predictors.mean())])


def compute_levels(
    model: LevelModel,
    rows: pd.DataFrame,
    schema: Schema,
    timeline: Timeline,
    indices: np.ndarray,
    future_times: pd.Index | None = None,
) -> np.ndarray:
    """Return the level for each of the rows at `indices`, at its own time or at the corresponding `future_times`.

    The level of a new group is estimated from its rows before that time, and is NaN if there are none.
    """
    columns: dict[Hashable, np.ndarray] = {}
    for term in (model.level, *model.terms):
        if isinstance(term, Harmonic):
            columns[term] = compute_harmonic(term, timeline.labels, timeline.timing.step)
        elif term.column in rows:
            columns[term] = _build_feature(term, schema[term.column].encode(rows[term.column]))
    predictors = pd.DataFrame(columns, range(len(rows)), [model.level, *model.terms], float)
    residuals = predictors.pop(model.level) - _build_design(predictors) @ model.coefficients
    slope, origin = model.trend
    residuals -= slope * (convert_to_absolute_times(timeline.labels) - origin)
    order = timeline.in_order(np.arange(len(rows)))
    totals = pd.DataFrame({"sum": residuals.fillna(0), "size": residuals.notna()}).iloc[order]
    groups = timeline.groups[order]
    totals = totals.groupby(groups).cumsum().groupby(groups).shift(int(future_times is None)).loc[indices]
    estimates = totals["sum"] / (totals["size"].where(totals["size"] > 0) + model.prior_size)
    known_levels = dict(model.levels)
    keys = timeline.get_keys(indices)
    levels = np.array([known_levels.get(key, estimate) for key, estimate in zip(keys, estimates, strict=True)])
    times = timeline.labels[indices] if future_times is None else future_times
    levels += slope * (convert_to_absolute_times(times) - origin)
    return np.exp(levels) if model.level.is_factor else levels


def estimate_levels_from_past(table: EncodedTable) -> EncodedTable:
    """Return `table` with each row's levels estimated from earlier rows only, as the test rows of a validation need."""
    if not (timeline := table.timeline) or not timeline.timing.levels:
        return table
    rows = table.to_frame().reindex(range(len(timeline.times)))
    levels = {
        table.index[model.level]: compute_levels(model._replace(levels=()), rows, table.schema, timeline, table.rows)
        for model in timeline.timing.levels
    }
    return replace(table, values=table.values | levels)


def find_covariate_arcs(table: EncodedTable) -> np.ndarray:
    """Return the adjacency matrix of the arcs from each covariate to its columns and to their lags."""
    assert table.timeline
    arcs = np.zeros((table.n_variables, table.n_variables), bool)
    columns = np.array([table.index.get(name.column if isinstance(name, Lag) else name, -1) for name in table.names])
    for column, covariate in table.timeline.covariates:
        if {column, covariate} <= table.index.keys():
            arcs[table.index[covariate]] |= columns == table.index[column]
    return arcs


def partial_out_covariates(table: EncodedTable) -> EncodedTable:
    """Return `table` with the continuous columns and their lags regressed on their covariates.

    If several columns are monotone, such as cumulative meter readings, the time is one of their covariates, because
    their ranks are equal whether or not they are related. A column with a point mass is left as it is, like a discrete
    one, because its ties would become a function of the covariates.
    """
    if not table.timeline:
        return table
    arcs = find_covariate_arcs(table)
    monotone_columns = [table.names[v] for v in table.values if _is_monotone(table, v)]
    factors = {v for v, name in enumerate(table.names) if isinstance(name, Level) and name.is_factor}
    residuals = {}
    for v, values in table.values.items():
        is_observed = table.codes[v] >= 0
        parents = np.flatnonzero(arcs[:, v]).tolist()
        if parents and find_point_mass(*np.unique(values[is_observed], return_counts=True)) is not None:
            parents = []
        covariates = [np.log(table.values[u]) if u in factors else table.values[u] for u in parents]
        if not factors.isdisjoint(parents):
            values = np.log(values)
        name = table.names[v]
        if len(monotone_columns) > 1 and (name.column if isinstance(name, Lag) else name) in monotone_columns:
            covariates.append(table.timeline.times[table.rows] / table.timeline.timing.step)
        if covariates:
            design = np.column_stack(covariates)
            design -= design[is_observed].mean(axis=0)
            residual = values - design @ np.linalg.lstsq(design[is_observed], values[is_observed])[0]
            if np.nanstd(residual) > 1e-6 * np.nanstd(values):  # otherwise it is rounding error, as for the hour of day
                residuals[v] = residual
    return replace(table, values=table.values | residuals) if residuals else table


def _is_monotone(table: EncodedTable, v: int) -> bool:
    """Return whether the increments of variable `v` since its first lag vary, and have one sign."""
    lagged = table.values.get(table.index.get(Lag(table.names[v], 1), -1), np.nan)
    increments = table.values[v] - lagged
    low = np.fmin.reduce(increments)
    high = np.fmax.reduce(increments)
    return bool(low * high >= 0 and not np.isclose(low, high, atol=0))
