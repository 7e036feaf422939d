"""The tail or gap of a score in which the data falls furthest short of the reference."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from truncstats.numerics.arrays import Array


class Holes(NamedTuple):
    """One open interval for each score, and the log-likelihood ratio of its being thinned."""

    evidence: Array
    lower: Array
    upper: Array


@dataclass(frozen=True, eq=False)
class Ranking:
    """Where each data row stands among the reference rows, on each of several scores."""

    values: Array
    """The data's scores, sorted, with one row for each score."""
    under: Array
    through: Array
    n_reference: int

    @classmethod
    def of(cls, data: Array, reference: Array, slack: float = 0.0, ties: bool = True) -> "Ranking":
        """Scores within `slack` of each other are tied. Without `ties`, half the work is saved."""
        values, ordered = np.sort(data, axis=1), np.sort(reference, axis=1)
        pairs = list(zip(ordered, values, strict=True))
        under = np.array([np.searchsorted(row, keys - slack) for row, keys in pairs])
        through = (
            np.array([np.searchsorted(r, k + slack, "right") for r, k in pairs]) if ties else under
        )
        return cls(values, under, through, ordered.shape[1])

    def _ladder(self, most: float) -> Array:
        """How many data rows a hole may hold."""
        rungs = np.append(0, 3 ** np.arange(12))
        return rungs[rungs <= most * self.values.shape[1]]

    def low_tails(self, most: float = 0.1) -> Holes:
        held = self._ladder(most)
        upper = self.values[:, held]
        return self._best(held, self.under[:, held], np.full(upper.shape, -np.inf), upper)

    def high_tails(self, most: float = 0.1) -> Holes:
        held = self._ladder(most)
        lower, beyond = self.values[:, -1 - held], self.n_reference - self.through[:, -1 - held]
        return self._best(held, beyond, lower, np.full(lower.shape, np.inf))

    def gaps(self, most: float = 0.1) -> Holes:
        held, scores, found = self._ladder(most), np.arange(len(self.values)), []
        for k in held + 1:
            between = self.under[:, k:] - self.through[:, :-k]
            at = between.argmax(axis=1)
            found.append(
                [between[scores, at], self.values[scores, at], self.values[scores, at + k]]
            )
        return self._best(held, *np.transpose(found, (1, 2, 0)))

    def _best(self, held: Array, due: Array, lower: Array, upper: Array) -> Holes:
        evidence = deficit(held, self.values.shape[1], np.maximum(due, 0), self.n_reference)
        best = np.arange(len(evidence)), evidence.argmax(axis=1)
        return Holes(evidence[best], lower[best], upper[best])


def deficit(held: Array, n: int, due: Array, m: int) -> Array:
    """The log-likelihood ratio for `held` of n being a smaller share than `due` of m."""

    def binomial(k: Array, size: int) -> Array:
        return xlogy(k, k / size) + xlogy(size - k, 1 - k / size)

    gain = binomial(held, n) + binomial(due, m) - binomial(held + due, n + m)
    return np.where(held * m < due * n, gain, 0.0)
