"""The picture of the hole that a test found."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from truncstats.data.table import Table
from truncstats.numerics.arrays import Array
from truncstats.report import axes
from truncstats.sets.base import SurvivalSet


def plot_hole(
    table: Table,
    reference: Array,
    label: str,
    a_set: SurvivalSet,
    columns: Sequence[str] | None,
    ax: Any,
) -> Any:
    x, lost = table.values, ~a_set._contains(reference)
    ends = np.quantile(x, [0.001, 0.999], axis=0), np.quantile(reference, [0.002, 0.998], axis=0)
    low, high = np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))
    pad = np.where(high > low, 0.04 * (high - low), 0.5)
    low, high = low - pad, high + pad

    def one(ax: Any, j: int) -> None:
        edges = axes.bin_edges(x[:, j], low[j], high[j])

        def heights(values: Array, total: float) -> Array:
            return np.histogram(values, edges)[0] / total / np.diff(edges)

        # The data is drawn to the scale of the reference rows that the rule keeps.
        seen = heights(x[:, j], len(x) / max(1 - lost.mean(), 0.01))
        whole, kept = (heights(rows[:, j], len(lost)) for rows in (reference, reference[~lost]))
        ax.stairs(seen, edges, fill=True, color=axes.DATA, alpha=0.45, label="data")
        ax.stairs(whole, edges, color=axes.FITTED, label=label)
        if lost.any():
            ax.stairs(
                whole, edges, baseline=kept, fill=True, color=axes.LOST, alpha=0.3, label="hole"
            )

    def two(ax: Any, pair: list[int]) -> None:
        ax.set(xlim=(low[pair[0]], high[pair[0]]), ylim=(low[pair[1]], high[pair[1]]))
        if pair == [0, 1] and table.dim == 2:
            axes.shade_outside(ax, a_set, "hole")
        size = min(len(x), axes.MAX_POINTS) / max(1 - lost.mean(), 0.3)
        shown, inside = reference[: int(size), pair], lost[: int(size)]
        if inside.any():
            axes.dots(ax, shown[inside], axes.LOST, f"{label}, in the hole")
        else:
            axes.dots(ax, shown, axes.FITTED, label)
        axes.dots(ax, x[:, pair], axes.DATA, "data")

    return axes.arrange(table, columns, ax, one, two)
