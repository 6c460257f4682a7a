"""Benchmark the overhead around training: callbacks, prediction, start-up and large tables."""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import with_mlp
import with_torch
import workloads

import mlp

SCRIPT_DIRECTORY = Path(__file__).resolve().parent


def compare_times(
    label: str, candidate: Callable[[], Any], reference: Callable[[], Any], call_count: int = 1
) -> None:
    """Print the median times of two functions over five alternating rounds, after one warm-up."""
    rounds = [
        [_measure_seconds(function, call_count) for function in (candidate, reference)]
        for _ in range(6)
    ]
    candidate_seconds, reference_seconds = (
        statistics.median(times[1:]) for times in zip(*rounds, strict=True)
    )
    times_text = f"{candidate_seconds:>10.3g} s{reference_seconds:>10.3g} s"
    print(f"{label:<66}{times_text}{candidate_seconds / reference_seconds:>7.2f}x", flush=True)


def benchmark_callbacks(directory: Path) -> None:
    def fit_model(use_callbacks: bool) -> None:
        workload.watches = use_callbacks
        monitor_callbacks = [
            mlp.EarlyStopping(patience=2000),
            mlp.ModelCheckpoint(directory / "best.safetensors", save_best_only=True),
        ]
        with contextlib.redirect_stderr(io.StringIO()):
            with_mlp.build(workload, device="cpu").fit(
                x,
                y,
                500,
                2000,
                validation_split=0.25,
                callbacks=monitor_callbacks if use_callbacks else [],
                verbose=int(use_callbacks),
            )

    workload = workloads.make("wine")
    x, y = workload.x[:5197], workload.y[:5197]
    compare_times(
        "wine with accuracy, stopping, checkpoint and bar | without",
        partial(fit_model, True),
        partial(fit_model, False),
    )


def benchmark_predict(directory: Path) -> None:
    for name in ("wine", "large"):
        workload = workloads.make(name)
        trainer, torch_model = (
            with_mlp.build(workload, device="cpu"),
            with_torch.build(workload).eval(),
        )
        if workload.loss == "bce":
            torch_model.append(torch.nn.Sigmoid())
        for n_rows, call_count in ((1, 5000), (1_000_000, 1)):
            x = np.resize(workload.x, (n_rows, workload.x.shape[1]))
            label = f"Trainer.predict, {name}, {n_rows:,} row(s) | nn.Sequential"
            with torch.inference_mode():
                compare_times(
                    label,
                    partial(trainer.predict, x),
                    partial(torch_model, torch.from_numpy(x)),
                    call_count,
                )
        megabytes = _measure_peak_allocation(partial(trainer.predict, x))
        print(f"  memory for the million rows: {megabytes:.0f} MB")


def benchmark_estimator(directory: Path) -> None:
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    table = make_mixed_table(100_000, 14)
    x, y = table.drop(columns="target"), table["target"]
    mlp_model = mlp.MLPRegressor(epochs=2, device="cpu").fit(x[:4000], y[:4000])
    numeric_columns = list(x.select_dtypes("number"))
    encoder = make_column_transformer(
        (SimpleImputer(), numeric_columns), remainder=OneHotEncoder(sparse_output=False)
    )
    # Two hidden layers with as many weights as the whole ensemble has.
    parameter_count = sum(trainer.model.count_params() for trainer in mlp_model.ensemble_.networks)
    input_count = encoder.fit_transform(x).shape[1]
    width = round((np.sqrt(input_count * input_count + 4 * parameter_count) - input_count) / 2)
    network = MLPRegressor(hidden_layer_sizes=(width, width), max_iter=1)
    with warnings.catch_warnings(action="ignore"):  # ConvergenceWarning.
        pipeline = make_pipeline(encoder, network).fit(x[:4000], y[:4000])
    for batch, call_count in ((x[:1], 50), (x, 1)):
        label = f"MLPRegressor.predict, {len(batch):,} row(s) | scikit-learn pipeline"
        compare_times(
            label, partial(mlp_model.predict, batch), partial(pipeline.predict, batch), call_count
        )


