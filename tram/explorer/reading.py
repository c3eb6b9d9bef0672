"""Reading a table as people save it. What is skipped or doubtful is said, and nothing is guessed silently."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from tram.errors import DataError, LimitError, choose, import_extra, listing, warn
from tram.explorer.cells import DECIMALS, MISSING, is_number, typed_columns

MAX_BYTES = 25_000_000
MAX_UNPACKED_BYTES = 200_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 200
MAX_CELLS = 5_000_000
SIZE_LIMIT = f"{MAX_BYTES // 10**6} MB, {MAX_ROWS:,} rows, {MAX_COLUMNS} columns and {MAX_CELLS // 10**6} million cells"
ENCODINGS = {"utf-8-sig": "UTF-8", "cp1252": "Windows-1252", "utf-16": "UTF-16"}

_SEPARATORS = "\t;|,"
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|mean|average)\s*:?", re.IGNORECASE)

Row = tuple[int, list[str]]  # with its line in the file


@dataclass(frozen=True)
class Table:
    """``notes`` say what was skipped or left out."""

    data: pd.DataFrame
    notes: tuple[str, ...] = ()


def read_table(path: str | Path, *, encoding: str = "utf-8-sig", decimal: str = "auto") -> pd.DataFrame:
    """Read a CSV or Parquet file as the explorer reads an upload, with a warning for all that is skipped.

    Parameters
    ----------
    encoding : {"utf-8-sig", "cp1252", "utf-16"}
        Of a CSV file. The first is UTF-8, with or without a byte order mark.
    decimal : {"auto", "point", "comma"}
        The decimal mark. ``"auto"`` takes it from the numbers, and refuses a file that leaves it open.
    """
    with Path(path).open("rb") as file:
        table = parse_table(file.read(MAX_BYTES + 1), encoding=encoding, decimal=decimal)
    for note in table.notes:
        warn(note)
    return table.data


def parse_table(content: bytes, *, encoding: str = "utf-8-sig", decimal: str = "auto") -> Table:
    choose("encoding", encoding, ENCODINGS)
    choose("decimal", decimal, DECIMALS)
    if len(content) > MAX_BYTES:
        raise _too_large()
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        return _parquet(content)
    if content.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
        raise DataError("This is a workbook or a compressed archive. Save the table as CSV or Parquet.")
    advice = "Choose its encoding, or save it as 'CSV UTF-8'."
    try:
        text = content.decode(encoding)
    except UnicodeError:
        raise DataError(f"The file is not {ENCODINGS[encoding]} text. {advice}") from None
    if "\0" in text:
        raise DataError(f"The file has zero bytes, so it is not {ENCODINGS[encoding]} text. {advice}")
    return _delimited(unicodedata.normalize("NFC", text), decimal)


def _too_large() -> LimitError:
    return LimitError(f"The table is too large: the limit is {SIZE_LIMIT}. Use a sample, or fit it in Python.")


def _check_size(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise _too_large()


def _check_unpacked(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise LimitError(f"Unpacked, the file is above the limit of {MAX_UNPACKED_BYTES // 10**6} MB.")


def check_names(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"Several columns are named {listing(repeated)}. Give each its own name.")


def _parquet(content: bytes) -> Table:
    arrow, parquet = import_extra("pyarrow", "explorer"), import_extra("pyarrow.parquet", "explorer")
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        about, fields = file.metadata, file.schema_arrow
        groups = [about.row_group(k) for k in range(about.num_row_groups)]
        _check_size(sum(group.num_rows for group in groups), about.num_columns)
        check_names(fields.names)
        unpacked = sum(group.total_byte_size for group in groups)
        unpacked += about.num_rows * sum(file.schema.column(k).length or 0 for k in range(about.num_columns))
        _check_unpacked(unpacked)
        flat = [field.name for field in fields if not arrow.types.is_nested(field.type)]
        # Text stays in its dictionary, since one long value repeated in every row could fill the memory.
        table = parquet.ParquetFile(io.BytesIO(content), read_dictionary=flat).read(flat)
        data = table.to_pandas(ignore_metadata=True).drop(columns="__index_level_0__", errors="ignore")
    except (arrow.ArrowException, OSError) as error:
        raise DataError(f"The Parquet file cannot be read: {error}") from None
    for name in data:
        kind = fields.field(name).type
        if arrow.types.is_decimal(kind):
            data[name] = data[name].astype(float)
        elif isinstance(data[name].dtype, pd.CategoricalDtype):
            levels = data[name].cat.categories
            unpacked += sum(len(str(level)) * count for level, count in data[name].value_counts().items())
            _check_unpacked(unpacked)
            declared = arrow.types.is_dictionary(kind)
            data[name] = data[name].cat.set_categories(
                levels if declared else sorted(levels), declared and kind.ordered
            )
    if data.empty:
        raise DataError("The file has no rows of data.")
    nested = [name for name in fields.names if name not in flat]
    return Table(data, (f"Left out, since they hold lists or records: {listing(nested)}.",) if nested else ())


def _split(text: str, separator: str, most: int, strict: bool) -> list[Row]:
    """The first rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=strict)
    stripped = ([cell.strip() for cell in cells] for cells in reader)
    rows: list[Row] = []
    try:
        rows.extend(islice(((reader.line_num, cells) for cells in stripped if any(cells)), most))
    except csv.Error as error:
        if strict:
            line = rows[-1][0] + 1 if rows else 1
            raise DataError(f"Cannot read from line {line} on ({error}). Check its quotation marks.") from None
    return rows


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _separator(text: str) -> tuple[str, int]:
    """The one that splits most rows alike, and their width. Commas come last, as they also occur in numbers."""
    best = (0, ",", 1)
    for separator in _SEPARATORS:
        rows = _split(text, separator, 200, strict=False)
        width = _usual_width(rows)
        alike = sum(len(cells) == width for _, cells in rows)
        if width > 1 and alike > 1.25 * best[0]:
            best = alike, separator, width
    return best[1:]


