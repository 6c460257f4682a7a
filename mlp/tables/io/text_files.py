"""Encoding and separator detection for text files, and splitting of their lines into cells."""

import codecs
import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mlp.tables.io.header import SAMPLE_ROWS, NumberedRows, Row
from mlp.tables.io.training_file import TrainingFile
from mlp.tables.parsing.numerals import is_number
from mlp.utils.exceptions import Option, OptionError

ENCODINGS = ("utf_8", "cp949", "cp1252")
# A tie goes to the earlier separator, because commas also occur inside numbers.
SEPARATORS = "\t;,|"

_CHUNK_BYTES = 1 << 18
_SAMPLE_WORDS = 1000
_NON_ASCII_WORD = re.compile(rb"(?<![\w\x80-\xff])\w*[\x80-\xff][\w\x80-\xff]*")
_COMMON_HANGUL = re.compile(rb"\w*(?:[\xa1-\xfe]{2}\w*)*?[\xb0-\xc8][\xa1-\xfe]")  # KS X 1001.
_ENCODING_HINT = ("Set ", Option("encoding"), ", or save it as CSV UTF-8.")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ARFF_NAME = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)", re.IGNORECASE)
_ARFF_CELL = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)\s*")


def read_text_lines(
    path: Path, metadata: dict[str, Any], training_file: TrainingFile
) -> NumberedRows:
    """Yield (line number, row) pairs, and set `encoding` and `sep` in `metadata`."""
    metadata["encoding"] = metadata["encoding"] or _detect_encoding(path, training_file.encoding)
    line_number = 1
    try:
        with path.open(encoding=metadata["encoding"], newline="") as file:
            lines = (line.replace("\0", "").lstrip("\ufeff") for line in file)
            if path.suffix.lower() == ".arff":
                metadata["header"] = True
                yield from _parse_arff_lines(lines)
                return
            head = list(islice(lines, SAMPLE_ROWS))
            sep = metadata["sep"] = _resolve_separator(head, metadata["sep"], training_file.sep)
            source: Iterable[str] = chain(head, lines)
            if sep == " ":
                source = (line.replace("\t", " ").strip() for line in source)
            csv.field_size_limit(2**31 - 1)  # Free text can be long.
            reader = csv.reader(source, delimiter=sep, skipinitialspace=True, strict=True)
            for row in _pad_short_header(reader, head, sep):
                if reader.line_num > line_number and any(_is_ditto(cell, sep) for cell in row):
                    raise csv.Error("replace the ditto mark with its value")
                yield line_number, row
                line_number = reader.line_num + 1
    except (UnicodeError, LookupError) as error:
        problem = f"The file cannot be decoded as {metadata['encoding']!r}. "
        raise OptionError(problem, *_ENCODING_HINT) from error
    except csv.Error as error:
        raise ValueError(
            f"Line {line_number} has an unescaped or unclosed quotation mark, "
            f"or a ditto mark ({error}). "
            'Correct it: a quotation mark inside quotes is written "".'
        ) from error


def can_parse_directly(path: Path, metadata: dict[str, Any], first_line: int, header: str) -> bool:
    """Return whether all rows from `first_line` on are complete and their text is normalised.

    If so, pandas can parse the file directly. It would silently pad a short row.
    """
    sep = (metadata["sep"] or " ").encode()  # Workbooks and ARFF files have none.
    if (
        sep == b" "
        or len(sep) > 1
        or codecs.lookup(metadata["encoding"]).name[:6] in ("utf-16", "utf-32")
    ):
        return False
    with path.open("rb") as file:
        if any(line.count(b'"') % 2 or b"\r" in line[:-2] for line in islice(file, first_line - 1)):
            return False
        for chunk in _read_chunks(file):
            if not _has_complete_rows(chunk, sep, metadata["width"]):
                # Cells may contain line breaks, and the chunk may have ended inside such a cell.
                extra_lines: list[bytes] = []
                n_quotes = chunk.count(b'"')
                while (
                    n_quotes % 2 and len(extra_lines) < _CHUNK_BYTES and (line := file.readline())
                ):
                    extra_lines.append(line)
                    n_quotes += line.count(b'"')
                chunk += b"".join(extra_lines)
                if not _has_complete_rows(_remove_quoted_cells(chunk, sep), sep, metadata["width"]):
                    return False
            if chunk.isascii():
                if header.isascii() and header and header.encode() in chunk:
                    return False
                continue
            text = chunk.decode(metadata["encoding"], "replace")
            needs_cleaning = any(
                substring and substring in text
                for substring in (header, *"\xa0\u200b\ufeff\ufffd〃")
            )
            if needs_cleaning or not unicodedata.is_normalized("NFC", text):
                return False
    return True


