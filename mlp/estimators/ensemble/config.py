"""Hyperparameter selection: ensemble members, epochs, fold count and device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mlp.engines.devices import resolve_device
from mlp.estimators.ensemble.members import DEFAULT_MEMBERS, MemberConfig
from mlp.estimators.preprocessing.feature_crosses import MAX_ONE_HOT_CATEGORIES
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, select_frequent_categories
from mlp.network import MAX_PARAMETERS
from mlp.utils.exceptions import Option, OptionError

TIME_SERIES_FOLD_COUNT = 3
MIN_TRAIN_FRACTION = 0.4  # For time series, the initial fraction of rows that is never held out.
_TIME_SERIES_REFIT_COUNT = 2  # Final fits per member on all rows.
_FOLD_COUNT = 5
# Large tables use fewer and smaller holdout folds.
_LARGE_ROW_COUNT = 150_000
_HUGE_ROW_COUNT = 1_000_000

_MAX_TOTAL_BINS = 4096  # Over all columns: very wide tables get coarse bins, or none.
# Applied separately to bins and to one-hot inputs.
_MAX_INPUT_ELEMENTS = 100_000_000
_MIN_INPUT_LIMIT = 250
# One-hot limits for a high-cardinality column: categories, and rows per category.
_MAX_FREQUENT_CATEGORIES, _MIN_CATEGORY_ROWS = 64, 15
# Higher limits for time series, where a series needs a one-hot input to be modelled separately.
_MAX_SERIES, _MIN_SERIES_ROWS = 256, 10

_MIN_EPOCHS = 12
_MIN_TRIAL_ROWS = 5000  # Smaller tables train all members fully, and lose accuracy otherwise.
# Relative error reduction in a trial with three times the epochs.
_MIN_GAIN_FOR_3X_EPOCHS = 0.01
_MIN_GAIN_FOR_6X_EPOCHS = 0.06
_WORK_BUDGET = 3e11  # Rows * weights * epochs per fit: about 15 s on one core.
_TRAINING_BUDGET_FRACTION = 0.7  # On the largest tables, computing the inputs takes the rest.

_MAX_CHECKPOINTS = 16
_MAX_CHECKPOINT_WEIGHTS = 100_000_000  # In all checkpoints of all networks: 400 MB.
# In `_WORK_BUDGET` units: a few seconds on one core, which amortize GPU initialization.
_MIN_GPU_WORK = 5e10


class HyperparameterOverrides(NamedTuple):
    """User-specified hyperparameters. None means automatic selection."""

    hidden: tuple[int, ...] | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    ensemble_size: int | None = None


@dataclass
class EnsembleConfig:
    members: list[MemberConfig]
    parameter_counts: list[int]  # By member.
    one_hot_categories: np.ndarray  # The (column, code) of each.
    n_rows: int
    used_fold_count: int  # The number of folds that are trained.
    refit_count: int
    needs_trial: bool  # Whether a trial on one fold selects the final members and epochs.

    @property
    def fold_count(self) -> int:
        """The k of the k-fold split: at least 5, and 10 if a large table trains fewer than 5."""
        uses_ten_folds = self.used_fold_count < _FOLD_COUNT and self.n_rows >= 50_000
        return 10 if uses_ten_folds else max(self.used_fold_count, _FOLD_COUNT)

    @property
    def batch_size(self) -> int:
        return int(np.clip(2 ** round(math.log2(1.5 * math.sqrt(self.n_rows))), 16, 1024))

    @property
    def n_parameters(self) -> int:
        return self.used_fold_count * sum(self.parameter_counts)

    @property
    def n_checkpoints(self) -> int:
        return int(np.clip(_MAX_CHECKPOINT_WEIGHTS // (self.n_parameters + 1), 2, _MAX_CHECKPOINTS))

    @property
    def benefits_from_gpu(self) -> bool:
        return self.total_work >= _MIN_GPU_WORK

    @property
    def total_work(self) -> float:
        if self.needs_trial:  # A trial trains about four times, and each fold twice.
            return (4 + 2 * self.used_fold_count) * self.estimate_work(0)
        return self.used_fold_count * sum(map(self.estimate_work, range(len(self.members))))

    def estimate_work(self, member_index: int) -> float:
        """Return the cost of training one member once, in `_WORK_BUDGET` units."""
        return self.n_rows * self.parameter_counts[member_index] * self.members[member_index].epochs

    def select_members_by_trial(
        self, evaluate_members: Callable[[list[MemberConfig]], list[float]]
    ) -> list[MemberConfig]:
        """Select members and epochs from the holdout errors that `evaluate_members` returns."""
        errors = evaluate_members(self.members)
        best, next_best = np.argsort(errors, kind="stable")[:2]
        first, second = self.members[best], self.members[next_best]
        gain = 1 - evaluate_members([first.multiply_epochs(3)])[0] / (min(errors) or 1)
        if gain <= _MIN_GAIN_FOR_3X_EPOCHS:
            return [first, second]
        if 6 * self.used_fold_count * self.estimate_work(best) > _WORK_BUDGET:
            return [first.multiply_epochs(3)]
        if gain > _MIN_GAIN_FOR_6X_EPOCHS:  # Low noise: longer training gains more than averaging.
            return [first.multiply_epochs(6)]
        return [first.multiply_epochs(3), second]


def choose_ensemble_config(
    table: EncodedTable, units: int, is_time_series: bool, overrides: HyperparameterOverrides
) -> EnsembleConfig:
    is_auto = overrides.epochs is None and overrides.ensemble_size is None
    config = _build_config(
        table, units, is_time_series, overrides, is_auto and table.n_rows >= _MIN_TRIAL_ROWS
    )
    return (
        _skip_trial(config) if config.needs_trial and config.total_work > _WORK_BUDGET else config
    )


def _build_config(
    table: EncodedTable,
    units: int,
    is_time_series: bool,
    overrides: HyperparameterOverrides,
    needs_trial: bool,
) -> EnsembleConfig:
    n_rows = table.n_rows
    max_inputs = max(_MIN_INPUT_LIMIT, _MAX_INPUT_ELEMENTS // n_rows)
    one_hot_categories = _select_one_hot_categories(
        table.category_codes, max_inputs, is_time_series
    )
    distinct_intervals = np.array(
        [len(np.unique(column)) - 1 for column in table.sample(2000).numeric_features.T]
    )
    bins = _compute_column_limit(distinct_intervals, min(_MAX_TOTAL_BINS, max_inputs))
    members = [
        _configure_member(member, n_rows, bins, overrides, needs_trial)
        for member in DEFAULT_MEMBERS
    ]
    fold_count = _FOLD_COUNT if n_rows < _LARGE_ROW_COUNT else 3 if n_rows < _HUGE_ROW_COUNT else 2
    refit_count = _TIME_SERIES_REFIT_COUNT
    if (size := overrides.ensemble_size) is not None:
        # Use the most members that divide `ensemble_size` and get at least four folds each.
        counts = range(2, len(members) + 1)
        n_members = max((k for k in counts if size % k == 0 and size >= 4 * k), default=1)
        members = members[:n_members]
        fold_count = refit_count = size // n_members
    widths = [
        len(distinct_intervals)
        + distinct_intervals.clip(max=m.encoding_config.bins).sum()
        + len(one_hot_categories)
        for m in members
    ]
    parameter_counts = [
        _count_weights(w, *m.hidden, units) for w, m in zip(widths, members, strict=True)
    ]
    config = EnsembleConfig(
        members, parameter_counts, one_hot_categories, n_rows, fold_count, refit_count, needs_trial
    )
    if config.n_parameters > MAX_PARAMETERS:
        raise OptionError(
            f"The ensemble would have {config.n_parameters:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}. Make ",
            Option("hidden"),
            " narrower, or ",
            Option("ensemble_size"),
            " smaller.",
        )
    return config


def resolve_trainer_options(device: Any, engine: str, *, benefits_from_gpu: bool) -> dict[str, Any]:
    """Return `device` and `engine` for the trainers. "auto" is the CPU for small workloads."""
    if (
        device == "auto"
        and engine != "cuda_graph"
        and (engine == "compiled" or not benefits_from_gpu)
    ):
        device = "cpu"
    return {"device": str(resolve_device(device)), "engine": engine}


def _skip_trial(config: EnsembleConfig) -> EnsembleConfig:
    """Spend the budget on one member and few folds, for tables where a trial would exceed it."""
    fold_count, member = 2 if config.n_rows >= _LARGE_ROW_COUNT else 3, config.members[0]
    epoch_factor = float(
        np.clip(
            _TRAINING_BUDGET_FRACTION * _WORK_BUDGET / (fold_count * config.estimate_work(0)), 1, 3
        )
    )
    members = [replace(member, epochs=round(epoch_factor * member.epochs))]
    return replace(
        config,
        members=members,
        parameter_counts=config.parameter_counts[:1],
        used_fold_count=fold_count,
        needs_trial=False,
    )


def _select_one_hot_categories(
    codes: np.ndarray, max_inputs: int, is_time_series: bool
) -> np.ndarray:
    """Return the (column, code) of each one-hot category. The others are only target encoded."""
    max_per_column = _compute_column_limit(codes.max(axis=0) + 1, max_inputs)

    def get_limit(counts: np.ndarray) -> int:
        if len(counts) <= min(max_per_column, MAX_ONE_HOT_CATEGORIES):
            return len(counts)
        max_count, min_rows = (
            (_MAX_SERIES, _MIN_SERIES_ROWS)
            if is_time_series
            else (_MAX_FREQUENT_CATEGORIES, _MIN_CATEGORY_ROWS)
        )
        return min(max_per_column, max_count, int((counts >= min_rows).sum()))

    return select_frequent_categories(codes, get_limit)


def _compute_column_limit(requested: np.ndarray, total: int) -> int:
    """Return the largest per-column cap on `requested` inputs whose sum is at most `total`."""
    limits = np.arange(_MAX_SERIES + 1)
    return int(limits[np.minimum.outer(limits, requested).sum(axis=1) <= total][-1])


def _configure_member(
    member: MemberConfig, n_rows: int, bins: int, overrides: HyperparameterOverrides, is_trial: bool
) -> MemberConfig:
    if is_trial:
        epochs = max(2, round(member.epochs / 4 * (4000 / n_rows) ** 0.3))
    else:
        epochs = max(_MIN_EPOCHS, int(member.epochs * (4000 / max(n_rows, 100)) ** 0.25))
    return replace(
        member,
        encoding_config=member.encoding_config._replace(
            bins=min(bins, member.encoding_config.bins)
        ),
        hidden=member.hidden if overrides.hidden is None else overrides.hidden,
        epochs=overrides.epochs or epochs,
        learning_rate=overrides.learning_rate or member.learning_rate,
    )


def _count_weights(*widths: int) -> int:
    return int(sum(a * b for a, b in pairwise(widths)))
