"""Keras 2's module of optimizers that accept `lr` and `decay`. All of mlp's accept them."""

from mlp.optimizers import SGD, Adadelta, Adagrad, Adam, Adamax, Nadam, RMSprop

__all__ = ["Adadelta", "Adagrad", "Adam", "Adamax", "Nadam", "RMSprop", "SGD"]
