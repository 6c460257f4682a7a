"""`MLP`: a sequence of layers, as a plain `torch.nn.Module`."""

import copy
import dataclasses
import itertools
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor, nn

from mlp.data.rows import convert_inputs
from mlp.data.schema import Schema
from mlp.layers import Dropout, Flatten, Layer, Normalization
from mlp.layers.base import Shape, assign_weights, call_without_gradient
from mlp.utils import random, validation
from mlp.utils.validation import to_snake_case, validate_boolean, validate_integer

MAX_PARAMETERS = 500_000_000  # 2 GB of weights, and 8 GB with Adam's state and the gradients.
MAX_LAYERS = 1_000
_SCALING_FIELDS = ("target_mean", "target_scale")
_KERAS_HINT = (
    "An MLP holds only layers. Train it with mlp.Trainer(model, loss, optimizer), or use "
    "mlp.keras.Sequential, which has add, compile and fit as in Keras."
)


class MLP(nn.Module):
    """A dense network. Shape: (rows, input_dim) -> (rows, output_dim).

    Args:
        input_dim: The number of input columns or, before a `Flatten` layer, the shape of a row.
        layers: The layers. They are copied, so one list can define several models. Layers from
            another model keep their weights.
        seed: The seed of the initial weights. By default the `Trainer`'s seed is used.
        share_layers: Use the layers themselves and not copies, as Keras does. Default False.

    >>> from mlp import Dense
    >>> MLP(60, [Dense(24, "relu"), Dense(10, "relu"), Dense(1, "sigmoid")]).count_params()
    1725
    """

    def __init__(
        self,
        input_dim: int | Shape,
        layers: Iterable[Layer] = (),
        *,
        seed: int | None = None,
        share_layers: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(input_dim, list | tuple) and any(isinstance(n, Layer) for n in input_dim):
            raise TypeError("Pass the number of input columns first: mlp.MLP(12, [Dense(...)]).")
        self.schema = Schema(validation.validate_row_shape("input_dim", input_dim))
        self.seed = None if seed is None else validate_integer("seed", seed)
        layer_list = list(layers)
        _check_architecture(self.row_shape, layer_list)
        if not validate_boolean("share_layers", share_layers):
            layer_list = [copy.deepcopy(layer) for layer in layer_list]
            _check_unique_names(layer_list)
        _assign_default_names(layer_list)
        self.layers = cast(Sequence[Layer], nn.ModuleList(layer_list))
        self._new_layers, width = [], self.input_dim
        for layer in layer_list:
            if not layer.n_inputs:
                layer.build(width)
                self._new_layers.append(layer)
            width = layer.get_output_width(width)
        self._initialize_weights(random.resolve_seed(seed))
        self.widths()
        self._unseeded_checksums = self._compute_checksums() if seed is None else None

    def forward(self, x: Tensor) -> Tensor:
        """Return the activated outputs for the rows `x`, in the target's original units."""
        outputs = self.run(x)
        if self.schema.target_scale is None:
            return outputs
        scale, mean = self.schema.target_scale, self.schema.target_mean
        return outputs * outputs.new_tensor(scale) + outputs.new_tensor(mean)

    def logits(self, x: Tensor) -> Tensor:
        """Return the outputs for the rows `x` before the last layer's activation."""
        return self.run(x, activate=False)

    def run(self, x: Tensor, *, activate: bool = True, key: Tensor | None = None) -> Tensor:
        """Return the layers' outputs for `x`, without the inverse target scaling.

        Args:
            x: The inputs, shaped (rows, input_dim).
            activate: Whether to apply the last activation. Default True.
            key: An int32 scalar that determines the dropout masks. By default they are random.
        """
        last_index = len(self.layers) - 1
        for layer_index, layer in enumerate(self.layers):
            if key is not None and isinstance(layer, Dropout):
                x = layer(x, key + layer.compute_salt(layer_index))
            elif layer_index == last_index and not activate and layer.activation != "linear":
                x = layer.logits(x)
            else:
                x = layer(x)
        return x

    def __call__(self, x: Any, *args: Any, **options: Any) -> Any:
        if isinstance(x, np.ndarray | list) or hasattr(x, "columns"):
            values = torch.from_numpy(np.array(convert_inputs(x, self.schema), np.float32))
            return call_without_gradient(self, values, *args, **options)
        return super().__call__(x, *args, **options)

    @property
    def row_shape(self) -> Shape:
        return cast(Shape, self.schema.row_shape)

    @property
    def input_dim(self) -> int:
        return math.prod(self.row_shape)

    @property
    def output_dim(self) -> int:
        return self.widths()[-1]

    def widths(self) -> list[int]:
        """Return the input width and then each layer's output width, from the weight shapes.

        Raises ValueError if an edit has left layers with incompatible shapes.
        """
        widths = [self.input_dim]
        for layer in self.layers:
            _check_layer_type(layer)
            layer.check_input_width(widths[-1])
            widths.append(layer.get_output_width(widths[-1]))
        if (scale := self.schema.target_scale) is not None and len(scale) != widths[-1]:
            raise ValueError(
                f"The model scales {len(scale)} target(s), but its layers now give {widths[-1]} "
                "output(s). Make a new MLP of the layers."
            )
        return widths

    @property
    def trainable(self) -> bool:
        """Whether any layer is trainable. Setting it freezes or unfreezes all layers."""
        return any(p.requires_grad for p in self.parameters())

    @trainable.setter
    def trainable(self, value: bool) -> None:
        set_trainable(self, value)

    @property
    def weights(self) -> list[Tensor]:
        return [weight for layer in self._get_validated_layers() for weight in layer.weights]

    def get_weights(self) -> list[np.ndarray]:
        """Return copies of all weights, in Keras's order and layout.

        A model that scales its target adds two arrays at the end: the target's mean and scale.
        """
        arrays = [array for layer in self._get_validated_layers() for array in layer.get_weights()]
        if self.schema.is_scaled:
            arrays += [getattr(self.schema, name).copy() for name in _SCALING_FIELDS]
        return arrays

    def set_weights(self, arrays: Iterable[Any]) -> None:
        """Set the weights from `arrays`, as returned by `get_weights` in mlp or in Keras."""
        arrays, weights = list(arrays), self.weights
        if self.schema.is_scaled and len(arrays) == len(weights):
            raise ValueError(
                "This model scales its target, so the arrays must end with the target's mean and "
                "scale, as get_weights() gives them. For unscaled weights, use a new model."
            )
        has_scaling = len(arrays) == len(weights) + 2 and all(
            np.ndim(array) == 1 for array in arrays[-2:]
        )
        scaling = (
            [torch.empty(self.output_dim).float() for _ in _SCALING_FIELDS] if has_scaling else []
        )
        if has_scaling and not min(arrays[-1], default=0) > 0:
            raise ValueError(f"Expected {len(weights)} weight arrays, but got {len(arrays)}.")
        assign_weights(weights + scaling, arrays)
        if has_scaling:
            self._set_scaling(*scaling)
        self._unseeded_checksums = None

    def count_params(self) -> int:
        """Return the number of parameters, including moving statistics."""
        return sum(weight.numel() for weight in self.weights)

    def summary(self, print_fn: Callable[[str], Any] = print) -> None:
        """Print each layer's output shape and parameter count, calling `print_fn` once per line."""
        table = [("Layer (type)", "Output shape", "Activation", "Param #")]
        for layer, width in zip(self.layers, self.widths()[1:], strict=True):
            activation = layer.activation if isinstance(layer.activation, str) else ""
            activation_label = "" if activation == "linear" else activation
            label = f"{layer.name} ({type(layer).__name__})"
            table.append((label, f"(None, {width})", activation_label, f"{layer.count_params():,}"))
        width = max(len(row[0]) for row in table)
        lines = [f"{a:<{width}}  {b:<14}  {c:<11}  {d:>11}" for a, b, c, d in table]
        separator = "-" * len(lines[0])
        total = self.count_params()
        trainable = sum(p.numel() for p in self.parameters() if p.requires_grad)
        totals = {"Total": total, "Trainable": trainable, "Non-trainable": total - trainable}
        sizes = [f"{label} params: {n:,} ({n * 4 / 1024:,.2f} KB)" for label, n in totals.items()]
        for line in [lines[0], separator, *lines[1:], separator, *sizes]:
            print_fn(line)

    def fresh(self, seed: int) -> "MLP":
        """Return an untrained model of the same architecture, initialized from `seed`."""
        layers = [type(layer)(**layer.get_config()) for layer in self._get_validated_layers()]
        return MLP(self.row_shape, layers, seed=seed, share_layers=True)

    def compile(self, *args: Any, **options: Any) -> NoReturn:
        # Keras users mean another `compile`. For torch's, call `torch.compile(model)`.
        raise TypeError(_KERAS_HINT)

    def __getattr__(self, name: str) -> Any:
        if name in ("add", "fit", "evaluate", "predict", "save"):
            raise AttributeError(f"An MLP has no {name}. {_KERAS_HINT}")
        return super().__getattr__(name)

    def _get_validated_layers(self) -> Sequence[Layer]:
        for layer in self.layers:
            _check_layer_type(layer)
        return self.layers

    def _set_scaling(self, *tensors: Tensor) -> None:
        mean, scale = (np.array(tensor.cpu().float().numpy()) for tensor in tensors)
        self.schema = dataclasses.replace(self.schema, target_mean=mean, target_scale=scale)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Add the target scaling, unless `keep_vars` requests only the module's own tensors."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.schema.is_scaled and not keep_vars:
            for name in _SCALING_FIELDS:
                destination[prefix + name] = torch.tensor(getattr(self.schema, name))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        _, _, missing_keys, _, _ = args
        keys = [prefix + name for name in _SCALING_FIELDS]
        if all(key in state_dict for key in keys):
            self._set_scaling(*map(state_dict.pop, keys))
        elif self.schema.is_scaled:
            missing_keys += keys
        self._unseeded_checksums = None
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _initialize_weights(self, seed: int) -> None:
        rng = random.create_generator(seed, random.RandomStream.WEIGHTS)
        for layer in self._new_layers:
            layer.reset(rng)

    def _compute_checksums(self) -> list[int]:
        tensors = [*self.parameters(), *self.buffers()]
        return [zlib.crc32(t.detach().cpu().float().contiguous().numpy().data) for t in tensors]


def as_mlp(model: nn.Module) -> MLP | None:
    """Return `model` if it is an `MLP` that overrides neither `forward` nor `run`, else None."""
    is_plain = type(model).forward is MLP.forward and getattr(type(model), "run", None) is MLP.run
    return cast(MLP, model) if is_plain else None


def collect_mlp_layers(model: nn.Module) -> list[Layer]:
    """Return all mlp layers among the submodules of `model`."""
    return [module for module in model.modules() if isinstance(module, Layer)]


def set_trainable(model: nn.Module, value: bool) -> None:
    model.requires_grad_(validate_boolean("trainable", value))
    for layer in collect_mlp_layers(model):
        layer.trainable = value


def reinitialize_unseeded(model: nn.Module, seed: int) -> None:
    """Reinitialize from `seed` each `MLP` in `model` that is unseeded and unmodified."""
    for network_index, network in enumerate(m for m in model.modules() if isinstance(m, MLP)):
        if (
            network._unseeded_checksums is not None
            and network._unseeded_checksums == network._compute_checksums()
        ):
            network._initialize_weights(
                random.derive_seed(seed, random.RandomStream.WEIGHTS, network_index)
                if network_index
                else seed
            )
        network._unseeded_checksums = None


def adapt_normalization(
    model: nn.Module, iterate_chunks: Callable[[], Iterator[np.ndarray]]
) -> None:
    """Fit each unadapted `Normalization` layer to its inputs on the training chunks."""

    def iterate_layer_inputs(layer: Normalization) -> Iterator[np.ndarray]:
        captured_inputs: list[Tensor] = []
        with layer.register_forward_pre_hook(lambda _, inputs: captured_inputs.append(inputs[0])):
            for x in iterate_chunks():
                model.eval()(layer.mean.new_tensor(x))
                yield captured_inputs.pop().cpu().numpy()

    network = as_mlp(model)
    for layer in collect_mlp_layers(model):
        if isinstance(layer, Normalization) and not layer.adapted:
            is_first = network is not None and layer is network.layers[0]
            with torch.no_grad():
                layer.fit_statistics(iterate_chunks() if is_first else iterate_layer_inputs(layer))


def check_depth(n_layers: int) -> None:
    if not 0 < n_layers <= MAX_LAYERS:
        raise ValueError(
            f"An MLP needs at least one layer, such as mlp.Dense(1), and at most {MAX_LAYERS:,}, "
            f"but this has {n_layers:,}."
        )


def compute_weight_shapes(input_dim: int, layers: Sequence[Layer]) -> list[Shape]:
    """Return the weight shapes of `layers`, without allocating the weights."""
    shapes: list[Shape] = []
    width = input_dim
    for layer in layers:
        _check_layer_type(layer)
        shapes += layer.shapes(width).values()
        width = layer.get_output_width(width)
    return shapes


def _check_layer_type(layer: Any) -> None:
    if not isinstance(layer, Layer):
        raise TypeError(
            f"{layer!r} is not an mlp layer. Use a class from mlp.layers, "
            "or pass a complete torch.nn.Module to the Trainer."
        )


def _check_architecture(shape: Shape, layers: list[Layer]) -> None:
    check_depth(len(layers))
    parameter_count = sum(map(math.prod, compute_weight_shapes(math.prod(shape), layers)))
    if parameter_count > MAX_PARAMETERS:
        raise ValueError(
            f"This network has {parameter_count:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}. Use narrower layers or fewer inputs."
        )
    # Keras uses `input_shape` on the first layer only, and many programs repeat it on others.
    if layers[0].declared_shape not in (None, shape) and not layers[0].n_inputs:
        raise ValueError(
            f"The first layer expects rows shaped {layers[0].declared_shape}, but the model's are "
            f"shaped {shape}. Correct one of them, or leave out the layer's."
        )
    if len(shape) > 1:
        first = next((layer for layer in layers if not layer.is_elementwise), None)
        if first is not None and not isinstance(first, Flatten):
            raise ValueError(
                f"Rows shaped {shape} reach a {type(first).__name__} layer, which takes only "
                "flat rows. Put Flatten() before it."
            )


def _check_unique_names(layers: list[Layer]) -> None:
    counts = Counter(layer.name for layer in layers if layer.name)
    if duplicates := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"Two layers are named {duplicates[0]!r}. Use unique names.")


def _assign_default_names(layers: list[Layer]) -> None:
    """Name unnamed layers dense, dense_1 and so on, counting within the model."""
    used_names = {layer.name for layer in layers}
    for layer in layers:
        if not layer.name:
            base_name = to_snake_case(type(layer).__name__)
            names = (f"{base_name}_{n}" if n else base_name for n in itertools.count())
            layer.name = next(name for name in names if name not in used_names)
            used_names.add(layer.name)
