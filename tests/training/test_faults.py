"""Fault injection without mocks: SIGKILL, SIGINT, full disks, limits, threads and processes."""

import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import torch
from trainers import (
    QUIET,
    HookCallback,
    flatten_weights,
    have_same_weights,
    make_regressor,
    make_stateful_regressor,
    make_torch_module,
)

import mlp
from mlp.serialization import container

X = np.random.default_rng(0).normal(size=(512, 4)).astype(np.float32)
Y = X[:, 0] - X[:, 1] ** 2
TIMEOUT_SECONDS = 120  # After this, a child is considered hung.

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and resource limits")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


def make_wide_regressor(**options):
    """Return a regressor large enough for torch and the compiled engine to use several threads."""
    layers = [mlp.Dense(256, "relu"), mlp.Dropout(0.1), mlp.Dense(256, "relu"), mlp.Dense(1)]
    return make_regressor(layers=layers, **options)


def run_in_child(function, *arguments, method="fork"):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(function, arguments).get(TIMEOUT_SECONDS)


@pytest.fixture(scope="module", autouse=True)
def load_kernels():
    """Load the kernels once, for every child."""
    make_regressor().fit(X, Y, **QUIET)


@needs_fork
def test_checkpoint_is_valid_after_each_of_100_kills(tmp_path):
    def fill_weights_with_epoch(trainer, epoch, logs):
        for parameter in trainer.model.parameters():
            parameter.data.fill_(epoch * 2**-20)
        if epoch == 1:
            os.write(write_fd, b"!")

    def train():
        signal.alarm(TIMEOUT_SECONDS)
        callbacks = [HookCallback(epoch_end=fill_weights_with_epoch), mlp.ModelCheckpoint(path)]
        trainer.fit(X[:4], Y[:4], epochs=10**6, callbacks=callbacks, **QUIET)

    path, rng, trainer = tmp_path / "last.safetensors", random.Random(0), make_regressor("sgd")
    for _ in range(100):
        read_fd, write_fd = os.pipe()
        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        os.close(write_fd)
        assert os.read(read_fd, 1)
        time.sleep(rng.uniform(0, 0.004))
        child.kill()
        child.join()
        os.close(read_fd)

        assert child.exitcode == -signal.SIGKILL
        assert len(set(flatten_weights(mlp.load(path, device="cpu")))) == 1
    assert len(os.listdir(tmp_path)) > 1  # Temporary files remain, so some kills were mid-write.


def save_on_a_full_disk(path):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    trainer, checkpoint = make_regressor(seed=1), mlp.ModelCheckpoint(path)
    with pytest.raises(OSError, match="Cannot write.*free some space"):
        trainer.fit(X, Y, callbacks=[checkpoint], **QUIET)
    with pytest.raises(OSError, match="Cannot write"):
        trainer.save(path)
    return trainer.predict(X)


@needs_fork
def test_a_full_disk_leaves_the_old_file_and_the_trained_model(tmp_path):
    path, expected = tmp_path / "model.safetensors", make_regressor(seed=1)
    make_regressor().save(path)
    expected.fit(X, Y, **QUIET)

    assert np.array_equal(run_in_child(save_on_a_full_disk, path), expected.predict(X))
    assert os.listdir(tmp_path) == [path.name] and have_same_weights(
        mlp.load(path), make_regressor()
    )


def train_with_unwritable_directory(directory):
    if os.geteuid() == 0:
        os.seteuid(65534)  # Permissions do not apply to root.
    epochs = []
    epoch_recorder = HookCallback(epoch_begin=lambda trainer, epoch, logs: epochs.append(epoch))
    for name in ("old", "new", "sub/new", "old/new"):
        for callback in (mlp.ModelCheckpoint, mlp.CSVLogger):
            with pytest.raises(OSError, match="Cannot write"):
                make_regressor().fit(
                    X, Y, callbacks=[epoch_recorder, callback(directory / name)], **QUIET
                )
    with pytest.raises(OSError, match="Cannot write"):
        mlp.cross_validate(
            make_regressor(),
            X,
            Y,
            callbacks=[epoch_recorder, callback(directory / "{fold}")],
            **QUIET,
        )
    return epochs


@needs_fork
def test_unwritable_directory_is_reported_before_training():
    with tempfile.TemporaryDirectory() as name:  # Unlike tmp_path, other users can reach it.
        directory = Path(name)
        make_regressor().save(directory / "old")
        directory.chmod(0o555)

        assert run_in_child(train_with_unwritable_directory, directory) == []
        assert os.listdir(directory) == ["old"] and have_same_weights(
            mlp.load(directory / "old"), make_regressor()
        )


