"""Print scores next to those of a constant-prediction baseline."""

import pandas as pd

from mlp.cli.console import print_note
from mlp.estimators.targets import Scores

_MIN_RELATIVE_GAIN = 0.005  # A smaller reduction of the baseline's loss can be noise.
_MIN_USEFUL_AUC = 0.6  # A ranking this good is useful even if the loss is no better.
_BASELINE_NAMES = {"log_loss": "commonest class", "rmse": "mean", "mae": "median"}


def print_scores(title: str, rows: dict[str, Scores], baseline: Scores) -> None:
    """Print a table with one row per entry of `rows`, followed by `baseline` if it is not empty."""
    if baseline:
        baseline_name = _BASELINE_NAMES.get(next(iter(baseline)), "best constant")
        rows = rows | {f"baseline ({baseline_name})": baseline}
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{table.to_string(float_format=format_score, col_space=10, na_rep='-')}")


def warn_if_no_improvement(scores: Scores, baseline: Scores) -> None:
    """Print a note if the loss, which is the first score, is no better than the baseline's.

    Accuracy is not compared, because it cannot show an improvement on a rare class.
    """
    loss_name = next(iter(scores))
    has_useful_auc = scores.get("auc", 0) >= _MIN_USEFUL_AUC
    if scores[loss_name] >= (1 - _MIN_RELATIVE_GAIN) * baseline[loss_name] and not has_useful_auc:
        print_note("The model does no better than the baseline.")


def format_score(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"
