"""Cross-validated predictions of a target column, with the network relearned on each training set."""

from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from hbnlib.api.network import Network
from hbnlib.api.result import Result
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.schema import MISSING
from hbnlib.data.time_types import Lag
from hbnlib.data.weights import are_counts
from hbnlib.timeseries.nuisance import estimate_levels_from_past
from hbnlib.utils.control import Control, Stop

# The sample size for a table with frequency weights. More would not change an error's first three digits.
_MAX_OBSERVATIONS = 200_000


def cross_validate(
    table: EncodedTable,
    target: Hashable,
    learn: Callable[[EncodedTable], Result],
    folds: int,
    seed: int,
    control: Control,
) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """Predict `target` in each row where it is observed, by stratified k-fold cross-validation.

    Returns the out-of-fold predictions, their errors, and the number of searches that reached the time limit.

    The baseline uses only the target's column in the training folds. A time series uses an expanding window: it is
    split into `folds + 1` periods, each period after the first is predicted from the earlier ones, and the baseline
    is the target's previous value. A cluster is never divided among folds, and they are then not stratified.
    """
    table = table.in_canonical_order()
    if are_counts(table.weights) and not table.timeline and table.clusters is None:
        # Expand the counts into rows, so that the observations of one row are divided among the folds.
        table = table.representative(int(min(table.size, max(table.n_rows, _MAX_OBSERVATIONS))))
    has_target = table.codes[table.index[target]] != MISSING
    if table.timeline:
        row_folds = _assign_periods(table.timeline.times[table.rows], folds)
    elif table.clusters is not None:
        cluster_folds = np.random.RandomState(seed).permutation(table.clusters.max() + 1) % folds + 1
        row_folds = cluster_folds[table.clusters]
    else:
        row_folds = _assign_stratified_folds(table.codes[table.index[target]], folds, seed)
    test_folds = sorted(set(row_folds[has_target].tolist()) - {0})
    if not test_folds:
        raise ValueError(f"The target {target!r} has no value after the first of the series' {folds + 1} periods.")
    predict = _predict_states if table.kinds[target] == "discrete" else _predict_means
    test_table = estimate_levels_from_past(table)

    def split_table(fold: int) -> tuple[EncodedTable, EncodedTable]:
        is_training = row_folds < fold if table.timeline else row_folds != fold
        training = table.take(np.flatnonzero(is_training)).narrowed()
        if target not in training.index:
            raise ValueError(f"The target {target!r} varies in too few rows to be cross-validated.")
        return training, test_table.take(np.flatnonzero(has_target & (row_folds == fold)))

    def evaluate_fold(fold: int, training: EncodedTable, test: EncodedTable) -> tuple[pd.DataFrame, bool]:
        result = learn(training)
        predictions = predict(result.network, training, test, target)
        predictions = predictions.assign(fold=fold, weight=_get_weights(test), row=test.rows + 1)
        return predictions, result.stats.stopped == Stop.TIME_LIMIT

    fold_predictions = []
    timeout_count = 0
    tasks = (delayed(evaluate_fold)(fold, *split_table(fold)) for fold in test_folds)
    with control.bar("folds", len(test_folds)) as advance:
        for predictions, timed_out in Parallel(return_as="generator")(tasks):
            fold_predictions.append(predictions)
            timeout_count += timed_out
            advance(1)
    predictions = pd.concat(fold_predictions).set_index("row").sort_index(kind="stable")
    errors = pd.DataFrame(
        [
            _compute_errors(predictions, "predicted", "probability of observed"),
            _compute_errors(predictions, "baseline", "baseline probability"),
        ],
        ["network", "baseline"],
    )
    return predictions.filter(["observed", "predicted", "probability of observed", "fold"]), errors, timeout_count


def _assign_stratified_folds(codes: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Return each row's fold from 1, stratified by the target's `codes`, or 0 where the target is missing."""
    rows = np.random.RandomState(seed).permutation(np.flatnonzero(codes != MISSING))
    if len(rows) < folds:
        raise ValueError(f"The target has {len(rows)} values, too few for {folds} folds.")
    row_folds = np.zeros(len(codes), int)
    row_folds[rows[codes[rows].argsort(kind="stable")]] = np.arange(len(rows)) % folds + 1
    return row_folds


def _assign_periods(times: np.ndarray, folds: int) -> np.ndarray:
    """Return each row's period, from 0 to `folds`. Rows with equal `times` get the same period."""
    unique_times, ranks = np.unique(times, return_inverse=True)
    if len(unique_times) <= folds:
        raise ValueError(
            f"The series has {len(unique_times)} time points with lagged values, too few for {folds} folds."
        )
    return ranks * (folds + 1) // len(unique_times)


def _get_weights(table: EncodedTable) -> np.ndarray:
    return np.ones(table.n_rows) if table.weights is None else table.weights


def _get_previous_values(table: EncodedTable, target: Hashable, default: float) -> np.ndarray:
    """Return `target` at lag 1, or `default` in every row if `table` lacks that lag."""
    lag = Lag(target, 1)
    return table.cells(lag) if lag in table.index else np.full(table.n_rows, default)


def _predict_states(network: Network, training: EncodedTable, test: EncodedTable, target: Hashable) -> pd.DataFrame:
    """Predict a discrete `target`. The baseline is a Markov chain, or without a previous state the marginal."""
    probabilities = network.predict_proba(test.to_frame(), target)
    states = probabilities.columns
    # The last row of `counts`, at index MISSING, has the marginal counts.
    counts = np.full((len(states) + 1, len(states)), 1 / len(states))
    codes = training.cells(target)
    weights = _get_weights(training) * (codes != MISSING)
    previous = _get_previous_values(training, target, MISSING)
    np.add.at(counts[MISSING], codes, weights)
    np.add.at(counts, (previous, codes), weights * (previous != MISSING))
    observed = test.cells(target)
    previous = _get_previous_values(test, target, MISSING)
    return pd.DataFrame(
        {
            "observed": states[observed],
            "predicted": states[probabilities.to_numpy().argmax(axis=1)],
            "probability of observed": probabilities.to_numpy()[np.arange(test.n_rows), observed],
            "baseline": states[np.where(previous == MISSING, counts[MISSING].argmax(), previous)],
            "baseline probability": counts[previous, observed] / counts.sum(axis=1)[previous],
        }
    )


def _predict_means(network: Network, training: EncodedTable, test: EncodedTable, target: Hashable) -> pd.DataFrame:
    """Predict a continuous `target`. The baseline is its previous value where observed, and otherwise its mean."""
    mean = np.ma.average(np.ma.masked_invalid(training.cells(target)), weights=training.weights)
    return pd.DataFrame(
        {
            "observed": test.cells(target),
            "predicted": network.predict(test.to_frame(), target).to_numpy(),
            "baseline": np.nan_to_num(_get_previous_values(test, target, mean), nan=mean),
        }
    )


def _compute_errors(predictions: pd.DataFrame, column: str, probability_column: str) -> dict[str, float]:
    """Compute the weighted errors of the predictions in `column`. Only a discrete target has `probability_column`."""
    weights = predictions.weight
    if probability_column in predictions:
        return {
            "accuracy": np.average(predictions[column] == predictions.observed, weights=weights),
            "log loss": -np.average(np.log(predictions[probability_column]), weights=weights),
        }
    errors = abs(predictions[column] - predictions.observed)
    return {
        "root mean squared error": np.sqrt(np.average(errors**2, weights=weights)),
        "mean absolute error": np.average(errors, weights=weights),
    }
