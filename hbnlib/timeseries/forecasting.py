"""Monte Carlo forecasts of a time series, and their summary tables."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from hbnlib.api.frames import build_state_index, fill_cells
from hbnlib.api.network import Network, NodeValues
from hbnlib.data.schema import MISSING
from hbnlib.data.time_types import NO_ROW, Lag
from hbnlib.inference.evidence import encode_case, validate_mapping
from hbnlib.timeseries import transition
from hbnlib.timeseries.rows import TimeSeriesRows
from hbnlib.utils.validation import create_unknown_name_error

IMPUTATION_WINDOW = 48  # the preceding rows from which missing recent values are imputed
MAX_BATCH_CELLS = 2**22  # the simulated values that are held at once, unless a single group needs more

type _Samples = dict[Hashable, np.ndarray]  # per column, [future row, draw]: continuous values or state codes


def simulate_forecast(
    network: Network,
    series: TimeSeriesRows,
    columns: list[Hashable],
    last_indices: np.ndarray,
    forecast_index: pd.Index,
    do: NodeValues,
    draws: int,
    rng: np.random.Generator,
) -> Iterator[tuple[_Samples, pd.Index]]:
    """Simulate `draws` paths from each of the rows `last_indices`. Yield batches of groups, each with its index."""
    schema = network.schema
    steps = len(forecast_index) // len(last_indices)
    window = series.lagged_indices[:-1, last_indices][::-1]
    rows = series.rows
    lagged_columns = {node.column for node in network.nodes if isinstance(node, Lag)}
    if absent := [name for name in columns if name in lagged_columns and name not in rows.columns]:
        raise ValueError(
            f"A forecast needs recent values. {create_unknown_name_error('column', absent[0], rows.columns.tolist())}"
        )
    if rows.iloc[window[window != NO_ROW]][list(lagged_columns)].isna().any(axis=None):
        history_indices = np.setdiff1d(
            series.timeline.earlier(IMPUTATION_WINDOW + len(window))[:, last_indices], [NO_ROW]
        )
        rows = network.impute(rows.iloc[history_indices])
        window = np.where(window == NO_ROW, NO_ROW, history_indices.searchsorted(window))
    recent = {}
    for name in columns:
        if name in lagged_columns:
            values = schema[name].encode(rows[name].iloc[window.ravel()])
        else:
            values = np.full(window.size, MISSING)
        missing_value = MISSING if values.dtype.kind == "i" else np.nan
        recent[name] = np.where(window == NO_ROW, missing_value, values.reshape(window.shape))
    interventions = _encode_interventions(network, do, steps)
    covariates = series.compute_covariates(last_indices.repeat(steps), forecast_index.get_level_values(-1))
    batch_size = max(1, MAX_BATCH_CELLS // (draws * (len(columns) * (steps + len(window)) + len(schema))))
    for start in range(0, len(last_indices), batch_size):
        batch_rows = slice(start * steps, (start + batch_size) * steps)
        batch = {name: values[:, start : start + batch_size].repeat(draws, axis=1) for name, values in recent.items()}
        batch_covariates = (
            {name: values[batch_rows][step::steps].repeat(draws) for name, values in covariates.items()}
            for step in range(steps)
        )
        simulated = list(transition.simulate_steps(network, batch, interventions, batch_covariates, rng))
        samples = {name: np.hstack([step[name].reshape(-1, draws) for step in simulated]) for name in columns}
        yield {name: values.reshape(-1, draws) for name, values in samples.items()}, forecast_index[batch_rows]


def _encode_interventions(network: Network, do: NodeValues, steps: int) -> list[dict[Hashable, np.ndarray]]:
    """Return the encoded interventions of each step."""
    interventions: list[dict[Hashable, np.ndarray]] = [{} for _ in range(steps)]
    for name, requested in validate_mapping("do", do).items():
        step_values = list(requested) if isinstance(requested, list | np.ndarray | pd.Series) else [requested] * steps
        if len(step_values) != steps:
            raise ValueError(
                f"do has {len(step_values)} values for {name!r}. Give one, or one for each of {steps} steps."
            )
        for intervention, value in zip(interventions, step_values, strict=True):
            if value is not None or requested is None:
                encode_case(network, None, {name: value})  # validates the name and the value
                if network.schema[name].is_past or network.schema[name].kind == "ignored":
                    raise ValueError(f"do can set only the columns that the network models, and not {name}.")
                intervention[name] = network.schema[name].encode(pd.Series([value], dtype=object))
    return interventions


def tabulate_intervals(network: Network, samples: _Samples, forecast_index: pd.Index, level: float) -> pd.DataFrame:
    """Return the mean and prediction interval of each continuous column, and the state probabilities of the others."""
    columns: dict[tuple[Hashable, Hashable], np.ndarray] = {}
    for name, values in samples.items():
        if network.schema[name].kind == "continuous":
            low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
            columns |= {(name, "mean"): values.mean(axis=1), (name, "low"): low, (name, "high"): high}
        else:
            codes = _round_to_codes(network, name, values)
            columns |= {(name, state): (codes == k).mean(axis=1) for k, state in enumerate(network.states[name])}
    levels = (pd.Index(list(level), dtype=object, tupleize_cols=False) for level in zip(*columns, strict=True))
    return pd.DataFrame(
        np.column_stack(list(columns.values())), forecast_index, pd.MultiIndex.from_arrays(list(levels))
    )


def tabulate_paths(network: Network, samples: _Samples, forecast_index: pd.Index) -> pd.DataFrame:
    """Return the simulated values, with one row per path and step."""
    columns = {
        name: values.T.ravel()
        if network.schema[name].kind == "continuous"
        else pd.Categorical.from_codes(
            _round_to_codes(network, name, values).T.ravel(), build_state_index(network.states[name])
        )
        for name, values in samples.items()
    }
    n_draws = next(iter(samples.values())).shape[1]
    index = pd.concat(dict.fromkeys(range(n_draws), forecast_index.to_series()), names=["path"]).index
    return pd.DataFrame(columns).set_axis(index)


def _round_to_codes(network: Network, name: Hashable, values: np.ndarray) -> np.ndarray:
    """Round `values` to state codes: `do` may have set a number between two ordered states."""
    return np.rint(values).clip(0, len(network.states[name]) - 1).astype(np.intp)


def fill_imputed_values(network: Network, column: pd.Series, indices: np.ndarray, values: pd.Series) -> pd.Series:
    """Return `column` with `values` at `indices`, converted to float if the imputed values require it."""
    if network.schema[column.name].kind == "continuous" and values.dtype.kind == "f" != column.dtype.kind:
        column = pd.Series(network.schema[column.name].encode(column), column.index, name=column.name)
    return fill_cells(column, indices, pd.Index(values.to_numpy()))
