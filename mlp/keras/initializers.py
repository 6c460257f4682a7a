"""Keras's initialisers, under their class names and under names such as `he_normal`."""

from mlp.initializers import INITIALIZERS, INITIALIZERS_BY_NAME, Initializer

globals().update(INITIALIZERS, **INITIALIZERS_BY_NAME)
__all__ = ["Initializer", *INITIALIZERS, *INITIALIZERS_BY_NAME]
