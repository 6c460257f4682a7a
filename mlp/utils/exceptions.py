"""Exception and warning classes, which callers can distinguish by type."""

from collections.abc import Callable
from typing import NamedTuple


class Option(NamedTuple):
    """An option name in an error message, with an optional suggested value."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class OptionError(ValueError):
    """Invalid input. The message contains `Option` parts, which each interface formats itself.

    >>> error = OptionError("Lower ", Option("learning_rate"), ", or leave it unset.")
    >>> str(error)
    'Lower learning_rate, or leave it unset.'
    >>> error.format_message(lambda option: option.name.upper())
    'Lower LEARNING_RATE, or leave it unset.'
    """

    def format_message(self, format_option: Callable[[Option], str]) -> str:
        """Return the message, with each `Option` formatted by `format_option`."""
        return "".join(
            format_option(part) if isinstance(part, Option) else part for part in self.args
        )

    def __str__(self) -> str:
        return self.format_message(str)


def get_message_parts(error: Exception) -> tuple[str | Option, ...]:
    """Return the message of `error` as `OptionError` arguments, so that it can be extended."""
    return error.args if isinstance(error, OptionError) else (str(error),)


class DivergenceError(OptionError, FloatingPointError):
    """Training has diverged: the loss or the weights are non-finite or have exploded.

    >>> import mlp
    >>> trainer = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), "mse", mlp.SGD(1e9))
    >>> try:
    ...     trainer.fit([1, 2], [2, 4], epochs=9, verbose=0)
    ... except DivergenceError:
    ...     trainer.optimizer.learning_rate = 0.01
    """


class DataWarning(UserWarning):
    """A property of the data affects the validity of a result.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", DataWarning)
    """


class ExcludedColumnsWarning(DataWarning):
    """Input columns are excluded from training."""


class OutOfDistributionWarning(DataWarning):
    """Rows to predict are outside the training distribution."""


class SpeedWarning(UserWarning):
    """Execution falls back to a slower device or engine.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", SpeedWarning)
    """
