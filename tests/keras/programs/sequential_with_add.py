"""Coursework: add layers one by one, stop early, keep the best file, unpack the scores."""

import numpy as np
import pandas as pd

from mlp.keras.callbacks import EarlyStopping, ModelCheckpoint
from mlp.keras.layers import Dense, Dropout
from mlp.keras.models import Sequential, load_model
from mlp.keras.utils import set_random_seed

set_random_seed(3)
table = pd.DataFrame(np.random.normal(size=(400, 6)), columns=list("abcdef"))
is_good = (table["a"] - table["b"] > 0).astype(int)

model = Sequential()
model.add(Dense(16, input_dim=6, activation="relu"))
model.add(Dropout(0.1))
model.add(Dense(1, kernel_initializer="normal", activation="sigmoid"))
model.summary()
model.compile(loss="binary_crossentropy", optimizer="Adam", metrics=["accuracy"])
history = model.fit(
    table[:300],
    is_good[:300],
    epochs=25,
    batch_size=10,
    validation_split=0.2,
    callbacks=[
        EarlyStopping(monitor="val_loss", patience=5),
        ModelCheckpoint("models/best.h5", save_best_only=True),
    ],
)

loss, accuracy = model.evaluate(table[300:], is_good[300:])
assert accuracy > 0.85 and isinstance(loss, float)
assert model.metrics_names[0] == "loss"
assert set(history.history) == {"loss", "accuracy", "val_loss", "val_accuracy"}
assert model.history.history["loss"] == history.history["loss"]
assert history.params["steps"] == 24
assert model.count_params() == 129

best = load_model("models/best.h5")
scores = best.evaluate(table[240:300], is_good[240:300], verbose=0, return_dict=True)
assert np.isclose(scores["loss"], min(history.history["val_loss"]), rtol=1e-4)
