"""A density on intervals of the line, known up to a constant."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from truncstats.numerics.arrays import Array, normalise
from truncstats.numerics.quadrature import Nodes, line_nodes


@dataclass(frozen=True, eq=False)
class LineDensity:
    """Integrals to rounding error, and draws by inversion."""

    log_density: Callable[[Array], Array]
    edges: Array
    intervals: Array

    def refined(self) -> "LineDensity":
        """The same, with the panels that carry mass split until the density is flat on each."""
        ends = self.intervals[np.isfinite(self.intervals)]
        edges = np.union1d(self.edges, ends)
        for _ in range(60):
            points = line_nodes(edges, self.intervals, order=4).points
            heights = self.log_density(points).reshape(-1, 4)
            if not np.isfinite(top := heights.max(initial=-np.inf)):
                break
            rise = np.ptp(np.maximum(heights, -1e300), axis=1)
            rough = (heights.max(axis=1) + 0.2 * rise > top - 40) & (rise > 1)
            if not rough.any() or len(edges) > 20_000:
                break
            edges = np.union1d(edges, points.reshape(-1, 4)[rough].mean(axis=1))
        return LineDensity(self.log_density, edges, self.intervals)

    def nodes(self, size: int = 0, rng: np.random.Generator | None = None) -> Nodes:
        return line_nodes(self.edges, self.intervals)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        # Slivers 1/128 of a panel wide, on which the density changes by under 1%.
        slivers = self.edges[:-1, None] + np.diff(self.edges)[:, None] * np.arange(128) / 128
        nodes = line_nodes(np.append(slivers, self.edges[-1]), self.intervals, order=1)
        weights, _ = normalise(nodes.log_weights + self.log_density(nodes.points))
        chosen = nodes.where(rng.choice(len(weights), n, p=weights))
        return chosen.points + (np.exp(chosen.log_weights) * rng.uniform(-0.5, 0.5, n))[:, None]