def benchmark_startup(directory: Path) -> None:
    def make_python_runner(*arguments: str) -> Callable[[], Any]:
        return partial(
            subprocess.run,
            [sys.executable, *arguments],
            cwd=directory,
            check=True,
            capture_output=True,
        )

    compare_times(
        "from mlp import Trainer | import torch",
        make_python_runner("-c", "from mlp import Trainer"),
        make_python_runner("-c", "import torch"),
    )
    script = make_python_runner(str(SCRIPT_DIRECTORY.parent / "train_wine.py"), "--device", "cpu")
    libraries = make_python_runner(
        "-c", "import torch, numba, pandas, matplotlib.figure, safetensors, tqdm"
    )
    compare_times("train_wine.py | importing its libraries", script, libraries)
    keras_script = make_python_runner(str(SCRIPT_DIRECTORY / "wine_in_keras.py"))
    print(f"  the same in Keras: {_measure_seconds(keras_script):.1f} s")


def benchmark_first_run(directory: Path) -> None:
    def run_script(cache_directory: str) -> None:
        command = [
            sys.executable,
            str(SCRIPT_DIRECTORY.parent / "train_wine.py"),
            "--device",
            "cpu",
        ]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)

    compare_times(
        "train_wine.py with an empty kernel cache | a later run",
        lambda: run_script(tempfile.mkdtemp(dir=directory)),
        partial(run_script, str(directory / "cache")),
    )


def benchmark_busy_cores(directory: Path) -> None:
    def run_workload(n_threads: int) -> None:
        torch.set_num_threads(n_threads)
        with_mlp.run(workload, device="cpu")

    core_count = torch.get_num_threads()
    busy_loop_command = [sys.executable, "-c", "while True: pass"]
    busy_processes = [subprocess.Popen(busy_loop_command) for _ in range(core_count)]
    try:
        for name in ("large", "images_100", "203"):
            workload = workloads.make(name)
            label = f"Busy cores, {workload}: {core_count} threads | one"
            compare_times(label, partial(run_workload, core_count), partial(run_workload, 1))
    finally:
        torch.set_num_threads(core_count)
        for process in busy_processes:
            process.kill()


def benchmark_components(directory: Path) -> None:
    """Time each layer, loss and optimizer in one network, on 20,000 and on 200,000 rows."""

    def fit_model(
        n_rows: int, layer: Any = None, loss: str = "mse", optimizer: Any = "adam"
    ) -> str:
        extra_layers = [layer] if layer else []
        layers = [
            mlp.Dense(64, "relu"),
            *extra_layers,
            mlp.Dense(64, "relu"),
            mlp.Dense(1, "softplus"),
        ]
        trainer = mlp.Trainer(mlp.MLP(30, layers), loss, optimizer, seed=0, device="cpu")
        trainer.fit(x[:n_rows], y[:n_rows], epochs=2, verbose=0)
        return trainer.engine

    x, values = workloads.generate(200_000, 30, "mse")
    y, cosine = 1 + abs(values), mlp.optimizers.schedules.CosineDecay(0.001, 5000)
    layers = [mlp.Flatten(), mlp.LeakyReLU(), mlp.ReLU(6), mlp.ELU(), mlp.Softmax()]
    layers += [mlp.LayerNormalization(), mlp.Activation("softplus"), mlp.Activation("mish")]
    variations: list[dict[str, Any]] = [{"layer": layer} for layer in layers]
    variations += [{"loss": name} for name in ("mape", "msle", "poisson", "log_cosh", "quantile")]
    variations += [{"optimizer": name} for name in ("nadam", "adagrad", "adamax", "adadelta")]
    variations += [{"optimizer": mlp.Adam(cosine)}, {"layer": mlp.AlphaDropout(0.1)}]
    for options in variations:
        (component,) = options.values()
        name = f"{str(component)[:24]} ({fit_model(100, **options)})"
        fit_base_size = partial(fit_model, 20_000, **options)
        compare_times(f"{name} | the plain network", fit_base_size, partial(fit_model, 20_000))
        compare_times(
            "  ten times the rows | 20,000", partial(fit_model, 200_000, **options), fit_base_size
        )


