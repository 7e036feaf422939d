"""A truncated regression whose limits are learned, guarded by a test of fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from truncstats.errors import ExtrapolationWarning, MisfitWarning, TruncstatsWarning
from truncstats.regression.conditional_moments import moment_test, overall_features
from truncstats.regression.limited_fit import fit_limited
from truncstats.regression.outcome import outcome_of
from truncstats.regression.rows import LimitedRows
from truncstats.regression.rule_search import RuleSearch
from truncstats.regression.solver import Fit
from truncstats.regression.sums import InMemory

_MISFIT_LEVEL = 0.01


def fit_learned(
    rows: LimitedRows, names: Sequence[Sequence[str]], outcome: str, maxiter: int
) -> Fit:
    def solve(rows: LimitedRows) -> Fit:
        return fit_limited(InMemory(rows), len(rows), names, maxiter)

    search = RuleSearch(rows, solve)
    rule = search.run()
    touching = rule.touches(rows)
    inside = rule.applied(rows).take(~touching)
    fit = solve(inside)
    notes = [f"Rule (learned): {rule.describe(names[0], outcome)}"]
    if touching.any():
        notes.append(f"Rows at the edge, used only to place it: {touching.sum():,}")
    if not fit.climb.converged:
        return replace(fit, rule=rule, notes=(*notes, *fit.notes))

    spread = inside
    if search.step:
        # Rounded values would fail the test for their ties alone.
        y = inside.lower + search.step * np.random.default_rng(0).uniform(-0.5, 0.5, len(inside))
        y = np.where(
            outcome_of(inside, fit.theta).share(y, y + 1e-6 * search.step) > 0, y, inside.lower
        )
        spread = replace(inside, lower=y, upper=y)
    test = moment_test(spread, fit, overall_features, "inside the rule, the model fits", True)
    notes.append(f"Goodness of fit: chi2({test.df}) = {test.statistic:.1f}, p = {test.pvalue:.3g}")
    warnings: list[TruncstatsWarning] = []
    advice = "Transform the outcome, add terms or a scale_formula, or choose another dist."
    sides = {limit.side for limit in rule.limits}
    if abandoned := [r for r in search.hopeless if {limit.side for limit in r.limits} - sides]:
        warnings.append(
            MisfitWarning(
                f"The rows keep to {abandoned[0].describe(names[0], outcome)}, but inside that "
                f"rule no finite estimate exists, so these figures are NOT corrected. {advice}"
            )
        )
    elif test.pvalue < _MISFIT_LEVEL:
        doubt = "The learned rule may be skewness or a curved mean, and not truncation at all. "
        text = f"The model does not fit these rows (p = {test.pvalue:.2g}). "
        warnings.append(MisfitWarning(text + doubt * bool(rule.limits or rule.gaps) + advice))
    if (typical := np.median(outcome_of(inside, fit.theta).survival())) < 0.02:
        warnings.append(
            ExtrapolationWarning(
                f"The estimate extrapolates far: a typical row had a chance of {typical:.2g} of "
                'being kept. Compare with cov_type="bootstrap".'
            )
        )
    return replace(
        fit,
        rule=rule,
        goodness=test,
        notes=(*notes, *fit.notes),
        warnings=(*fit.warnings, *warnings),
    )
