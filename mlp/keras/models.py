"""Keras's models, and the functions that clone, save and load them."""

from mlp.keras.assembly import clone_model, model_from_json
from mlp.keras.graph import Input
from mlp.keras.model import Model
from mlp.keras.saving import load_model, save_model
from mlp.keras.sequential import Sequential

__all__ = [
    "Input",
    "Model",
    "Sequential",
    "clone_model",
    "load_model",
    "model_from_json",
    "save_model",
]
