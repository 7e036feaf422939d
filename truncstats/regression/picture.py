"""What a regression's picture shows."""

from typing import Any

import numpy as np

from truncstats.regression.rows import LimitedRows
from truncstats.report.regression_plot import plot_lines


def lines(results: Any, name: str | None, ax: Any) -> Any:
    model, rule = results.model, results._fit.rule
    rows, terms, x = model._in_memory("A picture"), model.exog_names, results.fittedvalues
    slopes = [term for j, term in enumerate(terms) if j not in model._constants]
    variables = list(model._recipe.designs[0].variables) or slopes
    if name is None and len(variables) == 1:
        name = variables[0]
        numeric = name in terms or model._inputs.frame[name].dtype.kind in "biuf"
        name = name if numeric else None
    if name in terms:
        x = rows.designs[0][:, terms.index(name)]
    elif name is not None:
        x = model._inputs.numbers(name, "x", 0.0)[model._used]
    elif not slopes:
        name, x = "row", np.arange(len(rows), dtype=float)

    gaps: tuple[tuple[float, float], ...] = ()
    means, limits = {"latent mean": results.fittedvalues}, []
    if isinstance(rows, LimitedRows):
        rows = rule.applied(rows) if rule else rows
        bounds, limits = (rows.lower, rows.upper), [rows.left, rows.right, rows.floor, rows.ceiling]
        gaps = tuple(map(tuple, np.ravel(rows.pieces)[1:-1].reshape(-1, 2)))
        known = all(model._recipe.knows(role, model._tally) for role in ("left", "right"))
        if known and rows.law.has_mean and (rows.truncated or "lower" not in model._recipe.options):
            means["observed mean"] = np.asarray(results.predict(which="observed"))
    else:
        bounds = rows.recorded, rows.recorded
        means["mean if selected"] = np.asarray(results.predict(which="conditional"))
    shown = np.isfinite(x + results.fittedvalues) & ~np.isnan(bounds[0])
    return plot_lines(
        ax,
        x[shown],
        (bounds[0][shown], bounds[1][shown]),
        {label: values[shown] for label, values in means.items()},
        [limit[shown] for limit in limits],
        gaps,
        (name or "linear predictor", str(model.endog_names)),
    )
