"""Summaries, as text, HTML and LaTeX. Users' names stay text in each."""

import html
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from scipy import special
from statsmodels.iolib.table import SimpleTable

from tram.inference.wald import WaldInference, critical_value

_WIDTH = 78
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
    }
)


@dataclass(frozen=True)
class Table:
    """Formatted cells, with a name in front of each row."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""


def number(value: float, digits: int = 4) -> str:
    if np.isnan(value):
        return "nan"
    return f"{value:.{digits}f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3e}"


def p_value(value: float) -> str:
    return "<1e-16" if value < 1e-16 else f"{value:.1e}" if value < 1e-3 else f"{value:.3f}"


def coefficient_table(estimates: WaldInference, alpha: float, title: str = "") -> Table:
    params, bse, critical = estimates.params, estimates.bse.to_numpy(), critical_value(alpha)
    rows = [
        [str(name), number(value), number(se), f"{value / se:.3f}", p_value(2 * special.ndtr(-abs(value / se))),
         number(value - critical * se), number(value + critical * se)]
        for name, value, se in zip(params.index, params.to_numpy(), bse)
    ]  # fmt: skip
    return Table(["", "coef", "std err", "z", "P>|z|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"], rows, title)


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, lines that describe the model, figures in two columns, tables and notes."""

    title: str
    description: Sequence[tuple[str, str]]
    figures: Sequence[tuple[str, str]]
    blocks: Sequence[Table]
    notes: Sequence[str]

    def _tables(self, escape: Callable[[str], str]) -> list[SimpleTable]:
        half = (len(self.figures) + 1) // 2
        pairs = zip_longest(self.figures[:half], self.figures[half:], fillvalue=("", ""))
        rows = [[escape(cell) for cell in (*left, *right)] for left, right in pairs]
        style = {"data_fmts": ["%s"], "table_dec_above": "=", "table_dec_below": "", "colsep": "  ", "replacements": {}}
        widths = [_WIDTH // 4 - 1] * 4
        tables = [
            SimpleTable(
                rows, txt_fmt={**style, "data_aligns": "lrlr", "colwidths": widths}, ltx_fmt={"replacements": {}}
            )
        ]
        for block in self.blocks:
            if block.rows:
                cells = [[escape(cell) for cell in row] for row in block.rows]
                widths = [_WIDTH - 11 * (len(block.headers) - 1), *[9] * (len(block.headers) - 1)]
                headers = [escape(cell) for cell in (block.title, *block.headers[1:])]
                text = {
                    **style,
                    "data_aligns": "l" + "r" * len(headers),
                    "header_align": "l" + "r" * len(headers),
                    "colwidths": widths,
                }
                tables.append(SimpleTable(cells, headers, txt_fmt=text, ltx_fmt={"replacements": {}}))
        return tables

    @property
    def tables(self) -> list[SimpleTable]:
        """The figures and then the coefficients, as statsmodels' tables."""
        return self._tables(str)

    def as_text(self) -> str:
        indent = 2 + max((len(name) for name, _ in self.description), default=0)
        lines = [self.title.center(_WIDTH).rstrip(), "=" * _WIDTH]
        lines += [_wrap(f"{name + ':':{indent}}{text}", indent) for name, text in self.description]
        lines += [table.as_text() for table in self.tables]
        return "\n".join([*lines, "=" * _WIDTH, *(_wrap(note, 2) for note in self.notes)])

    def as_html(self) -> str:
        lines = [f"<b>{html.escape(name)}:</b> {html.escape(text)}" for name, text in self.description]
        parts = [f"<p><b>{html.escape(self.title)}</b><br>{'<br>'.join(lines)}</p>"]
        parts += [table.as_html() for table in self._tables(html.escape)]
        return "\n".join([*parts, *(f"<p>{html.escape(note)}</p>" for note in self.notes)])

    def as_latex(self) -> str:
        """It needs the booktabs package."""

        def escape(text: str) -> str:
            return text.translate(_LATEX)

        parts = [rf"\textbf{{{escape(self.title)}}}", *(escape(f"{name}: {text}") for name, text in self.description)]
        return "\n\n".join(
            [*parts, *(table.as_latex_tabular() for table in self._tables(escape)), *map(escape, self.notes)]
        )

    def as_csv(self) -> str:
        import pandas as pd

        rows = [
            *self.description,
            *self.figures,
            *(row for block in self.blocks for row in (block.headers, *block.rows)),
        ]
        return pd.DataFrame(rows).to_csv(header=False, index=False)

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def _wrap(text: str, indent: int) -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)
