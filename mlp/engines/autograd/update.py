"""The optimizer's update on tensors."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from mlp.engines.cpu import loader
from mlp.engines.devices import concatenate
from mlp.engines.interface import Engine
from mlp.optimizers import Optimizer, rules

_MAX_COPY_SIZE = 1 << 15  # On a CPU, larger gradients are not copied to be concatenated.


class Update:
    """From gradients to new weights: clipping, decay, the optimizer's rule, and constraints.

    Arrays that lie side by side are updated as one, because every call of torch costs microseconds.
    """

    def __init__(self, engine: Engine) -> None:
        state, self._optimizer = engine.state, engine.config.optimizer
        starts, range_starts, after_large = (
            [],
            {first for first, _ in state.trainable_ranges},
            False,
        )
        for index, array in enumerate(state.trainable):
            is_large = state.device.type == "cpu" and array.numel() > _MAX_COPY_SIZE
            if state.offset(array) in range_starts or is_large or after_large:
                starts.append(index)
            after_large = is_large
        self._groups = list(map(slice, starts, [*starts[1:], None]))
        self._rules = [_select_rule(engine, state.trainable[group]) for group in self._groups]
        pairs = (pair for layer in engine.layers for pair in layer.get_constrained_weights())
        self._constrained = [(w.detach(), limit) for w, limit in pairs if w.requires_grad]

    def __call__(self, gradients: Sequence[Tensor], rates: Tensor) -> None:
        """Take a gradient for each trainable array, and a row of the optimizer's step table."""
        optimizer, parts = self._optimizer, [gradient.ravel() for gradient in gradients]
        if limit := optimizer.clipnorm:
            parts = [g * (limit / _compute_norm(g).clamp(min=limit)) for g in parts]
        parts = [concatenate(parts[group]) for group in self._groups]
        if limit := optimizer.global_clipnorm:
            factor = limit / _compute_norm(torch.stack(list(map(_compute_norm, parts)))).clamp(
                min=limit
            )
            parts = [g * factor for g in parts]
        if limit := optimizer.clipvalue:
            parts = [g.clamp(-limit, limit) for g in parts]
        for rule, gradient in zip(self._rules, parts, strict=True):
            rule(gradient, rates)
        for weight, constraint in self._constrained:
            weight.copy_(constraint(weight))


def _select_rule(engine: Engine, arrays: Sequence[Tensor]) -> Callable[[Tensor, Tensor], None]:
    """Return the quickest way to apply the optimizer's rule to arrays that lie side by side."""
    state, optimizer = engine.state, engine.config.optimizer
    first, size = state.offset(arrays[0]), sum(array.numel() for array in arrays)
    weights = state.values[first : first + size]
    slots = [state.slots[i, first : first + size] for i in range(len(state.slots))]
    is_adam = optimizer.rule is rules.adam and not optimizer.variant.nesterov
    can_fuse = is_adam and state.device.type in ("cpu", "cuda")
    # The compiled loop has the least overhead, but one thread. An MLP stays the reference for it.
    if (
        state.device.type == "cpu"
        and not engine.network
        and not (can_fuse and size > _MAX_COPY_SIZE)
    ):
        updater = loader.load_compiled(lambda module: module.create_updater(engine, first, size))
        if callable(updater):
            return updater
    if can_fuse:
        return partial(_apply_fused_adam, optimizer, weights, slots, weights.new_full((), 1e30))
    return partial(_apply_rule, optimizer, weights, slots)


def _apply_rule(
    optimizer: Optimizer, weights: Tensor, slots: list[Tensor], gradient: Tensor, rates: Tensor
) -> None:
    step = rules.StepCoefficients(rates[0], rates[1], rates[2], rates[3])
    three_slots = (*slots, None, None, None)[:3]
    if optimizer.weight_decay:
        weights.addcmul_(weights, step.decay, value=-1)
    options = optimizer.constants, optimizer.variant, torch.sqrt, _update_maximum
    weights -= optimizer.rule(gradient, three_slots, step, *options)[0]


def _apply_fused_adam(
    optimizer: Optimizer,
    weights: Tensor,
    slots: list[Tensor],
    step_count: Tensor,
    gradient: Tensor,
    rates: Tensor,
) -> None:
    """Adam's rule as one operation, the one behind `torch.optim.Adam(fused=True)`.

    After a huge `step_count` torch's bias correction is 1. Keras's is in the rate.
    """
    if optimizer.weight_decay:
        weights.addcmul_(weights, rates[1], value=-1)
    torch._fused_adam_(
        [weights],
        [gradient],
        slots[:1],
        slots[1:2],
        slots[2:],
        [step_count],
        lr=rates[0],
        beta1=1 - optimizer.constants.one_minus_beta_1,
        beta2=1 - optimizer.constants.one_minus_beta_2,
        weight_decay=0.0,
        eps=optimizer.epsilon,
        amsgrad=optimizer.variant.amsgrad,
        maximize=False,
    )


def _compute_norm(gradient: Tensor) -> Tensor:
    return torch.linalg.vector_norm(gradient)


def _update_maximum(top: Tensor, values: Tensor) -> Tensor:
    return top.copy_(torch.maximum(top, values))
