"""The CUDA kernel without a GPU: in Triton's interpreter, and through Triton's compiler."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from random_networks import assert_arrays_close, generate_problem, train_problem
from trainers import (
    QUIET,
    HookCallback,
    flatten_weights,
    have_same_weights,
    make_regressor,
    make_stateful_regressor,
)

import mlp
from mlp.data.rows import Rows
from mlp.engines import devices
from mlp.engines.cuda import assembler, cost_model, executor, scheduler, self_check
from mlp.engines.cuda.cost_model import Grid
from mlp.engines.interface import RunSpec
from mlp.estimators.ensemble import networks
from mlp.training.trainer import get_learner

pytestmark = pytest.mark.gpu_simulation
SHARED_MEMORY = {75: 64 << 10, 80: 163 << 10, 89: 99 << 10, 90: 227 << 10}  # The most per block.


@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_every_handler_compiles_within_the_shared_memory_of(capability):
    command = [sys.executable, Path(__file__).with_name("compile_variant.py"), str(capability)]
    command += [str(list(SHARED_MEMORY).index(capability)), str(len(SHARED_MEMORY))]
    output = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"})
    assert 0 < int(output) <= SHARED_MEMORY[capability]


def shorten_problem(problem, row_count, batch_size):
    model, options, fit = problem
    arrays = {
        name: fit[name][:row_count] for name in ("x", "y", "sample_weight") if fit[name] is not None
    }
    return model, options, fit | arrays | {"batch_size": batch_size, "validation_split": 0.25}


def force_grid(monkeypatch, grid):
    monkeypatch.setattr(cost_model, "select_grid", lambda schedule, max_size: (grid, 0.0))


@pytest.mark.parametrize("seed", range(150 if "MLP_SIMULATE_ALL" in os.environ else 14))
def test_the_kernel_trains_random_networks_as_autograd_does(seed, simulate_gpu):
    problem = shorten_problem(generate_problem(seed), *[(26, 12), (50, 40), (4, 1)][seed % 3])
    expected, launches = train_problem(problem, engine="autograd"), simulate_gpu()
    assert_arrays_close(train_problem(problem, engine="compiled"), expected, 5e-4)
    assert launches


@pytest.fixture
def wide_problem():
    """Its buffers have several tiles along both axes."""
    layers = [mlp.Dense(70, "relu"), mlp.BatchNormalization(epsilon=0.1), mlp.Dropout(0.2)]
    layers += [mlp.Dense(66, "tanh"), mlp.Dense(3, "softmax")]
    x = np.random.default_rng(0).normal(size=(48, 5))
    options = {
        "loss": "sparse_categorical_crossentropy",
        "optimizer": mlp.SGD(0.1, global_clipnorm=0.5),
    }
    fit = {"x": x, "y": x[:, :3].argmax(1), "batch_size": 36, "validation_split": 0.25} | QUIET
    return mlp.MLP(5, layers, seed=0), options, fit


@pytest.mark.parametrize("grid", [Grid(3, 1), Grid(2, 2)])
def test_several_programs_change_no_bit(grid, wide_problem, simulate_gpu, monkeypatch):
    launches, reference = simulate_gpu(), train_problem(wide_problem, engine="autograd")
    alone = train_problem(wide_problem, engine="compiled")
    force_grid(monkeypatch, grid)

    assert_arrays_close(train_problem(wide_problem, engine="compiled"), alone, 0)
    assert_arrays_close(alone, reference, 1e-5)
    assert launches == [1, grid.size]


@pytest.mark.parametrize("function", ["reduce_statistics", "dense_forward", "update_dense"])
def test_removing_a_barrier_between_programs_gives_wrong_results(
    function, wide_problem, simulate_gpu, monkeypatch
):
    def omit_barriers(instructions, column_groups):
        pairs = zip(instructions, scheduler.find_barriers(instructions, column_groups), strict=True)
        return [waits and each.handler.function != function for each, waits in pairs]

    simulate_gpu()
    force_grid(monkeypatch, Grid(2, 2))
    monkeypatch.setattr(assembler, "find_barriers", omit_barriers)
    monkeypatch.setattr(
        "mlp.engines.cuda.device_run.assemble_schedule", assembler.assemble_schedule.__wrapped__
    )
    actual = train_problem(wide_problem, engine="compiled")
    with pytest.raises(AssertionError):
        assert_arrays_close(actual, train_problem(wide_problem, engine="autograd"), 1e-3)


def test_a_program_that_never_starts_ends_in_an_error_and_not_a_hang(
    table, simulate_gpu, monkeypatch
):
    import simulator
    import triton.language as tl

    simulate_gpu()
    force_grid(monkeypatch, Grid(2, 1))
    run_programs, trainer = simulator.Scheduler.run, make_regressor(engine="compiled")
    monkeypatch.setattr(simulator.Scheduler, "run", lambda self, f, count: run_programs(self, f, 1))
    monkeypatch.setattr(simulator.main, "MAX_SPIN_COUNT", tl.constexpr(5))
    initial = flatten_weights(trainer)
    with pytest.raises(RuntimeError, match="timed out"):
        trainer.fit(table[0][:8], table[1][:8], **QUIET)
    assert np.array_equal(flatten_weights(trainer), initial) and trainer.optimizer.iterations == 0


def test_an_epoch_in_several_launches_and_batch_by_batch_is_the_same(
    table, simulate_gpu, monkeypatch
):
    def fit(*callbacks):
        trainer = make_stateful_regressor(engine="compiled")
        trainer.fit(
            table[0][:24], table[1][:24], 10, 1, validation_split=0.25, callbacks=callbacks, **QUIET
        )
        return trainer

    launches = simulate_gpu()
    expected, by_batch = fit(), fit(HookCallback(train_batch_end=lambda *_: None))
    monkeypatch.setattr(executor.TritonExecutor, "_count_launch_steps", lambda self: 1)
    launches.clear()
    actual = fit()

    assert len(launches) == 3 and actual.history.history == expected.history.history
    assert have_same_weights(actual, expected) and have_same_weights(by_batch, expected)
    assert by_batch.history["loss"] == pytest.approx(expected.history["loss"])


@pytest.mark.parametrize("row_count", [1, 2, 255, 1025])
def test_the_device_generates_the_host_s_row_orders(row_count, simulate_gpu):
    from mlp.engines.cuda.kernel.permutations import generate_orders

    simulate_gpu()
    rows, requests = Rows(np.empty((1, 4)), np.arange(row_count), np.empty(0)), []
    for seed in range(2):
        engine = get_learner(make_regressor(seed=seed)).engine()
        engine.state.steps[0] = seed * 10**10
        requests.append((RunSpec(engine, rows, min(7, row_count), True, 0), 1 + seed))
    expected = np.concatenate([run.generate_orders(count) for run, count in requests])
    assert np.array_equal(generate_orders(requests, torch.device("cpu")), expected)


def test_folds_share_one_launch(table, simulate_gpu):
    expected = mlp.cross_validate(
        make_regressor(), table[0][:30], table[1][:30], 3, epochs=2, **QUIET
    )
    launches = simulate_gpu()
    actual = mlp.cross_validate(
        make_regressor(), table[0][:30], table[1][:30], 3, epochs=2, **QUIET
    )
    assert launches == [3] and actual.predictions == pytest.approx(expected.predictions, abs=1e-5)


def test_an_estimator_s_networks_share_one_launch_and_one_table(table, simulate_gpu, monkeypatch):
    def fit():
        model = mlp.MLPRegressor(4, epochs=1, ensemble_size=2, random_state=0, device="cpu")
        return model.fit(x, table[1][:20]).predict(x)

    def count_upload(cache, array, device):
        addresses.add(tensor := upload(cache, array, device))
        return tensor

    x = table[0][:20, :2].copy()
    x[3, 0] = np.nan
    expected, launches, addresses, upload = fit(), simulate_gpu(), set(), devices.UploadCache.upload
    monkeypatch.setattr(networks, "TRANSFORM_DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(devices.UploadCache, "upload", count_upload)

    assert fit() == pytest.approx(expected, abs=1e-4) and launches == [2]
    assert sum(tensor.shape == (20, 2) and tensor.is_floating_point() for tensor in addresses) == 1


def test_the_wine_script_trains_through_the_kernel(simulate_gpu, tmp_path):
    root = Path(__file__).parents[2]
    header, *lines = (root / "data" / "wine.csv").read_text(encoding="utf-8").splitlines()
    (tmp_path / "wine.csv").write_text("\n".join([header, *lines[::130]]), encoding="utf-8")
    train = runpy.run_path(str(root / "scripts" / "train_wine.py"))["main"]
    arguments = ["--device", "cpu", "--epochs", "3", "--data", str(tmp_path / "wine.csv"), "--out"]
    train([*arguments, str(tmp_path / "expected")])
    launches = simulate_gpu()
    train([*arguments, str(tmp_path / "actual")])

    actual, expected = (
        mlp.load(tmp_path / name / "model.safetensors") for name in ("actual", "expected")
    )
    assert launches and flatten_weights(actual) == pytest.approx(
        flatten_weights(expected), abs=1e-5
    )


def fit_small_model(table, **options):
    trainer = make_regressor("sgd", layers=[mlp.Dense(1)], **options)
    trainer.fit(table[0][:8], table[1][:8], **QUIET)
    return trainer


def test_a_passed_self_check_changes_nothing_and_is_remembered_on_disk(table, simulate_gpu):
    expected, launches = fit_small_model(table, engine="autograd"), simulate_gpu(self_checks=True)
    assert flatten_weights(fit_small_model(table)) == pytest.approx(
        flatten_weights(expected), abs=1e-6
    )
    assert len(launches) == 2
    self_check._outcomes.clear()  # As in a new process.
    assert fit_small_model(table).engine == "compiled" and len(launches) == 3


def _double_rates(monkeypatch):
    from mlp.engines.cuda.engine import TritonEngine

    generate = TritonEngine.generate_rates
    monkeypatch.setattr(TritonEngine, "generate_rates", lambda *arguments: 2 * generate(*arguments))


def _raise_on_launch(error):
    def launch(*_):
        raise error

    return lambda monkeypatch: monkeypatch.setattr(executor.TritonExecutor, "_launch", launch)


@pytest.mark.parametrize(
    ("inject_fault", "cause"),
    [
        (_double_rates, "differ from autograd's"),
        (_raise_on_launch(RuntimeError("Failed to find C compiler")), "C compiler"),
        (_raise_on_launch(torch.OutOfMemoryError()), "too little free memory"),
    ],
)
def test_a_faulty_kernel_is_replaced_or_refused_with_the_cause(
    inject_fault, cause, table, simulate_gpu, monkeypatch
):
    simulate_gpu(self_checks=True)
    inject_fault(monkeypatch)
    with pytest.warns(mlp.SpeedWarning, match=cause):
        trainer = fit_small_model(table)
    assert trainer.engine == "autograd"
    assert have_same_weights(trainer, fit_small_model(table, engine="autograd"))
    named = make_regressor("sgd", layers=[mlp.Dense(1)], engine="compiled")
    with pytest.raises(ValueError, match=cause):
        named.fit(table[0][:8], table[1][:8], **QUIET)
    assert np.isfinite(named.predict(table[0])).all()
