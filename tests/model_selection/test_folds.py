"""`cross_validate`: no fold leaks its test rows, on any backend."""

import itertools
import os

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.metrics import mean_absolute_error
from trainers import (
    QUIET,
    HookCallback,
    flatten_weights,
    have_same_weights,
    make_classifier,
    make_regressor,
    make_stateful_regressor,
    make_torch_module,
)

import mlp


def run_cross_validation(trainer, x, y, folds=3, **options):
    return mlp.cross_validate(trainer, x, y, folds, **{"epochs": 3} | QUIET | options)


def make_custom_trainer():
    return mlp.Trainer(make_torch_module(), "mse", "adam", scale_target=True, seed=0, device="cpu")


def make_monitor_callbacks():
    return [mlp.ReduceLROnPlateau(patience=1), mlp.EarlyStopping(patience=2)]


def test_scores_and_predictions_are_out_of_fold(table, on):
    x, y, _ = table
    result = run_cross_validation(make_stateful_regressor(**on), x, y)

    assert list(result.scores.index) == [1, 2, 3] and list(result.scores) == ["loss", "mae"]
    assert sorted(np.concatenate(result.scored_rows)) == list(range(120))
    for fold, (trainer, rows) in enumerate(
        zip(result.trainers, result.scored_rows, strict=True), 1
    ):
        assert np.array_equal(result.predictions[rows], trainer.predict(x[rows]))
        expected = mean_absolute_error(y[rows], result.predictions[rows])
        assert result.scores.mae[fold] == pytest.approx(expected)
        assert trainer.get_weights()[0] == pytest.approx(np.delete(x, rows, 0).mean(0), abs=1e-6)


@pytest.mark.parametrize("kind", ["compiled", "autograd", "custom"])
def test_fold_training_is_independent_of_its_test_rows(kind, table):
    def cross_validate_data(x, y):
        template = make_custom_trainer if kind == "custom" else make_stateful_regressor(engine=kind)
        if kind != "custom":
            template.fit(x, y, validation_split=0.5, callbacks=callbacks, **QUIET)
        return run_cross_validation(
            template, x, y, epochs=6, callbacks=callbacks, curves=True, n_jobs=1
        )

    (x, y, _), callbacks = table, make_monitor_callbacks()
    baseline = cross_validate_data(x, y)
    rows, perturbed_x, perturbed_y = baseline.scored_rows[-1], x.copy(), y.copy()
    perturbed_x[rows] += 5
    perturbed_y[rows] *= -10
    perturbed = cross_validate_data(perturbed_x, perturbed_y)

    assert have_same_weights(perturbed.trainers[-1], baseline.trainers[-1])
    assert perturbed.histories[-1].history == baseline.histories[-1].history
    assert perturbed.scores.loss[3] > 10 * baseline.scores.loss[3]
    assert not have_same_weights(perturbed.trainers[0], baseline.trainers[0])


def test_trainer_overfitted_to_noise_scores_at_chance_and_is_not_modified():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 30)), rng.integers(2, size=200)
    model = mlp.MLP(30, [mlp.Dense(64, "relu"), mlp.Dense(1, "sigmoid")], seed=0)
    trainer = mlp.Trainer(model, "bce", mlp.Adam(0.02), ["accuracy"], device="cpu")
    assert trainer.fit(x, y, epochs=30, **QUIET)["accuracy"][-1] == 1
    before = flatten_weights(trainer)

    assert run_cross_validation(trainer, x, y, epochs=30).scores.accuracy.mean() < 0.62
    assert np.array_equal(flatten_weights(trainer), before)


