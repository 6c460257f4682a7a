"""The operations on a fit for built-in callbacks: snapshot, restore, save and score weights."""

import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from mlp.engines.parameter_store import Snapshot
from mlp.serialization.container import Metadata, Tensors, select_by_prefix
from mlp.training import provenance, saving
from mlp.training.fit_data import FitData
from mlp.training.learner import Learner
from mlp.utils.atomic_write import PathLike

_FINGERPRINT_ROW_COUNT = 256


class CallbackContext:
    """The implementation of `callbacks.base.FitContext` for one fit."""

    def __init__(self, learner: Learner, data: FitData, checkpoint_ids: list[str]) -> None:
        # While the executor is ahead, this gives the state of the epoch that the callbacks see.
        self.get_epoch_snapshot: Callable[[], Snapshot] | None = None
        self._learner, self._data, self.checkpoint_ids = learner, data, checkpoint_ids
        self.module, self.metrics = learner.model, learner.metrics
        self._cached_setup: tuple[Any, Metadata] = None, {}

    def snapshot(self, *, optimizer: bool = False) -> Snapshot:
        """Copy the state after the current epoch, including the optimizer's if `optimizer`."""
        if self.get_epoch_snapshot:
            return self.get_epoch_snapshot().copy(optimizer=optimizer)
        self._learner.state.refresh()  # Another callback may have just replaced a weight.
        return self._learner.state.snapshot(optimizer=optimizer)

    def can_restore(self, snapshot: Snapshot) -> bool:
        return self._learner.state.fits(snapshot)

    def restore(self, snapshot: Snapshot) -> bool:
        """Restore `snapshot` unless the model's layers have changed. Return whether it was."""
        self._learner.state.refresh()
        if is_compatible := self.can_restore(snapshot):
            self._learner.state.restore(snapshot)
        return is_compatible

    def check_can_save(self, path: PathLike, *, weights_only: bool) -> None:
        saving.check_can_save(self._learner, path)

    def create_writer(
        self, *, weights_only: bool, best: Metadata | None
    ) -> Callable[[PathLike], None]:
        """Return a function that writes a snapshot of the model's current state to a path."""
        snapshot, state = self.snapshot(optimizer=not weights_only), self._learner.state
        if self._cached_setup[0] is not state.values:  # An epoch may take less time than this.
            self._cached_setup = state.values, saving.serialize_setup(self._learner)
        setup = (
            self._cached_setup[1] if best is None else self._cached_setup[1] | {"checkpoint": best}
        )
        return saving.CheckpointSnapshot(self._learner, setup, snapshot).write

    def create_checkpoint_id(self) -> str:
        self.checkpoint_ids.append(provenance.create_checkpoint_id())
        return self.checkpoint_ids[-1]

    @cached_property
    def data_fingerprint(self) -> int:
        """A checksum of the rows and the loss. Scores are comparable only if it is equal."""
        checksum = zlib.crc32(self._learner.loss.name.encode())
        for rows in filter(None, [self._data.train, self._data.validation]):
            sample_indices = rows.index[:: 1 + len(rows) // _FINGERPRINT_ROW_COUNT]
            for array in (
                rows.x[sample_indices],
                rows.y,
                () if rows.weights is None else rows.weights,
            ):
                checksum = zlib.crc32(np.ascontiguousarray(array, np.float32).data, checksum)
        return checksum

    def load_previous_best(self, path: PathLike, monitor: str) -> tuple[str, float] | None:
        """Return the checkpoint ID and score of `path`, if it is in this model's provenance."""
        try:
            document, tensors = saving.read(path) if self.checkpoint_ids else ({}, {})
            record = document.get("checkpoint") or {}
            checkpoint_id = (
                record.get("mark")
                or (document.get("marks", [provenance.LEGACY_CHECKPOINT_ID]) or [""])[-1]
            )
            if checkpoint_id not in self.checkpoint_ids:
                return None
            is_same_monitor = record.get("monitor") == monitor
            if is_same_monitor and record["scored_on"] == self.data_fingerprint:
                return checkpoint_id, float(record["score"])
            score = self._score_weights(select_by_prefix("weights/", tensors), monitor)
            if score is None and is_same_monitor:  # A custom callback computes it.
                score = float(record["score"])
        except (OSError, ValueError, TypeError, LookupError, AttributeError):
            return None  # The file is missing or belongs to another model.
        return None if score is None else (checkpoint_id, score)

    def _score_weights(self, weights: Tensors, monitor: str) -> float | None:
        """Return the value of `monitor` for `weights` on this fit's rows, or None if unknown."""
        rows = self._data.validation if monitor.startswith("val_") else self._data.train
        state = self._learner.state
        state.refresh()
        current_snapshot = state.snapshot(optimizer=False)
        try:
            state.load(weights, {}, current_snapshot.steps)
            return (
                self._learner.create_logs_scorer(rows)().get(monitor.removeprefix("val_"))
                if rows
                else None
            )
        finally:
            state.restore(current_snapshot)
