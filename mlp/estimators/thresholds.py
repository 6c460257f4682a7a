"""Tuning of the decision threshold for binary classification."""

import numpy as np

RULES = ("f1", "balanced_accuracy")


def find_best_threshold(
    rule: str, is_positive: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> float:
    """Return the threshold that maximizes the metric `rule`, midway between two probabilities.

    >>> find_best_threshold("f1", np.array([0, 0, 1]) == 1, np.array([0.1, 0.2, 0.3]), np.ones(3))
    0.25
    """
    values, indices = np.unique(probabilities, return_inverse=True)
    # Weighted counts of positive predictions, with each of `values` as the threshold.
    true_positives = np.bincount(indices, weights * is_positive)[::-1].cumsum()[::-1]
    false_positives = np.bincount(indices, weights * ~is_positive)[::-1].cumsum()[::-1]
    if not len(values) or not true_positives[0] or not false_positives[0]:
        return 0.5
    if rule == "f1":
        scores = 2 * true_positives / (true_positives + false_positives + true_positives[0])
    else:
        scores = true_positives / true_positives[0] - false_positives / false_positives[0]
    best_index = int(scores.argmax())
    return float(
        np.clip(
            (values[best_index] + (values[best_index - 1] if best_index else 0)) / 2,
            1e-12,
            1 - 1e-12,
        )
    )
