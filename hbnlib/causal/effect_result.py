"""`Effect`, the result of `hb.effect`."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hbnlib.causal.aipw import AdjustedEffect
from hbnlib.causal.balance import tabulate_balance
from hbnlib.causal.covariates import Estimate
from hbnlib.causal.effect_query import EffectQuery, round_values
from hbnlib.causal.orientations import Orientation
from hbnlib.causal.proportions import compute_ratio
from hbnlib.causal.sensitivity import LOG_RISK_PER_SD, compute_e_value, compute_robustness_value
from hbnlib.utils.validation import format_items

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_OVERLAP = 0.95  # the tails of any strong confounder lack overlap, and a few such rows barely affect the estimate


@dataclass(frozen=True)
class OrientationEffect:
    """The effect under one orientation. `adjusted_estimate` is None if the graph implies a zero effect."""

    orientation: Orientation
    adjustment: list[Hashable]
    adjusted_estimate: AdjustedEffect | None
    interval: tuple[float, float]
    incomplete: frozenset[Hashable] = frozenset()  # adjusted for only in the rows that have them
    min_p_value: float = 0.0  # from the graphs of resamples

    @property
    def difference(self) -> Estimate | None:
        return self.adjusted_estimate.difference if self.adjusted_estimate else None

    @property
    def estimate(self) -> float:
        return self.adjusted_estimate.difference.value if self.adjusted_estimate else 0.0


class Effect:
    """An average treatment effect: the outcome's mean under the second treatment value minus that under the first.

    The attributes of a single estimate are None if there are `alternatives`.

    Attributes
    ----------
    treatment, outcome, values, state, estimand, level
        The query, with defaults resolved. With a `state`, the mean is the probability of that state.
    estimate : float or None
        The effect, in the outcome's units.
    interval : tuple
        Its confidence interval. Where there are alternatives, it spans all of theirs.
    standard_error : float or None
        The standard error, conditional on the graph.
    p_value : float or None
        Two-sided, for the hypothesis of no effect. It is below `1 - level` if `interval` excludes 0.
    risk_ratio, odds_ratio : float or None
        For a `state` or an outcome of 0 and 1: the ratios of the two adjusted probabilities and of their odds. Their
        `risk_ratio_interval` and `odds_ratio_interval` are conditional on the graph.
    subgroups : DataFrame or None
        For each state of `by`: the `estimate`, `standard_error`, `low`, `high`, `p_value` and `rows`. The column
        `interaction_p_value` repeats one test of the hypothesis that all subgroups have the same effect.
    adjustment : list or None
        The columns that were adjusted for.
    unadjusted : float
        The difference without adjustment, with its own `unadjusted_interval`.
    alternatives : DataFrame
        Empty, unless the effect depends on uncertain orientations. Then each row has the arcs that it `assumes`, and
        their `estimate`, `low`, `high` and `adjustment`.
    curve : DataFrame or None
        The outcome's `mean`, from `low` to `high`, and its `unadjusted` mean, at both values of a discrete treatment
        or along a continuous one: the dose-response curve. It is None too where the graph allows no effect.
    overlap : float or None
        The proportion of the target population in which both values have a non-negligible propensity (positivity).
    has_overlap : Series
        On the table's index: False for the rows of the target population that lack overlap, under any alternative.
    propensities : Series or None
        On the table's index: the probability of a discrete treatment's second value, or NaN in an unused row.
    robustness_value, e_value : float or None
        The strength that an unmeasured confounder needs to explain the estimate away: as a partial R² with both the
        treatment and the outcome, and as a risk ratio with both.
    data_changes : tuple of DataChange
        The changes to the table that affect the estimate: excluded rows, and cells that count as missing in the
        treatment, the outcome or an adjusted column.
    notes : list of str
        Assumptions and caveats of the estimate.
    """

    estimate: float | None = None
    adjustment: list[Hashable] | None = None
    standard_error: float | None = None
    p_value: float | None = None
    risk_ratio: float | None = None
    risk_ratio_interval: tuple[float, float] | None = None
    odds_ratio: float | None = None
    odds_ratio_interval: tuple[float, float] | None = None
    propensities: pd.Series | None = None
    overlap: float | None = None
    robustness_value: float | None = None
    e_value: float | None = None
    curve: pd.DataFrame | None = None

    def __init__(
        self,
        query: EffectQuery,
        effects: Sequence[OrientationEffect],
        unadjusted: AdjustedEffect,
        level: float,
        graph_notes: list[str],
        subgroups: pd.DataFrame | None,
    ) -> None:
        self._query = query
        self.treatment = query.treatment
        self.outcome = query.outcome
        self.values = query.values
        self.state = query.state
        self.estimand = query.study.estimand
        self.level = level
        self.subgroups = subgroups
        self.has_overlap = pd.Series(True, query.table.row_labels, name="has_overlap")
        for effect in effects:
            if effect.adjusted_estimate:
                self.has_overlap.iloc[query.table.rows[~effect.adjusted_estimate.row_diagnostics.has_overlap]] = False
        self._inverse_weights: np.ndarray | None = None
        self.unadjusted = unadjusted.difference.value
        self.unadjusted_interval = unadjusted.difference.compute_interval(level)
        rows = [
            (list(effect.orientation.assumed_arcs), effect.estimate, *effect.interval, effect.adjustment)
            for effect in effects
        ]
        self.alternatives = pd.DataFrame(rows, columns=["assumes", "estimate", "low", "high", "adjustment"])
        self.interval = float(self.alternatives.low.min()), float(self.alternatives.high.max())
        if len(effects) == 1:
            (effect,) = effects
            self.alternatives = self.alternatives[:0]
            self.estimate = effect.estimate
            self.adjustment = effect.adjustment
            self.standard_error = 0.0
            if adjusted := effect.adjusted_estimate:
                self.standard_error = adjusted.difference.standard_error
                self.p_value = max(adjusted.difference.compute_p_value(), effect.min_p_value)
                if query.study.is_binary:
                    risks = adjusted.difference, adjusted.means[0], adjusted.means[1]
                    self.risk_ratio, self.risk_ratio_interval = compute_ratio(*risks, level=level)
                    self.odds_ratio, self.odds_ratio_interval = compute_ratio(*risks, level=level, use_odds=True)
                if not query.grid:
                    self.propensities = pd.Series(np.nan, query.table.row_labels, name="propensity")
                    self.propensities.iloc[query.table.rows] = adjusted.row_diagnostics.propensity.to_numpy()
                    self._inverse_weights = adjusted.row_diagnostics.inverse_weight.to_numpy()
                self.overlap = adjusted.overlap
                self.robustness_value = compute_robustness_value(adjusted.difference, adjusted.residual_dof)
                self.e_value = compute_e_value(_compute_log_risk_ratio(query, adjusted))
                self.curve = _tabulate_curve(query, adjusted, unadjusted, level)
        used_columns = {None, self.treatment, self.outcome}.union(*(effect.adjustment for effect in effects))
        self.data_changes = tuple(change for change in query.data_changes if change.column in used_columns)
        self.notes = [*query.notes, *query.influence_notes, *graph_notes, *_generate_row_notes(query, effects)]
        if subgroups is not None and not np.isnan(p_value := subgroups.interaction_p_value.iloc[0]):
            self.notes.append(f"The test of equal effects in the subgroups of {query.by!r} gives p = {p_value:.2g}.")
        if self.e_value and not self.interval[0] <= 0 <= self.interval[1]:
            self.notes.append(
                f"To explain the effect away, an unmeasured confounder would have to account for "
                f"{self.robustness_value:.0%} of the remaining variance of both {self.treatment!r} and "
                f"{self.outcome!r}, or have a risk ratio of about {self.e_value:.1f} with both (the E-value)."
            )

    @property
    def sentence(self) -> str:
        """The finding in words: estimate, interval, adjustment, unadjusted value, data changes and influential rows."""
        unadjusted = f"The unadjusted difference is {self._format_number(self.unadjusted)}."
        return " ".join([self._summarize(), unadjusted, *map(str, self.data_changes), *self._query.influence_notes])

    @cached_property
    def balance(self) -> pd.DataFrame | None:
        """The standardized mean difference of each adjusted column, `unadjusted` and `adjusted` by propensity weights.

        It is None for a continuous treatment. A discrete column has a row for each state, or for the second of two.
        """
        if self._inverse_weights is None:
            return None
        return tabulate_balance(self._query.table, self.adjustment or [], self._query.study, self._inverse_weights)

    def plot_balance(self, ax: Axes | None = None) -> Axes:
        """Draw `balance` on `ax` as a Love plot, with the 40 covariates that are least balanced after weighting."""
        from hbnlib.plots import effects

        if self.balance is None or self.balance.empty:
            raise ValueError("plot_balance requires a single estimate, a discrete treatment and an adjusted column.")
        return effects.plot_balance(self.balance, ax)

    def describe_alternatives(self) -> Iterator[str]:
        """Internal. A sentence for each row of `alternatives`."""
        for assumes, estimate, low, high, adjustment in self.alternatives.itertuples(index=False):
            assumption = " and ".join(f"{parent} acts on {child}" for parent, child in assumes)
            if low == high == 0:
                yield f"If {assumption}, there is no effect. That follows from the assumption, and is not an estimate."
            else:
                yield f"If {assumption}, the estimate is {self._describe_estimate(estimate, (low, high), adjustment)}."

    def _summarize(self) -> str:
        first, second = round_values(self.values)
        change = f"Setting {self.treatment} to {second} instead of {first} changes {self._outcome_label}"
        if self.estimand == "att":
            change += f" among the rows with {self.treatment} = {second}"
        elif self.estimand == "overlap":
            change += " in the overlap population"
        if self.estimate is None:
            smallest, largest = map(self._format_number, self.alternatives["estimate"].agg(["min", "max"]))
            return (
                f"There is no single estimate. {change} by an amount that depends on edge directions: the "
                f"{len(self.alternatives)} estimates range from {smallest} to {largest} (combined "
                f"{self._describe_interval(self.interval)})."
            )
        if self.curve is None:
            return f"According to this graph, {self.treatment} has no effect on {self.outcome}."
        return f"{change} by {self._describe_estimate(self.estimate, self.interval, self.adjustment)}."

    def _describe_estimate(self, estimate: float, interval: Sequence[float], adjustment: list[Hashable] | None) -> str:
        condition = f"adjusted for {', '.join(map(str, adjustment))}" if adjustment else "with no adjustment"
        return f"{self._format_number(estimate)} ({self._describe_interval(interval)}), {condition}"

    def _describe_interval(self, interval: Sequence[float]) -> str:
        return f"{100 * self.level:g}% confidence interval {' to '.join(map(self._format_number, interval))}"

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw on `ax` the dose-response curve, or else each estimate and its interval beside the unadjusted one."""
        from hbnlib.plots import effects

        interval_label = f"{100 * self.level:g}% CI"
        if self._query.grid and self.curve is not None:
            return effects.plot_dose_response(self.curve, self._outcome_label, interval_label, ax)
        records = [("unadjusted", self.unadjusted, *self.unadjusted_interval)]
        if self.estimate is not None:
            records.append(("adjusted", self.estimate, *self.interval))
        if self.subgroups is not None:
            for state, estimate, low, high in self.subgroups[["estimate", "low", "high"]].itertuples():
                records.append((f"{self._query.by} = {state}", estimate, low, high))
        for assumes, estimate, low, high, _ in self.alternatives.itertuples(index=False):
            records.append(("if " + ", ".join(f"{parent} → {child}" for parent, child in assumes), estimate, low, high))
        return effects.plot_intervals(records, f"difference in {self._outcome_label} ({interval_label})", ax)

    @property
    def _outcome_label(self) -> str:
        if self.state is None:
            return f"the mean of {self.outcome}"
        return f"the probability that {self.outcome} is {self.state}"

    def _format_number(self, value: float) -> str:
        """Format `value` to the precision of the second significant digit of the interval's half-width."""
        half_width = np.ptp(self.interval) / 2 or np.ptp(self.unadjusted_interval) / 2 or 1
        decimals = int(np.clip(1 - np.floor(np.log10(half_width)), 0, 15))
        return f"{value:z,.{decimals}f}"

    def _list_other_notes(self) -> list[str]:
        """Return the notes that `sentence` does not include."""
        return [note for note in self.notes if note not in self._query.influence_notes]

    def __repr__(self) -> str:
        notes = (f"- {note}" for note in self._list_other_notes())
        return "\n".join([self.sentence, *self.describe_alternatives(), *notes])

    def _repr_html_(self) -> str:
        from hbnlib import plots

        notes = "".join(f"<li>{escape(note)}</li>" for note in self._list_other_notes())
        # The CSS classes stop MathJax from typesetting a name that contains dollar signs.
        template = '<div class="tex2jax_ignore mathjax_ignore"><p><b>{}</b></p>{}<ul>{}</ul></div>'
        return template.format(escape(self.sentence), plots.html(self.plot()), notes)


