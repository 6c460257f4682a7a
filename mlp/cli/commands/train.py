"""`mlp train`."""

import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from mlp.cli import console, model_path, report, scores, training_data
from mlp.cli.input_table import Report
from mlp.cli.training_data import TrainingSetup
from mlp.estimators.base import Estimator
from mlp.estimators.estimators import MLPClassifier
from mlp.tables.cells import as_text, format_row_count
from mlp.tables.encoding.column_types import select_key_column
from mlp.tables.encoding.encoder import Columns
from mlp.tables.io.training_file import TrainingFile
from mlp.utils.atomic_write import write_atomically
from mlp.utils.exceptions import ExcludedColumnsWarning


def run_command(args: Namespace) -> Report:
    output_path, plot_paths = model_path.resolve_output_paths(args)
    setup = training_data.prepare_training(args)
    model, y, summary = setup.model, setup.y, setup.summary
    if args.out is None:
        model_path.reject_different_target(output_path, summary["target"])
    forecast_warning = None

    def report_columns(columns: Columns) -> None:
        nonlocal setup, forecast_warning
        columns.file = _build_training_file(setup, columns)
        summary.update(report.print_data_report(setup, columns))
        forecast_warning = report.get_forecast_warning(setup, summary["columns"])
        console.print_training_status(args)
        setup = setup._replace(table=pd.DataFrame())  # Free its memory for training.

    warnings.simplefilter("ignore", ExcludedColumnsWarning)  # The report lists those columns.
    model.fit(setup.table, y, setup.weights, groups=setup.groups, on_columns=report_columns)
    model.save(output_path)
    print(f"Trained on the device {model.device_}.")

    is_scored = ~np.isnan(model.oof_prediction_.reshape(len(y), -1)[:, 0])
    row_count = format_row_count(int(is_scored.sum()))
    title = f"Out of fold, on {row_count}{report.format_score_context(setup)}:"
    scores.print_scores(title, {"model": model.oof_scores_}, model.oof_baseline_)
    if isinstance(model, MLPClassifier) and model.positive_class_ is not None:
        summary |= _report_threshold(model)
    scores.warn_if_no_improvement(model.oof_scores_, model.oof_baseline_)
    if forecast_warning:
        console.print_note(forecast_warning)

    print(f"\nSaved the model to {output_path}")
    for path in filter(Path.is_file, plot_paths):  # Remove stale plots even if plotting fails.
        path.unlink()
        if args.no_plots:
            print(f"Removed {path}, which showed an earlier model.")
    if not args.no_plots:
        _save_plots(model, y[is_scored], model.oof_prediction_[is_scored], plot_paths)
    return summary | {
        "copies": model.n_copies_,
        "device": model.device_,
        "scored_rows": int(is_scored.sum()),
        "scores": model.oof_scores_,
        "baseline": model.oof_baseline_,
        "model": str(output_path),
        "plots": [] if args.no_plots else list(map(str, plot_paths)),
    }


def _build_training_file(setup: TrainingSetup, columns: Columns) -> TrainingFile:
    """Return the training file's metadata, including the key column that `predict` copies.

    Ties between keys go to a column that the user excluded. The fallback is the time column.
    """
    file = TrainingFile.of(setup.summary["data"])
    identifiers = [name for name, reason in columns.left_out.items() if reason == "identifier"]
    time = setup.model.time
    file.columns, file.key = (
        setup.file_columns,
        select_key_column(setup.key_candidates + identifiers) or time,
    )
    return file


def _report_threshold(model: MLPClassifier) -> Report:
    label, threshold = as_text(model.positive_class_), model.threshold_
    threshold_text = (
        "" if threshold is None else f", predicted from a probability of {threshold:.3g}"
    )
    print(f"The positive class is {label!r}{threshold_text}.")
    if threshold is None and model.positive_class_ not in model.oof_labels_:
        console.print_note(
            f"No row is predicted {label!r}, because its probability is never the higher. Rank the "
            "rows with predict --proba, or tune the threshold with --threshold f1."
        )
    return {"positive_class": label, "threshold": threshold}


def _save_plots(model: Estimator, y: pd.Series, predicted: np.ndarray, paths: list[Path]) -> None:
    from mlp import plots

    curve_figure = plots.learning_curves(model.learning_curve_)
    curve_figure.suptitle("The whole ensemble, validated out of fold", fontsize="medium")
    if isinstance(model, MLPClassifier):
        prediction_figure = plots.confusion_matrix(y, model.oof_labels_)
        label_text = "".join(map(as_text, model.classes_))
    else:
        prediction_figure, label_text = plots.real_vs_predicted(y, predicted), str(y.name)
    with warnings.catch_warnings(
        record=True
    ) as caught_warnings:  # matplotlib warns per missing glyph.
        for figure, path in zip((curve_figure, prediction_figure), paths, strict=True):
            with write_atomically(path) as temporary_path:
                figure.savefig(temporary_path, dpi=120)
            print(f"Saved a plot to {path}")
    if caught_warnings and not label_text.isascii():
        console.print_note("The plots show boxes for characters that no installed font has.")
