"""The report of column types, missing values and the task, printed before training."""

import re

from mlp.cli.input_table import Report
from mlp.cli.target import CLASSIFICATION
from mlp.cli.training_data import TrainingSetup
from mlp.tables.cells import as_text, quote_values
from mlp.tables.encoding.encoder import Columns

_MAX_PRINTED_NAMES = 6
_YEAR_PATTERN = re.compile(r"year|date|연도|년도")
_PERIOD_PATTERN = re.compile(r"time|timestamp|t|period|quarter|month|week|day|날짜|일자|월|주차")


def print_data_report(setup: TrainingSetup, columns: Columns) -> Report:
    """Print the column and target report, and return its entries for --json."""
    excluded = columns.left_out | setup.excluded_columns
    print_columns("Used", columns.kinds)
    print_columns("Left out", excluded)
    missing_counts = {
        column.name: column.n_missing for column in columns.used.values() if column.n_missing
    }
    if missing_counts:
        names = sorted(missing_counts, key=missing_counts.__getitem__, reverse=True)
        top_names, omitted_count = names[:_MAX_PRINTED_NAMES], len(names) - _MAX_PRINTED_NAMES
        counts = ", ".join(f"{quote_values([name])} {missing_counts[name]:,}" for name in top_names)
        suffix = f" and {omitted_count:,} more columns" if omitted_count > 0 else ""
        print(f"Missing values ({sum(missing_counts.values()):,} cells): {counts}{suffix}")
    for column in columns.used.values():
        if column.n_numbers and column.levels:
            qualifiers = quote_values(filter(None, column.levels))
            print(f"In {column.name!r}, kept beside the {column.kind}s: {qualifiers}")
    summary: Report = {"columns": columns.kinds, "left_out": excluded, "missing": missing_counts}

    y, task = setup.y, setup.summary["task"]
    if task == CLASSIFICATION:
        summary["classes"] = {as_text(label): int(n) for label, n in y.value_counts().items()}
        target_summary = (
            f"{len(summary['classes']):,} classes: {quote_values(summary['classes'], 10)}"
        )
    else:
        target_summary = f"from {y.min():.10g} to {y.max():.10g}"
    print(f"Task: {task} of {y.name!r}, {target_summary}.")
    return summary


def print_columns(heading: str, types: dict[str, str], limit: int = _MAX_PRINTED_NAMES) -> None:
    """Print one line per distinct value of `types`: a column type or an exclusion reason."""
    for kind in dict.fromkeys(types.values()):
        names = [name for name in types if types[name] == kind]
        print(f"{heading} ({kind}, {len(names):,}): {quote_values(names, limit)}")


def format_score_context(setup: TrainingSetup) -> str:
    """Return a suffix for a score table's title that names the groups, time and weights used."""
    suffix = ""
    if setup.groups is not None:
        suffix += f", of new groups by {setup.groups.name!r}"
    if setup.model.time is not None:
        suffix += f", later in {setup.model.time!r} than those trained on"
    if setup.weights is not None:
        suffix += f", weighted by {setup.weights.name!r}"
    return suffix


def get_forecast_warning(setup: TrainingSetup, types: dict[str, str]) -> str | None:
    """Return a warning if the table has a time-like column but --time is unset, or else None."""
    if setup.model.time is not None:
        return None
    time_columns = [name for name, kind in types.items() if kind == "date"]
    for name in (name for name, kind in types.items() if kind == "number"):
        is_period = (
            _PERIOD_PATTERN.fullmatch(name.lower()) and setup.table[name].is_monotonic_increasing
        )
        if is_period or _YEAR_PATTERN.fullmatch(name.lower()):
            time_columns.append(name)
    if not time_columns:
        return None
    return (
        "This score is not a forecast's: its rows come from the same period as the training "
        f"rows. To predict later rows, pass --time {time_columns[0]!r}."
    )
