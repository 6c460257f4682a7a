import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import least_squares
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import mlp

ROOT = Path(__file__).parent.parent
EXPECTED_FILES = {
    "wine": "model.safetensors history.csv loss.png",
    "sonar": "model.safetensors folds.csv confusion.png",
    "house": "columns.csv correlations.png pairs.png predictions.csv predictions.png",
    "regression": "model.safetensors loss.png",
    "boston --recipe linear": "crim.png predictions.csv",
    "boston --recipe swish": "layers.png",
    "boston --recipe deep": "loss.png",
    "boston --recipe kfold": "curves.csv folds.png folds-smoothed.png validated.safetensors",
    "boston --recipe early-stop": "history.csv",
}


@pytest.fixture
def run_experiment(monkeypatch, tmp_path):
    """Return a function that runs a script in-process for two epochs, without rendering figures."""
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Figure, "savefig", lambda _, path: Path(path).touch())
    pair_plot = mlp.plots.pair_plot
    monkeypatch.setattr(mlp.plots, "pair_plot", lambda table: pair_plot(table.iloc[:, :1]))

    def call_main(command, *extra_arguments):
        name, *arguments = command.split()
        script = importlib.import_module(f"train_{name}")
        return script.main(
            ["--epochs", "2", "--out", "{결과}", *arguments, *map(str, extra_arguments)]
        )

    return call_main


@pytest.mark.parametrize("command", EXPECTED_FILES)
def test_every_script_saves_results_and_applies_every_option(run_experiment, command):
    scores = run_experiment(command)

    assert set(EXPECTED_FILES[command].split()) <= set(os.listdir("{결과}"))
    assert np.isfinite(list(scores.values())).all()
    assert run_experiment(command) == scores
    for option in ("--seed 1", "--raw", "--learning-rate 0.02", "--epochs 9"):
        assert run_experiment(f"{command} {option}") != scores, option


@pytest.mark.gpu
@pytest.mark.parametrize("command", EXPECTED_FILES)
def test_every_script_runs_on_a_gpu(run_experiment, command):
    on_gpu, on_cpu = (run_experiment(command, "--device", device) for device in ("cuda", "cpu"))

    assert on_gpu == pytest.approx(on_cpu, rel=0.1)


def test_wine_runs_from_any_directory_on_ascii_console(tmp_path):
    table = pd.read_csv(ROOT / "data" / "wine.csv")
    table.to_csv(tmp_path / "와인.csv", header=False, index=False)
    python_path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    completed = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "scripts" / "train_wine.py"]
        + ["--data", "와인.csv", "--out", "{결과}"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONPATH": python_path},
        capture_output=True,
        encoding="ascii",
    )

    assert completed.returncode == 0, completed.stderr[-2000:]
    assert "sklearn" not in completed.stderr
    best_epoch = (
        pd.read_csv(tmp_path / "{결과}" / "history.csv").set_index("epoch").val_loss.idxmin()
    )
    assert f"Best epoch: {best_epoch} of {best_epoch + 20}" in completed.stdout
    assert re.search(
        r"Trainable params: 875 .*Device: \S+, engine: \w+", completed.stdout, re.DOTALL
    )
    assert (tmp_path / "{결과}" / "loss.png").read_bytes().startswith(b"\x89PNG")
    test = table.iloc[mlp.split_rows(len(table), 0.2, seed=0, labels=table.red)[1]].to_numpy()
    is_red = mlp.load(tmp_path / "{결과}" / "model.safetensors").predict(test[:, :-1])[:, 0] > 0.5
    accuracy = np.mean(is_red == test[:, -1])
    assert completed.stdout.splitlines()[-1] == f"Test accuracy: {accuracy:.4f}"
    assert accuracy > 0.985


def test_wine_no_early_stop_and_every_epoch_options(run_experiment):
    fast_command = "wine --epochs 60 --learning-rate 0.05"
    assert (
        run_experiment(fast_command)["epochs run"]
        < run_experiment(f"{fast_command} --no-early-stop")["epochs run"]
        == 60
    )

    run_experiment("wine --every-epoch")
    history = pd.read_csv("{결과}/history.csv")
    names = [f"{row.epoch:02d}-{row.val_accuracy:.4f}.safetensors" for row in history.itertuples()]
    assert sorted(os.listdir("{결과}/epochs")) == names


