"""A titled table with facts above and notes below, as text, LaTeX, HTML or CSV."""

import csv
import html
import io
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {
        character: f"\\text{name}{{}}"
        for character, name in zip(
            "\\~^<>|",
            ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"),
            strict=True,
        )
    }
)


def latex_text(text: str) -> str:
    return text.translate(_LATEX)


def csv_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def coefficient_table(
    params: pd.Series, bse: pd.Series, intervals: pd.DataFrame, alpha: float
) -> pd.DataFrame:
    z = params / bse
    columns = {"coef": params, "std err": bse, "z": z, "P>|z|": 2 * ndtr(-z.abs())}
    ends = {f"[{alpha / 2:g}": intervals[0], f"{1 - alpha / 2:g}]": intervals[1]}
    return pd.DataFrame(columns | ends)


@dataclass(frozen=True, eq=False)
class Summary:
    """A report on a result. Names and labels stay plain text in every format.

    Attributes
    ----------
    title : str
    facts : dict of str
    table : pandas.DataFrame
        The figures, unrounded.
    notes : sequence of str
    """

    title: str
    facts: dict[str, str]
    table: pd.DataFrame
    notes: Sequence[str]

    def _cells(self) -> list[list[str]]:
        rows = [["", *self.table.columns]]
        for name, row in self.table.iterrows():
            # An estimate needs enough digits to show a change of a fraction of its error.
            error = row.get("std err", np.nan)
            rows.append(
                [str(name), *(_figure(value, str(key), error) for key, value in row.items())]
            )
        return rows

    def as_text(self) -> str:
        """The report in fixed-width text."""
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        items = list(self.facts.items())
        halves = [_aligned(items[0::2]), _aligned(items[1::2])]
        facts = [f"{a}    {b}".rstrip() for a, b in zip_longest(*halves, fillvalue="")]
        width = max(78, sum(widths) + 2 * len(widths) - 2, *map(len, facts))
        gap = (width - sum(widths)) // max(len(widths) - 1, 1)
        widths[0] = width - sum(widths[1:]) - gap * (len(widths) - 1)
        lines = [
            row[0].ljust(widths[0])
            + "".join(map(str.rjust, row[1:], (w + gap for w in widths[1:])))
            for row in cells
        ]
        notes = [textwrap.fill(note, width, subsequent_indent="  ") for note in self.notes]
        head, rule = [self.title.center(width).rstrip(), "=" * width, *facts], "=" * width
        return "\n".join([*head, rule, lines[0], "-" * width, *lines[1:], rule, *notes])

    def as_latex(self) -> str:
        """The report as a LaTeX table; it needs the booktabs package."""
        header, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in self._cells())
        facts = "; ".join(f"{key}: {value}" for key, value in self.facts.items())
        return "\n".join(
            [
                r"\begin{table}",
                rf"\caption{{{latex_text(self.title)}}}",
                rf"\begin{{tabular}}{{l{'r' * self.table.shape[1]}}}",
                *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
                r"\end{tabular}",
                *(rf"\par {latex_text(note)}" for note in (facts, *self.notes)),
                r"\end{table}",
            ]
        )

    def as_html(self) -> str:
        """The report as an HTML fragment."""

        def row(cells: Iterable[str], tag: str = "td") -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        header, *body = self._cells()
        return "\n".join(
            [
                f"<table><caption>{html.escape(self.title)}</caption>",
                *map(row, self.facts.items()),
                *("</table>", "<table>", row(header, "th"), *map(row, body), "</table>"),
                *(f"<p>{html.escape(note)}</p>" for note in self.notes),
            ]
        )

    def as_csv(self) -> str:
        """The table at full precision, then the facts and notes, as comma-separated values."""
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        rows: list[Sequence[object]] = [["", *self.table.columns], *self.table.itertuples(), []]
        rows += [*self.facts.items(), *([note] for note in self.notes)]
        writer.writerows([_csv_cell(cell) for cell in row] for row in rows)
        return out.getvalue()

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def _csv_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return "" if pd.isna(cell) else cell
    return cell if cell.removeprefix("-").replace(".", "", 1).isdigit() else csv_text(cell)


def _aligned(items: list[tuple[str, str]]) -> list[str]:
    width = max((len(key) + len(value) for key, value in items), default=0) + 3
    return [f"{key}:".ljust(width - len(value)) + value for key, value in items]


def _figure(value: Any, column: str, error: float) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value := float(value)):
        return ""
    if column in ("z", "P>|z|") and abs(value) < 1e6:
        return f"{value:.3f}"
    digits = 5
    if column != "std err" and np.isfinite(value) and abs(value) > error > 0:
        digits = int(np.clip(np.log10(abs(value) / error) + 3, 5, 15))
    return f"{value:#.{digits}g}".rstrip(".")
