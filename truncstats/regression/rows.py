"""Rows, and the log-likelihood of each as a function of a few linear indices."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from truncstats.numerics.arrays import Array
from truncstats.regression.error_laws import ErrorLaw
from truncstats.regression.terms import add_masses, density_terms, interval_terms

WHOLE_LINE = ((-np.inf, np.inf),)
# Small enough that a block's temporaries stay in the processor's cache.
_BLOCK = 8192
_SHAPE_STEP = 1e-3


class Terms(NamedTuple):
    value: Array
    first: Sequence[Array]
    second: Sequence[Sequence[Array]]
    """The lower triangle, by rows."""


def constant(value: float, n: int) -> Array:
    return np.broadcast_to(np.float64(value), (n,))


def intercept(n: int) -> Array:
    return constant(1.0, n)[:, None]


def is_constant(values: Array) -> bool:
    """Whether the array came from `constant`, and so takes no memory."""
    return values.strides[0] == 0


def select(values: Array, rows: Any) -> Array:
    if is_constant(values) and len(values) and not isinstance(rows, slice):
        size = int(rows.sum()) if rows.dtype == bool else len(rows)
        return np.broadcast_to(values[0], (size, *values.shape[1:]))
    return values[rows]


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """Every array field has one entry for each row."""

    designs: tuple[Array, ...]
    """One matrix for each index. The first index is the location."""
    offset: Array
    frequencies: Array
    sampling: Array
    groups: Array

    @abstractmethod
    def terms(self, indices: Sequence[Array]) -> Terms: ...

    def __len__(self) -> int:
        return len(self.offset)

    @property
    def weights(self) -> Array:
        if is_constant(self.sampling) and len(self) and self.sampling[0] == 1:
            return self.frequencies
        return self.frequencies * self.sampling

    def _arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def take(self, rows: Any) -> Self:
        arrays: dict[str, Any] = {name: select(a, rows) for name, a in self._arrays().items()}
        return replace(self, designs=tuple(select(d, rows) for d in self.designs), **arrays)

    def blocks(self) -> Iterator[Self]:
        return (self.take(slice(start, start + _BLOCK)) for start in range(0, len(self), _BLOCK))

    def followed_by(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in self._arrays()
        }
        designs = zip(*(part.designs for part in parts), strict=True)
        return replace(self, designs=tuple(map(np.concatenate, designs)), **arrays)


@dataclass(frozen=True, eq=False)
class LimitedRows(Rows):
    """Each outcome lies in [lower, upper], and was seen because it lay in the survival set.

    That set is the part of `pieces` between `floor` and `ceiling`. The indices are the location,
    the log scale, and the log of the law's shape if that is free.
    """

    law: ErrorLaw
    lower: Array
    upper: Array
    floor: Array
    ceiling: Array
    left: Array
    """With `right`, the censoring limits. They serve prediction only."""
    right: Array
    pieces: tuple[tuple[float, float], ...] = WHOLE_LINE

    @property
    def truncated(self) -> bool:
        ends = (a[:1] if is_constant(a) else a for a in (self.floor, self.ceiling))
        return self.pieces != WHOLE_LINE or any(np.isfinite(a).any() for a in ends)

    @property
    def recorded(self) -> Array:
        """A stand-in for each outcome: its value, its one finite bound, or the midpoint."""
        if self.lower is self.upper:
            return self.lower
        low = np.where(np.isfinite(self.lower), self.lower, self.upper)
        return low + (np.where(np.isfinite(self.upper), self.upper, low) - low) / 2

    def terms(self, indices: Sequence[Array]) -> Terms:
        if self.law.free_shape:
            low, mid, high = (
                self._terms(self.law.at(indices[2][0] + k * _SHAPE_STEP), *indices[:2])
                for k in (-1, 0, 1)
            )
            slopes = (high[:3] - low[:3]) / (2 * _SHAPE_STEP)
            bend = (high[0] - 2 * mid[0] + low[0]) / _SHAPE_STEP**2
            second: Any = [mid[3:4], mid[4:], [slopes[1], slopes[2], bend]]
            return Terms(mid[0], [mid[1], mid[2], slopes[0]], second)
        value, m, s, mm, ms, ss = self._terms(self.law, *indices)
        return Terms(value, [m, s], [[mm], [ms, ss]])

    def _terms(self, law: ErrorLaw, location: Array, log_scale: Array) -> Array:
        precision, truncated = np.exp(-log_scale), self.truncated

        def standard(y: Array, rows: Any = slice(None)) -> Array:
            # The offset goes first: it holds the bulk of a large outcome, and never changes.
            return (y - self.offset[rows] - location[rows]) * precision[rows]

        def mass(low: Array, high: Array, rows: Any, may_be_narrow: bool) -> Array:
            parts = []
            for start, end in self.pieces:
                a = low if start == -np.inf else np.maximum(low, start)
                b = high if end == np.inf else np.minimum(high, end)
                width = (b - a) * precision[rows] if may_be_narrow else None
                parts.append(interval_terms(law, standard(a, rows), standard(b, rows), width))
            return add_masses(parts)

        rows, z = np.flatnonzero(self.lower < self.upper), standard(self.lower)
        z[rows] = 0.0
        out = density_terms(law, z, log_scale)
        if rows.size:
            low, high = self.lower[rows], self.upper[rows]
            if truncated:
                low, high = np.maximum(low, self.floor[rows]), np.minimum(high, self.ceiling[rows])
            narrow = truncated or bool(np.isfinite(high - low).any())
            for line, values in zip(out, mass(low, high, rows, narrow), strict=True):
                line[rows] = values
        if truncated:
            two_sided = bool(np.isfinite(self.ceiling - self.floor).any())
            out -= mass(self.floor, self.ceiling, slice(None), two_sided or len(self.pieces) > 1)
        out[1] *= precision
        out[3] *= precision * precision
        out[4] *= precision
        return out
