"""From an outcome and its limits to the rows of the likelihood."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from truncstats.data.censoring import near_limit, near_limit_warning
from truncstats.data.table import count
from truncstats.errors import DataError, DataWarning, OptionError, TruncstatsWarning
from truncstats.numerics.arrays import Array
from truncstats.regression.design import Design
from truncstats.regression.error_laws import ErrorLaw
from truncstats.regression.inputs import Inputs, label, without_rows
from truncstats.regression.reading import MISSING, Reading, Sieve, Tally, outcome_label
from truncstats.regression.rows import WHOLE_LINE, LimitedRows
from truncstats.sets.intervals import Intervals

NO_LIMIT = {"left": -np.inf, "right": np.inf, "floor": -np.inf, "ceiling": np.inf}
BEYOND = "lying at or beyond a truncation limit"
KINDS = ("Uncensored", "Left-censored", "Right-censored", "Interval-censored")


@dataclass(frozen=True, eq=False)
class LimitRecipe:
    """How to read rows from a frame, or from one partition of it."""

    endog: Any
    """The outcome; None for an interval regression."""
    designs: Sequence[Design]
    options: Mapping[str, Any]
    """The per-row options, by the user's keywords."""
    keywords: Mapping[str, str]
    """The keyword that gives each of left, right, floor and ceiling."""
    law: ErrorLaw
    pieces: tuple[tuple[float, float], ...]
    inclusive: bool
    missing: str

    def read(self, inputs: Inputs) -> Reading:
        sieve, arrays = self.sift(inputs)
        if not self.designs[0].names:
            sieve.require_some()
        designs = [design.fixed(inputs, sieve.rows) for design in self.designs]
        matrices = tuple(sieve.matrices(designs))
        rows = LimitedRows(matrices, law=self.law, pieces=self.pieces, **sieve.chosen(arrays))
        below, above = np.isinf(rows.lower), np.isinf(rows.upper)
        sizes = [np.count_nonzero(flags) for flags in (rows.lower == rows.upper, below, above)]
        sieve.tally.kinds.update(dict(zip(KINDS, [*sizes, len(rows) - sum(sizes)], strict=True)))
        return sieve.reading(rows, designs)

    def sift(self, inputs: Inputs) -> tuple[Sieve, dict[str, Array]]:
        """Choose the rows, and find the bounds on each outcome."""
        sieve = Sieve(inputs, self.missing)
        for design in self.designs:
            sieve.drop(~design.complete(inputs), MISSING)
        arrays = sieve.common(self.options)
        limits = {
            role: inputs.numbers(self.limit(role), self.keywords.get(role, role), none)
            for role, none in NO_LIMIT.items()
        }
        if self.endog is None:
            lower, upper = self._brackets(sieve)
            self._check(sieve, limits)
            y = np.where(lower == upper, lower, np.nan)
        else:
            y, sides = self._outcome(sieve, limits)
            self._check(sieve, limits)
            y = self._snapped(sieve, y, limits)
            lower, upper = censored_bounds(y, sides, limits["left"], limits["right"])
            self._note_piles(sieve, y, lower == upper, limits)
        self._truncate(sieve, y, lower, upper, limits["floor"], limits["ceiling"])
        return sieve, arrays | limits | {"lower": lower, "upper": upper}

    def _given(self, role: str) -> bool:
        return self.limit(role) is not None

    def limit(self, role: str) -> Any:
        return self.options.get(self.keywords.get(role, ""))

    def _outcome(self, sieve: Sieve, limits: Mapping[str, Array]) -> tuple[Array, Array]:
        y, sides = sieve.outcome(self.endog)
        if sides.any() and "left" not in self.keywords:
            raise DataError("Values such as <0.5 or >9 are censored, not truncated. Use ts.Tobit.")
        for side, role in ((-1, "left"), (1, "right")):
            sieve.tally.oddities["bounds", role] += sieve.count(sides == side)
            if (given := self.options.get(f"{role}_censored")) is not None:
                flags = sieve.inputs.flags(given, f"{role}_censored")
                sieve.drop(np.isnan(flags), MISSING)
                if both := sieve.count((flags == 1) & (sides == -side)):
                    raise DataError(f"{count(both)} are marked as censored on both sides.")
                sides = np.where(flags == 1, side, sides)
            if self._given(role) and not np.isfinite(y).all():
                # A non-detect may be blank, or the log of zero, as long as its limit is known.
                unknown = (np.isnan(y) & (sides == side)) | (y == side * np.inf)
                y = np.where(unknown & np.isfinite(limits[role]), limits[role], y)
            if self._given(role) and (sides == side).any():
                beyond = (sides == 0) & (side * y > side * limits[role])
                sieve.tally.oddities["overruled", role] += sieve.count(beyond)
        sieve.note_undefined(self.endog, y)
        sieve.tally.oddities["blank outcome", None] += sieve.count(np.isnan(y))
        return sieve.finite(y, self.outcome_name), sides

    def _brackets(self, sieve: Sieve) -> tuple[Array, Array]:
        lower, upper = (
            np.where(np.isnan(bound := sieve.inputs.numbers(self.options[o], o, none)), none, bound)
            for o, none in (("lower", -np.inf), ("upper", np.inf))
        )
        if crossed := sieve.count((lower > upper) | (lower == np.inf) | (upper == -np.inf)):
            raise DataError(f"The lower bound is above the upper bound in {count(crossed)}.")
        sieve.drop(np.isinf(lower) & np.isinf(upper), MISSING)
        return lower, upper

    def _check(self, sieve: Sieve, limits: Mapping[str, Array]) -> None:
        for role in filter(self._given, limits):
            option = self.keywords[role]
            if blank := sieve.count(np.isnan(limits[role])):
                raise DataError(
                    f"The limit {label(self.options[option], option)} is missing in "
                    f"{count(blank)}. Drop those rows if their limit is unknown, or write "
                    f"{NO_LIMIT[role]} where there is no limit."
                )
        for low, high in (("left", "right"), ("floor", "ceiling")):
            if self._given(low) or self._given(high):
                wrong = (
                    (limits[low] >= limits[high]) if low == "left" else limits[low] > limits[high]
                )
                if crossed := sieve.count(
                    wrong | (limits[low] == np.inf) | (limits[high] == -np.inf)
                ):
                    raise OptionError(
                        f"{self.keywords[low]} is not under {self.keywords[high]} in "
                        f"{count(crossed)}. For no limit, write -inf on the left, inf on the right."
                    )

    def _snapped(self, sieve: Sieve, y: Array, limits: Mapping[str, Array]) -> Array:
        """The outcome, with values that miss a limit by rounding error moved onto it."""
        for role in filter(self._given, limits):
            inward, rows = (1 if NO_LIMIT[role] < 0 else -1), sieve.rows
            for side in (inward, -inward) if role in ("floor", "ceiling") else (inward,):
                if (
                    sieve.keep.any()
                    and (near := near_limit(y[rows], limits[role][rows], side)).any()
                ):
                    y, moved = y.copy(), np.flatnonzero(sieve.keep)[near]
                    y[moved] = limits[role][moved]
                    sieve.tally.oddities["near", None] += len(moved)
                    sieve.tally.oddities["near limit", float(y[moved[0]])] += 1
        return y

    def _note_piles(
        self, sieve: Sieve, y: Array, exact: Array, limits: Mapping[str, Array]
    ) -> None:
        """Many rows at the very end of the range, and not censored, are the mark of censoring."""
        if not sieve.keep.any():
            return
        y, exact = y[sieve.rows], exact[sieve.rows]
        for sign, end, role in ((1, y.min(), "floor"), (-1, y.max(), "ceiling")):
            at_end = y == end
            pile = int(np.count_nonzero(at_end & exact))
            sieve.tally.oddities["end", (sign, float(end))] += int(at_end.sum())
            if pile > max(5, 0.02 * len(y)):
                on_limit = (limits[role][sieve.rows][at_end] == end).all()
                next_ties = np.unique(sign * y[~at_end], return_counts=True)[1][:5].max(initial=0)
                if pile > 3 * next_ties > 0 and (self.inclusive or not on_limit):
                    sieve.tally.oddities["pile", (sign, float(end))] += pile

    def _truncate(
        self, sieve: Sieve, y: Array, lower: Array, upper: Array, floor: Array, ceiling: Array
    ) -> None:
        if not (self._given("floor") or self._given("ceiling") or self.pieces != WHOLE_LINE):
            return
        on_limit, exact = (y == floor) | (y == ceiling), lower == upper
        possible = np.zeros(len(y), dtype=bool)
        for start, end in self.pieces:
            low, high = np.maximum(lower, floor), np.minimum(upper, ceiling)
            low, high = np.maximum(low, start), np.minimum(high, end)
            possible |= (low < high) | (exact & (low == high) & (floor < ceiling))
        beyond = ~possible | (y < floor) | (y > ceiling) | (on_limit & (not self.inclusive))
        sieve.tally.oddities["on limit", None] += sieve.count(beyond & on_limit)
        sieve.drop(beyond, BEYOND)

    @property
    def outcome_name(self) -> str:
        if self.endog is None:
            return f"[{', '.join(label(self.options[end], end) for end in ('lower', 'upper'))}]"
        return outcome_label(self.endog)

    def for_prediction(self, designs: Sequence[Design], inputs: Inputs) -> "LimitRecipe":
        """The recipe with its designs fixed, and without the user's arrays."""
        options = {name: without_rows(value, inputs) for name, value in self.options.items()}
        return replace(self, endog=None, designs=designs, options=options)

    def knows(self, role: str, tally: Tally) -> bool:
        """Whether every row's limit is known. A flag gives only the censored rows'."""
        flagged = self.options.get(f"{role}_censored") is not None or tally.oddities["bounds", role]
        return self._given(role) or not flagged

    def describe(self) -> Iterator[str]:
        for verb, roles in (("Censored", ("left", "right")), ("Truncated", ("floor", "ceiling"))):
            sides = [
                f"on the {side} at {f'{limit:.10g}' if isinstance(limit, Real) else limit}"
                for side, limit in zip(("left", "right"), map(self.limit, roles), strict=True)
                if limit is not None
            ]
            if sides:
                yield f"{verb} {' and '.join(sides)}"
        if self.pieces != WHOLE_LINE:
            yield f"Seen only if {Intervals(self.pieces).describe(['the outcome'])}"

    def warnings(self, tally: Tally) -> Iterator[TruncstatsWarning]:
        name, oddities = self.outcome_name, +tally.oddities
        yield from tally.undefined_warnings()
        if limits := [limit for kind, limit in oddities if kind == "near limit"]:
            yield near_limit_warning(oddities["near", None], name, limits[0])
        if dropped := tally.dropped[BEYOND]:
            text = f"Dropped {count(dropped)} at or beyond the truncation limits."
            if on_limit := oddities["on limit", None]:
                text += (
                    f" Of these, {on_limit:,} equal a limit exactly: inclusive=True keeps such "
                    "rows. A pile on a limit means that the data may be censored instead of "
                    "truncated; then use ts.Tobit."
                )
            yield DataWarning(text)
        censors = "left" in self.keywords and tally.kinds.total() == tally.kinds[KINDS[0]]
        if censors and (blank := oddities["blank outcome", None]):
            yield DataWarning(
                f"No row is censored, but {name} is blank in {count(blank)}. If those are the "
                "censored ones, dropping them biases the fit: write each with its limit, as <0.5."
            )
        ends = [value[1] for kind, value in oddities if kind == "end"]
        for (kind, value), number in oddities.items():
            if kind == "overruled":
                yield DataWarning(
                    f"{count(number, 'measured value')} beyond the {value} limit were censored at "
                    "it, although others are marked as censored. The limit is on the scale of "
                    f"{name}."
                )
            # In one partition of many, the end of the range may be no end at all.
            if kind == "pile" and all(value[0] * (end - value[1]) >= 0 for end in ends):
                yield DataWarning(
                    f"In {count(number)}, {name} equals {value[1]:.10g}, the end of its range. "
                    "They were kept as exact values, but the data may be censored there; then use "
                    "ts.Tobit with that limit."
                )


def censored_bounds(y: Array, sides: Array, left: Array, right: Array) -> tuple[Array, Array]:
    below, above = y <= left, y >= right
    if sides.any():
        below, above = (below & (sides <= 0)) | (sides < 0), (above & (sides >= 0)) | (sides > 0)
    if not (below.any() or above.any()):
        return y, y
    lower = np.where(below, -np.inf, np.minimum(y, right))
    return lower, np.where(above, np.inf, np.maximum(y, left))
