"""Queries on discrete variables, expressed as factors for variable elimination."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from math import prod

import numpy as np

from hbnlib.inference.evidence import Evidence
from hbnlib.inference.exact.elimination import GroupedRows, run_elimination
from hbnlib.inference.factors import DISABLED_FACTOR, Factors
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.utils.validation import format_items

Scopes = Sequence[Sequence[int]]


def compute_exact_posteriors(
    network: NetworkParts, evidence: Evidence, targets: Scopes
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the joint posterior [row, configuration] of each scope in `targets`, and each row's log-likelihood."""
    factors, log_values = build_factors(network, evidence, targets)
    log_likelihoods, counts = run_elimination(factors, log_values[None], GroupedRows(evidence.codes))
    starts = factors.starts[-len(targets) - 1 :].tolist()
    sizes = factors.row_strides[-len(targets) :].tolist()
    return [counts[0, starts[i] : starts[i + 1]].reshape(-1, size) for i, size in enumerate(sizes)], log_likelihoods[0]


def compute_exact_log_likelihoods(network: NetworkParts, evidence: Evidence) -> np.ndarray:
    factors, log_values = build_factors(network, evidence)
    return run_elimination(factors, log_values[None], GroupedRows(evidence.codes), compute_counts=False)[0][0]


def build_factors(network: NetworkParts, evidence: Evidence, targets: Scopes = ()) -> tuple[Factors, np.ndarray]:
    """Return the layout and log-values of the CPTs, the per-row factors, and a factor of ones per scope in `targets`.

    The CPTs of intervened variables are disabled. An unobserved continuous variable must have no observed or queried
    descendant.
    """
    scopes = find_row_factor_scopes(network, evidence)
    row_factors = [_compute_row_factor(network, evidence, variable, scope) for variable, scope in scopes.items()]
    added_scopes = [*scopes.values(), *([variable] for variable in evidence.log_likelihoods), *targets]
    factors = network.numbering.factors.add_row_factors(added_scopes, evidence.n_rows)
    if evidence.intervened or scopes:
        factors.children[[*evidence.intervened, *scopes]] = DISABLED_FACTOR
    leading_values = [
        network.numbering.log_tables,
        *row_factors,
        *(log_values.ravel() for log_values in evidence.log_likelihoods.values()),
    ]
    return factors, np.concatenate([*leading_values, np.zeros(factors.starts[-1] - sum(map(len, leading_values)))])


def find_row_factor_scopes(network: NetworkParts, evidence: Evidence) -> dict[int, list[int]]:
    """Return the scope of the per-row factor of each family that no CPT can represent.

    The scope has the family's discrete members that are missing in some row.
    """
    numbering = network.numbering
    without_cpt = set(network.numbering.without_table)
    if not without_cpt and not evidence.positions:
        return {}
    if evidence.positions:
        without_cpt |= {
            variable for variable, family in enumerate(numbering.families) if evidence.positions.keys() & family[:-1]
        }
    return {
        variable: [
            member
            for member in numbering.families[variable]
            if numbering.n_states[member] and evidence.codes[member].min(initial=0) < 0
        ]
        for variable in sorted(without_cpt.difference(evidence.intervened))
    }


def _compute_row_factor(network: NetworkParts, evidence: Evidence, variable: int, scope: list[int]) -> np.ndarray:
    """Return the flattened log-density [row, configuration of `scope`] of the CPD of `variable`."""
    n_states = network.numbering.n_states
    family = network.numbering.families[variable]
    shape = [n_states[member] for member in scope]
    configurations = dict(zip(scope, np.indices(shape).reshape(len(shape), 1, prod(shape)), strict=True))
    rows = np.flatnonzero((evidence.codes[[member for member in family if not n_states[member]]] >= 0).all(axis=0))
    family_values = []
    for member in family:
        cells = evidence.get_observed(network, member, as_child=member == variable)[rows, None]
        if member in scope:
            cells = np.where(evidence.codes[member, rows, None] < 0, configurations[member], cells)
        family_values.append(cells)
    # Uniform, so that it sums to 1 in the rows where it is barren.
    log_values = np.full((evidence.n_rows, prod(shape)), -np.log(max(1, n_states[variable])))
    if len(rows):
        log_values[rows] = network.numbering.models[variable].log_density(family_values[-1], family_values[:-1])
    return log_values.ravel()


def check_nonzero_probability(
    network: NetworkParts, evidence: Evidence, log_likelihoods: np.ndarray, labels: Sequence[Hashable] | None = None
) -> None:
    """Reject a row of probability zero, naming the first value that is impossible given the preceding ones."""
    if log_likelihoods.min(initial=0) > -np.inf:
        return
    row = int(log_likelihoods.argmin())
    subject = "The evidence" if labels is None else f"Row {labels[row]!r}"
    problem = f"{subject} has probability zero"
    codes = evidence.codes[:, row]
    order = network.numbering.order
    observed = [variable for variable in np.flatnonzero(codes >= 0).tolist() if variable not in evidence.intervened]

    def is_prefix_impossible(last_index: int) -> bool:
        prefix_codes = codes[:, None].copy()
        prefix_codes[observed[last_index + 1 :]] = -1
        return (
            compute_exact_log_likelihoods(network, Evidence(prefix_codes, intervened=evidence.intervened))[0] == -np.inf
        )

    if not network.has_only_tables or not is_prefix_impossible(len(observed)):
        raise ValueError(f"{problem}.")
    # In topological order, no prefix of the evidence is more expensive than the whole row.
    conflict_index = bisect_left(range(len(observed) - 1), True, key=is_prefix_impossible)
    node = order[observed[conflict_index]]
    family = network.numbering.families[observed[conflict_index]]
    preceding = sorted([*evidence.intervened, *observed[:conflict_index]], key=lambda variable: variable not in family)
    assignment = format_items(
        {order[variable]: network.states[order[variable]][codes[variable]] for variable in preceding}.items()
    )
    condition = f" given {assignment}" if assignment else ""
    raise ValueError(
        f"{problem}: {node!r} is never {network.states[node][codes[observed[conflict_index]]]!r}{condition}. "
        f"Its states are {format_items(network.states[node], 20)}."
    )
