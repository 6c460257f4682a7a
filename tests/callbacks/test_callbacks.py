"""Callbacks, on scripted losses and on real training."""

import math

import pandas as pd
import pytest
from trainers import (
    QUIET,
    HookCallback,
    have_same_weights,
    make_classifier,
    make_regressor,
    make_stateful_regressor,
    script_log_values,
)

import mlp

NAN = math.nan


@pytest.fixture
def fit(table):
    def fit(callbacks, epochs, trainer=None, **options):
        trainer = trainer or make_regressor()
        options = {"validation_split": 0.25} | QUIET | options
        trainer.fit(*table[:2], epochs=epochs, callbacks=callbacks, **options)
        return trainer

    return fit


@pytest.mark.parametrize(
    ("losses", "options", "best", "last"),
    [
        ([3, 1, 2], {"patience": 10}, 1, 2),
        ([3, 1, 2, 2, 0], {"patience": 2}, 1, 3),
        ([3, 3, 1], {}, 0, 1),
        ([3, 2.9, 2.8, 0], {"patience": 2, "min_delta": 0.25}, 0, 2),
        ([1, 2, 3, 4, 5, 6], {"patience": 1, "start_from_epoch": 2}, 2, 3),
        ([5, 4, 3, 3, 0], {"patience": 3, "baseline": 1}, 2, 3),
        ([1, 3, 2, 9], {"patience": 1, "mode": "max"}, 1, 2),
        ([NAN, 2, NAN, NAN, 0], {"patience": 2}, 1, 3),
    ],
)
def test_early_stopping_matches_keras_and_restores_best_weights(
    losses, options, best, last, fit, on
):
    stopper = mlp.EarlyStopping(**options)
    trainer = fit([script_log_values(losses), stopper], len(losses), make_stateful_regressor(**on))

    assert (stopper.best_epoch, trainer.history.epoch[-1]) == (best, last)
    assert stopper.stopped_epoch == (last if last < len(losses) - 1 else 0)
    assert have_same_weights(trainer, fit([], best + 1, make_stateful_regressor(**on)))


def test_early_stopping_keeps_last_weights_without_restore_best_weights(fit):
    stopper = mlp.EarlyStopping(restore_best_weights=False)

    assert have_same_weights(fit([script_log_values([1, 2, 0]), stopper], 3), fit([], 2))


def test_best_checkpoint_is_written_despite_write_throttling(fit, table, on, tmp_path):
    path = tmp_path / "새 폴더" / "best.safetensors"
    callbacks = [mlp.ModelCheckpoint(path, save_best_only=True), mlp.EarlyStopping(patience=4)]
    trainer = fit(callbacks, 200, make_regressor(mlp.Adam(0.1), **on))
    losses = trainer.history["val_loss"]

    assert losses[-1] > min(losses)
    for each in (trainer, mlp.load(path, **on)):
        assert each.evaluate(table[0][90:], table[1][90:])["loss"] == min(losses)


def test_checkpoint_names_are_templates_with_epochs_from_one(fit, tmp_path):
    template = str(tmp_path / "{epoch:02d}" / "{val_loss:.2f}.safetensors")
    fit([script_log_values([5, 6, NAN, 4]), mlp.ModelCheckpoint(template, save_best_only=True)], 4)

    saved_paths = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*"))
    assert saved_paths == ["01/5.00.safetensors", "04/4.00.safetensors"]
    assert have_same_weights(mlp.load(tmp_path / saved_paths[0]), fit([], 1))


def test_checkpoints_by_batch_by_threshold_and_without_the_optimizer(fit, tmp_path):
    callbacks = [
        script_log_values([3, 2]),
        mlp.ModelCheckpoint(tmp_path / "e{epoch}b{batch}", save_freq=2),
        mlp.ModelCheckpoint(
            tmp_path / "t{epoch}", save_best_only=True, initial_value_threshold=2.5
        ),
        mlp.ModelCheckpoint(tmp_path / "weights", save_weights_only=True),
    ]
    trainer = fit(callbacks, 2)

    assert sorted(p.name for p in tmp_path.iterdir()) == ["e1b2", "e2b1", "e2b3", "t2", "weights"]
    assert have_same_weights(mlp.load(tmp_path / "weights"), trainer)
    assert (tmp_path / "weights").stat().st_size < (tmp_path / "t2").stat().st_size


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("{val_los}", "Did you mean 'val_loss'"),
        ("{fold}", "Unknown file name field 'fold'"),
        ("{loss:02d}", "format code"),
        ("", "it is a directory"),
    ],
)
def test_invalid_checkpoint_path_is_rejected_before_training(name, message, fit, tmp_path):
    trainer = make_regressor()
    with pytest.raises((OSError, ValueError), match=message):
        fit([mlp.ModelCheckpoint(tmp_path / name)], 1, trainer)
    assert trainer.history is None


