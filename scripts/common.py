"""Shared code of the experiment scripts: argument parsing, data loading and result files."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import mlp
from mlp.engines.devices import resolve_device
from mlp.utils.atomic_write import check_writable
from mlp.utils.validation import validate_integer

DATA = Path(__file__).resolve().parent.parent / "data"
Arguments = Sequence[str] | None
Options = argparse.Namespace
Scores = dict[str, float]


def build_parser(description: str | None, data: str | None) -> argparse.ArgumentParser:
    """Return a parser of the common options. `data` is the default table's file name."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_argument = parser.add_argument
    add_argument("--data", type=Path, default=data and DATA / data, help="a table to use instead")
    add_argument("--out", type=Path, help="the output directory (default: runs/NAME)")
    add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")
    add_argument("--seed", type=int, default=0, help="the random seed (default: %(default)s)")
    add_argument(
        "--epochs", type=int, help="the maximum number of epochs (default: the tutorial's)"
    )
    add_argument("--learning-rate", type=float, metavar="RATE", help="default: the tutorial's")
    add_argument("--raw", action="store_true", help="do not standardise the inputs or the target")
    return parser


def resolve_options(
    options: Options, name: str, *, epochs: int, learning_rate: float = 0.001
) -> Options:
    """Apply an experiment's defaults to `options`, validate them, and return them."""
    defaults = {"out": Path("runs", name), "epochs": epochs, "learning_rate": learning_rate}
    vars(options).update({k: v for k, v in defaults.items() if getattr(options, k) is None})
    resolve_device(options.device)
    validate_integer("--epochs", options.epochs, 1)
    validate_integer("--seed", options.seed)
    if options.data and not options.data.is_file():
        raise ValueError(f"--data: there is no file {options.data}. Check the path.")
    check_writable(options.out / "model.safetensors")
    return options


def read_numeric_table(
    path: Path, input_count: int | None = None
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the inputs and the target (last column) of a numeric table. The header is optional."""
    table = mlp.read_table(path)
    column_count = table.shape[1]
    if column_count < 2 or input_count not in (None, column_count - 1):
        raise ValueError(
            f"{path} has {column_count} column(s), but this experiment needs "
            f"{input_count or 'one or more'} inputs followed by the target."
        )
    for name, column in table.items():
        if column.dtype.kind not in "biuf" or not np.isfinite(column).all():
            raise ValueError(
                f"Column {name!r} of {path} has text or missing values, but this experiment needs "
                "a number in every cell ('mlp train' accepts any table)."
            )
    return table.iloc[:, :-1], table.iloc[:, -1]


def print_summary(trainer: mlp.Trainer) -> None:
    trainer.summary()
    print(f"Device: {trainer.device}, engine: {trainer.engine}")


def make_checkpoint_template(options: Options, name: str = "model.safetensors") -> str:
    """Return a path template for ModelCheckpoint, with braces in the output directory escaped."""
    return os.path.join(str(options.out).replace("{", "{{").replace("}", "}}"), name)


def load_saved_model(options: Options) -> mlp.Trainer:
    return mlp.load(options.out / "model.safetensors", device=options.device)


def report_history(history: mlp.History, options: Options, *metrics: str) -> pd.DataFrame:
    """Save the history and its plot, print the best epoch, and return the history as a table."""
    table = history.to_frame()
    table.index += 1
    mlp.write_table(table.reset_index(), options.out / "history.csv")
    mlp.plots.learning_curves(history, ["loss", *metrics]).savefig(options.out / "loss.png")
    if "val_loss" in table:
        print(f"Best epoch: {history.best_epoch() + 1} of {len(table)}")
    return table


def print_output_directory(options: Options) -> None:
    print(f"Results are in {options.out.resolve()}")


def print_scores(scores: Scores) -> Scores:
    for name, value in scores.items():
        print(f"{name[0].upper()}{name[1:]}: {format_score(value)}")
    return scores


def format_score(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def run_script(main: Callable[[], object]) -> None:
    """Call `main`, and exit with a one-line message, not a traceback, on invalid input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not be encodable.
    try:
        main()
    except (ValueError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    gc.freeze()  # Collecting torch's objects at exit would take tenths of a second.
