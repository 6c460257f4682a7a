"""The compiled engine and the graph engine's replay, held to autograd."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from random_networks import assert_arrays_close, generate_problem, train_problem
from trainers import QUIET, have_same_weights, make_regressor

import mlp
from mlp.activations import ACTIVATIONS
from mlp.data.rows import convert_to_rows
from mlp.engines import selection
from mlp.engines.cpu import costs, vectors
from mlp.engines.cpu.stepper import CpuStepper
from mlp.engines.cpu.thread_scheduler import AdaptiveThreadScheduler
from mlp.engines.cuda import gpu, graph, self_check
from mlp.utils import parallel


@pytest.mark.parametrize("seed", range(150))
def test_the_compiled_engine_trains_as_autograd_does(seed):
    problem = generate_problem(seed)
    assert_arrays_close(
        train_problem(problem, engine="compiled"), train_problem(problem, engine="autograd"), 5e-4
    )


@pytest.mark.parametrize("seed", range(30))
def test_threads_that_share_a_batch_change_no_bit(seed, monkeypatch):
    problem = generate_problem(seed)
    monkeypatch.setattr(parallel, "get_thread_budget", lambda: 1)
    alone = train_problem(problem, engine="compiled")
    for name in ("get_thread_budget", "count_cores"):
        monkeypatch.setattr(parallel, name, lambda: 2 + seed % 2)
    for name in ("WAKEUP_COST", "BARRIER_COST", "PARALLEL_INFERENCE_COST"):
        monkeypatch.setattr(costs, name, 1)
    thread_counts, train_in_threads = [], CpuStepper._train_in_threads

    def count_threads(stepper, arguments, thread_count):
        thread_counts.append(thread_count)
        train_in_threads(stepper, arguments, thread_count)

    monkeypatch.setattr(AdaptiveThreadScheduler, "plan", lambda self, count: (True, count))
    monkeypatch.setattr(CpuStepper, "_train_in_threads", count_threads)
    assert_arrays_close(train_problem(problem, engine="compiled"), alone, 0)
    assert set(thread_counts) == {2 + seed % 2}


@pytest.mark.parametrize("seed", range(8))
def test_a_step_can_be_replayed_from_fixed_arguments(seed, monkeypatch):
    """All of the graph engine but CUDA's capture: here a replay calls the step again."""

    def capture(step, device):
        step()  # The warm-up, which must leave no trace.
        return step

    problem = generate_problem(seed)
    eager = train_problem(problem, engine="autograd")
    monkeypatch.setattr(graph, "capture", capture)
    monkeypatch.setattr(self_check, "verify_executor", lambda *_: None)
    monkeypatch.setattr(
        selection, "select_engine", lambda _, config, **__: graph.GraphEngine(config)
    )
    assert_arrays_close(train_problem(problem), eager, 0)


