"""A trained model as a frozen layer of another, then fine-tuning, and the files of both."""

import numpy as np

from mlp import keras
from mlp.keras import layers

keras.utils.set_random_seed(2)
x = np.random.normal(size=(128, 5))
y = x[:, 0] * x[:, 1]


def two_part_model():
    base = keras.Sequential(
        [keras.Input((5,)), layers.Dense(12, "relu"), layers.BatchNormalization()], name="base"
    )
    return base, keras.Sequential([keras.Input((5,)), base, layers.Dense(1)])


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


base, model = two_part_model()
start = base.get_weights()
base.trainable = False
model.compile("adam", "mae")
model.fit(x, y, epochs=2, verbose=0)
assert same(base.get_weights(), start)
assert len(model.trainable_weights) == 2 and len(model.layers) == 2

base.trainable = True
model.compile(keras.optimizers.Adam(learning_rate=1e-4), "mae")
model.fit(x, y, epochs=2, verbose=0)
assert not same(base.get_weights(), start)

model.save("whole.keras")
loaded = keras.models.load_model("whole.keras")
assert same(loaded.get_layer("base").get_weights(), base.get_weights())
model.save_weights("whole.weights.h5")
_, twin = two_part_model()
twin.load_weights("whole.weights.h5")
assert same(twin.get_weights(), model.get_weights())

copy = keras.models.clone_model(model)
assert not same(copy.get_weights(), model.get_weights())
copy.set_weights(model.get_weights())
assert np.allclose(copy.predict(x), model.predict(x), atol=1e-6)