def collect_errors_under_memory_limit(calls):
    """Run `calls` with 512 MiB of free address space; return their errors and the CPU seconds."""
    import resource

    used_bytes = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**29,) * 2)
    start, messages = time.process_time(), []
    for call in calls:
        with pytest.raises(ValueError) as caught:
            call()
        messages.append(str(caught.value))
    return messages, time.process_time() - start


@needs_fork
def test_oversized_models_are_rejected_in_bounded_time_and_memory(tmp_path):
    make_regressor().save(valid_path := tmp_path / "sound")
    document, tensors = container.read_container(valid_path)
    edits = [
        ('"units": 8', '"units": 80000000'),
        ('"input_dim": 4', '"input_dim": 4000000000000'),
        ('"layers": [', '"layers": [' + '{"type": "Dropout", "rate": 0},' * 200_000),
    ]
    paths = [tmp_path / str(index) for index in range(4)]
    for path, edit in zip(paths, edits, strict=False):
        container.write_container(path, json.loads(json.dumps(document).replace(*edit)), tensors)
    paths[3].write_bytes((2**40).to_bytes(8, "little") + b"{}")

    calls = [partial(mlp.MLP, 30_000, [mlp.Dense(30_000)])]
    calls += [partial(mlp.load, path, device="cpu") for path in paths]
    messages, seconds = run_in_child(collect_errors_under_memory_limit, calls)
    causes = [
        "the limit is",
        "sizes of its layers",
        "sizes of its layers",
        "at most 1,000",
        "damaged",
    ]
    assert all(cause in message for cause, message in zip(causes, messages, strict=True))
    assert seconds < 2


