"""Keras's regularisers."""

from mlp.keras.unsupported import make_unsupported_getattr
from mlp.regularizers import L1, L1L2, L2

__all__ = ["L1", "L1L2", "L2", "l1", "l1_l2", "l2"]

l1, l2 = L1, L2


def l1_l2(l1: float = 0.01, l2: float = 0.01) -> L1L2:
    """Return `L1L2(l1, l2)`, with 0.01 for each by default."""
    return L1L2(l1, l2)


__getattr__ = make_unsupported_getattr(
    __name__,
    {"OrthogonalRegularizer Regularizer": "Subclass L1L2, and return the penalty from __call__."},
)
