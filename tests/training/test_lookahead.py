"""Results depend neither on the epochs per call of an executor, nor on the other runs in it."""

import numpy as np
import pytest
from trainers import QUIET, HookCallback, flatten_weights, have_same_weights, make_regressor

import mlp
from mlp.callbacks.stopping import EarlyStopping
from mlp.training import executor_pool, run
from mlp.training.fit_data import prepare
from mlp.training.fit_options import FitOptions
from mlp.training.loop import train_runs
from mlp.training.trainer import get_learner


@pytest.fixture
def epoch_counts(monkeypatch):
    """The number of epochs that each run was trained for, in each call."""
    counts, train_epochs = [], executor_pool.ExecutorPool.train_epochs

    def count_epochs(pool, runs):
        pairs = train_epochs(pool, runs)
        counts.extend(len(results.max_abs) for _, results in pairs)
        return pairs

    monkeypatch.setattr(executor_pool.ExecutorPool, "train_epochs", count_epochs)
    return counts


def create_trainer(learning_rate=0.05, width=5, **options):
    layers = [mlp.Dense(width, "relu", kernel_regularizer="l2"), mlp.Dropout(0.2), mlp.Dense(1)]
    return make_regressor(mlp.Adam(learning_rate), ["mae", "r2"], layers=layers, **options)


def test_callbacks_see_the_same_for_any_number_of_epochs_per_call(
    compiled, table, tmp_path, monkeypatch, epoch_counts
):
    def fit(max_epoch_count):
        monkeypatch.setattr(run, "MAX_EPOCHS_PER_CALL", max_epoch_count)
        directory = tmp_path / str(max_epoch_count)
        callbacks = [
            mlp.ReduceLROnPlateau(factor=0.5, patience=2),
            mlp.ModelCheckpoint(directory / "best", save_best_only=True),
            mlp.ModelCheckpoint(directory / "epoch{epoch}"),
            mlp.EarlyStopping(patience=4),
        ]
        trainer = create_trainer(**compiled)
        # The validation targets are negated, so the validation loss soon rises.
        trainer.fit(x, y, 16, 30, validation_data=(x, -y), callbacks=callbacks, **QUIET)
        files = [mlp.load(path, device="cpu") for path in sorted(directory.iterdir())]
        return [trainer, *files]

    x, y = table[0][:16], table[1][:16]
    expected = fit(1)
    history = expected[0].history
    assert len(history.epoch) < 30 and len(set(history["learning_rate"])) > 1
    epoch_counts.clear()
    actual = fit(50)

    assert max(epoch_counts) > 1 and sum(epoch_counts) > len(history.epoch)  # It has rolled back.
    assert actual[0].history.history == history.history
    for trainer, reference in zip(actual, expected, strict=True):
        assert have_same_weights(trainer, reference)
        assert trainer.optimizer.iterations == reference.optimizer.iterations
        assert trainer.optimizer.learning_rate == reference.optimizer.learning_rate
        assert get_learner(trainer).state.slots.equal(get_learner(reference).state.slots)


def test_a_user_s_callback_gets_each_epoch_s_live_weights(compiled, table, tmp_path):
    x, y, seen = table[0][:12], table[1][:12], []
    fit = {"batch_size": 8, "epochs": 4, "validation_data": (x, y), "validation_freq": 2} | QUIET
    record = HookCallback(epoch_end=lambda trainer, *_: seen.append(flatten_weights(trainer)))
    expected = create_trainer(**compiled).fit(x, y, callbacks=[record], **fit)
    checkpoint = mlp.ModelCheckpoint(tmp_path / "{epoch}")
    actual = create_trainer(**compiled).fit(x, y, callbacks=[checkpoint], **fit)

    assert actual.history == expected.history and len(actual["val_loss"]) == 2
    for epoch, weights in enumerate(seen, 1):
        assert np.array_equal(
            flatten_weights(mlp.load(tmp_path / str(epoch), device="cpu")), weights
        )


def test_runs_of_different_shapes_train_together_as_alone(compiled, table):
    def create_runs():
        runs = []
        for seed, (width, row_count, patience) in enumerate([(3, 9, 1), (20, 14, 3), (5, 9, 9)]):
            trainer = create_trainer(width=width, seed=seed, **compiled)
            x, y = table[0][:row_count], table[1][:row_count]
            data = prepare(get_learner(trainer), x, y, validation_data=(x, -y))
            callbacks = [mlp.EarlyStopping(patience=patience)]
            runs.append(run.Run(get_learner(trainer), data, FitOptions(5, 12), callbacks, trainer))
        return runs

    together, alone = create_runs(), create_runs()
    train_runs(together)
    for each in alone:
        train_runs([each])

    assert len({len(each.history.epoch) for each in together}) > 1
    for actual, expected in zip(together, alone, strict=True):
        assert actual.history.history == expected.history.history
        assert have_same_weights(actual.learner, expected.learner)


def test_ctrl_c_in_a_callback_leaves_the_weights_of_its_epoch(compiled, table, monkeypatch):
    def interrupt(callback, epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    x, y = table[0][:8], table[1][:8]
    trainer, reference = create_trainer(**compiled), create_trainer(**compiled)
    reference.fit(x, y, epochs=2, **QUIET)
    monkeypatch.setattr(EarlyStopping, "on_epoch_end", interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(x, y, epochs=9, callbacks=[EarlyStopping("loss")], **QUIET)

    assert have_same_weights(trainer, reference) and trainer.optimizer.iterations == 2


def test_divergence_is_reported_for_the_epoch_in_which_it_began(compiled, table, monkeypatch):
    messages = []
    for max_epoch_count in (1, 8):
        monkeypatch.setattr(run, "MAX_EPOCHS_PER_CALL", max_epoch_count)
        trainer = make_regressor(mlp.SGD(3.0), ["mae"], layers=[mlp.Dense(1)], **compiled)
        initial = flatten_weights(trainer)
        with pytest.raises(mlp.DivergenceError) as caught:
            trainer.fit(table[0][:8], table[1][:8], epochs=30, **QUIET)
        messages.append(str(caught.value))
        assert np.array_equal(flatten_weights(trainer), initial)

    assert messages[0] == messages[1]


def test_curves_of_folds_equal_the_scores_after_each_epoch(compiled, table):
    def cross_validate(epochs, **options):
        options |= {"epochs": epochs, "validation_split": 0.25} | QUIET
        return mlp.cross_validate(create_trainer(**compiled), x, y, 2, **options)

    x, y = table[0][:24], table[1][:24]
    result = cross_validate(3, curves=True)
    for epochs in (1, 3):
        for name in ("loss", "mae"):
            actual = list(result.curves(name).loc[epochs])
            assert actual == pytest.approx(list(cross_validate(epochs).scores[name]), rel=1e-5)
