"""Validation of an effect query, and its conversion from names and values to arrays."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, get_args

import numpy as np

from hbnlib.causal.aipw import Estimand, Study
from hbnlib.causal.covariates import Covariate, Weights
from hbnlib.data.changes import DataChange
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.schema import Order, downcast_integer
from hbnlib.graphs.knowledge import as_names
from hbnlib.statistics.robust_variance import SamplingUnits
from hbnlib.utils.validation import check_choice, format_items

GRID_QUANTILES = 0.025, 0.975  # beyond these, few rows support the dose-response curve
GRID_SIZE = 25
MIN_INFLUENTIAL_Z_SCORE = 5
POSITIVE_LABELS = {"yes", "true"}  # such a state is the second of two, whatever its position in the column


@dataclass(frozen=True)
class EffectQuery:
    """A validated effect query, with its defaults resolved and its columns encoded."""

    table: EncodedTable
    by: Hashable  # the column that defines the subgroups, or None
    treatment: Hashable
    outcome: Hashable
    values: tuple[Any, Any]
    state: Hashable | None  # of the outcome; None for its mean
    study: Study
    grid: tuple[float, ...]  # for the dose-response curve
    notes: tuple[str, ...]
    influence_notes: tuple[str, ...]  # on rows with extreme outcomes; `Effect.sentence` includes them
    data_changes: tuple[DataChange, ...]  # those that affect estimates, in any column of the table


def build_effect_query(
    table: EncodedTable,
    treatment: Hashable,
    outcome: Hashable,
    values: Sequence[Any] | None,
    state: Hashable | None,
    estimand: Estimand = "ate",
    by: Hashable = None,
) -> EffectQuery:
    """Validate the arguments of `hb.effect` against `table`, and select defaults for `values` and `state`."""
    check_choice("estimand", estimand, get_args(Estimand.__value__))
    roles = {"treatment": treatment, "outcome": outcome} | ({} if by is None else {"column of by": by})
    for role, name in roles.items():
        check_choice("column", name, list(table.schema))
        if name not in table.index:
            raise ValueError(f"Column {name!r} cannot be the {role}: it is {table.notes[name]}.")
    if by in (treatment, outcome):
        raise ValueError(f"by must differ from the treatment and the outcome; got {by!r}.")
    if by is not None and not table.states[table.index[by]]:
        raise ValueError(f"by must be a discrete column, and {by!r} is continuous. Bin it with hb.discretize.")
    treatment_column = Covariate.from_table(table, treatment)
    weights = Weights.from_table(table)
    notes: list[str] = []
    outcome_values, state = _encode_outcome(table, outcome, state, notes)
    if np.isnan(outcome_values[treatment_column.observed]).all():
        raise ValueError(f"No row has both {treatment!r} and {outcome!r}.")
    states = table.states[table.index[treatment]]
    if estimand != "ate" and not states:
        raise ValueError(f"estimand={estimand!r} requires a discrete treatment, and {treatment!r} is continuous.")
    grid: tuple[float, ...] = ()

    def compute_quantiles(levels: Sequence[float], rows: np.ndarray = treatment_column.observed) -> list[Any]:
        return np.quantile(
            treatment_column.values[rows], levels, weights=weights.total[rows], method="inverted_cdf"
        ).tolist()

    if values is None:
        quartiles = compute_quantiles([0.25, 0.75])
        description = "quartiles"
        if states and (len(states) == 2 or not treatment_column.variable.ordered or quartiles[0] == quartiles[1]):
            values = _select_default_states(states)
            description = "two states" if len(states) == 2 else "first and last states"
        elif quartiles[0] == quartiles[1]:
            values = sorted(
                [
                    quartiles[0],
                    *compute_quantiles([0.5], treatment_column.observed & (treatment_column.values != quartiles[0])),
                ]
            )
            description = "most frequent value and the median of the others"
        else:
            values = [states[k] for k in quartiles] if states else quartiles
        notes.append(
            f"No values were given, so it compares the {description} of {treatment!r}: "
            f"{format_items(round_values(values))}."
        )
    values = _validate_values(values, treatment, states)
    if not states:
        start, stop = compute_quantiles(GRID_QUANTILES)
        grid = tuple(np.linspace(start, stop, GRID_SIZE).tolist())
        minimum = np.nanmin(treatment_column.values)
        maximum = np.nanmax(treatment_column.values)
        if out_of_range := [value for value in values if not minimum <= value <= maximum]:
            notes.append(
                f"{treatment!r} ranges from {minimum:g} to {maximum:g}, "
                f"so {format_items(out_of_range)} is an extrapolation."
            )
    first, second = (states.index(value) if states else float(value) for value in values)
    design = table.design
    if design and design.note:
        notes.append(design.note)
    study = Study(
        treatment_column,
        outcome_values,
        (first, second),
        weights,
        SamplingUnits.from_table(table),
        is_cluster_detected=bool(design and design.is_detected),
        is_binary=bool(np.isin(outcome_values[~np.isnan(outcome_values)], (0, 1)).all()),
        estimand=estimand,
    )
    influence_notes = _describe_influential_rows(table, outcome, study) if state is None else ()
    changes = tuple(change for change in table.changes if change.affects_estimates)
    return EffectQuery(
        table, by, treatment, outcome, values, state, study, grid, tuple(notes), influence_notes, changes
    )


def round_values(values: Sequence[Any]) -> Sequence[Any]:
    """Round two values of a treatment for display, keeping four significant digits of each and of their difference.

    >>> round_values([1_700_000_001.0, 1_700_000_013.3456]), round_values([0.001, 1000.25])
    ([1700000001, 1700000013.35], [0.001, 1000])
    """
    if not all(isinstance(value, float) for value in values):
        return values
    difference = abs(values[1] - values[0])
    scales = (min(abs(value) or difference, difference) for value in values)
    decimals = (3 - math.floor(math.log10(scale)) for scale in scales)
    return [downcast_integer(round(value, digits)) for value, digits in zip(values, decimals, strict=True)]


def _describe_influential_rows(table: EncodedTable, outcome: Hashable, study: Study) -> tuple[str, ...]:
    """A note if a few rows with extreme outcomes account for most of the variance, and so of the estimate's error."""
    observed = np.flatnonzero(~np.isnan(study.outcome))
    weights = study.weights.take(observed)
    squares = (study.outcome[observed] - weights.mean(study.outcome[observed])) ** 2
    is_extreme = squares > MIN_INFLUENTIAL_Z_SCORE**2 * weights.mean(squares)
    if not is_extreme.any() or (proportion := weights.mean(squares * is_extreme) / weights.mean(squares)) < 0.5:
        return ()
    return (
        f"Influential rows, which account for {proportion:.0%} of the variance of {outcome!r}: "
        f"{format_items(table.get_labels(observed[is_extreme]))}. The estimate uses them as given.",
    )


