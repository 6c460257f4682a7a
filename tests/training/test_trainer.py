"""The behaviour of `fit`, `evaluate` and `predict`."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special
from sklearn import metrics
from trainers import (
    QUIET,
    HookCallback,
    flatten_weights,
    have_same_weights,
    make_classifier,
    make_regressor,
    make_stateful_regressor,
)

import mlp


def fit_trainer(trainer, x, y, **options):
    trainer.fit(x, y, **{"epochs": 2} | QUIET | options)
    return trainer


def copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


INPUT_FORMATS = {
    "column": lambda x, y: (x, y[:, None]),
    "lists": lambda x, y: (x.tolist(), y.tolist()),
    "pandas": lambda x, y: (pd.DataFrame(x, columns=list("abcd")), pd.Series(y)),
    "nullable": lambda x, y: (pd.DataFrame(x).astype("Float64"), pd.DataFrame({"price": y})),
    "tensors": lambda x, y: (torch.tensor(x, requires_grad=True), torch.tensor(y).double()),
    "fortran": lambda x, y: (np.asfortranarray(x, np.float64), y.astype(">f4")),
    "reversed": lambda x, y: (x[::-1].copy()[::-1], y[::-1].copy()[::-1]),
    "read-only": lambda x, y: (copy_read_only(x), copy_read_only(y)),
}


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_all_input_formats_train_identically(input_format, table, on):
    x, y = INPUT_FORMATS[input_format](*table[:2])
    trainer, reference = (
        fit_trainer(make_regressor(**on), x, y),
        fit_trainer(make_regressor(**on), *table[:2]),
    )

    assert have_same_weights(trainer, reference)
    assert np.array_equal(trainer.predict(x), reference.predict(table[0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_column_slices_of_a_memmap_train_like_an_array(dtype, table, on, tmp_path):
    np.save(tmp_path / "table.npy", np.c_[table[:2]].astype(dtype))
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")

    trainer = fit_trainer(make_stateful_regressor(**on), mapped[:, :4], mapped[:, 4])
    assert have_same_weights(trainer, fit_trainer(make_stateful_regressor(**on), *table[:2]))


def test_dataframe_of_mixed_numeric_dtypes_needs_no_conversion(table):
    x = pd.DataFrame(table[0], columns=list("abcd"), dtype=float)
    x = x.assign(a=(x.a * 5).astype(int), b=x.b > 0, c=(x.c > 0).astype(int).astype("category"))

    expected = fit_trainer(make_classifier(), x.astype(float).to_numpy(), table[2])
    assert have_same_weights(fit_trainer(make_classifier(), x, table[2] > 0), expected)


def test_one_row_gives_one_row_of_predictions(table, on):
    x = pd.DataFrame(table[0], columns=list("abcd"))
    trainer = fit_trainer(make_regressor(**on), x, table[1])

    for row in (x[:1], x.iloc[0], x.iloc[0][::-1], table[0][0], table[0][0].tolist()):
        prediction = trainer.predict(row)
        assert (prediction.shape, prediction.dtype) == ((1, 1), np.float32)
        assert prediction == pytest.approx(trainer.predict(x)[:1], abs=1e-6)


@pytest.mark.parametrize("names", [["키", "b", "c", "d"], [3, 1, 0, 2]])
def test_columns_are_matched_by_name(names, table):
    x, y = pd.DataFrame(table[0], columns=names), table[1]
    trainer = fit_trainer(make_regressor(), x, y)
    shuffled = x[sorted(names, key=str)]

    for other in (shuffled, shuffled.assign(extra="text")):
        assert np.array_equal(trainer.predict(other), trainer.predict(x))
        assert trainer.evaluate(other, y) == trainer.evaluate(x, y)
    history = trainer.fit(shuffled, y, validation_data=(shuffled, y), **QUIET)
    assert history["val_loss"] == [trainer.evaluate(table[0], y)["loss"]]
    renamed = x.rename(columns={names[1]: "other"})
    for incomplete in (renamed, renamed.iloc[0]):
        with pytest.raises(ValueError, match=f"lacks the column.*'{names[1]}'"):
            trainer.predict(incomplete)


def test_several_targets_are_learned_and_matched_by_name(table, on):
    x, y = table[0], pd.DataFrame({"small": table[0][:, 0], "large": 5000 + 100 * table[0][:, 1]})
    trainer = make_regressor(mlp.Adam(0.1), layers=[mlp.Dense(2)], scale_target=True, **on)
    fit_trainer(trainer, x, y, epochs=30)

    assert metrics.r2_score(y, trainer.predict(x), multioutput="raw_values").min() > 0.99
    assert trainer.evaluate(x, y[["large", "small"]]) == trainer.evaluate(x, y)


def test_multilabel_targets_are_learned(table, on):
    x, y = table[0], table[0][:, :3] > 0
    trainer = fit_trainer(
        make_classifier(3, ["binary_accuracy"], loss="bce", **on), x, y, epochs=25
    )

    assert (
        trainer.evaluate(x, y)["binary_accuracy"] == ((trainer.predict(x) > 0.5) == y).mean() > 0.9
    )


@pytest.mark.parametrize(
    ("loss", "activation", "oracle"),
    [
        ("mean_squared_error", None, lambda y, p: (p - y) ** 2),
        ("mae", None, lambda y, p: abs(p - y)),
        (mlp.Huber(0.5), None, lambda y, p: special.huber(0.5, p - y)),
        ("binary_crossentropy", "sigmoid", lambda y, p: -np.log(np.where(y, p, 1 - p))),
        ("categorical_crossentropy", "softmax", lambda y, p: -3 * y * np.log(p)),
        ("sparse_categorical_crossentropy", "softmax", lambda y, p: -3 * y * np.log(p)),
    ],
)
def test_the_loss_is_the_weighted_sum_over_the_row_count_plus_penalties(
    loss, activation, oracle, table, on
):
    x, labels, weights = table[0], np.arange(120) % 3, np.linspace(0, 3, 120)
    y = labels if str(loss).startswith("sparse") else np.eye(3)[labels]
    layer = mlp.Dense(3, activation, True, "he_normal", "ones", mlp.L1L2(0.1, 0.2), "l1")
    trainer = mlp.Trainer(mlp.MLP(4, [layer], seed=0), loss, mlp.SGD(0.0), **on)
    kernel = trainer.get_weights()[0]
    penalty = 0.1 * abs(kernel).sum() + 0.2 * (kernel**2).sum() + 0.01 * 3
    rows = oracle(np.eye(3)[labels], trainer.predict(x)).mean(1)
    expected = pytest.approx((rows * weights).mean() + penalty, rel=1e-5)

    for batch_size in (7, 119, 10**9):
        assert trainer.evaluate(x, y, batch_size, sample_weight=weights)["loss"] == expected
        history = trainer.fit(
            x, y, batch_size, sample_weight=weights, validation_data=(x, y, weights), **QUIET
        )
        assert history["loss"][0] == expected and history["val_loss"][0] == expected


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize(
    ("loss", "activation", "kernel", "expected_loss"),
    [
        ("bce", "sigmoid", [100], 100),
        ("sparse_categorical_crossentropy", "softmax", [-100, 100], 200),
    ],
)
def test_huge_logits_keep_their_loss_and_gradient(
    loss, activation, kernel, expected_loss, from_logits, on
):
    model = mlp.MLP(1, [mlp.Dense(len(kernel), None if from_logits else activation, False)])
    model.set_weights([[kernel]])
    trainer = mlp.Trainer(model, loss, mlp.SGD(1.0), from_logits=from_logits, **on)

    assert trainer.predict([[1]])[0, -1] == (100 if from_logits else 1)  # As in Keras.
    assert trainer.fit([1, -1], [0, 1], **QUIET)["loss"] == [pytest.approx(expected_loss)]
    assert trainer.get_weights()[0][0, -1] == pytest.approx(99)


def compute_adam_steps(lr, decay=0.0):
    m = v = 0
    w = 1.0
    for t in (1, 2, 3):
        g, w = 2 * w, w - lr * decay * w
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w -= lr * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t) * m / (v**0.5 + 1e-7)
    return w


def compute_rmsprop_steps():
    v, w = 0, 1.0
    for _ in range(3):
        v = 0.9 * v + 0.1 * (2 * w) ** 2
        w -= 0.001 * 2 * w / (v + 1e-7) ** 0.5
    return w


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        ("sgd", 0.98**3),
        (mlp.SGD(0.25, momentum=0.5), -0.25),
        (mlp.SGD(0.25, momentum=0.5, nesterov=True), -0.109375),
        (mlp.SGD(0.1, weight_decay=1), 0.7**3),
        *((mlp.SGD(0.1, **{k: 0.5}), 0.85) for k in ("clipnorm", "clipvalue", "global_clipnorm")),
        ("rmsprop", compute_rmsprop_steps()),
        ("Adam", compute_adam_steps(0.001)),
        (mlp.AdamW(0.07), compute_adam_steps(0.07, 0.004)),
    ],
    ids=str,
)
def test_three_optimizer_steps_on_a_quadratic_match_the_formulas(optimizer, expected, on):
    model = mlp.MLP(1, [mlp.Dense(1, use_bias=False, kernel_initializer="ones")])
    trainer = fit_trainer(mlp.Trainer(model, "mse", optimizer, **on), [1], [0], epochs=3)

    assert trainer.get_weights()[0].item() == pytest.approx(expected, abs=3e-6)


def test_class_weights_are_row_weights_in_training_only(table, on):
    x, y = table[0], (table[1] > 1).astype(int)
    balanced = len(y) / (2 * np.bincount(y))
    by_row = fit_trainer(make_classifier(**on), x, y, sample_weight=balanced[y])

    for class_weight in ("balanced", dict(enumerate(balanced))):
        trainer = fit_trainer(
            make_classifier(**on), x, y, class_weight=class_weight, validation_data=(x, y)
        )
        assert have_same_weights(trainer, by_row)
        assert trainer.history["val_loss"][-1] == trainer.evaluate(x, y)["loss"]


def test_rows_are_reshuffled_each_epoch_unless_shuffle_is_false():
    def record_row_orders(**options):
        batch_targets = []

        def loss(prediction, target):
            batch_targets.append(target.ravel().tolist())
            return (prediction - target) ** 2

        trainer = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), loss, seed=0, device="cpu")
        fit_trainer(trainer, np.arange(20), np.arange(20), **options)
        return batch_targets[-2:]

    first, second = record_row_orders()
    assert sorted(first) == sorted(second) == list(range(20)) != first != second
    assert record_row_orders(shuffle=False) == [list(range(20))] * 2


def test_rows_sorted_by_class_train_as_well_as_shuffled_ones(table, on):
    x, _, y = table
    scores = [
        fit_trainer(make_classifier(**on), x[rows], y[rows], epochs=10).evaluate(x, y)["accuracy"]
        for rows in (y.argsort(), np.arange(120))
    ]

    assert min(scores) > 0.9 and scores[0] == pytest.approx(scores[1], abs=0.04)


def test_seed_determines_the_trained_weights(table, on):
    def fit_with_seed(seed):
        options = {"validation_split": 0.3, "validation_rows": "random"}
        return fit_trainer(make_stateful_regressor(seed=seed, **on), *table[:2], **options)

    assert have_same_weights(fit_with_seed(1), fit_with_seed(1)) and not have_same_weights(
        fit_with_seed(1), fit_with_seed(2)
    )


def test_second_fit_resumes_and_initial_epoch_only_offsets_the_epoch_index(table, on):
    x, y, _ = table
    uninterrupted, resumed = (
        fit_trainer(make_stateful_regressor(**on), x, y, epochs=5),
        fit_trainer(make_stateful_regressor(**on), x, y),
    )
    history = resumed.fit(x, y, epochs=5, initial_epoch=2, **QUIET)

    assert have_same_weights(resumed, uninterrupted)
    assert (history.epoch, history["loss"]) == ([2, 3, 4], uninterrupted.history["loss"][2:])
    assert resumed.fit(x, y, epochs=5, initial_epoch=5, **QUIET).history == {}


def test_history_matches_keras_layout(table):
    trainer = make_regressor(metrics=["mean_absolute_error"])
    history = trainer.fit(*table[:2], 50, 5, validation_split=0.1, validation_freq=2, **QUIET)
    frame = history.to_frame()

    assert history is trainer.history and "val_loss" in history
    assert history.params == {"verbose": 0, "epochs": 5, "steps": 3}
    assert list(frame) == ["loss", "mean_absolute_error", "val_loss", "val_mean_absolute_error"]
    assert frame["val_loss"].dropna().to_dict() == dict(
        zip([1, 3], history["val_loss"], strict=True)
    )
    assert history.best_epoch("val_mae") == frame["val_mean_absolute_error"].idxmin()


def test_scaling_is_learned_once_from_the_training_rows(table, on):
    x, y = table[0] * [1, 10, 100, 0] + 7, 200_000 + 30_000 * table[1]
    layers = [mlp.Normalization(), mlp.Dense(1)]
    trainer = make_regressor(mlp.Adam(0.1), ["mae"], layers=layers, scale_target=True, **on)
    history = trainer.fit(x, y, epochs=25, validation_split=0.25, **QUIET)
    errors = trainer.predict(x[90:])[:, 0] - y[90:]

    assert history["val_mae"][-1] == pytest.approx(abs(errors).mean(), rel=1e-4)
    assert history["val_loss"][-1] == pytest.approx((errors**2).mean(), rel=1e-4)
    assert (errors**2).mean() < 0.25 * y.var()
    fit_trainer(trainer, x + 1, y + 1000)
    assert trainer.get_weights()[0] == pytest.approx(x[:90].mean(0), rel=1e-5)
    assert trainer.get_weights()[1] == pytest.approx(x[:90].var(0), rel=1e-5)
    assert trainer.model.schema.target_mean == pytest.approx(y[:90].mean())


def test_hidden_normalization_adapts_to_its_inputs(table):
    layers = [mlp.Dense(3, "tanh"), mlp.Dropout(0.5), mlp.Normalization(), mlp.Dense(1)]
    kernel, _, mean, *_ = fit_trainer(
        make_regressor(mlp.SGD(0.0), layers=layers), *table[:2]
    ).get_weights()

    assert mean == pytest.approx(np.tanh(table[0] @ kernel).mean(0), abs=1e-6)


def assign_copies(trainer):
    trainer.model.load_state_dict(copy.deepcopy(trainer.model.state_dict()), assign=True)
    return trainer


def cast_to_float64_and_back(trainer):
    trainer.model.to(torch.float64).to(torch.float32)
    return trainer


def share_with_another_trainer(trainer):
    mlp.Trainer(trainer.model, "mae", device="cpu").predict(np.zeros((1, 4)))
    return trainer


def copy_by_pickling(trainer):
    return pickle.loads(pickle.dumps(trainer))


@pytest.mark.parametrize(
    "detach",
    [
        copy.deepcopy,
        copy_by_pickling,
        assign_copies,
        cast_to_float64_and_back,
        share_with_another_trainer,
    ],
)
def test_training_resumes_exactly_after_the_weights_are_reallocated(detach, table, on):
    x, y, _ = table
    original = fit_trainer(make_stateful_regressor(**on), x, y)
    before = flatten_weights(original)
    trainer = fit_trainer(detach(original), x, y)

    assert have_same_weights(trainer, fit_trainer(make_stateful_regressor(**on), x, y, epochs=4))
    assert trainer is original or np.array_equal(flatten_weights(original), before)


def test_two_trainers_alternate_on_one_model(table, on):
    x, y, _ = table
    first = make_regressor("sgd", **on)
    second = mlp.Trainer(first.model, "mse", "sgd", **on)
    for trainer in (first, second, first, second):
        fit_trainer(trainer, x, y, epochs=1, shuffle=False)

    assert have_same_weights(
        first, fit_trainer(make_regressor("sgd", **on), x, y, epochs=4, shuffle=False)
    )
    assert np.array_equal(first.predict(x), second.predict(x))


def test_frozen_layers_are_not_updated_until_unfrozen(table, on):
    def fit_and_flag_changes():
        before = trainer.get_weights()[3:-2]
        after = fit_trainer(trainer, *table[:2]).get_weights()[3:-2]
        return [not np.array_equal(*pair) for pair in zip(before, after, strict=True)]

    trainer = fit_trainer(make_stateful_regressor(**on), *table[:2])
    trainer.model.layers[1].kernel.requires_grad_(False)
    trainer.model.layers[2].trainable = False
    assert fit_and_flag_changes() == [False, True, *[False] * 4, True, True]
    trainer.model.requires_grad_(True)
    assert all(fit_and_flag_changes())


def test_trainers_copy_a_shared_optimizer(table):
    optimizer = mlp.Adam(0.01)
    lower_rate = HookCallback(
        epoch_end=lambda trainer, *_: setattr(trainer.optimizer, "learning_rate", 1e-5)
    )
    first = fit_trainer(make_regressor(optimizer), *table[:2], callbacks=[lower_rate])

    assert (first.optimizer.learning_rate, optimizer.learning_rate) == (1e-5, 0.01)
    assert make_regressor(first.optimizer).optimizer.learning_rate == 0.01


def test_default_dtype_and_no_grad_do_not_affect_a_fit(table, on):
    expected = fit_trainer(make_stateful_regressor(**on), *table[:2])
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            trainer = fit_trainer(make_stateful_regressor(**on), *table[:2])
    finally:
        torch.set_default_dtype(torch.float32)

    assert have_same_weights(trainer, expected)


def test_verbose_gives_silence_one_bar_or_a_line_per_epoch(table, capsys):
    def capture_output(verbose):
        capsys.readouterr()
        make_regressor(engine="autograd").fit(*table[:2], epochs=3, verbose=verbose)
        return capsys.readouterr()

    assert capture_output(0) == ("", "")
    out, bar = capture_output(1)
    assert not out and bar.count("\n") == 1 and "3/3" in bar and "loss: " in bar
    starts = [line.split(":")[0] for line in capture_output(2).out.splitlines()]
    assert starts == [f"Epoch {n}/3 - loss" for n in (1, 2, 3)]
