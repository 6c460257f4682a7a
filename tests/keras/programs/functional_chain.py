"""The functional form on a straight line, whose weights can be checked by hand."""

import numpy as np

from mlp import keras

keras.utils.set_random_seed(0)
x = np.random.uniform(-1, 1, size=(64, 2))
y = x @ [2.0, -3.0] + 1

inputs = keras.layers.Input(shape=[2])
outputs = keras.layers.Dense(1, name="line")(inputs)
model = keras.models.Model(inputs, outputs, name="straight")
model.compile(keras.optimizers.SGD(0.2), loss="mse")
model.fit(x, y, epochs=60, verbose=0)

kernel, bias = model.get_weights()
assert np.allclose(kernel, [[2], [-3]], atol=0.01) and np.allclose(bias, 1, atol=0.01)
assert isinstance(model.evaluate(x, y, verbose=0), float)
assert model.layers[1] is model.get_layer("line") and len(model.layers) == 2
assert np.array_equal(model.layers[1].kernel.numpy(), kernel)
assert np.allclose(model(x).numpy(), model.predict(x), atol=1e-6)
assert (model.input_shape, model.output_shape) == ((None, 2), (None, 1))

model.save("line.keras")
again = keras.models.load_model("line.keras", compile=False)
assert again.name == "straight" and again.layers[1].name == "line"
assert np.array_equal(again.predict(x), model.predict(x))