def _header_position(rows: list[Row], width: int) -> int:
    """Titles are the rows above it, which fill fewer cells."""
    filled = [sum(map(bool, cells)) for _, cells in rows[:200]]
    least = max(min(2, max(filled)), max(filled) - 1)
    wide = (k for k, count in enumerate(filled) if count >= least and len(rows[k][1]) >= width - 1)
    position = next(wide, 0)
    if position and filled[position - 1] > 1 and _holds_data(rows[position][1]):
        return position - 1  # names, and below them rows that have too many values
    below = rows[position + 1][1] if position + 1 < len(filled) else []
    # A title such as "Survey, 2024" may be nearly as wide as a narrow table.
    if filled[position] < max(filled) and rows[position][1][0] and len(below) == width and all(below):
        position += not any(is_number(cell) or cell.lower() in MISSING for cell in below)
    return position


def _delimited(text: str, decimal: str) -> Table:
    separator, width = _separator(text)
    _check_size(0, width)
    rows = _split(text, separator, min(MAX_ROWS, MAX_CELLS // width) + 202, strict=True)
    if len(rows) < 2:
        raise DataError("The file needs a row of column names, and rows of data below it.")
    start = _header_position(rows, width)
    (header_line, names), body = rows[start], rows[start + 1 :]
    _check_size(len(body), width)
    notes = [f"Skipped line {line}, above the column names: '{_shown(cells)}'." for line, cells in rows[:start]]
    while body and width > 1 and _is_footnote(body[-1][1], width):
        line, cells = body.pop()
        notes.append(f"Skipped line {line}, below the table: '{_shown(cells)}'.")
    if not body:
        raise DataError(f"There are no rows of data below the column names in line {header_line}.")
    if _holds_data(names):
        raise DataError(
            f"Line {header_line} ('{_shown(names)}') has numbers where the column names should be. "
            "Put a row of names above the data, and start each name with a letter."
        )
    names = names + [""] * (width - len(names)) if not any(any(cells[len(names) :]) for _, cells in body) else names
    for line, cells in body:
        _check_row(line, cells, names, separator)
    _check_last_row(body)
    table = pd.DataFrame([cells[: len(names)] for _, cells in body], [line for line, _ in body], dtype=object)
    table.columns = pd.Index([name or f"column{k + 1}" for k, name in enumerate(names)])
    table = table.loc[:, [bool(name) or any(table.iloc[:, k]) for k, name in enumerate(names)]]
    check_names(list(table.columns))
    data, remarks = typed_columns(table, decimal, separator)
    return Table(data.reset_index(drop=True), (*notes, *remarks))


def _shown(cells: list[str]) -> str:
    text = ", ".join(filter(None, cells))
    return text if len(text) <= 60 else text[:57] + "..."


def _is_footnote(cells: list[str], width: int) -> bool:
    alone = not any(cells[1:]) and not is_number(cells[0])
    return alone and (len(cells) < width or cells[0].count(" ") > 1)


def _holds_data(cells: list[str]) -> bool:
    """Of all numbers only years pass as names, and only beside other names."""
    numbers = [cell for cell in cells if is_number(cell)]
    return len(numbers) == sum(map(bool, cells)) or not all(map(_YEAR.fullmatch, numbers))


def _check_row(line: int, cells: list[str], names: list[str], separator: str) -> None:
    if len(cells) < len(names) or any(cells[len(names) :]):
        raise DataError(
            f"Line {line} has {len(cells)} values ('{_shown(cells)}'), but there are {len(names)} column names. "
            f"Complete or remove the line, and put quotation marks around any value that contains {separator!r}."
        )
    if cells == names:
        raise DataError(f"Line {line} repeats the column names. Remove it.")


def _check_last_row(body: list[Row]) -> None:
    line, cells = body[-1]
    for k, cell in enumerate(cells):
        if _TOTAL.fullmatch(cell) and sum(other[k : k + 1] == [cell] for _, other in body) == 1:
            raise DataError(f"Line {line} ('{_shown(cells)}') seems to sum up the other rows. Remove it.")
