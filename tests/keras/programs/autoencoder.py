"""An autoencoder, and models over parts of its chain that share its layers."""

import numpy as np

from mlp.keras import Input, Model, regularizers, utils
from mlp.keras.layers import Dense
from mlp.keras.optimizers import Adam

utils.set_random_seed(1)
x = np.random.normal(size=(256, 2)) @ np.random.normal(size=(2, 8))

rows = Input(shape=(8,))
code = Dense(2, activity_regularizer=regularizers.l1(1e-4), name="code")(rows)
autoencoder = Model(inputs=rows, outputs=Dense(8)(code))
encoder = Model(rows, code)
before = encoder.predict(x, verbose=0)

autoencoder.compile(optimizer=Adam(0.03), loss="mean_squared_error", metrics=["accuracy"])
history = autoencoder.fit(x, x, epochs=20, shuffle=True, validation_data=(x, x), verbose=2).history
assert history["val_loss"][-1] < 0.05 * x.var()

codes = encoder.predict(x, verbose=0)
assert not np.allclose(codes, before)
code_input = Input(shape=(2,))
decoder = Model(code_input, autoencoder.layers[-1](code_input))
assert np.allclose(decoder.predict(codes), autoencoder.predict(x), atol=1e-5)
features = Model(autoencoder.input, autoencoder.get_layer("code").output)
assert np.allclose(features.predict(x), codes)
