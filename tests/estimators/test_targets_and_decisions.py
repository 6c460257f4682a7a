"""Losses, target outliers, labels and decision thresholds."""

import numpy as np
import pandas as pd
import pytest
from quick import Classifier, FullClassifier, FullRegressor, Regressor
from scipy import stats
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mlp
from mlp.estimators.inspection.data_checks import detect_target_outliers
from mlp.utils.exceptions import DataWarning

SKEWED = stats.gamma(1.5)


@pytest.mark.parametrize(
    ("options", "expected_prediction", "score"),
    [
        ({}, SKEWED.mean(), metrics.root_mean_squared_error),
        ({"loss": "absolute_error"}, SKEWED.median(), metrics.mean_absolute_error),
        ({"loss": "poisson"}, SKEWED.mean(), metrics.mean_poisson_deviance),
        (
            {"loss": "squared_log_error"},
            np.expm1(SKEWED.expect(lambda y: np.log1p(100 * y))) / 100,
            metrics.root_mean_squared_log_error,
        ),
        (
            {"loss": "quantile", "quantile": 0.9},
            SKEWED.ppf(0.9),
            lambda y, predicted: metrics.mean_pinball_loss(y, predicted, alpha=0.9),
        ),
    ],
)
def test_each_loss_predicts_its_minimizer_and_is_the_first_score(
    options, expected_prediction, score, tmp_path
):
    x = np.arange(3000)[:, None] % 2
    y = SKEWED.rvs(3000, random_state=0) * np.where(x[:, 0], 300, 100)
    FullRegressor(epochs=10, **options).fit(x, y).save(tmp_path / "m.safetensors")
    model = mlp.load(tmp_path / "m.safetensors")
    np.testing.assert_allclose(
        model.predict([[0], [1]]), [100 * expected_prediction, 300 * expected_prediction], rtol=0.07
    )
    assert next(iter(model.evaluate(x, y).values())) == pytest.approx(score(y, model.predict(x)))


def test_non_negative_target_gives_non_negative_predictions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    model = Regressor().fit(x, rng.poisson(np.exp(2 * x[:, 0] - 1)))
    assert model.predict(2 * x).min() == 0 == model.predict_interval(2 * x).min()


def test_target_outlier_is_reported_and_excluded_from_training():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    y = 100 + 5 * x[:, 0] + 0.3 * rng.normal(size=400)
    with pytest.warns(DataWarning, match="99999 in 1 row .first at position 7"):
        model = FullRegressor().fit(x, np.where(np.arange(400) == 7, 99999, y))
    assert np.median(np.abs(model.predict(x) - y)) < 0.35


def test_heavy_tail_is_not_flagged_as_outliers_and_mean_is_preserved():
    rng = np.random.default_rng(0)
    tails = [rng.lognormal(0, 2, (200, 400)), rng.pareto(1.1, (200, 400))]
    assert np.mean([detect_target_outliers(y).any() for y in np.concatenate(tails)]) < 0.01
    inliers = rng.normal(100, 10, 1000)
    assert not detect_target_outliers(np.r_[inliers, rng.normal(50_000, 5000, 15)]).any()
    assert detect_target_outliers(np.r_[inliers, [-9999] * 15]).sum() == 15
    x = rng.normal(size=(2000, 3))
    claims = np.exp(x[:, 0] / 2 + 1.8 * rng.normal(size=2000)) * (rng.random(2000) < 0.2)
    predicted = FullRegressor(epochs=10).fit(x, claims).predict(x)
    assert predicted.mean() == pytest.approx(claims.mean(), rel=0.07)


def make_churn_data(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 3))
    return x, np.where(rng.random(n_rows) < 1 / (1 + np.exp(3.4 - x[:, 0])), "churn", "stay")


