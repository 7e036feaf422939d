"""The family whose log density is a polynomial."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from truncstats.data.checks import finite_array, require_full_rank, whole_number
from truncstats.data.table import Table, as_names, count
from truncstats.errors import DataError, OptionError, SizeError
from truncstats.families.base import Chart, Distribution, Family
from truncstats.families.integrability import Integrable
from truncstats.numerics.adaptive import Adapted, adapt
from truncstats.numerics.arrays import Array, blocks, normalise, weighted_moments
from truncstats.numerics.frame import Frame
from truncstats.numerics.line_density import LineDensity
from truncstats.numerics.mixture import Mixture
from truncstats.numerics.polynomials import (
    Term,
    count_terms,
    monomials,
    substitution,
    term_name,
    terms_up_to,
)
from truncstats.numerics.quadrature import Nodes, gauss_legendre, panel_edges
from truncstats.sets.box import Box
from truncstats.sets.polynomial import as_terms

MAX_TERMS = 250
MAX_DEGREE = 12
MAX_MODES = 64


class Polynomial(Family, kind="polynomial_family"):
    """Densities proportional to ``exp(sum(theta[k] * x**terms[k]))`` on a box.

    Parameters
    ----------
    degree : int, optional
        Use every monomial of degree 1 to this. Give this or `terms`.
    terms : sequence of tuple of int, optional
        The monomials, each as one power for each column: ``(2, 1)`` is ``x1**2 * x2``. Parameters
        follow them by rising degree, and in the given order within a degree.
    support : Box, optional
        Where the density is positive; by default everywhere. On an unbounded side the polynomial
        must fall to minus infinity.
    """

    def __init__(
        self,
        degree: int | None = None,
        *,
        terms: Sequence[Sequence[int]] | None = None,
        support: Box | None = None,
    ) -> None:
        if (degree is None) == (terms is None):
            raise OptionError("Give the polynomial family either degree or terms.")
        if not isinstance(support, Box | None):
            raise OptionError(f"support must be a ts.sets.Box, not {support!r}.")
        self.terms = None if terms is None else sorted(as_terms(terms), key=sum)
        if self.terms and not any(self.terms[0]):
            raise OptionError("Leave the constant out of terms: the normaliser takes its place.")
        self.degree = sum(self.terms[-1]) if self.terms else whole_number(degree, "degree")
        if self.degree > MAX_DEGREE:
            raise SizeError(
                f"The degree is {self.degree}, and the limit is {MAX_DEGREE}. Lower it."
            )
        self.support = support
        self.title = f"Polynomial (degree {self.degree})"

    def distribution(
        self, theta: Any, *, names: Sequence[str] | None = None
    ) -> "PolynomialDistribution":
        """The member with these coefficients; the same as `from_natural`."""
        return self.from_natural(theta, names=names)

    def from_natural(
        self, theta: Any, *, names: Sequence[str] | None = None
    ) -> "PolynomialDistribution":
        """The member with the given coefficients, one for each monomial, by rising degree."""
        theta = finite_array(theta, "theta")
        dim = len(self.terms[0]) if self.terms else self._dim_for(len(theta))
        terms = self._terms(dim)
        if len(theta) != len(terms):
            raise OptionError(f"Expected {len(terms)} natural parameters, not {len(theta)}.")
        used = np.flatnonzero(theta)
        if not Integrable([terms[k] for k in used], *self._bounds(dim)).holds(theta[used]):
            raise OptionError(
                "With this theta the density has no finite integral. Make the highest powers' "
                "coefficients negative, or give the family a bounded support."
            )
        basis = _Basis(self, np.zeros(dim), np.ones(dim))
        return PolynomialDistribution(basis, theta, as_names(names, dim))

    def _arguments(self) -> dict[str, Any]:
        return {
            "degree": None if self.terms else self.degree,
            "terms": self.terms,
            "support": self.support,
        }

    def _size(self, dim: int) -> int:
        return len(self.terms) if self.terms else count_terms(dim, self.degree) - 1

    def _terms(self, dim: int) -> list[Term]:
        if self._size(dim) > MAX_TERMS:
            raise SizeError(
                f"The family has {self._size(dim):,} terms on {count(dim, 'column')}, and the "
                f"limit is {MAX_TERMS}. Lower the degree, use fewer columns, or list the terms."
            )
        if self.terms and len(self.terms[0]) != dim:
            raise OptionError(f"The terms have {len(self.terms[0])} powers, but {dim} are needed.")
        return self.terms or terms_up_to(dim, self.degree, lowest=1)

    def _bounds(self, dim: int) -> tuple[Array, Array]:
        if self.support is None:
            return np.full(dim, -np.inf), np.full(dim, np.inf)
        if self.support.dim != dim:
            raise OptionError(f"The support has {self.support.dim} columns, but {dim} are needed.")
        return self.support.lower, self.support.upper

    def _support(self, dim: int) -> Box:
        return Box(*self._bounds(dim))

    def _chart(self, table: Table) -> "_PolynomialChart":
        terms, x = self._terms(table.dim), table.values
        require_full_rank(table)
        # A column can be centred only if that keeps the polynomial within the terms.
        known = {*terms, (0,) * table.dim}
        shiftable = [
            all((*t[:j], t[j] - 1, *t[j + 1 :]) in known for t in terms if t[j])
            for j in range(table.dim)
        ]
        center = np.where(shiftable, x.mean(axis=0), 0.0)
        basis = _Basis(self, center, np.sqrt(np.mean((x - center) ** 2, axis=0)))
        if outside := int((~basis.support._contains(x)).sum()):
            raise DataError(
                f"The family's support, {basis.support.describe(table.names)}, leaves out "
                f"{count(outside)}. Widen it, or drop those rows."
            )
        return _PolynomialChart(basis, table)


class _Basis:
    """The family's monomials, of (x - center) / scale."""

    def __init__(self, family: Polynomial, center: Array, scale: Array) -> None:
        self.family, self.center, self.scale = family, center, scale
        self.terms, self.support = family._terms(len(center)), Box(*family._bounds(len(center)))

    def __call__(self, x: Array) -> Array:
        return monomials((x - self.center) / self.scale, self.terms)

    @cached_property
    def to_raw(self) -> Array:
        terms = [(0,) * len(self.center), *self.terms]
        return substitution(terms, np.diag(1 / self.scale), -self.center / self.scale)[1:, 1:]


