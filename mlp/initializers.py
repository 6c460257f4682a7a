"""Keras's weight initializers. Pass a layer a name, such as "he_normal", or an instance.

An instance with a `seed` always returns the same values. Otherwise the model's seed is used.
"""

import math
from typing import Any

import numpy as np

from mlp.utils.validation import (
    ImmutableConfig,
    deserialize_object,
    index_by_class_name,
    to_snake_case,
    validate_choice,
    validate_float,
    validate_integer,
)

Shape = tuple[int, ...]
_TRUNCATED_STDDEV = 0.87962566103423978  # Of a standard normal truncated at ±2.


class Initializer(ImmutableConfig):
    """The base class. A subclass defines `draw`.

    >>> class Identity(Initializer):
    ...     def draw(self, shape, rng):
    ...         return np.eye(*shape)
    """

    seed: int | None = None

    def draw(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        """Return values for a kernel shaped (inputs, units), or for a bias."""
        raise NotImplementedError

    def __call__(self, shape: Shape, rng: np.random.Generator | None = None) -> np.ndarray:
        seed_or_rng = rng if self.seed is None else self.seed
        return self.draw(tuple(shape), np.random.default_rng(seed_or_rng))


class Constant(Initializer):
    """Initialize every weight to `value`.

    Args:
        value: A number, or an array that broadcasts to the weights. Default 0.

    >>> Constant(0.5)((2,)).tolist()
    [0.5, 0.5]
    """

    def __init__(self, value: Any = 0.0) -> None:
        if not np.isfinite(values := np.asarray(value, float)).all():
            raise ValueError(
                f"Constant's value must contain only finite numbers, but is {value!r}."
            )
        self.value = values.tolist()

    def draw(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return np.full(shape, self.value)


class Zeros(Constant):
    """Initialize every weight to 0.

    >>> Zeros()((2,)).tolist()
    [0.0, 0.0]
    """

    def __init__(self) -> None:
        super().__init__(0)


class Ones(Constant):
    """Initialize every weight to 1.

    >>> Ones()((2,)).tolist()
    [1.0, 1.0]
    """

    def __init__(self) -> None:
        super().__init__(1)


class RandomNormal(Initializer):
    """Sample from a normal distribution.

    Args:
        mean: Default 0.
        stddev: The standard deviation. Default 0.05.
        seed: Default None.

    >>> RandomNormal(stddev=0.01)((3, 2)).shape
    (3, 2)
    """

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        self.mean = validate_float("mean", mean, minimum=-math.inf)
        self.stddev, self.seed = validate_float("stddev", stddev), _validate_seed(seed)

    def draw(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    """Sample from a normal distribution truncated at two standard deviations.

    Args:
        mean: Default 0.
        stddev: The standard deviation before truncation. Default 0.05.
        seed: Default None.

    >>> bool(TruncatedNormal(stddev=1)((99,)).max() <= 2)
    True
    """

    def draw(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.stddev * _sample_truncated_normal(shape, rng)


class RandomUniform(Initializer):
    """Sample from a uniform distribution.

    Args:
        minval: The lower bound. Default -0.05.
        maxval: The upper bound. Default 0.05.
        seed: Default None.

    >>> bool(RandomUniform(0, 1)((9,)).min() >= 0)
    True
    """

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        self.minval = validate_float("minval", minval, minimum=-math.inf)
        self.maxval, self.seed = (
            validate_float("maxval", maxval, minimum=self.minval),
            _validate_seed(seed),
        )

    def draw(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.minval, self.maxval, shape)


class VarianceScaling(Initializer):
    """Sample with a variance of `scale` divided by the fan-in, the fan-out or their mean.

    Args:
        scale: Default 1.
        mode: The divisor: "fan_in" (the default) for inputs, "fan_out" for units, or "fan_avg".
        distribution: "truncated_normal" (the default), "untruncated_normal" or "uniform".
        seed: Default None.

    >>> round(float(VarianceScaling(4, seed=0)((100, 100)).var()), 2)
    0.04
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        distributions = ("truncated_normal", "normal", "untruncated_normal", "uniform")
        self.scale, self.seed = (
            validate_float("scale", scale, exclusive_minimum=0),
            _validate_seed(seed),
        )
        self.mode = validate_choice("mode", mode, ("fan_in", "fan_out", "fan_avg"))
        self.distribution = validate_choice("distribution", distribution, distributions)

    def draw(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        fans = {"fan_in": shape[0], "fan_out": shape[-1], "fan_avg": (shape[0] + shape[-1]) / 2}
        variance = self.scale / fans[self.mode]
        if self.distribution == "uniform":
            return math.sqrt(3 * variance) * rng.uniform(-1, 1, shape)
        if self.distribution == "untruncated_normal":
            return math.sqrt(variance) * rng.standard_normal(shape)
        return math.sqrt(variance) / _TRUNCATED_STDDEV * _sample_truncated_normal(shape, rng)


class _VarianceScalingPreset(VarianceScaling):
    def __init__(self, seed: int | None = None) -> None:
        self.seed = _validate_seed(seed)


class GlorotUniform(_VarianceScalingPreset):
    """Uniform values of variance 2 / (inputs + units).

    Args:
        seed: Default None.

    >>> GlorotUniform(seed=0)((3, 2)).shape
    (3, 2)
    """

    scale, mode, distribution = 1.0, "fan_avg", "uniform"


class GlorotNormal(_VarianceScalingPreset):
    """Truncated normal values of variance 2 / (inputs + units).

    Args:
        seed: Default None.

    >>> GlorotNormal(seed=0)((3, 2)).shape
    (3, 2)
    """

    scale, mode, distribution = 1.0, "fan_avg", "truncated_normal"


class HeUniform(_VarianceScalingPreset):
    """Uniform values of variance 2 / inputs.

    Args:
        seed: Default None.

    >>> HeUniform(seed=0)((3, 2)).shape
    (3, 2)
    """

    scale, mode, distribution = 2.0, "fan_in", "uniform"


class HeNormal(_VarianceScalingPreset):
    """Truncated normal values of variance 2 / inputs.

    Args:
        seed: Default None.

    >>> HeNormal(seed=0)((3, 2)).shape
    (3, 2)
    """

    scale, mode, distribution = 2.0, "fan_in", "truncated_normal"


class LecunUniform(_VarianceScalingPreset):
    """Uniform values of variance 1 / inputs.

    Args:
        seed: Default None.

    >>> LecunUniform(seed=0)((3, 2)).shape
    (3, 2)
    """

    scale, mode, distribution = 1.0, "fan_in", "uniform"


class LecunNormal(_VarianceScalingPreset):
    """Truncated normal values of variance 1 / inputs.

    Args:
        seed: Default None.

    >>> LecunNormal(seed=0)((3, 2)).shape
    (3, 2)
    """

    scale, mode, distribution = 1.0, "fan_in", "truncated_normal"


class Orthogonal(Initializer):
    """A random kernel with orthogonal rows or columns.

    Args:
        gain: Their norm. Default 1.
        seed: Default None.

    >>> kernel = Orthogonal()((3, 2))
    >>> np.allclose(kernel.T @ kernel, np.eye(2))
    True
    """

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        self.gain, self.seed = (
            validate_float("gain", gain, exclusive_minimum=0),
            _validate_seed(seed),
        )

    def draw(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        if len(shape) != 2:
            raise ValueError(f"Orthogonal needs a 2-D kernel, not a bias, but shape is {shape}.")
        q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
        columns = self.gain * q * np.sign(np.diag(r))
        return columns if shape[0] >= shape[1] else columns.T


INITIALIZERS: dict[str, type[Initializer]] = index_by_class_name(
    *(GlorotUniform, GlorotNormal, HeUniform, HeNormal, LecunUniform, LecunNormal),
    *(RandomNormal, RandomUniform, TruncatedNormal, VarianceScaling, Orthogonal),
    *(Zeros, Ones, Constant),
)
INITIALIZERS_BY_NAME = {to_snake_case(name): cls for name, cls in INITIALIZERS.items()}
INITIALIZERS_BY_NAME |= {
    "normal": RandomNormal,
    "uniform": RandomUniform,
    "zero": Zeros,
    "one": Ones,
}
InitializerLike = Initializer | type[Initializer] | str | dict[str, Any]


def resolve_initializer(initializer: InitializerLike) -> Initializer | str:
    """Return a validated name or an `Initializer`, for a name, class, config or instance."""
    if isinstance(initializer, type) and issubclass(initializer, Initializer):
        return initializer()
    if isinstance(initializer, Initializer):
        return initializer
    if isinstance(initializer, dict):
        return deserialize_object("initializer", initializer, INITIALIZERS)
    is_class_name = isinstance(initializer, str) and initializer in INITIALIZERS
    return (
        to_snake_case(initializer)
        if is_class_name
        else validate_choice("initializer", initializer, INITIALIZERS_BY_NAME)
    )


def generate_initial_values(
    initializer: Initializer | str, shape: Shape, rng: np.random.Generator
) -> np.ndarray:
    """Return initial values of `shape`, from a resolved name or an `Initializer`."""
    return (INITIALIZERS_BY_NAME[initializer]() if isinstance(initializer, str) else initializer)(
        shape, rng
    )


def _validate_seed(seed: int | None) -> int | None:
    return None if seed is None else validate_integer("seed", seed)


def _sample_truncated_normal(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    values = rng.standard_normal(shape)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(outside.sum())
    return values
