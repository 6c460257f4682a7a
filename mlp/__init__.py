"""The Keras workflow for dense networks on tables, in PyTorch.

Each name is imported when it is first used, so `mlp --help` needs no torch, and a trainer needs
no pandas, scikit-learn or matplotlib.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from mlp import callbacks as callbacks
    from mlp import constraints as constraints
    from mlp import initializers as initializers
    from mlp import keras as keras
    from mlp import layers as layers
    from mlp import losses as losses
    from mlp import metrics as metrics
    from mlp import optimizers as optimizers
    from mlp import plots as plots
    from mlp import regularizers as regularizers
    from mlp.callbacks import Callback as Callback
    from mlp.callbacks import CSVLogger as CSVLogger
    from mlp.callbacks import EarlyStopping as EarlyStopping
    from mlp.callbacks import History as History
    from mlp.callbacks import LambdaCallback as LambdaCallback
    from mlp.callbacks import LearningRateScheduler as LearningRateScheduler
    from mlp.callbacks import ModelCheckpoint as ModelCheckpoint
    from mlp.callbacks import ReduceLROnPlateau as ReduceLROnPlateau
    from mlp.callbacks import TensorBoard as TensorBoard
    from mlp.data.splits import keras_split_rows as keras_split_rows
    from mlp.data.splits import split_rows as split_rows
    from mlp.estimators.estimators import MLPClassifier as MLPClassifier
    from mlp.estimators.estimators import MLPRegressor as MLPRegressor
    from mlp.estimators.validation import EstimatorValidation as EstimatorValidation
    from mlp.layers import ELU as ELU
    from mlp.layers import Activation as Activation
    from mlp.layers import AlphaDropout as AlphaDropout
    from mlp.layers import BatchNormalization as BatchNormalization
    from mlp.layers import Dense as Dense
    from mlp.layers import Dropout as Dropout
    from mlp.layers import Flatten as Flatten
    from mlp.layers import LayerNormalization as LayerNormalization
    from mlp.layers import LeakyReLU as LeakyReLU
    from mlp.layers import Normalization as Normalization
    from mlp.layers import ReLU as ReLU
    from mlp.layers import Rescaling as Rescaling
    from mlp.layers import Scale as Scale
    from mlp.layers import Softmax as Softmax
    from mlp.losses import Huber as Huber
    from mlp.model_selection.cross_validation import cross_validate as cross_validate
    from mlp.model_selection.results import CrossValidation as CrossValidation
    from mlp.network import MLP as MLP
    from mlp.optimizers import SGD as SGD
    from mlp.optimizers import Adadelta as Adadelta
    from mlp.optimizers import Adagrad as Adagrad
    from mlp.optimizers import Adam as Adam
    from mlp.optimizers import Adamax as Adamax
    from mlp.optimizers import AdamW as AdamW
    from mlp.optimizers import Nadam as Nadam
    from mlp.optimizers import RMSprop as RMSprop
    from mlp.regularizers import L1L2 as L1L2
    from mlp.serialization.model_file import load as load
    from mlp.serialization.onnx import export_onnx as export_onnx
    from mlp.tables.io.reading import read_table as read_table
    from mlp.tables.io.writing import write_table as write_table
    from mlp.training.trainer import Trainer as Trainer
    from mlp.utils.exceptions import DataWarning as DataWarning
    from mlp.utils.exceptions import DivergenceError as DivergenceError
    from mlp.utils.exceptions import SpeedWarning as SpeedWarning

_EXPORTS = {
    "callbacks": (
        "Callback CSVLogger EarlyStopping History LambdaCallback "
        "LearningRateScheduler ModelCheckpoint ReduceLROnPlateau TensorBoard"
    ),
    "utils.exceptions": "DataWarning DivergenceError SpeedWarning",
    "data.splits": "keras_split_rows split_rows",
    "model_selection.results": "CrossValidation",
    "model_selection.cross_validation": "cross_validate",
    "estimators.estimators": "MLPClassifier MLPRegressor",
    "serialization.onnx": "export_onnx",
    "estimators.validation": "EstimatorValidation",
    "layers": (
        "Activation AlphaDropout BatchNormalization Dense Dropout ELU Flatten "
        "LayerNormalization LeakyReLU Normalization ReLU Rescaling Scale Softmax"
    ),
    "serialization.model_file": "load",
    "losses": "Huber",
    "network": "MLP",
    "optimizers": "Adadelta Adagrad Adam Adamax AdamW Nadam RMSprop SGD",
    "regularizers": "L1L2",
    "tables.io.reading": "read_table",
    "tables.io.writing": "write_table",
    "training.trainer": "Trainer",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_SUBMODULES = (
    *("callbacks", "constraints", "initializers", "keras", "layers"),
    *("losses", "metrics", "optimizers", "plots", "regularizers"),
)

if not TYPE_CHECKING:  # Type checkers would take any misspelt name for an export.
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"mlp.{name}")
        if name in ("Sequential", "Model", "Input", "models"):
            raise AttributeError(
                f"Keras's {name} is mlp.keras.{name}: write `from mlp import keras`."
            )
        if name not in _HOMES:
            raise AttributeError(f"module 'mlp' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"mlp.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted([*_HOMES, *_SUBMODULES, "__version__"])
