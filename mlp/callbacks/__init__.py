"""Keras's callbacks. For a custom one, subclass `Callback`."""

from mlp.callbacks.base import Callback
from mlp.callbacks.checkpoint import ModelCheckpoint
from mlp.callbacks.csv_logger import CSVLogger
from mlp.callbacks.extras import LambdaCallback, TerminateOnNaN
from mlp.callbacks.history import History
from mlp.callbacks.rates import LearningRateScheduler, ReduceLROnPlateau
from mlp.callbacks.stopping import EarlyStopping
from mlp.callbacks.tensorboard import TensorBoard

__all__ = [
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "TensorBoard",
    "TerminateOnNaN",
]
