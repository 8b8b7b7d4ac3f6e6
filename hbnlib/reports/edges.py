"""The edge table of a report: the orientation, bootstrap support and effect size of each edge."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from hbnlib.api.confidence import Confidence
from hbnlib.api.lagged_arcs import add_lag_column
from hbnlib.api.network import Network
from hbnlib.api.result import Result
from hbnlib.causal.covariates import Covariate
from hbnlib.causal.derived_columns import find_determinants
from hbnlib.cpds.discretizers import Bins, Normals
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.time_types import Lag
from hbnlib.graphs.knowledge import Arc
from hbnlib.inference.dispatch import compute_joint_posterior
from hbnlib.inference.evidence import encode_rows
from hbnlib.inference.hybrid.posteriors import BATCH_ACCURACY
from hbnlib.reports.formatting import format_names, format_percentage, format_signed, plain, quote_name

MIN_RELIABLE_PRESENCE = 0.9  # the bootstrap frequency from which 90% of the edges are true, in notebook 11

_NO_SUPPORT = np.nan, np.nan  # presence and direction in a report without resamples
_TYPICAL_QUANTILES = 0.1, 0.9  # of an ordered source, so that no outlier or rare state determines the size
_N_GRID_POINTS = 21
_WEIGHTED_SAMPLE_SIZE = 10_000  # rows sampled from a weighted table, enough for its quantiles
_MIN_MONOTONIC_RATIO = 0.75  # a curve counts as monotonic if its endpoints differ by this proportion of its range
_SLOPE_TOLERANCE = 0.25  # a slope is reported only if it predicts the change within this relative error
_MAX_INDICATOR_STD = 0.5  # the largest standard deviation of a state's indicator


@dataclass(frozen=True)
class EdgeSize:
    """The change in an edge's target between two values of its source."""

    change: float  # in the target's units, or in the probability of one of its states
    label: str  # for the figure
    sentence: str
    strength: float  # the change in the target's standard deviations, by which edges are ranked


def compute_edge_sizes(network: Network, table: EncodedTable) -> dict[Arc, EdgeSize]:
    """Compute the effect size of each arc of a `network` learned from `table`. A lagged arc's source is a `Lag`."""
    sample = table if table.weights is None else table.representative(_WEIGHTED_SAMPLE_SIZE)
    rows = sample.to_frame().reset_index(drop=True)
    for name in compress(table.names, table.ordered):
        rows[name] = rows[name].cat.as_ordered()
    sizes = {}
    for arc in network.summary().itertuples():
        source = Lag(arc.source, arc.lag) if table.timeline and arc.lag else arc.source
        other_parents = [parent for parent in network.parents[arc.target] if parent != source]
        parent_columns = {name: Covariate.from_table(table, name) for name in network.parents[arc.target]}
        if determinants := find_determinants(source, parent_columns):
            reason = f"{quote_name(source)} cannot vary with {format_names(determinants, None)} held fixed"
            size = EdgeSize(np.nan, "", f"No effect size is given: {reason}.", 0.0)
        else:
            size = _compute_edge_size(network, rows[source], rows[arc.target], arc.slope, other_parents)
        # An edge between duplicate columns is uninformative, so it ranks last.
        is_duplicate = table.schema[source].copy_of == arc.target or table.schema[arc.target].copy_of == source
        sizes[source, arc.target] = replace(size, strength=0.0) if is_duplicate else size
    return sizes


def _compute_edge_size(
    network: Network, source: pd.Series, target: pd.Series, slope: float, other_parents: Sequence[Hashable]
) -> EdgeSize:
    """Compute an arc's effect size from its `Network.curve`. `source` and `target` are numeric or categorical."""
    is_numeric_source = not isinstance(source.dtype, pd.CategoricalDtype)
    is_numeric_target = not isinstance(target.dtype, pd.CategoricalDtype)
    is_ordered_source = is_numeric_source or len(source.cat.categories) == 2 or source.cat.ordered
    source_name = quote_name(source.name)
    target_name = quote_name(target.name)

    curve = network.curve(source.name, target.name)
    if is_numeric_source:
        curve = _evaluate_at_typical_values(curve, source, network)
    else:
        curve = curve.reindex(_find_typical_states(source))
    response = curve["mean"] if is_numeric_target else curve.iloc[:, _select_state(curve)]
    # With correlated parents, holding the others fixed can extrapolate beyond the target's observed range.
    is_in_range = response.between(target.min(), target.max()) if is_numeric_target else response.between(0, 1)
    response = response[is_in_range]
    if len(response) < 2:
        sentence = (
            f"No effect size is given: the fitted curve of {target_name} is outside that column's range at typical "
            f"values of {source_name}."
        )
        return EdgeSize(np.nan, "", sentence, 0.0)

    endpoint_difference = abs(response.iloc[-1] - response.iloc[0])
    is_monotonic = is_ordered_source and endpoint_difference >= _MIN_MONOTONIC_RATIO * np.ptp(response)
    indices = [0, len(response) - 1] if is_monotonic else [response.argmin(), response.argmax()]
    start, end = response.index[indices]
    before, after = response.iloc[indices]
    change = after - before
    strength = round(abs(change) / (target.std() if is_numeric_target else _MAX_INDICATOR_STD), 6)

    if is_numeric_target:
        subject = f"{target_name} averages"
        target_values = [plain(value, 2, like=change) for value in (before, after)]
        amount = format_signed(change)
    else:
        subject = f"the probability that {target_name} is {quote_name(response.name)} is"
        target_values = [format_percentage(before), format_percentage(after)]
        amount = f"{format_signed(round(100 * change, 1))} points"
    source_values = [
        plain(value, 2, like=end - start) if is_numeric_source else quote_name(value) for value in (start, end)
    ]
    condition = f"with {format_names(other_parents, None)} held fixed, " if other_parents else ""
    sentence = (
        f"{condition}{subject} {target_values[0]} where {source_name} is {source_values[0]}, "
        f"and {target_values[1]} where it is {source_values[1]}."
    )
    sentence = sentence[0].upper() + sentence[1:]

    if not is_monotonic:
        if is_ordered_source:
            sentence += " The relation both increases and decreases, and these are its extremes."
        return EdgeSize(change, f"up to {amount.lstrip('+')}", sentence, strength)
    if is_numeric_source and is_numeric_target and abs(slope * (end - start) - change) < _SLOPE_TOLERANCE * abs(change):
        per_unit = f"{format_signed(slope)} per unit"
        return EdgeSize(change, per_unit, f"{sentence} The average slope is {per_unit}.", strength)
    # A sign implies only the second of two numeric states, so the label names any other state.
    label = f"{amount} if {end}" if isinstance(end, str) else amount
    if not is_numeric_target and (isinstance(response.name, str) or curve.shape[1] > 2):
        label = f"{response.name}: {label}"
    return EdgeSize(change, label, sentence, strength)


