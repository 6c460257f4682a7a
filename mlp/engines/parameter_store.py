"""The weights in one flat buffer, with the optimizer's state beside them."""

import copy
import operator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from mlp.layers import Layer
from mlp.network import as_mlp
from mlp.utils.parallel import fill_tensor

_PADDING = 16  # The compiled engine reads whole vectors, past the end of the last array.
_METHODS = ("forward", "logits", "run")
_shape_of = operator.attrgetter("shape")
Spans = dict[str, tuple[slice, torch.Size]]  # Where each tensor lies in the buffer, by name.


class Snapshot(NamedTuple):
    """A copy of a `ParameterStore`, with the buffers that a user's module keeps outside it."""

    values: Tensor
    external_buffers: dict[str, Tensor]
    slots: Tensor | None
    steps: int
    spans: Spans

    def copy(self, *, optimizer: bool) -> "Snapshot":
        """Return a snapshot with its own memory, which has the optimizer's state if asked."""
        slots = _clone_tensor(self.slots) if optimizer and self.slots is not None else None
        return self._replace(values=_clone_tensor(self.values), slots=slots)

    def weights(self) -> dict[str, Tensor]:
        """Return the weights by name."""
        flat = self.values
        views = {name: flat[span].view(shape) for name, (span, shape) in self.spans.items()}
        return views | self.external_buffers

    def slots_by_parameter(self) -> dict[str, Tensor]:
        """Return the optimizer's state as a view shaped (slots, *shape) for each parameter."""
        if self.slots is None or not len(self.slots):
            return {}
        return {
            name: self.slots[:, span].view(len(self.slots), *shape)
            for name, (span, shape) in self.spans.items()
            if span.stop <= self.slots.shape[1]
        }


