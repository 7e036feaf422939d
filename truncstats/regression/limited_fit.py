"""Fitting rows with limits: starting values, the climb, and why a maximum may not exist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from truncstats.data.checks import require_rows
from truncstats.data.table import count, listing
from truncstats.errors import DataWarning, NoMaximumError, TruncstatsWarning
from truncstats.numerics.arrays import Array
from truncstats.regression.error_laws import Normal, Student
from truncstats.regression.rows import LimitedRows, is_constant
from truncstats.regression.separation import separating_direction
from truncstats.regression.solver import Climb, Fit, climb
from truncstats.regression.sums import Basis, Changed, InMemory, Source
from truncstats.regression.triangles import LeastSquares, along, merge, triangle

# Larger data is first fitted on about this many rows, which leaves three full passes.
_PILOT = 20_000
# With sigma this many times the residuals' spread, a truncated normal is an exponential law to
# within the rounding error of its curvature.
_WIDEST = 150.0
_MAX_DF = 1e3


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass over the rows shows."""

    n: int
    sides: Array
    """How many rows are open below, bounded, and open above."""
    total_weight: float
    truncated: bool
    location: LeastSquares
    scale: LeastSquares
    """The constant 1 regressed on the scale's design."""
    free: Array
    magnitude: float
    pilot: LimitedRows


def open_sides(rows: LimitedRows) -> Array:
    # Only a normal law piles up at a truncation limit as its mean recedes.
    piles = isinstance(rows.law, Normal)
    below = rows.lower <= (rows.floor if piles else -np.inf)
    above = rows.upper >= (rows.ceiling if piles else np.inf)
    return (rows.lower < rows.upper) * (above.astype(np.int8) - below)


