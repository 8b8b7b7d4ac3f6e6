"""Multiple imputation of a table with missing values, so that any complete-data score applies to it."""

from dataclasses import replace

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.methods.base import Problem
from hbnlib.methods.scored import Tabu
from hbnlib.search.structural_em.imputation import GibbsImputer

# Reduces the variance of a single imputation by a factor of 16. A power of two divides a weight exactly.
_N_IMPUTATIONS = 16
# Gibbs sweeps before the first imputation. Between imputations, three sweeps did no better than one.
_BURN_IN_SWEEPS = 20


def build_expected_table(problem: Problem) -> EncodedTable:
    """Build a table in which each incomplete row is imputed several times, with its weight divided among the copies.

    Its counts are the expected counts under one graph, which tabu search learns from the table. So every graph is
    scored on the same rows, as in one step of structural EM.

    References
    ----------
    Friedman (1998), "The Bayesian structural EM algorithm", UAI.
    """
    if not problem.table.has_missing.any():
        return problem.table
    arcs = Tabu().run(problem).arcs
    imputer = GibbsImputer(problem.table, {}, problem.seed)
    source = imputer.source
    is_incomplete = (source.codes < 0).any(axis=0)
    tables = []
    for index in range(_N_IMPUTATIONS):
        is_first = index == 0
        imputer.run_sweeps(arcs, _BURN_IN_SWEEPS if is_first else 1, problem.control)
        # Only the first table includes the complete rows.
        tables.append(imputer.copy_table().take(np.flatnonzero(is_incomplete | is_first)))
    weights = (1.0 if source.weights is None else source.weights) / np.where(is_incomplete, _N_IMPUTATIONS, 1)
    return replace(
        tables[0],
        codes=np.hstack([table.codes for table in tables]),
        values={variable: np.concatenate([table.values[variable] for table in tables]) for variable in source.values},
        weights=np.concatenate([weights, np.tile(weights[is_incomplete], _N_IMPUTATIONS - 1)]),
        rows=np.concatenate([table.rows for table in tables]),
    )
