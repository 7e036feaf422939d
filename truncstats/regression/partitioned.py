"""Rows that are too many for memory, read from a Dask DataFrame on every pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from truncstats.data.partitions import Partitions, is_partitioned
from truncstats.data.table import count
from truncstats.errors import DataError, OptionError, SizeError
from truncstats.regression.design import FormulaDesign
from truncstats.regression.formula import Expression
from truncstats.regression.inputs import Inputs
from truncstats.regression.limits import LimitRecipe
from truncstats.regression.reading import Tally, no_rows

T = TypeVar("T")
_MAX_LEVELS = 2000


@dataclass(frozen=True, eq=False)
class Partitioned:
    frame: Any
    recipe: LimitRecipe
    groups: str | None = None

    def _partitions(self) -> Partitions:
        named = [
            value
            for value in [*self.recipe.options.values(), self.groups]
            if isinstance(value, str)
        ]
        used = {*named, *(name for e in _expressions(self.recipe) for name in e.columns)}
        for name in named:
            if name not in self.frame.columns:
                raise DataError(f"There is no column {name!r}.")
        return Partitions(self.frame[[name for name in self.frame.columns if name in used]])

    def map(self, function: Callable[[Any], T]) -> list[T]:
        return self._partitions().map(partial(_on_rows, self.recipe, self.groups, function))

    def grouped(self, groups: Any) -> "Partitioned":
        if not isinstance(groups, str):
            raise OptionError("With a Dask DataFrame, groups must be a column's name.")
        return replace(self, groups=groups)

    def tally(self) -> Tally:
        recipe = self.recipe
        return sum(
            self._partitions().map(lambda part: recipe.read(Inputs(part, True)).tally), Tally()
        )

    def sample(self) -> pd.DataFrame:
        """A few usable rows of each partition, which between them hold every category level."""
        for option, value in self.recipe.options.items():
            if is_partitioned(value) or np.ndim(value):
                raise OptionError(
                    f"With a Dask DataFrame, {option} must be a number or a column's name."
                )
        samples, tallies = zip(*self._partitions().map(partial(_sample, self.recipe)), strict=True)
        if not (filled := [part for part in samples if len(part)]):
            raise no_rows(sum(tallies, Tally()))
        sample = pd.concat(filled, ignore_index=True)
        for expression in _expressions(self.recipe):
            if not expression.is_row_by_row(sample):
                raise _not_by_partition(expression)
        return sample


def _expressions(recipe: LimitRecipe) -> Iterator[Expression]:
    if isinstance(recipe.endog, Expression):
        yield recipe.endog
    for design in recipe.designs:
        if isinstance(design, FormulaDesign):
            yield from design.expressions.values()


def _on_rows(
    recipe: LimitRecipe, groups: str | None, function: Callable[[Any], T], part: pd.DataFrame
) -> T:
    reading = recipe.read(Inputs(part, True))
    if groups is None:
        return function(reading.rows)
    labels = part[groups][reading.used]
    if blank := int(labels.isna().sum()):
        raise DataError(
            f"The group is missing in {count(blank)} of one partition. Drop those rows."
        )
    return function(replace(reading.rows, groups=labels.to_numpy()))


def _sample(recipe: LimitRecipe, part: pd.DataFrame) -> tuple[pd.DataFrame, Tally]:
    for expression in _expressions(recipe):
        if expression.is_stateful:
            raise _not_by_partition(expression)
    sieve = recipe.sift(Inputs(part, True))[0]
    part = part[sieve.keep]
    chosen = np.arange(len(part)) % (len(part) // 40 + 1) == 0
    for expression in _expressions(recipe) if len(part) else ():
        if expression is not recipe.endog:
            cells = expression.cells(part)
            if len(cells) == len(part) and (expression.is_category or cells[0].dtype.kind == "O"):
                first = ~cells.duplicated().to_numpy()
                if first.sum() > _MAX_LEVELS:
                    raise SizeError(
                        f"{expression.code} has over {_MAX_LEVELS:,} levels. If it holds numbers "
                        "as text, convert it."
                    )
                chosen |= first
    return part[chosen], sieve.tally


def _not_by_partition(expression: Expression) -> OptionError:
    return OptionError(
        f"{expression.code} depends on the other rows, so it cannot be computed one partition at a "
        "time. Compute it as a column first."
    )
