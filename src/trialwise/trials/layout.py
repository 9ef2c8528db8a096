"""Detect the separator and the header from the first rows of a file, and name its columns."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from statistics import median, mode

import pyarrow as pa
import pyarrow.compute as pc

from trialwise.errors import InputError, format_names, format_option
from trialwise.trials.columns import fold_label

Row = Sequence[str]

SAMPLE_ROWS = 200
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
NUMBER = re.compile(r"\s*[+-]?[\d.,]*\d[.,]?([eE][+-]?\d+)?\s*")


class EmptyFileError(InputError):
    """A file has no trials, as after an aborted session."""


@dataclass(frozen=True)
class Layout:
    """The caller's description of a file; see `read_trials`."""

    table: str | None = None
    separator: str | None = None
    header_row: int | None = None
    columns: Sequence[str] | None = None
    pad_rows: bool = False
    needed: Sequence[str] = ()


def collapse_spaces(text: str) -> str:
    """Leave one space between aligned columns."""
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))


def split_rows(sample: str, separator: str, escape: str | None) -> tuple[list[Row], list[int]]:
    """Return the first rows, and the index of the line on which each row, and the next, starts."""
    if separator == " ":
        sample = collapse_spaces(sample)
    reader = csv.reader(
        io.StringIO(sample), delimiter=separator, escapechar=escape, skipinitialspace=True
    )
    rows: list[Row] = []
    line_indices = [0]
    for row in islice(reader, SAMPLE_ROWS):
        rows.append(row[1:] if separator == " " and row[:1] == ["#"] else row)
        line_indices.append(reader.line_num)
    return rows, line_indices


def find_separator(sample: str, escape: str | None, layout: Layout) -> str:
    """Return the separator that gives a header, and rows of the header's length."""
    if layout.separator is not None:
        separator = SEPARATORS.get(layout.separator, layout.separator.replace(r"\t", "\t"))
        if len(separator) != 1:
            raise InputError(
                f"the separator must be one character, or one of {format_names(SEPARATORS)}; got "
                f"{layout.separator!r}."
            )
        return separator

    def score_separator(separator: str) -> tuple[int, bool, bool, float]:
        rows, _ = split_rows(sample, separator, escape)
        header_index = find_header(rows, layout)
        names = layout.columns or (rows[header_index] if header_index is not None else [])
        width = len(names) or _find_modal_width(rows)
        consistency = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0
        has_header, splits_rows = len(names) > 1, _find_modal_width(rows) > 1
        return _count_needed(names, layout), has_header, splits_rows, consistency

    # Scoring takes longer than reading a participant's file, so absent separators are skipped.
    candidates = [x for x in SEPARATORS.values() if x in sample or (x == " " and "\t" in sample)]
    scores = {separator: score_separator(separator) for separator in candidates or [","]}
    best_separator = max(scores, key=scores.__getitem__)
    if not any(scores[best_separator][1:]):
        raise InputError(
            "no commas, semicolons, tabs, bars or spaces split it into columns. Name another "
            f"character with {format_option('separator')}."
        )
    return best_separator


def find_header(rows: Sequence[Row], layout: Layout) -> int | None:
    """Return the index of the row with most of the needed names, then with most distinct words.

    That skips titles, notes and rows of types or units. Numbers distinguish data from a header.
    """
    if layout.header_row is not None:
        if not 0 < layout.header_row <= len(rows):
            raise InputError(
                f"the header row must be from 1 to {len(rows)}; got {layout.header_row}."
            )
        return layout.header_row - 1
    if layout.columns:
        return None
    number_counts = [sum(map(bool, map(NUMBER.fullmatch, row))) for row in rows]
    median_number_count = median([count for count in number_counts if count] or [0])
    width = _find_modal_width(rows)
    scores = {}
    for index, row in enumerate(rows):
        is_data = 2 * number_counts[index] >= max(median_number_count, 1)
        if is_data and index > 0:  # the needed names can show that a first row is not data
            continue
        words = {cell for cell in row if cell.strip() and not NUMBER.fullmatch(cell)}
        needed_count = _count_needed(words, layout)
        if needed_count > 1 or (len(words) > 1 and 1 < width <= len(row) + 1 and not is_data):
            # R gives row names no heading, and some programs end only some rows with a separator.
            has_width = abs(len(row) - width) <= 1
            scores[index] = needed_count, has_width, not row[0].startswith("#"), len(words)
    return max(scores, key=scores.__getitem__, default=None)


def _count_needed(names: Iterable[str], layout: Layout) -> int:
    if not layout.needed:
        return 0
    return len(set(map(fold_label, layout.needed)).intersection(map(fold_label, names)))


def _find_modal_width(rows: Sequence[Row]) -> int:
    widths = [len(row) for row in rows if row]
    return mode(widths[len(widths) // 2 :] or [0])  # notes come first


def get_column_names(rows: Sequence[Row], header_index: int | None, layout: Layout) -> list[str]:
    """Return the names that the caller gave, or else those in the header."""
    if layout.columns:
        return list(layout.columns)
    if header_index is None:
        example = max((row for row in rows if row and row[0][:1] != "#"), key=len, default=[])
        raise InputError(
            f"it has no header row: its rows are like {format_names(example, 6)}. Name its "
            f"{len(example)} columns, as in {format_columns_option([], len(example), None)}, and "
            "use those names. If it has a header, give that row's number with "
            f"{format_option('header_row')}."
        )
    return [name.strip().removeprefix("# ") for name in rows[header_index]]


def format_columns_option(names: Sequence[str], count: int, header_index: int | None) -> str:
    """Format the options that extend `names` to `count` column names."""
    placeholders = [f"column{index + 1}" for index in range(len(names), count)]
    option = format_option("columns", [*names, *placeholders])
    if header_index is None:
        return option
    return f"{option} and {format_option('header_row', header_index + 1)}"


def build_table(
    columns: list[pa.ChunkedArray], names: list[str], header_index: int | None, layout: Layout
) -> pa.Table:
    """Name the columns, and drop blank rows and the repeated headers of concatenated files."""
    names = list(names)
    while len(names) > len(columns) and (layout.pad_rows or not names[-1]):
        names.pop()
    while len(names) < len(columns) and pc.all(pc.equal(columns[-1], "")).as_py():
        columns = columns[:-1]
    if len(names) == len(columns) - 1 and len(pc.unique(columns[0])) == len(columns[0]):
        names.insert(0, "")  # R's write.table gives row names no heading
    if len(names) != len(columns):
        remedy = f"If rows lack only their last cells, give {format_option('pad_rows', True)}."
        if len(names) < len(columns):
            remedy = (
                "Check for separators within cells, such as decimal commas. If only the last names "
                f"are missing, give {format_columns_option(names, len(columns), header_index)}."
            )
        raise InputError(
            f"it has {len(names)} column names ({format_names(names, 5)}) for {len(columns)} "
            f"columns. {remedy}"
        )
    is_blank = reduce(pc.and_, (pc.equal(column, "") for column in columns))
    is_header = reduce(pc.and_, map(pc.equal, columns, names, strict=True))
    table = pa.table(columns, [name or f"unnamed_{i + 1}" for i, name in enumerate(names)])
    is_dropped = pc.or_(is_blank, is_header)
    return table.filter(pc.invert(is_dropped)) if pc.any(is_dropped).as_py() else table
