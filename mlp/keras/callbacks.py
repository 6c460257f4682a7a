"""Keras's callbacks. They are the classes that `mlp` exports."""

from mlp.callbacks import *  # noqa: F403
from mlp.callbacks import __all__ as __all__
from mlp.keras.unsupported import make_unsupported_getattr

__getattr__ = make_unsupported_getattr(
    __name__,
    {
        "BackupAndRestore": "Use ModelCheckpoint, and resume with load_model.",
        "ProgbarLogger RemoteMonitor": "Use fit's verbose, or a subclass of Callback.",
    },
)
