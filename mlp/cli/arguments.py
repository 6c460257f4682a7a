"""The argument parser of the command line. This module imports no slow library."""

import argparse
import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

from mlp import __version__
from mlp.utils.exceptions import Option

DEFAULT_MODEL = "model.safetensors"

_COMMANDS = {
    "train": "train a model on a table, and save it with its plots",
    "predict": "predict every row of a table",
    "evaluate": "score a model on a table that holds the target",
    "cv": "cross-validate: score on each fold a model trained on the others",
    "info": "describe a model file",
    "export": "write a model as one ONNX file, which runs without mlp or torch",
}
_FLAG_NAMES = {
    "coverage": "interval",
    "groups": "group",
    "n_jobs": "jobs",
    "random_state": "seed",
    "sample_weight": "weight",
}
_FLAG_OVERRIDES = {
    "dtype": "--categorical",
    "MLPClassifier": "--task classification",
    "MLPRegressor": "--task regression",
}
_COLUMN_LIST_OPTIONS: dict[str, Any] = {
    "nargs": "+",
    "action": "extend",
    "default": [],
    "metavar": "COLUMN",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See {self.prog} --help.\n")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser("mlp", description="Dense networks on tables.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"mlp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(json=False, quiet=False, header=None)
        _add_path_arguments(command, name)
        _add_command_options(command, name)
        if name in ("train", "cv"):
            _add_training_options(command)
        if name not in ("info", "export"):
            _add_shared_options(command)
    # A bare --header must not consume the file name that follows it.
    tokens = [
        "--header=yes" if token == "--header" and next_token not in ("yes", "no") else token
        for token, next_token in pairwise([*argv, ""])
    ]
    args = parser.parse_args(tokens or ["--help"])
    args.header = {"yes": True, "no": False}.get(args.header)
    return args


def _add_path_arguments(command: argparse.ArgumentParser, name: str) -> None:
    if name not in ("train", "cv"):
        command.add_argument("model", help="a file from mlp train, from save() or from Keras")
    if name not in ("info", "export"):
        help_text = (
            "a CSV or other text file, a workbook, JSON Lines or Parquet; - for standard input"
        )
        command.add_argument("data", help=help_text)


def _add_command_options(command: argparse.ArgumentParser, name: str) -> None:
    add_argument = command.add_argument
    if name in ("train", "cv", "evaluate"):
        help_text = "the column to predict: its name or, with no header, its 1-based index"
        add_argument("--target", required=name != "evaluate", metavar="COLUMN", help=help_text)
    if name not in ("predict", "export"):
        add_argument(
            "--json", action="store_true", help="print the results as JSON, and all else to stderr"
        )
    if name == "train":
        add_argument("--out", metavar="FILE", help=f"default: {DEFAULT_MODEL}")
        add_argument("--no-plots", action="store_true", help="save only the model")
    elif name == "cv":
        add_argument(
            "--folds", type=parse_nonnegative_integer, default=5, metavar="N", help="default: 5"
        )
    elif name == "evaluate":
        add_argument("--weight", metavar="COLUMN", help="sample weights for the scores")
        add_argument(
            "--importance", action="store_true", help="rank the columns by permutation importance"
        )
    elif name == "export":
        add_argument("--out", metavar="FILE", help="default: the model's name, ending in .onnx")
    elif name == "predict":
        add_argument(
            "--out", metavar="FILE", help=".csv, .tsv, .xlsx or .parquet (default: print CSV)"
        )
        add_argument(
            "--keep",
            **_COLUMN_LIST_OPTIONS,
            help="columns to copy to the output (default: the identifier)",
        )
        add_argument("--name", help="write one column of predictions, under this name")
        add_argument("--proba", metavar="LABEL", help="write only this label's probability")
        help_text = "add the bounds of a prediction interval with this coverage (default: 0.9)"
        add_argument(
            "--interval", nargs="?", type=float, const=0.9, metavar="SHARE", help=help_text
        )
        help_text = "add the N columns with the largest attributions for each row"
        add_argument("--explain", type=parse_nonnegative_integer, metavar="N", help=help_text)
        add_argument(
            "--sort", action="store_true", help="put the highest value or probability first"
        )


def _add_training_options(command: argparse.ArgumentParser) -> None:
    add_argument = command.add_argument_group(
        "training (by default chosen from the table)"
    ).add_argument
    add_argument("--task", choices=["classification", "regression"])
    add_argument("--drop", **_COLUMN_LIST_OPTIONS, help="columns to exclude")
    add_argument(
        "--categorical", **_COLUMN_LIST_OPTIONS, help="numeric columns to encode as categories"
    )
    add_argument("--text", **_COLUMN_LIST_OPTIONS, help="columns to encode as free text")
    add_argument(
        "--group", metavar="COLUMN", help="keep each group, such as a patient, in one fold"
    )
    add_argument(
        "--time", metavar="COLUMN", help="forecast: extrapolate the trend, and score on later rows"
    )
    add_argument("--weight", metavar="COLUMN", help="sample weights for training and scores")
    help_text = "squared_error (default), absolute_error, squared_log_error, poisson or quantile"
    add_argument("--loss", metavar="NAME", help=help_text)
    add_argument(
        "--quantile", type=float, metavar="SHARE", help="with --loss quantile, such as 0.9"
    )
    help_text = "for two classes: f1, balanced_accuracy, or a probability threshold"
    add_argument("--threshold", type=parse_threshold, metavar="RULE", help=help_text)
    add_argument(
        "--hidden",
        nargs="+",
        type=parse_widths,
        metavar="WIDTH",
        help="layer widths, such as 64,32",
    )
    add_argument(
        "--epochs", type=parse_nonnegative_integer, metavar="N", help="the maximum for each network"
    )
    add_argument("--learning-rate", type=float, metavar="RATE", help="AdamW's peak learning rate")
    add_argument(
        "--ensemble-size",
        type=parse_nonnegative_integer,
        metavar="N",
        help="the number of networks",
    )
    add_argument("--class-weight", choices=["balanced"], help="weight all classes equally")
    add_argument(
        "--seed", type=parse_nonnegative_integer, default=0, metavar="N", help="default: 0"
    )


def _add_shared_options(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("reading (by default detected from the file)")
    group.add_argument("--encoding", help="such as utf-8, cp949 or cp1252")
    group.add_argument("--sep", help="the separator: one character, tab or space")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    group.add_argument(
        "--sheet", help="the name of a workbook's sheet (default: the first visible)"
    )
    add_argument = group.add_mutually_exclusive_group().add_argument
    add_argument(
        "--header", nargs="?", choices=["yes", "no"], help="whether the first row is a header"
    )
    add_argument("--no-header", dest="header", action="store_const", const="no", help="--header no")
    command.add_argument("--quiet", action="store_true", help="show no progress")
    add_argument = command.add_argument_group("hardware").add_argument
    add_argument(
        "--device", default="auto", help="cpu, cuda or cuda:1 (default: a GPU where it is faster)"
    )
    add_argument("--jobs", type=int, metavar="N", help="threads (default: one per core)")


def format_option(option: Option) -> str:
    """Return the command-line flag, with any value, that sets a library option."""
    if option.name in _FLAG_OVERRIDES:
        return _FLAG_OVERRIDES[option.name]
    flag = "--" + _FLAG_NAMES.get(option.name, option.name).replace("_", "-")
    return flag if option.value is None else f"{flag} {shlex.quote(str(option.value))}"


def parse_nonnegative_integer(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a non-negative integer")
    return int(text)


def parse_threshold(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def parse_widths(text: str) -> list[int]:
    return [parse_nonnegative_integer(part.strip()) for part in text.rstrip(",").split(",")]
