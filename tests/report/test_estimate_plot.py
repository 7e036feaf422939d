import numpy as np
import pandas as pd
import pytest

import truncstats as ts


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_picture_shows_both_laws_and_what_was_lost(dim):
    rows = np.random.default_rng(0).normal(size=(2000, dim))
    frame = pd.DataFrame(rows[rows[:, 0] > -0.5], columns=["$ in $_", "b", "c"][:dim])
    drawn = ts.estimate(frame, survival=ts.sets.Box([-0.5, None, None][:dim])).plot()
    ax = drawn if dim < 3 else drawn[2, 0]
    ax.figure.canvas.draw()
    labels = " ".join(ax.get_legend_handles_labels()[1])
    assert all(word in labels for word in ("data", "corrected", "naive", "lost"))
    assert ax.get_xlabel() == r"\$ in \$_"
