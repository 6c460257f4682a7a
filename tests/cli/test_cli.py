"""End-to-end tests of the commands and their error handling."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from commands import (
    COMMAND,
    FAST_CLI_OPTIONS,
    TRAIN_CLI_OPTIONS,
    make_house_table,
    parse_stdout_csv,
    write_frame_csv,
)

import mlp
from mlp.cli import main
from mlp.data.splits import Splitter


def test_train_reports_what_it_read_and_saves_the_model_and_plots(run_cli):
    table = make_house_table().assign(junk=range(60))
    table.loc[:2, "price"] = np.nan
    write_frame_csv(table, "eu.csv", sep=";", decimal=",")
    out = run_cli(
        "train eu.csv --target price --drop junk --categorical rooms --out a/m.st"
        + FAST_CLI_OPTIONS
    ).out
    for expected_text in ["60 rows", "';'", "Dropped 3 rows", "regression", "baseline (mean)"]:
        assert expected_text in out
    for expected_text in [
        "(category, 2): 'zone', 'rooms'",
        "(identifier, 1): 'Id'",
        "(dropped, 1): 'junk'",
    ]:
        assert expected_text in out
    assert sorted(os.listdir("a")) == ["m-learning.png", "m-predictions.png", "m.st"]


def test_options_are_passed_to_estimator_and_reruns_are_identical(run_cli):
    options = "--hidden 6,5 4 --epochs 2 --learning-rate 0.02 --ensemble-size 2 --no-plots"
    for name, extra_options in [("a", "--jobs 1"), ("b", "--jobs 2"), ("c", "--seed 1")]:
        run_cli(
            f"train houses.csv --target zone --class-weight balanced {options} "
            f"--out {name} {extra_options}"
        )
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()
    expected = {"hidden": [6, 5, 4], "epochs": 2, "learning_rate": 0.02, "ensemble_size": 2}
    assert mlp.load("a").get_params().items() >= (expected | {"class_weight": "balanced"}).items()


@pytest.mark.parametrize(
    ("options", "task", "is_ambiguous"),
    [
        ("--target price", "regression", False),
        ("--target zone", "classification", False),
        ("--target rooms", "classification", True),
        ("--target rooms --task regression", "regression", False),
    ],
)
def test_task_is_inferred_and_stdout_contains_only_json(run_cli, options, task, is_ambiguous):
    result = run_cli(f"train houses.csv {options} --json" + TRAIN_CLI_OPTIONS)
    assert json.loads(result.out, parse_constant=pytest.fail)["task"] == task
    assert ("could be either" in result.err) == is_ambiguous


def test_predict_keeps_rows_and_identifiers_and_matches_python_api(run_cli, model):
    new = make_house_table().iloc[::-3, ::-1].drop(columns="price")
    new.iloc[0, :3] = [np.nan, "77", np.nan]
    write_frame_csv(new, "new.csv")
    result = run_cli("predict m.safetensors new.csv --interval 0.5")
    assert result.err.count("Note: ") == 1 and "'77'" in result.err
    actual = parse_stdout_csv(result)
    assert list(actual) == ["Id", "prediction", "lower", "upper"]
    assert actual["Id"].tolist() == new["Id"].tolist()
    with pytest.warns(UserWarning):
        expected = np.c_[model.predict(new), model.predict_interval(new, 0.5)]
    np.testing.assert_allclose(actual.iloc[:, 1:].astype(float), expected)
    run_cli("predict m.safetensors new.csv --out p.xlsx")
    assert mlp.read_table("p.xlsx")["Id"].tolist() == new["Id"].tolist()


@pytest.mark.parametrize(
    "labels",
    [("01", "1"), ("-1", "1"), ("1.0", "2.50"), ("FALSE", "TRUE"), ("None", "합격"), ("2", "10")],
)
def test_labels_round_trip_verbatim(run_cli, labels):
    write_frame_csv(make_house_table().assign(y=labels * 30), "t.csv")
    run_cli("train t.csv --target y" + TRAIN_CLI_OPTIONS)
    actual = parse_stdout_csv(run_cli("predict model.safetensors t.csv"))
    assert list(actual) == ["Id", "prediction", *(f"probability_{label}" for label in labels)]
    argmax_indices = actual.iloc[:, 2:].astype(float).to_numpy().argmax(axis=1)
    assert actual["prediction"].tolist() == [labels[i] for i in argmax_indices]
    scores = json.loads(run_cli("evaluate model.safetensors t.csv --json").out)["scores"]
    assert scores["accuracy"] == pytest.approx((actual["prediction"] == list(labels * 30)).mean())
    run_cli("predict model.safetensors t.csv --interval", error="is a classifier")


def test_equivalent_label_representations_are_one_class(run_cli):
    write_frame_csv(make_house_table().assign(y=["1", "0", "1.0", "NA"] * 15), "t.csv")
    assert json.loads(run_cli("train t.csv --target y --json" + TRAIN_CLI_OPTIONS).out)[
        "classes"
    ] == {
        "1": 30,
        "0": 15,
    }
    write_frame_csv(make_house_table().assign(y=["TRUE", "FALSE"] * 30), "u.csv")
    run_cli("evaluate model.safetensors u.csv")


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("target_index", [0, 2, 4])
def test_headerless_file_is_aligned_for_any_target_index(run_cli, target_index, header):
    table = make_house_table().assign(Id=np.arange(60) % 7).rename(columns={"Id": "junk"})
    table.insert(target_index, "price", table.pop("price"))
    write_frame_csv(table, "t.csv", header=header)
    target, unused_column = (
        ("price", "junk") if header else (target_index + 1, 1 + (target_index == 0))
    )
    run_cli(f"train t.csv --target {target} --drop {unused_column}" + TRAIN_CLI_OPTIONS)
    expected = run_cli("predict model.safetensors t.csv").out
    confirmation_flag = " --no-header" * header
    for new in (table, table.drop(columns="price"), table.assign(price=np.nan)):
        write_frame_csv(new, "new.csv", header=False)
        assert run_cli("predict model.safetensors new.csv" + confirmation_flag).out == expected
    write_frame_csv(table, "new.csv", header=False)
    assert "rmse" in run_cli("evaluate model.safetensors new.csv" + confirmation_flag).out
    if header:
        run_cli("predict model.safetensors new.csv", error="--no-header to confirm")
    else:
        run_cli("predict model.safetensors houses.csv", error="trained on a file with no header")
    write_frame_csv(table.iloc[:, :3], "new.csv", header=False)
    run_cli(
        "predict model.safetensors new.csv" + confirmation_flag, error="has no header and 3 columns"
    )
    if target_index < 4:
        write_frame_csv(table.drop(columns="price").assign(end=""), "new.csv", header=False)
        run_cli(
            "predict model.safetensors new.csv" + confirmation_flag, error="ends in an empty column"
        )


def test_evaluate_matches_python_api_and_ranks_columns(run_cli, model):
    table = make_house_table()
    result = json.loads(run_cli("evaluate m.safetensors houses.csv --importance --json").out)
    assert result["scores"] == pytest.approx(model.evaluate(table, table["price"]))
    assert result["baseline"]["rmse"] == pytest.approx(table["price"].std(ddof=0))
    assert next(iter(result["importance"])) == "area"


def test_cv_scores_each_fold_on_held_out_rows(run_cli):
    result = json.loads(
        run_cli("cv houses.csv --target price --folds 3 --json" + FAST_CLI_OPTIONS).out
    )
    table = make_house_table()
    y = table.pop("price")
    train, test = Splitter(60).make_folds(3, seed=0)[2]
    model = mlp.MLPRegressor(8, epochs=3, ensemble_size=1, random_state=0, device="cpu")
    model.fit(table.iloc[train, 1:], y[train])
    assert result["folds"][2] == pytest.approx(model.evaluate(table.iloc[test], y[test]))
    errors = [fold["rmse"] for fold in result["folds"]]
    assert result["scores"]["rmse"] == pytest.approx(np.mean(errors))
    assert result["std"]["rmse"] == pytest.approx(np.std(errors, ddof=1))


def test_cv_accepts_singleton_class(run_cli):
    write_frame_csv(make_house_table().assign(y=["rare"] + ["a", "b"] * 29 + ["a"]), "t.csv")
    assert (
        "baseline (commonest class)"
        in run_cli("cv t.csv --target y --folds 2" + FAST_CLI_OPTIONS).out
    )


@pytest.mark.parametrize("has_column_names", [False, True])
@pytest.mark.parametrize("output_activation", ["sigmoid", "linear"])
def test_a_saved_trainer_predicts_and_is_scored(run_cli, has_column_names, output_activation):
    table = make_house_table()[["area", "rooms"]].assign(big=lambda t: (t["area"] > 100) * 1)
    x, y = table.iloc[:, :2], table["big"]
    network = mlp.MLP(2, [mlp.Normalization(), mlp.Dense(1, output_activation)], seed=0)
    trainer = mlp.Trainer(
        network, "bce", metrics=["accuracy"], from_logits=output_activation == "linear"
    )
    trainer.fit(*((x, y) if has_column_names else (x.to_numpy(), y.to_numpy())), verbose=0)
    trainer.save("t.st")
    write_frame_csv(table, "t.csv")
    write_frame_csv(x.iloc[:, ::-1] if has_column_names else x, "x.csv")
    actual = parse_stdout_csv(run_cli("predict t.st x.csv"))["probability_1"].astype(float)
    expected = trainer.evaluate(x, y)
    assert -np.log(np.where(y, actual, 1 - actual)).mean() == pytest.approx(
        expected["loss"], rel=1e-4
    )
    result = run_cli("evaluate t.st t.csv --json --target big")
    assert json.loads(result.out)["scores"]["accuracy"] == pytest.approx(expected["accuracy"])
    run_cli("evaluate t.st t.csv --importance", error="--importance needs")
    if not has_column_names:
        run_cli("predict t.st t.csv", error="exactly its 2 inputs")
        run_cli("evaluate t.st t.csv", error="Pass --target")


def test_invalid_commands_print_one_error_and_modify_no_file(run_cli, model):
    Path("truncated.st").write_bytes(Path("m.safetensors").read_bytes()[:500])
    write_frame_csv(make_house_table().drop(columns="price"), "new.csv")
    write_frame_csv(
        make_house_table().assign(price=[None, *range(59)], area=[*range(59), "big"]), "bad.csv"
    )
    Path("ambiguous.csv").write_text("a;b\n1.234;5\n", encoding="utf-8")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    train = "train houses.csv --target price"
    for command_line, error in {
        "train houses.csv": "--target",
        "train absent.csv --target y": "Cannot open absent.csv",
        "train houses.csv --target Prise": "Did you mean 'price'?",
        "train houses.csv --target 9 --no-header": "from 1 to 5",
        "train --header houses.csv --target 5": "no column '5'",
        "train bad.csv --target price": "'big' in row 60,",
        "train ambiguous.csv --target b": "Set --decimal",
        f"{train} --epoch 3": "unrecognized",
        f"{train} --epochs 0": "epochs",
        f"{train} --header yes --no-header": "not allowed",
        f"{train} --drop rooms,price": "only one of",
        f"{train} --drop Id area --drop zone,rooms": "no input column",
        f"{train} --class-weight balanced": "does not apply",
        f"{train} --sheet A": "does not apply",
        f"{train} --device abacus": "abacus",
        f"{train} --out ./houses.csv": "overwrite",
        f"{train} --out new.csv": "names the model",
        f"{train} --out m.keras": "Keras",
        f"{train} --out houses.csv/m.st": "Cannot write",
        f"{train} --out .": "directory",
        "cv houses.csv --target price --folds 1": "folds",
        "predict truncated.st new.csv": "cut off",
        "predict new.csv m.safetensors": "not an mlp model",
        "predict m.safetensors new.csv --out new.csv": "overwrite",
        "predict m.safetensors new.csv --out m.safetensors": "overwrite",
        "predict m.safetensors new.csv --out p.txt": ".csv",
        "predict m.safetensors new.csv --interval 90": "--interval must be",
        "evaluate m.safetensors new.csv": "no column 'price'",
        "evaluate m.safetensors houses.csv --target area": "is an input",
    }.items():
        assert "epoch/s" not in run_cli(command_line, error=error).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_full_disk_preserves_existing_model(run_cli, model, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    original_bytes = Path("m.safetensors").read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    run_cli(
        "train houses.csv --target zone --out m.safetensors" + TRAIN_CLI_OPTIONS,
        error="No space left",
    )
    assert Path("m.safetensors").read_bytes() == original_bytes


def test_piped_predictions_keep_characters_outside_locale_encoding(run_cli, monkeypatch):
    write_frame_csv(
        make_house_table().assign(Id=[f"=가{i}" for i in range(60)]), "t.csv", encoding="cp949"
    )
    run_cli("train t.csv --target price" + TRAIN_CLI_OPTIONS)
    with open("out.csv", "w", encoding="ascii") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        run_cli("predict model.safetensors t.csv")
    assert mlp.read_table("out.csv")["Id"][0] == "'=가0"


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["train", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mlp", *arguments]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "mlp" in completed.stdout and not imported & {"torch", "pandas", "numpy"}


def test_closed_pipe_prints_one_error():
    reader, writer = os.pipe()
    os.close(reader)
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    completed = subprocess.run(
        [*COMMAND, "--help"], stdout=writer, stderr=subprocess.PIPE, text=True, env=environment
    )
    os.close(writer)
    assert completed.returncode == 1
    assert completed.stderr.startswith("Error: Cannot write") and completed.stderr.count("\n") == 1


@pytest.mark.skipif(os.name == "nt", reason="Ctrl-C cannot be sent to one process")
def test_sigint_exits_promptly_and_preserves_model_on_ascii_console(run_cli):
    write_frame_csv(make_house_table(5000).rename(columns={"price": "가격"}), "t.csv")
    run_cli("train t.csv --target 가격" + TRAIN_CLI_OPTIONS)
    original_bytes = Path("model.safetensors").read_bytes()
    before = sorted(os.listdir())
    # A test run that was started in the background would pass on an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        [*COMMAND, "train", "t.csv", "--target", "가격", "--epochs", "100000"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    ) as process:
        signal.signal(signal.SIGINT, handler)
        try:
            err = b""
            while b"epoch" not in err:
                assert (chunk := os.read(process.stderr.fileno(), 4096)), err
                err += chunk
            start = time.monotonic()
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert time.monotonic() - start < max(1, os.getloadavg()[0])
    assert process.returncode == 130 and b"Traceback" not in err
    assert rb"'\uac00\uaca9'" in out
    assert (
        Path("model.safetensors").read_bytes() == original_bytes and sorted(os.listdir()) == before
    )


def test_errors_format_options_as_flags_and_keep_file_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("learning_rate.csv").write_text("a,b\n1,2\n2,5\n3,4.5\n", encoding="utf-8")
    assert main(["train", "learning_rate.csv", "--target", "c"]) == 1
    assert "Error: learning_rate.csv has no column" in capsys.readouterr().err
    assert main(["train", "learning_rate.csv", "--target", "b", "--learning-rate", "0"]) == 1
    assert "Error: --learning-rate must be" in capsys.readouterr().err
