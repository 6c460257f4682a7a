"""Run the experiments over ten seeds, and print their mean scores beside the tutorials' figures.

The exit status is 1 if a mean score misses its threshold.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import common
import pandas as pd
import train_boston
import train_house
import train_regression
import train_sonar
import train_wine
from tqdm import tqdm

from mlp.utils.validation import validate_choice, validate_integer

SCRIPTS = {
    "wine": train_wine.main,
    "sonar": train_sonar.main,
    "house": train_house.main,
    "regression": train_regression.main,
    "boston": train_boston.main,
}
KAGGLE_COMMAND = "house --data house_train.csv"
BASELINE_SCORE = "least-squares test RMSE"


class ScoreSpec(NamedTuple):
    score: str
    tutorial: str = ""
    threshold: float | None = None  # A minimum for an accuracy, a maximum for an error.


EXPERIMENTS = {
    "wine": [ScoreSpec("test accuracy", "0.9885", 0.992), ScoreSpec("epochs run", "347")],
    "wine --epochs 50": [ScoreSpec("test accuracy", "0.953, 0.936")],
    "wine --no-early-stop": [ScoreSpec("test accuracy")],
    "sonar": [
        ScoreSpec("training accuracy", "1.00"),
        ScoreSpec("test accuracy", "0.78, 0.83"),
        ScoreSpec("5-fold accuracy", "0.81", 0.82),
    ],
    "house": [ScoreSpec("test RMSE", "", 35_000), ScoreSpec(BASELINE_SCORE)],
    KAGGLE_COMMAND: [
        ScoreSpec("validation RMSE", "44,400"),
        ScoreSpec("test RMSE", "", 43_000),
        ScoreSpec(BASELINE_SCORE),
    ],
    "regression": [ScoreSpec("test R2", "0.9973, on another table")],
    "boston --recipe linear": [
        ScoreSpec("training MSE"),
        ScoreSpec("least-squares MSE on all rows"),
        ScoreSpec("held-out MAE"),
    ],
    "boston --recipe swish": [ScoreSpec("training MAE"), ScoreSpec("held-out MAE")],
    "boston --recipe deep": [ScoreSpec("test MAE")],
    "boston --recipe kfold": [
        ScoreSpec("fold MAE at 100 epochs", "2.44", 2.45),
        ScoreSpec("fold MAE at 500 epochs"),
        ScoreSpec("published refit's test MSE", "19.1"),
        ScoreSpec("published refit's test MAE", "2.95", 2.70),
        ScoreSpec("validated refit's test MAE"),
    ],
    "boston --recipe early-stop": [ScoreSpec("test MAE")],
    "boston --recipe early-stop --learning-rate 0.001": [ScoreSpec("test MAE")],
}


def run_silently(
    script: Callable[[list[str]], common.Scores], arguments: list[str]
) -> common.Scores:
    with (
        tempfile.TemporaryDirectory() as output_directory,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        return script([*arguments, "--out", output_directory])


def format_threshold_check(spec: ScoreSpec, means: pd.Series) -> str:
    if spec.threshold is None:
        return ""
    mean, text = means[spec.score], common.format_score(spec.threshold)
    is_reached = mean >= spec.threshold if "accuracy" in spec.score else mean <= spec.threshold
    if BASELINE_SCORE in means:
        is_reached, text = (
            is_reached and mean < means[BASELINE_SCORE],
            f"{text}, and below least squares",
        )
    return f"{text}: {'reached' if is_reached else 'MISSED'}"


def main(arguments: common.Arguments = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(SCRIPTS)} (default: all)")
    parser.add_argument("--seeds", type=int, default=10, help="the number of seeds (default: 10)")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")
    parser.add_argument("--house-train", type=Path, help="the path of Kaggle's house_train.csv")
    options = parser.parse_args(arguments)
    selected_names = [
        validate_choice("experiment", name, SCRIPTS) for name in options.only or SCRIPTS
    ]
    seeds = range(validate_integer("--seeds", options.seeds, 1))
    if options.house_train and not ("house" in selected_names and options.house_train.is_file()):
        raise ValueError(
            f"--house-train {options.house_train} must exist and needs the experiment 'house'."
        )
    commands = [command for command in EXPERIMENTS if command.split()[0] in selected_names]
    if KAGGLE_COMMAND in commands and not options.house_train:
        print("Kaggle's house_train.csv is skipped. Pass --house-train to include it.")
        commands.remove(KAGGLE_COMMAND)

    table = [["Experiment", "Score", "Mean", "SD", "Tutorial", "Must reach"]]
    for command in tqdm(commands, unit="experiment", leave=False):
        name, *script_arguments = command.split()
        script_arguments = (
            ["--data", str(options.house_train)] if command == KAGGLE_COMMAND else script_arguments
        )
        script_arguments += ["--device", options.device]
        runs = pd.DataFrame(
            run_silently(SCRIPTS[name], [*script_arguments, "--seed", str(s)]) for s in seeds
        )
        for spec in EXPERIMENTS[command]:
            values = runs[spec.score]
            std_text = (
                common.format_score(float(f"{round(values.std(), 6):.2g}"))
                if len(seeds) > 1
                else ""
            )
            score_cells = [common.format_score(values.mean()), std_text, spec.tutorial]
            table.append(
                [
                    f"`{command}`",
                    spec.score,
                    *score_cells,
                    format_threshold_check(spec, runs.mean()),
                ]
            )

    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in [table[0], ["-" * width for width in widths], *table[1:]]:
        print(f"| {' | '.join(map(str.ljust, cells, widths))} |")
    if any(cells[-1].endswith("MISSED") for cells in table):
        sys.exit("A mean score missed its threshold.")


if __name__ == "__main__":
    common.run_script(main)
