"""Specification tests for a truncated, Tobit or interval regression."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from truncstats.data.checks import whole_number
from truncstats.errors import OptionError, TruncstatsError
from truncstats.numerics.arrays import Array, Seed
from truncstats.numerics.parallel import progress_bar, resample
from truncstats.regression.conditional_moments import Features, moment_test, simulated
from truncstats.regression.design import ArrayDesign, FormulaDesign
from truncstats.regression.error_laws import Normal
from truncstats.regression.formula import parse
from truncstats.regression.limited_fit import fit_limited
from truncstats.regression.outcome import outcome_of
from truncstats.regression.probit import fit_probit
from truncstats.regression.rows import LimitedRows
from truncstats.regression.sums import InMemory, only_part
from truncstats.report.hypothesis import HypothesisTest


def rows_of(results: Any) -> LimitedRows:
    results.model._in_memory("This test")
    if not results.converged:
        raise OptionError("The fit did not converge, so it cannot be tested.")
    return only_part(results._fit.source)


def can_simulate(model: Any) -> bool:
    """Whether it is known how any outcome of any row would have been recorded."""
    recipe = model._recipe
    sides = (recipe.knows(role, model._tally) for role in ("left", "right"))
    return "lower" not in recipe.options and all(sides)


def conditional_moment_test(
    results: Any, features: Features, null: str, bootstrap: Any, n_jobs: int, rng: Seed
) -> HypothesisTest:
    model, rows, fit = results.model, rows_of(results), results._fit
    known = can_simulate(model)
    if not bootstrap:
        return moment_test(rows, fit, features, null, known)
    if not known or np.any(rows.weights != 1):
        raise OptionError(
            "The bootstrap draws new outcomes, so it needs unweighted rows and every row's limits. "
            "Leave bootstrap out."
        )
    wanted = 499 if bootstrap is True else whole_number(bootstrap, "bootstrap", 19)
    outcome, names = outcome_of(rows, fit.theta), model._names
    # The bootstrap itself cures the outer product's fault, and that is much the faster statistic.
    observed = moment_test(rows, fit, features, null, False)

    def draw(generator: np.random.Generator) -> float:
        sample = simulated(rows, outcome, generator)
        try:
            refit = fit_limited(InMemory(sample), len(sample), names, 100)
        except TruncstatsError:
            return np.nan
        return (
            moment_test(sample, refit, features, null, False).statistic
            if refit.climb.converged
            else np.nan
        )

    found = []
    with progress_bar("Bootstrap", None, wanted) as bar:
        for statistic in resample(draw, wanted, np.random.default_rng(rng), n_jobs):
            found += [statistic] * bool(np.isfinite(statistic))
            bar.update()
    pvalue = (np.count_nonzero(np.array(found) >= observed.statistic) + 1) / (len(found) + 1)
    return replace(
        observed, pvalue=float(pvalue), method=f"bootstrap, {len(found)} of {wanted} fitted"
    )


def scale_variables(results: Any, variables: Any) -> Array:
    """The variables that the scale might depend on, for the rows of the fit."""
    model, rows = results.model, rows_of(results)
    if variables is None:
        values = rows.designs[0]
    else:
        inputs = model._inputs
        if isinstance(variables, str):
            terms = parse(variables, "variables").rhs_termlist
            design: Any = FormulaDesign(terms, inputs.frame.columns, {})
        else:
            design = ArrayDesign("variables", variables)
        values = design.fixed(inputs, model._used).matrix(inputs, model._used)
        if (rule := results._fit.rule) is not None:
            values = values[~rule.touches(model._rows)]
        if len(values) != len(rows) or not np.isfinite(values).all():
            raise OptionError(
                "variables must be finite in every row of the fit, with none left out."
            )
    if not (varies := np.ptp(values, axis=0) > 0).any():
        raise OptionError("There is no variable for the scale to depend on. Pass variables=.")
    return values[:, varies]


def cragg_test(results: Any) -> HypothesisTest:
    model, rows = results.model, rows_of(results)
    sides = [role for role in ("left", "right") if np.isfinite(getattr(rows, role)).any()]
    options = model._recipe.options
    flagged = any(options.get(o) is not None for o in ("left_censored", "right_censored"))
    plain = isinstance(rows.law, Normal) and model._one_scale and not rows.truncated
    if len(sides) != 1 or flagged or not plain or options["sampling_weights"] is not None:
        raise OptionError(
            "Cragg's model extends a normal Tobit model with one limit, one scale, no truncation, "
            "no flags and no sampling weights."
        )
    if results._fit.null.size:
        raise OptionError("A group's rows are all censored. Drop that group, and fit again.")
    limit, exact = getattr(rows, sides[0]), rows.lower == rows.upper
    if exact.all() or np.isinf(limit).any():
        raise OptionError("Cragg's model needs a limit for every row, and some rows at it.")
    # With the limit among its regressors, the hurdle can imitate the Tobit model exactly.
    design = np.column_stack([rows.designs[0], limit - rows.offset])
    hurdle = fit_probit(design, exact, rows, model._names[0], "censored")
    bound = {"floor" if sides[0] == "left" else "ceiling": limit}
    beyond = replace(rows, **bound).take(exact)
    amount = fit_limited(InMemory(beyond), len(beyond), model._names, 200)
    statistic, df = (
        max(2 * (hurdle.climb.llf + amount.climb.llf - results.llf), 0),
        len(hurdle.climb.u),
    )
    null = "one equation decides both whether a row is at the limit and how far from it it is"
    return HypothesisTest(null, statistic, float(chdtrc(df, statistic)), df, "likelihood ratio")