def _has_complete_rows(chunk: bytes, sep: bytes, width: int) -> bool:
    """Return whether every line has `width` cells, comparing only the delimiter bytes."""
    other_bytes = bytes(set(range(256)) - set(sep + b'"\r\n\0'))
    delimiters = chunk.translate(None, other_bytes).replace(b"\r\n", b"\n")
    if b'""""' in delimiters and b'""""' in chunk:  # A ditto mark in quotes.
        return False
    if b'"' in delimiters:
        delimiters = re.sub(rb'"[^"\n]*"', b"", delimiters.replace(b'""', b""))
    delimiters += b"" if chunk.endswith(b"\n") else b"\n"
    row = sep * (width - 1) + b"\n"
    return delimiters == row * (len(delimiters) // len(row))


def _remove_quoted_cells(chunk: bytes, sep: bytes) -> bytes:
    """Remove each correctly quoted cell, unless its opening quote could be a ditto mark."""
    end = re.escape(sep) + rb"\r\n"
    cell = rb'"(?<![^%b]")(?![ "%b])[^"]*+(?:""[^"]*+)*+"(?![^%b])' % (end, end, end)
    return re.sub(cell, b"", chunk)


def _read_chunks(file: Any) -> Iterator[bytes]:
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk + file.readline()


def _detect_encoding(path: Path, training_encoding: str | None) -> str:
    """Return the encoding that decodes the non-ASCII words. Raises OptionError if ambiguous."""
    with path.open("rb") as file:
        if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf_16"
        chunk_words = (
            _NON_ASCII_WORD.findall(chunk) for chunk in _read_chunks(file) if not chunk.isascii()
        )
        words = list(dict.fromkeys(islice(chain.from_iterable(chunk_words), _SAMPLE_WORDS)))
    decoded_texts = {name: b" ".join(words).decode(name, "replace") for name in ENCODINGS}
    valid_encodings = [name for name, text in decoded_texts.items() if "\ufffd" not in text]
    if "utf_8" in valid_encodings:
        return "utf_8"
    n_invalid = decoded_texts["utf_8"].count("\ufffd")
    if (
        not valid_encodings
        or sum(character > "\x7f" for character in decoded_texts["utf_8"]) >= 2 * n_invalid
    ):
        word = next(word for word in decoded_texts["utf_8"].split(" ") if "\ufffd" in word)
        problem = (
            f"The file has invalid bytes, as in {word[:30]!r}, "
            f"or is not in {', '.join(ENCODINGS)}. "
        )
        raise OptionError(problem, *_ENCODING_HINT)
    is_korean = 2 * sum(1 for word in words if _COMMON_HANGUL.match(word)) >= len(words)
    if len(valid_encodings) == 1 or is_korean:
        return valid_encodings[0]
    if training_encoding in valid_encodings:
        return training_encoding
    examples = " and ".join(f"{words[0].decode(name)[:30]!r} in {name}" for name in valid_encodings)
    raise OptionError(
        f"The encoding is ambiguous: one word decodes as {examples}. ", *_ENCODING_HINT
    )


def _resolve_separator(head: list[str], provided_sep: str | None, training_sep: str | None) -> str:
    """Return the separator, and clear Excel's `sep=` line in `head`."""
    if declaration := head and re.match(r'"?sep=(.)"?[;,\t]*\s*$', head[0], re.IGNORECASE):
        head[0] = ""
        provided_sep = provided_sep or declaration[1]
    if provided_sep is None:
        sep = _sniff_separator(head)
        if sep in (None, "\t") and _is_whitespace_separated(head, sep):
            return " "
        return sep or (training_sep if training_sep in list(SEPARATORS) else None) or ","
    sep = {"\\t": "\t", "tab": "\t", "space": " "}.get(provided_sep, provided_sep)
    if len(sep) != 1 or sep in '"\r\n':
        raise OptionError(Option("sep"), f" must be one character, such as ',', not {sep!r}.")
    return sep


def _sniff_separator(head: list[str]) -> str | None:
    # Only separators outside quotes count, and the sniffer is slow on everything else.
    masked_text = re.sub(rf'"[^"]*"|[^"{SEPARATORS}\r\n]+', "x", "".join(head))
    lines = [line for line in masked_text.splitlines() if line]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    for sample in (lines, lines[len(lines) // 2 :], lines[:1]):  # Titles or bad rows may mislead.
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(sample).replace('"', ""), SEPARATORS).delimiter
    return None


def _is_whitespace_separated(head: list[str], sep: str | None) -> bool:
    """Return whether runs of spaces and tabs separate the columns, where `sep` alone does not."""
    lines = [re.sub(r'"[^"]*"', '"', line.strip()) for line in head if line.strip()]
    body = lines[len(lines) // 2 :]
    widths = {len(line.split()) for line in body}
    if len(widths) != 1 or (width := widths.pop()) < 2:
        return False
    n_numbers = min(sum(map(is_number, line.split())) for line in body)
    if sep is None:  # A single column may also contain spaces: "John Smith", "12 kg".
        n_names = len(lines[0].split())
        # R's header is one cell short.
        has_header = n_names == width or n_names == width - 1 > 1
        is_aligned = all("  " in line for line in lines)
        return n_numbers > 1 or (has_header and (n_numbers > 0 or is_aligned or '"' in body[0]))
    if any("\t\t" in line for line in lines):
        return n_numbers > 1 and all(len(line.split()) == width for line in lines[1:])
    cells = [cell.split() for line in body for cell in line.split("\t")]
    has_joined_numbers = any(len(cell) > 1 and all(map(is_number, cell)) for cell in cells)
    return has_joined_numbers and len(lines[0].split()) == width


def _pad_short_header(reader: Iterator[Row], head: list[str], sep: str) -> Iterator[Row]:
    """Yield the rows, prepending an empty name if the header omits the row-name column.

    R's write.table writes such headers.
    """
    with suppress(csv.Error):
        lines = [line.strip() if sep == " " else line for line in head if line.strip()]
        header, *rows = [*csv.reader(lines, delimiter=sep, skipinitialspace=True)] or [[]]
        is_short = rows and all(len(row) == len(header) + 1 for row in rows[:-1] or rows)
        are_names = len({row[0] for row in rows}) == len(rows) and any(row[-1] for row in rows)
        # Without quotes, an extra comma is more likely a thousands separator.
        are_quoted = sep != "," or all(line.startswith('"') for line in lines[1:2])
        if is_short and are_names and are_quoted and head[0].strip():
            yield ["", *next(reader)]
    yield from reader


def _is_ditto(cell: str, sep: str) -> bool:
    """Return whether `cell` is the text between two ditto marks that were parsed as quotes."""
    starts_with_delimiter = cell.lstrip(" ").startswith((sep, "\r", "\n"))
    return starts_with_delimiter and "\n" in cell and sep in cell


def _parse_arff_lines(lines: Iterable[str]) -> NumberedRows:
    """Yield the names of Weka's attributes as a header, and then its rows."""

    def unquote_cell(cell: str) -> str:
        return re.sub(r"\\(.)", r"\1", cell[1:-1]) if cell.startswith(("'", '"')) else cell

    names, in_data = [], False
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if in_data and line.startswith("{"):
            raise ValueError("Sparse ARFF is not supported. Save the file as dense ARFF or CSV.")
        if in_data and line and not line.startswith("%"):
            cells = map(str.strip, _ARFF_CELL.findall(line))
            yield line_number, ["" if cell == "?" else unquote_cell(cell) for cell in cells]
        elif attribute := _ARFF_NAME.match(line):
            names.append(unquote_cell(attribute[1]))
        elif line.lower().startswith("@data"):
            in_data = True
            yield line_number, names
