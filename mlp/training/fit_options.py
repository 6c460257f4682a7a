"""The arguments of `fit` that configure the training loop."""

from dataclasses import dataclass
from typing import Any

from mlp.callbacks.progress import parse_verbosity
from mlp.utils.validation import validate_boolean, validate_integer


@dataclass
class FitOptions:
    """Validated options, with the names and meanings that `Trainer.fit` documents."""

    epochs: int = 1
    batch_size: int = 32
    shuffle: bool = True
    initial_epoch: int = 0
    validation_freq: int = 1
    verbose: Any = 0
    validation_batch_size: int | None = None

    def __post_init__(self) -> None:
        self.epochs = validate_integer("epochs", self.epochs)
        self.batch_size = validate_integer(
            "batch_size", 32 if self.batch_size is None else self.batch_size, 1
        )
        self.shuffle = validate_boolean("shuffle", self.shuffle)
        self.initial_epoch = validate_integer("initial_epoch", self.initial_epoch)
        self.validation_freq = validate_integer("validation_freq", self.validation_freq, 1)
        self.verbose = parse_verbosity(self.verbose)
        if self.validation_batch_size is not None:
            self.validation_batch_size = validate_integer(
                "validation_batch_size", self.validation_batch_size, 1
            )