class ParameterStore:
    """Makes a model's parameters views of `values`, so that one operation updates them all.

    Copying, pickling or moving a model detaches them again, so every use begins with `refresh`.
    """

    def __init__(self, model: nn.Module, n_slots: int, device: torch.device) -> None:
        self.model, self.device = model, device
        self.steps = np.zeros(1, np.int64)  # An array, so that a kernel's count survives Ctrl-C.
        self.slots = torch.zeros(n_slots, 0, dtype=torch.float32)
        self.spans: Spans = {}
        self._bind()

    def refresh(self, *, for_predicting: bool = False) -> None:
        """Catch up with any change to the model. If there was one, `values` is a new tensor.

        Predicting does not depend on which weights are frozen, so it saves the time to look.
        """
        if not (
            list(map(len, self._containers)) == self._lengths
            and all(map(operator.is_, map(dict.get, self._owners, self._keys), self._members))
            and self._describe_layout() == self._layout
            and (for_predicting or self._describe_training() == self._training)
        ):
            self._bind()

    def holds(self, tensor: Tensor | None) -> bool:
        """Whether a tensor is one of those that lie in `values`."""
        return id(tensor) in self._offsets

    def offset(self, tensor: Tensor) -> int:
        """Return where one of the model's tensors starts in `values`."""
        return self._offsets[id(tensor)]

    def snapshot(self, *, optimizer: bool) -> Snapshot:
        """Copy the weights, and the optimizer's state too if asked."""
        entries = self.model.state_dict() if self._external_names else {}
        external_buffers = {name: entries[name].clone() for name in self._external_names}
        slots = _clone_tensor(self.slots) if optimizer else None
        return Snapshot(
            _clone_tensor(self.values), external_buffers, slots, int(self.steps[0]), self.spans
        )

    def fits(self, snapshot: Snapshot) -> bool:
        """Whether the model still has the tensors that it had at the snapshot."""
        return snapshot.spans is self.spans or snapshot.spans == self.spans

    def restore(self, snapshot: Snapshot) -> None:
        assert self.fits(snapshot)
        fill_tensor(self.values, snapshot.values)
        if snapshot.external_buffers:
            self.model.load_state_dict(snapshot.external_buffers, strict=False)
        if snapshot.slots is not None:
            fill_tensor(self.slots, snapshot.slots)
            self.steps[0] = snapshot.steps

    def load(self, weights: dict[str, Tensor], slots: dict[str, Tensor], steps: int) -> None:
        """Take what a snapshot's two methods gave. `slots` may be empty."""
        external_buffers = {name: self.model.state_dict()[name] for name in self._external_names}
        live = Snapshot(self.values, external_buffers, self.slots, 0, self.spans)
        pairs = [(live.weights(), weights)]
        if slots:
            pairs.append((live.slots_by_parameter(), slots))
        for pair in pairs:
            expected, provided = ({(name, t.shape) for name, t in side.items()} for side in pair)
            if misfits := expected ^ provided:
                raise ValueError(f"its array {min(misfits)[0]!r} does not fit the model.")
        for targets, sources in pairs:
            for name, target in targets.items():
                target.copy_(sources[name])
        self.steps[0] = steps

    def wrap_snapshot(self, values: Tensor, slots: Tensor, steps: int) -> Snapshot:
        """Return a snapshot of tensors laid out as `values` and `slots`, without copying them."""
        return Snapshot(values, {}, slots, steps, self.spans)

    def compute_max_abs(self, values: Any = None) -> Any:
        """Return the largest parameter magnitude, or NaN if any value is not finite.

        `values` is an array or a tensor whose last axis is laid out as `self.values`, the default.
        Away from the CPU the result is a tensor, so that the caller decides when to wait for it.
        """
        magnitudes = abs(self._numbers if values is None else values)
        if isinstance(magnitudes, Tensor):
            maximum = magnitudes.amax(-1)
            if self._has_statistics:
                return magnitudes[..., : self._n_parameters].amax(-1) + 0 * maximum
            return maximum + 0 * maximum
        maximum = magnitudes.max(-1)
        largest = magnitudes[..., : self._n_parameters].max(-1) if self._has_statistics else maximum
        if not maximum.ndim:
            return largest if maximum < np.inf else np.nan
        return np.where(maximum < np.inf, largest, np.nan)

    def _bind(self) -> None:
        model = self.model.to(self.device)
        parameters = dict(model.named_parameters())
        network = as_mlp(model)
        is_flat = network is not None and all(isinstance(m, Layer) for m in network.layers)
        tensors: dict[str, Tensor] = {
            **parameters,
            **dict(model.named_buffers() if is_flat else ()),
        }
        spans, size = {}, 0
        for name, tensor in tensors.items():
            if nn.parameter.is_lazy(tensor):
                raise ValueError(f"{name} has no shape yet. Call the module once on a batch.")
            if tensor.dtype != torch.float32:
                raise ValueError(f"{name} is {tensor.dtype}, not float32. Call model.float().")
            spans[name] = slice(size, size + tensor.numel()), tensor.shape
            size += tensor.numel()
        self.values = torch.empty(size + _PADDING, dtype=torch.float32, device=self.device)
        self.values[size:] = 0
        is_cpu = self.device.type == "cpu"
        for name, tensor in tensors.items():
            span = spans[name][0]
            # Through NumPy each view is a storage of its own, which is saved without the rest.
            view = torch.from_numpy(self.values.numpy()[span]) if is_cpu else self.values[span]
            tensor.data = fill_tensor(view.view(tensor.shape), tensor)
        self._numbers: Any = self.values.numpy() if is_cpu else self.values  # NumPy is quicker.
        self._n_parameters = sum(p.numel() for p in parameters.values())
        self._has_statistics = 0 < self._n_parameters < size
        if spans != self.spans:
            self.slots = fill_tensor(self.values.new_empty(len(self.slots), self._n_parameters), 0)
            self.steps[0] = 0
        self.spans, self.slots = spans, self.slots.to(self.device)
        self._offsets = {id(tensor): spans[name][0].start for name, tensor in tensors.items()}
        self._external_names = [
            name
            for name, entry in model.state_dict(keep_vars=True).items()
            if id(entry) not in self._offsets and isinstance(entry, Tensor)
        ]
        self._tensors, self._parameters = list(tensors.values()), list(parameters.values())
        self.trainable = [p for p in self._parameters if p.requires_grad]
        self.trainable_ranges = _merge_ranges(
            [(self.offset(p), self.offset(p) + p.numel()) for p in self.trainable]
        )
        self._record_structure()

    def _record_structure(self) -> None:
        """Note what `refresh` compares, in flat lists: it is on the path of a one-row `predict`."""
        self._modules = list(self.model.modules())
        self._containers: list[dict] = _get_global_hooks()
        entries: list[tuple[dict, str]] = []
        for module in self._modules:
            owners: list[dict] = [module._modules, module._parameters]
            self._containers += [*owners, *_get_hooks(module)]
            if as_mlp(module):
                self._containers.append(vars(module))  # A method may be replaced on the object.
            if isinstance(module, Layer):
                owners.append(module._buffers)
                entries.append((vars(module), "_last_edit"))
            entries += [(owner, key) for owner in owners for key in owner]
        self._owners, self._keys = [owner for owner, _ in entries], [key for _, key in entries]
        self._members = [owner[key] for owner, key in entries]
        self._lengths = list(map(len, self._containers))
        self._layout, self._training = self._describe_layout(), self._describe_training()

    def _describe_layout(self) -> list:
        return [
            *map(Tensor.data_ptr, self._tensors),
            *map(_shape_of, self._tensors),
            *map(Tensor.is_contiguous, self._tensors),
            *map(type, self._modules),
        ]

    def _describe_training(self) -> list:
        return [(p.requires_grad, not p._backward_hooks) for p in self._parameters]

    def __getstate__(self) -> dict:
        """Pickle copies on the CPU: they open anywhere, and each holds only its own numbers."""
        saved = {"steps": self.steps, "slots": self.slots.cpu(), "spans": self.spans}
        return saved | {"model": copy_to_cpu(self.model), "device": torch.device("cpu")}

    def __setstate__(self, saved: dict) -> None:
        vars(self).update(saved, steps=saved["steps"].copy())  # joblib may map it read-only.
        self._bind()

    def move_to(self, device: torch.device) -> None:
        self.device = device
        self._bind()


