"""Check the estimators' out-of-fold scores and interval coverage on held-out rows.

Each table gets 5-fold cross-validation. "claimed" is the mean out-of-fold error divided by the mean
test error. The other columns are the minimum, mean and maximum coverage of the 90% interval.
"""

import argparse
import warnings
from pathlib import Path

import accuracy
import numpy as np
import pandas as pd
import protocol
from sklearn.model_selection import KFold, StratifiedKFold

from mlp.utils.exceptions import DataWarning


def measure_calibration(task: str, x: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    is_regression = task == "regression"
    folds = (KFold if is_regression else StratifiedKFold)(5, shuffle=True, random_state=0)
    oof_errors, test_errors, coverages = [], [], []
    for train, test in folds.split(y, y):
        model = accuracy.build_mlp(task, x)[0].fit(x.iloc[train], y.iloc[train])
        name = "rmse" if is_regression else "log_loss"
        oof_errors.append(model.oof_scores_[name])
        test_errors.append(model.evaluate(x.iloc[test], y.iloc[test])[name])
        if is_regression:
            coverages.append(y.iloc[test].between(*model.predict_interval(x.iloc[test]).T).mean())
    coverage_summary = (
        pd.Series(coverages, dtype=float).agg(["min", "mean", "max"]).add_prefix("held, ")
    )
    return {"claimed": np.mean(oof_errors) / np.mean(test_errors)} | coverage_summary.to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    warnings.simplefilter("ignore", DataWarning)  # Test rows may hold unseen categories.
    tasks = (
        task
        for directory in parser.parse_args().directories
        for task in protocol.load_tasks(directory)
    )
    table = pd.DataFrame(
        {name: measure_calibration(*task_arguments) for name, *task_arguments in tasks}
    ).T
    summary = table.agg(["min", "median", "max"])
    print(pd.concat([table, summary]).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
