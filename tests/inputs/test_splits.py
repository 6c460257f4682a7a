"""Holdout splits and cross-validation folds."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from trainers import QUIET, make_classifier, make_regressor

import mlp
from mlp.data.splits import Splitter
from mlp.utils.exceptions import DataWarning


def get_validation_indices(make_trainer, n_rows, **options):
    """Fit on unique targets that identify the rows, and return the validation indices."""
    validation_targets = []

    def record_targets(target, prediction):
        validation_targets[:] = target.ravel()
        return 0

    y = np.random.default_rng(0).permutation(n_rows)
    make_trainer(metrics=[record_targets]).fit(np.zeros((n_rows, 4)), y, **QUIET, **options)
    return np.flatnonzero(np.isin(y, validation_targets)).tolist()


@pytest.mark.parametrize(
    ("n_rows", "fraction", "train_count"), [(90, 0.3, 62), (10, 0.8, 1), (8, 0.25, 6)]
)
def test_validation_split_holds_out_the_same_last_rows_as_keras(n_rows, fraction, train_count):
    assert get_validation_indices(make_regressor, n_rows, validation_split=fraction) == list(
        range(train_count, n_rows)
    )
    random_indices = get_validation_indices(
        make_regressor, n_rows, validation_split=fraction, validation_rows="random"
    )
    assert len(random_indices) == n_rows - train_count and random_indices != list(
        range(train_count, n_rows)
    )


def test_iris_sorted_by_class_is_rejected_unless_validation_rows_is_set():
    def fit_and_score(**options):
        history = make_classifier(3).fit(x, y, 10, 40, validation_split=1 / 3, **QUIET, **options)
        return history["val_accuracy"][-1]

    x, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="class . is absent.*validation_rows='random'"):
        fit_and_score()
    with pytest.warns(DataWarning, match="Every row of class 2 "):
        assert fit_and_score(validation_rows="last") == 0
    assert fit_and_score(validation_rows="random") > 0.85


@pytest.mark.parametrize(
    ("make_trainer", "y"),
    [
        (make_regressor, np.linspace(0, 9, 100)),
        (make_regressor, np.arange(100)[::-1] // 10),
        (make_classifier, np.arange(100) < 85),
        (lambda: make_classifier(3), np.r_[np.arange(80) % 2, [2] * 20]),
        (
            lambda: make_classifier(2, loss="categorical_crossentropy"),
            np.eye(2)[np.arange(100) // 50],
        ),
    ],
)
def test_validation_split_rejects_rows_sorted_by_target(make_trainer, y, table):
    with pytest.raises(ValueError, match="sorted"):
        make_trainer().fit(table[0][:100], y, validation_split=0.25)


def test_shuffled_rows_are_accepted_when_a_rare_class_is_absent_from_one_subset(table):
    rng, trainer = np.random.default_rng(0), make_classifier(3)
    for n_rows in rng.integers(4, 60, 200):
        y = rng.choice(3, n_rows, p=[0.8, 0.15, 0.05])
        assert "val_loss" in trainer.fit(table[0][:n_rows], y, validation_split=0.25, **QUIET)


def test_split_rows_is_a_seeded_stratified_partition():
    labels = np.repeat(["white", "red", "로제"], [70, 21, 9])
    train, holdout = mlp.split_rows(100, 0.25, seed=1, labels=labels)

    assert sorted([*train, *holdout]) == list(range(100)) and len(holdout) == 25
    for label in set(labels):
        assert abs((labels[holdout] == label).sum() - (labels == label).sum() / 4) < 1
    assert np.array_equal(holdout, mlp.split_rows(100, 0.25, seed=1, labels=labels)[1])
    assert not np.array_equal(holdout, mlp.split_rows(100, 0.25, seed=2, labels=labels)[1])


@pytest.mark.parametrize(
    ("seed", "first_indices"), [(113, [22, 202, 368, 335]), (111, [93, 223, 39, 122])]
)
def test_keras_split_rows_matches_the_keras_boston_split(seed, first_indices):
    train, test = mlp.keras_split_rows(506, seed=seed)

    assert (train[:4].tolist(), len(train), len(test)) == (first_indices, 404, 102)


@pytest.mark.parametrize("seed", range(20))
def test_folds_have_no_group_or_temporal_leakage(seed):
    rng = np.random.default_rng(seed)
    n_rows = int(rng.integers(60, 200))
    labels, groups, time = (rng.integers(0, size, n_rows) for size in (3, 25, 30))
    groups, time = groups if seed % 2 else None, time if seed % 4 > 1 else None
    splits = Splitter(n_rows, labels, groups, time).make_folds(4, seed)

    test_indices = np.concatenate([holdout for _, holdout in splits])
    assert len(splits) == 4 and len(set(test_indices)) == len(test_indices)
    assert time is not None or len(test_indices) == n_rows
    for train, holdout in splits:
        assert not set(train) & set(holdout)
        assert groups is None or not set(groups[train]) & set(groups[holdout])
        assert time is None or time[train].max() < time[holdout].min()