def test_reused_checkpoint_resets_best_score_for_another_trainer(fit, tmp_path):
    path = tmp_path / "best.safetensors"
    checkpoint = mlp.ModelCheckpoint(path, save_best_only=True)
    first = fit([script_log_values([1]), checkpoint], 1)
    fit([script_log_values([2]), checkpoint], 1, first)
    assert have_same_weights(mlp.load(path), fit([], 1))

    second = fit([script_log_values([9]), checkpoint], 1, make_regressor(seed=1))
    assert have_same_weights(mlp.load(path), second)


def test_reused_callbacks_behave_like_new_ones(fit):
    def make_callbacks():
        return [mlp.ReduceLROnPlateau(patience=1, factor=0.5), mlp.EarlyStopping(patience=4)]

    reused_callbacks = make_callbacks()
    fit([script_log_values([0] * 9), *reused_callbacks], 9)

    second, new = (
        fit(each, 30, make_regressor(mlp.Adam(0.3))).history
        for each in (reused_callbacks, make_callbacks())
    )
    assert second.history == new.history and len(set(new["learning_rate"])) > 1


@pytest.mark.parametrize(
    ("metric", "monitor", "best"),
    [
        ("accuracy", "val_acc", 1),
        ("acc", "val_accuracy", 1),
        ("AUC", "val_auc", 1),
        ("mae", "mae", 2),
    ],
)
def test_monitor_resolves_aliases_and_directions(metric, monitor, best, table):
    stopper = mlp.EarlyStopping(monitor, patience=5)
    script = script_log_values([0.5, 0.9, 0.1], "val_" * monitor.startswith("val_") + metric)
    options = {"epochs": 3, "validation_split": 0.25, "callbacks": [script, stopper]}
    history = make_classifier(metrics=[metric]).fit(table[0], table[2], **options, **QUIET)

    assert stopper.best_epoch == history.best_epoch(monitor) == best


def test_custom_log_entry_can_be_monitored_with_explicit_mode(fit):
    script, stopper = (
        script_log_values([1, 3, 2, 4], "profit"),
        mlp.EarlyStopping("profit", mode="max"),
    )

    assert fit([script, stopper], 4).history["profit"] == [1, 3, 2]
    with pytest.raises(ValueError, match="Did you mean 'profit'"):
        fit([script, mlp.EarlyStopping("proft", mode="max")], 4)


def test_patience_counts_validated_epochs(fit):
    trainer = fit(
        [mlp.EarlyStopping(patience=2)], 20, make_regressor(mlp.SGD(0)), validation_freq=3
    )

    assert len(trainer.history.epoch) == 9


def test_reduce_lr_on_plateau_respects_patience_cooldown_and_min_lr(fit):
    reducer = mlp.ReduceLROnPlateau(factor=0.5, patience=2, cooldown=2, min_lr=0.002)
    history = fit([script_log_values([1] * 13), reducer], 13, make_regressor("sgd")).history

    assert history["learning_rate"] == [0.01] * 3 + [0.005] * 3 + [0.0025] * 3 + [0.002] * 4


@pytest.mark.parametrize(
    "schedule", [lambda epoch: [0.01, 0, 0][epoch], lambda epoch, rate: rate * (epoch == 0)]
)
def test_a_schedule_sets_the_rate_that_each_epoch_uses(schedule, fit, on):
    trainer = fit([mlp.LearningRateScheduler(schedule)], 3, make_regressor("sgd", **on))

    assert trainer.history["learning_rate"] == [0.01, 0, 0]
    assert have_same_weights(trainer, fit([], 1, make_regressor("sgd", **on)))


def test_csv_logger_writes_history_and_appends(fit, tmp_path):
    path = tmp_path / "기록.csv"
    path.write_text("old", encoding="utf-8")
    first = fit([mlp.CSVLogger(path, ";")], 2, validation_freq=2).history
    second = fit([mlp.CSVLogger(path, ";", append=True)], 3, initial_epoch=2).history

    logged = pd.read_csv(path, sep=";", index_col="epoch")
    pd.testing.assert_frame_equal(logged, pd.concat([first.to_frame(), second.to_frame()]))
    with pytest.raises(ValueError, match="no column for.*mae"):
        fit([mlp.CSVLogger(path, ";", append=True)], 1, make_stateful_regressor())


