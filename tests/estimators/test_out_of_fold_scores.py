"""Out-of-fold scores are unbiased estimates of the scores on new rows."""

import numpy as np
import pandas as pd
import pytest
from quick import Classifier, FullClassifier, FullRegressor, Regressor, measure_coverage
from sklearn.metrics import accuracy_score, log_loss, r2_score
from sklearn.model_selection import KFold, TimeSeriesSplit

import mlp
from mlp.utils.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("error::mlp.utils.exceptions.DataWarning")


def make_noisy_data(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 8))
    return x, x[:, 0] + x[:, 1] + rng.normal(size=n_rows)


def make_visits(n_patients, seed):
    """Return visits with a latent per-patient effect that a network can memorise."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n_patients), 6)
    traits, patient_effects = rng.normal(size=(n_patients, 6)), rng.normal(size=n_patients)
    x = traits[patient] + 0.02 * rng.normal(size=(len(patient), 6))
    return x, (traits[:, 0] + patient_effects)[patient], patient


def test_pure_noise_scores_as_chance():
    scores = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        model = FullClassifier(epochs=15, learning_rate=0.02, random_state=seed)
        scores.append(model.fit(rng.normal(size=(40, 12)), rng.integers(0, 2, 40)).oof_score_)
    assert np.mean(scores) == pytest.approx(0.5, abs=0.04)


def test_target_encoding_and_text_features_do_not_leak_target():
    rng = np.random.default_rng(0)
    words = rng.integers(0, 500, (1500, 6))
    x = pd.DataFrame(
        {
            "shop": [f"s{index}" for index in rng.integers(0, 400, 1500)],
            "note": [" ".join(f"w{word}" for word in row) for row in words],
        }
    )
    assert (
        -0.02
        < FullRegressor(epochs=20, text="note").fit(x, rng.normal(size=1500)).oof_score_
        < 0.01
    )


@pytest.mark.parametrize(
    "rows", [np.tile(np.arange(250), 3), np.random.default_rng(0).integers(0, 250, 750)]
)
def test_duplicate_rows_are_reported_and_do_not_bias_scores(rows):
    (x, y), test_data = make_noisy_data(250, 0), make_noisy_data(2000, 1)
    with pytest.warns(DataWarning, match="duplicating another row"):
        model = FullRegressor().fit(x[rows], y[rows])
        folds = mlp.cross_validate(Regressor(), x[rows], y[rows], 3, verbose=0)
    assert model.n_copies_ == 750 - len(set(rows))
    assert model.oof_score_ == pytest.approx(model.score(*test_data), abs=0.08)
    assert measure_coverage(model, *test_data) > 0.84
    assert sum(len(set(rows[test_indices])) for test_indices in folds.scored_rows) == len(set(rows))


@pytest.mark.parametrize("flipped", [0, 0.1])
def test_repeated_rows_of_low_cardinality_table_are_not_duplicates(flipped):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (400, 3))
    y = (x.sum(axis=1) % 2) ^ (rng.random(400) < flipped)
    model = FullClassifier(learning_rate=0.02).fit(x, y)
    assert model.n_copies_ == 0 and model.oof_score_ > 0.96 - flipped


def test_groups_give_the_score_for_new_groups():
    x, y, patient = make_visits(120, 0)
    model = FullRegressor().fit(x, y, groups=pd.Series(patient).map("p{}".format))
    assert model.oof_score_ == pytest.approx(model.score(*make_visits(1000, 1)[:2]), abs=0.15)
    assert FullRegressor().fit(x, y).oof_score_ > model.oof_score_ + 0.25
    folds = mlp.cross_validate(Regressor(epochs=1), x, y, 3, groups=patient, verbose=0)
    assert sum(len(set(patient[test_indices])) for test_indices in folds.scored_rows) == 120
    with pytest.raises(ValueError, match="1 group"):
        Regressor().fit(x, y, groups=np.zeros(len(y)))


def test_time_series_scores_only_later_rows_regardless_of_row_order():
    x, y = make_noisy_data(400, 0)
    table = pd.DataFrame(x).add_prefix("x").assign(day=np.random.default_rng(0).permutation(400))
    is_scored = ~np.isnan(Regressor(time="day").fit(table, y).oof_prediction_)
    assert table.day[is_scored].min() > table.day[~is_scored].max()

    people = np.arange(400) % 40
    folds = mlp.cross_validate(Regressor(time="day"), table, y, 3, groups=people, verbose=0)
    for model, test_indices in zip(folds.estimators, folds.scored_rows, strict=True):
        assert model.columns_.used[8].high < table.day[test_indices].min()
        assert len(set(people[test_indices])) < 15
    with pytest.raises(ValueError, match="later than some of its scored rows"):
        mlp.cross_validate(Regressor(time="day"), table, y, KFold(2))


def test_cross_validate_scores_match_sklearn_metrics():
    x, y = make_noisy_data(300, 0)
    labels = np.where(y > 0.5, "high", np.where(y < -3.6, "least", "low"))
    result = mlp.cross_validate(Classifier(), x, labels, TimeSeriesSplit(2), verbose=0)
    assert np.isnan(result.predictions[:100]).all() and result.scores.index.tolist() == [1, 2]
    last = result.estimators[1]
    assert result.scores.loc[2, "accuracy"] == accuracy_score(labels[200:], last.predict(x[200:]))
    expected = log_loss(labels[200:], result.predictions[200:], labels=sorted(set(labels)))
    assert result.scores.loc[2, "log_loss"] == pytest.approx(expected, rel=0.1)
    assert (result.baseline["auc"] == 0.5).all()
    with pytest.raises(ValueError, match="epochs is for a Trainer"):
        mlp.cross_validate(Classifier(), x, labels, epochs=5)


def test_every_fold_uses_column_types_of_full_table():
    x, y = make_noisy_data(90, 0)
    table = pd.DataFrame({"level": x[:, 0].astype(object), "day": "01/02/2024"})
    table.loc[[0, 1, 40], "level"] = "not sent"  # A fold trains on two of these, or on one.
    table.loc[[0, 50], "day"] = ["25/02/2024", "03/04/2024"]  # Only the first is unambiguous.
    result = mlp.cross_validate(Regressor(epochs=1), table, y, KFold(3), verbose=0)
    assert np.isfinite(result.predictions).all()
    assert {model.columns_.used[1].date_format.order for model in result.estimators} == {"dmy"}


def test_learning_curve_ends_at_out_of_fold_score():
    x, y = make_noisy_data(300, 0)
    model = mlp.MLPRegressor(epochs=10, random_state=0, device="cpu").fit(x, 1000 * y)
    assert model.learning_curve_["val_rmse"][-1] == pytest.approx(model.oof_scores_["rmse"])
    assert model.oof_score_ == pytest.approx(r2_score(1000 * y, model.oof_prediction_))
    assert model.oof_baseline_["r2"] == pytest.approx(0, abs=0.03)
    weighted = Classifier(class_weight={True: 5}).fit(x, y > 1)
    last = weighted.learning_curve_["val_log_loss"][-1]
    assert last == pytest.approx(weighted.oof_scores_["log_loss"])


def test_target_leakage_is_reported_with_column_name():
    x, y = make_noisy_data(200, 0)
    table = pd.DataFrame(x).add_prefix("x")
    for leaked in (y, 1.1 * y + 3, np.exp(y)):
        with pytest.warns(DataWarning, match="'total' leak the target"):
            Regressor(epochs=1).fit(table.assign(total=leaked), y)
    with pytest.warns(DataWarning, match="'status' leak the target"):
        Classifier(epochs=1).fit(table.assign(status=np.where(y > 1, "left", "here")), y > 1)
    table["y"] = y
    for target in (table["y"], table[["y"]], table[["x0", "y"]]):
        with pytest.raises(ValueError, match="still holds the target"):
            Regressor().fit(table, target)
