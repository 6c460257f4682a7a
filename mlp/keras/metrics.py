"""Keras's metric classes, and its metric functions, which resolve by name."""

from mlp.keras import losses
from mlp.keras.unsupported import make_unsupported_getattr
from mlp.metrics import *  # noqa: F403
from mlp.metrics import __all__ as __all__
from mlp.metrics.base import NamedMetric
from mlp.metrics.functions import ALIASES, METRICS

# As in Keras, a function that is also a loss can be called on tensors.
globals().update(
    {name: vars(losses).get(name) or NamedMetric(name) for name in (*METRICS, *ALIASES)}
)
globals().update({name: vars(losses)[name] for name in ("MAE", "MSE", "MAPE", "MSLE")})

__getattr__ = make_unsupported_getattr(
    __name__,
    {
        "Accuracy": "It tests outputs and targets for exact equality. Use 'accuracy'.",
        "CosineSimilarity Hinge KLDivergence LogCoshError Mean MeanIoU Poisson PrecisionAtRecall "
        "RecallAtPrecision SensitivityAtSpecificity SpecificityAtSensitivity Sum": (
            "Pass a function of (y_true, y_pred) as the metric."
        ),
    },
)
