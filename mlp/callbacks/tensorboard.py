"""Logging for TensorBoard, which needs the extra `tensorboard`."""

import os
from pathlib import Path
from typing import Any, Self

from mlp.callbacks.base import Callback
from mlp.callbacks.history import Logs
from mlp.callbacks.templates import require_fold_field
from mlp.utils.atomic_write import PathLike, check_writable
from mlp.utils.validation import validate_boolean, validate_integer


class TensorBoard(Callback):
    """Write the logs under Keras's names, such as "epoch_loss", in "train" and "validation".

    Args:
        log_dir: The directory for `tensorboard --logdir`. Default "logs".
        histogram_freq: The number of epochs between histograms of the weights. Default 0, never.
        write_graph: Write the model's layers, as text. Default True.
        write_images: With the histograms, write the weights as images too. Default False.
        update_freq: "epoch" (the default), or "batch" or a number of batches, to log those too.
        profile_batch: Only 0: there is no profiler.

    >>> callbacks = [TensorBoard("logs", histogram_freq=1)]
    """

    def __init__(
        self,
        log_dir: PathLike = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        *,
        update_freq: int | str = "epoch",
        profile_batch: int = 0,
    ) -> None:
        if profile_batch:
            raise ValueError(
                f"profile_batch={profile_batch!r} is not supported: there is no profiler. "
                "Pass profile_batch=0 and use torch.profiler."
            )
        self.log_dir = os.fspath(log_dir)
        self.histogram_freq = validate_integer("histogram_freq", histogram_freq)
        self._uses_live_model = bool(self.histogram_freq)
        self.write_graph = validate_boolean("write_graph", write_graph)
        self.write_images = validate_boolean("write_images", write_images)
        self.update_freq = update_freq
        intervals: dict[Any, int] = {"epoch": 0, "batch": 1}
        self._batch_interval = (
            intervals[update_freq]
            if update_freq in intervals
            else validate_integer("update_freq", update_freq, 1)
        )

    def check_setup(self, log_names: list[str], callbacks: list[Callback]) -> None:
        _import_writer_class()
        check_writable(Path(self.log_dir, "train", "events"))

    def get_hook(self, name: str) -> Any:
        return (
            None
            if name == "on_train_batch_end" and not self._batch_interval
            else super().get_hook(name)
        )

    def copy_for_fold(self, fold: int) -> Self:
        require_fold_field(self.log_dir)
        clone = super().copy_for_fold(fold)
        clone.log_dir = self.log_dir.format(fold=fold)
        return clone

    def on_train_begin(self, logs: Logs) -> None:
        self._writers: dict[str, Any] = {}
        if self.write_graph:
            self._get_writer("train").add_text("model", f"```\n{self._fit.module}\n```")

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if (step := self.model.optimizer.iterations) % self._batch_interval == 0:
            for name, value in logs.items():
                self._get_writer("train").add_scalar(f"batch_{name}", value, step)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        for name, value in {"learning_rate": self.model.optimizer.learning_rate, **logs}.items():
            writer = self._get_writer("validation" if name.startswith("val_") else "train")
            writer.add_scalar(f"epoch_{name.removeprefix('val_')}", float(value), epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for name, weight in self._fit.module.named_parameters():
                values = weight.detach().cpu()
                self._get_writer("train").add_histogram(name, values, epoch)
                if self.write_images:
                    normalized = (values - values.min()) / (values.max() - values.min() + 1e-12)
                    image = normalized.reshape(-1, values.shape[-1])
                    self._get_writer("train").add_image(name, image, epoch, dataformats="HW")

    def on_train_end(self, logs: Logs) -> None:
        for writer in vars(self).pop("_writers", {}).values():
            writer.close()

    def _get_writer(self, subdirectory: str) -> Any:
        if subdirectory not in self._writers:
            self._writers[subdirectory] = _import_writer_class()(
                os.path.join(self.log_dir, subdirectory)
            )
        return self._writers[subdirectory]


def _import_writer_class() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise ImportError("TensorBoard needs a package: pip install tensorboard") from error
    return SummaryWriter
