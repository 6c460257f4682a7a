"""The Boston housing data of Harrison and Rubinfeld (1978): 506 districts, 13 inputs.

The target is the median house price in thousands of dollars, capped at 50. The input `b` encodes
the racial make-up of each town, so use the table for learning, not for decisions.
"""

from importlib import resources

import numpy as np

from mlp.data.splits import keras_split_rows

Pair = tuple[np.ndarray, np.ndarray]


def load_data(
    path: str = "boston_housing.npz", test_split: float = 0.2, seed: int = 113
) -> tuple[Pair, Pair]:
    """Return `(x_train, y_train), (x_test, y_test)`, with the same split as Keras.

    Args:
        path: Keras's cache file name. Ignored, because the data is bundled.
        test_split: The fraction of test rows. Default 0.2.
        seed: The seed of the row shuffle. Default 113.

    >>> (x_train, y_train), (x_test, y_test) = load_data()
    >>> x_train.shape, y_test[:3].tolist()
    ((404, 13), [7.2, 18.8, 19.0])
    """
    with resources.files(__package__).joinpath("boston.csv").open(encoding="utf-8") as file:
        table = np.loadtxt(file, delimiter=",", skiprows=1)
    if test_split == 0:
        train, test = np.concatenate(keras_split_rows(len(table), seed=seed)), np.arange(0)
    else:
        train, test = keras_split_rows(len(table), test_split, seed=seed)
    return (table[train, :-1], table[train, -1]), (table[test, :-1], table[test, -1])
