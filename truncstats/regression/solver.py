"""Newton's method on any rows, and what it leaves behind."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from truncstats.errors import TruncstatsWarning
from truncstats.numerics import newton
from truncstats.numerics.arrays import Array
from truncstats.regression.learned_rule import Rule
from truncstats.regression.sums import Basis, Source, expand
from truncstats.report.hypothesis import HypothesisTest

# In the basis, a curvature under this means a standard error of a thousand residual spreads.
_FLAT = 1e-6


@dataclass(frozen=True, eq=False)
class Climb:
    point: Array
    """In the coordinates of the climb; `u` is the same point in the basis."""
    u: Array
    llf: float
    information: Array
    converged: bool
    iterations: int
    flat: Array | None
    """A direction along which the likelihood no longer bends, if there is one."""


@dataclass(frozen=True, eq=False)
class Fit:
    source: Source
    basis: Basis
    climb: Climb
    nobs: int
    null: Array = field(default_factory=lambda: np.empty((0, 0)))
    """Directions in which the location's coefficients have no finite estimate."""
    warnings: tuple[TruncstatsWarning, ...] = ()
    notes: tuple[str, ...] = ()
    rule: Rule | None = None
    """With `goodness`, only where the limits were learned."""
    goodness: HypothesisTest | None = None

    @property
    def theta(self) -> Array:
        return self.basis.theta(self.climb.u)


def climb(
    source: Source,
    basis: Basis,
    start: Array,
    mean_weight: float,
    *,
    maxiter: int,
    stretch: Array | None = None,
    give_up: Callable[[Array], bool] = lambda point: False,
) -> Climb:
    """Maximise the likelihood.

    With `stretch`, the location's coordinates are divided by exp(stretch @ point). That is how
    beta / sigma or beta / sigma^2 take the place of beta, and make curved ridges straight.
    """
    location, size = basis.slices[0], len(start)
    rate = np.zeros(size) if stretch is None else stretch
    seen: dict[bytes, tuple[float, Array, Array, Array]] = {}

    def unstretch(point: Array) -> tuple[Array, Array]:
        factors = np.ones(size)
        factors[location] = np.exp(np.clip(rate @ point, -300, 300))
        return point * factors, factors

    def objective(point: Array) -> tuple[float, Array, Array]:
        u, factors = unstretch(point)
        value, gradient, hessian = expand(source, basis, u)
        moving, pull = np.zeros((2, size))
        with np.errstate(all="ignore"):
            moving[location], pull[location] = u[location], (gradient * factors)[location]
            jacobian = np.diag(factors) + np.outer(moving, rate)
            cross = np.outer(pull + gradient @ moving / 2 * rate, rate)
            slope = -gradient @ jacobian / mean_weight
            curvature = -(jacobian.T @ hessian @ jacobian + cross + cross.T) / mean_weight
        seen[point.tobytes()] = value, slope, -hessian, curvature
        usable = np.isfinite(slope).all() and np.isfinite(curvature).all()
        return -value / mean_weight if usable else np.inf, slope, curvature

    found = newton.minimise(objective, start, max_iterations=maxiter, give_up=give_up)
    point, flat = found.point, None
    value, slope, information, curvature = seen[point.tobytes()]
    if np.isfinite(found.value):
        flat = _flat_direction(curvature)
        # What is left of the gradient, times the stretch, can lend a flat direction some bend.
        rest = _flat_direction(information[location.stop :, location.stop :] / mean_weight)
        if flat is None and rest is not None:
            flat = np.concatenate([np.zeros(location.stop), rest])
        if flat is None and found.converged:
            # The last step is too short to need checking, and doubles the correct digits.
            point = point + newton.descent_step(slope, curvature)[0]
    converged = bool(found.converged) and flat is None
    return Climb(point, unstretch(point)[0], value, information, converged, found.iterations, flat)


def _flat_direction(curvature: Array) -> Array | None:
    values, vectors = np.linalg.eigh(curvature)
    return vectors[:, np.abs(values).argmin()] if np.any(np.abs(values) < _FLAT) else None
