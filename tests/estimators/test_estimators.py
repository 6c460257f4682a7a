import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from quick import Classifier, Regressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mlp
from mlp.estimators.ensemble import config
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, EncodingConfig, InputEncoder

NO_CATEGORIES = np.zeros((0, 2), int)
EXPECTED_FAILURES = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "A repeated row changes the folds and the batches, which a weight does not.",
)


def make_houses(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "Id": np.arange(n_rows) + 1,
            "area": rng.uniform(40, 200, n_rows),
            "year": rng.integers(1950, 2020, n_rows),
            "지붕": rng.choice(["기와", "None", "slate"], n_rows),
            "garden": rng.random(n_rows) < 0.5,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
            "noise": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
        }
    )
    price = 1500 * table.area + 800 * (table.year - 1950) + 40_000 * (table["지붕"] == "기와")
    return table, (price * (1 + 0.04 * rng.normal(size=n_rows))).rename("price")


@pytest.fixture(scope="module")
def fitted():
    with pytest.warns(UserWarning, match=r"Left out of the model: 'Id' \(identifier\)"):
        return mlp.MLPRegressor(random_state=0, device="cpu").fit(*make_houses(500, 0))


@parametrize_with_checks(
    [Classifier(epochs=30), Regressor(epochs=30)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_defaults_predict_raw_table_in_target_units(fitted):
    table, price = make_houses(2000, 1)
    score = r2_score(price, fitted.predict(table))
    assert score > 0.96
    assert fitted.evaluate(table, price)["r2"] == pytest.approx(score)
    assert fitted.oof_score_ == pytest.approx(score, abs=0.015)
    assert fitted.oof_score_ == pytest.approx(
        r2_score(make_houses(500, 0)[1], fitted.oof_prediction_)
    )


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_reach_nominal_coverage(fitted, coverage):
    table, price = make_houses(4000, 2)
    low, high = fitted.predict_interval(table, coverage).T
    assert ((low <= price) & (price <= high)).mean() == pytest.approx(coverage, abs=0.06)
    assert (high - low)[price > 250_000].mean() > (high - low)[price < 150_000].mean()
    with pytest.raises(ValueError, match="too few"):
        fitted.predict_interval(table, 0.9999)


def test_importance_ranks_the_original_columns(fitted):
    importance = fitted.permutation_importance(*make_houses(400, 3))
    assert set(importance.index[:3]) == {"area", "year", "지붕"}
    assert importance["Id"] == 0
    assert abs(importance["noise"]) < 0.02 * importance["area"]


def test_columns_match_by_name(fitted):
    table, _ = make_houses(20, 4)
    other = table[table.columns[::-1]].assign(extra=1).drop(columns="Id")
    np.testing.assert_array_equal(fitted.predict(other), fitted.predict(table))
    assert fitted.predict(table.iloc[:1]).shape == (1,)
    with pytest.raises(ValueError, match="'year'"):
        fitted.predict(table.drop(columns="year"))


def test_out_of_distribution_rows_give_bounded_predictions_and_one_warning(fitted):
    table, _ = make_houses(3, 5)
    original = fitted.predict(table)
    table.loc[0, "year"], table.loc[1, "지붕"], table.loc[2, "area"] = 19990, "thatch", np.nan
    with pytest.warns(UserWarning) as caught:
        predicted = fitted.predict(table)
    assert len(caught) == 1
    assert all(word in str(caught[0].message) for word in ("year", "thatch", "area"))
    assert np.abs(predicted - original).max() < 130_000


@pytest.mark.parametrize(
    "labels", [[1, 2], [-1, 1], [3, 5, 9], ["사과", "배", "감"], [False, True], [1.0, 4.0]]
)
def test_labels_round_trip_with_sorted_rows_and_saved_model(labels, tmp_path):
    y = np.repeat(labels, 60)
    x = np.repeat(np.arange(len(labels)), 60)[:, None] + np.random.default_rng(0).normal(
        0, 0.1, (len(y), 2)
    )
    Classifier().fit(x, y).save(tmp_path / "model.safetensors")
    model = mlp.load(tmp_path / "model.safetensors", device="cpu")
    assert model.classes_.tolist() == sorted(labels)
    assert model.predict(x).dtype.kind == y.dtype.kind
    assert (model.predict(x) == y).mean() > 0.98
    np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1)
    assert model.evaluate(x, y)["log_loss"] == pytest.approx(
        log_loss(y, model.predict_proba(x)), abs=1e-9
    )


def test_saved_or_pickled_model_gives_identical_predictions(fitted, tmp_path):
    table, _ = make_houses(50, 6)
    fitted.save(tmp_path / "집.safetensors")
    for copy in (
        mlp.load(tmp_path / "집.safetensors", device="cpu"),
        pickle.loads(pickle.dumps(fitted)),
    ):
        np.testing.assert_array_equal(copy.predict(table), fitted.predict(table))
        np.testing.assert_array_equal(copy.predict_interval(table), fitted.predict_interval(table))
        assert (copy.oof_scores_, copy.target_name_) == (fitted.oof_scores_, "price")


def test_weights_move_the_predictions_to_the_weighted_mean():
    x, y = np.zeros((400, 1)), np.tile([0, 1], 200)
    options = {"epochs": 40, "learning_rate": 0.03}
    by_class = Classifier(class_weight={1: 3}, **options).fit(x, y)
    by_row = Regressor(**options).fit(x, y, sample_weight=1 + 2 * y)
    balanced = Classifier(class_weight="balanced", **options).fit(x, np.arange(400) % 10 == 0)
    assert by_class.predict_proba(x[:1])[0, 1] == pytest.approx(0.75, abs=0.04)
    assert by_row.predict(x[:1])[0] == pytest.approx(0.75, abs=0.04)
    assert balanced.predict_proba(x[:1])[0, 1] == pytest.approx(0.5, abs=0.04)


def test_zero_weight_rows_are_ignored(table):
    x, y, _ = table
    weights = np.arange(len(y)) % 3 > 0
    corrupted = Regressor().fit(np.where(weights[:, None], x, 99), y, sample_weight=weights)
    np.testing.assert_array_equal(
        corrupted.predict(x), Regressor().fit(x[weights], y[weights]).predict(x)
    )


def test_targets_keep_their_precision_and_shape(table):
    x, y, _ = table
    targets = np.column_stack([1e9 + y.astype(float), 1e-6 * x[:, 0]])
    model = Regressor(epochs=60).fit(x, targets)
    assert r2_score(targets, model.predict(x), multioutput="raw_values").min() > 0.9
    assert model.predict_interval(x, 0.8).shape == (len(x), 2, 2)


def test_results_depend_on_the_seed_and_not_on_threads_or_engine(table):
    x, y, _ = table
    first = Regressor(n_jobs=1, epochs=4).fit(x, y).predict(x)
    np.testing.assert_array_equal(Regressor(n_jobs=3, epochs=4).fit(x, y).predict(x), first)
    np.testing.assert_allclose(
        Regressor(engine="autograd", epochs=4).fit(x, y).predict(x), first, atol=1e-3
    )
    assert not np.allclose(Regressor(random_state=1, epochs=4).fit(x, y).predict(x), first)


@pytest.mark.parametrize("size", [1, 2, 7, 10, 15])
def test_hyperparameters_apply_to_every_network(table, size):
    model = Regressor(hidden=(5, 3), epochs=2, learning_rate=0.02, ensemble_size=size).fit(
        *table[:2]
    )
    assert len(model.ensemble_.networks) == size
    for trainer in model.ensemble_.networks:
        assert [layer.units for layer in trainer.model.layers if isinstance(layer, mlp.Dense)] == [
            5,
            3,
            1,
        ]
        assert (len(trainer.history.epoch), trainer.optimizer.schedule.warmup_target) == (2, 0.02)


def test_estimators_work_in_sklearn_pipeline_and_grid_search(table):
    x, y, sign = table
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Regressor()), {"mlpregressor__epochs": [1, 60]}, cv=2
    )
    assert search.fit(x, y).best_params_ == {"mlpregressor__epochs": 60}
    assert search.best_score_ > cross_val_score(LinearRegression(), x, y, cv=2).mean() - 0.2
    assert cross_val_score(Classifier(epochs=40), x, sign, cv=2).mean() > 0.8


