"""A plain PyTorch loop: data on the device, no data loader, one host wait per epoch."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import Workload

LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": lambda out, y: functional.mse_loss(out[:, 0], y),
    "bce": lambda out, y: functional.binary_cross_entropy_with_logits(out[:, 0], y),
    "sparse_categorical_crossentropy": lambda out, y: functional.cross_entropy(out, y.long()),
}


def build(work: Workload) -> nn.Sequential:
    layers: list[nn.Module] = []
    sizes = work.x.shape[1], *work.hidden
    for n_inputs, width in zip(sizes, work.hidden, strict=False):
        layers += [nn.Linear(n_inputs, width), nn.ReLU()]
        if work.batch_norm:
            layers.append(nn.BatchNorm1d(width, 1e-3, 0.01))
        if work.dropout:
            layers.append(nn.Dropout(work.dropout))
    return nn.Sequential(*layers, nn.Linear(sizes[-1], work.units))


def run(work: Workload, device: str) -> float:
    torch.manual_seed(0)
    return float(np.mean([_fit(work, *split, device) for split in work.splits]))


def _fit(work: Workload, train: np.ndarray, held: np.ndarray, device: str) -> float:
    x, y, x_held, y_held = (
        torch.from_numpy(a[rows]).to(device) for rows in (train, held) for a in (work.x, work.y)
    )
    model, loss_of = build(work).to(device), LOSSES[work.loss]
    optimizer: torch.optim.Optimizer
    if work.optimizer == "adam":
        optimizer = torch.optim.Adam(model.parameters(), work.learning_rate, eps=1e-7, fused=True)
    else:
        optimizer = torch.optim.RMSprop(
            model.parameters(), work.learning_rate, 0.9, 1e-7, foreach=True
        )

    def metric(out: Tensor, y: Tensor) -> Tensor:
        if work.loss == "mse":
            return (out[:, 0] - y).abs().sum()
        return (((out[:, 0] > 0) if work.units == 1 else out.argmax(1)) == y).sum()

    @torch.no_grad()
    def validate() -> float:
        out = model.eval()(x_held)
        if work.watches:
            metric(out, y_held).item()
        return loss_of(out, y_held).item()

    best, best_weights = math.inf, None
    for _ in range(work.epochs):
        model.train()
        total, score = x.new_zeros(()), x.new_zeros(())
        for rows in torch.randperm(len(x), device=device).split(work.batch_size):
            out, target = model(x[rows]), y[rows]
            loss = loss_of(out, target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() * len(rows)
            if work.watches:
                score += metric(out.detach(), target)
        total.item()
        if work.validates and (value := validate()) < best and work.watches:
            best, best_weights = value, copy.deepcopy(model.state_dict())
    if best_weights:
        model.load_state_dict(best_weights)
    return validate()
