"""End-to-end workflows on the command line, and the group, time and weight options."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import (
    FAST_CLI_OPTIONS,
    TRAIN_CLI_OPTIONS,
    make_house_table,
    parse_stdout_csv,
    write_frame_csv,
)
from sklearn.metrics import roc_auc_score

import mlp

pytestmark = pytest.mark.filterwarnings("ignore::mlp.utils.exceptions.DataWarning")

SMALL_ENSEMBLE = " --ensemble-size 3 --device cpu --no-plots"


def make_customers(row_count, seed):
    rng = np.random.default_rng(seed)
    calls, plan = rng.poisson(2, row_count), rng.choice(["basic", "plus"], row_count)
    churn_probability = 1 / (1 + np.exp(4.2 - 0.5 * calls))
    columns = {
        "customer": [f"C{seed}{i:05}" for i in range(row_count)],
        "calls": calls,
        "plan": plan,
    }
    churn = np.where(rng.random(row_count) < churn_probability, "yes", "no")
    return pd.DataFrame(columns | {"age": rng.uniform(18, 80, row_count).round(2), "churn": churn})


def test_imbalanced_churn_is_ranked_with_attributions(run_cli):
    write_frame_csv(make_customers(2000, 2), "past.csv")
    write_frame_csv((current_customers := make_customers(1000, 1)).drop(columns="churn"), "now.csv")
    result = run_cli("train past.csv --target churn" + SMALL_ENSEMBLE)
    assert "auc" in result.out and "average_precision" in result.out
    assert "no better" not in result.err
    actual = parse_stdout_csv(
        run_cli("predict model.safetensors now.csv --proba yes --sort --explain 1")
    )
    probabilities = actual["probability_yes"].astype(float)
    assert probabilities.is_monotonic_decreasing and (actual["reason_1"][:20] == "calls").all()
    has_churned = current_customers.set_index("customer").loc[actual["customer"], "churn"] == "yes"
    assert roc_auc_score(has_churned, probabilities) > 0.62

    summary = json.loads(
        run_cli("train past.csv --target churn --threshold f1 --json" + SMALL_ENSEMBLE).out
    )
    actual = parse_stdout_csv(run_cli("predict model.safetensors now.csv"))
    is_above = actual["probability_yes"].astype(float) >= summary["threshold"]
    assert is_above.any() and is_above.equals(actual["prediction"] == "yes")


def test_monthly_sales_are_forecast_with_intervals(run_cli):
    t, rng = np.arange(108), np.random.default_rng(0)
    sales = 200 + 3 * t + 30 * np.sin(t * np.pi / 6) + rng.normal(0, 5, 108)
    months = pd.period_range("2015-01", periods=108, freq="M").astype(str)
    write_frame_csv(pd.DataFrame({"month": months, "sales": sales.round(1)})[:96], "sales.csv")
    write_frame_csv(pd.DataFrame({"month": months})[96:], "next.csv")
    assert "--time 'month'" in run_cli("train sales.csv --target sales" + TRAIN_CLI_OPTIONS).err
    result = run_cli("train sales.csv --target sales --time month" + SMALL_ENSEMBLE)
    assert "later in 'month'" in result.out and "forecast" not in result.err
    actual = parse_stdout_csv(run_cli("predict model.safetensors next.csv --interval"))
    assert actual.pop("month").tolist() == list(months[96:])
    actual = actual.astype(float)
    assert np.abs(actual["prediction"] - sales[96:]).mean() < 20
    assert ((actual["lower"] < sales[96:]) & (sales[96:] < actual["upper"])).mean() >= 0.75


@pytest.mark.skipif("MLP_SHARED" not in os.environ, reason="needs the tutorials' files")
def test_kaggle_house_prices_produce_valid_submission(run_cli):
    data_directory = (Path(os.environ["MLP_SHARED"]) / "tutorial-files").as_posix()
    command_line = f"train '{data_directory}/house_train.csv' --target SalePrice"
    command_line += " --loss squared_log_error --json"
    assert json.loads(run_cli(command_line + SMALL_ENSEMBLE).out)["scores"]["rmsle"] < 0.16
    run_cli(
        f"predict model.safetensors '{data_directory}/house_test.csv' --name SalePrice --out p.csv"
    )
    actual = pd.read_csv("p.csv")
    assert list(actual) == ["Id", "SalePrice"] and actual["Id"].tolist() == list(range(1461, 2920))
    assert actual["SalePrice"].between(10_000, 1_000_000).all()


def test_group_weight_and_text_columns_are_passed_to_estimator(run_cli):
    table = make_house_table().assign(
        shop=np.arange(60) // 5, w=np.arange(60) % 3 + 0.5, note=["a b", "c"] * 30
    )
    write_frame_csv(table, "t.csv")
    options = "--target price --group shop --weight w --text note --loss quantile --quantile 0.8"
    summary = json.loads(run_cli(f"train t.csv {options} --json" + TRAIN_CLI_OPTIONS).out)
    assert summary["left_out"] == {"Id": "identifier", "shop": "groups", "w": "weights"}
    model = mlp.MLPRegressor(
        8, epochs=3, ensemble_size=1, loss="quantile", quantile=0.8, text=["note"], random_state=0
    )
    x, y = table[["area", "zone", "rooms", "note"]], table["price"]
    fit_arguments = {"sample_weight": table["w"], "groups": table["shop"].astype(str)}
    assert summary["scores"] == pytest.approx(model.fit(x, y, **fit_arguments).oof_scores_)
    folds = json.loads(run_cli(f"cv t.csv {options} --folds 2 --json" + FAST_CLI_OPTIONS).out)[
        "folds"
    ]
    expected = mlp.cross_validate(model, x, y, 2, verbose=0, **fit_arguments).scores
    assert folds[1] == pytest.approx(expected.loc[2].to_dict())
    scores = json.loads(run_cli("evaluate model.safetensors t.csv --weight w --json").out)["scores"]
    assert scores == pytest.approx(model.evaluate(x, y, table["w"]))


def test_random_target_prints_baseline_warning(run_cli):
    write_frame_csv(
        make_customers(500, 0).assign(churn=np.random.default_rng(1).normal(size=500)), "t.csv"
    )
    assert (
        "no better than the baseline"
        in run_cli("train t.csv --target churn" + TRAIN_CLI_OPTIONS).err
    )


def test_duplicate_rows_are_reported(run_cli):
    write_frame_csv(pd.concat([make_house_table().drop(columns="Id")] * 3), "t.csv")
    result = run_cli("train t.csv --target price --json" + TRAIN_CLI_OPTIONS)
    assert json.loads(result.out)["copies"] == 120 and "120 rows" in result.err
    assert "120 rows" in run_cli("cv t.csv --target price --folds 2" + FAST_CLI_OPTIONS).err


def test_incompatible_training_options_are_rejected(run_cli):
    write_frame_csv(make_house_table().assign(w=[1] * 59 + [-1]), "t.csv")
    for options, error in {
        "--target price --weight w": "'-1' in row 60",
        "--target price --time zone --group zone": "only one of --group and --time",
        "--target price --threshold f1": "--threshold does not apply",
        "--target zone --task classification --loss poisson": "--loss does not apply",
        "--target price --loss quantile": "--quantile 0.9",
        "--target price --quantile 0.9": "--loss quantile",
        "--target price --loss mse": "Unknown --loss",
        "--target zone --threshold 0.3": "--threshold requires two classes",
    }.items():
        assert (
            "Training."
            not in run_cli(f"train t.csv {options}" + TRAIN_CLI_OPTIONS, error=error).err
        )
