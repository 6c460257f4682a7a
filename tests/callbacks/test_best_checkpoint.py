"""Continued training never overwrites a better checkpoint. A run from new weights does."""

import copy
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from trainers import (
    QUIET,
    HookCallback,
    have_same_weights,
    make_regressor,
    make_torch_module,
    script_log_values,
)

import mlp
from mlp.training import provenance

FORMAT_V1_PATH = Path(__file__).parents[1] / "data" / "format_v1" / "trainer.safetensors"


@pytest.fixture
def fit(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def fit(trainer, *callbacks, name="best", validation_rows=slice(90, None), epochs=1):
        x, y, _ = table
        checkpoints = [mlp.ModelCheckpoint("last"), mlp.ModelCheckpoint(name, save_best_only=True)]
        options = {
            "validation_data": (x[validation_rows], y[validation_rows]),
            "callbacks": [*callbacks, *checkpoints],
        }
        trainer.fit(x[:90], y[:90], epochs=epochs, **options, **QUIET)
        return trainer

    return fit


def reload_as_new_process(trainer):
    provenance._ids_by_fingerprint.clear()
    return mlp.load("last", device="cpu")


def copy_weights_to_new_trainer(trainer):
    other = make_regressor(seed=5)
    other.set_weights(trainer.get_weights())
    return other


def copy_by_pickling(trainer):
    content = pickle.dumps(trainer)
    provenance._ids_by_fingerprint.clear()
    return pickle.loads(content)


def wrap_in_new_trainer(trainer):
    return mlp.Trainer(trainer.model, "mse", "sgd", device="cpu")


@pytest.mark.parametrize("name", ["best", "best-{epoch}"])
@pytest.mark.parametrize(
    "resume",
    [
        lambda t: t,
        reload_as_new_process,
        wrap_in_new_trainer,
        copy_weights_to_new_trainer,
        copy_by_pickling,
    ],
)
def test_only_a_better_epoch_replaces_the_checkpoint(resume, name, fit):
    path = Path(name.format(epoch=1))
    trainer = fit(make_regressor(), script_log_values([0.27, 0.3]), name=name, epochs=2)
    best = path.read_bytes()
    for score in (0.45, 0.28):
        trainer = fit(resume(trainer), script_log_values([score]), name=name)
        assert path.read_bytes() == best

    trainer = fit(resume(trainer), script_log_values([0.26]), name=name)
    assert have_same_weights(mlp.load(path), trainer)


def test_custom_module_keeps_its_better_checkpoint(fit):
    trainer = fit(mlp.Trainer(make_torch_module(), "mse", device="cpu"), script_log_values([1]))
    best = Path("best").read_bytes()
    fit(wrap_in_new_trainer(trainer), script_log_values([2]))

    assert Path("best").read_bytes() == best


def test_checkpoint_is_rescored_when_validation_rows_change(fit, table):
    x, y, _ = table
    trainer = fit(make_regressor(mlp.Adam(0.05)), script_log_values([-1] * 9), epochs=9)
    previous_loss = mlp.load("best").evaluate(x[:30], y[:30])["loss"]
    best = Path("best").read_bytes()

    fit(trainer, script_log_values([previous_loss * 1.01]), validation_rows=slice(30))
    assert Path("best").read_bytes() == best
    fit(trainer, script_log_values([previous_loss * 0.99]), validation_rows=slice(30))
    assert have_same_weights(mlp.load("best"), trainer)


def test_runs_from_the_same_initial_weights_overwrite_the_checkpoint(fit, table):
    base = make_regressor()
    base.fit(*table[:2], **QUIET)
    base.save("base")
    initial_weights, trainer = base.get_weights(), copy.deepcopy(base)

    def reset_weights():
        trainer.set_weights(initial_weights)
        return trainer

    for score, create_trainer in enumerate(
        [make_regressor, lambda: mlp.load("base"), reset_weights] * 2
    ):
        assert have_same_weights(
            fit(create_trainer(), script_log_values([score])), mlp.load("best")
        )


def test_better_checkpoint_without_ids_is_not_overwritten(tmp_path):
    path = tmp_path / "best"
    path.write_bytes(FORMAT_V1_PATH.read_bytes())
    trainer = mlp.load(path)
    x = np.random.default_rng(0).normal(size=(30, trainer.model.input_dim))
    y, checkpoint = trainer.predict(x), mlp.ModelCheckpoint(path, save_best_only=True)
    trainer.fit(x, y + 9, validation_data=(x, y), callbacks=[checkpoint], **QUIET)

    assert path.read_bytes() == FORMAT_V1_PATH.read_bytes()


def test_a_checkpoint_holds_the_layers_of_its_own_epoch(fit, table):
    def insert_layer(trainer, epoch, logs):
        if epoch == 2:
            trainer.model.layers.insert(1, mlp.Activation("tanh"))

    fit(
        make_regressor(),
        HookCallback(epoch_begin=insert_layer),
        script_log_values([2, 1, 3]),
        epochs=3,
    )
    best = mlp.load("best")

    assert np.array_equal(best.predict(table[0]), fit(make_regressor(), epochs=2).predict(table[0]))


@pytest.mark.parametrize("name", ["x" * 300, "what?", "NUL"])
def test_invalid_file_name_is_rejected_before_training(name, fit):
    if len(name) < 9 and sys.platform != "win32":
        pytest.skip("only Windows rejects the name")
    trainer = make_regressor()
    with pytest.raises(OSError):
        fit(trainer, name=name)
    assert trainer.history is None and not os.listdir()


def test_locked_file_is_rejected_before_training(fit, monkeypatch):
    def replace_locked_file(source, target):
        if Path(target).name == "best":
            raise PermissionError(13, "The process cannot access the file")
        return replace(source, target)

    trainer, replace = make_regressor(), Path.replace
    trainer.save("best")
    if sys.platform != "win32":
        monkeypatch.setattr(Path, "replace", replace_locked_file)
    with open("best", "rb"), pytest.raises(PermissionError, match="close the program"):
        fit(trainer)
    assert trainer.history is None
