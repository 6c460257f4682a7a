"""Keras's constraints."""

from mlp.constraints import Constraint, MaxNorm, NonNeg, UnitNorm

__all__ = [
    "Constraint",
    "MaxNorm",
    "NonNeg",
    "UnitNorm",
    "max_norm",
    "maxnorm",
    "non_neg",
    "unit_norm",
]

max_norm = maxnorm = MaxNorm
non_neg, unit_norm = NonNeg, UnitNorm
