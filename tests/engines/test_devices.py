"""Training away from the CPU.

torch's `lazy` device refuses mixed devices and `.numpy()` as CUDA does, so it checks placement on
any machine. The tests marked `gpu` need a card: `pytest -m gpu`.
"""

import copy
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle, pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch._lazy import ts_backend
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from trainers import (
    QUIET,
    HookCallback,
    have_same_weights,
    make_classifier,
    make_regressor,
    make_stateful_regressor,
    make_torch_module,
)

import mlp
from mlp.engines import devices
from mlp.engines.cuda import streams

CUDA = [
    pytest.param({"device": "cuda", "engine": engine}, marks=pytest.mark.gpu, id=engine)
    for engine in ("autograd", "cuda_graph", "auto")
]
DEVICE_OPTIONS = [pytest.param({"device": "lazy", "engine": "autograd"}, id="lazy"), *CUDA]


@pytest.fixture(scope="module", autouse=True)
def lazy_device():
    ts_backend.init()


def flush(*_):
    """The lazy device would otherwise replay all earlier steps for each value that is read."""
    torch._lazy.mark_step()


@pytest.mark.parametrize("device_options", DEVICE_OPTIONS)
def test_a_full_fit_gives_the_cpu_s_numbers_and_its_file_opens_on_either(
    device_options, table, tmp_path
):
    def run(**options):
        callbacks = [
            mlp.LearningRateScheduler(lambda epoch: 0.02 / (epoch + 1)),
            mlp.EarlyStopping(patience=3),
            HookCallback(epoch_begin=flush, test_begin=flush),
            mlp.ModelCheckpoint(path, save_best_only=True),
        ]
        trainer = make_stateful_regressor(
            mlp.SGD(momentum=0.9, clipnorm=1.0, weight_decay=0.1), **options
        )
        extras = {"sample_weight": np.linspace(0.5, 2, 120), "validation_split": 0.25}
        trainer.fit(x, y, 50, 2, callbacks=callbacks, **extras, **QUIET)
        return trainer

    (x, y, _), path = table, tmp_path / "best.safetensors"
    reference, trainer = run(), run(**device_options)

    assert {weight.device.type for weight in trainer.model.weights} == {device_options["device"]}
    for name, values in reference.history.history.items():
        assert trainer.history[name] == pytest.approx(values, rel=1e-3)
    for each in (trainer, mlp.load(path, device="cpu"), mlp.load(path, **device_options)):
        assert each.predict(x) == pytest.approx(reference.predict(x), abs=1e-3)


@pytest.mark.parametrize("device_options", DEVICE_OPTIONS)
def test_classes_tensors_on_the_device_and_batch_callbacks(device_options, table):
    def run(**options):
        trainer = make_classifier(2, ["accuracy", "auc"], **options)
        x, y = (torch.tensor(array).to(trainer.device) for array in table[::2])
        callbacks = [HookCallback(train_batch_end=flush)]
        trainer.fit(x, y, 70, class_weight="balanced", callbacks=callbacks, **QUIET)
        return trainer.evaluate(x, y)

    assert run(**device_options) == pytest.approx(run(), rel=1e-2)


@pytest.mark.parametrize("device_options", DEVICE_OPTIONS[:2])
def test_a_custom_module_and_loss_are_moved(device_options, table):
    def run(**options):
        loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0]))
        trainer = mlp.Trainer(copy.deepcopy(module), loss, "sgd", seed=0, **options)
        trainer.fit(table[0], table[2], 60, **QUIET)
        return trainer.predict(table[0])

    module = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    assert run(**device_options) == pytest.approx(run(device="cpu"), abs=1e-3)


@pytest.mark.parametrize("device_options", DEVICE_OPTIONS)
def test_folds_on_the_device_score_as_on_the_cpu(device_options, table):
    def run(**options):
        trainer = make_regressor("sgd", **options)
        n_jobs = 1 if trainer.device.type == "lazy" else 2
        return mlp.cross_validate(trainer, *table[:2], 2, curves=True, n_jobs=n_jobs, **QUIET)

    result = run(**device_options)
    assert {trainer.device.type for trainer in result.trainers} == {device_options["device"]}
    assert result.predictions == pytest.approx(run().predictions, abs=1e-3)


@pytest.mark.parametrize("device_options", CUDA)
def test_a_file_from_a_gpu_resumes_there_and_opens_where_there_is_none(
    device_options, table, tmp_path
):
    x, y, _ = table
    trainer = make_stateful_regressor(**device_options)
    trainer.fit(x, y, epochs=5, **QUIET)
    trainer.save(tmp_path / "model")
    np.save(tmp_path / "x.npy", x)
    script = (
        "import os, sys, mlp, numpy as np; os.chdir(sys.argv[1]);"
        "np.save('y.npy', mlp.load('model').predict(np.load('x.npy')))"
    )
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    subprocess.run([sys.executable, "-c", script, tmp_path], env=no_gpu, check=True)
    assert np.load(tmp_path / "y.npy") == pytest.approx(trainer.predict(x), abs=1e-4)

    loaded = mlp.load(tmp_path / "model", **device_options)
    for each in (trainer, loaded):
        each.fit(x, y, epochs=5, **QUIET)
    assert have_same_weights(loaded, trainer)


