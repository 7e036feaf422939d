"""Numbers and sums as a person would write them in a rule."""

from collections.abc import Sequence

import numpy as np

from truncstats.numerics.arrays import Array


def number(value: float, digits: int = 10) -> str:
    return f"{value + 0.0:.{digits}g}"


def between(lower: float, name: str, upper: float) -> str:
    if np.isfinite(lower) and np.isfinite(upper):
        return f"{number(lower)} <= {name} <= {number(upper)}"
    return f"{name} >= {number(lower)}" if np.isfinite(lower) else f"{name} <= {number(upper)}"


def weighted_sum(weights: Array, labels: Sequence[str], digits: int = 6) -> str:
    text = ""
    for weight, label in zip(weights, labels, strict=True):
        if weight:
            size = number(abs(weight), digits)
            term = label if label and size == "1" else f"{size}*{label}" if label else size
            text += f" {'-' if weight < 0 else '+'} {term}"
    return ("-" if text.startswith(" -") else "") + text[3:] or "0"


def shortest_between(low: float, high: float) -> float:
    """The number in [low, high] that takes the fewest digits to write."""
    if low <= 0 <= high:
        return 0.0
    middle = float(low + high) / 2
    first = -int(np.floor(np.log10(abs(middle)))) - 1
    candidates = (round(middle, decimals) for decimals in range(first, first + 17))
    return next((value for value in candidates if low <= value <= high), middle)
