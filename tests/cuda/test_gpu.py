"""What only a GPU can show."""

import _thread
import threading
import time

import numpy as np
import pytest
import torch
from random_networks import assert_arrays_close, train_problem
from trainers import QUIET, make_regressor

import mlp
from mlp.engines.cuda import cost_model, executor, self_check
from mlp.engines.cuda.cost_model import Grid

pytestmark = pytest.mark.gpu


def create_wide_problem():
    layers = [mlp.Dense(200, "tanh"), mlp.BatchNormalization(epsilon=0.1), mlp.Dropout(0.2)]
    layers += [mlp.Dense(130, "tanh"), mlp.Dense(3, "softmax")]
    x = np.random.default_rng(0).normal(size=(2000, 70))
    options = {"loss": "sparse_categorical_crossentropy", "optimizer": mlp.SGD(0.05, 0.5)}
    fit = {"x": x, "y": x[:, :3].argmax(1), "batch_size": 100, "epochs": 3, "validation_split": 0.2}
    return mlp.MLP(70, layers, seed=0), options, fit | QUIET


def test_the_number_of_programs_changes_no_bit(monkeypatch):
    results = []
    for grid in (Grid(2, 1), Grid(7, 1), Grid(4, 4), Grid(1, 9)):
        monkeypatch.setattr(cost_model, "select_grid", lambda *_, grid=grid: (grid, 0.0))
        results.append(train_problem(create_wide_problem(), device="cuda", engine="compiled"))
        assert_arrays_close(results[-1], results[0], 0)
    assert_arrays_close(results[0], train_problem(create_wide_problem(), engine="autograd"), 1e-4)


@pytest.mark.parametrize(
    ("layers", "batch_size", "engine"),
    [
        ([mlp.Dense(8, "relu")], 32, "compiled"),
        ([mlp.Dense(8, kernel_constraint=mlp.constraints.MaxNorm())], 32, "cuda_graph"),
        ([mlp.Dense(4096, "relu"), mlp.Dense(4096, "relu")], 120, "cuda_graph"),
    ],
)
def test_auto_selects_the_engine_by_support_and_cost(layers, batch_size, engine, table):
    trainer = make_regressor("sgd", layers=[*layers, mlp.Dense(1)], device="cuda")
    trainer.fit(*table[:2], batch_size, **QUIET)
    assert trainer.engine == engine


def test_a_kernel_that_fails_to_build_is_replaced_by_a_graph(table, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(self_check, "_outcomes", {})
    monkeypatch.setattr(executor, "PRECISION", "unknown")
    trainer, reference = (
        make_regressor("sgd", device="cuda"),
        make_regressor("sgd", engine="autograd"),
    )
    with pytest.warns(mlp.SpeedWarning, match="fails to build"):
        history = trainer.fit(*table[:2], **QUIET)
    assert trainer.engine == "cuda_graph"
    assert history["loss"] == pytest.approx(reference.fit(*table[:2], **QUIET)["loss"], rel=1e-4)


@pytest.mark.parametrize("engine", ["compiled", "cuda_graph"])
def test_ctrl_c_ends_a_long_fit_with_a_consistent_model(engine, table):
    trainer = make_regressor("sgd", device="cuda", engine=engine)
    trainer.fit(*table[:2], **QUIET)
    threading.Timer(1, _thread.interrupt_main).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(*table[:2], epochs=10**8, **QUIET)
    print(f"Ctrl-C took {time.monotonic() - start - 1:.3f} s.")
    assert np.isfinite(trainer.predict(table[0])).all()
    assert 0 <= trainer.optimizer.iterations - 4 * (1 + len(trainer.history.epoch)) <= 4


def test_too_little_memory_is_a_clear_error():
    trainer, x = make_regressor(device="cuda"), np.ones((2**23, 4), np.float32)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**26) / total)
    try:
        with pytest.raises(torch.OutOfMemoryError, match="use the device 'cpu'"):
            trainer.fit(x, x[:, 0], **QUIET)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