@pytest.mark.parametrize("device_options", DEVICE_OPTIONS)
def test_a_pickle_holds_cpu_copies_and_opens_where_the_device_is_missing(
    device_options, table, monkeypatch
):
    x, y, _ = table
    trainer, reference = make_stateful_regressor(**device_options), make_stateful_regressor()
    for each in (trainer, reference):
        each.fit(x, y, 120, **QUIET)
    content, expected = pickle.dumps(trainer), trainer.predict(x)
    assert len(content) < 1.1 * len(pickle.dumps(reference))
    assert pickle.loads(content).device == trainer.device

    monkeypatch.setattr(devices, "_get_device_error", lambda device: "there is no such device")
    opened = pickle.loads(content)
    assert opened.device.type == "cpu" and opened.predict(x) == pytest.approx(expected, abs=1e-4)
    opened.fit(x, y, 120, **QUIET)
    assert opened.optimizer.iterations == 2


@pytest.mark.parametrize("device_options", DEVICE_OPTIONS[:2])
def test_a_loss_that_holds_a_device_tensor_trains_a_scaled_target(device_options, table):
    def run(**options):
        factor = torch.tensor([2.0]).to(options["device"])
        loss = lambda prediction, target: factor * (prediction - target) ** 2  # noqa: E731
        trainer = mlp.Trainer(make_regressor().model, loss, scale_target=True, seed=0, **options)
        return trainer.fit(table[0], 50 * table[1], 120, **QUIET)["loss"]

    assert run(**device_options) == pytest.approx(run(device="cpu"), rel=1e-4)


@pytest.mark.parametrize("device_options", DEVICE_OPTIONS)
def test_all_folds_share_one_copy_of_the_table(device_options, table, monkeypatch):
    uploads, upload = [], devices._upload_table
    monkeypatch.setattr(
        devices, "_upload_table", lambda *arguments: uploads.append(1) or upload(*arguments)
    )
    options = {"validation_split": 0.2, "batch_size": 120, "n_jobs": 4}
    mlp.cross_validate(make_regressor("sgd", **device_options), *table[:2], 2, **options, **QUIET)

    assert len(uploads) == 1


def test_folds_run_in_one_thread_on_a_device_that_cannot_take_more(table):
    threads = set()
    note = HookCallback(train_begin=lambda *_: threads.add(threading.get_ident()))
    trainer = make_regressor("sgd", device="lazy")
    mlp.cross_validate(trainer, *table[:2], 2, batch_size=120, callbacks=[note], n_jobs=2, **QUIET)

    assert threads == {threading.get_ident()}


class Launches(TorchDispatchMode):
    """Counts the operations that a GPU would launch."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.count += not function.is_view
        return function(*arguments, **options or {})


class Waits(TorchFunctionMode):
    """Counts blocking transfers and reads. The lazy device does not run under a dispatch mode."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, source = (
            options or {},
            getattr(arguments[0], "device", None) if arguments else None,
        )
        result = function(*arguments, **options)
        if isinstance(source, torch.device) and isinstance(result, torch.Tensor):
            self.count += result.device.type != source.type and not options.get("non_blocking")
        elif isinstance(source, torch.device) and source.type != "cpu":
            self.count += function.__name__ in (
                "item",
                "tolist",
                "__float__",
                "__int__",
                "__bool__",
            )
        return result


def count_per_epoch(mode, run):
    """Return what one more epoch adds to a count."""
    counts = []
    for epochs in (1, 1, 2):  # The first run also does what a process does once.
        with mode() as counting:
            run(epochs)
        counts.append(counting.count)
    return counts[2] - counts[1]


def fit_wine_network(epochs, n_rows, **options):
    layers = [*(mlp.Dense(n, "relu") for n in (30, 12, 8)), mlp.Dense(1, "sigmoid")]
    trainer = mlp.Trainer(mlp.MLP(12, layers), "bce", "adam", ["accuracy"], seed=0, **options)
    x, y = np.ones((n_rows, 12)), np.arange(n_rows) % 2
    callbacks = [mlp.EarlyStopping(patience=9), HookCallback(epoch_begin=flush)]
    trainer.fit(x, y, 500, epochs, validation_data=(x[:99], y[:99]), callbacks=callbacks, **QUIET)


