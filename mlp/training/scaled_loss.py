"""The loss that a network is trained with when its target is standardised."""

import torch
from torch import Tensor

from mlp.data.schema import Schema
from mlp.losses import Loss
from mlp.utils.validation import is_built_in


class UnscaledTargetLoss(Loss):
    """Evaluates a loss such as MAPE in the target's original units, not standardised ones."""

    def __init__(self, loss: Loss, mean: Tensor, scale: Tensor) -> None:
        self.loss, self.mean, self.scale = loss, mean, scale

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.loss(outputs * self.scale + self.mean, y * self.scale + self.mean)


def adapt_loss_to_scaled_target(loss: Loss, schema: Schema, device: torch.device) -> Loss:
    """Return a loss of standardised values: `loss` itself, if it is shift-invariant."""
    is_shift_invariant = loss.is_shift_invariant if is_built_in(loss) else None
    if not schema.is_scaled or is_shift_invariant:
        return loss
    mean, scale = (torch.tensor(a).to(device) for a in (schema.target_mean, schema.target_scale))
    if is_shift_invariant is None and _probe_shift_invariance(loss, scale):
        return loss
    return UnscaledTargetLoss(loss, mean, scale)


@torch.no_grad()
def _probe_shift_invariance(loss: Loss, scale: Tensor) -> bool:
    outputs, y = (scale.new_tensor(column)[:, None] * scale for column in ([1, 5], [2, 3]))
    shifted = (loss(outputs + shift * scale, y + shift * scale) for shift in (-4, 8))
    return all(
        torch.allclose(shifted_loss, loss(outputs, y), rtol=1e-3, atol=0)
        for shifted_loss in shifted
    )
