"""Stubs for Keras's scikit-learn wrappers. Their errors name alternatives."""

from mlp.keras.module_aliases import register_submodule_aliases
from mlp.keras.unsupported import make_unsupported_getattr

__getattr__ = make_unsupported_getattr(
    __name__,
    {
        "KerasClassifier KerasRegressor SKLearnClassifier SKLearnRegressor": (
            "mlp.MLPClassifier and mlp.MLPRegressor are scikit-learn estimators. For custom "
            "layers, pass mlp.Trainer(model.network, loss, optimizer) to mlp.cross_validate."
        )
    },
)
register_submodule_aliases(__name__, "scikit_learn")
