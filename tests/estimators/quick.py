"""Small estimator configurations and shared helpers for the estimator tests."""

from functools import partial

import mlp

QUICK_OPTIONS = {
    "hidden": (32,),
    "epochs": 20,
    "ensemble_size": 2,
    "random_state": 0,
    "device": "cpu",
}
Regressor = partial(mlp.MLPRegressor, **QUICK_OPTIONS)
Classifier = partial(mlp.MLPClassifier, **QUICK_OPTIONS)
# Five folds score every row, and 50 epochs approach the noise floor.
FullRegressor = partial(Regressor, epochs=50, ensemble_size=5)
FullClassifier = partial(Classifier, epochs=50, ensemble_size=5)


def measure_coverage(model, x, y, nominal_coverage=0.9):
    low, high = model.predict_interval(x, nominal_coverage).T
    return ((low <= y) & (y <= high)).mean()
