"""Rows whose outcome is seen only if a second equation selects them, and how to read them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truncstats.errors import DataError, TruncstatsWarning
from truncstats.numerics import normal
from truncstats.numerics.arrays import Array
from truncstats.regression.design import Design
from truncstats.regression.formula import Expression
from truncstats.regression.inputs import Inputs, without_rows
from truncstats.regression.probit import log_cdf_terms
from truncstats.regression.reading import MISSING, Reading, Sieve, Tally, outcome_label
from truncstats.regression.rows import Rows, Terms


@dataclass(frozen=True, eq=False)
class SelectedRows(Rows):
    """The indices are the outcome's mean, the selection index, log sigma and atanh rho."""

    recorded: Array
    """NaN where the row is not selected."""
    described: Array
    """Whether the outcome's regressors are known. If not, the design holds their means."""

    @property
    def selected(self) -> Array:
        return ~np.isnan(self.recorded)

    def terms(self, indices: Sequence[Array]) -> Terms:
        (mean, index, log_scale, angle), seen = indices, self.selected
        precision = np.exp(-log_scale) * seen
        z = np.where(seen, self.recorded - self.offset - mean, 0.0) * precision
        cosh, sinh = np.where(seen, np.cosh(angle), -1.0), np.sinh(angle) * seen
        t = index * cosh + z * sinh
        value, mills, bend = log_cdf_terms(t)
        slopes = [-sinh * precision, cosh, -z * sinh, (index * sinh + z * cosh) * seen]
        curves: list[list[Any]] = [
            [0],
            [0, 0],
            [sinh * precision, 0, z * sinh],
            [-cosh * precision, sinh, -z * cosh, t * seen],
        ]
        first = [mills * slope for slope in slopes]
        second = [
            [bend * slopes[j] * slopes[k] + mills * curve for k, curve in enumerate(line)]
            for j, line in enumerate(curves)
        ]
        first[0] += z * precision
        first[2] += z * z - seen
        second[0][0] -= precision**2
        second[2][0] -= 2 * z * precision
        second[2][2] -= 2 * z * z
        return Terms(value + seen * (normal.log_density(z) - log_scale), first, second)


@dataclass(frozen=True, eq=False)
class SelectionRecipe:
    endog: Any
    indicator: Any
    """Whether each row is selected; None if that is where the outcome is not blank."""
    designs: Sequence[Design]
    options: Mapping[str, Any]
    missing: str

    @property
    def outcome_name(self) -> str:
        return outcome_label(self.endog)

    def read(self, inputs: Inputs) -> Reading:
        sieve = Sieve(inputs, self.missing)
        y, sides = sieve.outcome(self.endog)
        indicator = ~np.isnan(y) if self.indicator is None else self.indicator
        if isinstance(indicator, Expression):
            known = inputs.frame[indicator.required].notna().all(axis=1).to_numpy()
            cells = inputs.column(indicator.evaluate(inputs.frame), indicator.code)
            indicator = (
                cells.astype(object)
                .where(known)
                .set_axis(inputs.frame.index)
                .rename(indicator.code)
            )
        flags = inputs.flags(indicator, "selection")
        if sieve.count((sides != 0) & (chosen := flags == 1)):
            raise DataError("Values such as <0.5 or >9 are censored, which Heckman's model is not.")
        blank = np.isnan(flags) | ~self.designs[1].complete(inputs)
        sieve.drop(blank | (chosen & ~self.designs[0].complete(inputs)), MISSING)
        arrays = sieve.common(self.options, chosen)
        sieve.note_undefined(self.endog, y, chosen)
        sieve.finite(y, self.outcome_name, chosen)
        sieve.require_some()
        if not 0 < sieve.count(chosen) < sieve.keep.sum():
            raise DataError(
                f"{'Every' if sieve.count(chosen) else 'No'} row is selected. The model needs both "
                "selected and unselected rows; with only the selected, see TruncatedRegression."
            )
        designs = [self.designs[0].fixed(inputs, sieve.keep & chosen)]
        designs += [design.fixed(inputs, sieve.rows) for design in self.designs[1:]]
        x, *others = sieve.matrices(designs, [chosen])
        arrays = sieve.chosen(arrays | {"recorded": np.where(chosen, y, np.nan)})
        described, seen = np.isfinite(x).min(axis=1), chosen[sieve.keep]
        x = np.where(described[:, None], x, np.median(x[seen], axis=0))
        described &= np.isfinite(arrays["offset"])
        arrays["offset"] = np.where(described, arrays["offset"], 0.0)
        sieve.tally.kinds.update({"Selected": int(seen.sum()), "Not selected": int((~seen).sum())})
        return sieve.reading(SelectedRows((x, *others), described=described, **arrays), designs)

    def for_prediction(self, designs: Sequence[Design], inputs: Inputs) -> "SelectionRecipe":
        options = {name: without_rows(value, inputs) for name, value in self.options.items()}
        return replace(self, endog=None, indicator=None, designs=designs, options=options)

    def warnings(self, tally: Tally) -> Iterator[TruncstatsWarning]:
        yield from tally.undefined_warnings()
