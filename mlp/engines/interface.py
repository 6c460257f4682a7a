"""What the training loop asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mlp.data.rows import Rows
from mlp.engines.parameter_store import ParameterStore, Snapshot
from mlp.layers import Dropout
from mlp.losses import Loss
from mlp.network import MLP, as_mlp, collect_mlp_layers
from mlp.optimizers import Optimizer
from mlp.regularizers import L1L2
from mlp.utils import random


class EngineUnavailableError(RuntimeError):
    """An engine failed to build or failed its self-check. No parameter has changed."""


def format_cause(error: BaseException) -> str:
    """Return the type of an exception and the first line of its message."""
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0][:200]}"


@dataclass(frozen=True)
class TrainingConfig:
    """A model with its loss and optimizer."""

    state: ParameterStore
    loss: Loss
    optimizer: Optimizer
    from_logits: bool | None
    precision: str
    seed: int

    @property
    def network(self) -> MLP | None:
        """The model, unless it is a user-defined module."""
        return as_mlp(self.state.model)


@dataclass(frozen=True, eq=False)
class RunSpec:
    """One fit, fold or ensemble member. Runs with the same table share its copy on a device.

    Attributes:
        batch_size: At most the number of training rows.
        recorded_units: How many outputs of each training row to record: all, or 0.
        evaluation: Rows to score after an epoch, in batches of at most `evaluation_batch_size`.
    """

    engine: "Engine"
    train: Rows
    batch_size: int
    shuffle: bool
    recorded_units: int
    evaluation: Rows | None = None
    evaluation_batch_size: int | None = None

    @cached_property
    def batch_count(self) -> int:
        return -(-len(self.train) // self.batch_size)

    @cached_property
    def permutations(self) -> random.PermutationGenerator:
        return random.PermutationGenerator(self.engine.config.seed, len(self.train))

    def generate_orders(self, epoch_count: int) -> np.ndarray:
        """Return the row orders of the next epochs, shaped (epoch_count, rows).

        An order depends on the seed and the step count alone, so resuming is exact.
        """
        if not self.shuffle:
            return np.tile(np.arange(len(self.train)), (epoch_count, 1))
        first_step = int(self.engine.state.steps[0])
        return self.permutations.generate(first_step, self.batch_count, epoch_count)


class RowResults(NamedTuple):
    """Each row's unweighted loss and its outputs, and the mean weight penalty.

    The shapes are (rows,), (rows, units) and (). For several epochs, an epoch axis comes first.
    """

    losses: np.ndarray
    outputs: np.ndarray
    penalty: Any


class EpochResults(NamedTuple):
    """Consecutive epochs of one run. The arrays are valid until the executor's next call.

    The results of a single epoch may lack the epoch axis, which saves time on short epochs.

    Attributes:
        train: What each row scored before its update.
        evaluation: Defined for the evaluated epochs. It may be None if there were none.
        max_abs: Each epoch's largest parameter magnitude, or NaN if any value is not finite.
        get_snapshot: Returns views of the state after the epoch of an index. It may be None if
            there is one epoch.
    """

    train: RowResults
    evaluation: RowResults | None
    max_abs: list[float]
    get_snapshot: Callable[[int], Snapshot] | None = None


class Executor(ABC):
    """Trains runs. A call starts from each run's `ParameterStore`, and leaves the result in it."""

    @abstractmethod
    def train_epochs(self, requests: Mapping[RunSpec, np.ndarray]) -> dict[RunSpec, EpochResults]:
        """Train each run for at least one of its requested epochs.

        A request has a boolean per epoch, which says whether that epoch is evaluated. The executor
        returns after fewer epochs if more would take too much time or memory.
        """

    @abstractmethod
    def train_batch(self, run: RunSpec, indices: np.ndarray) -> tuple[RowResults, float]:
        """Take one step. Return results that are defined at `indices`, and `max_abs`."""

    def close(self) -> None:  # noqa: B027
        """Release what must not outlive the runs."""


class Engine(ABC):
    """Trains, scores and predicts for one configuration, as long as its model is unchanged."""

    name: str
    can_train = True  # False if it was made only to predict and to score.
    gains_from_threads = True  # Whether runs in threads take less time than one after another.
    supports_lookahead = False  # Whether its executors may train several epochs in one call.
    batches_runs = False  # Whether runs in one executor take less time than in one each.

    def __init__(self, config: TrainingConfig) -> None:
        self.config, self.state, self.network = config, config.state, config.network
        self.bound_to = self.state.values
        self.layers = collect_mlp_layers(self.state.model)

    @abstractmethod
    def create_executor(self, runs: Sequence[RunSpec]) -> Executor:
        """Prepare to train runs whose engines have this one's type and device."""

    @abstractmethod
    def create_scorer(self, rows: Rows, batch_size: int | None = None) -> Callable[[], RowResults]:
        """Return a function that scores `rows` in inference mode, with the current parameters."""

    @abstractmethod
    def predict(self, x: np.ndarray, batch_size: int | None = None) -> np.ndarray:
        """Return the activated outputs, working on at most `batch_size` rows at a time."""

    def is_fastest_at(self, batch_size: int) -> bool:
        """Whether the cost model prefers this engine to the next one that `"auto"` would take."""
        return True

    @cached_property
    def penalized_weights(self) -> list[tuple[Tensor, L1L2]]:
        """`find_penalized_weights()` of a model without hooks, whose weights are never replaced."""
        return self.find_penalized_weights()

    def find_penalized_weights(self) -> list[tuple[Tensor, L1L2]]:
        """Return the trainable weights that have a regularizer, each with that regularizer."""
        pairs = (pair for layer in self.layers for pair in layer.get_regularized_weights())
        return [(weight, penalty) for weight, penalty in pairs if weight.requires_grad]

    def compute_penalties(self, values: Any) -> Any:
        """Return the float64 weight penalty of each row of `values`, an array or a tensor.

        Shape: (snapshots, flat parameters) -> (snapshots,), or 0 if no weight is penalized.
        """
        total = 0
        for weight, regularizer in self.penalized_weights:
            offset = self.state.offset(weight)
            weights = values[:, offset : offset + weight.numel()]
            total += regularizer.l1 * abs(weights).sum(1, dtype=float)
            total += regularizer.l2 * (weights * weights).sum(1, dtype=float)
        return total

    def generate_dropout_keys(self, step_count: int) -> np.ndarray | None:
        """Return the keys of the next steps, or None if the model has no dropout."""
        if self._dropout_seed is None:
            return None
        return random.compute_dropout_keys(self._dropout_seed, int(self.state.steps[0]), step_count)

    def generate_rates(self, step_count: int) -> np.ndarray:
        """Return the fields of `StepCoefficients` for the next steps, shaped (step_count, 4)."""
        return self.config.optimizer.build_step_table(int(self.state.steps[0]), step_count)

    @cached_property
    def _dropout_seed(self) -> int | None:
        if self.network and any(isinstance(layer, Dropout) for layer in self.network.layers):
            return random.derive_seed(self.config.seed, random.RandomStream.DROPOUT)
        return None
