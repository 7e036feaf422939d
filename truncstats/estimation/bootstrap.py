"""Intervals that redo the whole fit, set learning included, on resampled rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from truncstats.data.checks import share
from truncstats.errors import ConvergenceError, ConvergenceWarning, TruncstatsError, warn
from truncstats.estimation.fitting import fit
from truncstats.estimation.problem import Problem
from truncstats.estimation.survival import survival
from truncstats.numerics.arrays import Array
from truncstats.numerics.parallel import progress_bar, resample


@dataclass(frozen=True, eq=False)
class BootstrapResult:
    """The estimates from each resample.

    Attributes
    ----------
    draws : pandas.DataFrame
        One row for each resample that could be fitted, and one column for each parameter.
    survival_probabilities : pandas.Series
    n_failed : int
        Resamples with no finite or no converged estimate.
    """

    draws: pd.DataFrame
    survival_probabilities: pd.Series
    n_failed: int

    @property
    def bse(self) -> pd.Series:
        """Standard deviations of the draws."""
        return self.draws.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals, with the lower and upper ends in columns 0 and 1."""
        tail = share(alpha, "alpha") / 2
        ends = np.quantile(self.draws, [tail, 1 - tail], axis=0, method="weibull")
        return pd.DataFrame(ends.T, index=self.draws.columns)


def bootstrap(
    problem: Problem,
    names: pd.Index,
    n_resamples: int,
    n_jobs: int,
    progress: bool | None,
    rng: np.random.Generator,
) -> BootstrapResult:
    draws = []
    with progress_bar("Bootstrap", progress, n_resamples) as bar:
        for draw in resample(
            partial(_refit, replace(problem, progress=False)), n_resamples, rng, n_jobs
        ):
            draws += [] if draw is None else [draw]
            bar.update()
    n_failed = n_resamples - len(draws)
    failure = f"{n_failed} of {n_resamples} resamples had no finite or no converged estimate"
    if len(draws) < 2:
        raise ConvergenceError(f"{failure}. The data says too little for this family.")
    if n_failed:
        warn(ConvergenceWarning(f"{failure}. They are left out, so the intervals are too narrow."))
    table = np.array(draws)
    return BootstrapResult(
        pd.DataFrame(table[:, :-1], columns=names), pd.Series(table[:, -1]), n_failed
    )


def _refit(problem: Problem, rng: np.random.Generator) -> Array | None:
    n = size = len(problem.table.values)
    if problem.n_missing:
        size = int(rng.binomial(n + problem.n_missing, n / (n + problem.n_missing)))
        problem = replace(problem, n_missing=n + problem.n_missing - size)
    problem = problem.on_rows(rng.integers(n, size=size))
    try:
        fitted = fit(problem, rng)
    except TruncstatsError:
        return None
    if not fitted.solution.converged or fitted.abandoned is not None:
        return None
    kept = survival(problem, fitted, fitted.solution.sampling_cov)
    return np.append(fitted.chart.params(fitted.solution.theta), np.exp(kept.log_probability))
