"""scikit-learn's networks, in float32. They have no RMSprop, dropout or batch normalisation, and
take no validation data, so they train with Adam and are scored once."""

import warnings

import numpy as np
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from workloads import Workload


def run(work: Workload) -> float:
    warnings.simplefilter("ignore")  # ConvergenceWarning.
    losses = []
    for train, holdout in work.splits:
        model = (MLPRegressor if work.loss == "mse" else MLPClassifier)(
            hidden_layer_sizes=work.hidden,
            alpha=0,
            batch_size=work.batch_size,
            learning_rate_init=work.learning_rate,
            max_iter=work.epochs,
            n_iter_no_change=work.epochs,
            random_state=0,
        ).fit(work.x[train], work.y[train])
        x, y = work.x[holdout], work.y[holdout]
        if work.loss == "mse":
            losses.append(mean_squared_error(y, model.predict(x)))
        else:
            losses.append(log_loss(y, model.predict_proba(x), labels=model.classes_))
    return float(np.mean(losses))
