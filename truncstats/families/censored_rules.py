"""Integration rules on the unit cube, one for each censored row."""

import numpy as np

from truncstats.numerics.arrays import Array
from truncstats.numerics.quadrature import quantile_rule, sobol


def row_rules(n_rows: int, dim: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Points of shape (rows, nodes, dim) and their log weights.

    A size of 0 asks for the deterministic rule, which serves one dimension. Otherwise each row has
    its own random shift of one Sobol rule, so that the rows' errors cancel.
    """
    if size == 0:
        points, weights = quantile_rule()
        return np.broadcast_to(points[:, None], (n_rows, len(points), 1)), np.log(weights)
    digits = (sobol(size, dim, rng) * 2**30).astype(np.int32)
    shifts = rng.integers(2**30, size=(n_rows, 1, dim), dtype=np.int32)
    return ((digits ^ shifts) + 0.5) / 2**30, np.full(size, -np.log(size))
