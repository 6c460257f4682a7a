"""`mlp evaluate`."""

from argparse import Namespace

import numpy as np

from mlp.cli import input_table, match_columns, scores
from mlp.cli.console import print_status
from mlp.cli.input_table import Report
from mlp.cli.saved_model import SavedModel
from mlp.cli.target import CLASSIFICATION, REGRESSION, normalize_labels, read_target, read_weights
from mlp.tables.cells import format_row_count
from mlp.tables.parsing.values import convert_to_inferred_dtype


def run_command(args: Namespace) -> Report:
    model = SavedModel(args)
    if model.labels is None and model.n_outputs > 1:
        raise ValueError(f"The model has {model.n_outputs} targets. Use evaluate() in Python.")
    if args.importance and model.estimator is None:
        raise ValueError("--importance needs a model from mlp train, not a single network.")
    if args.importance and args.weight:
        raise ValueError("--importance does not support --weight. Remove one of them.")
    if not (name := args.target or model.target_name):
        raise ValueError("The model file records no target name. Pass --target.")
    with match_columns.open_model_input(model, args) as file:
        mapping = match_columns.ColumnMapping(model, file, args)
        (name,) = mapping.select_passthrough_columns([name], "the target")
        weight_columns = mapping.select_passthrough_columns(
            [args.weight] if args.weight else [], "--weight"
        )
        table, passthrough = mapping.split_columns(
            input_table.assign_row_numbers(file.read(mapping.raw_string_columns))
        )
    raw_target, read_metadata = passthrough[name], input_table.get_read_metadata(file, len(table))
    print_status(args, input_table.format_read_summary(read_metadata))
    if model.has_column_names and raw_target.name in model.names:
        raise ValueError(f"{raw_target.name!r} is an input of this model. Pass another --target.")
    task = CLASSIFICATION if model.target.n_classes else REGRESSION
    y, _ = read_target(raw_target, read_metadata["decimal"], task)
    if model.labels is not None:
        y = normalize_labels(y, model.labels)
    if len(y) < len(table):
        table = table.loc[y.index]

    weights = None
    for name in weight_columns:
        weights = read_weights(
            convert_to_inferred_dtype(passthrough.loc[y.index, name], read_metadata["decimal"])
        ).to_numpy()
    target = model.target
    target_values, outputs = target.read(y), model.predict_outputs(table)
    baseline_outputs = np.broadcast_to(target.baseline(target_values, weights), outputs.shape)
    results = {
        "scores": target.scores(target_values, outputs, weights),
        "baseline": target.scores(target_values, baseline_outputs, weights),
    }
    title = f"{y.name!r}, on {format_row_count(len(y))}:"
    scores.print_scores(title, {"model": results["scores"]}, results["baseline"])
    if args.importance and model.estimator is not None:
        importances = model.estimator.permutation_importance(table, y)
        print(f"\nRise in {next(iter(results['scores']))} when a column is shuffled:")
        print(importances.to_string(float_format=scores.format_score))
        results["importance"] = importances.to_dict()
    summary = {
        "data": read_metadata,
        "rows": len(y),
        "dropped_rows": read_metadata["rows"] - len(y),
    }
    return summary | {"target": y.name, "task": task} | results
