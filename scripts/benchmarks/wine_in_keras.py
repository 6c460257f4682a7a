"""The Keras equivalent of scripts/train_wine.py, for comparing end-to-end process times."""

import keras
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import train_test_split
from workloads import DATA


def main() -> None:
    keras.utils.set_random_seed(0)
    table = pd.read_csv(DATA / "wine.csv").to_numpy("float32")
    x, x_test, y, y_test = train_test_split(
        table[:, :-1], table[:, -1], test_size=0.2, random_state=0
    )
    scaling = keras.layers.Normalization()
    scaling.adapt(x[: len(x) * 3 // 4])
    hidden = [keras.layers.Dense(width, "relu") for width in (30, 12, 8)]
    model = keras.Sequential(
        [keras.Input((12,)), scaling, *hidden, keras.layers.Dense(1, "sigmoid")]
    )
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    callbacks = [
        keras.callbacks.EarlyStopping(patience=20, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True),
    ]
    history = model.fit(x, y, 500, 2000, validation_split=0.25, callbacks=callbacks, verbose=0)
    pd.DataFrame(history.history)[["loss", "val_loss"]].plot()
    plt.savefig("loss.png")
    print(f"Test accuracy: {model.evaluate(x_test, y_test, verbose=0)[1]:.4f}")


if __name__ == "__main__":
    main()