@pytest.mark.parametrize(
    ("create_estimator", "y", "message"),
    [
        (Regressor, [1.0, np.nan, 3.0, 4.0], "position 1"),
        (Regressor, list("abab"), "MLPClassifier"),
        (Regressor, [1, 2, 3], "4 rows"),
        (Classifier, ["a", None, "b", "a"], "position 1"),
        (Classifier, [1, 1, 1, 1], "one class"),
        (Classifier, [0.1, 0.2, 0.3, 0.4], "MLPRegressor"),
        (Classifier, np.array([1, "a", 1, "a"], object), "all text"),
        (partial(Classifier, class_weight={"A": 2}), list("abab"), "'A'"),
        (partial(Classifier, class_weight={1: 2}), list("abab"), "the labels are"),
        (partial(Regressor, hidden=(8, 0)), [1, 2, 3, 4], "hidden"),
        (partial(Regressor, ensemble_size=7), [1, 2, 3, 4], "ensemble_size"),
    ],
)
def test_invalid_input_raises_descriptive_error(create_estimator, y, message):
    with pytest.raises(ValueError, match=message):
        create_estimator().fit(np.arange(8.0).reshape(4, 2), y)


def test_too_many_classes_are_rejected():
    with pytest.raises(ValueError, match="limit is 1,000"):
        Classifier().fit(np.arange(6000.0)[:, None], np.arange(6000) // 3)


def test_a_very_wide_table_gets_few_inputs_per_column():
    table = EncodedTable.from_arrays(
        np.random.default_rng(0).normal(size=(200, 3000)), *np.zeros((2, 200, 0), int)
    )
    for member in config.choose_ensemble_config(
        table, 1, False, config.HyperparameterOverrides()
    ).members:
        assert (
            InputEncoder.fit(table.take(slice(20)), member.encoding_config, NO_CATEGORIES).width
            == 3000
        )


def test_divergence_error_names_learning_rate(table):
    with pytest.raises(mlp.DivergenceError, match="Lower learning_rate"):
        Regressor(learning_rate=1e6).fit(*table[:2])


def test_bin_encoding_is_piecewise_linear_between_quantiles():
    values = np.arange(101.0)[:, None]
    table = EncodedTable.from_arrays(values, *np.zeros((2, 101, 0), np.int32))
    with warnings.catch_warnings(action="error"):
        inputs = InputEncoder.fit(table, EncodingConfig(bins=4), NO_CATEGORIES).transform(table)
    expected = np.clip((values - [0, 25, 50, 75]) / 25, 0, 1)
    np.testing.assert_allclose(inputs[:, 1:], expected - expected.mean(axis=0), atol=1e-5)
