import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import hbnlib as hb
from hbnlib.estimators import NetworkClassifier, NetworkImputer, NetworkRegressor


def list_expected_failures(estimator):
    reason = "On 15 rows of 30 features, weighted and repeated rows lead the search to different graphs."
    return {"check_sample_weight_equivalence_on_dense_data": reason} if isinstance(estimator, NetworkClassifier) else {}


@pytest.mark.filterwarnings("ignore::hbnlib.DataWarning")
@parametrize_with_checks(
    [NetworkClassifier(), NetworkRegressor(), NetworkImputer()], expected_failed_checks=list_expected_failures
)
def test_estimators_pass_scikit_learn_checks(estimator, check):
    check(estimator)


def test_regressor_and_imputer_match_linear_regression_on_pima():
    pima = hb.datasets.pima(gaps=True).dropna(subset="mass")
    x = pima[["triceps", "pressure", "glucose"]]
    y = pima.mass
    actual, baseline = (
        cross_val_score(model, x, y, cv=3).mean()
        for model in (NetworkRegressor(), make_pipeline(NetworkImputer(), LinearRegression()))
    )
    assert baseline > 0.28
    assert actual > 0.8 * baseline


def test_estimators_treat_unknown_category_as_missing():
    x = pd.DataFrame({"ward": ["north", "south"] * 30, "age": np.random.default_rng(0).normal(50, 9, 60)})
    new_rows = pd.DataFrame({"ward": ["west", None, "north"], "age": 50.0})
    with pytest.warns(hb.DataWarning, match="'west'"):
        probabilities = NetworkClassifier().fit(x, x.ward == "north").predict_proba(new_rows)[:, 1]
        imputed = NetworkImputer().fit(x).transform(new_rows)
    assert probabilities == pytest.approx([0.5, 0.5, 1], abs=0.02)
    assert imputed.ward.tolist() == ["west", "north", "north"]


@pytest.mark.parametrize("columns", [None, ["step"], ["patient_id"]])
def test_regressor_uses_consecutive_integer_feature(columns):
    x = np.arange(300)[:, None]
    y = 2 * x[:, 0] + np.random.default_rng(0).normal(0, 5, 300)
    x = x if columns is None else pd.DataFrame(x, columns=columns)
    assert NetworkRegressor().fit(x, y).score(x, y) > 0.99


def test_classifier_finds_rare_outlying_class():
    rng = np.random.default_rng(0)
    y = np.arange(10_000) < 38
    x_train, x_test = rng.normal(size=(2, 10_000, 2)) + 40 * y[:, None]
    assert (NetworkClassifier().fit(x_train, y).predict(x_test) == y).all()


def test_classifier_applies_na_values_to_features_only():
    x = pd.DataFrame({"grade": [0, 1, 2, 0, 2, 1] * 20})
    y = [False, False, True, True, True, False] * 20
    probabilities = NetworkClassifier(na_values=[0]).fit(x, y).predict_proba(x[:3])[:, 1]
    assert probabilities == pytest.approx([0.5, 0, 1], abs=0.03)


def test_regressor_sample_weight_matches_weighted_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    y = x[:, 0] + rng.normal(size=400)
    weights = np.where(y - x[:, 0] > 0, 1.5, 1.0)
    expected = LinearRegression().fit(x, y, sample_weight=weights).predict(x)
    assert NetworkRegressor().fit(x, y, sample_weight=weights).predict(x).mean() == pytest.approx(
        expected.mean(), abs=0.02
    )


@pytest.mark.parametrize(("clean", "expected_range"), [(True, (140, 200)), (False, (-999, -999))])
def test_imputer_clean_controls_sentinel_detection(clean, expected_range):
    x = pd.DataFrame({"height": np.random.default_rng(0).normal(170, 9, 200)})
    x.loc[:9, "height"] = -999
    assert NetworkImputer(clean=clean).fit_transform(x).height[:10].between(*expected_range).all()


def test_imputer_fills_constant_columns_and_na_values():
    x = pd.DataFrame(
        {"dose": [2.5, None, 2.5, -1] * 10, "ward": ["a", "a", None, "a"] * 10, "grade": [1, 1, 2, -1] * 10}
    )
    imputed = NetworkImputer(na_values=[-1]).fit_transform(x)
    assert imputed.dose.eq(2.5).all()
    assert imputed.ward.eq("a").all()
    assert imputed.grade.tolist() == [1, 1, 2, 1] * 10
    assert NetworkImputer().fit_transform([[7, 1], [np.nan, 2], [7, 1]])[:, 0].tolist() == [7, 7, 7]


@pytest.mark.parametrize("method", ["pc", hb.methods.PC()])
def test_grid_search_sets_method_options(method):
    pima = hb.datasets.pima()
    search = GridSearchCV(NetworkClassifier(method=method), {"method__alpha": [1e-200, 0.05]}, cv=2)
    search.fit(pima[["glucose", "mass"]], pima["diabetes"])
    assert search.best_estimator_.result_.method.alpha == 0.05
    assert search.best_estimator_.get_params()["method__alpha"] == 0.05
    with pytest.raises(ValueError, match="Did you mean 'alpha'"):
        NetworkClassifier(method=method).set_params(method__alhpa=0.1)


def test_classifier_sample_weight_equals_repeated_rows():
    table = hb.datasets.college_plans()
    aggregated = table.value_counts().reset_index()
    features = table.columns.drop("CP")
    expected = NetworkClassifier().fit(table[features], table.CP).predict_proba(aggregated[features])
    weighted = NetworkClassifier().fit(aggregated[features], aggregated.CP, sample_weight=aggregated["count"])
    assert weighted.predict_proba(aggregated[features]) == pytest.approx(expected)
