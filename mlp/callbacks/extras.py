"""`LambdaCallback` and `TerminateOnNaN`."""

from collections.abc import Callable

from mlp.callbacks.base import Callback

Hook = Callable[..., object] | None


class LambdaCallback(Callback):
    """A callback built from functions, each called with the arguments of its hook.

    Args:
        on_epoch_begin, on_epoch_end: Functions of `(epoch, logs)`.
        on_train_begin, on_train_end: Functions of `logs`.
        on_train_batch_begin, on_train_batch_end: Functions of `(batch, logs)`.
        on_batch_begin, on_batch_end: Keras 2's names for the last two.

    >>> callbacks = [LambdaCallback(on_epoch_end=lambda epoch, logs: print(logs["loss"]))]
    """

    _has_user_hooks = True

    def __init__(
        self,
        on_epoch_begin: Hook = None,
        on_epoch_end: Hook = None,
        on_train_begin: Hook = None,
        on_train_end: Hook = None,
        on_train_batch_begin: Hook = None,
        on_train_batch_end: Hook = None,
        on_batch_begin: Hook = None,
        on_batch_end: Hook = None,
    ) -> None:
        arguments = locals().items()
        vars(self).update(
            {name: hook for name, hook in arguments if name.startswith("on_") and hook}
        )


class TerminateOnNaN(Callback):
    """End the fit when the loss is not finite.

    Every fit does that, with a `DivergenceError` that names the cause, so this is a no-op.

    >>> callbacks = [TerminateOnNaN()]
    """
