"""The rows, the nodes and the cuts that a search works on."""

from dataclasses import dataclass, replace
from math import comb, log
from typing import NamedTuple, TypeAlias

import numpy as np

from truncstats.learning.base import Task
from truncstats.numerics.arrays import Array, effective_size, inverse_root, normalise, thin
from truncstats.numerics.frame import Frame
from truncstats.numerics.polynomials import Basis

# Beyond this the search gains little: the final set is moved to fit all the rows anyway.
MAX_ROWS = 20_000
PRICE_PER_COEFFICIENT = 2.5
_PRICE_OF_A_TILT = 3.0
_WILD = 40


class Shape(NamedTuple):
    """The polynomials of a degree in some of the columns."""

    columns: tuple[int, ...]
    degree: int

    @property
    def n_coefficients(self) -> int:
        """Scaling a polynomial does not move its boundary, so this is one under the terms."""
        return comb(len(self.columns) + self.degree, self.degree) - 1


@dataclass(frozen=True, eq=False)
class Face:
    """The rows on which one polynomial is not negative."""

    shape: Shape
    coefficients: Array


Cut: TypeAlias = tuple[Face, ...]
"""A union of faces. The learned set is an intersection of cuts."""


class Features(NamedTuple):
    basis: Basis
    rows: Array
    nodes: Array
    constant: Array
    """The coefficients of the polynomial 1."""


class Arena:
    """Single precision halves the time, and the final thresholds are set in double."""

    def __init__(self, task: Task, surcharge: float = 0.0) -> None:
        """`surcharge` is added to each cut's price, for each row."""
        self.surcharge = surcharge
        self.x, self.u = task.positives[:MAX_ROWS], task.nodes.points
        self.log_weights = task.nodes.log_weights
        if task.from_sample:
            # A few wild rows would set the coordinates, and hide the others in a speck.
            frame = Frame.robust(np.vstack([self.x, self.u]), diagonal=True)
            rows, nodes = (np.abs(frame.forward(a)).max(axis=1) < _WILD for a in (self.x, self.u))
            if min(rows.mean(), nodes.mean()) > 0.8:
                self.x, self.u, self.log_weights = (
                    self.x[rows],
                    self.u[nodes],
                    self.log_weights[nodes],
                )
        self.n, self.dim = self.x.shape
        self.all_columns = tuple(range(self.dim))
        self.max_strays = int(task.tolerance * self.n)

        t = task.statistics(self.x)
        center = t.mean(axis=0)
        mixing = inverse_root((t - center).T @ (t - center) / self.n, 1e-8)
        self.t_rows = _single((t - center) @ mixing)
        self.t_nodes = _single(task.statistics(self.u) - center) @ _single(mixing)

        if task.from_sample and task.steps is not None:
            # A rule on 0/1 columns can leave the rows on a plane, where no face is determined.
            rng = np.random.default_rng(0)
            self.x, self.u = (
                a + task.steps * rng.uniform(-0.1, 0.1, a.shape) for a in (self.x, self.u)
            )
        frame = Frame.whitening(self.x)
        self.z_rows, self.z_nodes = (_single(frame.forward(a)) for a in (self.x, self.u))
        self.axes = frame.root / np.linalg.norm(frame.root, axis=1, keepdims=True)

        stray = task.stray_log_density or (lambda points: np.zeros(len(points)))
        self.stray_nodes, log_total = normalise(self.log_weights + stray(self.u))
        self.stray_rows = stray(self.x) - log_total
        self.noise = 1.0
        self._features: dict[Shape, Features] = {}

    def allow_for_noise(self, weights: Array) -> None:
        """Raise prices when the nodes are so few that a cut could fit their gaps too."""
        self.noise = 1 + self.n / effective_size(np.log(np.maximum(weights, 1e-30, dtype=float)))

    def features(self, shape: Shape) -> Features:
        if shape not in self._features:
            x, u = self.x[:, shape.columns], self.u[:, shape.columns]
            # Some nodes join the rows, so that the basis also spans what only the nodes vary in.
            extra = u[thin(np.ones(len(u)), max(self.n // 50, 50))]
            basis = Basis.on(np.vstack([x[:5000], extra]), shape.degree)
            rows = basis(x)
            constant = np.linalg.lstsq(
                basis(np.vstack([x[:500], extra])), np.ones(len(x[:500]) + len(extra)), rcond=None
            )[0]
            self._features[shape] = Features(basis, _single(rows), _single(basis(u)), constant)
        return self._features[shape]

    def on_rows(self, cut: Cut) -> Array:
        """Each face's polynomial at each row."""
        return np.array([self.features(f.shape).rows @ _single(f.coefficients) for f in cut])

    def face(self, shape: Shape, values: Array) -> Face:
        """The face whose polynomial is nearest to `values` on the rows."""
        rows = self.features(shape).rows[:2000].astype(float)
        return Face(shape, np.linalg.lstsq(rows.T @ rows, values[:2000] @ rows, rcond=1e-11)[0])

    def moved(self, face: Face, shift: float, factor: float = 1.0) -> Face:
        """The face with polynomial (p - shift) * factor."""
        constant = self.features(face.shape).constant
        return replace(face, coefficients=(face.coefficients - float(shift) * constant) * factor)

    def price(self, cut: Cut) -> float:
        """How much log-likelihood a cut must add to be kept."""
        total = 0.0
        for face in cut:
            total += PRICE_PER_COEFFICIENT * face.shape.n_coefficients
            total += log(comb(self.dim, len(face.shape.columns)))
            # People write rules on single columns, so a slight tilt needs clear evidence.
            total += _PRICE_OF_A_TILT * (face.shape.degree == 1 and len(face.shape.columns) > 1)
            # A curved face can sit among the data, where there are about n gaps to choose from.
            total += log(self.n) * (0.5 if face.shape.degree == 1 else 1.0)
        return total * (1 + self.noise) / 2 + self.surcharge * self.n


def _single(array: Array) -> Array:
    return np.ascontiguousarray(array, dtype=np.float32)