class PolynomialDistribution(Distribution, kind="polynomial"):
    def __init__(self, basis: _Basis, coefficients: Array, names: tuple[str, ...] | None) -> None:
        self.family, self.names, self.dim = basis.family, names, len(basis.center)
        self._basis, self._coefficients = basis, coefficients

    @property
    def theta(self) -> Array:
        return self._basis.to_raw @ self._coefficients

    @property
    def params(self) -> pd.Series:
        index = [f"theta[{term_name(term, self._labels)}]" for term in self._basis.terms]
        return pd.Series(self.theta, index=index)

    @property
    def mean(self) -> Array:
        return weighted_moments(*self._integral[1:])[0]

    @property
    def cov(self) -> Array:
        return weighted_moments(*self._integral[1:])[1]

    def _arguments(self) -> dict[str, Any]:
        return {
            "family": self.family,
            "center": self._basis.center,
            "scale": self._basis.scale,
            "coefficients": self._coefficients,
            "names": self.names,
        }

    @classmethod
    def _rebuild(cls, **arguments: Any) -> "PolynomialDistribution":
        center, scale, coefficients = (
            finite_array(arguments[name], name) for name in ("center", "scale", "coefficients")
        )
        basis = _Basis(arguments["family"], center, scale)
        if len(coefficients) != len(basis.terms) or len(scale) != len(center):
            raise OptionError("The stored polynomial's parts do not fit together.")
        return cls(basis, coefficients, as_names(arguments["names"], len(center)))

    def _energy(self, x: Array) -> Array:
        energy = np.empty(len(x))
        for rows in blocks(len(x), len(self._coefficients)):
            energy[rows] = self._basis(x[rows]) @ self._coefficients
        return np.where(self._basis.support._contains(x), energy, -np.inf)

    def _logpdf(self, x: Array) -> Array:
        return self._energy(x) - self._integral[0]

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        return self._sampler.sample(n, rng)

    def _panel_edges(self) -> Array:
        return self._line.edges

    def _completions(
        self, lower: Array, upper: Array, size: int, rng: np.random.Generator
    ) -> Nodes:
        if self.dim > 1:
            return super()._completions(lower, upper, size, rng)
        _, points, weights = self._integral
        start, end = points[weights > 1e-25, 0][[0, -1]]
        reach, support = (end - start) / 8, self._basis.support
        low = np.fmax(np.maximum(lower, support.lower), np.minimum(start, upper) - reach)
        high = np.fmin(np.minimum(upper, support.upper), np.maximum(end, lower) + reach)
        if np.any(high <= low):
            raise DataError("Some rows are censored at or beyond the edge of the family's support.")
        shares, rule = gauss_legendre(96)
        return Nodes((low + (high - low) * shares)[:, :, None], np.log((high - low) * rule))

    @cached_property
    def _integral(self) -> tuple[float, Array, Array]:
        """The log normaliser, and points with weights that stand for the distribution."""
        nodes = self._sampler.nodes(2**17, np.random.default_rng(0))
        weights, log_total = normalise(nodes.log_weights + self._energy(nodes.points))
        return log_total, nodes.points[weights > 0], weights[weights > 0]

    @cached_property
    def _sampler(self) -> LineDensity | Adapted:
        if self.dim == 1:
            return self._line
        peaks = self._peaks()
        frames = [Frame(peak, np.diag(self._widths(peak))) for peak in peaks]
        start = Mixture(frames, np.full(len(frames), 1 / len(frames)))
        return adapt(self._energy, lambda x: np.ones(len(x)), start, peaks)

    @cached_property
    def _line(self) -> LineDensity:
        basis = self._basis
        by_power = np.bincount([term[0] for term in basis.terms], self._coefficients)
        stationary = np.polynomial.Polynomial(by_power).trim().deriv().roots().real
        ends = np.concatenate([basis.support.lower, basis.support.upper])
        marks = np.concatenate([basis.center + basis.scale * stationary, ends[np.isfinite(ends)]])
        # Panels that double in width away from every peak suit a density of any scale.
        steps = basis.scale * 2.0 ** np.arange(-40, 60)
        edges = np.append(marks[:, None] + np.concatenate([-steps, steps]), marks)
        edges = np.union1d(edges, panel_edges(basis.center[0], basis.scale[0]))
        edges = np.unique(np.clip(edges, *ends))
        with np.errstate(over="ignore", invalid="ignore"):
            heights = self._energy(edges[:, None])
        first, last = np.flatnonzero(heights > np.nanmax(heights) - 750)[[0, -1]]
        return LineDensity(self._energy, edges[max(first - 1, 0) : last + 2], ends[None]).refined()

    def _peaks(self) -> Array:
        """The modes that matter, by climbs from scattered points and from mirrored modes."""
        basis, rng = self._basis, np.random.default_rng(0)
        box = basis.support

        def depth(z: Array) -> float:
            return -float(monomials(z[None], basis.terms)[0] @ self._coefficients)

        bounds = np.transpose([box.lower - basis.center, box.upper - basis.center] / basis.scale)
        starts = list(2 * rng.standard_normal((4 + 4 * self.dim, self.dim)))
        found: list[tuple[float, Array]] = []
        while starts:
            climb = minimize(depth, np.clip(starts.pop(), *bounds.T), bounds=bounds)
            # Two climbs found the same mode if no valley lies between them.
            if all(depth((climb.x + z) / 2) > max(climb.fun, low) + 0.1 for low, z in found):
                found.append((climb.fun, climb.x))
                starts.extend(climb.x * (1 - 2 * np.eye(self.dim)))
            if len(found) > MAX_MODES:
                raise SizeError(f"The density has over {MAX_MODES} modes, too many to integrate.")
        lowest = min(low for low, _ in found)
        return np.array([basis.center + basis.scale * z for low, z in found if low < lowest + 20])

    def _widths(self, peak: Array) -> Array:
        """How far along each axis the log density stays within 2 of a peak's."""
        steps = self._basis.scale[:, None] * 2.0 ** np.arange(-30, 40)
        moves = np.eye(self.dim)[:, None] * steps[:, :, None]
        with np.errstate(over="ignore", invalid="ignore"):
            heights = [self._energy((peak + s * moves).reshape(-1, self.dim)) for s in (-1, 1)]
        near = np.fmax(*heights).reshape(steps.shape) > self._energy(peak[None]) - 2
        return steps[np.arange(self.dim), np.argmin(near, axis=1) - 1]


