"""The outputs of `predict`, `info` and `export`, and the overwrite protection of `train`."""

import io
import json
import sys
import weakref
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
from numpy.testing import assert_allclose

import mlp
from mlp.cli import training_data
from mlp.cli.commands import predict
from mlp.estimators.ensemble import training
from mlp.tables.encoding.column import Column

FORMAT_1 = Path(__file__).parents[1] / "data" / "format_v1"


@pytest.fixture
def classifier(run_cli):
    write_frame_csv(make_house_table().assign(sold=["no", "yes", "no"] * 20), "t.csv")
    run_cli("train t.csv --target sold --out c.st" + TRAIN_CLI_OPTIONS)
    return mlp.load("c.st")


def test_keep_and_name_choose_the_columns(run_cli, model):
    actual = parse_stdout_csv(
        run_cli("predict m.safetensors houses.csv --keep zone,area --name SalePrice")
    )
    raw_table = pd.read_csv("houses.csv", dtype=str)
    assert list(actual) == ["zone", "area", "SalePrice"]
    assert actual[["zone", "area"]].equals(raw_table[["zone", "area"]])
    assert_allclose(actual["SalePrice"].astype(float), model.predict(make_house_table()))


def test_a_classifier_writes_one_label_or_one_probability(run_cli, classifier):
    actual = parse_stdout_csv(run_cli("predict c.st t.csv --name sold"))
    assert (list(actual), actual["sold"].tolist()) == (
        ["Id", "sold"],
        list(classifier.predict(make_house_table())),
    )
    actual = parse_stdout_csv(run_cli("predict c.st t.csv --proba no --name p"))
    assert list(actual) == ["Id", "p"]
    assert_allclose(actual["p"].astype(float), classifier.predict_proba(make_house_table())[:, 0])


def test_explain_lists_largest_attributions_per_row(run_cli, classifier):
    actual = parse_stdout_csv(run_cli("predict c.st t.csv --proba no --explain 2"))
    attributions = classifier.explain(make_house_table(), output="no")
    assert actual["reason_1"].tolist() == attributions.abs().idxmax(axis=1).tolist()
    for row, (name, value, attribution) in enumerate(
        actual[["reason_2", "value_2", "share_2"]].to_numpy()
    ):
        assert float(attribution) == pytest.approx(attributions.loc[row, name])
        assert abs(float(attribution)) == pytest.approx(np.sort(attributions.loc[row].abs())[-2])
        assert float(value) == float(make_house_table().loc[row, name])


def test_options_incompatible_with_model_are_rejected(run_cli, model, classifier):
    for command_line, error in {
        "predict c.st t.csv --proba maybe": "'no', 'yes'",
        "predict c.st t.csv --sort": "--proba",
        "predict c.st t.csv --keep Idd": "Did you mean 'Id'",
        "predict c.st t.csv --name Id": "Two columns",
        "predict c.st t.csv --explain 0": "--explain must be",
        "predict m.safetensors t.csv --proba yes": "needs a classifier",
        "info t.csv": "not an mlp model",
    }.items():
        assert not run_cli(command_line, error=error).out


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_chunked_prediction_matches_unchunked(run_cli, model, monkeypatch, suffix):
    new = make_house_table().assign(Id=[*map(str, range(59)), "x"], zone=["01", "new"] * 30)
    write_frame_csv(new, "new.csv")
    run_cli(f"predict m.safetensors new.csv --interval 0.5 --out unchunked.{suffix}")
    monkeypatch.setattr(predict, "CELLS_PER_CHUNK", 50)
    chunk_sizes, compute = [], predict.OutputColumns.compute_columns
    monkeypatch.setattr(
        predict.OutputColumns,
        "compute_columns",
        lambda self, t: chunk_sizes.append(len(t)) or compute(self, t),
    )
    err = run_cli(f"predict m.safetensors new.csv --interval 0.5 --out chunked.{suffix}").err
    assert max(chunk_sizes) < 10 and err.count("Note: ") == 4 and "In rows 8 to 14" in err
    chunked, unchunked = (mlp.read_table(f"{name}.{suffix}") for name in ("chunked", "unchunked"))
    pd.testing.assert_frame_equal(chunked, unchunked)


def test_error_in_late_chunk_preserves_existing_output(run_cli, model, monkeypatch):
    monkeypatch.setattr(predict, "CELLS_PER_CHUNK", 50)
    write_frame_csv(make_house_table().assign(area=[*range(59), "big"]), "new.csv")
    Path("p.csv").write_bytes(b"old")
    run_cli("predict m.safetensors new.csv --out p.csv", error="'big' in row 60")
    assert Path("p.csv").read_bytes() == b"old"


def test_empty_input_row_produces_output_row(run_cli, model, monkeypatch):
    text = b"Id,area,zone,rooms\n1,50,01,2\n,,,\n3,70,02,1\n,,,\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text), encoding="utf-8"))
    assert parse_stdout_csv(run_cli("predict m.safetensors -"))["Id"].tolist() == ["1", "", "3"]


def test_single_row_is_parsed_with_training_file_format(run_cli):
    table = make_house_table().assign(rooms=["7.250", *map(str, range(59))])
    write_frame_csv(table, "t.tsv", sep="\t", decimal=",")
    run_cli("train t.tsv --target price" + TRAIN_CLI_OPTIONS)
    batch_predictions = parse_stdout_csv(run_cli("predict model.safetensors t.tsv"))[
        "prediction"
    ].astype(float)
    write_frame_csv(
        table[:1].assign(area=round(table["area"][0])).drop(columns="price"), "one.tsv", sep="\t"
    )
    single_predictions = parse_stdout_csv(run_cli("predict model.safetensors one.tsv"))[
        "prediction"
    ].astype(float)
    row = table[:1].assign(rooms=7250)
    model = mlp.load("model.safetensors")
    assert batch_predictions[0] == pytest.approx(model.predict(row)[0])
    assert single_predictions[0] == pytest.approx(
        model.predict(row.assign(area=row["area"].round()))[0]
    )


