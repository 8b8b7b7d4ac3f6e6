"""LiNGAM's task: VARLiNGAM. An arc is (source, target, lag)."""

import lingam
import numpy as np


def var(table, lags):
    values = table.to_numpy(float)
    names = table.columns

    def learn():
        effects = lingam.VARLiNGAM(lags=lags).fit(values).adjacency_matrices_
        return [(names[i], names[j], lag) for lag, j, i in np.argwhere(effects).tolist()]

    return learn
