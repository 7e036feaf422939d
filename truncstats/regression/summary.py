"""A regression's report, in statsmodels' two styles."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

from truncstats.numerics.arrays import inverse_root
from truncstats.report.summary import Summary, coefficient_table


def report(results: Any, alpha: float, title: str | None) -> Summary:
    model, names = results.model, results.model.data.param_names
    params, bse = (pd.Series(values, index=names) for values in (results.params, results.bse))
    intervals = pd.DataFrame(results.conf_int(alpha), index=names)
    left = {
        "Dep. Variable": str(model.endog_names),
        **model._facts,
        "Covariance": results._cov_label,
        "Converged": "yes" if results.converged else "NO",
    }
    if np.isfinite(results.llf):
        left["Log-likelihood"] = f"{results.llf:.3f}"
    right = {"No. Observations": f"{results.nobs:,}", "Dropped": f"{results.n_dropped:,}"}
    if len(kinds := +model._tally.kinds) > 1:
        right |= {kind: f"{number:,}" for kind, number in kinds.items()}
    if results._sample_size != results.nobs:
        right["Sum of frequencies"] = f"{results._sample_size:,.10g}"
    if np.isfinite(results.llf):
        right |= {"AIC": f"{results.aic:.2f}", "BIC": f"{results.bic:.2f}"}
    items = [*left.items(), *_slopes_test(results).items(), *right.items()]
    half = (len(items) + 1) // 2
    facts = dict(items[k // 2 + half * (k % 2)] for k in range(len(items)))
    notes = [
        *results._notes(),
        *(
            f"Rows dropped for {why}: {number:,}"
            for why, number in sorted(model._tally.dropped.items())
        ),
        *(f"WARNING: {warning}" for warning in results.warnings),
    ]
    table = coefficient_table(params, bse, intervals, alpha)
    return Summary(title or model._title, facts, table, notes)


def _slopes_test(results: Any) -> dict[str, str]:
    slopes = [
        j
        for j in range(len(results.model.exog_names))
        if j not in results.model._constants and np.isfinite(results.bse[j])
    ]
    if not slopes or (results.model.k_constant and not results.model._constants):
        return {}
    root = inverse_root(results.cov_params()[np.ix_(slopes, slopes)], 1e-14)
    if root.shape[1] < len(slopes):
        return {}
    statistic = np.sum((results.params[slopes] @ root) ** 2)
    return {
        f"Wald chi2({len(slopes)})": f"{statistic:.2f}, p = {chdtrc(len(slopes), statistic):.3g}"
    }


class RegressionSummary(summary.Summary):
    """statsmodels' summary, but names and labels stay plain text in every format."""

    def __init__(self, report: Summary) -> None:
        super().__init__()
        self._report, (header, *body) = report, report._cells()
        self.table, self.extra_txt = report.table, "\n".join(report.notes)
        self.tables = [
            SimpleTable(
                [[f"{key}:", value] for key, value in report.facts.items()], title=report.title
            ),
            SimpleTable([row[1:] for row in body], header[1:], [row[0] for row in body]),
        ]

    def as_text(self) -> str:
        return self._report.as_text()

    def as_latex(self) -> str:
        return self._report.as_latex()

    def as_html(self) -> str:
        return self._report.as_html()

    def as_csv(self) -> str:
        return self._report.as_csv()

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def second_style(results: Any, alpha: float, title: str | None, float_format: str) -> Any:
    own, out = report(results, alpha, title), summary2.Summary()
    out.add_dict({f"{key}:": value for key, value in own.facts.items()})
    out.add_df(
        own.table.rename(columns={"coef": "Coef.", "std err": "Std.Err."}),
        float_format=float_format,
    )
    out.add_title(own.title)
    for note in own.notes:
        out.add_text(note)
    return out
