"""The data behind a page: an example, an uploaded file or the caller's frame."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

import pandas as pd

from tram import datasets
from tram.errors import DataError
from tram.explorer.reading import check_names, parse_table
from tram.formula.tables import as_frame

_MOST_UPLOADS = 5


@dataclass(frozen=True, eq=False)
class Source:
    """``code`` is the Python that makes ``data``. ``derive`` adds the columns that follow from ``seeds``."""

    title: str
    data: pd.DataFrame
    code: str
    credit: str = ""
    link: str = ""
    glossary: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    derive: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows
    seeds: tuple[str, ...] = ()


@cache
def example(name: str) -> Source:
    about = datasets.describe(name)
    package = about["source"].partition("R package ")[2].partition(";")[0].partition(":")[0]
    link = "https://www.r-project.org" if package == "datasets" else f"https://cran.r-project.org/package={package}"
    code = f'data = tram.datasets.load("{name}")'
    credit = f"{about['source']}. {about['terms']}"
    return Source(about["title"], datasets.load(name), code, credit, link, about["columns"])


def from_frame(data: object) -> Source:
    frame = as_frame(data, "data").rename(columns=str).reset_index(drop=True).copy()
    check_names(list(frame.columns))
    if frame.empty:
        raise DataError("The data have no rows or no columns.")
    return Source("Your data", frame, "# `data` is the frame that you gave to tram.explore()")


def from_upload(content: bytes, name: str, encoding: str, decimal: str) -> Source:
    table = parse_table(content, encoding=encoding, decimal=decimal)
    options = f", encoding={encoding!r}" * (encoding != "utf-8-sig") + f", decimal={decimal!r}" * (decimal != "auto")
    code = f"from tram.explorer import read_table\n\ndata = read_table({name!r}{options})"
    return Source(name, table.data, code, notes=table.notes)


class Store:
    """The user's tables, in memory, each under a key that cannot be guessed. Only the latest uploads stay."""

    def __init__(self) -> None:
        self._kept: dict[str, Source] = {}
        self._uploads: list[str] = []

    def keep(self, source: Source) -> str:
        key = secrets.token_urlsafe(16)
        self._kept[key] = source
        return key

    def keep_upload(self, source: Source) -> str:
        self._uploads.append(self.keep(source))
        if len(self._uploads) > _MOST_UPLOADS:
            del self._kept[self._uploads.pop(0)]
        return self._uploads[-1]

    def find(self, key: str) -> Source | None:
        return example(key) if key in datasets.names() else self._kept.get(key)
