"""Run the example programs. scripts/keras/check_with_keras.py runs them on real Keras."""

import runpy
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))


@pytest.mark.filterwarnings(
    "ignore::mlp.utils.exceptions.DataWarning"
)  # "accuracy" of an autoencoder.
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_keras_program_passes_its_assertions(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path))
