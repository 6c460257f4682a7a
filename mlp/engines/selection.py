"""Selecting the engine for a model, by what each engine supports and by its estimated cost."""

from collections.abc import Callable, Container

from mlp.engines.autograd.engine import AutogradEngine
from mlp.engines.cpu import loader
from mlp.engines.cuda import engine as cuda_engine
from mlp.engines.cuda.graph import GraphEngine
from mlp.engines.interface import Engine, TrainingConfig
from mlp.engines.parameter_store import is_altered
from mlp.engines.program import support
from mlp.engines.program.lowering import lower_network
from mlp.engines.program.operations import Program
from mlp.layers import Rescaling
from mlp.utils.validation import is_built_in

ENGINE_NAMES = ("auto", "compiled", "autograd", "cuda_graph")
# By device type. Each takes a configuration, its program and whether it trains, and returns the
# engine or the reason why it is unsupported.
COMPILED_ENGINES: dict[str, Callable[[TrainingConfig, Program, bool], Engine | str]] = {
    "cpu": lambda *arguments: loader.load_compiled(lambda module: module.create_engine(*arguments)),
    "cuda": lambda config, program, trains: cuda_engine.create_engine(config, program),
}


def select_engine(
    name: str,
    config: TrainingConfig,
    *,
    trains: bool,
    batch_size: int,
    failures: Container[str],
) -> Engine:
    """Return the named engine or, for "auto", the fastest one that can run `config`.

    Args:
        trains: If False, the engine need only be ready to predict and to score.
        batch_size: The cost model's input. No timing is, so that a seed repeats its result.
        failures: The names of engines that failed to build or failed their self-check.
    """
    for candidate in ("compiled", "cuda_graph"):
        if name not in ("auto", candidate) or candidate in failures:
            continue
        if candidate == "compiled":
            engine = _create_compiled_engine(config, trains)
        else:
            engine = _get_unsupported_reason(config, ("cuda",)) or GraphEngine(config)
        if isinstance(engine, str) and name != "auto":
            raise ValueError(f"The {name} engine cannot run {engine}. Use engine='auto'.")
        if isinstance(engine, Engine) and (name != "auto" or engine.is_fastest_at(batch_size)):
            return engine
    return AutogradEngine(config)


def _create_compiled_engine(config: TrainingConfig, trains: bool) -> Engine | str:
    """Return the kernel engine of the model's device, or the reason why it is unsupported."""
    reason = _get_unsupported_reason(config, COMPILED_ENGINES)
    if reason := reason or support.get_unsupported_reason(config):
        return reason
    return COMPILED_ENGINES[config.state.device.type](config, lower_network(config), trains)


def _get_unsupported_reason(config: TrainingConfig, device_types: Container[str]) -> str | None:
    """Return why an engine that runs no Python in a step cannot run `config`, or None."""
    network, device = config.network, config.state.device
    if device.type not in device_types:
        return f"on the device {str(device)!r}"
    if network is None or not all(map(is_built_in, network.layers)):
        return "a module or layer of your own"
    if any(map(is_altered, network.modules())) or any(
        p._backward_hooks for p in network.parameters()
    ):
        return "a model with hooks"
    for layer in network.layers:
        if isinstance(layer, Rescaling) and not layer.is_elementwise:  # Read anew at each step.
            return "a Rescaling with a value for each column"
        functions = [
            function
            for _, function in (*layer.get_regularized_weights(), *layer.get_constrained_weights())
        ]
        functions += filter(None, [layer.activity_regularizer])
        if not all(map(is_built_in, functions)):
            return "a regulariser or a constraint of your own"
    if not is_built_in(config.loss) or config.loss.name == "custom":
        return "a loss of your own"
    return None
