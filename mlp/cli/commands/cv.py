"""`mlp cv`."""

import warnings
from argparse import Namespace

from mlp.cli import console, report, scores, training_data
from mlp.cli.input_table import Report
from mlp.model_selection.cross_validation import cross_validate
from mlp.tables.encoding.encoder import Columns
from mlp.utils.exceptions import ExcludedColumnsWarning


def run_command(args: Namespace) -> Report:
    setup = training_data.prepare_training(args)
    summary = setup.summary

    def report_columns(columns: Columns) -> None:
        summary.update(report.print_data_report(setup, columns))
        console.print_training_status(args)

    warnings.simplefilter("ignore", ExcludedColumnsWarning)  # The report lists those columns.
    result = cross_validate(
        setup.model,
        setup.table,
        setup.y,
        args.folds,
        sample_weight=setup.weights,
        groups=setup.groups,
        verbose=1 if console.should_show_progress(args) else 0,
        on_columns=report_columns,
    )
    device = result.estimators[0].device_
    print(f"Trained on the device {device}.")

    fold_scores = {
        f"fold {fold_number}": row.to_dict() for fold_number, row in result.scores.iterrows()
    }
    mean, std = result.scores.mean().to_dict(), result.scores.std().to_dict()
    baseline = result.baseline.mean().to_dict()
    title = (
        f"Cross-validation, on rows that each fold held out{report.format_score_context(setup)}:"
    )
    scores.print_scores(title, fold_scores | {"mean": mean, "standard deviation": std}, baseline)
    scores.warn_if_no_improvement(mean, baseline)
    if forecast_warning := report.get_forecast_warning(setup, summary["columns"]):
        console.print_note(forecast_warning)
    return summary | {
        "device": device,
        "folds": list(fold_scores.values()),
        "scores": mean,
        "std": std,
        "baseline": baseline,
    }