def test_callbacks_are_copied_monitor_an_inner_split_and_write_per_fold_files(table, tmp_path):
    x, y, _ = table
    callbacks = [
        mlp.EarlyStopping(patience=1),
        mlp.ModelCheckpoint(tmp_path / "best-{fold}.safetensors", save_best_only=True),
        mlp.CSVLogger(tmp_path / "{fold}" / "log.csv"),
    ]
    result = run_cross_validation(
        make_regressor(mlp.Adam(0.2)), x, y, batch_size=8, epochs=50, callbacks=callbacks
    )

    assert np.isnan(callbacks[0].best)
    for fold, history in enumerate(result.histories, 1):
        assert history.params["steps"] == 8  # Four fifths of 80 rows.
        assert result.callbacks[fold - 1][0].best == min(history["val_loss"])
        saved = mlp.load(tmp_path / f"best-{fold}.safetensors")
        assert have_same_weights(saved, result.trainers[fold - 1])
        assert len(pd.read_csv(tmp_path / str(fold) / "log.csv")) == len(history.epoch) < 50


@pytest.mark.parametrize("kind", ["compiled", "autograd", "custom"])
def test_results_do_not_depend_on_n_jobs_or_on_recording_curves(kind, table):
    template = make_custom_trainer if kind == "custom" else make_stateful_regressor(engine=kind)
    serial = run_cross_validation(
        template, *table[:2], callbacks=make_monitor_callbacks(), n_jobs=1
    )

    for options in ({"n_jobs": 3}, {"n_jobs": -1, "curves": True}):
        result = run_cross_validation(
            template, *table[:2], callbacks=make_monitor_callbacks(), **options
        )
        assert np.array_equal(result.predictions, serial.predictions)
        assert [h.history for h in result.histories] == [h.history for h in serial.histories]
    assert not np.array_equal(
        run_cross_validation(template, *table[:2], seed=1).scored_rows, serial.scored_rows
    )


def test_folds_are_shuffled_and_stratified(table):
    labels = np.repeat([0, 1, 2], [90, 24, 6])
    result = run_cross_validation(make_classifier(3), table[0], labels, class_weight="balanced")

    for rows in result.scored_rows:
        assert np.bincount(labels[rows]).tolist() == [30, 8, 2] and len(set(np.diff(rows))) > 2


def test_folds_accepts_a_splitter_or_index_pairs(table):
    x, y, _ = table
    splitter = model_selection.ShuffleSplit(3, test_size=0.4, random_state=0)
    result, weights = run_cross_validation(make_regressor(), x, y, splitter), np.linspace(0, 2, 120)
    assert result.scores.equals(
        run_cross_validation(make_regressor(), x, y, splitter.split(x)).scores
    )

    fold_predictions = np.ma.masked_all((3, 120))
    for fold, (_, rows) in enumerate(splitter.split(x)):
        fold_predictions[fold, rows] = result.trainers[fold].predict(x[rows])[:, 0]
    assert result.predictions[:, 0] == pytest.approx(
        fold_predictions.mean(0).filled(np.nan), nan_ok=True, abs=1e-6
    )
    weighted = run_cross_validation(
        make_regressor(), x, y, [(range(60), range(60, 120))], sample_weight=weights
    )
    errors = (weighted.predictions[60:, 0] - y[60:]) ** 2
    assert weighted.scores.loss[1] == pytest.approx((errors * weights[60:]).mean())


@pytest.mark.parametrize("folds", [3, model_selection.GroupKFold(3)])
def test_groups_are_disjoint_across_training_validation_and_test_rows(folds, table):
    def record_targets(target, prediction):
        group_sets.append(set(target.ravel()))
        return 0

    group_sets, groups = [], np.arange(120) % 15
    options = {"groups": [f"환자 {g}" for g in groups], "validation_split": 0.2}
    run_cross_validation(
        make_regressor(metrics=[record_targets]),
        table[0],
        groups,
        folds,
        epochs=1,
        n_jobs=1,
        **options,
    )

    assert [len(group_set) for group_set in group_sets] == [8, 2, 5] * 3
    assert all(len(set.union(*group_sets[first : first + 3])) == 15 for first in (0, 3, 6))


