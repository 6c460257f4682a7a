"""Checking a fast CUDA engine against eager autograd, on its first use on a GPU.

A pass is remembered on disk, by the GPU, the driver, the libraries and the code that was checked.
"""

import hashlib
import importlib.metadata
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from mlp.engines.autograd.engine import AutogradEngine
from mlp.engines.cuda import gpu
from mlp.engines.interface import EngineUnavailableError, Executor, RunSpec, format_cause
from mlp.engines.source_hash import hash_sources

_EPOCH_COUNT = 2
_TOLERANCE = 0.02  # Relative to the norm of the losses, the outputs, or the change of the weights.
# Some networks amplify rounding, as Adam does for a gradient near zero. A second reference run,
# from weights that differ by rounding, measures by how much.
_PERTURBATION, _PERTURBATION_MARGIN = 1e-6, 10
_outcomes: dict[str, str | None] = {}  # By key: the cause of a failure, or None after a pass.


def verify_executor(
    run: RunSpec, create_executor: Callable[[RunSpec], Executor], signature: object
) -> None:
    """Raise `EngineUnavailableError` unless the executor trains a sample of `run` as autograd does.

    The `repr` of `signature` identifies the code that runs. The run's state is left as it was.
    """
    description = gpu.describe_gpu(run.engine.state.device), _get_versions(), signature
    key = hashlib.sha256(repr(description).encode()).hexdigest()
    if key not in _outcomes:
        path = get_cache_directory() / key
        with suppress(OSError):
            if path.exists():
                _outcomes[key] = None
    if key not in _outcomes:
        with translate_out_of_memory():
            cause, is_conclusive = _compare_with_autograd(run, create_executor)
        if not cause and not is_conclusive:
            return
        _outcomes[key] = cause
        if not cause:
            with suppress(OSError):  # Without a writable directory, each process checks.
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
    if cause := _outcomes[key]:
        raise EngineUnavailableError(cause)


def get_cache_directory() -> Path:
    """Return a directory in torch's cache, which `TORCH_HOME` sets."""
    return Path(torch.hub.get_dir()).parent / "mlp_self_checks"


@contextmanager
def translate_out_of_memory() -> Iterator[None]:
    """Let another engine try, which may need less memory."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise EngineUnavailableError("the GPU has too little free memory for it") from error


def _compare_with_autograd(
    run: RunSpec, create_executor: Callable[[RunSpec], Executor]
) -> tuple[str | None, bool]:
    """Return the cause of a failure, if any, and whether the sample could have shown one."""
    row_count = 2 * run.batch_size + run.batch_size // 3 + 1  # The last batch is short.
    sample = replace(
        run,
        train=run.train[np.arange(min(row_count, len(run.train)))],
        evaluation=run.evaluation
        and run.evaluation[np.arange(min(row_count, len(run.evaluation)))],
    )
    engine = AutogradEngine(run.engine.config)
    reference = replace(sample, engine=engine)
    expected, perturbed = (
        _train_sample(reference, lambda each: engine.create_executor([each]), perturbation)
        for perturbation in (0, _PERTURBATION)
    )
    try:
        actual = _train_sample(sample, create_executor, 0)
    except (torch.OutOfMemoryError, EngineUnavailableError):
        raise
    except Exception as error:  # A missing compiler or an unsupported GPU can raise anything.
        return f"it fails to build or to run ({format_cause(error)})", True
    if not all(np.isfinite(array).all() for array in (*expected.values(), *perturbed.values())):
        return None, False
    for name, values in expected.items():
        norm, noise = np.linalg.norm(values), np.linalg.norm(perturbed[name] - values)
        difference = np.linalg.norm(actual[name] - values)
        if not difference <= _TOLERANCE * norm + _PERTURBATION_MARGIN * noise + 1e-6:
            return (
                f"its {name} differ from autograd's by {difference:.2g}, at a norm of {norm:.2g}",
                True,
            )
    return None, bool(expected["weight changes"].any())


def _train_sample(
    run: RunSpec, create_executor: Callable[[RunSpec], Executor], perturbation: float
) -> dict[str, np.ndarray]:
    """Return the results of a few epochs by name, and restore the run's state."""
    state = run.engine.state
    initial, arrays = state.snapshot(optimizer=True), []
    try:
        if perturbation:
            factors = np.random.default_rng(0).normal(1, perturbation, len(state.values))
            state.values.mul_(state.values.new_tensor(factors))
        with closing(create_executor(run)) as executor:
            is_evaluated = np.full(_EPOCH_COUNT, run.evaluation is not None)
            while len(is_evaluated):
                results = executor.train_epochs({run: is_evaluated})[run]
                is_evaluated = is_evaluated[len(results.max_abs) :]
                phases = filter(None, (results.train, results.evaluation))
                arrays.append(
                    [np.array(array, float).ravel() for phase in phases for array in phase]
                )
        changes = (state.values - initial.values).double().cpu().numpy()
    finally:
        state.restore(initial)
    names = [
        f"{phase} {field}"
        for phase in ("training", "evaluation")
        for field in ("losses", "outputs", "penalties")
    ]
    columns = map(np.concatenate, zip(*arrays, strict=True))
    return dict(zip(names, columns, strict=False)) | {"weight changes": changes}


@cache
def _get_versions() -> tuple[str, ...]:
    triton = [each.version for each in importlib.metadata.distributions(name="triton")]
    return torch.__version__, *triton, hash_sources("cuda"), hash_sources("autograd")
