"""The probit model, for a selection equation or a hurdle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from truncstats.data.table import listing
from truncstats.errors import NoMaximumError
from truncstats.numerics.arrays import Array
from truncstats.regression.error_laws import Normal
from truncstats.regression.rows import Rows, Terms, constant
from truncstats.regression.solver import Fit, climb
from truncstats.regression.sums import Basis, InMemory
from truncstats.regression.triangles import LeastSquares


def log_cdf_terms(t: Array) -> tuple[Array, Array, Array]:
    """log Phi(t) and its two derivatives."""
    value, mills = Normal().tail(-t)
    return value, mills, -mills * (mills + t)


@dataclass(frozen=True, eq=False)
class ProbitRows(Rows):
    sign: Array

    def terms(self, indices: Sequence[Array]) -> Terms:
        value, first, second = log_cdf_terms(self.sign * (self.offset + indices[0]))
        return Terms(value, [self.sign * first], [[second]])


def fit_probit(design: Array, event: Array, like: Rows, names: Sequence[str], what: str) -> Fit:
    """The weights are those of `like`. `what` names the event, for a message."""
    n = len(design)
    rows = ProbitRows(
        (design,), constant(0, n), like.frequencies, like.sampling, like.groups, 2.0 * event - 1
    )
    plain = LeastSquares.on(design, rows.sign)
    basis = Basis([plain.coefficients], [plain.basis])
    start = np.zeros(plain.basis.shape[1])
    found = climb(InMemory(rows), basis, start, float(rows.weights.mean()), maxiter=200)
    if not found.converged:
        sizes = np.abs(plain.basis @ (found.u if found.flat is None else found.flat))
        sizes = sizes * design.std(axis=0)
        if np.mean(np.abs(design @ basis.theta(found.u)) > 5) > 0.9:
            sizes = np.abs(basis.theta(found.u)) * design.std(axis=0)
        running = [
            name for name, size in zip(names, sizes, strict=False) if size > 0.1 * sizes.max()
        ]
        raise NoMaximumError(
            f"No finite estimate exists: {listing(running)} can tell perfectly, for some rows, "
            f"whether they are {what}. Leave the term out, or drop those rows."
        )
    return Fit(InMemory(rows), basis, found, n)
