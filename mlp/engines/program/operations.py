"""The typed operations of a lowered network."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Buffer:
    """A (rows, width) matrix of activations or gradients. Each engine assigns its address."""

    index: int
    width: int


@dataclass(frozen=True)
class Parameter:
    """A (row_count, width) matrix at `offset` in the flat parameters. A vector has one row."""

    offset: int
    row_count: int
    width: int
    is_trainable: bool = False
    l1: float = 0.0
    l2: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Operation:
    """A forward operation, which computes the buffer `output` from the buffer `input`."""

    input: Buffer
    output: Buffer

    @property
    def parameters(self) -> list[Parameter]:
        return [value for value in vars(self).values() if isinstance(value, Parameter)]

    @property
    def is_trainable(self) -> bool:
        return any(parameter.is_trainable for parameter in self.parameters)


@dataclass(frozen=True, kw_only=True)
class Dense(Operation):
    """`input @ weight + bias`, followed by a ReLU if `relu` is set."""

    weight: Parameter
    bias: Parameter | None
    relu: bool


@dataclass(frozen=True, kw_only=True)
class Affine(Operation):
    """`(input - mean) * scale / sqrt(variance + epsilon) * weight + bias`, column by column.

    An absent parameter is neutral. With `uses_batch_statistics`, training takes the batch's mean
    and variance, and moves `mean` and `variance` towards them by `smoothing_factor`.
    """

    weight: Parameter | None = None
    bias: Parameter | None = None
    mean: Parameter | None = None
    variance: Parameter | None = None
    scale: float = 1.0
    epsilon: float = 0.0
    uses_batch_statistics: bool = False
    smoothing_factor: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Activation(Operation):
    """The elementwise function `formulas.ACTIVATIONS[formula]`, with its three options."""

    formula: str
    option_0: float = 0.0
    option_1: float = 0.0
    option_2: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Dropout(Operation):
    """In training, multiply by `scale` where an element's hash reaches `threshold`, else by 0."""

    threshold: int
    salt: int
    scale: float


@dataclass(frozen=True, kw_only=True)
class Softmax(Operation):
    """The softmax of each row."""


@dataclass(frozen=True, kw_only=True)
class StandardizeRows(Operation):
    """Subtract each row's mean, and divide by `sqrt(variance + epsilon)` of that row."""

    epsilon: float


@dataclass(frozen=True, kw_only=True)
class Copy(Operation):
    """`output = input` or, with `accumulate`, `output += input`."""

    accumulate: bool = False


@dataclass(frozen=True, kw_only=True)
class Loss:
    """The loss of the predictions in `output`, and its gradient with respect to `input`.

    For a cross-entropy `input` holds the logits. For other losses it is `output` itself.
    `formula` is a key of `formulas.LOSSES`, unless the loss `is_categorical`.
    """

    formula: str
    input: Buffer
    output: Buffer
    input_gradient: Buffer
    option_0: float
    label_smoothing: float
    is_categorical: bool
    is_sparse: bool


@dataclass(frozen=True, kw_only=True)
class Backward:
    """The gradients of one operation's trainable parameters, and of its input.

    `input_gradient` is None if nothing upstream is trainable. With `accumulate`, the input has
    another consumer whose gradient is already in that buffer, and this one is added to it.
    """

    operation: Operation
    output_gradient: Buffer
    input_gradient: Buffer | None
    accumulate: bool


@dataclass(frozen=True)
class Program:
    """One training step. The first `prediction_count` forward operations give the model's outputs.

    The input rows are gathered into `buffers[0]`.
    """

    buffers: tuple[Buffer, ...]
    forward: tuple[Operation, ...]
    prediction_count: int
    loss: Loss
    backward: tuple[Backward, ...]

    @property
    def parameters(self) -> list[Parameter]:
        return [parameter for operation in self.forward for parameter in operation.parameters]
