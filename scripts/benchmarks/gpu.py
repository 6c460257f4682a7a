"""Run the GPU tests, then time mlp beside whole-program JAX and a plain PyTorch loop on one GPU.

A time is the median of up to three warm runs, from host arrays to the held-out loss. "Executor" is
the part of mlp's time that its engine takes, without building trainers and calling back. The
PyTorch loop runs about 2,000 steps of one split, and its time is scaled to all steps.
"""

import argparse
import dataclasses
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
import with_mlp
import with_torch
import workloads
from workloads import Workload

import mlp
from mlp.training.executor_pool import ExecutorPool

TUTORIALS = "sonar", "wine", "boston_kfold", "boston_deep"
# The least speedup over JAX that each workload aims at.
TARGETS = dict.fromkeys(TUTORIALS, 3) | {"search_128": 2, "search_1024": 2}
TARGETS |= dict.fromkeys(("large", "images_512", "images_100"), 1)
_TORCH_STEP_COUNT, _REPEAT_SECONDS = 2000, 2


def create_workload(name: str) -> Workload:
    """Return a workload of `workloads.py`, or 128 or 1,024 runs on random splits of one table."""
    if not name.startswith("search"):
        return workloads.make(name)
    run_count = int(name.removeprefix("search_"))
    shape = (256, 4000, 1000, 60, 128) if run_count == 128 else (13, 303, 101, 100, 16)
    width, train_count, held_count, epochs, batch_size = shape
    x, y = workloads.generate(train_count + held_count, width, "mse")
    orders = (np.random.default_rng(seed).permutation(len(x)) for seed in range(run_count))
    splits = [(order[:train_count], order[train_count:]) for order in orders]
    return Workload(x, y, splits, (64, 64), "mse", epochs, batch_size)


def measure(function: Callable[[], Any]) -> tuple[float, float, Any]:
    """Return the cold and the warm seconds of `function`, and its result."""
    seconds: list[float] = []
    while len(seconds) < 4 and sum(seconds[1:]) < _REPEAT_SECONDS:
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:]), result


def measure_mlp(work: Workload, **options: Any) -> dict[str, Any]:
    train, held = ((work.x[rows], work.y[rows]) for rows in work.splits[0])
    executor_seconds, train_epochs = [0.0], ExecutorPool.train_epochs

    def time_epochs(*arguments: Any) -> Any:
        start = time.perf_counter()
        results = train_epochs(*arguments)
        executor_seconds[0] += time.perf_counter() - start
        return results

    def train_all() -> float:
        executor_seconds[0] = 0
        if len(work.splits) > 1:
            return with_mlp.run(work, **options)
        trainer = with_mlp.build(work, **options)
        history = trainer.fit(*train, work.batch_size, work.epochs, validation_data=held, verbose=0)
        return history["val_loss"][-1]

    torch.cuda.reset_peak_memory_stats()
    with mock.patch.object(ExecutorPool, "train_epochs", time_epochs):
        cold, warm, loss = measure(train_all)
    megabytes = torch.cuda.max_memory_allocated() / 1e6
    return {
        "cold": cold,
        "mlp": warm,
        "executor": executor_seconds[0],
        "MB": megabytes,
        "loss": loss,
    }


def measure_torch_loop(work: Workload, device: str) -> float:
    epochs = math.ceil(_TORCH_STEP_COUNT * work.batch_size / len(work.splits[0][0]))
    sample = dataclasses.replace(work, splits=work.splits[:1], epochs=epochs)
    return (
        measure(lambda: with_torch.run(sample, device))[1] * work.epochs / epochs * len(work.splits)
    )


def measure_estimator(row_count: int, device: str) -> str:
    """Time a default fit of 20 numeric and 2 categorical columns, beside two CPU cores."""
    x, y = workloads.generate(row_count, 20, "mse")
    codes = np.random.default_rng(1).integers([8, 300], size=(row_count, 2))
    table = pd.DataFrame(x).add_prefix("x").assign(small=codes[:, 0], large=codes[:, 1])
    table, y = table.astype({"small": "category", "large": "category"}), y + np.sin(codes).sum(1)
    _, seconds, model = measure(
        lambda: mlp.MLPRegressor(random_state=0, device=device).fit(table, y)
    )
    torch.set_num_threads(2)
    on_cpu = mlp.MLPRegressor(random_state=0, device="cpu", n_jobs=2)
    mlp.MLPRegressor(device="cpu", epochs=2).fit(table[:500], y[:500])  # It compiles the engine.
    start = time.perf_counter()
    on_cpu.fit(table, y)
    cpu_seconds = time.perf_counter() - start
    errors = [round(each.oof_scores_["rmse"], 4) for each in (model, on_cpu)]
    return (
        f"Estimator, {row_count:,} rows: {seconds:.2f} s on {model.device_}, {cpu_seconds:.2f} s "
        f"on two CPU cores, {cpu_seconds / seconds:.1f} times (target 5). RMSE {errors}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="*", default=list(TARGETS))
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--estimator-rows", type=int, default=50_000, help="0 skips the estimator")
    parser.add_argument("--skip-tests", action="store_true")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU here.")
    exit_code = 0
    if not arguments.skip_tests:  # Most of their time is compilation, so they use all cores.
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "auto", "tests"]
        exit_code = subprocess.run(command, cwd=Path(__file__).resolve().parents[2]).returncode

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import with_jax_program

    if jax.default_backend() != "gpu":
        sys.exit("JAX finds no GPU here. Install its CUDA plugin, as in pip install 'jax[cuda13]'.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, JAX {jax.__version__}")
    rows = {}
    for name in arguments.workloads:
        work = create_workload(name)
        row = rows[name] = measure_mlp(work, device="cuda", engine=arguments.engine)
        _, row["JAX"], row["JAX loss"] = measure(with_jax_program.compile_training(work))
        row |= {"JAX/mlp": row["JAX"] / row["mlp"], "target": TARGETS.get(name)}
        if name in TUTORIALS:
            row["loop/mlp"] = measure_torch_loop(work, "cuda") / row["mlp"]
        print(name, *(f"{key}={value:.4g}" for key, value in row.items() if value), file=sys.stderr)
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4g}".format, na_rep=""), flush=True)
    if arguments.estimator_rows:
        print(measure_estimator(arguments.estimator_rows, "auto"))
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