def _tabulate_curve(
    query: EffectQuery, adjusted: AdjustedEffect, unadjusted: AdjustedEffect, level: float
) -> pd.DataFrame:
    """Tabulate the adjusted and unadjusted means on the grid, or at the two values of a discrete treatment."""
    selection = slice(2, None) if query.grid else slice(2)
    pairs = zip(adjusted.means[selection], unadjusted.means[selection], strict=True)
    records = [(mean.value, *mean.compute_interval(level), unadjusted_mean.value) for mean, unadjusted_mean in pairs]
    index: Any = pd.Index(query.grid or query.values, name=query.treatment, tupleize_cols=False)
    curve = pd.DataFrame(records, index, ["mean", "low", "high", "unadjusted"])
    return curve if query.state is None else curve.clip(0, 1)


def _compute_log_risk_ratio(query: EffectQuery, adjusted: AdjustedEffect) -> float:
    """Return the log risk ratio, approximated from the standardized difference for a numeric outcome."""
    if query.study.is_binary:
        risks = np.clip([mean.value for mean in adjusted.means[:2]], 0.5 / adjusted.outcome_count, 1)
        return float(np.log(risks[1] / risks[0]))
    observed = ~np.isnan(query.study.outcome)
    weights = query.study.weights.take(observed)
    outcome = query.study.outcome[observed]
    sd = float(np.sqrt(weights.mean((outcome - weights.mean(outcome)) ** 2)))
    return LOG_RISK_PER_SD * adjusted.difference.value / sd


