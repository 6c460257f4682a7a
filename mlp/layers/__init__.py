"""The layers of an `MLP`, with Keras's argument names, formulas and weight layout.

Every layer maps (rows, inputs) to (rows, outputs), and accepts the keyword arguments of `Layer`.
"""

from mlp.layers.activation import ELU, Activation, LeakyReLU, ReLU, Softmax
from mlp.layers.base import Flatten, Layer
from mlp.layers.dense import Dense, Scale
from mlp.layers.dropout import AlphaDropout, Dropout
from mlp.layers.normalization import BatchNormalization, LayerNormalization, Normalization
from mlp.layers.rescaling import Rescaling
from mlp.utils.validation import index_by_class_name

__all__ = [
    "ELU",
    "Activation",
    "AlphaDropout",
    "BatchNormalization",
    "Dense",
    "Dropout",
    "Flatten",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Normalization",
    "ReLU",
    "Rescaling",
    "Scale",
    "Softmax",
]

# The layer classes that can be deserialized. The compiled engine has a separate list.
LAYERS: dict[str, type[Layer]] = index_by_class_name(
    *(Dense, Scale, Rescaling, Flatten, Dropout, AlphaDropout),
    *(Activation, ReLU, LeakyReLU, ELU, Softmax),
    *(Normalization, BatchNormalization, LayerNormalization),
)
