"""Metrics equal scikit-learn's over the full dataset, for any batch size."""

import numpy as np
import pytest
from sklearn import metrics as sk
from trainers import QUIET, make_classifier, make_regressor

import mlp

CLASSIFICATION_METRICS = ["accuracy", "auc", "precision", "recall", "f1"]


def compute_sklearn_scores(y, predicted, probabilities, average, **auc_options):
    precision_recall_f1 = sk.precision_recall_fscore_support(
        y, predicted, average=average, zero_division=0
    )[:3]
    auc = sk.roc_auc_score(y, probabilities, **auc_options)
    return dict(
        zip(
            CLASSIFICATION_METRICS,
            [np.mean(y == predicted), auc, *precision_recall_f1],
            strict=True,
        )
    )


def assert_metrics_match(trainer, x, y, expected):
    """Compare `expected` with `evaluate`, and with the logs of an epoch at learning rate 0."""
    trainer.optimizer.learning_rate = 0
    weights = np.linspace(0, 2, len(x))  # As in Keras, they apply to the loss alone.
    history = trainer.fit(x, y, 7, sample_weight=weights, validation_data=(x, y, weights), **QUIET)
    scores = trainer.evaluate(x, y, 7, sample_weight=weights)
    for name, value in expected.items():
        actual = [scores[name], *history[name], *history[f"val_{name}"]]
        assert actual == pytest.approx([value] * 3, rel=1e-4), name


@pytest.mark.parametrize("units", [1, 2])
def test_binary_metrics_match_sklearn(units, table, on):
    x, _, y = table
    trainer = make_classifier(units, CLASSIFICATION_METRICS, **on)
    predictions = trainer.predict(x)[:, -1]

    assert_metrics_match(
        trainer, x, y, compute_sklearn_scores(y, predictions > 0.5, predictions, "binary")
    )


@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", "categorical_crossentropy"])
def test_multiclass_metrics_are_macro_averaged(loss, table, on):
    x, labels = table[0], np.digitize(table[1], [-1, 0, 3])
    trainer = make_classifier(4, CLASSIFICATION_METRICS, loss=loss, **on)
    predictions = trainer.predict(x)
    expected = compute_sklearn_scores(
        labels, predictions.argmax(1), predictions, "macro", multi_class="ovr"
    )

    assert predictions.sum(1) == pytest.approx(1, abs=1e-6)
    assert_metrics_match(trainer, x, labels if "sparse" in loss else np.eye(4)[labels], expected)


def test_multilabel_metrics_are_micro_averaged(table, on):
    x, y = table[0], table[0][:, :3] > 0
    trainer = make_classifier(3, ["binary_accuracy", *CLASSIFICATION_METRICS[1:]], loss="bce", **on)
    predictions = trainer.predict(x).ravel()
    expected = compute_sklearn_scores(y.ravel(), predictions > 0.5, predictions, "binary")
    expected["binary_accuracy"] = expected.pop("accuracy")

    assert_metrics_match(trainer, x, y, expected)
    with pytest.warns(UserWarning, match="binary_accuracy"):
        make_classifier(3, loss="bce").evaluate(x, y)


@pytest.mark.parametrize("units", [1, 2])
def test_regression_metrics_are_in_original_units(units, table, on):
    x, y = table[0], 500 + 40 * table[0][:, :units]
    reference_metrics = {
        "mae": sk.mean_absolute_error,
        "MSE": sk.mean_squared_error,
        "rmse": lambda y, predictions: sk.mean_squared_error(y, predictions) ** 0.5,
        "r2": sk.r2_score,
        "median_absolute_error": sk.median_absolute_error,
    }
    names = [*list(reference_metrics)[:4], sk.median_absolute_error]
    trainer = make_regressor("adam", names, layers=[mlp.Dense(units)], scale_target=True, **on)
    trainer.fit(x, y, **QUIET)

    assert_metrics_match(
        trainer, x, y, {name: f(y, trainer.predict(x)) for name, f in reference_metrics.items()}
    )


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        ([-9, 9, -9, 9], [0.5, 0.5, 0.5, 0.5, 0.5]),
        ([0, 0, 0, 0], [0.5, 0.5, 0, 0, 0]),  # A probability of exactly 0.5 is class 0.
        ([-1, 0.25, 0.25, 1], [0.75, 0.875, 2 / 3, 1, 0.8]),
    ],
)
def test_ties_and_thresholds_match_closed_form_values(logits, expected, on):
    model = mlp.MLP(1, [mlp.Dense(1, kernel_initializer="ones")])
    trainer = mlp.Trainer(model, "bce", metrics=CLASSIFICATION_METRICS, from_logits=True, **on)
    scores = trainer.evaluate(logits, [0, 0, 1, 1], batch_size=2)

    assert [scores[name] for name in CLASSIFICATION_METRICS] == pytest.approx(expected)


def test_the_auc_of_one_class_is_nan_and_cannot_be_monitored(table):
    x, _, y = table
    trainer, positives = make_classifier(metrics=["AUC"]), (x[y == 1], y[y == 1])

    assert np.isnan(trainer.evaluate(*positives)["AUC"])
    with pytest.raises(ValueError, match="only one class"):
        trainer.fit(x, y, validation_data=positives, callbacks=[mlp.EarlyStopping("val_auc")])