@pytest.mark.parametrize(("seed", "is_same_init"), [(None, False), (0, True)])
def test_factory_folds_share_initial_weights_only_if_the_model_is_seeded(seed, is_same_init, table):
    def factory():
        return mlp.Trainer(mlp.MLP(4, [mlp.Dense(1)], seed=seed), "mse", device="cpu")

    first, repeated = (
        run_cross_validation(factory, *table[:2], epochs=0, seed=0).trainers for _ in range(2)
    )
    assert have_same_weights(*first[:2]) == is_same_init and have_same_weights(
        first[1], repeated[1]
    )


def test_curves_are_numbered_from_one_and_skipping_keeps_the_numbers(table):
    x, y, _ = table
    y = y + np.random.default_rng(0).normal(0, 2, 120)  # Noise, so that training overfits.
    trainer = make_regressor(mlp.Adam(0.1), ["r2"])
    result = run_cross_validation(trainer, x, y, epochs=30, curves=True)
    mean = result.curves().to_numpy().mean(1)
    smoothed = [mean[5]]
    for value in mean[6:]:
        smoothed.append(0.9 * smoothed[-1] + 0.1 * value)

    assert list(result.histories[0].history) == ["loss", "r2"]
    assert result.mean_curve(smoothing=0.9, skip=5).to_dict() == pytest.approx(
        dict(enumerate(smoothed, 6))
    )
    assert result.best_epoch(smoothing=0.9, skip=5) == 6 + np.argmin(smoothed)
    assert result.best_epoch("val_r2") == 1 + result.curves("r2").to_numpy().mean(1).argmax()
    refit = run_cross_validation(trainer, x, y, epochs=result.best_epoch())
    assert refit.scores.loss.mean() == pytest.approx(mean.min()) and mean.min() < mean[-1]
    with pytest.raises(ValueError, match="curves=True"):
        refit.best_epoch()


def test_the_mean_curve_ends_where_the_first_fold_stopped(table):
    options = {"epochs": 99, "curves": True, "callbacks": [mlp.EarlyStopping(patience=2)]}
    result = run_cross_validation(make_regressor(mlp.Adam(0.2)), *table[:2], **options)
    lengths = [len(history.epoch) for history in result.histories]

    assert len(result.mean_curve()) == min(lengths) < max(lengths) == len(result.curves())


def test_progress_bar_covers_all_folds_and_log_lines_name_their_fold(table, capsys):
    make_regressor().fit(*table[:2], **QUIET)
    capsys.readouterr()
    run_cross_validation(
        make_regressor(mlp.SGD(0)), *table[:2], epochs=9, callbacks=[mlp.EarlyStopping()], verbose=1
    )
    bar = capsys.readouterr().err
    assert bar.count("\n") == 1 and "27/27" in bar

    run_cross_validation(make_regressor(), *table[:2], epochs=1, verbose=2)
    lines = sorted(line[:18] for line in capsys.readouterr().out.splitlines())
    assert lines == [f"Fold {fold} - Epoch 1/1" for fold in (1, 2, 3)]


