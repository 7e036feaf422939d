"""What the three limit models share: their options, their solver and their predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from truncstats.data.checks import one_of
from truncstats.data.table import count
from truncstats.errors import DataError, OptionError
from truncstats.numerics.arrays import Array
from truncstats.regression.design import ArrayDesign, Design
from truncstats.regression.error_laws import as_law
from truncstats.regression.formula import Expression
from truncstats.regression.learned_fit import fit_learned
from truncstats.regression.limit_results import LimitResults
from truncstats.regression.limited_fit import fit_limited
from truncstats.regression.limits import NO_LIMIT, LimitRecipe
from truncstats.regression.model import RegressionModel
from truncstats.regression.outcome import QUANTITIES, Outcome
from truncstats.regression.partitioned import Partitioned
from truncstats.regression.prediction import Cases, Quantity
from truncstats.regression.rows import WHOLE_LINE
from truncstats.regression.solver import Fit
from truncstats.regression.sums import Source, only_part
from truncstats.sets.base import SurvivalSet
from truncstats.sets.intervals import Intervals
from truncstats.sets.line import intervals_of
from truncstats.sets.predicate import Predicate


class LimitModel(RegressionModel):
    _results_class = LimitResults
    _title: str
    _keywords: Mapping[str, str] = {
        "left": "left",
        "right": "right",
        "floor": "truncate_left",
        "ceiling": "truncate_right",
    }

    def _build(
        self,
        endog: Any,
        exog: Any,
        per_row: Mapping[str, Any],
        *,
        survival: Any = None,
        inclusive: bool = False,
        dist: str = "normal",
        df: float | None = None,
        scale_formula: str | None = None,
        exog_scale: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        offset: Any = None,
        missing: str = "drop",
        **unknown: Any,
    ) -> None:
        for name in unknown:
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {name!r}")
        outcome, location, formulas = self._main_equation(endog, exog)
        if (outcome is None) != ("lower" in per_row):
            raise OptionError(
                'The formula needs an outcome, as in "y ~ x".'
                if outcome is None
                else 'The bounds take the place of an outcome: write "~ x", with lower= and upper=.'
            )
        scale: Design = ArrayDesign("exog_scale", exog_scale)
        if scale_formula is not None:
            if exog_scale is not None:
                raise OptionError("Give scale_formula or exog_scale, not both.")
            left_side, scale = formulas.equation(scale_formula, "scale_formula")
            if left_side is not None:
                raise OptionError('scale_formula takes no outcome: write "~ x".')
        self._learns = (
            isinstance(survival, str) and survival == "learn" and "left" not in self._keywords
        )
        self._one_scale, law = scale_formula is None and exog_scale is None, as_law(dist, df)
        weights = {"freq_weights": freq_weights, "sampling_weights": sampling_weights}
        recipe = LimitRecipe(
            outcome,
            [location, scale, *[ArrayDesign("df")] * law.free_shape],
            {**per_row, **weights, "offset": offset},
            self._keywords,
            law,
            _pieces(None if self._learns else survival),
            bool(inclusive),
            one_of(missing, "missing", ("drop", "raise")),
        )
        names = getattr(survival, "names", None)
        if names and isinstance(outcome, Expression) and names[0] != outcome.code:
            raise OptionError(
                f"The set is a rule on {names[0]}, but the outcome is {outcome.code}."
            )
        self._read(recipe, formulas, endog, exog, per_row.get("lower"), per_row.get("upper"))

    @property
    def _names(self) -> Sequence[Sequence[str]]:
        location, scale, *shape = self._recipe.designs
        scales = ["sigma"] if self._one_scale else [f"log_sigma.{name}" for name in scale.names]
        return [location.names, scales, *[["df"]] * len(shape)]

    @property
    def _facts(self) -> dict[str, str]:
        return {"Errors": self._recipe.law.title}

    def _links(self) -> Mapping[int, str]:
        logged = [len(self._names[0])] * self._one_scale + [-1] * self._recipe.law.free_shape
        return dict.fromkeys(logged, "exp")

    def _solve(self, source: Source, n: int, maxiter: int) -> Fit:
        if self._learns:
            return fit_learned(only_part(source), self._names, str(self.endog_names), maxiter)
        return fit_limited(source, n, self._names, maxiter)

    def _partitioned(self, recipe: Any, frame: Any) -> Partitioned:
        if self._learns:
            raise OptionError("Limits cannot be learned from a Dask DataFrame. Use a sample of it.")
        return Partitioned(frame, recipe)

    def _expansion(self, params: Any) -> tuple[float, Array, Array]:
        if self._learns:
            raise OptionError(
                "The likelihood depends on limits that only a fit learns. Use its llf."
            )
        return super()._expansion(params)

    def _outcome(self, fit: Fit, indices: Sequence[Array], limits: Mapping[str, Array]) -> Outcome:
        law = self._recipe.law
        law = law.at(indices[2][0]) if law.free_shape and len(indices[2]) else law
        return Outcome(
            law, indices[0], np.exp(indices[1]), limits, (fit.rule or self._recipe).pieces
        )

    def _quantity(self, fit: Fit, which: str, q: float) -> Quantity:
        one_of(which, "which", QUANTITIES)

        def quantity(indices: Sequence[Array], limits: Mapping[str, Array]) -> Array:
            outcome = self._outcome(fit, indices, limits)
            values = {
                "linear": lambda: outcome.location,
                "scale": lambda: outcome.scale,
                "prob": outcome.uncensored if "left" in self._keywords else outcome.survival,
                "conditional": outcome.conditional,
                "observed": outcome.observed,
                "quantile": lambda: outcome.quantile(q),
            }[which]()
            return np.where(np.isnan(sum(indices)), np.nan, values)

        return quantity

    def _cases(self, fit: Fit, exog: Any, given: Mapping[str, Any], which: str) -> Cases:
        recipe, keywords = self._recipe, {**self._keywords, "offset": "offset"}
        allowed = [*keywords.values(), *["exog_scale"] * (exog is not None)]
        if unknown := sorted(set(given) - set(allowed)):
            raise TypeError(
                f"Unexpected keyword {unknown[0]!r}; the per-row options are {allowed}."
            )
        if exog is None:
            rows, inputs = self._in_memory("A prediction without new rows"), self._inputs
            designs, index = rows.designs, self._index
        else:
            inputs = self._new_inputs(exog)
            supplied = [inputs.frame, given.get("exog_scale"), None]
            designs = [
                d.given(x).matrix(inputs) for d, x in zip(recipe.designs, supplied, strict=False)
            ]
            index = inputs.frame.index
        extras: dict[str, Any] = {}
        for role, none in ({} if which in ("linear", "scale") else NO_LIMIT).items():
            if not (keywords.get(role) in given or recipe.knows(role, self._tally)):
                raise OptionError(
                    f'Only the censored rows\' limits are known. For which="{which}", pass {role}= '
                    f"(or {role}={none} for no limit)."
                )
            extras[role] = none
        for role, none in (extras | {"offset": 0.0}).items():
            keyword = keywords.get(role, role + " ")
            if exog is None and keyword not in given:
                extras[role] = getattr(rows, role)
                continue
            value = given.get(keyword, None if which == "scale" else recipe.options.get(keyword))
            values = inputs.numbers(value, keyword, none)
            if role != "offset" and (blank := int(np.isnan(values).sum())):
                raise DataError(
                    f"{keyword} is missing in {count(blank)}. Write {none} for no limit."
                )
            extras[role] = values[self._used] if exog is None else values
        if fit.rule and "floor" in extras:
            learned = fit.rule.bounds(designs[0], extras["floor"], extras["ceiling"])
            extras |= {
                r: v
                for r, v in zip(("floor", "ceiling"), learned, strict=True)
                if keywords[r] not in given
            }
        return Cases(designs, extras, index if inputs.labelled else None)


def _pieces(survival: Any) -> tuple[tuple[float, float], ...]:
    if survival is None:
        return WHOLE_LINE
    if not isinstance(survival, SurvivalSet) or (
        survival.dim != 1 and not isinstance(survival, Predicate)
    ):
        raise OptionError(f"survival must be a set on one column, such as Intervals: {survival!r}.")
    if isinstance(survival, Predicate):
        raise OptionError("A function's edges cannot be found exactly. Give the set as Intervals.")
    intervals = (
        survival.intervals
        if isinstance(survival, Intervals)
        else intervals_of(survival, np.zeros(1))
    )
    if not len(intervals):
        raise OptionError("The survival set is empty.")
    return tuple(map(tuple, intervals.tolist()))