def copy_to_cpu(module: nn.Module) -> nn.Module:
    """Return a module that is on the CPU as it is, and otherwise a copy of it there."""
    copies: dict[int, Any] = {}
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.device.type != "cpu":
            values = tensor.detach().cpu()
            is_parameter = isinstance(tensor, nn.Parameter)
            copies[id(tensor)] = (
                nn.Parameter(values, tensor.requires_grad) if is_parameter else values
            )
    return copy.deepcopy(module, copies) if copies else module


def is_altered(module: nn.Module) -> bool:
    """Whether calling a module runs more than its class's code: a hook or a replaced method."""
    hooks = _get_hooks(module) + _get_global_hooks()
    return any(hooks) or any(name in vars(module) for name in _METHODS)


def _clone_tensor(tensor: Tensor) -> Tensor:
    return fill_tensor(torch.empty_like(tensor), tensor)


def _get_hooks(module: nn.Module) -> list[dict]:
    forward: list[dict] = [module._forward_hooks, module._forward_pre_hooks]
    return [*forward, module._backward_hooks, module._backward_pre_hooks]


def _get_global_hooks() -> list[dict]:
    forward: list[dict] = [
        torch_module._global_forward_hooks,
        torch_module._global_forward_pre_hooks,
    ]
    return [*forward, torch_module._global_backward_hooks, torch_module._global_backward_pre_hooks]


def _merge_ranges(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for start, stop in spans:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, stop))
    return runs
