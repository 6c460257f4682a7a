"""The results of `cross_validate`."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mlp.callbacks.base import Callback
from mlp.callbacks.history import History, find_monitor, resolve_monitor_sign
from mlp.training.trainer import Trainer
from mlp.utils.validation import validate_float, validate_integer

if TYPE_CHECKING:
    import pandas as pd


class FoldResult(NamedTuple):
    trainer: Trainer
    callbacks: list[Callback]
    history: History
    curve: History | None
    scores: dict[str, float]
    rows: np.ndarray
    outputs: np.ndarray


def average_out_of_fold_outputs(
    rows: list[np.ndarray], outputs: list[np.ndarray], n_rows: int
) -> np.ndarray:
    """Return the out-of-fold outputs, (n_rows, units), averaged over folds; NaN if untested."""
    total = np.zeros((n_rows, outputs[0].shape[1]))
    np.add.at(total, np.concatenate(rows), np.concatenate(outputs))
    counts = np.bincount(np.concatenate(rows), minlength=n_rows)[:, None]
    return total / np.where(counts, counts, np.nan)


def tabulate_fold_scores(scores: list[dict[str, float]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(scores, pd.RangeIndex(1, len(scores) + 1, name="fold"))


class CrossValidation:
    """The results of all folds. Folds and, in curves, epochs are numbered from 1.

    Args:
        folds, n_rows: Passed by `cross_validate`, which creates this object.

    Attributes:
        scores: A DataFrame with a row per fold and a column per metric.
        predictions: The out-of-fold predictions, (rows, units). A row in several test sets has
            the mean, and a row in none has NaN.
        trainers, histories, callbacks, scored_rows: A list each, with an entry per fold.

    Example:
        result = cross_validate(trainer, x, y, epochs=100)
        print(result.scores.mean())
    """

    def __init__(self, folds: list[FoldResult], n_rows: int) -> None:
        self._folds = folds
        self.trainers = [fold.trainer for fold in folds]
        self.histories = [fold.history for fold in folds]
        self.callbacks = [fold.callbacks for fold in folds]
        self.scored_rows = [fold.rows for fold in folds]
        outputs = [fold.outputs for fold in folds]
        self.predictions = average_out_of_fold_outputs(self.scored_rows, outputs, n_rows).astype(
            np.float32
        )

    @cached_property
    def scores(self) -> "pd.DataFrame":
        return tabulate_fold_scores([fold.scores for fold in self._folds])

    def curves(self, metric: str = "loss") -> "pd.DataFrame":
        """Return a metric on the test rows, with a row per epoch and a column per fold."""
        import pandas as pd

        fold_curves = [fold.curve for fold in self._folds if fold.curve]
        if not fold_curves:
            raise ValueError("No curves were recorded. Pass curves=True to cross_validate.")
        name = find_monitor(metric.removeprefix("val_"), list(fold_curves[0].history))
        table = pd.DataFrame({fold: pd.Series(c[name]) for fold, c in enumerate(fold_curves, 1)})
        return table.set_axis(table.index + 1).rename_axis(index="epoch", columns="fold")

    def mean_curve(
        self, metric: str = "loss", *, smoothing: float = 0.0, skip: int = 0
    ) -> "pd.Series":
        """Return the mean over folds for each epoch that all folds completed.

        Args:
            metric: The score. Default "loss".
            smoothing: The weight of the previous point in an exponential moving average. Default 0.
            skip: The number of initial epochs to drop; the rest keep their numbers. Default 0.
        """
        min_epoch_count = min(len(history.epoch) for history in self.histories)
        mean = (
            self.curves(metric).iloc[validate_integer("skip", skip) : min_epoch_count].mean(axis=1)
        )
        if mean.empty:
            raise ValueError(
                f"skip={skip} leaves none of the {min_epoch_count} epochs that all folds ran."
            )
        alpha = 1 - validate_float("smoothing", smoothing, exclusive_maximum=1)
        return mean.ewm(alpha=alpha, adjust=False).mean().rename(metric)

    def best_epoch(
        self, metric: str = "loss", *, smoothing: float = 0.0, skip: int = 0, mode: str = "auto"
    ) -> int:
        """Return the best epoch of `mean_curve`, which is the `epochs` to refit with.

        Args:
            metric, smoothing, skip: As for `mean_curve`.
            mode: Whether the score is best at its "min" or "max". By default it is inferred.
        """
        curve = self.mean_curve(metric, smoothing=smoothing, skip=skip)
        return int(
            (resolve_monitor_sign(metric, mode, self.histories[0].directions) * curve).idxmax()
        )

    def __repr__(self) -> str:
        means = ", ".join(f"{name} {value:.4g}" for name, value in self.scores.mean().items())
        return f"CrossValidation({len(self._folds)} folds, mean {means})"
