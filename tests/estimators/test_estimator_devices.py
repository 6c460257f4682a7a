"""Device selection for estimators."""

import pickle

import numpy as np
import pytest
import torch
from quick import Classifier, Regressor

import mlp
from mlp.estimators.ensemble import config


@pytest.mark.parametrize(
    ("options", "expected_device"),
    [
        ({}, "cpu"),
        ({"hidden": (2000, 2000)}, "auto"),
        ({"hidden": (2000, 2000), "engine": "compiled"}, "cpu"),
        ({"engine": "cuda_graph"}, "auto"),
        ({"device": "cuda"}, "cuda"),
    ],
)
def test_auto_device_probes_gpu_only_for_large_workloads(
    options, expected_device, table, monkeypatch
):
    def raise_device(device):
        raise LookupError(device)

    monkeypatch.setattr(config, "resolve_device", raise_device)
    with pytest.raises(LookupError, match=expected_device):
        mlp.MLPRegressor(n_jobs=1, **options).fit(*table[:2])


def test_device_attribute_reports_resolved_device(table):
    assert Regressor(device="auto", epochs=1).fit(*table[:2]).device_ == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["auto", "cuda_graph"])
def test_gpu_predictions_match_cpu(table, engine):
    x, y, sign = table
    for create_estimator, target, method in (
        (Regressor, y, "predict"),
        (Classifier, sign, "predict_proba"),
    ):
        on_gpu = create_estimator(
            epochs=4, ensemble_size=12, device="cuda", engine=engine, n_jobs=8
        )
        on_cpu = create_estimator(epochs=4, ensemble_size=12)
        results = [getattr(model.fit(x, target), method)(x) for model in (on_gpu, on_cpu)]
        assert on_gpu.device_.startswith("cuda")
        np.testing.assert_allclose(*results, atol=0.02)


@pytest.mark.gpu
def test_gpu_trained_model_loads_without_gpu(table, tmp_path, monkeypatch):
    x, y, _ = table
    model = Regressor(device="cuda").fit(x, y)
    expected, pickled = model.predict_interval(x, 0.5), pickle.dumps(model)
    model.save(tmp_path / "m.safetensors")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for copy in (pickle.loads(pickled), mlp.load(tmp_path / "m.safetensors")):
        assert copy.device_ == "cpu"
        np.testing.assert_allclose(copy.predict_interval(x, 0.5), expected, atol=1e-3)