def test_an_epoch_takes_no_more_operations_than_a_plain_loop_with_fused_adam():
    def run_plain_loop(epochs):
        widths = pairwise((12, 30, 12, 8))
        hidden = (layer for pair in widths for layer in (nn.Linear(*pair), nn.ReLU()))
        module, loss = nn.Sequential(*hidden, nn.Linear(8, 1)), nn.BCEWithLogitsLoss()
        optimizer = torch.optim.Adam(module.parameters(), fused=True)
        x, y = torch.ones(4000, 12), torch.ones(4000, 1)
        for _ in range(epochs):
            for rows in torch.randperm(4000).split(500):
                optimizer.zero_grad()
                loss(module(x[rows]), y[rows]).backward()
                optimizer.step()
            with torch.no_grad():
                loss(module(x[:99]), y[:99]).item()

    actual = count_per_epoch(
        Launches, partial(fit_wine_network, n_rows=4000, device="cpu", engine="autograd")
    )
    assert 8 * 20 < actual <= count_per_epoch(Launches, run_plain_loop)


@pytest.mark.parametrize("device_options", DEVICE_OPTIONS[:2])
def test_the_host_waits_twice_in_a_validated_epoch(device_options):
    assert count_per_epoch(Waits, partial(fit_wine_network, n_rows=1000, **device_options)) == 2


def test_each_worker_holds_a_private_stream(monkeypatch):
    """With torch's pool of 32 streams, handed out in turn, played by numbers."""

    class Stream(int):
        wait_stream = synchronize = lambda *_: None

    def hold_stream(_):
        with streams.use_private_stream(gpu):
            stream = current.stream
            assert stream not in in_use
            in_use.add(stream)
            for _ in range(31):  # Others take streams from the pool too.
                torch.cuda.Stream(gpu)
            with streams.use_private_stream(gpu):  # A capture inside a fold.
                time.sleep(0.002)
                assert current.stream is stream
            in_use.remove(stream)
        return stream

    @contextmanager
    def use_stream(stream):
        current.stream = stream
        yield

    gpu, pool, current, in_use = torch.device("cuda", 0), cycle(range(32)), threading.local(), set()
    monkeypatch.setattr(streams, "_idle", {})
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: Stream(next(pool)))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "stream", use_stream)
    with ThreadPoolExecutor(40) as workers:
        assert 1 < len(set(workers.map(hold_stream, range(200)))) <= streams.MAX_STREAM_COUNT < 32


def test_a_card_that_cannot_run_a_kernel_is_passed_over_or_refused_with_the_reason(monkeypatch):
    def raise_no_kernel_image(device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(devices, "_run_test_kernel", raise_no_kernel_image)

    with pytest.warns(mlp.SpeedWarning, match="no kernel image"):
        assert make_regressor(device="auto").device.type == "cpu"
    with pytest.raises(ValueError, match="no kernel image"):
        make_regressor(device="cuda")


@pytest.mark.parametrize(("is_built", "message"), [(True, "no GPU"), (False, "CPU-only build")])
def test_a_missing_card_is_told_from_a_torch_without_cuda(is_built, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    with pytest.raises(ValueError, match=message):
        make_regressor(device="cuda")


@pytest.mark.parametrize("device_options", CUDA)
def test_many_folds_in_threads_on_a_gpu_equal_serial_ones(device_options, table):
    def run(n_jobs):
        options = {"epochs": 3, "n_jobs": n_jobs}
        return mlp.cross_validate(
            make_stateful_regressor(**device_options), *table[:2], 40, **options, **QUIET
        ).predictions

    assert run(40) == pytest.approx(run(1), abs=1e-4)


@pytest.mark.parametrize("device_options", CUDA)
def test_bfloat16_on_a_gpu_trains_nearly_as_float32_does(device_options, table):
    def run(**options):
        return make_regressor("sgd", **options).fit(*table[:2], epochs=3, **QUIET)["loss"]

    assert run(precision="bfloat16", **device_options) == pytest.approx(run(), rel=0.02)


@pytest.mark.gpu
def test_the_seed_fixes_torch_s_dropout_on_a_gpu_and_leaves_its_generator(table):
    module, state = make_torch_module(), torch.cuda.get_rng_state()
    trainers = [mlp.Trainer(copy.deepcopy(module), "mse", seed=0, device="cuda") for _ in range(2)]
    for trainer in trainers:
        trainer.fit(*table[:2], epochs=2, **QUIET)

    assert have_same_weights(*trainers) and torch.equal(torch.cuda.get_rng_state(), state)


def test_auto_takes_a_gpu_when_there_is_one():
    assert make_regressor(device="auto").device.type == (
        "cuda" if torch.cuda.is_available() else "cpu"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda"}, r"^CUDA was asked for, [^.]*\.$"),
        ({"device": "gpu"}, "Unknown device 'gpu'"),
        ({"engine": "cuda_graph"}, "cannot run on the device 'cpu'"),
        ({"device": "lazy", "engine": "compiled"}, "cannot run on the device 'lazy"),
    ],
)
def test_a_device_that_cannot_serve_is_refused(options, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match=message):
        make_regressor(**options)
