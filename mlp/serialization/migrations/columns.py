"""Migration of an estimator's column metadata from format version 1."""

from typing import Any

from mlp.serialization.container import Metadata

_FIRST_TWO_DIGIT_YEAR = 1969


def migrate_columns_from_version_1(document: Metadata) -> Metadata:
    """Return `document` with migrated columns that encode every table as version 1 did."""
    old = document["columns"]
    file = dict.fromkeys(("key", "encoding", "sep", "decimal"))
    new = {
        "named": old["named"],
        "columns": [_migrate_column(dict(column)) for column in old["columns"]],
        "file": file | {"columns": old.get("in_file", [])},
    }
    return document | {"columns": new}


def _migrate_column(column: dict[str, Any]) -> dict[str, Any]:
    """Migrate one column, preserving its `pooled` categories and its fixed UTC offset."""
    offset = column.pop("utc_offset")
    column["date_format"] = {
        "order": column.pop("date_order"),
        "first_year": _FIRST_TWO_DIGIT_YEAR,
        "zone": None,
        "offsets": [] if offset is None else [offset],
    }
    column["has_missing"] = column.pop("has_gaps")
    return column | {"minutes_first": False}