def test_house_weights_are_independent_of_test_rows(run_experiment):
    run_experiment("house")
    expected_weights = mlp.load("{결과}/model.safetensors").get_weights()
    table = pd.read_csv(ROOT / "data" / "ames.csv")
    test = mlp.split_rows(len(table), 0.2, seed=0)[1]
    table.loc[test, ["SalePrice", "PoolArea", "GarageArea", "TotalBsmtSF"]] = 10**7
    table.to_csv("corrupted.csv", index=False)

    run_experiment("house --data corrupted.csv")

    np.testing.assert_equal(mlp.load("{결과}/model.safetensors").get_weights(), expected_weights)


@pytest.mark.parametrize(
    ("command", "file", "expected_message"),
    [
        ("wine", "absent.csv", "no file"),
        ("wine", "boston.csv", "14 column.*needs 12 inputs"),
        ("regression", "ames.csv", "text or missing values"),
        ("house", "wine.csv", "SalePrice"),
        ("sonar --epochs 0", "sonar.csv", "--epochs"),
        ("boston --device cuda", "boston.csv", "CUDA was asked for"),
    ],
)
def test_invalid_input_exits_with_one_line_message(
    run_experiment, monkeypatch, command, file, expected_message
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=rf"\A.*{expected_message}.*\Z"):
        importlib.import_module("common").run_script(
            lambda: run_experiment(command, "--data", ROOT / "data" / file)
        )


@pytest.mark.skipif("MLP_SHARED" not in os.environ, reason="needs the tutorials' own files")
def test_original_tutorial_files_give_same_results(run_experiment, capsys):
    data_directory = Path(os.environ["MLP_SHARED"], "tutorial-files")
    for command, file in {"wine": "wine", "sonar": "sonar3", "boston": "boston"}.items():
        assert run_experiment(command, "--data", data_directory / f"{file}.csv") == run_experiment(
            command
        )
    run_experiment("house --data", data_directory / "house_train.csv")
    assert "Inputs: OverallQual, GrLivArea, " in capsys.readouterr().out


def test_experiments_prints_means_and_fails_on_missed_threshold(
    run_experiment, monkeypatch, capsys
):
    experiments = importlib.import_module("experiments")
    mean = np.mean([run_experiment(f"wine --seed {seed}")["test accuracy"] for seed in (0, 1)])
    assert all(command.split()[0] in experiments.SCRIPTS for command in experiments.EXPERIMENTS)
    short_experiments = {"wine --epochs 2": experiments.EXPERIMENTS["wine"]}
    monkeypatch.setattr(experiments, "EXPERIMENTS", short_experiments)

    with pytest.raises(SystemExit, match="missed"):
        experiments.main(["--seeds", "2"])

    assert re.search(rf"test accuracy +\| {mean:.4g} .*0.9885.*MISSED", capsys.readouterr().out)


def test_linear_network_and_least_squares_match_scikit_learn(table):
    x, y = table[0] * [1, 10, 100, 0.1] + 5, table[1] * 100 + 40
    model = mlp.MLP(4, [mlp.Normalization(), mlp.Dense(3), mlp.Dense(1)])
    trainer = mlp.Trainer(model, "mse", mlp.SGD(0.1), seed=0, scale_target=True)
    trainer.fit(x, y, batch_size=120, epochs=300, verbose=0)

    expected = LinearRegression().fit(x, y)
    for equation in (least_squares.extract_equation(model), least_squares.fit_equation(x, y)):
        assert equation.coefficients == pytest.approx(expected.coef_, rel=1e-3)
        assert equation.intercept == pytest.approx(expected.intercept_, rel=1e-3)
    with pytest.raises(ValueError, match="cannot be written as an equation"):
        least_squares.extract_equation(mlp.MLP(4, [mlp.Dense(1, "relu")]))