SHARED_MODULE = make_torch_module()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trainer": make_custom_trainer()}, "Pass a function"),
        (
            {"trainer": make_regressor(layers=[mlp.Dense(2, trainable=False), mlp.Dense(1)])},
            "frozen",
        ),
        ({"trainer": lambda: mlp.Trainer(SHARED_MODULE, "mse")}, "would leak"),
        ({"trainer": make_torch_module}, "must return mlp.Trainer"),
        ({"trainer": SHARED_MODULE}, "needs an mlp.Trainer"),
        ({"folds": 1}, "folds must be"),
        ({"folds": 121}, "121 folds from 120 rows"),
        ({"folds": []}, "no pair"),
        ({"folds": [0, 1] * 60}, "two lists of row indices"),
        ({"folds": [([0, 1], [120])]}, "from 0 to 119"),
        ({"folds": [([0, 119], [-1])]}, "from 0 to 119"),
        ({"folds": [([0, 1], [1, 2])]}, "trains on some of its test rows"),
        ({"folds": [([0, 1], [2, 3])], "groups": [0, 1] * 60}, "one group among both"),
        ({"groups": [0, 1] * 60}, "3 folds from 120 rows in 2 group"),
        ({"groups": [0, 1]}, "each of 120 rows"),
        ({"groups": [0, np.nan] * 60}, "missing values"),
        ({"groups": ["a", None] * 60}, "missing values"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"callbacks": [mlp.ModelCheckpoint("best.safetensors")]}, "Put {fold}"),
        ({"callbacks": [mlp.CSVLogger("log.csv")]}, "Put {fold}"),
        ({"callbacks": [mlp.EarlyStopping()], "validation_split": 0}, "without validation"),
        ({"trainer": make_regressor(mlp.SGD(1e6))}, "diverged in epoch 1"),
        ({"y": [np.nan] * 120}, "y is NaN"),
    ],
)
def test_leaking_or_invalid_arguments_are_rejected(options, message, table):
    with pytest.raises((TypeError, ValueError), match=message):
        run_cross_validation(
            **{"trainer": make_regressor(), "x": table[0], "y": table[1]} | options
        )


def assert_backend_matches_local_run(table, **backend):
    class RecordProcessId(mlp.Callback):  # Local, so that it is pickled by value.
        def on_train_begin(self, logs):
            self.process_id = os.getpid()

    options = {
        "callbacks": [RecordProcessId(), *make_monitor_callbacks()],
        "curves": True,
        "sample_weight": table[2] + 1,
    }
    local_result = run_cross_validation(make_stateful_regressor(), *table[:2], **options)
    with joblib.parallel_config(**backend):
        remote_result = run_cross_validation(
            make_stateful_regressor(), *table[:2], **options | {"verbose": 1}
        )

    assert {callbacks[0].process_id for callbacks in local_result.callbacks} == {os.getpid()}
    assert os.getpid() not in {callbacks[0].process_id for callbacks in remote_result.callbacks}
    assert remote_result.scores.equals(local_result.scores) and remote_result.curves().equals(
        local_result.curves()
    )
    for result in (local_result, remote_result):
        result.trainers[0].fit(*table[:2], **QUIET)
    assert have_same_weights(local_result.trainers[0], remote_result.trainers[0])


def test_folds_run_in_joblib_processes_on_read_only_memmaps(table):
    assert_backend_matches_local_run(table, backend="loky", n_jobs=2, max_nbytes=1)


def test_error_cancels_other_folds_on_the_joblib_threading_backend(table):
    def fail_once(trainer, epoch, logs):
        if epoch == 3 and next(call_counter) == 1:
            raise KeyError("from callback")

    call_counter, ended = itertools.count(), []
    callbacks = [HookCallback(epoch_end=fail_once, train_end=lambda *_: ended.append(True))]
    with (
        joblib.parallel_config(backend="threading", n_jobs=2),
        pytest.raises(KeyError, match="from callback"),
    ):
        run_cross_validation(make_regressor(), *table[:2], 2, epochs=10**6, callbacks=callbacks)

    assert len(ended) == 2


def test_folds_run_on_a_dask_cluster(table):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster),
    ):
        assert_backend_matches_local_run(table, backend="dask")


@pytest.mark.parametrize("groups", [None, np.arange(120) // 5])
def test_validation_split_is_chronological_if_the_fold_is(groups):
    target_ranges = set()

    def record_targets(target, prediction):
        target_ranges.add((int(target.min()), int(target.max()), len(target)))
        return 0

    folds = [(np.arange(stop), np.arange(stop, stop + 20)) for stop in (50, 100)]
    trainer = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), "mse", metrics=[record_targets], seed=0)
    options = {"callbacks": [mlp.EarlyStopping()], "groups": groups, "verbose": 0}
    mlp.cross_validate(trainer, np.zeros(120), np.arange(120), folds, **options)
    assert {(40, 49, 10), (80, 99, 20)} <= target_ranges
