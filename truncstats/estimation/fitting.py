"""From a checked problem to its solution: the set, the rows, the parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from truncstats.data.checks import require_rows
from truncstats.data.table import count
from truncstats.errors import DataError, MisfitWarning, NoMaximumError
from truncstats.estimation.edge_cells import full_cells
from truncstats.estimation.goodness import MISFIT_LEVEL, goodness_of_fit
from truncstats.estimation.integration import Integrator
from truncstats.estimation.outliers import usual_range, wild_warning
from truncstats.estimation.problem import Problem
from truncstats.estimation.rounding import corners
from truncstats.estimation.sample import Sample, group_censored
from truncstats.estimation.set_learning import learn_survival_set
from truncstats.estimation.solvers import Solution, solve_by_newton, solve_by_psgd
from truncstats.families.base import Chart
from truncstats.learning.base import Learned
from truncstats.learning.positive_only import learn_from_references
from truncstats.numerics.arrays import Array
from truncstats.numerics.parallel import progress_bar
from truncstats.sets.base import Everything, SurvivalSet, intersect


@dataclass(frozen=True, eq=False)
class Fitted:
    chart: Chart
    rule: Learned
    obeys: Array
    """Whether each row obeys the rule."""
    solution: Solution
    doubt_cov: Array
    """From not knowing whether the edge cells of rounded data are full."""
    abandoned: SurvivalSet | None = None
    """A learned set inside which the family neither fits nor has a maximum."""
    misfit: MisfitWarning | None = None
    """Why no set was looked for."""

    @property
    def n_obeying(self) -> int:
        sample = self.solution.integrator.sample
        return sample.n_rows if sample.stream else int(self.obeys.sum())


def fit(problem: Problem, rng: np.random.Generator) -> Fitted:
    table, x = problem.table, problem.table.values
    if isinstance(problem.survival, SurvivalSet):
        rule, obeys = Learned(problem.survival, (problem.survival,), 0), _check_rows(problem)
        chart = problem.family._chart(
            replace(table, values=x[obeys]) if obeys.mean() > 0.5 else table
        )
    else:
        usual = usual_range(table)
        obeys = usual._contains(x)
        if (spare := problem.tolerance - np.mean(~obeys)) < 0:
            chart, nothing = problem.family._chart(table), Learned(Everything(), (), 0)
            plain = _fit_inside(problem, chart, nothing, np.ones_like(obeys), rng)
            return replace(plain, misfit=wild_warning(table, obeys))
        chart = problem.family._chart(replace(table, values=x[obeys]))
        rule = _learn(problem, chart, x[obeys], float(spare), rng)
        if rule.survival_set._contains(x[~obeys]).any():
            whole = intersect([rule.survival_set, usual])
            rule = Learned(whole, (*rule.safe_parts, usual), rule.n_coefficients)
        obeys = rule.survival_set._contains(x)
        if problem.n_missing and not rule.safe_parts:
            raise DataError(
                f"n_missing says that {count(problem.n_missing, 'draw')} were lost, but the rows "
                "show no cut. Give the set as survival=, or leave n_missing out."
            )

    fitted = _fit_inside(problem, chart, rule, obeys, rng)
    if fitted.solution.exists:
        return fitted
    learned = not isinstance(problem.survival, SurvivalSet)
    if learned and not problem.n_missing and _rejects_family(fitted.solution, rng):
        # Strong skewness looks like this. The cut is then no evidence of truncation.
        plain = _fit_inside(problem, chart, Learned(Everything(), (), 0), np.ones_like(obeys), rng)
        if plain.solution.exists:
            return Fitted(
                chart, plain.rule, plain.obeys, plain.solution, plain.doubt_cov, rule.survival_set
            )
    words = rule.survival_set.describe(problem.table.names)
    where = f"With the {'learned' if learned else 'given'} set {words}, no"
    opening = "No" if isinstance(rule.survival_set, Everything) else where
    raise NoMaximumError(f"{opening} finite estimate exists: {chart.no_maximum_hint}.")


def _learn(
    problem: Problem, chart: Chart, x: Array, tolerance: float, rng: np.random.Generator
) -> Learned:
    learner, names = problem.survival, problem.names
    assert not isinstance(learner, SurvivalSet)
    with progress_bar("Learning the set", problem.progress):
        if problem.references:
            return learn_from_references(learner, x, problem.references, names, tolerance, rng)[0]
        return learn_survival_set(learner, chart, x, names, problem.grid, tolerance, rng)


def _rejects_family(solution: Solution, rng: np.random.Generator) -> bool:
    """Whether a fit outside the family's domain is too far out, or too poor, to be chance."""
    inward = solution.integrator.chart.project(solution.theta) - solution.theta
    spread = np.sqrt(abs(inward @ solution.sampling_cov @ inward))
    if inward @ inward > -ndtri(MISFIT_LEVEL) * spread:
        return True
    return goodness_of_fit(solution, rng).pvalue < MISFIT_LEVEL


