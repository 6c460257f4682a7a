"""Compatibility with estimator files of format versions 1 and 2."""

import copy
import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mlp
from mlp.serialization import container

DATA = Path(__file__).parents[1] / "data"
pytestmark = [
    pytest.mark.parametrize("kind", ["classifier", "regressor"]),
    pytest.mark.filterwarnings("ignore::mlp.utils.exceptions.OutOfDistributionWarning"),
]


def load_fixture(version, kind):
    """Return the model file's path, its input rows, and the recorded outputs by method."""
    path = DATA / f"format_v{version}" / f"{kind}.safetensors"
    results = json.loads(path.with_suffix(".json").read_bytes())
    return path, pd.DataFrame(results.pop("x")), results


@pytest.mark.parametrize("version", [1, 2])
def test_fixture_predictions_match_before_and_after_resaving(kind, version, tmp_path):
    path, x, results = load_fixture(version, kind)
    mlp.load(path).save(tmp_path / "again.safetensors")
    for model in (mlp.load(path), mlp.load(tmp_path / "again.safetensors")):
        assert model.n_rows_ == (700 if version == 2 else None)
        assert np.isfinite(model.explain(x).to_numpy()).all()
        for method, expected in results.items():
            actual = getattr(model, method)(x)
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-4)
            else:
                assert actual.tolist() == expected


def iterate_entries(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
    for key in keys:
        if key not in ("trainers", "columns"):  # Their loaders are tested with version 1.
            yield node, key
            yield from iterate_entries(node[key])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_corrupted_file_loads_or_raises_error_with_path(kind, tmp_path):
    source, x, results = load_fixture(2, kind)
    original, path, rng = (
        container.read_container(source),
        tmp_path / "edited.safetensors",
        random.Random(0),
    )
    values = [None, True, -1, 0, 3, 0.5, 10**30, "", "poisson", [], [[]], [1], ["a"], {}]
    edits = [
        torch.zeros_like,
        torch.neg,
        torch.t,
        lambda t: t[:0],
        lambda t: t[1:],
        lambda t: t[None],
    ]
    outcomes = set()
    for _ in range(80):
        document, tensors = copy.deepcopy(original[0]), dict(original[1])
        if rng.random() < 0.5:
            node, key = rng.choice(list(iterate_entries(document)))
            node[key] = rng.choice(values)
        else:
            name = rng.choice([name for name in sorted(tensors) if "missing" not in name])
            tensors[name] = rng.choice(edits)(tensors[name])
        container.write_container(path, document, tensors)
        try:
            model = mlp.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            outcomes.add("rejected")
        else:
            for method in results:
                with suppress(ValueError):  # Too few residuals may remain for an interval.
                    assert len(getattr(model, method)(x)) == len(x)
            outcomes.add("loaded")
    assert outcomes == {"rejected", "loaded"}
