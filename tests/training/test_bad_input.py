"""Invalid input is rejected before training, with its cause, and leaves the trainer unchanged."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from trainers import (
    QUIET,
    HookCallback,
    have_same_weights,
    make_classifier,
    make_regressor,
    make_stateful_regressor,
)

import mlp

X = np.random.default_rng(0).normal(size=(40, 4))
Y = X[:, 0] * 2
FRAME = pd.DataFrame(X, columns=list("abcd"))


def copy_with_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


INVALID_FIT_CASES = [
    ({"x": copy_with_value(X, (3, 1), np.nan)}, r"x is NaN.* row 3, column 1"),
    ({"x": copy_with_value(X, (5, 2), -np.inf)}, r"x is infinite.* row 5, column 2"),
    ({"x": copy_with_value(X, (5, 2), 1e60)}, r"too large for float32.* row 5"),
    ({"x": copy_with_value(X, (5, 2), 1e30)}, "Input 2 is too large"),
    ({"x": FRAME.assign(b=pd.array([None, *range(39)], "Int64"))}, "NaN.* row 0, column 'b'"),
    ({"x": np.ma.masked_array(X, copy_with_value(X * 0, (2, 3), 1))}, "NaN.* row 2, column 3"),
    ({"x": FRAME.assign(c="red")}, "Column 'c' .* not numeric.*MLPClassifier"),
    ({"x": FRAME.assign(c=[1.5] * 39 + ["-"])}, "Column 'c' .* not numeric"),
    ({"x": FRAME.assign(d=pd.Timestamp("2020"))}, "Column 'd' .* not numeric"),
    ({"x": FRAME.set_axis(list("aabc"), axis=1)}, "Several columns are named 'a'"),
    ({"x": X + 1j}, "not real numbers"),
    ({"x": torch.tensor(X + 1j)}, "not real numbers"),
    ({"x": [[1, 2, 3, 4], [1]]}, "rows of equal length"),
    ({"x": X[:, :3]}, "takes 4 inputs, but x has 3"),
    ({"x": X[:0], "y": Y[:0]}, r"shape is \(0, 4\)"),
    ({"x": X[:, :, None]}, r"shape is \(40, 4, 1\)"),
    ({"x": scipy.sparse.csr_matrix(X)}, "toarray"),
    ({"y": None}, "y is missing"),
    ({"y": Y[1:]}, r"40 rows.*\(39, 1\)"),
    ({"y": Y[None]}, r"40 rows.*\(1, 40\)"),
    ({"y": X[:, :3]}, "1 output.*3 column"),
    ({"y": copy_with_value(Y, 7, np.nan)}, "y is NaN.* row 7"),
    ({"y": ["예", "아니오"] * 20}, "only numbers.*MLPClassifier"),
    ({"x": FRAME, "y": pd.Series(Y).sort_values()}, "different orders"),
    ({"x": FRAME, "sample_weight": pd.Series(Y * Y).sort_values()}, "different orders"),
    ({"sample_weight": np.ones(39)}, "each of 40 rows"),
    ({"sample_weight": -np.ones(40)}, "not be negative"),
    ({"sample_weight": np.zeros(40)}, "zero"),
    ({"sample_weight": np.arange(40) < 30, "validation_split": 0.25}, "zero for all validation"),
    ({"class_weight": {0: 2}}, "one class per row"),
    ({"epochs": 2.5}, "epochs must be a whole number"),
    ({"batch_size": 0}, "batch_size must be"),
    ({"shuffle": "False"}, "shuffle must be True or False"),
    ({"verbose": 3}, "Unknown verbose"),
    ({"epoch": 3}, "epoch"),
    ({"validation_split": 25}, "below 1"),
    ({"validation_split": 0.99}, "one side empty"),
    ({"validation_split": 0.2, "validation_data": (X, Y)}, "not both"),
    ({"validation_split": 0.2, "validation_rows": "rnadom"}, "Did you mean 'random'"),
    ({"validation_rows": "random"}, "has no effect without validation_split"),
    ({"validation_freq": 2}, "has no effect without validation"),
    ({"validation_data": X}, r"must be \(x, y\)"),
    ({"validation_data": (X[:, :2], Y)}, "In validation_data.*2 columns"),
    ({"validation_data": (X, X)}, "1 output.*4 column"),
    ({"callbacks": [mlp.EarlyStopping]}, "not an instance"),
    ({"callbacks": [mlp.EarlyStopping()]}, "without validation rows.*loss, mae"),
    ({"callbacks": [mlp.ReduceLROnPlateau("mea")]}, "Choose from: loss, mae"),
    ({"callbacks": [HookCallback(epoch_ends=print)]}, "Did you mean 'on_epoch_end'"),
    (
        {"callbacks": [mlp.EarlyStopping()], "validation_split": 0.2, "validation_freq": 2},
        "none of these epochs is validated",
    ),
]


@pytest.mark.parametrize(("arguments", "message"), INVALID_FIT_CASES)
def test_rejected_fit_does_not_affect_the_next_fit(arguments, message):
    trainer, reference = make_stateful_regressor(), make_stateful_regressor()
    with pytest.raises((TypeError, ValueError), match=message):
        trainer.fit(**{"x": X, "y": Y} | QUIET | arguments)

    for each in (trainer, reference):
        each.fit(FRAME.add_prefix("new_") + 1, Y + 1, **QUIET)
    assert have_same_weights(trainer, reference)


def test_loss_overflow_from_targets_is_not_reported_as_divergence(on):
    trainer = make_stateful_regressor(scale_target=False, **on)
    with pytest.raises(ValueError, match="before training has begun.*scale_target"):
        trainer.fit(X, Y * 1e30, **QUIET)
    assert have_same_weights(trainer, make_stateful_regressor())
    with pytest.raises(ValueError, match="among the validation rows"):
        trainer.fit(X, Y, validation_data=(X, Y * 1e30), **QUIET)
    with pytest.raises(ValueError, match="not finite"):
        trainer.evaluate(X, Y * 1e30)


def test_nan_in_the_last_row_of_a_large_table_is_rejected_by_predict_and_evaluate():
    x = copy_with_value(np.zeros((70_000, 4), np.float32), (69_999, 3), np.nan)
    trainer = make_regressor()
    for call in (lambda: trainer.predict(x), lambda: trainer.evaluate(x, x[:, 0])):
        with pytest.raises(ValueError, match="row 69999, column 3"):
            call()


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [1, 2], "from 0 to 1, but row 1 of y is 2.*MLPClassifier"),
        ({}, [-1, 1], "row 0 of y is -1"),
        ({"units": 3}, [3, 5], "from 0 to 2"),
        ({"units": 3}, [0, 0.5], "whole numbers"),
        ({"units": 2}, [[0, 1], [1, 0]], "use loss='categorical_crossentropy'"),
        ({"units": 2, "loss": "categorical_crossentropy"}, [0, 1], "sparse_categorical"),
        ({"units": 2, "loss": "categorical_crossentropy"}, [[1, 1], [0, 1]], "one-hot"),
        ({"loss": "mse"}, [0.3, 0.4], "'accuracy' needs targets that are 0 or 1"),
    ],
)
def test_labels_outside_the_loss_domain_are_rejected(options, labels, message):
    trainer = make_classifier(**options)
    for method in (trainer.fit, trainer.evaluate):
        with pytest.raises(ValueError, match=message):
            method(X, labels * 20)


@pytest.mark.parametrize("class_weight", [{2: 1}, {"0": 1}, {0: -1}, {0: 0, 1: 0}, "auto", [1, 2]])
def test_invalid_class_weight_is_rejected(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        make_classifier().fit(X, Y > 0, class_weight=class_weight)


@pytest.mark.parametrize(
    ("output_layer_args", "loss", "options", "message"),
    [
        ((1, "softmax"), "bce", {}, "always 1.*sigmoid"),
        ((1, "softmax"), "sparse_categorical_crossentropy", {}, "always 1"),
        ((1, "sigmoid"), "categorical_crossentropy", {}, "ends in softmax"),
        ((1, None), "sparse_categorical_crossentropy", {"from_logits": True}, "always zero"),
        ((1, "relu"), "bce", {}, "ends in sigmoid"),
        ((1, "sigmoid"), "bce", {"from_logits": True}, "gives no logits"),
        ((1, None), "mse", {"from_logits": True}, "applies to a cross-entropy"),
        ((1, "sigmoid"), "bce", {"scale_target": True}, "for regression"),
        ((1, "relu"), "mse", {"scale_target": True}, "must be linear"),
        ((2, "softmax"), torch.nn.NLLLoss(), {}, "log-probabilities"),
        ((1, None), torch.nn.MSELoss(reduction="sum"), {}, "batch size"),
        ((1, None), torch.nn.MSELoss, {}, "not its class"),
        ((1, None), "mes", {}, "Unknown loss"),
        ((1, None), "mse", {"optimizer": "adma"}, "Did you mean 'adam'"),
        ((1, None), "mse", {"optimizer": torch.optim.Adam}, "mlp.Adam"),
        ((1, None), "mse", {"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
        ((1, None), "mse", {"metrics": ["mae", "mae"]}, "is taken"),
        ((1, None), "mse", {"engine": "numba"}, "Unknown engine"),
        ((1, None), "mse", {"precision": "float16"}, "Unknown precision"),
        ((1, None), "mse", {"seed": -1}, "seed must be"),
        ((1, None, True), torch.nn.MSELoss(), {"engine": "compiled"}, "compiled engine cannot"),
    ],
)
def test_incompatible_model_loss_and_options_are_rejected(
    output_layer_args, loss, options, message
):
    with pytest.raises((TypeError, ValueError), match=message):
        mlp.Trainer(mlp.MLP(4, [mlp.Dense(*output_layer_args)]), loss, **options).fit(X, Y * 0)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: mlp.Adam(0.1, lr=0.07), "not both"),
        (lambda: mlp.AdamW(beta1=0.5), "beta1"),
        (lambda: mlp.SGD(float("nan")), "learning_rate must be"),
        (lambda: mlp.SGD(nesterov=True), "without momentum"),
        (lambda: mlp.RMSprop(clipnorm=1, clipvalue=1), "only one"),
        (lambda: setattr(mlp.Huber(), "delta", 2), "Make a new Huber"),
        (lambda: setattr(mlp.L1L2(), "l1", 2), "Make a new L1L2"),
        (lambda: setattr(make_regressor("sgd").optimizer, "momentum", 0.9), "new optimizer"),
        (lambda: setattr(make_regressor(), "loss", "mae"), "loss"),
        (lambda: mlp.Dense(1, "rleu"), "Did you mean 'relu'"),
        (lambda: mlp.MLP(3, [mlp.Dense(1, input_dim=4)]), "expects rows shaped"),
        (lambda: mlp.Dropout(1), "below 1"),
        (lambda: mlp.EarlyStopping(mode="lowest"), "Unknown mode"),
        (lambda: mlp.ReduceLROnPlateau(factor=1), "below 1"),
        (lambda: mlp.ModelCheckpoint("a", initial_value_threshold=1), "save_best_only"),
        (lambda: mlp.LearningRateScheduler(0.1), "must be a function"),
        (
            lambda: make_regressor(layers=[mlp.Dense(1, trainable=False)]).fit(X, Y),
            "nothing to train",
        ),
    ],
)
def test_invalid_or_ineffective_options_are_rejected(action, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        action()


@pytest.mark.parametrize("save_freq", ["epoch", 1])
@pytest.mark.parametrize("optimizer", [mlp.SGD, mlp.RMSprop, mlp.Adam])
def test_divergence_names_its_epoch_and_cause_and_is_never_saved(
    optimizer, save_freq, on, tmp_path
):
    trainer, path = make_regressor(optimizer(1e6), **on), tmp_path / "best.safetensors"
    checkpoint = mlp.ModelCheckpoint(path, "loss", save_best_only=True, save_freq=save_freq)

    with pytest.raises(mlp.DivergenceError, match=r"epoch 1.*learning rate.*1e\+06"):
        trainer.fit(X, Y, epochs=5, callbacks=[checkpoint], **QUIET)
    assert have_same_weights(trainer, make_regressor()) and not path.exists()


def test_late_divergence_leaves_the_best_weights_in_memory_and_on_disk(on, tmp_path):
    trainer, path = make_regressor("sgd", **on), tmp_path / "best.safetensors"
    callbacks = [
        mlp.LearningRateScheduler(lambda epoch: 0.01 if epoch < 3 else 1e6),
        mlp.EarlyStopping(patience=9),
        mlp.ModelCheckpoint(path, save_best_only=True),
    ]

    with pytest.raises(mlp.DivergenceError, match="epoch 4"):
        trainer.fit(X, Y, epochs=9, validation_data=(X, Y), callbacks=callbacks, **QUIET)
    assert trainer.evaluate(X, Y)["loss"] == min(trainer.history["val_loss"])
    assert have_same_weights(mlp.load(path), trainer)


def test_large_weights_for_a_large_target_are_not_reported_as_divergence(on):
    trainer = make_regressor(mlp.SGD(0.1), layers=[mlp.Dense(1)], **on)
    trainer.fit(X, 200_000 + 50_000 * Y, epochs=60, **QUIET)

    assert trainer.get_weights()[1] == pytest.approx(200_000, rel=1e-3)
