"""Read the cells of a delimited text file as strings."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trialwise.errors import InputError, format_option, validate_size
from trialwise.trials.layout import (
    NUMBER,
    EmptyFileError,
    Layout,
    build_table,
    collapse_spaces,
    find_header,
    find_separator,
    format_columns_option,
    get_column_names,
    split_rows,
)

# OpenSesame writes a quotation mark within a cell as \". Elsewhere that can only end a cell.
_ESCAPED_QUOTE = re.compile(r'\\"[^",;\t\n]')


def read_text(path: Path) -> str:
    """Return a file's decompressed and decoded text, with every line ending in a line feed."""
    with pa.input_stream(path) as file:  # decompresses by suffix
        content = file.read()
    validate_size(rows=content.count(b"\n") - 1)
    try:
        text = content.decode()
    except UnicodeDecodeError:
        from ftfy import guess_bytes  # slow to import, and to run on a large file

        text, _ = guess_bytes(content)
    text = text.removeprefix("\ufeff").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise EmptyFileError("it is empty.")
    return text if text.endswith("\n") else text + "\n"


def read_delimited(path: Path, layout: Layout) -> pa.Table:
    """Read a table with commas, semicolons, tabs, bars or spaces between its cells."""
    text = read_text(path)
    escape = "\\" if _ESCAPED_QUOTE.search(text) else None
    sample = text[: csv.field_size_limit()]
    if len(sample) < len(text):
        sample = sample.rsplit("\n", 1)[0]
    separator = find_separator(sample, escape, layout)
    rows, line_indices = split_rows(sample, separator, escape)
    header_index = find_header(rows, layout)
    names = get_column_names(rows, header_index, layout)
    content = (collapse_spaces(text) if separator == " " else text).encode()
    del text  # it may take a gigabyte

    start_line = 0 if header_index is None else line_indices[header_index + 1]
    start_line = _find_first_data_line(content, start_line, separator, len(names))
    cells, invalid_rows = _parse_cells(
        content, start_line, separator, escape, len(names), layout.pad_rows
    )
    if invalid_rows:
        raise InputError(_describe_invalid_rows(invalid_rows, names, header_index, layout))
    if len(cells) + start_line < content.count(b"\n"):
        _validate_quotes_closed(cells, separator)
    return build_table(cells.columns, names, header_index, layout)


def _find_first_data_line(content: bytes, start_line: int, separator: str, width: int) -> int:
    """Return the index of the first line of data, whose length all others must have."""
    for index, line in islice(enumerate(io.BytesIO(content)), start_line, None):
        is_comment = line.startswith(b"#") and line.count(separator.encode()) < width - 1
        if re.search(rb"[^\s,;|]", line) and not is_comment:
            return index
    raise EmptyFileError("it has column names but no trials.")


def _parse_cells(
    content: bytes, start_line: int, separator: str, escape: str | None, width: int, pad_rows: bool
) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
    """Return the cells, and the rows of another length, whose values may be in wrong columns."""
    padded_lines: list[str] = []
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        is_remark = row.actual_columns == 1 and not re.search(r"\d", row.text)  # "END OF FILE"
        if is_remark or row.text.startswith("#") or not re.search(r"\w", row.text):
            return "skip"
        if pad_rows and row.actual_columns < width:
            padded_lines.append(row.text + separator * (width - row.actual_columns) + "\n")
        elif not invalid_rows or row.actual_columns > invalid_rows[-1].actual_columns:
            invalid_rows.append(row)  # the first, and then each longer one
        return "skip" if pad_rows else "error"

    def parse_csv(content: bytes, start_line: int) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                skip_rows=start_line,
                column_names=[f"f{i}" for i in range(width)] if pad_rows else None,
                autogenerate_column_names=not pad_rows,
                use_threads=False,
                block_size=2**24,  # also the maximum length of a row
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                escape_char=escape or False,
                newlines_in_values=True,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types={f"f{i}": pa.string() for i in range(width + 100)}  # rows may be wider
            ),
        )

    try:
        cells = parse_csv(content, start_line)
    except pa.ArrowInvalid:
        if invalid_rows:
            return pa.table({}), invalid_rows
        raise InputError("a quotation mark is not closed.") from None
    if padded_lines:
        cells = pa.concat_tables([cells, parse_csv("".join(padded_lines).encode(), 0)])
    return cells, invalid_rows


def _describe_invalid_rows(
    rows: list[pyarrow.csv.InvalidRow], names: list[str], header_index: int | None, layout: Layout
) -> str:
    first, max_width = rows[0], rows[-1].actual_columns
    remedy = f"If short rows lack only their last cells, give {format_option('pad_rows', True)}."
    if layout.pad_rows:
        remedy = (
            f"If rows differ in length by design, give {max_width} names, as in "
            f"{format_columns_option(names, max_width, header_index)}."
        )
    return (
        f"row {first.number} has {first.actual_columns} cells, and not {first.expected_columns}: "
        f"{first.text[:80]!r}. Check it for truncation, a gap, a note, or an extra separator or "
        f"quotation mark. {remedy}"
    )


def _validate_quotes_closed(cells: pa.Table, separator: str) -> None:
    """Reject a multi-line cell that contains numbers, and as many separators as whole rows do."""
    separators_per_row = cells.num_columns - 1
    for column in cells.columns:
        for text in pc.unique(column.filter(pc.match_substring(column, "\n"))).to_pylist():
            lines = text.split("\n")
            counts = [line.count(separator) for line in lines]
            expected_total = separators_per_row * (len(lines) - 1)
            has_rows = separators_per_row in counts[1:] or sum(counts) == expected_total
            if has_rows and any(map(NUMBER.fullmatch, separator.join(lines).split(separator))):
                raise InputError(
                    f"a quotation mark in data row {pc.index(column, text).as_py() + 1} is not "
                    "closed, so the rows after it would be lost."
                )