@pytest.mark.parametrize("threshold", ["f1", "balanced_accuracy", 0.1])
def test_threshold_detects_rare_class_and_is_saved(threshold, tmp_path):
    fitted = FullClassifier(epochs=10, threshold=threshold).fit(*make_churn_data(2500, 0))
    fitted.save(tmp_path / "m.safetensors")
    model, (x, y) = mlp.load(tmp_path / "m.safetensors"), make_churn_data(8000, 1)
    probabilities, is_predicted = model.predict_proba(x)[:, 0], model.predict(x) == "churn"
    assert (
        model.positive_class_ == "churn"
        and (is_predicted == (probabilities >= fitted.threshold_)).all()
    )
    scores = model.evaluate(x, y)
    assert scores["f1"] == pytest.approx(metrics.f1_score(y == "churn", is_predicted))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y == "churn", probabilities))
    expected = metrics.average_precision_score(y == "churn", probabilities)
    assert scores["average_precision"] == pytest.approx(expected)
    assert scores["f1"] > 0.15 and scores["balanced_accuracy"] > 0.57
    assert model.oof_scores_["f1"] == pytest.approx(scores["f1"], abs=0.06)
    assert model.oof_scores_["log_loss"] < fitted.oof_baseline_["log_loss"]


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Regressor(loss="poisson"), [1, -1, 2, 3], "position 1"),
        (Regressor(loss="squared_log_error"), [1, 0, -2, 3], "position 2"),
        (Regressor(loss="mse"), [1, 3, 2, 4], "squared_error"),
        (Regressor(loss="quantile"), [1, 3, 2, 4], "quantile=0.9"),
        (Regressor(quantile=0.9), [1, 3, 2, 4], "loss='quantile'"),
        (Regressor(loss="quantile", quantile=90), [1, 3, 2, 4], "below 1"),
        (Classifier(threshold=1.5), [0, 1, 0, 1], "below 1"),
        (Classifier(threshold="f2"), [0, 1, 0, 1], "f1, bal"),
        (Classifier(threshold="f1"), [0, 1, 2, 1], "two classes"),
    ],
)
def test_invalid_loss_and_threshold_options_are_rejected(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(8.0).reshape(4, 2), y)


def test_labels_match_across_dtypes(table):
    x, _, sign = table
    model = Classifier(class_weight={1: 2}).fit(x, sign.astype(bool))
    representations = [sign.astype(int), sign.astype(float), sign.astype(bool).astype(str)]
    assert all(
        model.evaluate(x, y) == model.evaluate(x, sign.astype(bool)) for y in representations
    )
    assert {model.score(x, y) for y in representations} == {model.score(x, sign.astype(bool))}


@pytest.mark.filterwarnings("ignore:class_weight names 'rare'")
def test_grid_search_fits_when_fold_lacks_weighted_class(table):
    x, _, sign = table
    y = np.where(np.arange(len(x)) < 3, "rare", np.where(sign, "a", "b"))
    search = GridSearchCV(
        Classifier(class_weight={"rare": 5}), {}, cv=KFold(2), error_score="raise"
    )
    assert search.fit(x, y).best_score_ > 0.7


def test_targets_match_by_name_and_rows_by_order_in_every_method(table):
    x = pd.DataFrame(table[0]).add_prefix("x").set_axis(np.arange(len(table[0])) % 50)
    y = pd.DataFrame({"sum": x.x0 + x.x1, "large": 100 * (x.x2 - x.x3)})
    model = Regressor().fit(x, y)
    for method in (model.score, model.evaluate):
        assert method(x, y[["large", "sum"]]) == method(x, y)
    shuffled = x.sample(frac=1, random_state=0)
    for method in (model.score, model.evaluate, model.permutation_importance, Regressor().fit):
        with pytest.raises(ValueError, match="different orders"):
            method(shuffled, y)
    with pytest.raises(ValueError, match="different orders"):
        Classifier().fit(x, y["sum"] > 0).score(shuffled, y["sum"] > 0)


def test_sparse_matrix_from_pipeline_is_accepted():
    x = np.random.default_rng(0).integers(0, 8, (400, 2))
    pipeline = make_pipeline(OneHotEncoder(), Regressor(epochs=40))
    assert pipeline.fit(x, x[:, 0] % 3 + x[:, 1]).score(x, x[:, 0] % 3 + x[:, 1]) > 0.95
