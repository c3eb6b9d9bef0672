"""Turning the cells of a text file into numbers and text. The index holds each row's line in the file."""

import re
import unicodedata

import numpy as np
import pandas as pd

from tram.errors import DataError

DECIMALS = {"auto": "From the file", "point": "Point: 1,234.5", "comma": "Comma: 1.234,5"}
MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "."])

_SPACES = " \u00a0\u202f'’"
_FEW_LEVELS = 10


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_SPACES}][0-9]{{3}})+)"
    return re.compile(f"[-+−]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_NUMBER = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_PLAIN = {
    "point": str.maketrans("−", "-", _SPACES + ","),
    "comma": str.maketrans("−,", "-.", _SPACES + "."),
}
_WITH_UNIT = re.compile(r"[-−(]?[$€£¥]\s?[-−]?[0-9][0-9., ]*\)?|[-−]?[0-9][0-9., ]*\s?[%$€£¥-]|\([0-9][0-9., ]*\)")


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def typed_columns(cells: pd.DataFrame, decimal: str, separator: str) -> tuple[pd.DataFrame, list[str]]:
    """The table, and a note on each column that is neither clearly numbers nor clearly text."""
    values = {name: [cell for cell in cells[name].unique() if cell.lower() not in MISSING] for name in cells.columns}
    odd = {name: [cell for cell in distinct if not is_number(cell)] for name, distinct in values.items()}
    numeric = {name: distinct for name, distinct in values.items() if not odd[name]}
    mark = _decimal_mark(cells, numeric, separator) if decimal == "auto" else decimal
    columns, notes = {}, []
    for name in cells.columns:
        column = cells[name]
        if name in numeric:
            columns[name] = _numbers(column, values[name], mark)
            continue
        if 2 * len(odd[name]) <= len(values[name]) or all(map(_WITH_UNIT.fullmatch, odd[name])):
            kept = len(values[name]) <= _FEW_LEVELS
            notes.append(
                f"{_at(column, odd[name][0])}, which is not a plain number, so the column is "
                f"{'read as categories' if kept else 'left out'}. To use it as numbers, correct or empty such cells."
            )
            if not kept:
                continue
        elif "NA" in column.to_numpy():
            notes.append(f"{_at(column, 'NA')}, which is read as a missing value.")
        notes += _lookalikes(column, values[name])
        columns[name] = column.where(column.isin(values[name])).infer_objects()
    if not columns:
        raise DataError(" ".join(notes))
    return pd.DataFrame(columns), notes


def _lookalikes(column: pd.Series, distinct: list[str]) -> list[str]:
    seen: dict[str, str] = {}
    for cell in distinct:
        other = seen.setdefault(unicodedata.normalize("NFKC", cell).casefold().rstrip("."), cell)
        if other != cell:
            return [f"{_at(column, cell)}, which is kept apart from '{other}'. If they are one, write them alike."]
    return []


def _at(column: pd.Series, cell: str) -> str:
    return f"In line {(column == cell).idxmax()}, column '{column.name}' has '{cell}'"


def _decimal_mark(cells: pd.DataFrame, numeric: dict[str, list[str]], separator: str) -> str:
    """One number that reads only one way settles it for the file."""
    doubtful = None
    for name, distinct in numeric.items():
        for cell in distinct:
            if "," in cell or "." in cell:
                marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
                if len(marks) == 1:
                    return marks[0]
                if "," in cell or separator != ",":
                    doubtful = doubtful or (name, cell)
    if doubtful:
        raise DataError(
            f"{_at(cells[doubtful[0]], doubtful[1])}, which may have three decimals or be in the thousands. "
            "Choose the decimal mark."
        )
    return "point"


def _numbers(column: pd.Series, distinct: list[str], mark: str) -> pd.Series:
    for cell in distinct:
        if not _NUMBER[mark].fullmatch(cell):
            raise DataError(
                f"{_at(column, cell)}, but the file's decimal mark is taken to be a {mark}. Write all numbers alike."
            )
    numbers = column.map({cell: float(cell.translate(_PLAIN[mark])) for cell in distinct}).astype(float)
    whole = (numbers == np.round(numbers)).all() and numbers.abs().max() < 2**53
    return numbers.astype(np.int64) if whole else numbers
