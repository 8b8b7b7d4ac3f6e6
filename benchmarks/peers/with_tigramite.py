"""Tigramite's task: PCMCI+ with partial correlations. An arc is (source, target, lag)."""

import numpy as np
from tigramite.data_processing import DataFrame
from tigramite.independence_tests.parcorr import ParCorr
from tigramite.pcmci import PCMCI


def pcmciplus(table, lags, alpha=0.001):
    values = table.to_numpy(float)
    names = table.columns

    def learn():
        marks = PCMCI(DataFrame(values), ParCorr()).run_pcmciplus(tau_max=lags, pc_alpha=alpha)["graph"]
        return [(names[i], names[j], lag) for i, j, lag in np.argwhere(np.isin(marks, ["-->", "o-o", "x-x"])).tolist()]

    return learn