def benchmark_row_scaling(directory: Path) -> None:
    x, y = workloads.generate(2_000_000, 100, "mse")
    np.save(directory / "x.npy", x)
    mapped = np.load(directory / "x.npy", mmap_mode="r")
    for hidden, batch_size in (((32,), 32), ((256, 256), 1024)):
        workload = workloads.Workload(x, y, [], hidden, "mse", 1, batch_size)

        def fit_model(table: np.ndarray, workload: workloads.Workload = workload) -> None:
            with_mlp.build(workload, device="cpu").fit(
                table, y[: len(table)], workload.batch_size, verbose=0
            )

        compare_times(
            f"2,000,000 rows | 200,000 rows ({workload})",
            partial(fit_model, x),
            partial(fit_model, x[:200_000]),
        )
    for kind, table in (("mapped", mapped), ("loaded", x)):
        extra_megabytes = _measure_peak_allocation(partial(fit_model, table))
        print(f"  memory beside {x.nbytes / 1e6:.0f} MB of {kind} rows: {extra_megabytes:.0f} MB")


def benchmark_command_line(directory: Path, n_rows: int) -> None:
    make_mixed_table(n_rows, 50).to_csv(directory / "big.csv", index=False, float_format="%.5g")
    program = (
        "import sys, compare, mlp.cli; mlp.cli.main(sys.argv[1:]); "
        "print(compare.get_peak_megabytes())"
    )
    command = [sys.executable, "-c", program, "train", "big.csv", "--target", "target"]
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(SCRIPT_DIRECTORY)}
    completed = subprocess.run(
        command, cwd=directory, env=environment, check=True, stdout=subprocess.PIPE, text=True
    )
    seconds, megabytes = time.perf_counter() - start, float(completed.stdout.split()[-1])
    print(f"mlp train, {n_rows:,} rows by 50 mixed columns: {seconds:.0f} s, {megabytes:.0f} MB")


def make_mixed_table(n_rows: int, n_columns: int) -> pd.DataFrame:
    """Return a table of 60% numeric columns with NaNs and 40% categorical, of up to 60 values."""
    rng = np.random.default_rng(0)
    x, y = workloads.generate(n_rows, n_columns, "mse")
    table = pd.DataFrame(np.where(rng.random(x.shape, np.float32) < 0.02, np.nan, x)).add_prefix(
        "x"
    )
    for name in table.columns[n_columns * 3 // 5 :]:
        categories = np.array([f"level {i}" for i in range(rng.integers(2, 60))], object)
        table[name] = categories[rng.integers(len(categories), size=n_rows)]
    return table.assign(target=y)


def _measure_seconds(function: Callable[[], Any], call_count: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(call_count):
        function()
    return (time.perf_counter() - start) / call_count


def _measure_peak_allocation(function: Callable[[], Any]) -> float:
    """Return the peak of what Python and NumPy allocate during a call, in megabytes."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    benchmarks: dict[str, Callable[..., None]] = {
        "callbacks": benchmark_callbacks,
        "predict": benchmark_predict,
        "estimator": benchmark_estimator,
        "startup": benchmark_startup,
        "first_run": benchmark_first_run,
        "busy": benchmark_busy_cores,
        "parts_of_a_network": benchmark_components,
        "rows": benchmark_row_scaling,
        "command_line": benchmark_command_line,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--rows", type=int, default=500_000, help="for command_line")
    args = parser.parse_args()
    benchmarks["command_line"] = partial(benchmark_command_line, n_rows=args.rows)
    for name in args.only:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()
