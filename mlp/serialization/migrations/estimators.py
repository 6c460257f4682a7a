"""Migration of an estimator's networks, target and intervals from format version 1."""

import torch

from mlp.serialization.container import Metadata, Tensors, add_prefix


def from_version_1(document: Metadata, tensors: Tensors) -> tuple[Metadata, Tensors]:
    """Return the migrated `document` and `tensors`.

    Version 1 had no engineered features, trend or lower bound, and its error scale depended only on
    the prediction.
    """
    renamed = {
        name.replace("/features/gaps", "/features/missing"): tensor
        for name, tensor in tensors.items()
    }
    defaults = {
        "rows": None,
        "copies": 0,
        "offset": [0.0],
        "clock": None,
        "drifts": 0,
        "scaling": None,
    }
    new_document = document | defaults | {"derived": {"seasons": [], "cells": 0, "texts": 0}}
    target = document["target"]
    if document["kind"] == "classifier":
        new_document["target"] = target | {"positive": 1, "threshold": None}
    else:
        target_count = len(target["mean"])
        new_document["scaling"] = target | {"never_negative": [False] * target_count}
        new_document["target"] = {
            "n_targets": target_count,
            "loss": "squared_error",
            "quantile": 0.5,
            "names": None,
        }
        for target_index, intervals in enumerate(document["intervals"]):
            renamed |= add_prefix(f"intervals/{target_index}/", _migrate_residual_model(intervals))
    return new_document, renamed | add_prefix("background/", _build_background(renamed))


def _migrate_residual_model(intervals: Metadata) -> Tensors:
    knots = list(zip(intervals["knots"], intervals["spreads"], strict=True))
    arrays: Metadata = {name: [] for name in ("slopes", "limits", "disagreement", "growth")}
    arrays |= {"knots": knots, "relative": intervals["errors"]}
    return {name: torch.tensor(values, dtype=torch.float64) for name, values in arrays.items()}


def _build_background(tensors: Tensors) -> Tensors:
    """Return one background row of numeric medians and most frequent categories."""
    from mlp.estimators.preprocessing.numeric_encoding import InputEncoder

    features = InputEncoder.unpack("0/features/", tensors)
    medians = torch.tensor(features.numbers[None, :, 0])
    most_frequent: dict[int, int] = {}
    for column, code in features.levels.tolist():  # Sorted by descending frequency.
        most_frequent.setdefault(column, code)
    return {
        "numbers": medians,
        "missing": torch.zeros_like(medians, dtype=torch.bool),
        "codes": torch.tensor([list(most_frequent.values())], dtype=torch.int32),
    }
