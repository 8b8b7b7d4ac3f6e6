"""Stochastic structural EM, which alternates structure search with imputation of missing values and latent states."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.methods.base import Found
from hbnlib.search.structural_em.imputation import GibbsImputer
from hbnlib.utils.constants import BURN_IN_ARC_PENALTIES, MAX_EM_ROUNDS, SWEEPS_PER_ROUND
from hbnlib.utils.control import Control, Stop

# The arguments are a complete table, the previous round's graph, and an additional arc penalty.
Search = Callable[[EncodedTable, np.ndarray | None, float], Found]


def run_structural_em(imputer: GibbsImputer, search: Search, control: Control) -> Found:
    """Alternate search and imputation until two consecutive rounds without a burn-in penalty give the same edges."""
    penalties = [penalty * imputer.source.size for penalty in BURN_IN_ARC_PENALTIES]
    found = search(imputer.copy_table(), None, penalties[0])
    history = [{"edges": int(found.arcs.sum()), "edges_changed": int(found.arcs.sum()), "score": found.score}]
    with control.bar("rounds") as report_progress:
        for index in range(1, MAX_EM_ROUNDS):
            previous_arcs = found.arcs
            imputer.run_sweeps(previous_arcs, SWEEPS_PER_ROUND, control)
            if control.expired:
                break
            penalty = penalties[index] if index < len(penalties) else 0.0
            found = search(imputer.copy_table(), previous_arcs, penalty)
            changed_edge_count = int(((previous_arcs | previous_arcs.T) != (found.arcs | found.arcs.T)).sum()) // 2
            history.append({"edges": int(found.arcs.sum()), "edges_changed": changed_edge_count, "score": found.score})
            report_progress(1)
            if index > len(penalties) and not changed_edge_count and not control.expired:
                return replace(found, history=history, stopped=Stop.CONVERGED)
    return replace(found, history=history, stopped=Stop.TIME_LIMIT if control.expired else Stop.ROUND_LIMIT)