def fit_many_categories():
    codes = pd.Categorical.from_codes(np.arange(2_000_002) // 2, range(1_000_001))
    mlp.MLPRegressor(device="cpu").fit(pd.DataFrame({"code": codes}), np.zeros(len(codes)))


@needs_fork
def test_oversized_tables_are_rejected_in_bounded_time_and_memory(tmp_path):
    (wide_file := tmp_path / "wide.csv").write_bytes((b"1," * 200_000 + b"1\n") * 3)
    rows = np.arange(6000)
    calls = {
        "columns; the limit is 20,000": partial(mlp.read_table, wide_file),
        "20,001 columns": partial(mlp.MLPRegressor().fit, np.zeros((3, 20_001)), [1, 2, 3]),
        "limit is 1,000 classes": partial(mlp.MLPClassifier().fit, rows[:, None], rows // 3),
        "categories; the limit is 1,000,000": fit_many_categories,
        "ensemble would have": partial(mlp.MLPRegressor((20_000, 20_000)).fit, X, Y),
    }
    messages, seconds = run_in_child(collect_errors_under_memory_limit, list(calls.values()))
    assert all(cause in message for cause, message in zip(calls, messages, strict=True))
    assert seconds < 20


def measure_interrupt_latency(call, ready):
    """Send this process SIGINT during `call`, and return the CPU seconds until `call` raised.

    Wall-clock time would depend on the machine's load.
    """
    sent_times = []

    def send_sigint():
        ready.wait(TIMEOUT_SECONDS)
        time.sleep(0.05)
        sent_times.append(time.process_time())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=send_sigint, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        call()
    signal.signal(signal.SIGINT, handler)
    return time.process_time() - sent_times[0]


def interrupt_training(engine, directory, in_folds):
    """Interrupt a fit after two epochs, and another in an epoch that would last many seconds."""
    ready = threading.Event()
    torch.set_num_threads(min(2, torch.get_num_threads()))  # Each adds to the CPU time.

    def train(x, y, batch_size, callbacks):
        options = {"batch_size": batch_size, "epochs": 10**6, "validation_split": 0.25} | QUIET
        if in_folds:
            mlp.cross_validate(trainer, x, y, 3, n_jobs=2, callbacks=callbacks, **options)
        trainer.fit(x, y, callbacks=callbacks, **options)

    trainer = make_wide_regressor(engine=engine)
    signal_start = HookCallback(epoch_begin=lambda *_: ready.set())
    large_data = np.tile(X, (1000, 1)), np.tile(Y, 1000)
    seconds = measure_interrupt_latency(lambda: train(*large_data, 1, [signal_start]), ready)

    ready.clear()
    name = "{fold}" if in_folds else "1"
    callbacks = [
        mlp.EarlyStopping(patience=10**6),
        mlp.ModelCheckpoint(directory / name, save_best_only=True),
        mlp.CSVLogger(directory / f"{name}.csv"),
    ]
    threading.Thread(
        target=set_when_written, args=(ready, directory / "1.csv"), daemon=True
    ).start()
    seconds = max(seconds, measure_interrupt_latency(lambda: train(X, Y, 64, callbacks), ready))
    return seconds, trainer


def set_when_written(event, path):
    while not path.exists():
        time.sleep(0.005)
    event.set()


@needs_fork
@pytest.mark.parametrize("in_folds", [False, True])
def test_ctrl_c_ends_training_within_a_second_and_keeps_the_best(in_folds, on, tmp_path):
    seconds, trainer = run_in_child(interrupt_training, on["engine"], tmp_path, in_folds)
    saved = mlp.load(tmp_path / "1", **on)

    assert seconds < 1
    if in_folds:
        logged = np.genfromtxt(tmp_path / "1.csv", delimiter=",", names=True, ndmin=1)["val_loss"]
        assert saved.optimizer.iterations == 4 * (1 + logged.argmin())  # 255 rows make 4 batches.
    else:
        best = min(trainer.history.history.get("val_loss", [np.inf]))
        for each in (trainer, saved):  # The signal may arrive before History records a new best.
            assert each.evaluate(X[384:], Y[384:])["loss"] <= best * 1.0001
    assert np.isfinite(trainer.fit(X, Y, **QUIET)["loss"]).all()


def test_fits_in_threads_equal_serial_ones():
    def fit(trainer):
        trainer.fit(X, Y, 128, 2, **QUIET)
        return trainer

    def make_trainers():
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            custom = [
                mlp.Trainer(make_torch_module(), "mse", seed=seed, device="cpu") for seed in (0, 1)
            ]
        engines = ["compiled", "autograd"] * 2
        return custom + [
            make_wide_regressor(engine=engine, seed=seed) for seed, engine in enumerate(engines)
        ]

    serial = list(map(fit, make_trainers()))
    with ThreadPoolExecutor(6) as pool:
        assert all(map(have_same_weights, pool.map(fit, make_trainers()), serial))


def resume_training(path):
    trainers = [mlp.load(path, device="cpu", engine=name) for name in ("compiled", "autograd")]
    for trainer in trainers:
        trainer.fit(X, Y, 256, 2, **QUIET)
    return [trainer.predict(X) for trainer in trainers]


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_child_process_resumes_from_a_file_identically_to_its_parent(method, tmp_path):
    trainer, path = make_wide_regressor(scale_target=True), tmp_path / "model.safetensors"
    trainer.fit(X, Y, 256, **QUIET)
    trainer.save(path)
    expected = resume_training(path)  # First, so that a fork finds the thread pools running.

    assert np.array_equal(run_in_child(resume_training, path, method=method), expected)


@pytest.mark.parametrize("flush", [False, True])
def test_thread_counts_flags_and_random_state_are_preserved(flush, on, tmp_path):
    def get_global_state():
        pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        numpy_state = np.random.get_state()
        return [
            (torch.get_num_threads(), pools, torch.is_grad_enabled(), np.geterr()),
            float(np.float32(1e-30) * np.float32(1e-10)),  # Zero if denormals are flushed.
            (random.getstate(), numpy_state[1].tolist(), numpy_state[2:]),
            torch.get_rng_state().tolist(),
        ]

    torch.set_flush_denormal(flush)
    try:
        before = get_global_state()
        trainer = make_wide_regressor(seed=None, **on)
        trainer.fit(X, Y, 256, validation_split=0.2, validation_rows="random", **QUIET)
        trainer.save(tmp_path / "model")
        mlp.load(tmp_path / "model").predict(X)
        for template in (
            make_stateful_regressor(**on),
            lambda: mlp.Trainer(make_torch_module(), "mse"),
        ):
            mlp.cross_validate(template, X, Y, 2, batch_size=128, **QUIET)
        with pytest.raises(mlp.DivergenceError):
            make_regressor(mlp.SGD(1e6), **on).fit(X, Y, **QUIET)
        assert get_global_state() == before
    finally:
        torch.set_flush_denormal(False)
