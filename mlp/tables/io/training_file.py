"""The metadata of a training file, which is saved with the model."""

from dataclasses import asdict, dataclass, field
from typing import Any

from mlp.tables.cells import validate_column_names


@dataclass
class TrainingFile:
    """The training file's read options, for parsing later files consistently. None is unknown.

    Attributes:
        columns: All its columns in order, with the target and those that were dropped.
        key: The name of its row identifier column.
        encoding, sep, decimal: As for `read_table`.
    """

    columns: list[str] = field(default_factory=list)
    key: str | None = None
    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None

    @classmethod
    def of(cls, metadata: dict[str, Any]) -> "TrainingFile":
        """Create an instance from the `attrs` that `read_table` records on a frame."""
        options = {name: metadata.get(name) for name in ("encoding", "sep", "decimal")}
        return cls([], **{name: text for name, text in options.items() if isinstance(text, str)})

    @classmethod
    def from_dict(cls, data: Any) -> "TrainingFile":
        """Deserialise and validate untrusted data from a model file."""
        file = cls(**data)
        present_fields = [text for text in (file.key, file.encoding, file.sep) if text is not None]
        is_valid = (
            asdict(file) == data
            and type(file.columns) is list
            and all(type(text) is str for text in file.columns + present_fields)
            and file.decimal in (None, ".", ",")
        )
        if not is_valid:
            raise ValueError("invalid fields in the training file's metadata")
        validate_column_names(file.columns)
        return file
