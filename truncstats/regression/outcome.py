"""The law of each row's recorded outcome, given its location, its scale and its limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truncstats.errors import OptionError
from truncstats.numerics.arrays import Array
from truncstats.regression.error_laws import ErrorLaw
from truncstats.regression.rows import LimitedRows
from truncstats.regression.sums import slices_of
from truncstats.regression.terms import Span, span

QUANTITIES = ("linear", "prob", "conditional", "observed", "quantile", "scale")


@dataclass(frozen=True, eq=False)
class Outcome:
    law: ErrorLaw
    location: Array
    scale: Array
    limits: Mapping[str, Array]
    pieces: Sequence[tuple[float, float]]

    def _spans(self, low: Array | float = -np.inf, high: Array | float = np.inf) -> list[Span]:
        """The parts of the survival set that lie between the bounds."""
        low, high = np.maximum(low, self.limits["floor"]), np.minimum(high, self.limits["ceiling"])
        ends = [(np.maximum(low, start), np.minimum(high, end)) for start, end in self.pieces]
        with np.errstate(all="ignore"):
            return [span(self.law, *((y - self.location) / self.scale for y in e)) for e in ends]

    @cached_property
    def log_survival(self) -> Array:
        return _total(self._spans())

    def survival(self) -> Array:
        return np.exp(self.log_survival)

    def log_share(self, low: Array | float, high: Array | float) -> Array:
        """The log chance of lying between the bounds, for a row that survives."""
        with np.errstate(invalid="ignore"):
            return _total(self._spans(low, high)) - self.log_survival

    def share(self, low: Array | float, high: Array | float) -> Array:
        return np.exp(self.log_share(low, high))

    def uncensored(self) -> Array:
        return self.share(self.limits["left"], self.limits["right"])

    def conditional(self) -> Array:
        """The mean, given survival and no censoring."""
        spans, law = self._spans(self.limits["left"], self.limits["right"]), self.law
        total, mean = _total(spans), np.zeros(len(self.location))
        for part in spans:
            if not law.has_mean and np.any((part.at_far == 0) & np.isfinite(part.log_mass)):
                raise OptionError('With 1 df or less there is no mean. Use which="quantile".')
            inside = part.at_near * law.tail_moment(part.near)
            inside -= part.at_far * law.tail_moment(part.far)
            with np.errstate(invalid="ignore"):
                mean += np.exp(part.log_mass - total) * part.sign * inside
        return self.location + self.scale * mean

    def observed(self) -> Array:
        left, right, inside = self.limits["left"], self.limits["right"], self.uncensored()
        mean = np.where(inside == 0, 0.0, inside * self.conditional())
        for limit, share in ((left, self.share(-np.inf, left)), (right, self.share(right, np.inf))):
            mean += share * np.where(np.isinf(limit), 0.0, limit)
        return mean

    def latent_quantile(self, share: Array | float) -> Array:
        """A quantile among the rows that survive, before censoring."""
        z, before = np.full(len(self.location), np.nan), np.zeros(len(self.location))
        with np.errstate(all="ignore"):
            for part in self._spans():
                size = np.exp(part.log_mass - self.log_survival)
                within = np.clip((share - before) / size, 0, 1)
                passed = np.where(part.sign > 0, within, 1 - within)
                passed = passed * np.exp(part.log_mass - part.log_near_tail)
                log_tail = np.minimum(part.log_near_tail + np.log1p(-passed), -1e-300)
                reached = (share >= before) & (size > 0)
                z = np.where(reached, part.sign * self.law.inverse_tail(log_tail), z)
                before = before + size
        return self.location + self.scale * z

    def quantile(self, share: Array | float) -> Array:
        return np.clip(self.latent_quantile(share), self.limits["left"], self.limits["right"])


def outcome_of(rows: LimitedRows, theta: Array) -> Outcome:
    parts = slices_of(design.shape[1] for design in rows.designs)
    location, log_scale = (rows.designs[j] @ theta[parts[j]] for j in (0, 1))
    law = rows.law.at(theta[-1]) if rows.law.free_shape else rows.law
    limits = {role: getattr(rows, role) for role in ("left", "right", "floor", "ceiling")}
    return Outcome(law, location + rows.offset, np.exp(log_scale), limits, rows.pieces)


def _total(spans: Sequence[Span]) -> Array:
    with np.errstate(invalid="ignore"):
        return np.logaddexp.reduce([part.log_mass for part in spans], axis=0)
