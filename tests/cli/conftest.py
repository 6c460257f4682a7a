import shlex
from types import SimpleNamespace

import pytest
from commands import TRAIN_CLI_OPTIONS, make_house_table, write_frame_csv

import mlp
from mlp.cli import main


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_frame_csv(make_house_table(), "houses.csv")

    def run_cli(command_line, error=None):
        exit_status = main(shlex.split(command_line))
        out, err = capsys.readouterr()
        if error is None:
            assert exit_status == 0, err
        else:
            assert exit_status != 0 and err.count("Error: ") == 1
            assert error in err.splitlines()[-1]
        return SimpleNamespace(out=out, err=err)

    return run_cli


@pytest.fixture
def model(run_cli):
    run_cli("train houses.csv --target price --out m.safetensors" + TRAIN_CLI_OPTIONS)
    return mlp.load("m.safetensors")
