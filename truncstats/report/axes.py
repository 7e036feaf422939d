"""What the pictures share: colours, axes, and the layout for several columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from truncstats.data.table import Table
from truncstats.errors import OptionError
from truncstats.numerics.arrays import Array
from truncstats.sets.base import SurvivalSet

# Told apart under the common kinds of colour blindness.
DATA, NAIVE, FITTED, LOST = "#7f7f7f", "#e69f00", "#0072b2", "#d55e00"
MAX_POINTS = 3000
_MAX_COLUMNS = 5


def new_axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(7, 4.6), layout="constrained")[1]


def plain(text: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def dots(ax: Any, points: Array, color: str, label: str) -> None:
    shown = points[:: len(points) // MAX_POINTS + 1]
    ax.scatter(*shown.T, s=7, color=color, alpha=0.35, linewidths=0, label=label)


def shade_outside(ax: Any, a_set: SurvivalSet, label: str) -> None:
    """Shade what a two-column set leaves out of the current view, and draw its boundary."""
    xs, ys = np.meshgrid(*(np.linspace(a, b, 500) for a, b in (ax.get_xlim(), ax.get_ylim())))
    inside = a_set._contains(np.column_stack([xs.ravel(), ys.ravel()])).reshape(xs.shape)
    if inside.any() and not inside.all():
        ax.contourf(xs, ys, inside, levels=[-1, 0.5], colors=LOST, alpha=0.13)
        ax.contour(xs, ys, inside, levels=[0.5], colors=LOST, linewidths=1)
        ax.fill([], [], color=LOST, alpha=0.25, label=label)


def arrange(
    table: Table,
    columns: Sequence[str] | None,
    ax: Any,
    one: Callable[[Any, int], None],
    two: Callable[[Any, list[int]], None],
) -> Any:
    """One panel for one or two columns, and a triangle of pairs for more."""
    names = [columns] if isinstance(columns, str) else list(columns or table.names[:_MAX_COLUMNS])
    if unknown := [name for name in names if name not in table.names]:
        raise OptionError(f"There is no column {unknown[0]}; there are {list(table.names)}.")
    chosen = [table.names.index(name) for name in names]
    if len(chosen) <= 2:
        ax = new_axes(ax)
        one(ax, chosen[0]) if len(chosen) == 1 else two(ax, chosen)
        ax.set(xlabel=plain(names[0]), ylabel=plain(names[1]) if len(names) == 2 else "density")
        ax.legend(framealpha=0.9, fontsize="small")
        return ax
    if ax is not None:
        raise OptionError("One ax holds at most two columns. Choose them with columns=.")
    import matplotlib.pyplot as plt

    k = len(chosen)
    figure, axes = plt.subplots(
        k, k, figsize=(2.3 * k, 2.2 * k), sharex="col", layout="constrained"
    )
    for (row, column), panel in np.ndenumerate(axes):
        if row < column:
            panel.set_axis_off()
        elif row == column:
            one(panel, chosen[row])
            panel.set_yticks([])
        else:
            two(panel, [chosen[column], chosen[row]])
    for j, name in enumerate(names):
        axes[-1, j].set_xlabel(plain(name))
        axes[j, 0].set_ylabel(plain(name))
    figure.legend(*axes[1, 0].get_legend_handles_labels(), loc="upper right")
    return axes


def bin_edges(values: Array, low: float, high: float) -> Array:
    """About 40 bins; whole numbers of cells if the values lie on a grid."""
    gaps = np.diff(np.unique(values))
    width = (high - low) / 40
    if len(gaps) and len(gaps) < 0.5 * len(values) and (step := np.median(gaps)) > width / 20:
        width = step * max(round(width / step), 1)
        low = values.min() - step / 2 - width * np.ceil((values.min() - low) / width)
    return np.arange(low, high + width, width)
