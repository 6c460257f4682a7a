"""Compiling in real processes. They only predict, which is the smaller kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from trainers import QUIET, have_same_weights, make_regressor, make_torch_module

import mlp
from mlp.engines.cpu import jit, loader

PROGRAM = """
import sys, numpy as np, mlp
layers = [mlp.Dense(70, kernel_initializer="ones"), mlp.Dense(1, "sigmoid")]
model = mlp.MLP(int(sys.argv[1]), layers)
model.layers[1].set_weights([np.full((70, 1), 1 / 70), [0]])
print(mlp.Trainer(model, "mse", device="cpu").predict(np.ones((30, model.input_dim)))[-1, 0])
"""


def start_process(directory, n_inputs, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-c", PROGRAM, str(n_inputs)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=directory, env=environment, **pipes)


def read_prediction(process):
    """Return the prediction, and whether the process said that it compiled."""
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return float(out), "compiling" in err


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, with a warm cache."""
    mlp.Trainer(mlp.MLP(1, [mlp.Dense(1, "sigmoid")]), "mse", device="cpu").predict([[0]])
    shutil.copytree(Path(mlp.__file__).parent, tmp_path / "mlp")
    return tmp_path


def test_an_upgrade_is_compiled_once_even_by_two_processes_at_a_time(installed):
    source = installed / "mlp/engines/program/primitives.py"  # Not the file that Numba watches.
    text = source.read_text(encoding="utf-8")
    source.write_text(
        text.replace("ONE / (ONE + exp(-x))", "TWO / (ONE + exp(-x))"), encoding="utf-8"
    )

    results = [
        read_prediction(process)
        for process in [start_process(installed, 1), start_process(installed, 1)]
    ]
    assert [value for value, _ in results] == pytest.approx([2 * sigmoid(1)] * 2)
    assert any(said for _, said in results)
    assert read_prediction(start_process(installed, 2)) == (pytest.approx(2 * sigmoid(2)), False)


def test_a_damaged_cache_is_compiled_again_once(installed):
    assert read_prediction(start_process(installed, 1))[0] == pytest.approx(sigmoid(1))
    cache = installed / "mlp/engines/cpu/__pycache__"
    for path in cache.glob("activations.*.nbi"):
        path.write_bytes(b"")
    for path in cache.glob("dense.*.nbc"):
        path.write_bytes(path.read_bytes()[:100])

    assert read_prediction(start_process(installed, 2)) == (pytest.approx(sigmoid(2)), True)
    assert read_prediction(start_process(installed, 2)) == (pytest.approx(sigmoid(2)), False)


def test_a_numba_that_cannot_build_the_engine_leaves_autograd_and_says_why(monkeypatch, table):
    def raise_attribute_error(self):
        raise AttributeError("module 'numba.core.cgutils' has no attribute 'for_range'")

    monkeypatch.setattr(loader, "_failures", [])
    monkeypatch.setattr(jit.Kernel, "load", raise_attribute_error)
    trainer, reference = make_regressor(), make_regressor(engine="autograd")
    with pytest.warns(mlp.SpeedWarning, match="for_range"):
        for each in (trainer, reference, mlp.Trainer(make_torch_module(), "mse", device="cpu")):
            each.fit(*table[:2], **QUIET)

    assert trainer.engine == "autograd" and have_same_weights(trainer, reference)
    with pytest.raises(ValueError, match="for_range"):
        make_regressor(engine="compiled")


def test_an_installation_with_no_writable_directory_works_on_a_generic_processor(installed):
    # Files in the place of the folders stop root too.
    blocked = installed / "mlp/engines/cpu/__pycache__"
    shutil.rmtree(blocked, ignore_errors=True)
    blocked.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked))
    assert read_prediction(start_process(installed, 3, NUMBA_CPU_NAME="generic", **homes)) == (
        pytest.approx(sigmoid(3)),
        True,
    )
