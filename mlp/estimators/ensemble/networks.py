"""Training of one ensemble network, with weight snapshots at the checkpoints."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from mlp.callbacks import Callback
from mlp.callbacks.history import Logs
from mlp.data.rows import Rows
from mlp.engines.devices import UploadCache
from mlp.engines.interface import Engine
from mlp.engines.parameter_store import Snapshot
from mlp.estimators.ensemble.members import MemberConfig
from mlp.estimators.objective import Objective
from mlp.estimators.preprocessing.numeric_encoding import EncodedTable, InputEncoder
from mlp.network import MLP
from mlp.training.fit_data import FitData
from mlp.training.fit_options import FitOptions
from mlp.training.learner import Learner
from mlp.training.run import Run
from mlp.training.trainer import Trainer, get_learner
from mlp.utils import parallel, random

MAX_UNCHUNKED_ELEMENTS = 50_000_000  # Inputs above 200 MB are computed in chunks.
CHUNK_ELEMENTS = 10_000_000
TRANSFORM_DEVICE_TYPES = ("cuda",)  # These support float64, which feature scaling requires.
_PASSES_PER_CHUNK = 2  # Computing a chunk takes as long as one training pass over it.


class TrainedNetwork(NamedTuple):
    trainer: Trainer
    weights: list[torch.Tensor]  # The flat parameters at each checkpoint.
    outputs: np.ndarray  # For `validation_indices`, shaped (checkpoints, rows, units).

    def restore_checkpoint(self, checkpoint: int) -> Trainer:
        parallel.fill_tensor(get_learner(self.trainer).state.values, self.weights[checkpoint])
        return self.trainer


@dataclass
class NetworkTask:
    """A self-contained training task for one network, which can be sent to another machine.

    It always trains for all epochs. `validation_indices` are only predicted, and do not affect
    training.
    """

    member: MemberConfig
    objective: Objective
    features: InputEncoder
    table: EncodedTable
    y: np.ndarray
    weights: np.ndarray | None
    prior: np.ndarray  # The initial output bias.
    train_indices: np.ndarray
    validation_indices: np.ndarray
    batch_size: int
    n_checkpoints: int
    seed: int
    trainer_options: dict[str, Any]
    uploads: UploadCache

    @property
    def chunk_count(self) -> int:
        element_count = len(self.train_indices) * self.features.width
        return (
            1
            if element_count <= MAX_UNCHUNKED_ELEMENTS
            else math.ceil(element_count / CHUNK_ELEMENTS)
        )

    @property
    def epochs(self) -> int:
        """The number of `Trainer` epochs, each of which covers one chunk of the rows."""
        return self.member.epochs * self.chunk_count

    @cached_property
    def trainer(self) -> Trainer:
        member, objective = self.member, self.objective
        activation = "exponential" if objective.loss == "poisson" else None
        layers = member.create_layers(objective.count_units(self.y), activation, self.table.n_rows)
        network = MLP(self.features.width, layers, seed=self.seed)
        network.set_weights([*network.get_weights()[:-1], self.prior])
        steps_per_epoch = math.ceil(len(self.train_indices) / self.chunk_count / self.batch_size)
        return Trainer(
            network,
            objective.get_network_loss(),
            member.create_optimizer(self.epochs * steps_per_epoch),
            from_logits=True if objective.n_classes else None,
            **self.trainer_options,
        )

    def select_engine(self) -> Engine:
        learner = get_learner(self.trainer)
        learner.set_batch_size(min(self.batch_size, len(self.train_indices)))
        return learner.engine(trains=True)

    def generate_runs(self, *callbacks: Callback) -> Generator[Run, None, TrainedNetwork]:
        trainer, learner = self.trainer, get_learner(self.trainer)
        recorder = _SnapshotRecorder(compute_checkpoint_epochs(self.epochs, self.n_checkpoints))
        for rows, epochs in self._split_epochs():
            yield Run(
                learner,
                self._prepare_data(learner, rows),
                FitOptions(epochs.stop, self.batch_size, initial_epoch=epochs.start),
                [recorder, *callbacks],
                trainer,
            )
        inputs, weights, outputs = self._transform(learner, self.validation_indices), [], []
        for snapshot in recorder.snapshots:  # The last one is of the final weights.
            learner.state.restore(snapshot)
            weights.append(snapshot.values)
            outputs.append(learner.predict(inputs))
        return TrainedNetwork(trainer, weights, np.array(outputs))

    def _split_epochs(self) -> Iterator[tuple[np.ndarray, range]]:
        """Yield the row indices and the epoch range of each run."""
        if self.chunk_count == 1:
            yield self.train_indices, range(self.epochs)
            return
        rng, epoch = random.create_generator(self.seed, random.RandomStream.SPLIT), 0
        for completed_passes in range(0, self.member.epochs, _PASSES_PER_CHUNK):
            passes = min(_PASSES_PER_CHUNK, self.member.epochs - completed_passes)
            for chunk in np.array_split(rng.permutation(self.train_indices), self.chunk_count):
                yield np.sort(chunk), range(epoch, epoch + passes)
                epoch += passes

    def _prepare_data(self, learner: Learner, indices: np.ndarray) -> FitData:
        x, y = self._transform(learner, indices), self.y[indices].astype(np.float32, order="C")
        weights = None if self.weights is None else self.weights[indices].astype(np.float32)
        uploads = {learner.state.device: x} if isinstance(x, torch.Tensor) else {}
        rows = Rows(x, np.arange(len(x)), y, weights, uploads)
        return FitData(rows, None, learner.schema, learner.check_targets(rows))

    def _transform(self, learner: Learner, indices: np.ndarray) -> Any:
        """Return the network's inputs. On a GPU they are computed there, from the shared table."""
        device = learner.state.device
        if device.type not in TRANSFORM_DEVICE_TYPES:
            return self.features.transform(self.table, indices)
        numeric_features, category_codes, _, engineered_features = self.table
        tensors = [
            self.uploads.upload(values, device)
            for values in (numeric_features, category_codes, engineered_features)
        ]
        # Texts are unused.
        table: Any = EncodedTable._make([*tensors[:2], tensors[0][:, :0], tensors[2]])
        return self.features.transform(table, torch.tensor(indices, device=device))


def compute_checkpoint_epochs(epochs: int, count: int) -> list[int]:
    """Return the 1-based epochs of `count` checkpoints. They are denser early, and may repeat."""
    return [math.ceil(epochs * (index / count) ** 1.5) for index in range(1, count + 1)]


class _SnapshotRecorder(Callback):
    """Records the weights after each of the 1-based `epochs`."""

    def __init__(self, epochs: list[int]) -> None:
        self._epochs = epochs
        self.snapshots: list[Snapshot] = []

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if count := self._epochs.count(epoch + 1):
            self.snapshots += [self._fit.snapshot()] * count
