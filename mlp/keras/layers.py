"""Keras's layers. They are the classes that `mlp` exports."""

from mlp.keras.graph import Input, InputLayer
from mlp.keras.module_aliases import register_submodule_aliases
from mlp.keras.unsupported import CUSTOM_MODULE_HINT, make_unsupported_getattr
from mlp.layers import *  # noqa: F403
from mlp.layers import __all__ as _core

__all__ = ["Input", "InputLayer", *_core]

__getattr__ = make_unsupported_getattr(
    __name__,
    {
        "Conv1D Conv2D Conv3D Convolution1D Convolution2D Conv1DTranspose Conv2DTranspose "
        "SeparableConv2D DepthwiseConv2D MaxPool1D MaxPool2D MaxPooling1D MaxPooling2D "
        "AveragePooling1D AveragePooling2D AvgPool2D GlobalAveragePooling1D GlobalAveragePooling2D "
        "GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPool1D UpSampling1D UpSampling2D "
        "ZeroPadding2D SpatialDropout1D SpatialDropout2D Reshape Permute RepeatVector "
        "LSTM GRU SimpleRNN RNN Bidirectional TimeDistributed Masking Attention MultiHeadAttention "
        "Embedding Lambda PReLU GaussianNoise GaussianDropout": CUSTOM_MODULE_HINT,
        "Add Average Concatenate Dot Maximum Minimum Multiply Subtract add average concatenate dot "
        "maximum minimum multiply subtract": (
            f"A model is one chain of layers. {CUSTOM_MODULE_HINT}"
        ),
        "CategoryEncoding DenseFeatures Discretization Hashing IntegerLookup StringLookup "
        "TextVectorization": "mlp.MLPClassifier and mlp.MLPRegressor encode raw tables themselves.",
    },
)

register_submodule_aliases(
    __name__,
    *("core", "normalization", "advanced_activations", "noise", "convolutional", "recurrent"),
    *("preprocessing", "experimental", "experimental.preprocessing"),
)
