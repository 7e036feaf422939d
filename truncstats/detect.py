"""`ts.detect_truncation`. It sits above the jobs, since a verdict needs a truncated fit."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from truncstats.data.checks import one_of, row_numbers, share, whole_number
from truncstats.data.table import as_table
from truncstats.detection.outcome_limit import against_no_limit
from truncstats.detection.results import DetectionResult
from truncstats.detection.tidying import on_one_grid, repeated_rows
from truncstats.detection.with_reference import MAX_RESAMPLED_ROWS, compare
from truncstats.detection.without_reference import against_family
from truncstats.errors import OptionError, SizeError, TruncstatsWarning, warn
from truncstats.estimation.estimate import estimate
from truncstats.families.base import as_family
from truncstats.learning import ConstrainedRegression, Learner
from truncstats.learning.references import reference_rows
from truncstats.numerics.arrays import Seed, canonical_order
from truncstats.numerics.monte_carlo import Resampling

MAX_COLUMNS = 30


def detect_truncation(
    data: Any,
    reference: Any = None,
    *,
    floor: Any = None,
    family: Any = None,
    method: str = "scan",
    learner: Learner | None = None,
    alpha: float = 0.05,
    n_resamples: int = 199,
    n_jobs: int | None = None,
    progress: bool | None = None,
    rng: Seed = 0,
) -> DetectionResult:
    """Test whether the data was truncated, and show where the hole is.

    Parameters
    ----------
    data : array_like, pandas object, or a fitted regression
        For the result of statsmodels' OLS, or of `TruncatedRegression` with learned limits, the
        null is that no limit cut the outcome.
    reference : array_like, pandas object or distribution, optional
        Untruncated rows, or their law (ours or SciPy's). A frame is matched by column name.
    floor : float or callable, optional
        For a reference that is only approximate. The null becomes: a region that holds a share r
        of the reference holds at least ``floor * r``, or ``floor(r)``, of the data.
    family : {"gaussian", "exponential"} or Family, optional
        With no reference, the null is an untruncated member of this family; by default Gaussian.
    method : {"scan", "learn-then-measure"}, default "scan"
        The second is the published detector, and needs a reference.
    learner : Learner, optional
        For "learn-then-measure"; by default `learning.ConstrainedRegression`.
    alpha : float, default 0.05
        The level of the verdict, and of the bound on the mass removed.
    n_resamples : int, default 199
        The most that are drawn. The smallest p-value is ``1 / (n_resamples + 1)``.
    n_jobs : int, optional
        Processes to use; -1 for one on each core. By default, all if the work is long.
    progress : bool, optional
        Show a bar. By default, on long work in a terminal or notebook.
    rng : int or numpy.random.Generator, default 0

    Returns
    -------
    DetectionResult
    """
    alpha, n_resamples = share(alpha, "alpha"), whole_number(n_resamples, "n_resamples")
    if alpha * (n_resamples + 1) < 1:
        raise OptionError(
            f"{n_resamples} resamples can never reject at {alpha:g}. Raise n_resamples."
        )
    resampling = Resampling(n_resamples, n_jobs, progress, np.random.default_rng(rng))
    published = one_of(method, "method", ("scan", "learn-then-measure")) != "scan"
    if learner is not None and not (published and isinstance(learner, Learner)):
        raise OptionError(
            'learner must come from ts.learning, and needs method="learn-then-measure".'
        )
    if reference is None and (floor is not None or published):
        raise OptionError(f"{'That method' if published else 'floor'} needs a reference.")
    if reference is not None and family is not None:
        raise OptionError("Give a reference or a family, not both.")
    if hasattr(type(data), "summary") or hasattr(data, "_results"):
        if reference is not None or family is not None:
            raise OptionError("A fitted regression is tested with no reference and no family.")
        return _on_regression(data, alpha, resampling)
    table = as_table(data)
    if table.dim > MAX_COLUMNS:
        raise SizeError(
            f"There are {table.dim} columns, and the limit is {MAX_COLUMNS}. Use fewer."
        )
    n = len(table.values)
    table = replace(table, values=table.values[canonical_order(table.values)])
    rows, notes = None, list[str]()
    if reference is not None:
        size = max(5 * n, 4000) if 6 * n <= MAX_RESAMPLED_ROWS else max(n, min(5 * n, 500_000))
        table, rows, notes = on_one_grid(
            table, reference_rows(reference, table, size, resampling.rng)
        )
    for warning in (*row_numbers(table), *repeated_rows(table, rows)):
        notes.append(f"WARNING: {warning}")
        warn(warning)
    if rows is not None:
        learner = learner or (ConstrainedRegression() if published else None)
        test = compare(table, rows, floor, learner, alpha, resampling)
    else:
        family = as_family("gaussian" if family is None else family)
        frame = pd.DataFrame(table.values, columns=table.names if table.named else None)
        fit = partial(
            _quietly, estimate, frame, family=family, progress=progress, rng=resampling.rng
        )
        test = against_family(table, family, fit, alpha, resampling)
    return replace(test, notes=(*test.notes, *notes))


def _on_regression(fit: Any, alpha: float, resampling: Resampling) -> DetectionResult:
    from statsmodels.regression.linear_model import OLS

    from truncstats.regression.error_laws import Normal
    from truncstats.regression.limit_models import TruncatedRegression

    model = getattr(fit, "model", None)
    if isinstance(model, TruncatedRegression):
        rows = model._in_memory("The test")
        plain = isinstance(rows.law, Normal) and model._one_scale and not rows.truncated
        model = model if plain and np.all(rows.weights == 1) and not rows.offset.any() else None
    if not isinstance(model, OLS | TruncatedRegression):
        raise OptionError(
            "The null is a plain normal regression with no limit. Pass the result of statsmodels' "
            'OLS, or of TruncatedRegression with survival="learn" and no other option.'
        )
    y, x, name = (
        np.asarray(model.endog, float),
        np.asarray(model.exog, float),
        str(model.endog_names),
    )
    outcome, columns = pd.Series(y, name=name), pd.DataFrame(x, columns=model.exog_names)
    learner = _quietly(TruncatedRegression, outcome, columns, survival="learn")
    return against_no_limit(y, x, name, partial(_quietly, learner.fit), alpha, resampling)


def _quietly(work: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The verdict speaks for a fit's warnings."""
    with warnings.catch_warnings(action="ignore", category=TruncstatsWarning):
        return work(*args, **options)