def _generate_row_notes(query: EffectQuery, effects: Sequence[OrientationEffect]) -> Iterator[str]:
    """Yield notes on missing values and overlap, for the worst case among `effects`."""
    estimates = [effect.adjusted_estimate for effect in effects if effect.adjusted_estimate]
    if not estimates:
        return
    row_count = query.study.weights.frequencies.sum()
    scope = "Under some alternative, " if len(effects) > 1 else ""
    smallest_sample = min(estimates, key=lambda adjusted: adjusted.outcome_count)
    overlap = min(adjusted.overlap for adjusted in estimates)
    if smallest_sample.outcome_count < row_count:
        yield (
            f"{scope}{row_count - smallest_sample.outcome_count:,.0f} of {row_count:,.0f} rows lack {query.outcome!r}, "
            f"{query.treatment!r} or a column that is adjusted for. Similar rows are reweighted to represent them. "
            "This assumes that no unmeasured variable determines which values are missing."
        )
    if incomplete := [name for effect in effects for name in effect.adjustment if name in effect.incomplete]:
        names = format_items(dict.fromkeys(incomplete))
        yield f"These weak confounders are adjusted for only in the rows that have them: {names}."
    if overlap < MIN_OVERLAP:
        rows = {"ate": "rows", "att": "treated rows", "overlap": "overlap population's rows"}[query.study.estimand]
        advice = "Consider excluding them"
        if query.study.estimand == "ate" and not query.grid:
            advice += ", or estimand='att' or 'overlap'"
        other_cause = ", or to be complete" if smallest_sample.outcome_count < row_count else ""
        yield (
            f"Poor overlap: {scope.lower()}{1 - overlap:.0%} of the {rows} are very unlikely to have one of the "
            f"two values of {query.treatment!r}{other_cause}. "
            "For them the estimate is an extrapolation, and its interval may be too narrow. "
            f"table[~effect.has_overlap] selects them. {advice}."
        )
