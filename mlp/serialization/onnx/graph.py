"""An ONNX graph builder with NumPy-style operator overloading."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mlp import __version__

OPSET, _ML_OPSET, _IR_VERSION = 18, 3, 8
_ML_DOMAIN = "ai.onnx.ml"
_MAX_FILE_BYTES = 2**31


def _make_binary_operator(operator: str, dtype: Any = None, *, swapped: bool = False) -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        pair = (other, self) if swapped else (self, other)
        return self.graph.add_node(operator, *pair, like=self, dtype=dtype)

    return apply


class Value:
    """A symbolic tensor. Array and scalar operands become constants of its dtype."""

    __array_ufunc__ = None  # Makes `array * value` dispatch to `__rmul__`.

    def __init__(self, graph: "Graph", name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    __add__ = __radd__ = _make_binary_operator("Add")
    __mul__ = __rmul__ = _make_binary_operator("Mul")
    __sub__, __rsub__ = _make_binary_operator("Sub"), _make_binary_operator("Sub", swapped=True)
    __truediv__, __matmul__ = _make_binary_operator("Div"), _make_binary_operator("MatMul")
    __lt__, __gt__, __ge__ = (
        _make_binary_operator(name, bool) for name in ("Less", "Greater", "GreaterOrEqual")
    )
    __and__, equals = _make_binary_operator("And"), _make_binary_operator("Equal", bool)
    maximum, minimum = _make_binary_operator("Max"), _make_binary_operator("Min")

    def apply_operator(self, operator: str, dtype: Any = None, **attributes: Any) -> "Value":
        return self.graph.add_node(operator, self, like=self, dtype=dtype, **attributes)

    def clip(self, low: Any, high: Any) -> "Value":
        return self.maximum(low).minimum(high)

    def astype(self, dtype: Any) -> "Value":
        return self.apply_operator(
            "Cast", dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        )

    def floor(self) -> "Value":
        return self.apply_operator("Floor")

    def is_nan(self) -> "Value":
        return self.apply_operator("IsNaN", bool)

    def fill_nan(self, imputed_value: Any) -> "Value":
        """Replace NaN with `imputed_value`."""
        return self.graph.where(self.is_nan(), imputed_value, self)

    def select_columns(self, indices: Any) -> "Value":
        """Gather the columns at `indices`. A scalar index returns a vector."""
        index = self.graph.add_constant(indices, np.int64)
        return self.graph.add_node("Gather", self, index, like=self, axis=1)

    def to_column(self) -> "Value":
        return self.graph.add_node(
            "Unsqueeze", self, self.graph.add_constant([1], np.int64), like=self
        )

    def gather_from(self, table: np.ndarray) -> "Value":
        """Return the rows of `table` at the indices in this tensor."""
        entries = self.graph.add_constant(table, table.dtype)
        return self.graph.add_node("Gather", entries, self, like=entries, axis=0)

    def map_values(self, keys: Sequence[Any], values: Iterable[int], default: int) -> "Value":
        """Map string or integer `keys` to integer `values`, and other inputs to `default`."""
        keys_attribute = "keys_strings" if self.dtype == object else "keys_int64s"
        attributes = {
            keys_attribute: keys,
            "values_int64s": list(map(int, values)),
            "default_int64": default,
        }
        return self.apply_operator("LabelEncoder", np.int64, domain=_ML_DOMAIN, **attributes)


class Graph:
    def __init__(self, column_names: Iterable[str]) -> None:
        """Reserve `column_names`, so that generated value names do not collide with them."""
        self._used_names = set(column_names)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def reserve_name(self, name: str) -> str:
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def add_input(self, name: str, dtype: Any) -> Value:
        self.inputs.append(_make_value_info(name, dtype, ["rows"]))
        return Value(self, name, dtype)

    def add_output(self, name: str, value: Value, *widths: int) -> None:
        name = self.reserve_name(name)
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(_make_value_info(name, value.dtype, ["rows", *widths]))

    def add_constant(self, values: Any, dtype: Any) -> Value:
        name = self.reserve_name(f"constant {len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return Value(self, name, dtype)

    def add_node(
        self, operator: str, *arguments: Any, like: Value, dtype: Any = None, **attributes: Any
    ) -> Value:
        """Add a node. Constant arguments, and by default the result, have the dtype of `like`."""
        values = [
            a if isinstance(a, Value) else self.add_constant(a, like.dtype) for a in arguments
        ]
        name = self.reserve_name(f"{operator} {len(self.nodes)}")
        self.nodes.append(
            helper.make_node(operator, [v.name for v in values], [name], **attributes)
        )
        return Value(self, name, dtype or like.dtype)

    def where(self, condition: Any, if_true: Any, if_false: Any) -> Value:
        if not isinstance(condition, Value):
            condition = self.add_constant(condition, bool)
        like = if_true if isinstance(if_true, Value) else if_false
        return self.add_node("Where", condition, if_true, if_false, like=like)

    def concatenate_columns(self, parts: Sequence[Value]) -> Value:
        return self.add_node("Concat", *parts, like=parts[0], axis=1)

    def build_model(self, metadata: dict[str, str] | None = None) -> Any:
        graph = helper.make_graph(self.nodes, "mlp", self.inputs, self.outputs, self.constants)
        model = helper.make_model(
            graph,
            opset_imports=[
                helper.make_opsetid("", OPSET),
                helper.make_opsetid(_ML_DOMAIN, _ML_OPSET),
            ],
            ir_version=_IR_VERSION,
            producer_name="mlp",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata or {})
        if sum(constant.ByteSize() for constant in self.constants) >= _MAX_FILE_BYTES:
            raise ValueError("One ONNX file holds at most 2 GB, and this model is larger.")
        onnx.checker.check_model(model)
        return model


def _make_value_info(name: str, dtype: Any, shape: list[Any]) -> Any:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)
