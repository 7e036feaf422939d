import numpy as np
import pytest

from truncstats.data.grid import find_grid
from truncstats.data.table import as_table

LATENT = np.random.default_rng(0).normal(65, 2.5, 2000)


@pytest.mark.parametrize(
    ("column", "step"),
    [
        (np.round(LATENT), 1),
        (np.round(LATENT, 1).astype("float32"), 0.1),
        (np.round((np.round(LATENT) + 0.5625) / 12, 3), 1 / 12),
        (LATENT, 0),
        (np.random.default_rng(0).choice(LATENT, 2000), 0),
    ],
)
def test_the_step_is_found(column, step):
    grid = find_grid(as_table(column), "auto")
    assert (grid.steps[0] if grid else 0) == pytest.approx(step, rel=1e-3)
