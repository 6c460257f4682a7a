"""Compare the error and fit time of the default estimators and CatBoost on a directory of tables.

Its manifest.csv has the columns file, target and task (binary, multiclass or regression).
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import protocol

import mlp
from mlp.utils.exceptions import DataWarning


def build_mlp(task: str, x: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    estimator = mlp.MLPRegressor if task == "regression" else mlp.MLPClassifier
    return estimator(random_state=0, device="cpu"), x


def build_catboost(task: str, x: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    text_columns = list(x.select_dtypes(exclude=["number", "bool"]))
    estimator = CatBoostRegressor if task == "regression" else CatBoostClassifier
    model = estimator(
        cat_features=text_columns, random_seed=0, verbose=0, allow_writing_files=False
    )
    return model, x.assign(**{name: x[name].fillna("missing").astype(str) for name in text_columns})


def measure_model(
    build_model: Callable, task: str, x: pd.DataFrame, y: pd.Series
) -> tuple[float, float]:
    """Return the mean error and the mean seconds per fit over the protocol's splits."""
    results = []
    for train, test in protocol.make_splits(task, y):
        model, table = build_model(task, x)
        start = time.perf_counter()
        model.fit(table.iloc[train], y.iloc[train])
        seconds = time.perf_counter() - start
        predict = model.predict if task == "regression" else model.predict_proba
        results.append(
            (protocol.compute_error(task, y.iloc[test], predict(table.iloc[test])), seconds)
        )
    error, seconds = np.mean(results, axis=0)
    return error, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--recorded", type=Path, help="read CatBoost's results from this CSV")
    args = parser.parse_args()
    recorded = args.recorded and pd.read_csv(args.recorded).set_index(["dataset", "peer"])
    warnings.simplefilter("ignore", DataWarning)  # Test rows may hold unseen categories.
    mlp.MLPRegressor(epochs=1).fit(np.eye(9), np.arange(9))  # Compile before any timing.

    ratios = []
    print(f"{'table':<20}{'error':>11}{'CatBoost':>11}{'ratio':>7}{'seconds':>9}{'CatBoost':>9}")
    for name, task, x, y in protocol.load_tasks(args.directory):
        error, seconds = measure_model(build_mlp, task, x, y)
        peer = (
            recorded.loc[name, "catboost"]
            if args.recorded
            else measure_model(build_catboost, task, x, y)
        )
        peer_error, peer_seconds = peer
        ratios.append((error / peer_error, seconds / peer_seconds))
        errors = f"{error:>11.5g}{peer_error:>11.5g}{error / peer_error:>7.3f}"
        print(f"{name:<20}{errors}{seconds:>9.2f}{peer_seconds:>9.2f}", flush=True)
    error_ratio, time_ratio = np.exp(np.log(ratios).mean(axis=0))
    print(f"Geometric mean over CatBoost's: error {error_ratio:.3f}, fit time {time_ratio:.2f}")


if __name__ == "__main__":
    main()
