"""Groups of rows from which to grow candidates."""

from collections.abc import Iterator

import numpy as np

from truncstats.numerics.arrays import Array


def best_split(values: Array) -> float:
    """The threshold that leaves the least variance within the two sides (Otsu's method)."""
    ordered = np.sort(values) - values.mean()
    sizes = np.arange(1, len(ordered))
    between = np.cumsum(ordered)[:-1] ** 2 / (sizes * (len(ordered) - sizes))
    return float(ordered[np.argmax(between) :][:2].mean() + values.mean())


def views(crowding: Array, least: int) -> list[Array]:
    """All the rows, then ever sparser parts of them, which lines and tiny clusters drop out of."""
    middle = best_split(crowding)
    sides = (crowding[crowding < middle], crowding[crowding >= middle])
    found = [np.ones(len(crowding), dtype=bool)]
    for level in sorted([middle, *(best_split(side) for side in sides if len(side) > least)]):
        view = crowding >= level
        if least <= view.sum() <= found[-1].sum() - least / 4:
            found.append(view)
    return found


def neighbourhoods(
    z: Array, view: Array, n_inliers: int, size: int, rng: np.random.Generator
) -> Iterator[Array]:
    """The nearest rows to random ones, enough of them to start at several inliers."""
    rows = np.flatnonzero(view)
    size = min(size, len(rows))
    for seed in rng.choice(rows, int(np.ceil(6 * len(rows) / n_inliers))):
        distances = np.sum((z[rows] - z[seed]) ** 2, axis=1)
        yield rows[np.argpartition(distances, size - 1)[:size]]


def spectral_groups(statistics: Array, n_inliers: int) -> Iterator[Array]:
    """Split the rows again and again along the direction in which their statistics vary most.

    Where outliers move the mean of the statistics, they also inflate the variance that way.
    """
    waiting = [np.arange(len(statistics))]
    while waiting:
        if len(rows := waiting.pop()) < n_inliers / 2:
            continue
        centered = statistics[rows] - statistics[rows].mean(axis=0)
        along = centered @ np.linalg.eigh(centered.T @ centered)[1][:, -1]
        # Very heavy tails would otherwise be peeled off one row at a time.
        level = np.clip(best_split(along), *np.quantile(along, [0.05, 0.95]))
        low = along < level
        if len(rows) < 1.2 * n_inliers or low.all() or not low.any():
            yield rows
        else:
            if len(rows) < 2 * n_inliers and min(low.mean(), 1 - low.mean()) > 0.25:
                yield rows
            waiting += [rows[low], rows[~low]]
