"""Class weights, shared by trainers and estimators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlp.utils.validation import validate_choice, validate_float

ClassWeight = Mapping[Any, float] | str | None


def compute_class_weights(
    class_weight: Mapping[int, float] | str,
    labels: np.ndarray,
    n_classes: int,
    sample_weight: np.ndarray | None = None,
) -> np.ndarray:
    """Return the class weights, shaped (n_classes,), from "balanced" or a dict by class index.

    "balanced" gives every class in `labels` the same total weight, and preserves the overall sum.

    >>> compute_class_weights("balanced", np.array([0, 0, 0, 1]), 2).round(2).tolist()
    [0.67, 2.0]
    """
    class_totals, weights = np.bincount(labels, sample_weight, n_classes), np.ones(n_classes)
    if isinstance(class_weight, Mapping):
        for label, weight in class_weight.items():
            weights[int(label)] = validate_float(f"class_weight[{label}]", weight)
    else:
        validate_choice("class_weight", class_weight, ["balanced"])
        is_present = class_totals > 0
        weights[is_present] = class_totals.sum() / (is_present.sum() * class_totals[is_present])
    if not (weights * class_totals).any():
        raise ValueError("class_weight gives every training row a weight of zero.")
    return weights
