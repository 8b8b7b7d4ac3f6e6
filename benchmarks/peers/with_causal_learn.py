"""causal-learn's tasks."""

import numpy as np
from causallearn.search.ConstraintBased.PC import pc


def pc_stable(table):
    codes = np.column_stack([table[name].cat.codes for name in table])

    def learn():
        # ends[i, j] is the mark at i on its edge to j: -1 for a tail, 1 for an arrowhead.
        ends = pc(codes, indep_test="gsq", stable=True, show_progress=False).G.graph
        arcs = (ends == -1) | ((ends == 1) & (ends.T == 1))
        return [(table.columns[i], table.columns[j]) for i, j in np.argwhere(arcs)]

    return learn
