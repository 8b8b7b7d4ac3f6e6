"""The transition model of a dynamic Bayesian network: lag chains, unrolling and simulation."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.data.schema import MISSING
from hbnlib.data.time_types import Lag, is_past
from hbnlib.fitting.regressions import ModelSelector
from hbnlib.inference import dispatch, imputation
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.network_parts import NetworkParts

N_EXTRA_LAGS = 2  # the number of consecutive missing values that a lag chain can bridge


@dataclass(frozen=True)
class Lead:
    """A column one step later."""

    column: Hashable


def add_lag_chains(names: Sequence[Hashable], arcs: np.ndarray) -> np.ndarray:
    """Return the arcs into the current step, plus a Markov chain through each column's used lags, oldest first.

    The chain is the distribution of the lags. It affects inference only where a lag is missing.
    """
    arcs = arcs & ~is_past(names)
    newer: dict[Hashable, int] = {}
    used = [(name.steps, v, name.column) for v, name in enumerate(names) if isinstance(name, Lag) and arcs[v].any()]
    for _, v, column in sorted(used, key=lambda lag: lag[:2]):
        if column in newer:
            arcs[v, newer[column]] = True
        newer[column] = v
    return arcs


def extend_lag_chains(network: NetworkParts, table: EncodedTable) -> NetworkParts:
    """Extend each lag chain by `N_EXTRA_LAGS` steps, so that a missing lag is inferred from earlier values."""
    schema = dict(network.schema)
    parents = dict(network.parents)
    models = dict(network.models)
    for oldest in network.nodes:
        if isinstance(oldest, Lag) and not parents[oldest] and oldest not in network.readings:
            pair = [Lag(oldest.column, 1), oldest.column]
            if not set(pair) <= table.index.keys():
                continue
            observed = (table.codes[[table.index[name] for name in pair]] >= 0).all(axis=0)
            if not observed.any():
                continue
            previous_values, current_values = (table.cells(name)[observed] for name in pair)
            marginal = models[oldest]
            transition_model = ModelSelector().fit([schema[oldest]] * 2, current_values, [previous_values], None)
            for _ in range(N_EXTRA_LAGS):
                older = Lag(oldest.column, oldest.steps + 1)
                parents[oldest] = (older,)
                models[oldest] = transition_model
                schema[older] = replace(schema[oldest], name=older)
                oldest = older
            parents[oldest] = ()
            models[oldest] = marginal
    return replace(network, schema=schema, parents=parents, models=models)


def unroll_next_step(network: NetworkParts) -> NetworkParts:
    """Unroll `network`, which has no discretized lag, by one step that is evidence on the current one."""

    def shift_forward(node: Hashable) -> Hashable:
        if not isinstance(node, Lag):
            return Lead(node)
        return node.column if node.steps == 1 else Lag(node.column, node.steps - 1)

    schema = dict(network.schema)
    parents = dict(network.parents)
    models = dict(network.models)
    for node, column in network.schema.items():
        if not isinstance(node, Lag):
            schema[Lead(node)] = replace(column, name=Lead(node))
            models[Lead(node)] = models[node]
            parents[Lead(node)] = tuple(map(shift_forward, parents[node]))
            for old, new in zip(parents[node], parents[Lead(node)], strict=True):
                if isinstance(new, Lag) and new not in schema:  # an intermediate lag reuses the next older lag's CPD
                    schema[new] = replace(schema[old], name=new)
                    parents[new] = parents[old]
                    models[new] = models[old]
    discretizers = network.readings | {Lead(node): discretizer for node, discretizer in network.readings.items()}
    return NetworkParts(schema, parents, models, discretizers)


def simulate_steps(
    network: NetworkParts,
    recent: Mapping[Hashable, np.ndarray],
    interventions: Sequence[Mapping[Hashable, np.ndarray]],
    covariates: Iterable[Mapping[Hashable, np.ndarray]],
    rng: np.random.Generator,
) -> Iterator[dict[Hashable, np.ndarray]]:
    """Yield for each future step a draw of every column on each path: continuous values or state codes.

    `recent` maps each column to its values [step, path] in time order. `interventions` and `covariates` have
    one mapping per step.
    """
    index = network.numbering.index
    history = {name: list(values) for name, values in recent.items()}
    n_paths = next(iter(recent.values())).shape[1]
    for intervention, step_covariates in zip(interventions, covariates, strict=True):
        evidence = Evidence.create_empty(network, n_paths)
        simulated = [name for name in recent if name not in intervention]
        for node in network.nodes:
            if isinstance(node, Lag) and node.column in history:
                evidence.set_observed(network, index[node], history[node.column][-node.steps])
        step = {name: value.repeat(n_paths) for name, value in intervention.items()}
        continuous = [name for name in simulated if network.schema[name].kind == "continuous"]
        step |= {name: np.full(n_paths, np.nan if name in continuous else MISSING) for name in simulated}
        for name, values in (*step.items(), *step_covariates.items()):
            evidence.set_observed(network, index[name], values)
        evidence.intervened += [index[name] for name in intervention]
        evidence = dispatch.assign_most_probable_states(network, evidence, evidence.intervened)
        missing = imputation.find_missing_cells(evidence, [index[name] for name in simulated])
        samples = imputation.impute_cells(network, evidence, missing, 1, int(rng.integers(2**31)), None)
        step |= {name: samples[index[name]][:, 0] for name in simulated}
        for name, values in step.items():
            history[name] = [*history[name][1:], values]
        yield step
