import numpy as np
import pandas as pd
from doubleml import DoubleMLData, DoubleMLIRM
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


def boosting(table, treatment, outcome):
    """AIPW with 5-fold cross-fitting, and the defaults of DoubleML and of scikit-learn's histogram boosting."""
    covariates = pd.get_dummies(table.drop(columns=[treatment, outcome]), drop_first=True).to_numpy(float)

    def estimate():
        np.random.seed(0)  # noqa: NPY002 (DoubleML draws its folds from the global generator)
        data = DoubleMLData.from_arrays(covariates, table[outcome].to_numpy(), table[treatment].to_numpy())
        model = DoubleMLIRM(data, HistGradientBoostingRegressor(), HistGradientBoostingClassifier()).fit()
        return [float(model.coef[0]), *map(float, model.confint().iloc[0])]

    return estimate
