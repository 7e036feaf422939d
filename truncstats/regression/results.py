"""What every fitted regression can do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truncstats.data.checks import one_of, share
from truncstats.errors import OptionError, TruncstatsWarning
from truncstats.numerics.arrays import Array
from truncstats.regression import margeff, picture, summary
from truncstats.regression.contrasts import ByVariable, Contrast, by_column
from truncstats.regression.covariance import Covariance
from truncstats.regression.design import FormulaDesign
from truncstats.regression.inference import Inference
from truncstats.regression.prediction import Cases, Prediction, Predictor
from truncstats.regression.rows import select
from truncstats.regression.solver import Fit


class RegressionResults(Inference):
    """A fitted regression, with all that statsmodels' likelihood results offer.

    Attributes
    ----------
    params, bse, tvalues, pvalues : pandas.Series or numpy.ndarray
        A coefficient with no finite estimate is infinite or NaN, and its error is NaN.
    sigma : float
        The scale of the errors, if it is the same for every row.
    llf, aic, bic : float
    nobs : int
        The rows used.
    n_dropped : int
    converged : bool
    warnings : tuple of TruncstatsWarning
        What is doubtful about the fit. The summary repeats each.
    """

    def __init__(
        self,
        model: Any,
        fit: Fit,
        cov: Covariance,
        cov_type: str,
        warnings: Sequence[TruncstatsWarning],
    ) -> None:
        self._fit, self._cov_label, self.warnings = fit, cov.label, tuple(warnings)
        self._finite_params, slopes = model._reported(fit.theta)
        self._finite_cov = cov.root @ cov.root.T
        with np.errstate(divide="ignore", invalid="ignore"):
            self._theta_root = cov.root / slopes[:, None]
        params, matrix = self._finite_params.copy(), self._finite_cov.copy()
        for j in np.flatnonzero(fit.null.any(axis=1)):
            params[j] = fit.null[j, 0] * np.inf if fit.null.shape[1] == 1 else np.nan
            matrix[j] = matrix[:, j] = np.nan
        super().__init__(model, params, matrix)
        self.cov_type, self.cov_kwds = cov_type, {"description": f"Covariance: {cov.label}."}
        self.nobs, self.converged = fit.nobs, fit.climb.converged
        self.n_dropped = sum(model._tally.dropped.values()) + model.nobs - fit.nobs
        self.mle_retvals = {"converged": self.converged, "iterations": fit.climb.iterations}
        self._size, self._sample_size = len(fit.climb.u), model._sample_size(fit)
        self.df_model = fit.basis.matrices[0].shape[1] - model.k_constant
        self.df_resid = self.nobs - self._size

    @property
    def llf(self) -> float:
        return self._fit.climb.llf

    @property
    def aic(self) -> float:
        return -2 * self.llf + 2 * self._size

    @property
    def bic(self) -> float:
        return -2 * self.llf + float(np.log(self._sample_size)) * self._size

    @property
    def sigma(self) -> float:
        if "sigma" not in (names := self.model.data.param_names):
            raise AttributeError('The scale varies from row to row: use predict(which="scale").')
        return float(self.params[names.index("sigma")])

    @property
    def fittedvalues(self) -> Array:
        """The linear predictor of each row used."""
        return np.asarray(self.predict())

    def _predictor(self, which: str, q: float) -> Predictor:
        quantity = self.model._quantity(self._fit, which, share(q, "q"))
        return Predictor(quantity, self._fit.theta, self._fit.null, self.model._scale_index)

    @staticmethod
    def _labelled(values: Array, cases: Cases) -> Any:
        return values if cases.index is None else pd.Series(values, index=cases.index)

    def predict(
        self, exog: Any = None, which: str = "linear", *, q: float = 0.5, **given: Any
    ) -> Any:
        """Predict for the rows used, or for new ones.

        Parameters
        ----------
        exog : pandas.DataFrame or array_like, optional
            New rows; a frame is matched by column name. Limits and offsets that the model took
            from columns are read from it too. A row with a blank gives NaN.
        which : {"linear", "prob", "conditional", "observed", "quantile", "scale"}
            "linear" is the latent mean, offset included. "prob" is the chance of not being
            censored; in a truncated or selection model, of being kept. "conditional" is the mean
            given that. "observed" is the mean of the outcome as recorded, and "quantile" a
            quantile of it.
        q : float, default 0.5
            Which quantile.
        **given
            Per-row options for these rows, named as in the model: ``left=0``, ``offset="area"``.

        Returns
        -------
        pandas.Series or numpy.ndarray
        """
        predictor, cases = (
            self._predictor(which, q),
            self.model._cases(self._fit, exog, given, which),
        )
        return self._labelled(predictor.values(cases), cases)

    def get_prediction(
        self, exog: Any = None, which: str = "linear", *, q: float = 0.5, **given: Any
    ) -> Prediction:
        """Like `predict`, with standard errors and intervals.

        Returns
        -------
        Prediction
        """
        predictor, cases = (
            self._predictor(which, q),
            self.model._cases(self._fit, exog, given, which),
        )
        se = np.linalg.norm(predictor.gradients(cases) @ self._theta_root, axis=1)
        values = predictor.values(cases)
        return Prediction(self._labelled(values, cases), self._labelled(se, cases), which)

    def get_margeff(
        self,
        which: str | None = None,
        at: str = "overall",
        *,
        by: str = "variable",
        dummy: bool | None = None,
        q: float = 0.5,
        **given: Any,
    ) -> margeff.MarginalEffects:
        """Marginal effects on a prediction.

        Parameters
        ----------
        which : str, optional
            As in `predict`. By default "observed", or "conditional" in a selection model.
        at : {"overall", "mean"}, default "overall"
            Average the rows' effects, or take the effect at the variables' means.
        by : {"variable", "column"}, default "variable"
            With "variable", ``age`` and ``I(age**2)`` move together, as in Stata's ``margins``.
            With "column", each design column is its own variable, as in R's ``margEff``.
        dummy : bool, optional
            Whether a 0/1 variable gives a change from 0 to 1 and not a derivative. By default it
            does by variable, and does not by column.
        q, **given
            As in `predict`. Limits are held fixed.

        Returns
        -------
        MarginalEffects
        """
        model, at_mean = self.model, one_of(at, "at", ("overall", "mean")) == "mean"
        which = which or model._usual_effect
        by_variable = one_of(by, "by", ("variable", "column")) == "variable"
        dummy, designs = by_variable if dummy is None else dummy, model._recipe.designs
        weights, predictor = model._in_memory("get_margeff").weights, self._predictor(which, q)
        cases = model._cases(self._fit, None, given, which)
        known = np.isfinite(sum(predictor.indices(cases)))
        matrices, weights = [select(d, known) for d in cases.designs], weights[known]
        extras, weights = {k: v[known] for k, v in cases.extras.items()}, weights / weights.sum()
        means = weights if at_mean else None
        contrasts: Iterator[Contrast]
        if by_variable and isinstance(designs[0], FormulaDesign):
            if terms := model._whole_sample_terms:
                raise OptionError(
                    f"{terms[0]} depends on the other rows, so it would not move with its "
                    'variable. Use center() or standardize(), or pass by="column".'
                )
            frame = model._inputs.frame.iloc[np.flatnonzero(model._used)[known]]
            contrasts = iter(ByVariable(designs, matrices, frame, means, dummy))
        else:
            contrasts = by_column(designs, matrices, means, dummy)
        if at_mean:
            extras = {
                k: np.array([weights @ v if v.min() < v.max() else v[0]]) for k, v in extras.items()
            }
            weights = np.ones(1)
        title = (
            f"{'Marginal effects at the means' if at_mean else 'Average marginal effects'}: {which}"
        )
        cases = Cases(matrices, extras)
        return margeff.marginal_effects(
            predictor, self._theta_root, cases, weights, contrasts, title
        )

    def summary(
        self, alpha: float = 0.05, *, title: str | None = None
    ) -> summary.RegressionSummary:
        """The coefficients, the counts of rows, the limits, and any warnings.

        Returns
        -------
        statsmodels.iolib.summary.Summary
            It prints as text, and has ``as_latex``, ``as_html`` and ``as_csv``.
        """
        return summary.RegressionSummary(summary.report(self, share(alpha, "alpha"), title))

    def summary2(
        self, alpha: float = 0.05, *, title: str | None = None, float_format: str = "%.4f"
    ) -> Any:
        """The same report as a ``statsmodels.iolib.summary2.Summary``."""
        return summary.second_style(self, share(alpha, "alpha"), title, float_format)

    def plot(self, *, x: str | None = None, ax: Any = None) -> Any:
        """Draw the data, with the latent mean and the mean of what is observed.

        Parameters
        ----------
        x : str, optional
            The column or term on the horizontal axis. By default it is the only regressor, or else
            the linear predictor. A line that depends on other columns too is drawn as a local mean.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        return picture.lines(self, x, ax)

    def _notes(self) -> Iterator[str]:
        yield from self._fit.notes

    def remove_data(self) -> None:
        """Forget every row, here and in the model. Summaries and new predictions still work."""
        super().remove_data()
        self.model._forget_data()
        self._fit = replace(self._fit, source=None)  # type: ignore[arg-type]
