"""Export of a model to one ONNX file, which onnxruntime runs without torch or mlp."""

from importlib.util import find_spec
from typing import Any

from mlp.utils.atomic_write import PathLike, check_writable, write_atomically


def export_onnx(model: Any, path: PathLike) -> None:
    """Write an estimator or a `Trainer` at `path`, with its encoding, scaling and labels.

    The file has an input for each column that the model uses, under the column's name and shaped
    (rows,): float64 numbers with NaN for missing, categories as strings with "" for missing, and
    dates as seconds since 1970. A `Trainer` that was fitted on an array has the one input `x`.
    The outputs are `prediction` and, for a classifier, `probabilities`.

    Args:
        model: An `MLPClassifier`, an `MLPRegressor` or a `Trainer`.
        path: The output file, which is replaced atomically.

    Example:
        export_onnx(mlp.load("houses.safetensors"), "houses.onnx")
    """
    from mlp.estimators.base import Estimator
    from mlp.training.trainer import Trainer

    if not isinstance(model, Estimator | Trainer):
        raise TypeError(f"model must be an estimator or a Trainer, not a {type(model).__name__}.")
    for package in ("onnx",) if isinstance(model, Estimator) else ("onnx", "onnxscript"):
        if find_spec(package) is None:
            raise ImportError(
                f"Exporting needs the package {package}. Install the onnx extra, or run "
                "pip install onnx onnxscript."
            )
    check_writable(path)
    if isinstance(model, Estimator):
        from mlp.serialization.onnx.estimator import convert_estimator_to_onnx

        exported = convert_estimator_to_onnx(model._fitted_state)
    else:
        from mlp.serialization.onnx.trainer import convert_trainer_to_onnx

        exported = convert_trainer_to_onnx(model)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(exported.SerializeToString())
