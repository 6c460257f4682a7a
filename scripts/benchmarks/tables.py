"""Time the reading and encoding of tables, and `mlp predict` as a process, beside their peers.

    python scripts/benchmarks/tables.py [read] [encode] [predict] [--rows N]

The tables are synthetic. Times are CPU seconds, the minimum of a few runs. It needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import mlp

MLP_COMMAND = [sys.executable, "-m", "mlp"]
QUICK_OPTIONS = ["--epochs", "2", "--no-plots", "--quiet"]
ENCODE_PROGRAM = """
import sys, time, mlp
from mlp.tables.encoding.encoder import Columns
start = time.process_time()
table = mlp.read_table(sys.argv[1])
read = time.process_time()
columns = Columns.learn(table)
learned = time.process_time()
columns.encode(table, warn=False)
done = time.process_time()
print(f"read {read - start:.1f} s, learn {learned - read:.1f} s, encode {done - learned:.1f} s")
"""


def make_mixed_table(n_rows: int, n_columns: int, seed: int = 0) -> pd.DataFrame:
    """Return a table with an identifier, a timestamp, a date, categories, numbers, NaNs and y."""
    rng, start = np.random.default_rng(seed), pd.Timestamp("2020-01-01")
    columns = {
        "id": np.arange(n_rows) + seed * n_rows,
        "stamp": start + pd.to_timedelta(rng.integers(0, 10**8, n_rows), "s"),
        "day": start + pd.to_timedelta(rng.integers(0, 1000, n_rows), "D"),
    }
    for i in range(n_columns - 4):
        if i % 4 == 0:
            categories = [f"level {k}" for k in range((5, 300, 3000)[i // 4 % 3])]
            columns[f"c{i}"] = pd.Categorical.from_codes(
                rng.integers(len(categories), size=n_rows), categories
            )
        elif i % 4 == 1:
            columns[f"n{i}"] = rng.integers(0, 1000, n_rows)
        else:
            values = rng.normal(size=n_rows).round(3)
            columns[f"x{i}"] = np.where(rng.random(n_rows) < 0.02, np.nan, values)
    return pd.DataFrame(columns | {"y": (columns["n1"] / 300 + rng.normal(size=n_rows)).round(3)})


def write_mixed_table(path: Path, n_rows: int, n_columns: int, chunk_size: int = 100_000) -> None:
    for seed, start in enumerate(range(0, n_rows, chunk_size)):
        table = make_mixed_table(min(chunk_size, n_rows - start), n_columns, seed)
        table.to_csv(path, mode="a" if seed else "w", header=not seed, index=False)


def measure_min_seconds(function: Callable[[], object], run_count: int = 5) -> float:
    seconds = []
    for _ in range(run_count):
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return min(seconds)


def measure_subprocess(
    command: list[str], run_count: int = 1, quiet: bool = True
) -> tuple[float, float]:
    """Run `command` as a subprocess, and return the fastest run's CPU seconds and peak GB."""
    results = []
    for _ in range(run_count):
        output = subprocess.DEVNULL if quiet else None
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{command} failed with wait status {status}.")
        unit = 1 if sys.platform == "darwin" else 1024
        results.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9))
    return min(results)


def benchmark_read(directory: Path, _: int) -> None:
    path, table = directory / "read.csv", make_mixed_table(330_000, 11)
    table["note"] = [f"order {order_id} came late" for order_id in table["id"]]
    table.to_csv(path, index=False)
    mlp_seconds = measure_min_seconds(lambda: mlp.read_table(path))
    pandas_seconds = measure_min_seconds(lambda: pd.read_csv(path))
    print(
        f"read_table, {path.stat().st_size / 1e6:.0f} MB: {mlp_seconds:.2f} s, "
        f"{mlp_seconds / pandas_seconds:.1f} times pandas.read_csv ({pandas_seconds:.2f} s)"
    )


def benchmark_encode(directory: Path, n_rows: int) -> None:
    write_mixed_table(path := directory / "encode.csv", n_rows, 50)
    print(f"{n_rows:,} rows of 50 columns: ", end="", flush=True)
    _, gigabytes = measure_subprocess(
        [sys.executable, "-c", ENCODE_PROGRAM, str(path)], quiet=False
    )
    print(f"  peak memory {gigabytes:.1f} GB")


def benchmark_predict(directory: Path, n_rows: int) -> None:
    model_path, input_path = str(directory / "model.safetensors"), directory / "new.csv"
    write_mixed_table(train_path := directory / "train.csv", 2000, 12)
    arguments = ["train", str(train_path), "--target", "y", "--out", model_path]
    measure_subprocess(MLP_COMMAND + arguments + QUICK_OPTIONS)
    output_path = directory / "out.csv"
    command = [*MLP_COMMAND, "predict", model_path, str(input_path), "--out", str(output_path)]
    write_mixed_table(input_path, 1, 12)
    mlp_seconds, import_seconds = (
        measure_subprocess(command, 4)[0],
        measure_subprocess([sys.executable, "-c", "import torch"], 4)[0],
    )
    print(
        f"mlp predict, 1 row: {mlp_seconds:.2f} s, "
        f"{mlp_seconds / import_seconds:.1f} times import torch ({import_seconds:.2f} s)"
    )
    for row_count in (n_rows // 4, n_rows):
        write_mixed_table(input_path, row_count, 12)
        seconds, gigabytes = measure_subprocess(command)
        print(f"mlp predict, {row_count:,} rows: {seconds:.1f} s, {gigabytes:.2f} GB")


def main() -> None:
    benchmarks = {"read": benchmark_read, "encode": benchmark_encode, "predict": benchmark_predict}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="read, encode or predict (default: all)")
    parser.add_argument("--rows", type=int, default=500_000, help="default: %(default)s")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for name in args.jobs or benchmarks:
            benchmarks[name](Path(directory), args.rows)


if __name__ == "__main__":
    main()
