"""Keras's activation functions, such as `relu`, which a layer accepts instead of their names."""

from mlp.activations import ACTIVATIONS

globals().update(ACTIVATIONS, silu=ACTIVATIONS["swish"])
__all__ = ["silu", *ACTIVATIONS]  # noqa: F822
