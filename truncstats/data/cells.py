"""From cells of text to numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from truncstats.errors import DataError

_BLANK = r"(?i:|\.[a-z]?|n/?a|#n/a|nan|null)"
_BOUND = r"(?:[<>]=?|≤|≥)?\s*[+-]?"
_GROUPERS = " \u00a0\u202f'\u2019"


def _number(decimal: str) -> str:
    mark, other = (r"\.", ",") if decimal == "." else (",", ".")
    digits = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GROUPERS}]\d{{3}})+)"
    return rf"{_BOUND}(?:(?:{digits}(?:{mark}\d*)?|{mark}\d+)(?:[eE][+-]?\d+)?|[Ii]nf(?:inity)?)"


_NUMBERS = {decimal: _number(decimal) for decimal in ".,"}


def looks_numeric(cell: str) -> bool:
    return any(
        re.fullmatch(pattern, cell.strip().replace("\u2212", "-")) for pattern in _NUMBERS.values()
    )


def typed_columns(
    cells: pd.DataFrame, decimal: str | None, sep: str | None, blanks: Sequence[str]
) -> pd.DataFrame:
    """A column of numbers with some text stays text, so that whoever uses it can name the cells."""
    columns = {
        name: _Column(column.mask(column.isin(blanks), "")) for name, column in cells.items()
    }
    seen = {column.decimal for column in columns.values()} - {None}
    typed = {}
    for name, column in columns.items():
        mark = decimal or column.decimal or (next(iter(seen)) if len(seen) == 1 else None)
        if mark is None and len(doubtful := column.doubtful(sep)):
            raise DataError(
                f"In column {name}, {doubtful.iloc[0]} ({doubtful.index.name} {doubtful.index[0]}) "
                "could have a decimal mark or a thousands mark. Pass --decimal . or --decimal ,"
            )
        typed[name] = column.typed(mark or ".")
    return pd.DataFrame(typed, index=cells.index)


class _Column:
    def __init__(self, cells: pd.Series) -> None:
        self.cells, self.signed = cells, cells.str.replace("\u2212", "-")
        self.blank = cells.str.fullmatch(_BLANK)
        self.fits = {mark: self.signed.str.fullmatch(pattern) for mark, pattern in _NUMBERS.items()}
        self.numeric = 2 * (self.fits["."] | self.fits[","]).sum() >= (~self.blank).sum()
        lead = int(self.fits["."].sum()) - int(self.fits[","].sum())
        self.decimal = None if not lead or not self.numeric else "." if lead > 0 else ","

    def doubtful(self, sep: str | None) -> pd.Series:
        """Cells such as 1,234. Between semicolons, 1.234 is as doubtful."""
        marked = self.cells.str.contains("[.,]" if sep == ";" else ",")
        return self.cells[marked & self.fits["."] & self.fits[","] & self.numeric]

    def typed(self, mark: str) -> pd.Series:
        if not self.numeric:
            truth = self.cells.str.lower().map({"true": True, "false": False})
            if (truth.notna() | self.blank).all():
                return truth.astype(object if self.blank.any() else bool)
            # Among words, NA may be a word too.
            return self.cells.astype(object).mask(self.cells.isin(["", "."]), np.nan)
        groupers = f"[{',' if mark == '.' else '.'}{_GROUPERS}]"
        plain = self.signed.str.replace(groupers, "", regex=True).str.replace(",", ".")
        # A number with the other decimal mark must not be read later on as if it were right.
        stray = self.cells.mask(self.fits["."] & ~self.fits[mark], self.cells + " (decimal point)")
        values = plain.where(self.fits[mark], stray).astype(object).mask(self.blank, np.nan)
        if not (self.blank | (self.fits[mark] & ~plain.str.match("[<>≤≥]"))).all():
            return values
        numbers = values.astype(float)
        if plain.str.fullmatch(r"[+-]?\d{1,18}").all():
            return values.astype(np.int64)
        whole = (numbers.abs() < 2**53).all() and (numbers % 1 == 0).all()
        return numbers.astype(np.int64) if whole else numbers
