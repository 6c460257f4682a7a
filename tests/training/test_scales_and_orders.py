"""Precision loss in float32, losses of scaled targets, and the argument order of custom losses."""

import numpy as np
import pandas as pd
import pytest
import torch
from trainers import QUIET, make_regressor, make_stateful_regressor

import mlp

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 4)), columns=list("abcd"))


@pytest.mark.parametrize(
    "column", [1.7e9 + RNG.uniform(0, 60, 200), 10**12 + np.arange(200), 1 + 1e-8 * X.a.to_numpy()]
)
def test_column_that_loses_precision_in_float32_is_rejected_by_name(column):
    for x, y, name in [
        (X.assign(c=column), X.a, "'c' of x"),
        (X.assign(c=column).to_numpy(), X.a, "2 of x"),
        (torch.tensor(X.assign(c=column).to_numpy()), X.a, "2 of x"),
        (X, pd.Series(column, name="when"), "when of y"),
        (X, list(column), "0 of y"),
    ]:
        with pytest.raises(ValueError, match=f"Column {name}.*Subtract"):
            make_stateful_regressor().fit(x, y, **QUIET)


@pytest.mark.parametrize(
    "column", [1.7e9 + RNG.uniform(0, 3e7, 200), np.full(200, 1.7e9 + 1), X.a + 0.3 - X.a]
)
def test_wide_and_constant_columns_of_large_values_train(column):
    trainer = make_regressor(mlp.Adam(0.1), ["r2"], layers=[mlp.Normalization(), mlp.Dense(1)])
    history = trainer.fit(X.assign(c=column), X.a, epochs=20, **QUIET)

    assert history["r2"][-1] > 0.99


def mape(y_true, y_pred):
    return 100 * torch.mean(torch.abs((y_true - y_pred) / y_true))


def mape_prediction_first(y_pred, y_true):
    return 100 * (abs(y_true - y_pred) / y_true).mean()


def mape_documented_order(prediction, target):
    return 100 * (abs(target - prediction) / target).mean()


@pytest.mark.parametrize("loss", [mape, mape_prediction_first, mape_documented_order, "mape"])
def test_keras_parameter_names_determine_the_argument_order(loss):
    y, metrics = 30 + X.a, [mape_prediction_first, "MAPE"] + [mape] * (loss is mape)
    trainer = mlp.Trainer(make_regressor().model, loss, metrics=metrics, device="cpu")
    expected = 100 * (abs(y - trainer.predict(X)[:, 0]) / y).mean()

    assert list(trainer.evaluate(X, y).values()) == pytest.approx([expected] * (len(metrics) + 1))


@pytest.mark.parametrize("loss", [mape, "mape", "msle"])
def test_relative_loss_is_minimised_in_original_units(loss):
    """The best constant for 1 and 100 is 1 by MAPE, and 13.2 by MSLE."""
    model = mlp.MLP(1, [mlp.Dense(1)])
    rate = mlp.optimizers.schedules.CosineDecay(0.03, 200)
    trainer = mlp.Trainer(model, loss, mlp.Adam(rate, 0.5), scale_target=True, device="cpu")
    trainer.fit([0, 0], [1, 100], epochs=200, **QUIET)

    assert trainer.predict([0]).item() == pytest.approx(13.2 if loss == "msle" else 1, abs=0.2)


def test_trainers_of_one_model_share_its_target_scaling(table):
    x, y, _ = table
    first = make_regressor()
    second = mlp.Trainer(first.model, "mse", scale_target=True, device="cpu")
    first.predict(x)
    second.fit(x, 1000 + y, **QUIET)

    assert first.scale_target and np.array_equal(first.predict(x), second.predict(x))
