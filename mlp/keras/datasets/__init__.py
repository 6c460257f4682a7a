"""Boston housing is bundled. The other datasets are stubs whose errors name a source."""

import sys
from types import ModuleType
from typing import Any, NoReturn

from mlp.keras.datasets import boston_housing as boston_housing

_FROM_SKLEARN = "sklearn.datasets.{}, and split it with train_test_split."
_FROM_KERAS = "Keras once (`keras.datasets.{}.load_data()`), and save it with np.savez."
_SOURCES = {
    "mnist": _FROM_SKLEARN.format("fetch_openml('mnist_784')"),
    "fashion_mnist": _FROM_SKLEARN.format("fetch_openml('Fashion-MNIST')"),
    "cifar10": _FROM_SKLEARN.format("fetch_openml('CIFAR_10')"),
    "california_housing": _FROM_SKLEARN.format("fetch_california_housing()"),
    **{name: _FROM_KERAS.format(name) for name in ("cifar100", "imdb", "reuters")},
}


def _make_stub_module(name: str, source: str) -> ModuleType:
    def raise_unsupported(*args: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(
            f"mlp does not download datasets such as {name}. Load it with {source}"
        )

    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(module).update(load_data=raise_unsupported, get_word_index=raise_unsupported)
    return module


globals().update({name: _make_stub_module(name, source) for name, source in _SOURCES.items()})
