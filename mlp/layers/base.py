"""The layer base class, and helpers for weights and activity regularization."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlp import activations, constraints, regularizers
from mlp.constraints import Constraint
from mlp.regularizers import L1L2
from mlp.utils.subclasses import reject_keras_methods
from mlp.utils.validation import Configurable, is_built_in, validate_boolean, validate_row_shape

Shape = tuple[int, ...]
InputShape = Shape | list[int] | None
_RESOLVERS: dict[str, Callable[[Any], Any]] = {  # Keyed by the option name's suffix.
    "activation": activations.resolve_activation,
    "regularizer": regularizers.resolve_regularizer,
    "constraint": constraints.resolve_constraint,
}
_activity_penalties: ContextVar[list[Tensor] | None] = ContextVar("activity", default=None)


class Layer(Configurable, nn.Module):
    """The base class of layers. A layer has only options until a model builds its weights.

    A subclass defines `logits` and, if it has weights, `shapes` and `reset`.

    Args:
        name: By default the class name with a counter, such as "dense_1".
        trainable: Whether training changes the layer. Default True.
        input_shape: The shape of one input row. On the first layer, it sets the model's input.
        input_dim: The number of input columns, as an alternative to `input_shape`.

    >>> class Negate(Layer):
    ...     def logits(self, x):
    ...         return -x
    >>> Negate()([[2.0]]).tolist()
    [[-2.0]]
    """

    activation: activations.ActivationFunction = "linear"
    activity_regularizer: L1L2 | None = None
    is_elementwise = False  # Whether each output depends only on the input at the same index.
    _excluded_from_config: tuple[str, ...] = ("input_shape", "input_dim")

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: InputShape = None,
        input_dim: int | None = None,
    ) -> None:
        super().__init__()
        reject_keras_methods(self, ("call",), "Compute a layer's outputs in `logits`, with torch.")
        if name is not None and not (isinstance(name, str) and name):
            raise ValueError(f"A layer's name must be a non-empty string, but is {name!r}.")
        if input_shape is not None and input_dim is not None:
            raise ValueError("Pass input_shape or input_dim, not both.")
        declared_shape = input_dim if input_shape is None else input_shape
        self.declared_shape = (
            None if declared_shape is None else validate_row_shape("input_shape", declared_shape)
        )
        self.name = name
        self.n_inputs = 0  # The input width at build time. The weight shapes take precedence.
        self.trainable = trainable

    @property
    def trainable(self) -> bool:
        """Whether training changes this layer. Setting it sets `requires_grad`."""
        requires_grad_flags = [p.requires_grad for p in self._parameters.values() if p is not None]
        return any(requires_grad_flags) if requires_grad_flags else self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = validate_boolean("trainable", value)
        self.requires_grad_(self._trainable)

    def get_output_width(self, n_inputs: int) -> int:
        return n_inputs

    def shapes(self, n_inputs: int) -> dict[str, Shape]:
        """Return the name and shape of each weight, in Keras's order, without allocating any."""
        return {}

    def reset(self, rng: np.random.Generator) -> None:
        """Initialize the weights from `rng`."""

    def logits(self, x: Tensor) -> Tensor:
        """Return the output before the activation."""
        return x

    def forward(self, x: Tensor) -> Tensor:
        outputs = activations.apply_activation(self.activation, self.logits(x))
        if (
            self.activity_regularizer is not None
            and (penalties := _activity_penalties.get()) is not None
        ):
            penalties.append(self.activity_regularizer(outputs) / len(outputs))
        return outputs

    def build(self, n_inputs: int) -> None:
        """Allocate the weights for `n_inputs` inputs; `reset` initializes them."""
        for name, shape in self.shapes(n_inputs).items():
            values = torch.empty(shape, dtype=torch.float32)
            if name in self._buffers:
                self.register_buffer(name, values)
            else:
                self.register_parameter(name, nn.Parameter(values, self._trainable))
        self.n_inputs = n_inputs

    def check_input_width(self, n_inputs: int) -> None:
        """Raise unless the current weight shapes are compatible with `n_inputs` inputs."""
        for name, shape in self.shapes(n_inputs).items():
            weight = getattr(self, name, None)
            if weight is None:
                raise ValueError(
                    f"The {type(self).__name__} layer has no {name}. A layer gets its weights "
                    "from a model, so make a new MLP of the layers: trained ones keep theirs."
                )
            if weight.shape != shape:
                raise ValueError(
                    f"Layer {self.name!r} was built for {self.n_inputs} inputs and its {name} is "
                    f"shaped {tuple(weight.shape)}, but with the {n_inputs} inputs that reach it "
                    f"that must be {shape}. Use a new layer."
                )

    @property
    def weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self.shapes(self.n_inputs)] if self.n_inputs else []

    @property
    def trainable_weights(self) -> list[Tensor]:
        return [weight for weight in self.weights if weight.requires_grad]

    @property
    def non_trainable_weights(self) -> list[Tensor]:
        return [weight for weight in self.weights if not weight.requires_grad]

    variables = weights

    def get_weights(self) -> list[np.ndarray]:
        """Return copies of the weights, in Keras's order and layout."""
        return [weight.detach().cpu().numpy().copy() for weight in self.weights]

    def set_weights(self, arrays: Iterable[Any]) -> None:
        """Set the weights from `arrays`, in the order and layout of `get_weights`."""
        assign_weights(self.weights, arrays)

    def count_params(self) -> int:
        """Return the number of parameters, including moving statistics."""
        return sum(weight.numel() for weight in self.weights)

    def get_regularized_weights(self) -> list[tuple[Tensor, L1L2]]:
        """Return a (weight, regularizer) pair for each regularized weight."""
        return []

    def get_constrained_weights(self) -> list[tuple[Tensor, Constraint]]:
        """Return a (weight, constraint) pair for each constrained weight."""
        return []

    def __setattr__(self, name: str, value: Any) -> None:
        """Resolve an option that is assigned after construction as the constructor does."""
        resolve = _RESOLVERS.get(name.rpartition("_")[2])
        if resolve and is_built_in(self):
            value = resolve(value)
        super().__setattr__(name, value)
        self._record_edit(name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._record_edit(name)

    def _record_edit(self, name: str) -> None:
        """Replace the `_last_edit` token, which engines compare to detect changed options."""
        if name in self.get_option_names() or name in ("activation", "forward", "logits"):
            vars(self)["_last_edit"] = object()

    def __call__(self, x: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(x, Tensor):
            if hasattr(x, "apply_layer"):  # Keras's functional form: Dense(8)(Input(...)).
                return x.apply_layer(self, *arguments, **options)
            values = torch.from_numpy(np.array(x, np.float32))
            values = values[:, None] if values.dim() == 1 and self.n_inputs == 1 else values
            if not self.n_inputs:
                self.build(values.shape[-1])
                self.reset(np.random.default_rng(torch.randint(2**31, ()).tolist()))
            return call_without_gradient(self, values, *arguments, **options)
        return super().__call__(x, *arguments, **options)


class Flatten(Layer):
    """Flatten each multidimensional row, such as an image, to one axis.

    Args:
        name, trainable, input_shape, input_dim: See `Layer`.

    >>> import mlp
    >>> mlp.MLP((28, 28), [Flatten(), mlp.Dense(10)]).count_params()
    7850
    """

    def logits(self, x: Tensor) -> Tensor:
        return x.flatten(1)


def call_without_gradient(module: nn.Module, x: Tensor, training: bool = False) -> Tensor:
    """Call `module` on `x` as Keras does on an array: no gradient, inference mode by default."""
    was_training = module.training
    device = next((tensor.device for tensor in module.state_dict().values()), "cpu")
    try:
        with torch.no_grad():
            return module.train(validate_boolean("training", training))(x.to(device)).cpu()
    finally:
        module.train(was_training)


@contextmanager
def collect_activity_penalties() -> Iterator[list[Tensor]]:
    """Yield a list that collects the per-row activity penalties computed inside the block."""
    penalties: list[Tensor] = []
    token = _activity_penalties.set(penalties)
    try:
        yield penalties
    finally:
        _activity_penalties.reset(token)


def check_last_axis(axis: Any) -> None:
    if axis not in (-1, 1, [-1], [1], (-1,), (1,)):
        raise ValueError(f"A table has one axis of columns, so axis must be -1, not {axis!r}.")


def assign_weights(weights: list[Tensor], arrays: Iterable[Any]) -> None:
    """Copy `arrays` into `weights`. If any array is invalid, no weight is modified."""
    values = [
        a if isinstance(a, Tensor) else torch.from_numpy(np.array(a, np.float32)) for a in arrays
    ]
    if len(values) != len(weights):
        raise ValueError(f"Expected {len(weights)} weight arrays, but got {len(values)}.")
    for index, (weight, value) in enumerate(zip(weights, values, strict=True)):
        if weight.shape != value.shape:
            raise ValueError(
                f"Weight array {index} must have shape {tuple(weight.shape)}, but has "
                f"{tuple(value.shape)}. Kernels are shaped (inputs, units), as in Keras."
            )
        if not value.isfinite().all():
            raise ValueError(f"Weight array {index} contains NaN or infinity.")
    for weight, value in zip(weights, values, strict=True):
        weight.detach().copy_(value.detach())
