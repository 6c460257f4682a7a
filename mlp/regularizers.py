"""L1 and L2 penalties on weights or on a layer's outputs."""

from typing import Any

from mlp.utils.validation import (
    ImmutableConfig,
    deserialize_object,
    index_by_class_name,
    validate_choice,
    validate_float,
)


class L1L2(ImmutableConfig):
    """The penalty `l1 * sum(abs(w)) + l2 * sum(w ** 2)`, which is part of every reported loss.

    Args:
        l1: The factor of the absolute values. Default 0.
        l2: The factor of the squares. Default 0.

    >>> import numpy as np
    >>> float(L1L2(l1=1, l2=0.5)(np.array([-2.0])))
    4.0
    """

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1 = validate_float("l1", l1)
        self.l2 = validate_float("l2", l2)

    def __call__(self, weights: Any) -> Any:
        """Return the penalty of a tensor or an array."""
        return self.l1 * abs(weights).sum() + self.l2 * (weights * weights).sum()


class L1(L1L2):
    """The penalty `l1 * sum(abs(w))`, which drives small weights to zero.

    Args:
        l1: The factor. Default 0.01.
        l: Keras 2's alias of the factor.

    >>> L1(0.001)
    L1(l1=0.001)
    """

    _excluded_from_config = ("l",)

    def __init__(self, l1: float | None = None, *, l: float | None = None) -> None:  # noqa: E741
        super().__init__(l1=_resolve_factor(l1, l))


class L2(L1L2):
    """The penalty `l2 * sum(w ** 2)`, which keeps weights small.

    Args:
        l2: The factor. Default 0.01.
        l: Keras 2's alias of the factor.

    >>> L2(0.001)
    L2(l2=0.001)
    """

    _excluded_from_config = ("l",)

    def __init__(self, l2: float | None = None, *, l: float | None = None) -> None:  # noqa: E741
        super().__init__(l2=_resolve_factor(l2, l))


def _resolve_factor(factor: float | None, legacy_factor: float | None) -> float:
    provided_factors = [value for value in (factor, legacy_factor) if value is not None] or [0.01]
    if len(provided_factors) > 1:
        raise ValueError(f"Pass the factor only once, but got both {factor} and l={legacy_factor}.")
    return provided_factors[0]


REGULARIZERS = index_by_class_name(L1L2, L1, L2)
RegularizerLike = L1L2 | str | dict[str, Any] | None


def resolve_regularizer(regularizer: RegularizerLike) -> L1L2 | None:
    """Return the regularizer for a Keras name, a config or an instance, or None for None."""
    if regularizer is None or isinstance(regularizer, L1L2):
        return regularizer
    if isinstance(regularizer, dict):
        return deserialize_object("regularizer", {"type": "L1L2"} | regularizer, REGULARIZERS)
    name = regularizer.lower() if isinstance(regularizer, str) else regularizer
    terms = validate_choice("regularizer", name, ("l1", "l2", "l1_l2")).split("_")
    return L1L2(**dict.fromkeys(terms, 0.01))