class _PolynomialChart(Chart):
    closed_form = False
    no_maximum_hint = (
        "the best-fitting polynomial rises towards infinity in some direction, so it is not a "
        "density. Lower the degree, or give the family a bounded support"
    )

    def __init__(self, basis: _Basis, table: Table) -> None:
        self.basis, self.names = basis, table.names if table.named else None
        self.size, self.degree = len(basis.terms), basis.family.degree
        lower, upper = ([basis.support.lower, basis.support.upper] - basis.center) / basis.scale
        self.domain = Integrable(basis.terms, lower, upper)
        powers = np.array(basis.terms)
        pure = np.count_nonzero(powers, axis=1) == 1
        highest = pure & np.any((powers == powers[pure].max(axis=0, initial=0)) & (powers > 0), 1)
        # Each column's highest pure power, signed to fall away from the support's finite end.
        odd_on_left = np.any((powers % 2 == 1) & np.isinf(lower), axis=1)
        self.guess = np.where(highest, np.where(odd_on_left, 1, -1) / powers.sum(axis=1) ** 2, 0.0)
        if not self.domain.holds(self.guess):
            raise OptionError(
                f"No member of {basis.family} has a finite integral: each column that is unbounded "
                "on both sides needs an even highest power. Change the terms, or give a support."
            )

    def statistics(self, x: Array) -> Array:
        return self.basis(x)

    def log_carrier(self, x: Array) -> Array:
        return np.where(self.basis.support._contains(x), 0.0, -np.inf)

    def envelope(self, x: Array) -> Mixture:
        return Mixture.covering(x, n_components=1 if len(x) < 50 * x.shape[1] else 4)

    def support_edges(self) -> Array:
        return self.basis.support._edges()

    def start(self) -> Array:
        return self.guess

    def in_domain(self, theta: Array) -> bool:
        return self.domain.holds(theta)

    def project(self, theta: Array) -> Array:
        return self.domain.project(theta)

    def law(self, theta: Array) -> PolynomialDistribution:
        return PolynomialDistribution(self.basis, theta, self.names)

    def params(self, theta: Array) -> Array:
        return self.basis.to_raw @ theta

    def untruncated(self, theta: Array) -> tuple[float, Array, Array]:
        log_normaliser, points, weights = self.law(theta)._integral
        return log_normaliser, *weighted_moments(self.basis(points), weights)