def _evaluate_at_typical_values(curve: pd.DataFrame, source: pd.Series, network: Network) -> pd.DataFrame:
    """Evaluate `curve` over the typical range of `source`, or at the means of its bins or mixture components."""
    discretizer = network.readings.get(source.name)
    if isinstance(discretizer, Normals):
        # Where components overlap, a value at one component's mean may belong to another component.
        at_means = pd.DataFrame({source.name: discretizer.means})
        evidence = encode_rows(network, at_means)
        scope = [network.numbering.index[source.name]]
        curve = compute_joint_posterior(network, evidence, scope, BATCH_ACCURACY)[0] @ curve
    if isinstance(discretizer, Bins | Normals):
        return curve.set_axis(discretizer.state_means).sort_index()
    typical = source[source.between(*_find_typical_range(source))]
    values = typical.quantile(np.linspace(0, 1, _N_GRID_POINTS), interpolation="nearest").to_numpy()
    values = np.unique(values.clip(curve.index[0], curve.index[-1]))
    if len(values) < 2:
        return curve
    return pd.DataFrame({name: np.interp(values, curve.index, curve[name]) for name in curve}, index=values)


def _find_typical_range(values: pd.Series) -> list[float]:
    """Return the `_TYPICAL_QUANTILES` of `values`; if they are equal, that value and the median of the others."""
    low, high = values.quantile(_TYPICAL_QUANTILES, interpolation="nearest")
    if low == high:
        high = values[values != low].quantile(0.5, interpolation="nearest")
    return sorted([low, high])


def _find_typical_states(source: pd.Series) -> pd.Index:
    """Return at least two states: those in the typical range, or if unordered the most frequent, covering 90%."""
    states = source.cat.categories
    codes = source.dropna().cat.codes
    proportions = codes.value_counts(normalize=True).sort_index().sort_values(ascending=False, kind="stable")
    if source.cat.ordered:
        low, high = _find_typical_range(codes)
        indices = proportions.index[(proportions.index >= low) & (proportions.index <= high)]
    else:
        indices = proportions.index[: max(2, (proportions.cumsum() < _TYPICAL_QUANTILES[1]).sum() + 1)]
    return states[indices.sort_values()]


def _select_state(probabilities: pd.DataFrame) -> int:
    """Return the index of the state to report: the second of two, or else the one whose probability varies most."""
    return -1 if probabilities.shape[1] == 2 else int(np.ptp(probabilities.to_numpy(), axis=0).argmax())


def build_edge_table(result: Result, confidence: Confidence | None, sizes: Mapping[Arc, EdgeSize]) -> pd.DataFrame:
    """Build `Report.edges`: a row for each arc of `sizes`, by decreasing bootstrap frequency and then strength."""
    reasons = {(source, target): reason for source, target, reason, _ in result.edges.itertuples(index=False)}
    arcs = sorted(sizes, key=lambda arc: (-sizes[arc].strength, *map(str, arc)))
    cpdag = result.cpdag
    rows = []
    for source, target in arcs:
        support = confidence.get_support(source, target) if confidence else _NO_SUPPORT
        rows.append((source, target, not cpdag.has_edge(target, source), *support))
    edges = pd.DataFrame(rows, columns=["source", "target", "directed", "presence", "direction"])
    edges["reliable"] = edges.presence.astype("Float64") >= MIN_RELIABLE_PRESENCE
    edges["directed_by"] = [reasons.get(arc, "time") for arc in arcs]
    edges["if_confounded"] = result.classify_arcs(arcs)
    summary = result.network.summary()
    edges = (add_lag_column(edges) if "lag" in summary else edges).merge(summary, how="left")
    edges["change"] = [sizes[arc].change for arc in arcs]
    edges["meaning"] = [sizes[arc].sentence for arc in arcs]
    return edges.sort_values("presence", ascending=False, kind="stable", ignore_index=True)
