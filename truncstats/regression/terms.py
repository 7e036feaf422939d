"""Log densities and log masses of a location-scale law, with two derivatives.

Each function returns six rows: the value, then the derivatives in m, s, mm, ms and ss, where m is
the location in units of the scale and s is the log of the scale.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truncstats.numerics.arrays import Array
from truncstats.numerics.quadrature import gauss_legendre
from truncstats.regression.error_laws import ErrorLaw

# Under this width, a difference of two tails has lost more digits than three nodes do.
NARROW = 0.01


def density_terms(law: ErrorLaw, z: Array, log_scale: Array | float) -> Array:
    slope, bend = law.score(z)
    out = np.empty((6, len(z)))
    out[0], out[1], out[2], out[3] = law.log_density(z) - log_scale, slope, z * slope - 1, -bend
    out[4] = -slope - z * bend
    np.multiply(z, out[4], out=out[5])
    return out


class Span(NamedTuple):
    """Intervals, mirrored so that `near` is the end with the larger tail."""

    sign: Array
    near: Array
    far: Array
    log_mass: Array
    at_near: Array
    """The density at the end, over the mass. An infinite end is given as 0, with density 0."""
    at_far: Array
    log_near_tail: Array
    bounded: bool
    """Whether any far end is finite."""


def span(law: ErrorLaw, lower: Array, upper: Array) -> Span:
    sign = np.where(lower < -upper, -1.0, 1.0)
    near, far = np.maximum(lower, -upper), np.maximum(upper, -lower)
    whole, empty = np.isinf(near), lower >= upper
    if unusual := whole.any() or empty.any():
        near, far = np.where(whole | empty, 0.0, near), np.where(empty, np.inf, far)
    log_tail, at_near = law.tail(near)
    log_mass, finite = log_tail, np.isfinite(far)
    far = at_far = np.where(finite, far, 0.0)
    if bounded := bool(finite.any()):
        log_far, hazard = law.tail(far)
        log_ratio = np.where(finite, np.minimum(log_far - log_tail, -1e-300), -np.inf)
        share = -np.expm1(log_ratio)
        log_mass, at_near = log_tail + np.log(share), at_near / share
        at_far = hazard * np.exp(log_ratio) / share
    if unusual:
        log_mass = np.where(empty, -np.inf, np.where(whole, 0.0, log_mass))
        log_tail, at_near = np.where(whole, 0.0, log_tail), np.where(whole | empty, 0.0, at_near)
    return Span(sign, near, far, log_mass, at_near, at_far, log_tail, bounded)


def interval_terms(law: ErrorLaw, lower: Array, upper: Array, width: Array | None = None) -> Array:
    """`width` is upper - lower, taken before standardising so that it keeps its digits."""
    ends = span(law, lower, upper)
    out = _end_terms(law, ends.near, ends.at_near)
    if ends.bounded:
        out -= _end_terms(law, ends.far, ends.at_far)
    value, m, s, mm, ms, ss = out
    value[:] = ends.log_mass
    mm -= m * m
    ms -= m * (1 + s)
    ss -= s * (1 + s)
    m *= ends.sign
    ms *= ends.sign
    if width is not None:
        steepness = 1 + np.abs(law.score(ends.near)[0])
        if (rows := np.flatnonzero((width > 0) & (width * steepness < NARROW))).size:
            start, size = lower[rows], width[rows]
            nodes = zip(*gauss_legendre(3), strict=True)
            out[:, rows] = add_masses(
                [density_terms(law, start + t * size, -np.log(w * size)) for t, w in nodes]
            )
    return out


def _end_terms(law: ErrorLaw, z: Array, ratio: Array) -> Array:
    out = np.empty((6, len(z)))
    out[0], out[1] = 0.0, ratio
    np.multiply(z, ratio, out=out[2])
    np.multiply(law.score(z)[0], ratio, out=out[3])
    np.multiply(z, out[3], out=out[4])
    np.multiply(z, out[4], out=out[5])
    return out


def add_masses(parts: Sequence[Array]) -> Array:
    """The terms of a sum of masses, from the terms of each."""
    if len(parts) == 1:
        return parts[0]
    value, m, s, mm, ms, ss = np.stack(parts, axis=1)
    total = np.logaddexp.reduce(value, axis=0)
    share = np.exp(value - total)
    mean_m, mean_s = (share * m).sum(axis=0), (share * s).sum(axis=0)
    m, s = m - mean_m, s - mean_s
    second = [(share * h).sum(axis=0) for h in (mm + m * m, ms + m * s, ss + s * s)]
    return np.array([total, mean_m, mean_s, *second])
