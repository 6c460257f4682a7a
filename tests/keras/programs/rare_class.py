"""A rare class: class weights, metric objects, a width from the data, a file for each epoch."""

import os

import numpy as np

from mlp import keras

keras.utils.set_random_seed(5)
x = np.random.normal(size=(600, 4)).astype("float32")
y = (x[:, :1] > 1.3).astype("uint8")

model = keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.Dense(1, "sigmoid")])
metrics = [
    keras.metrics.TruePositives(name="tp"),
    keras.metrics.FalseNegatives(name="fn"),
    keras.metrics.Recall(name="recall"),
    keras.metrics.AUC(curve="PR", name="prc"),
]
model.compile(keras.optimizers.Adam(0.03), keras.losses.BinaryCrossentropy(), metrics=metrics)
checkpoint = keras.callbacks.ModelCheckpoint("epoch_{epoch:02d}.weights.h5", save_weights_only=True)
model.fit(x, y, 64, 6, 2, [checkpoint], validation_data=(x, y), class_weight={0: 1.0, 1: 9.0})

scores = model.evaluate(x, y, return_dict=True, verbose=0)
assert scores["tp"] + scores["fn"] == y.sum()
assert scores["tp"] == np.sum((model.predict(x) > 0.5) & (y == 1))
assert scores["recall"] > 0.9
assert len([name for name in os.listdir() if name.endswith(".weights.h5")]) == 6

model.load_weights("epoch_02.weights.h5")
assert np.isclose(model.evaluate(x, y)[0], model.history.history["val_loss"][1], rtol=1e-4)