def test_hooks_are_called_in_keras_order(fit):
    calls = []
    hook_prefixes = ["train", "epoch", "train_batch", "test", "test_batch"]
    names = [f"{prefix}_{end}" for prefix in hook_prefixes for end in ("begin", "end")]
    hooks = {n: lambda _, *arguments, n=n: calls.append((n, *arguments[:-1])) for n in names}
    fit([HookCallback(**hooks)], 1, batch_size=50)

    def list_batch_calls(kind, count):
        return [(f"{kind}_batch_{end}", n) for n in range(count) for end in ("begin", "end")]

    assert calls == [
        *[("train_begin",), ("epoch_begin", 0), *list_batch_calls("train", 2)],
        *[
            ("test_begin",),
            *list_batch_calls("test", 1),
            ("test_end",),
            ("epoch_end", 0),
            ("train_end",),
        ],
    ]


def test_batch_callbacks_see_running_means_and_do_not_change_training(fit, table, on):
    train, test = [], []

    def record_and_predict(trainer, batch, logs):
        train.append(logs)
        trainer.predict(table[0])

    batch_callback = HookCallback(
        batch_end=record_and_predict, test_batch_end=lambda _, batch, logs: test.append(logs)
    )
    with_callback, without_callback = (
        fit(c, 2, make_stateful_regressor(**on), batch_size=20) for c in ([batch_callback], [])
    )

    assert have_same_weights(with_callback, without_callback) and (len(train), len(test)) == (10, 4)
    for name in ("loss", "mae"):
        assert with_callback.history[name] == pytest.approx(without_callback.history[name])
        assert train[-1][name] == pytest.approx(without_callback.history[name][-1])
        assert test[-1][name] == pytest.approx(without_callback.history[f"val_{name}"][-1])


def test_stopping_inside_an_epoch_still_validates_and_logs_the_rows_seen(fit, table, on):
    stop = HookCallback(train_batch_end=lambda trainer, *_: setattr(trainer, "stop_training", True))
    history = fit([stop], 5, make_regressor(metrics=["r2"], **on), shuffle=False).history
    expected = make_regressor(metrics=["r2"]).evaluate(table[0][:32], table[1][:32])

    assert history.epoch == [0] and "val_loss" in history
    assert {name: history[name][0] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "hook", ["epoch_begin", "train_batch_begin", "train_batch_end", "test_begin", "epoch_end"]
)
def test_callback_may_replace_weights_in_any_hook(hook, fit, on):
    def replace_weights(trainer, *_):
        for parameter in trainer.model.parameters():
            parameter.data = parameter.data * 0.9

    def overwrite_weights(trainer, *_):
        trainer.set_weights([0.9 * weight for weight in trainer.get_weights()])

    replaced, overwritten = (
        fit([HookCallback(**{hook: f})], 3, make_regressor(**on))
        for f in (replace_weights, overwrite_weights)
    )
    assert have_same_weights(replaced, overwritten)
    assert replaced.history.history == overwritten.history.history

    stopper = mlp.EarlyStopping(patience=5)
    trainer = fit(
        [script_log_values([1, 2, 3]), stopper, HookCallback(**{hook: replace_weights})],
        3,
        make_regressor(**on),
    )
    assert have_same_weights(
        trainer,
        fit(
            [HookCallback(**{hook: replace_weights})] * (hook != "epoch_end"),
            1,
            make_regressor(**on),
        ),
    )


def test_an_error_in_a_callback_keeps_the_best_weights_and_checkpoint(fit, tmp_path):
    def raise_in_fourth_epoch(trainer, epoch, logs):
        if epoch == 3:
            raise KeyError("from callback")

    trainer, path = make_regressor(), tmp_path / "best.safetensors"
    callbacks = [mlp.EarlyStopping(patience=5), mlp.ModelCheckpoint(path, save_best_only=True)]
    with pytest.raises(KeyError, match="from callback"):
        fit(
            [
                script_log_values([3, 1, 2]),
                HookCallback(epoch_begin=raise_in_fourth_epoch),
                *callbacks,
            ],
            9,
            trainer,
        )

    assert have_same_weights(trainer, fit([], 2))
    assert have_same_weights(mlp.load(path), trainer)


def test_validation_batch_size_sets_the_batches_that_hooks_see_and_changes_no_score(fit):
    batch_indices = []
    recorder = HookCallback(test_batch_end=lambda trainer, batch, logs: batch_indices.append(batch))
    history = fit([recorder], 1, validation_batch_size=7).history

    assert batch_indices == [0, 1, 2, 3, 4] and history.history == fit([], 1).history.history
