"""scikit-learn's task: gradient boosting for one column, as a baseline for a network's CPDs of all columns."""

from sklearn.ensemble import HistGradientBoostingRegressor


def boosting(table, target, rows):
    features = table.drop(columns=target)[:rows]
    column = table[target][:rows]
    return lambda: HistGradientBoostingRegressor().fit(features, column).n_iter_
