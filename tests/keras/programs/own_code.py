"""An adapted Normalization, and a loss, a metric and callbacks of the user's own."""

import numpy as np

from mlp import keras
from mlp.keras import ops

keras.utils.set_random_seed(6)
x = np.random.normal(100, 20, size=(200, 3))
y = (x[:, :1] - 100) / 20

scaler = keras.layers.Normalization()
scaler.adapt(x)
assert np.allclose(scaler(x).numpy().std(axis=0), 1, atol=1e-3)


def cautious(actual, predicted):
    """Too low a prediction costs three times as much as too high a one."""
    error = actual - predicted
    return ops.mean(ops.maximum(3 * error, -error), axis=-1)


def bias(actual, predicted):
    return ops.mean(predicted - actual, axis=-1)


class StopAfterFive(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        assert self.model is model and "bias" in logs
        self.model.stop_training = epoch == 4


model = keras.Sequential([scaler, keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)])
model.compile(keras.optimizers.RMSprop(0.01), cautious, metrics=[bias])
halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
history = model.fit(x, y, epochs=50, verbose=0, callbacks=[halving, StopAfterFive()])
assert history.epoch == [0, 1, 2, 3, 4]
assert np.isclose(model.optimizer.learning_rate.numpy(), 0.01 / 32)

error = y - model.predict(x)
expected = [np.maximum(3 * error, -error).mean(), -error.mean()]
assert np.allclose(model.evaluate(x, y), expected, atol=1e-5)
model.save("own.keras")
loaded = keras.models.load_model("own.keras", custom_objects={"cautious": cautious, "bias": bias})
assert np.allclose(loaded.evaluate(x, y), expected, atol=1e-5)
