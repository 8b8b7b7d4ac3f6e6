"""The sampling units of the training rows, and the design effects that follow from them.

Clusters, strata, sampling weights and autocorrelation all reach the standard errors through `SamplingUnits`.
Autocorrelated rows without a time index, such as a sensor log, are clustered in long consecutive blocks.

References
----------
Bester, Conley and Hansen (2011), Inference with dependent data using cluster covariance estimators, Journal of
Econometrics 165.
Korn and Graubard (1998), Confidence intervals for proportions with small expected number of positive counts estimated
from survey data, Survey Methodology 24.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from hbnlib.cpds.cpt import CPT
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.weights import are_counts
from hbnlib.fitting.training_data import TrainingData
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.statistics.autocorrelation import has_autocorrelation
from hbnlib.statistics.robust_variance import SamplingUnits, compute_deviations

_MAX_TESTED_ROWS = 1000  # enough to detect autocorrelation
_BLOCK_COUNT = 20  # fewer blocks give a noisier variance, and shorter ones miss long-range dependence


def assign_sampling_units(training: TrainingData, table: EncodedTable, detects_autocorrelation: bool) -> None:
    """Set `training.units` from the design of `table`, its row order or its sampling weights."""
    if design := table.design:
        names = {"cluster": design.cluster, "strata": design.strata}
        description = " and ".join(f"{option}={name!r}" for option, name in names.items() if name is not None)
        for node in training.parents.keys() & table.index:
            training.add_note(node, f"uncertainty estimated with {description}")
    training.is_serial = detects_autocorrelation and not design and _is_autocorrelated(table)
    if training.is_serial:
        blocks = table.rows.argsort().argsort() * _BLOCK_COUNT // table.n_rows
        training.units = SamplingUnits.from_rows(np.ones(table.n_rows), blocks)
    elif design or not (table.weights is None or are_counts(table.weights)):
        training.units = SamplingUnits.from_table(table)


def _is_autocorrelated(table: EncodedTable) -> bool:
    """Test the rows in the user's order, without consecutive duplicates, which represent counts."""
    # With a time index, lagged parents model the autocorrelation. Rows sorted by experiment only resemble a series.
    if not table.values or table.timeline or table.interventions:
        return False
    tested_rows = table.rows.argsort()[:_MAX_TESTED_ROWS]
    differences = np.diff(np.nan_to_num([values[tested_rows] for values in table.values.values()]), prepend=np.inf)
    return has_autocorrelation(table.take(tested_rows[np.flatnonzero(differences.any(axis=0))]))


def estimate_selection_design_effects(network: NetworkParts, training: TrainingData) -> dict[int, float]:
    """Return the largest design effect of a linear slope, or of the mean, in each family with a continuous member.

    It scales the penalty of model selection, which would otherwise fit nonlinear terms to the drift of a series.
    """
    assert training.units
    evidence = training.build_evidence(network)
    design_effects = {}
    for variable, family in enumerate(network.numbering.families):
        rows = np.flatnonzero(evidence.get_complete_mask(family))
        if len(rows) and not all(network.numbering.n_states[member] for member in family):
            child, parents = evidence.get_family(network, variable, rows)
            columns = np.array([child, *parents], float)
            columns -= columns.mean(axis=1, keepdims=True)
            columns /= abs(columns).max(axis=1, keepdims=True) + 1e-300
            residuals = columns[0] - np.linalg.lstsq(columns[1:].T, columns[0])[0] @ columns[1:]
            scores = residuals * (columns[1:] if parents else residuals[None])
            variances = (compute_deviations(scores, training.units.take(rows)) ** 2).sum(axis=1)
            design_effects[variable] = float((variances / ((scores**2).sum(axis=1) + 1e-300)).max(initial=1))
    return design_effects


def discount_cpt_counts(network: NetworkParts, training: TrainingData) -> NetworkParts:
    """Discount the counts of each parent configuration to their effective sample size, for the CPTs' intervals.

    Sampling weights alone need no discount, because they sum to the effective sample size.
    """
    units = training.units
    if not units or not (units.is_clustered or units.strata is not None):
        return network
    evidence = training.build_evidence(network)
    weights = np.ones(training.n_rows) if training.weights is None else training.weights
    models = dict(network.models)
    for node, family in zip(network.numbering.order, network.numbering.families, strict=True):
        if not isinstance(cpt := models[node], CPT) or cpt.counts is None or cpt.n_states == 1:
            continue
        complete = np.flatnonzero(evidence.get_complete_mask(family))
        cells = np.ravel_multi_index(evidence.codes[family][:, complete], cpt.table.shape)
        configurations, states = np.divmod(cells, cpt.n_states)
        design_effects = np.ones((*cpt.table.shape[:-1], 1))
        for configuration, indices in pd.Series(states).groupby(configurations).indices.items():
            rows = complete[indices]
            design_effects.flat[configuration] = _estimate_proportions_design_effect(
                states[indices], weights[rows], units.take(rows)
            )
        observed_counts = cpt.counts - (0 if cpt.imputed is None else cpt.imputed)
        models[node] = replace(cpt, imputed=cpt.counts - observed_counts / design_effects)
    return replace(network, models=models)


def _estimate_proportions_design_effect(states: np.ndarray, weights: np.ndarray, units: SamplingUnits) -> float:
    """Return the pooled design effect of the states' proportions, with Korn and Graubard's factor for few units."""
    indicators = states == np.unique(states)[:, None]
    proportions = indicators @ weights / weights.sum()
    variance = (compute_deviations((indicators - proportions[:, None]) * weights, units) ** 2).sum()
    ratio = variance / max(weights.sum() * (1 - proportions @ proportions), 1e-9)
    return max(ratio, 1) * units.compute_t_factor(weights) ** 2
