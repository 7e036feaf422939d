"""Values so far out that they would set the coordinates, such as 99999 written for a blank."""

import numpy as np

from truncstats.data.table import Table, count
from truncstats.errors import MisfitWarning
from truncstats.numerics.arrays import Array
from truncstats.numerics.frame import Frame
from truncstats.sets import Box

_WILD = 40


def usual_range(table: Table) -> Box:
    """A box that leaves out only wild values, and is open on every side that has none."""
    frame, x = Frame.robust(table.values[:50_000], diagonal=True), table.values
    lower, upper = (frame.center + sign * _WILD * np.diag(frame.root) for sign in (-1, 1))
    return Box(
        np.where(x.min(axis=0) < lower, lower, -np.inf),
        np.where(x.max(axis=0) > upper, upper, np.inf),
        names=table.names if table.named else None,
    )


def wild_warning(table: Table, usual: Array) -> MisfitWarning:
    x = table.values
    far = np.abs(Frame.robust(x[:50_000], diagonal=True).forward(x[~usual]))
    i, j = np.unravel_index(np.argmax(far), far.shape)
    return MisfitWarning(
        f"The family does not fit {count(len(far))} far from all the others, such as "
        f"{table.names[j]} = {x[~usual][i, j]:.10g}. No rule was looked for, so these figures are "
        "NOT corrected. If that is a code for a blank, drop such rows or pass tolerance=0.02; if "
        "the tails are heavy, transform the column."
    )
