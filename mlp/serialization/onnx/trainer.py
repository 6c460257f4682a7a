"""ONNX export of a `Trainer`: torch exports the module, and per-column inputs are prepended."""

import copy
import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from mlp.data.frames import are_default_labels
from mlp.engines.parameter_store import copy_to_cpu
from mlp.network import as_mlp
from mlp.serialization.onnx.graph import OPSET, Graph, Value
from mlp.training.trainer import Trainer, get_learner


class _Predictor(nn.Module):
    """A module whose output equals that of `Trainer.predict`."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.module = copy.deepcopy(copy_to_cpu(trainer.model))
        is_custom_module = as_mlp(trainer.model) is None  # An MLP applies its scaling internally.
        self.activation = (
            trainer.loss.activation if is_custom_module and trainer.from_logits else None
        )
        self.schema = get_learner(trainer).schema if is_custom_module else None

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.module(x).reshape(x.shape[0], -1)
        if self.activation:
            return outputs.softmax(1) if self.activation == "softmax" else outputs.sigmoid()
        if self.schema and self.schema.is_scaled:
            scale, mean = map(torch.tensor, (self.schema.target_scale, self.schema.target_mean))
            return outputs * scale + mean
        return outputs


def convert_trainer_to_onnx(trainer: Trainer) -> Any:
    schema = get_learner(trainer).schema
    if schema.row_shape is None:
        raise ValueError("Fit the trainer first: its input shape is unknown before fit.")
    exported = _export_module(_Predictor(trainer).eval(), torch.zeros(2, *schema.row_shape))
    if not schema.columns or are_default_labels(schema.columns) or len(schema.row_shape) > 1:
        return exported
    graph = Graph(schema.columns)
    network_graph = onnx.compose.add_prefix(exported, graph.reserve_name("the network") + "/").graph
    columns = [graph.add_input(name, np.float64).to_column() for name in schema.columns]
    rows = graph.concatenate_columns(columns).astype(np.float32)
    graph.nodes += [onnx.helper.make_node("Identity", [rows.name], [network_graph.input[0].name])]
    graph.nodes += network_graph.node
    graph.constants += network_graph.initializer
    width = network_graph.output[0].type.tensor_type.shape.dim[1].dim_value
    graph.add_output("prediction", Value(graph, network_graph.output[0].name, np.float32), width)
    return graph.build_model()


def _export_module(module: nn.Module, example: Tensor) -> Any:
    """Return `module` as an ONNX model, suppressing torch's internal log messages and warnings."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["x"],
                output_names=["prediction"],
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    return program.model_proto
