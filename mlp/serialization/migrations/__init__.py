"""Migration of model files from earlier format versions to the current one."""

from mlp.serialization.container import Metadata, Tensors
from mlp.serialization.migrations import columns, estimators


def migrate_document(document: Metadata, tensors: Tensors) -> tuple[Metadata, Tensors]:
    """Return `document` and `tensors` in the current format version."""
    if document["format_version"] > 1 or document["kind"] == "trainer":
        return document, tensors  # A trainer's document has only gained optional entries.
    return estimators.from_version_1(columns.migrate_columns_from_version_1(document), tensors)
