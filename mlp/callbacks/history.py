"""The per-epoch logs of one `fit`, and the resolution of log names."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mlp.metrics import Metric, functions
from mlp.utils.validation import validate_choice

if TYPE_CHECKING:
    import pandas as pd

Logs = dict[str, Any]


class _AliasDict(dict):
    """A dict that also resolves aliases of its keys, such as old Keras's "val_acc" and "lr"."""

    def __missing__(self, name: Any) -> Any:
        for key in self:
            if _canonicalize_log_name(key) == _canonicalize_log_name(str(name)):
                return self[key]
        raise KeyError(name)


class History:
    """The logs of every epoch, which `fit` returns.

    Args:
        params: See below. Only `fit` creates a history.
        metrics: The trainer's metrics, which declare whether higher or lower values are better.

    Attributes:
        history: Each log name's values, such as `history["val_loss"]`.
        epoch: The epochs that ran, numbered from 0.
        params: The fit's `epochs`, its `steps` per epoch, and `verbose`.

    >>> import mlp
    >>> trainer = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), "mse")
    >>> trainer.fit([1, 2], [2, 4], epochs=3, verbose=0)
    History(3 epochs of loss)
    """

    def __init__(
        self, params: dict[str, int] | None = None, metrics: Mapping[str, Metric] | None = None
    ) -> None:
        self.params = params or {}
        self.directions = get_metric_directions(metrics or {})
        self.epoch: list[int] = []
        self.history: dict[str, list[Any]] = _AliasDict()
        # With validation_freq, some names skip epochs.
        self._epochs_by_name: dict[str, list[int]] = {}

    def record(self, epoch: int, logs: Logs) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
            self._epochs_by_name.setdefault(name, []).append(epoch)

    def __getitem__(self, name: str) -> list[Any]:
        return self.history[name]

    def __contains__(self, name: str) -> bool:
        return name in self.history

    def best_epoch(self, monitor: str = "val_loss", mode: str = "auto") -> int:
        """Return the best epoch, numbered from 0 like `epoch`; a tie goes to the earlier one.

        Args:
            monitor: The log entry to compare. Default "val_loss".
            mode: "min", "max" or "auto", the default, which infers it for built-in metrics.
        """
        name = find_monitor(monitor, list(self.history))
        sign, values = resolve_monitor_sign(name, mode, self.directions), self.history[name]
        non_nan_indices = [i for i, value in enumerate(values) if value == value] or [0]
        return self._epochs_by_name[name][max(non_nan_indices, key=lambda i: sign * values[i])]

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row per epoch and a column per log name."""
        import pandas as pd

        columns = {
            name: pd.Series(v, self._epochs_by_name[name]) for name, v in self.history.items()
        }
        return pd.DataFrame(columns, index=pd.Index(self.epoch, name="epoch"))

    def __repr__(self) -> str:
        return f"History({len(self.epoch)} epochs of {', '.join(self.history)})"


def find_monitor(monitor: str, names: list[str], argument_name: str = "monitor") -> str:
    """Return the entry of `names` that equals `monitor` or is an alias of it, as `val_acc` is."""
    for name in sorted(names, key=lambda name: name != monitor):
        if _canonicalize_log_name(name) == _canonicalize_log_name(monitor):
            return name
    if monitor.startswith("val_") and "val_loss" not in names:
        raise ValueError(
            f"Cannot monitor {monitor!r} without validation rows. Pass validation_split or "
            f"validation_data, or monitor one of: {', '.join(names)}."
        )
    return validate_choice(argument_name, monitor, names)


def _canonicalize_log_name(name: str) -> tuple[bool, str]:
    base_name = "learning_rate" if name == "lr" else name.removeprefix("val_")
    return name.startswith("val_"), functions.get_canonical_name(base_name)


def get_metric_directions(metrics: Mapping[str, Metric]) -> dict[str, int | None]:
    return {name: metric.direction for name, metric in metrics.items()}


def resolve_monitor_sign(
    monitor: str, mode: str, directions: Mapping[str, int | None] | None = None
) -> int:
    """Return 1 if higher values are better, and -1 if lower ones are."""
    if validate_choice("mode", mode, ("auto", "min", "max")) != "auto":
        return 1 if mode == "max" else -1
    declared = (directions or {}).get(monitor.removeprefix("val_"))
    if (sign := declared or functions.get_direction(monitor)) is None:
        raise ValueError(
            f"mode='auto' cannot infer whether a higher or a lower {monitor!r} is better. "
            "Pass mode='max' or 'min'."
        )
    return sign