@pytest.mark.parametrize("replays", [True, False])
def test_auto_takes_a_graph_only_if_it_passes_its_self_check(replays, table, monkeypatch, tmp_path):
    def capture(step, device):
        step()
        return step if replays else lambda: None

    def fit(engine):
        layers = [mlp.Dense(3, kernel_constraint=mlp.constraints.MaxNorm(0.5)), mlp.Dense(1)]
        trainer = make_regressor(layers=layers, engine=engine)
        trainer.fit(*table[:2], validation_split=0.2, **QUIET)
        return trainer

    get_reason = selection._get_unsupported_reason
    monkeypatch.setattr(selection, "_get_unsupported_reason", lambda c, _: get_reason(c, ["cpu"]))
    monkeypatch.setattr(gpu, "describe_gpu", lambda device: gpu.Gpu("simulated", (9, 0), 1, 0))
    monkeypatch.setattr(graph, "capture", capture)
    monkeypatch.setattr(self_check, "_outcomes", {})
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with nullcontext() if replays else pytest.warns(mlp.SpeedWarning, match="differ from autograd"):
        trainer = fit("auto")

    assert trainer.engine == ("cuda_graph" if replays else "autograd")
    assert have_same_weights(trainer, fit("autograd"))


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["autograd", "cuda_graph", "compiled"])
@pytest.mark.parametrize("seed", range(24))
def test_a_gpu_trains_as_the_cpu_does(seed, engine):
    problem = generate_problem(seed)
    assert_arrays_close(
        train_problem(problem, device="cuda", engine=engine),
        train_problem(problem, engine="autograd"),
        2e-3,
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_exact_to_float32_over_the_whole_range(activation):
    sizes = np.geomspace(1e-12, 1e6, 3000)
    x = (
        np.concatenate([-sizes, sizes, np.linspace(-9, 9, 3000)])
        .astype(np.float32)
        .reshape(3, -1)
        .T
    )
    trainer = mlp.Trainer(
        mlp.MLP(3, [mlp.Activation(activation)]), "mse", device="cpu", engine="compiled"
    )
    exact = ACTIVATIONS[activation](torch.tensor(x).double()).numpy()
    exact[exact > np.exp(88)] = np.inf  # Just short of float32's limit.
    floor = 5e-7 if activation == "gelu" else 1e-30
    np.testing.assert_allclose(trainer.predict(x), exact, rtol=4e-6, atol=floor)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_are_fair_and_independent(rate):
    model = mlp.MLP(500, [mlp.Dropout(rate), mlp.Dropout(rate)])
    first, second = (
        model.run(torch.ones(200, 500), key=torch.tensor(key, dtype=torch.int32))
        for key in (7, 2**30)
    )
    kept = (1 - rate) ** 2
    assert first.mean().item() == pytest.approx(1, abs=0.02)
    assert (first > 0).float().mean().item() == pytest.approx(kept, abs=0.01)
    for pair in (first * second, first[1:] * first[:-1], first[:, 1:] * first[:, :-1]):
        assert (pair > 0).float().mean().item() == pytest.approx(kept**2, abs=0.01)


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f4", "F"), ("f8", "C"), ("f8", "F")])
def test_a_mapped_file_trains_where_it_lies(dtype, order, on, table, tmp_path):
    x, y, _ = table
    np.save(tmp_path / "x.npy", np.array(x, dtype, order=order))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    model = mlp.MLP(4, [mlp.Normalization(), mlp.Dense(5, "tanh"), mlp.Dense(1)], seed=0)
    options, fit = (
        {"loss": "mse"},
        {"y": y[::-1], "epochs": 2, "verbose": 0, "validation_split": 0.2},
    )
    assert np.shares_memory(convert_to_rows(mapped, y, None, model.schema).x, mapped)
    from_file = train_problem((model, options, fit | {"x": mapped[::-1]}), **on)
    assert_arrays_close(
        from_file, train_problem((model, options, fit | {"x": x[::-1].copy()}), **on), 1e-6
    )


def test_bfloat16_trains_nearly_as_float32_does(on):
    if on["engine"] == "compiled" and (not vectors.HAS_BFLOAT16 or vectors.HAS_MATRIX_UNIT):
        pytest.skip("the compiled engine has no bfloat16 kernels for this processor")
    x = np.random.default_rng(0).normal(size=(601, 37))
    layers = [mlp.Dense(70, "relu"), mlp.Dense(33, "tanh"), mlp.Dense(1)]
    fit = {"x": x, "y": x[:, 0] * x[:, 1], "epochs": 3, "batch_size": 201, "verbose": 0}
    problem = mlp.MLP(37, layers, seed=0), {"loss": "mse", "optimizer": "sgd"}, fit
    exact = train_problem(problem, **on)
    coarse = train_problem(problem, precision="bfloat16", **on)
    assert_arrays_close(coarse, exact, 0.01)
    assert not np.allclose(coarse[1], exact[1], rtol=0, atol=1e-6)


def test_auto_follows_the_model_and_a_named_engine_refuses(table):
    x, y, _ = table
    model, calls = mlp.MLP(4, [mlp.Dense(1)]), []
    trainer = mlp.Trainer(model, "mse", device="cpu")
    assert trainer.engine == "compiled"
    with model.layers[0].register_forward_hook(lambda *_: calls.append(1)):
        trainer.predict(x)
        assert (trainer.engine, calls) == ("autograd", [1])
        with pytest.raises(ValueError, match="hooks"):
            mlp.Trainer(model, "mse", device="cpu", engine="compiled")
    assert trainer.engine == "compiled"
    for module, loss, engine, reason in [
        (torch.nn.Linear(4, 1), "mse", "compiled", "module or layer of your own"),
        (model, torch.nn.functional.mse_loss, "compiled", "loss of your own"),
        (model, "mse", "cuda_graph", "device 'cpu'"),
    ]:
        with pytest.raises(ValueError, match=reason):
            mlp.Trainer(module, loss, device="cpu", engine=engine)


class Halved(mlp.constraints.Constraint):
    def __call__(self, weights):
        return weights / 2


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (mlp.Rescaling([1, 2]), "each column"),
        (mlp.Dense(1, kernel_constraint=Halved()), "your own"),
    ],
)
def test_the_graph_engine_refuses_what_it_could_not_replay(layer, reason, monkeypatch):
    get_reason = selection._get_unsupported_reason
    monkeypatch.setattr(selection, "_get_unsupported_reason", lambda c, _: get_reason(c, ["cpu"]))
    with pytest.raises(ValueError, match=reason):
        mlp.Trainer(mlp.MLP(2, [layer, mlp.Dense(1)]), "mse", device="cpu", engine="cuda_graph")
