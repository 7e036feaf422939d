"""Truncated, Tobit and interval regression. They differ only in how they build the rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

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

_SHARED_PARAMETERS = """
    dist : {"normal", "logistic", "t"}, default "normal"
        The law of the errors. ``sigma`` is its scale, and its standard deviation only if normal.
    df : float, optional
        The degrees of freedom for "t". By default they are estimated.
    scale_formula : str, optional
        A linear model for log sigma, such as ``"~ x"``.
    exog_scale : array_like, optional
        That model's design, with its own constant.
    freq_weights : array_like or str, optional
        How many observations each row stands for.
    sampling_weights : array_like or str, optional
        Inverse probabilities of sampling. They imply a sandwich covariance.
    offset : array_like or str, optional
        A term of the latent mean whose coefficient is 1.
    missing : {"drop", "raise"}, default "drop"
        A row with a blank in any input is dropped from all, and counted in the summary.

    Notes
    -----
    A limit is a number or one value for each row, where an infinite value means none and a blank
    is an error. A Series is aligned by its index. With a formula, a string names a column.
    """


def _documented(cls: type) -> Any:
    cls.__doc__ = (cls.__doc__ or "").rstrip() + _SHARED_PARAMETERS
    return cls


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


@_documented
class TruncatedRegression(LimitModel):
    """Linear regression on a sample that holds only the rows whose outcome lay within limits.

    Parameters
    ----------
    endog : array_like
    exog : array_like, optional
        The regressors. As in statsmodels, no constant is added; without any, one is the model.
    left, right : float, array_like or str, optional
        The truncation limits. Rows at or beyond them are dropped, with a warning.
    survival : SurvivalSet or "learn", optional
        The outcomes that could be seen, such as a union of intervals. "learn" looks for a limit
        on either side, constant or linear in the regressors, and for gaps.
    inclusive : bool, default False
        Keep the rows that equal a limit.
    """

    _title = "Truncated regression"
    _keywords: Mapping[str, str] = {"floor": "left", "ceiling": "right"}

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        left: Any = None,
        right: Any = None,
        survival: Any = None,
        **options: Any,
    ) -> None:
        if left is None and right is None and survival is None:
            raise OptionError('There is no default limit. Pass left=, right= or survival="learn".')
        self._build(endog, exog, {"left": left, "right": right}, survival=survival, **options)


@_documented
class Tobit(LimitModel):
    """Linear regression of an outcome that is recorded at a limit when it lies beyond it.

    Parameters
    ----------
    endog : array_like
        Text such as ``"<0.5"`` or ``">2400"`` marks a censored value.
    exog : array_like, optional
        The regressors. As in statsmodels, no constant is added; without any, one is the model.
    left, right : float, array_like or str, optional
        The censoring limits. An outcome at or beyond one is censored there.
    left_censored, right_censored : array_like or str, optional
        Flags for the rows that are censored at their own value.
    truncate_left, truncate_right : float, array_like or str, optional
        Truncation limits, as in `TruncatedRegression`.
    survival : SurvivalSet, optional
        The outcomes that could be seen.
    inclusive : bool, default False
        Keep the rows that equal a truncation limit.
    """

    _title = "Tobit regression"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        left: Any = None,
        right: Any = None,
        left_censored: Any = None,
        right_censored: Any = None,
        truncate_left: Any = None,
        truncate_right: Any = None,
        **options: Any,
    ) -> None:
        censoring = {"left": left, "right": right}
        censoring |= {"left_censored": left_censored, "right_censored": right_censored}
        truncation = {"truncate_left": truncate_left, "truncate_right": truncate_right}
        self._build(endog, exog, censoring | truncation, **options)

    def _check_reading(self) -> None:
        censoring = ("left", "right", "left_censored", "right_censored")
        if all(self._recipe.options[o] is None for o in censoring) and not self._tally.has_bounds:
            raise OptionError(
                "There is no default limit. Pass left=, right=, left_censored= or right_censored=."
            )


@_documented
class IntervalRegression(LimitModel):
    """Linear regression of an outcome that is known only to lie between two bounds.

    Parameters
    ----------
    endog : array_like of shape (n, 2), optional
        The lower and upper bounds; or give them by keyword.
    exog : array_like, optional
        The regressors. As in statsmodels, no constant is added; without any, one is the model.
    lower, upper : array_like or str, optional
        A blank or infinite bound means none, and equal bounds an exact value.
    truncate_left, truncate_right : float, array_like or str, optional
        Truncation limits, as in `TruncatedRegression`.
    survival : SurvivalSet, optional
        The outcomes that could be seen.
    inclusive : bool, default False
        Keep the exact values that equal a truncation limit.
    """

    _title = "Interval regression"

    def __init__(
        self,
        endog: Any = None,
        exog: Any = None,
        *,
        lower: Any = None,
        upper: Any = None,
        truncate_left: Any = None,
        truncate_right: Any = None,
        **options: Any,
    ) -> None:
        if lower is None and upper is None and np.shape(endog)[1:] == (2,):
            both = endog.iloc if isinstance(endog, pd.DataFrame) else np.asarray(endog)
            lower, upper, endog = both[:, 0], both[:, 1], None
        if lower is None or upper is None or endog is not None:
            raise OptionError("Give both bounds: as lower= and upper=, or as two columns of endog.")
        per_row = {"truncate_left": truncate_left, "truncate_right": truncate_right}
        self._build(None, exog, {"lower": lower, "upper": upper, **per_row}, **options)
