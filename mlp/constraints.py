"""Weight constraints: projections that are applied after every optimizer step."""

from typing import Any

import torch
from torch import Tensor

from mlp.utils.validation import (
    ImmutableConfig,
    deserialize_object,
    index_by_class_name,
    to_snake_case,
    validate_choice,
    validate_float,
    validate_integer,
)

_EPSILON = 1e-7  # Keras's guard against dividing by a norm of zero.


class Constraint(ImmutableConfig):
    """The base class. A subclass defines `__call__`, which returns the projected weights.

    >>> class AtMostOne(Constraint):
    ...     def __call__(self, weights):
    ...         return weights.clamp(max=1)
    """

    def __call__(self, weights: Tensor) -> Tensor:
        raise NotImplementedError


class MaxNorm(Constraint):
    """Scale down each unit's incoming weights if their norm exceeds `max_value`.

    Args:
        max_value: The maximum norm. Default 2.
        axis: The axis that the norm is taken over. Default 0, the inputs.

    >>> MaxNorm(1)(torch.tensor([[3.0], [4.0]])).ravel()
    tensor([0.6000, 0.8000])
    """

    def __init__(self, max_value: float = 2, axis: int = 0) -> None:
        self.max_value = validate_float("max_value", max_value, exclusive_minimum=0)
        self.axis = validate_integer("axis", axis, -2)

    def __call__(self, weights: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(weights, dim=self.axis, keepdim=True)
        return weights * (norms.clamp(max=self.max_value) / (_EPSILON + norms))


class UnitNorm(Constraint):
    """Scale each unit's incoming weights to a norm of 1.

    Args:
        axis: The axis that the norm is taken over. Default 0, the inputs.

    >>> UnitNorm()(torch.tensor([[0.3], [0.4]])).ravel()
    tensor([0.6000, 0.8000])
    """

    def __init__(self, axis: int = 0) -> None:
        self.axis = validate_integer("axis", axis, -2)

    def __call__(self, weights: Tensor) -> Tensor:
        return weights / (_EPSILON + torch.linalg.vector_norm(weights, dim=self.axis, keepdim=True))


class NonNeg(Constraint):
    """Set negative weights to zero.

    >>> NonNeg()(torch.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """

    def __call__(self, weights: Tensor) -> Tensor:
        return weights.clamp(min=0)


CONSTRAINTS: dict[str, type[Constraint]] = index_by_class_name(MaxNorm, UnitNorm, NonNeg)
ConstraintLike = Constraint | str | dict[str, Any] | None


def resolve_constraint(constraint: ConstraintLike) -> Constraint | None:
    """Return the `Constraint` for a Keras name, a config or an instance, or None for None."""
    if constraint is None or isinstance(constraint, Constraint):
        return constraint
    if isinstance(constraint, dict):
        return deserialize_object("constraint", constraint, CONSTRAINTS)
    classes_by_name = {to_snake_case(name): cls for name, cls in CONSTRAINTS.items()} | CONSTRAINTS
    return classes_by_name[validate_choice("constraint", constraint, classes_by_name)]()
