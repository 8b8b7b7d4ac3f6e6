"""FLOP's task: order search for linear Gaussian tables."""

import flopsearch
import numpy as np


def search(table, penalty=2.0, restarts=20):
    values = table.to_numpy(float)

    def learn():
        pattern = flopsearch.flop(values, penalty, restarts=restarts)
        return [(table.columns[i], table.columns[j]) for i, j in np.argwhere(pattern)]

    return learn
