"""Fitting a network in which every node has a CPT with a Dirichlet prior."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from hbnlib.cpds.base import NodeModel
from hbnlib.cpds.cpt import CPT
from hbnlib.data.schema import MISSING
from hbnlib.fitting.em import EMOptions, FamilyCounts
from hbnlib.fitting.training_data import TrainingData
from hbnlib.inference.limits import MAX_INFERENCE_CELLS, TooLargeError
from hbnlib.inference.network_parts import NetworkParts, Numbering
from hbnlib.papers.heckerman import compute_cheeseman_stutz, learn_parameters

type ByNode = dict[Hashable, np.ndarray]


def fit_cpts(
    training: TrainingData, prior: ByNode | None, options: EMOptions, max_cells: int | None = None
) -> NetworkParts:
    """Estimate all CPTs, by EM if values are missing.

    If EM needs more than `max_cells` cells for a row, each CPT is estimated from its family's complete rows. If
    `max_cells` is None, exceeding the default limit raises `TooLargeError` instead.
    """
    network = training.build_network({})
    numbering = network.numbering
    evidence = training.build_evidence(network)
    codes = evidence.codes
    data = FamilyCounts(numbering, codes, training.weights, max_cells or MAX_INFERENCE_CELLS, evidence.is_intervened)
    pseudocounts = numbering.flatten_tables(prior) if prior else np.zeros(len(data.counts))
    try:
        tables, counts, record = learn_parameters(data, pseudocounts, options)
    except TooLargeError as error:
        if max_cells is None:
            raise TooLargeError(f"EM cannot marginalize the missing values of a row. {error.problem}") from None
        data.incomplete = None
        tables, counts, record = learn_parameters(data, pseudocounts, options)
        for node, family in zip(numbering.order, numbering.families, strict=True):
            if codes[family].min() == MISSING:
                training.add_note(node, "counted on the rows that show its whole family, as EM would take too long")
    score = compute_cheeseman_stutz(data.layout, pseudocounts, counts, tables, record.log_likelihood) if prior else None
    cpts = _build_cpts(numbering, tables, pseudocounts, counts, (counts - data.counts).clip(0))
    return replace(training.build_network(cpts), record=replace(record, score=score))


def update_cpts(network: NetworkParts, codes: np.ndarray, weights: np.ndarray | None) -> NetworkParts:
    """Fit the CPTs to the rows `codes`, using the Dirichlet posterior of `network` as the prior."""
    numbering = network.numbering
    assert network.record
    prior, previous_counts, imputed = map(numbering.flatten_tables, get_dirichlet_parameters(network))
    posterior = prior + previous_counts
    data = FamilyCounts(numbering, codes, weights)
    tables, counts, record = learn_parameters(data, posterior, EMOptions(), numbering.flatten_tables(network.tables))
    score = network.record.score
    if score is not None:
        score += compute_cheeseman_stutz(data.layout, posterior, counts, tables, record.log_likelihood)
    cpts = _build_cpts(numbering, tables, prior, previous_counts + counts, imputed + (counts - data.counts).clip(0))
    return replace(network, models=cpts, record=replace(record, score=score))


def get_dirichlet_parameters(network: NetworkParts) -> tuple[ByNode, ByNode, ByNode]:
    """Return the pseudocounts, the counts and the imputed part of the counts, for the nodes with a fitted CPT."""
    priors = {}
    counts = {}
    imputed = {}
    for node, cpt in network.models.items():
        if isinstance(cpt, CPT) and cpt.prior is not None and cpt.counts is not None:
            priors[node] = cpt.prior
            counts[node] = cpt.counts
            imputed[node] = np.zeros_like(cpt.counts) if cpt.imputed is None else cpt.imputed
    return priors, counts, imputed


def _build_cpts(numbering: Numbering, *flat_fields: np.ndarray) -> dict[Hashable, NodeModel]:
    """Build the CPTs from one flat array per field of `CPT`. The last, `imputed`, is omitted if it is all zero."""
    fields = list(map(numbering.split_tables, flat_fields if flat_fields[-1].any() else flat_fields[:-1]))
    return {node: CPT(*(field[node] for field in fields)) for node in numbering.nodes}