def _validate_values(values: Any, treatment: Hashable, states: tuple[Hashable, ...]) -> tuple[Any, Any]:
    pair = as_names(values)
    if len(pair) != 2 or isinstance(values, set | frozenset) or pair[0] == pair[1]:
        raise ValueError(f"values must be two different values of {treatment!r}, reference first; got {values!r}.")
    for value in pair:
        if states:
            check_choice(f"state of {treatment!r}:", value, states)
        elif not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ValueError(f"{treatment!r} is continuous, so values must be finite numbers, not {values!r}.")
    return pair[0], pair[1]


def _encode_outcome(
    table: EncodedTable, name: Hashable, state: Hashable | None, notes: list[str]
) -> tuple[np.ndarray, Hashable | None]:
    """Return the numeric outcome, and the state that it indicates or None. Appends to `notes`."""
    encoded = Covariate.from_table(table, name).values
    states = table.states[table.index[name]]
    if not states:
        if state is not None:
            raise ValueError(f"{name!r} is continuous, and has no state {state!r}. The effect is on its mean.")
        return encoded, None
    if state is None and table.schema[name].order is Order.NUMERIC:
        return np.array([*states, np.nan], float)[encoded], None
    if state is None:
        state = _select_default_states(states)[1]
        if len(states) > 2:
            notes.append(f"No state was given, so the effect is on the probability of the last, {state!r}.")
    check_choice(f"state of {name!r}:", state, states)
    return np.where(encoded < 0, np.nan, encoded == states.index(state)), state


def _select_default_states(states: tuple[Hashable, ...]) -> tuple[Hashable, Hashable]:
    """Return the default reference state and comparison state."""
    is_reversed = len(states) == 2 and str(states[0]).casefold() in POSITIVE_LABELS
    return (states[1], states[0]) if is_reversed else (states[0], states[-1])
