import os
import random
from functools import partial

import numpy as np
import pytest
import torch

# Triton reads this on import, so a process either interprets all kernels or compiles them all.
os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA card")
    if item.get_closest_marker("gpu_simulation"):
        pytest.importorskip("triton", "3.7", reason="the interpreter of 3.6 fails with NumPy 2.5")
        if os.environ["TRITON_INTERPRET"] != "1":
            pytest.skip("with a GPU, set TRITON_INTERPRET=1")


@pytest.fixture
def simulate_gpu(monkeypatch, tmp_path):
    """A function that puts the compiled engine of the device "cpu" in Triton's interpreter."""
    import simulator

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    return partial(simulator.simulate_gpu, monkeypatch)


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("simulated", marks=pytest.mark.gpu_simulation),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def compiled(request):
    """The options that put a trainer on each kernel in turn."""
    if request.param == "simulated":
        request.getfixturevalue("simulate_gpu")()
    return {"device": "cuda" if request.param == "cuda" else "cpu", "engine": "compiled"}


@pytest.fixture(params=["compiled", "autograd"])
def on(request):
    """The options that put a trainer on each CPU engine in turn."""
    return {"device": "cpu", "engine": request.param}


@pytest.fixture
def table():
    """120 rows of 4 inputs, a smooth target, and whether it is positive."""
    x = np.random.default_rng(0).normal(size=(120, 4)).astype(np.float32)
    value = x @ np.float32([1, -2, 0.5, 0]) + np.sin(x[:, 3])
    return x, value, (value > 0).astype(np.float32)


@pytest.fixture(autouse=True)
def same_draws_in_every_run(monkeypatch):
    """Models without a seed still differ from one another, but no test passes or fails by luck."""
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)
    random.seed(0)
    torch.manual_seed(0)