def test_the_dropped_identifier_stays_the_key(run_cli):
    table = make_house_table().rename(columns={"Id": "customer"})
    table.insert(0, "Name", [f"Person{i}" for i in range(60)])
    write_frame_csv(table, "t.csv")
    run_cli("train t.csv --target price --drop customer" + TRAIN_CLI_OPTIONS)
    actual = parse_stdout_csv(run_cli("predict model.safetensors t.csv"))
    assert actual.iloc[:, 0].tolist() == table["customer"].tolist()


def test_saved_pandas_index_is_used_as_key(run_cli):
    table = make_house_table().drop(columns="Id").sample(frac=1, random_state=0)
    table.to_csv("t.csv")
    run_cli("train t.csv --target price" + TRAIN_CLI_OPTIONS)
    actual = parse_stdout_csv(run_cli("predict model.safetensors t.csv"))
    assert actual["Unnamed: 0"].astype(int).tolist() == table.index.tolist()


def test_train_overwrites_only_model_files_and_removes_stale_plots(run_cli):
    Path("notes.docx").write_bytes(b"PK my notes")
    run_cli(
        "train houses.csv --target price --out notes.docx" + TRAIN_CLI_OPTIONS,
        error="not an mlp model",
    )
    assert Path("notes.docx").read_bytes() == b"PK my notes"
    run_cli("train houses.csv --target price" + FAST_CLI_OPTIONS)
    run_cli("train houses.csv --target zone" + TRAIN_CLI_OPTIONS, error="holds a model of 'price'")
    assert Path("model-learning.png").exists()
    run_cli("train houses.csv --target price --seed 1" + TRAIN_CLI_OPTIONS)
    assert not list(Path().glob("*.png"))
    run_cli("train houses.csv --target zone --out model.safetensors" + TRAIN_CLI_OPTIONS)


def test_train_reports_missing_values_and_device_with_short_log(run_cli, monkeypatch):
    write_frame_csv(make_house_table().assign(area=[None] * 7 + [*range(53)]), "t.csv")
    fitted_names, learn = [], Column.learn
    monkeypatch.setattr(
        Column, "learn", lambda n, *a, **k: fitted_names.append(n) or learn(n, *a, **k)
    )
    result = run_cli("train t.csv --target price" + TRAIN_CLI_OPTIONS)
    assert "(7 cells): 'area' 7" in result.out and "device cpu" in result.out
    assert fitted_names == ["Id", "area", "zone", "rooms"]
    assert "\r" not in result.err and len(result.err) < 300
    assert "Training" not in run_cli("train t.csv --target price --quiet" + TRAIN_CLI_OPTIONS).err


def test_info_reports_model_metadata(run_cli, classifier):
    summary = json.loads(run_cli("info c.st --json").out)
    assert summary["scores"] == classifier.oof_scores_ and summary["options"]["epochs"] == 3
    assert summary["columns"]["zone"] == "category" and summary["left_out"] == {"Id": "identifier"}
    expected = {"task": "classification", "rows": 60, "mlp_version": mlp.__version__}
    assert summary.items() >= (expected | {"target": "sold", "classes": ["no", "yes"]}).items()
    for name, expected_text in {
        "regressor": "'지붕'",
        "classifier": "log_loss",
        "trainer": "Dense",
    }.items():
        out = run_cli(f"info '{(FORMAT_1 / name).as_posix()}.safetensors'").out
        assert "mlp 0.1.0" in out and expected_text in out


def test_exported_model_matches_in_onnxruntime(run_cli, model):
    runtime = pytest.importorskip("onnxruntime")
    run_cli("export m.safetensors --out houses.csv", error="must end in .onnx")
    run_cli("export m.safetensors")
    session, table = runtime.InferenceSession("m.onnx"), make_house_table()
    types = {"tensor(string)": object, "tensor(double)": float, "tensor(float)": np.float32}
    feed = {
        graph_input.name: table[graph_input.name]
        .to_numpy(types[graph_input.type])
        .reshape(-1, *graph_input.shape[1:])
        for graph_input in session.get_inputs()
    }
    assert_allclose(session.run(None, feed)[0].ravel(), model.predict(table), rtol=1e-3)


@pytest.mark.gpu
def test_gpu_trained_model_predictions_match_on_cpu(run_cli):
    summary = json.loads(
        run_cli(f"train houses.csv --target price --json {TRAIN_CLI_OPTIONS} --device cuda").out
    )
    assert summary["device"].startswith("cuda")
    on_cpu, on_gpu = (
        parse_stdout_csv(run_cli(f"predict model.safetensors houses.csv --device {device}"))[
            "prediction"
        ]
        for device in ("cpu", "cuda")
    )
    assert_allclose(on_cpu.astype(float), on_gpu.astype(float), rtol=1e-3)


def test_input_table_is_released_before_training(run_cli, monkeypatch):
    def track_table(*arguments):
        setup = prepare(*arguments)
        table_references.append(weakref.ref(setup.table))
        return setup

    def record_liveness(*arguments):
        is_table_alive.append(table_references[0]() is not None)
        return fit(*arguments)

    table_references, is_table_alive, prepare, fit = (
        [],
        [],
        training_data.prepare_training,
        training.fit,
    )
    monkeypatch.setattr(training_data, "prepare_training", track_table)
    monkeypatch.setattr(training, "fit", record_liveness)
    run_cli("train houses.csv --target price" + TRAIN_CLI_OPTIONS)
    assert is_table_alive == [False]
