"""Fitting the selection model, in two steps or by maximum likelihood."""

from collections.abc import Sequence

import numpy as np

from truncstats.errors import ConvergenceWarning, ExtrapolationWarning, TruncstatsWarning
from truncstats.regression.selection import SelectedRows
from truncstats.regression.solver import Climb, Fit, climb
from truncstats.regression.sums import Basis, InMemory
from truncstats.regression.two_step import TwoStep

# atanh rho, for a rho within a millionth of 1.
_EDGE = 7.0
_PILOT = 20_000
_RHO_ADVICE = "The errors may not be normal, or the selection equation too weak. "


def _weakly_identified(steps: TwoStep) -> list[TruncstatsWarning]:
    warning = ExtrapolationWarning(
        "No regressor of the selection equation is excluded from the outcome equation, so the "
        "estimates rest on the normal law's shape alone. Add one that moves selection only."
    )
    return [] if steps.excludes else [warning]


def fit_two_step(rows: SelectedRows, names: Sequence[Sequence[str]]) -> Fit:
    steps = TwoStep(rows, names)
    warnings = _weakly_identified(steps)
    if abs(steps.raw_rho) > 0.99:
        warnings.append(
            ExtrapolationWarning(
                f"rho runs to its bound: the two steps give {steps.raw_rho:.3f}, and at most 1 in "
                f"size is reported. {_RHO_ADVICE}Do not rely on the estimates."
            )
        )
    basis = Basis.plain(steps.thetas)
    zero = np.zeros(len(basis.matrix))
    found = Climb(zero, zero, np.nan, np.empty((0, 0)), True, steps.probit.climb.iterations, None)
    return Fit(InMemory(rows), basis, found, len(rows), warnings=tuple(warnings))


def fit_likelihood(rows: SelectedRows, names: Sequence[Sequence[str]], maxiter: int) -> Fit:
    steps, source = TwoStep(rows, names), InMemory(rows)
    plain, probit, one = steps.plain, steps.probit, np.eye(1)
    basis = Basis(
        [plain.coefficients, probit.theta, np.log([plain.spread]), np.zeros(1)],
        [plain.basis * plain.spread, probit.basis.matrix, one, one],
    )

    def run(some: SelectedRows, start: np.ndarray) -> Climb:
        weight = float(rows.weights.mean())
        return climb(
            InMemory(some),
            basis,
            start,
            weight,
            maxiter=maxiter,
            give_up=lambda u: abs(u[-1]) > _EDGE,
        )

    # The likelihood can have several maxima in rho, so start on both sides as well.
    starts = np.zeros((4, basis.matrix.shape[1]))
    starts[:, -1] = np.arctanh([np.clip(steps.rho, -0.9, 0.9), 0, -0.8, 0.8])
    if len(rows) > 3 * _PILOT:
        pilot = rows.take(np.random.default_rng(0).choice(len(rows), _PILOT, replace=False))
        tries = [found.point for start in starts if (found := run(pilot, start)).converged]
        distinct = np.unique(np.round([point[-1] for point in tries], 2), return_index=True)[1]
        starts = np.array(tries)[distinct] if tries else starts[:1]
    climbs = [run(rows, start) for start in starts]
    best, highest = (
        max(climbs, key=key) for key in (lambda c: (c.converged, c.llf), lambda c: c.llf)
    )
    warnings, rho = _weakly_identified(steps), np.tanh(highest.u[-1])
    if abs(rho) > 0.99:
        outcome = 'no estimate exists. Try method="twostep".'
        if best.converged:
            outcome = "these estimates are doubtful." + " They are a lower, inner maximum." * (
                best.llf < highest.llf - 1e-6
            )
        kind = ExtrapolationWarning if best.converged else ConvergenceWarning
        warnings.append(kind(f"rho runs to {np.sign(rho):.0f}, so {outcome} {_RHO_ADVICE}".strip()))
    others = {round(c.llf, 2) for c in climbs if c.converged and c.llf < best.llf - 1e-3}
    notes = tuple(f"The likelihood has another, lower maximum, at {llf:.2f}." for llf in others)
    return Fit(source, basis, best, len(rows), warnings=tuple(warnings), notes=notes)