def _survey_part(stride: int, rows: LimitedRows) -> tuple:
    k, sides = rows.designs[0].shape[1], np.zeros(3, dtype=int)
    bounded, unbounded = [np.zeros((k + 1, k + 1))], [np.zeros((k + 1, k + 1))]
    scale = [np.zeros((rows.designs[1].shape[1] + 1,) * 2)]
    for block in rows.blocks():
        side, spread = open_sides(block), block.designs[1]
        joint = np.column_stack([block.designs[0], block.recorded - block.offset])
        if side.any():
            unbounded.append(triangle(joint.compress(side != 0, axis=0)))
            joint = joint.compress(side == 0, axis=0)
        bounded.append(triangle(joint))
        if is_constant(spread):
            scale.append(np.append(spread[0], 1.0)[None] * np.sqrt(len(block)))
        else:
            scale.append(triangle(np.column_stack([spread, np.ones(len(block))])))
        sides += np.bincount(side + 1, minlength=3)
    chosen = np.random.default_rng(0).choice(len(rows), -(-len(rows) // stride), replace=False)
    pilot = rows if stride == 1 else rows.take(np.sort(chosen))
    triangles = map(merge, (bounded, unbounded, scale))
    return sides, float(rows.weights.sum()), rows.truncated, pilot, *triangles


def survey(source: Source, n: int) -> Survey:
    parts = source.map(partial(_survey_part, 1 if n < 3 * _PILOT else n // _PILOT))
    sides, weights, truncated, pilots, bounded, unbounded, scale = zip(*parts, strict=True)
    n, joint = int(np.sum(sides)), merge([*bounded, *unbounded])
    return Survey(
        n,
        np.sum(sides, axis=0),
        sum(weights),
        any(truncated),
        LeastSquares.of(joint, n),
        LeastSquares.of(merge(scale), n),
        LeastSquares.of(merge(bounded), n).null,
        float(np.linalg.norm(joint[:, -1]) / np.sqrt(max(n, 1))),
        pilots[0].followed_by(pilots[1:]) if pilots[1:] else pilots[0],
    )


def fit_limited(source: Source, n: int, names: Sequence[Sequence[str]], maxiter: int) -> Fit:
    """`names` holds the names of each design's columns."""
    require_rows(n, sum(map(len, names)), "this model")
    seen, warnings = survey(source, n), []
    if max(seen.sides[0], seen.sides[2]) == seen.n:
        raise NoMaximumError(
            f"All {seen.n:,} observations are censored, on the same side, so no estimate exists. "
            "Check the limits and the flags."
        )
    seen.location.require_full_rank(names[0])
    null = seen.location.null
    if (direction := separating_direction(source, seen.free, open_sides)) is not None:
        source = Changed(source, partial(_unmoved, direction))
        if not (rest := survey(source, n)).n:
            raise NoMaximumError(
                "All the observations are censored, and the regressors tell the two sides apart "
                "perfectly, so no estimate exists. Check the limits and the flags."
            )
        warnings.append(_separation_warning(seen.n - rest.n, rest.location.involved(names[0])))
        seen, null = rest, rest.location.null
        null = direction[:, None] * (null != 0) if null.shape[1] == 1 else null
    seen.scale.require_full_rank(names[1], " in the model for the scale")
    while True:
        if seen.location.spread <= 1e-13 * seen.magnitude:
            raise NoMaximumError(_EXACT_FIT)
        basis, best, notes = _maximise(source, seen, maxiter)
        widening = seen.scale.projection @ best.point[basis.slices[1]]
        if best.converged or widening > _narrowest(seen) or not _is_normal(seen):
            break
        # Far under the first guess at sigma, the coordinates' ridge is curved. Start again here.
        here, spread = basis.theta(best.u)[: len(names[0])], seen.location.spread * np.exp(widening)
        seen = replace(seen, location=replace(seen.location, coefficients=here, spread=spread))
    if not best.converged and (cause := _no_maximum(seen, basis, best, names)):
        raise NoMaximumError(cause)
    return Fit(source, basis, best, seen.n, null, tuple(warnings), notes)


def _unmoved(direction: Array, rows: LimitedRows) -> LimitedRows:
    return rows.take(along(rows.designs[0], direction) == 0)


def _separation_warning(n_rows: int, involved: list[str]) -> TruncstatsWarning:
    return DataWarning(
        f"All of the {count(n_rows)} singled out by {listing(involved)} are censored, so "
        f"{'that coefficient is' if len(involved) == 1 else 'those coefficients are'} not finite. "
        "Those rows say nothing about the other parameters, and were left out. To estimate the "
        "group's effect, merge it with another."
    )


def _maximise(source: Source, seen: Survey, maxiter: int) -> tuple[Basis, Climb, tuple[str, ...]]:
    law, spread, pilot = seen.pilot.law, seen.location.spread, seen.pilot
    origins = [seen.location.coefficients, seen.scale.coefficients * np.log(spread)]
    matrices = [seen.location.basis * spread, seen.scale.basis]
    if isinstance(law, Student) and law.free_shape:
        origins, matrices = [*origins, np.log([law.df])], [*matrices, np.eye(1)]
    basis = Basis(origins, matrices)
    start, widening = np.zeros((2, basis.matrix.shape[1]))
    widening[basis.slices[1]] = seen.scale.projection

    def give_up(point: Array) -> bool:
        within = _narrowest(seen) < widening @ point < _widest(seen)
        return not within or _normal_limit(seen, basis, point)

    power = 1 + seen.truncated if _is_normal(seen) else 0
    run = partial(
        climb,
        basis=basis,
        mean_weight=seen.total_weight / seen.n,
        maxiter=maxiter,
        stretch=power * widening,
        give_up=give_up,
    )
    if law.free_shape:
        # From far away, df would run to infinity before the coefficients had settled.
        fixed = replace(pilot, law=law.at(origins[2][0]), designs=pilot.designs[:2])
        settled = climb(
            InMemory(fixed), Basis(origins[:2], matrices[:2]), start[:-1], 1, maxiter=100
        )
        start = np.append(settled.point, 0.0) if settled.converged else start
    starts = [start]
    if len(pilot) < seen.n and (first := run(InMemory(pilot), start=start)).converged:
        starts = [first.point]
    if isinstance(law, Student):
        # Heavy tails allow several maxima: with or without the rows of great leverage.
        leverage = np.sum((pilot.designs[0] @ seen.location.basis) ** 2, axis=1)
        usual = leverage <= 4 * np.median(leverage)
        if not usual.all():
            found = run(InMemory(pilot.take(usual)), start=start)
            starts += [found.point] if found.converged else []
    climbs = [run(source, start=point) for point in starts]
    best = max(climbs, key=lambda c: c.llf + 1e-6 * c.converged)
    others = [c.llf for c in climbs if c.converged and c.llf < best.llf - 1e-3]
    notes = [f"The likelihood has another, lower maximum, at {llf:.2f}." for llf in others]
    return basis, best, tuple(notes)


def _is_normal(seen: Survey) -> bool:
    return isinstance(seen.pilot.law, Normal)


def _narrowest(seen: Survey) -> float:
    return -1.5 if _is_normal(seen) else -30.0


def _widest(seen: Survey) -> float:
    """The log of the largest believable ratio of sigma to the least-squares spread."""
    return float(np.log(_WIDEST * seen.n / max(seen.sides[1], 1) if seen.truncated else 1e8))


def _normal_limit(seen: Survey, basis: Basis, point: Array) -> bool:
    return seen.pilot.law.free_shape and basis.origins[2][0] + point[-1] > np.log(_MAX_DF)


_EXACT_FIT = (
    "No finite estimate exists: the regressors fit the outcome exactly, so sigma runs to zero. "
    "Use fewer regressors, or check that none of them is computed from the outcome."
)


def _no_maximum(
    seen: Survey, basis: Basis, found: Climb, names: Sequence[Sequence[str]]
) -> str | None:
    """Why no maximum exists; None if the climb was merely cut short."""
    opening = "No finite maximum likelihood estimate exists: "
    widening, law = seen.scale.projection @ found.point[basis.slices[1]], seen.pilot.law
    if _normal_limit(seen, basis, found.point):
        return (
            f'{opening}df runs to infinity, as the errors are not heavy-tailed. Use dist="normal".'
        )
    if widening < -12:
        return _EXACT_FIT
    if found.flat is None and widening < _widest(seen):
        return None
    if not seen.sides[1]:
        return (
            f"{opening}all the observations are censored, and their limits do not vary enough to "
            "tell the scale. Such data calls for a probit or logit model."
        )
    if found.flat is not None and not (seen.truncated and abs(widening) > 2):
        location, scale = (found.flat[part] for part in basis.slices[:2])
        if not seen.truncated or (len(scale) > 1 and scale @ scale > 0.5):
            moved = [
                (location, seen.location.basis, names[0]),
                (scale, seen.scale.basis, names[1]),
            ]
            running = [
                name
                for step, matrix, labels in moved
                for name, row in zip(labels, matrix, strict=True)
                if abs(row @ step) > 0.05 * np.linalg.norm(row)
            ]
            return (
                f"{opening}the likelihood keeps rising, or is flat, along {listing(running)}. The "
                "rows that these terms single out are fitted exactly or all censored. Simplify the "
                "model."
            )
    return (
        f"{opening}within the limits the outcome looks exponential or heavier-tailed than any "
        f"truncated {law.title} law (or flat, between two limits), so the likelihood keeps rising "
        "as the mean or sigma runs to infinity. Take the logarithm of the outcome, check the "
        "limits, or choose another dist."
    )