def _check_rows(problem: Problem) -> Array:
    """Which rows obey a given set; an error if too many do not."""
    assert isinstance(problem.survival, SurvivalSet)
    x, a_set = problem.table.values, problem.survival
    # A rounded value may lie outside although the true one did not.
    moves = corners(problem.grid.steps / 2.001) if problem.grid else np.zeros((1, x.shape[1]))
    obeys = np.any([a_set._contains(x + move) for move in moves], axis=0) | _censored(problem)
    n, outside = len(x), int((~obeys).sum())
    if stream := problem.stream:
        n, outside = stream.n_all, stream.n_all - stream.n_inside
        support = problem.family._support(x.shape[1])
        if impossible := stream.total(lambda rows: np.count_nonzero(~support._contains(rows))):
            raise DataError(f"The family has no mass at {count(impossible)}. Correct or drop them.")
    if outside > problem.tolerance * n:
        examples = (", ".join(f"{value:.10g}" for value in row) for row in x[~obeys][:1])
        example = "".join(f", such as ({text})" for text in examples)
        raise DataError(
            f"The set {a_set.describe(problem.table.names)} leaves out {outside:,} of the "
            f"{count(n)}{example}. Correct the set or drop those rows, or pass "
            "tolerance= to have a small share of such rows left out."
        )
    return obeys


def _censored(problem: Problem) -> Array:
    if problem.bounds is None:
        return np.zeros(len(problem.table.values), dtype=bool)
    return np.any(np.less(*problem.bounds), axis=1)


def _fit_inside(
    problem: Problem, chart: Chart, rule: Learned, obeys: Array, rng: np.random.Generator
) -> Fitted:
    x, censored, grid = problem.table.values, _censored(problem), problem.grid
    x = grid.snap(x) if grid else x
    groups = group_censored(*(b[censored] for b in problem.bounds)) if problem.bounds else ()
    solve = solve_by_newton if problem.solver == "newton" else solve_by_psgd

    def fit_parts(parts: Sequence[SurvivalSet], rng: np.random.Generator) -> Solution:
        a_set = intersect(parts)
        used = a_set._contains(x) & ~censored
        n_missing = None if isinstance(a_set, Everything) else problem.n_missing
        if n_missing is not None:
            # Rows set aside at the edge are known to lie outside the smaller set.
            n_missing += int((obeys & ~used & ~censored).sum())
        sample = Sample(x[used], groups, n_missing, grid, problem.stream)
        require_rows(sample.n_rows, chart.size + 2, "the fit inside the set")
        return solve(Integrator(chart, sample, a_set), rng, problem.maxiter, problem.progress)

    parts, doubt = rule.safe_parts, np.zeros((chart.size,) * 2)
    if grid and not isinstance(rule.survival_set, Everything):
        # A learned edge is only known to within a cell.
        reach = grid.steps * (0.499 if rule.n_coefficients == 0 else 1.0)
        parts, doubt = full_cells(fit_parts, parts, reach)
    return Fitted(chart, rule, obeys, fit_parts(parts, rng), doubt)
