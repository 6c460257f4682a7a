"""A loop of the user's own, as in reinforcement learning: a batch at a time, and a target copy."""

import numpy as np

from mlp.keras import Sequential, backend, utils
from mlp.keras.layers import Activation, Dense
from mlp.keras.optimizers import SGD

backend.clear_session()
utils.set_random_seed(7)


def network():
    model = Sequential()
    model.add(Dense(units=8, input_shape=(3,)))
    model.add(Activation("tanh"))
    model.add(Dense(units=2))
    model.compile(loss="MSE", optimizer=SGD(learning_rate=0.1, momentum=0.5))
    return model


model, target = network(), network()
states = np.random.normal(size=(16, 3))
values = states[:, :2] / 2

first = model.test_on_batch(states, values)
losses = [model.train_on_batch(states, values) for _ in range(20)]
assert model.evaluate(states, values, verbose=0) < first / 4
model.fit(states[:1], values[:1], epochs=1, verbose=0)

target.set_weights(model.get_weights())
assert np.allclose(target.predict_on_batch(states), model.predict(states, verbose=0), atol=1e-6)
