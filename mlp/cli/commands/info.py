"""`mlp info`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from mlp.cli import scores
from mlp.cli.input_table import Report
from mlp.cli.report import print_columns
from mlp.cli.saved_model import load_without_code
from mlp.cli.target import CLASSIFICATION, REGRESSION
from mlp.estimators.base import Estimator, get_saved_options
from mlp.estimators.estimators import MLPClassifier
from mlp.serialization import container
from mlp.serialization.model_file import load
from mlp.tables.cells import MAX_COLUMNS, as_text, quote_values
from mlp.training import saving
from mlp.training.loading import CustomCodeRequiredError
from mlp.training.trainer import get_learner


def run_command(args: Namespace) -> Report:
    summary: Report = {"model": args.model, "mlp_version": None, "format_version": None}
    if Path(args.model).suffix.lower() in container.KERAS_SUFFIXES:
        metadata = saving.serialize_setup(get_learner(load_without_code(args.model, "cpu")))
        print(f"{args.model}: a Keras file")
    else:
        metadata, _ = container.read_container(args.model)
        mlp_version, format_version = (
            metadata.get("mlp_version", "0.1.0"),
            metadata["format_version"],
        )
        summary |= {"mlp_version": mlp_version, "format_version": format_version}
        print(f"{args.model}: saved by mlp {mlp_version}, in format version {format_version}")
    try:
        model = load(args.model, device="cpu")  # Loading also validates the metadata.
    except CustomCodeRequiredError:
        model = None
    try:
        return summary | (
            _report_estimator(model) if isinstance(model, Estimator) else _report_trainer(metadata)
        )
    except (KeyError, TypeError) as error:
        raise ValueError(f"{args.model} has malformed metadata: {error}.") from error


def _report_estimator(model: Estimator) -> Report:
    columns = model.columns_
    task = CLASSIFICATION if isinstance(model, MLPClassifier) else REGRESSION
    summary: Report = {"task": task, "target": model.target_name_, "rows": model.n_rows_}
    print(f"Task: {task}" + (f" of {model.target_name_!r}" if model.target_name_ else ""))
    if isinstance(model, MLPClassifier):
        summary |= {"classes": list(map(as_text, model.classes_)), "threshold": model.threshold_}
        print(f"Classes: {quote_values(summary['classes'], 20)}")
        if model.threshold_ is not None:
            print(f"Threshold: {model.threshold_:.3g}, for {as_text(model.positive_class_)!r}")
    print("Training rows:", "not recorded" if model.n_rows_ is None else f"{model.n_rows_:,}")
    unused_columns = [
        n for n in columns.file.columns if n not in (*columns.names, model.target_name_)
    ]
    excluded = columns.left_out | dict.fromkeys(unused_columns, "not an input")
    print_columns("Used", columns.kinds, MAX_COLUMNS)
    print_columns("Left out", excluded, MAX_COLUMNS)
    options = get_saved_options(model)
    network_count = len(model.ensemble_.networks)
    print(f"Networks: {network_count}\nOptions: {_format_options(options)}")
    scores.print_scores("Out of fold:", {"model": model.oof_scores_}, baseline={})
    summary |= {"columns": columns.kinds, "left_out": excluded, "networks": network_count}
    return summary | {"options": options, "scores": model.oof_scores_}


def _report_trainer(metadata: container.Metadata) -> Report:
    """Print and return a trainer's summary from `metadata`, which is readable without user code."""
    schema, network = metadata["schema"], metadata["network"]
    options = {name: metadata[name] for name in ("loss", "optimizer", "metrics", "scale_target")}
    print("A single network, whose file records no rows or scores")
    columns = dict.fromkeys(schema["columns"] or (), "number")
    print_columns("Used", columns, MAX_COLUMNS)
    if not columns:
        print(f"Inputs: {schema['n_inputs']} numbers, by position")
    if schema["targets"]:
        print(f"Targets: {quote_values(schema['targets'], 20)}")
    for layer in network["layers"] if network else ():
        print(f"Layer: {_format_options(layer)}")
    for name, value in options.items():
        formatted = _format_options(value) if isinstance(value, dict) else value
        print(
            f"{name.replace('_', ' ').capitalize()}: {'your own' if value is None else formatted}"
        )
    summary = {"task": None, "columns": columns, "inputs": schema["n_inputs"]}
    return summary | {"targets": schema["targets"], "network": network, "options": options}


def _format_options(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)
