"""Time the estimators' features at a base size and at ten times that, in Python and as commands.

    python scripts/benchmarks/growth.py [text] [categories] [classes] [explain] [export] [workbook]

The tables are synthetic. Each run is a separate process. Python's time covers only the call,
and a command's includes start-up. Times are CPU seconds. It needs Linux or macOS.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tables import MLP_COMMAND, QUICK_OPTIONS, make_mixed_table, measure_subprocess

PROGRAM = """
import time, warnings, mlp
warnings.simplefilter("ignore")
{setup}
start = time.process_time()
{call}
print(time.process_time() - start, file=open("seconds", "w"))
"""
READ_SETUP = "x = mlp.read_table('table.csv'); y = x.pop('y'); mlp.MLPRegressor"
TRAIN_ARGUMENTS = ["train", "table.csv", "--target", "y"]
TRAIN_ARGUMENTS += ["--no-plots", "--quiet", "--out", "new.safetensors"]
LOAD_SETUP = "model, x = mlp.load('model.safetensors'), mlp.read_table('table.csv')"


class Benchmark(NamedTuple):
    unit: str
    base_size: int
    write_inputs: Callable[[int], None]  # Writes the input files for a size.
    setup: str
    call: str
    command: list[str]


def _make_numeric_table(n_rows: int) -> tuple[pd.DataFrame, np.random.Generator]:
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(n_rows, 8)).round(3)).add_prefix("x"), rng


def write_text(n_rows: int) -> None:
    table, rng = _make_numeric_table(n_rows)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (20_000, 6))
    vocabulary, effects = np.array(list(map("".join, letters))), rng.normal(size=20_000)
    words = rng.zipf(1.3, (n_rows, 15)) % 20_000
    table["note"] = list(map(" ".join, vocabulary[words]))
    table.assign(y=table["x0"] + effects[words].mean(axis=1)).to_csv("table.csv", index=False)


def write_categories(n_categories: int) -> None:
    table, rng = _make_numeric_table(3 * n_categories)
    codes = rng.permutation(len(table)) % n_categories
    table["customer"] = pd.Series(codes).map("c{}".format)
    table["y"] = (table["x0"] + rng.normal(size=n_categories)[codes]).round(3)
    table.to_csv("table.csv", index=False)


def write_classes(n_classes: int) -> None:
    table, rng = _make_numeric_table(20_000)
    labels = rng.integers(n_classes, size=len(table))
    table += 2 * rng.normal(size=(n_classes, 8))[labels]
    table.assign(y=[f"kind {label}" for label in labels]).to_csv("table.csv", index=False)


def write_model(n_columns: int) -> None:
    make_mixed_table(2000, n_columns).to_csv("table.csv", index=False)
    arguments = ["train", "table.csv", "--target", "y", "--out", "model.safetensors"]
    measure_subprocess(MLP_COMMAND + arguments + QUICK_OPTIONS)


def write_rows(n_rows: int) -> None:
    write_model(20)
    make_mixed_table(n_rows, 20).to_csv("table.csv", index=False)


def write_workbook(n_rows: int) -> None:
    write_model(20)
    make_mixed_table(n_rows, 20).to_excel("table.xlsx", index=False)


BENCHMARKS = {
    "text": Benchmark(
        "rows", 10_000, write_text, READ_SETUP, "mlp.MLPRegressor().fit(x, y)", TRAIN_ARGUMENTS
    ),
    "categories": Benchmark(
        "categories",
        100_000,
        write_categories,
        READ_SETUP,
        "mlp.MLPRegressor().fit(x, y)",
        TRAIN_ARGUMENTS,
    ),
    "classes": Benchmark(
        "classes", 100, write_classes, READ_SETUP, "mlp.MLPClassifier().fit(x, y)", TRAIN_ARGUMENTS
    ),
    "explain": Benchmark(
        *("rows", 1000, write_rows, LOAD_SETUP, "model.explain(x)"),
        ["predict", "model.safetensors", "table.csv", "--explain", "3", "--out", "out.csv"],
    ),
    "export": Benchmark(
        *("columns", 20, write_model, LOAD_SETUP, "mlp.export_onnx(model, 'model.onnx')"),
        ["export", "model.safetensors", "--out", "model.onnx"],
    ),
    "workbook": Benchmark(
        *("rows", 10_000, write_workbook, "mlp.read_table", "mlp.read_table('table.xlsx')"),
        ["predict", "model.safetensors", "table.xlsx", "--out", "out.xlsx"],
    ),
}


def measure_benchmark(benchmark: Benchmark, size: int) -> str:
    # A child process inherits its parent's peak RSS, so a worker writes the files.
    with ProcessPoolExecutor(1) as executor:
        executor.submit(benchmark.write_inputs, size).result()
    program = PROGRAM.format(setup=benchmark.setup, call=benchmark.call)
    gigabytes = measure_subprocess([sys.executable, "-c", program])[1]
    python_result = f"{float(Path('seconds').read_bytes()):.1f} s, {gigabytes:.2f} GB"
    return "Python {}; command {:.1f} s, {:.2f} GB".format(
        python_result, *measure_subprocess(MLP_COMMAND + benchmark.command)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    for name in parser.parse_args().jobs or BENCHMARKS:
        benchmark = BENCHMARKS[name]
        for size in (benchmark.base_size, 10 * benchmark.base_size):
            with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
                print(
                    f"{name}, {size:,} {benchmark.unit}: {measure_benchmark(benchmark, size)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
