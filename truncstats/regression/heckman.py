"""Heckman's sample selection model."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from truncstats.data.checks import one_of
from truncstats.errors import OptionError
from truncstats.numerics.arrays import Array
from truncstats.regression import covariance
from truncstats.regression.design import ArrayDesign, Design, FormulaDesign
from truncstats.regression.model import RegressionModel
from truncstats.regression.prediction import Cases, Quantity
from truncstats.regression.probit import log_cdf_terms
from truncstats.regression.results import RegressionResults
from truncstats.regression.rows import intercept
from truncstats.regression.selection import SelectionRecipe
from truncstats.regression.selection_fit import fit_likelihood, fit_two_step
from truncstats.regression.solver import Fit
from truncstats.regression.sums import Source, only_part
from truncstats.regression.two_step import TwoStep


class HeckmanResults(RegressionResults):
    """A fitted selection model.

    Attributes
    ----------
    rho : float
        The correlation of the two equations' errors.
    inverse_mills, inverse_mills_bse : float
        The coefficient of the inverse Mills ratio, which is rho times sigma, and its error.
    """

    @property
    def rho(self) -> float:
        return float(self.params[-1])

    @property
    def inverse_mills(self) -> float:
        return self.rho * self.sigma

    @property
    def inverse_mills_bse(self) -> float:
        slope = np.array([self.rho, self.sigma])
        return float(np.sqrt(slope @ self._finite_cov[-2:, -2:] @ slope))

    def _notes(self) -> Iterator[str]:
        value, error = self.inverse_mills, self.inverse_mills_bse
        yield (
            f"Inverse Mills ratio (rho * sigma): {value:.5g}, std err {error:.5g}; "
            f"no selection bias has p = {chdtrc(1, (value / error) ** 2):.3g}"
        )
        yield from super()._notes()


class Heckman(RegressionModel):
    """Linear regression of an outcome that is seen only where a second equation selects the row.

    The two equations' errors are jointly normal. On an unselected row, the outcome and its
    regressors may be blank.

    Parameters
    ----------
    endog : array_like
    exog : array_like, optional
        The outcome's regressors. As in statsmodels, no constant is added.
    selection : str or array_like, optional
        With a formula, the selection equation: ``"works ~ age + kids"``. With arrays, 1 for each
        selected row and 0 for the others. Without an indicator, as in ``"~ age + kids"``, the
        rows with an outcome are the selected ones.
    exog_selection : array_like, optional
        With arrays, the selection equation's regressors.
    freq_weights, sampling_weights, offset, missing
        As in `Tobit`. The offset belongs to the outcome equation.
    """

    _results_class = HeckmanResults
    _scale_index = 2
    _title = "Heckman selection model"
    _usual_effect = "conditional"
    _method = "ml"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        selection: Any = None,
        exog_selection: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        offset: Any = None,
        missing: str = "drop",
    ) -> None:
        outcome, location, formulas = self._main_equation(endog, exog)
        if outcome is None:
            raise OptionError('The formula needs an outcome, as in "y ~ x".')
        selector: Design = ArrayDesign("exog_selection", exog_selection)
        if (is_formula := isinstance(selection, str) and "~" in selection) == (
            exog_selection is not None
        ):
            raise OptionError(
                'Give selection="works ~ age + kids" or else exog_selection=, not both.'
            )
        if is_formula:
            selection, selector = formulas.equation(selection, "selection")
        options = {
            "freq_weights": freq_weights,
            "sampling_weights": sampling_weights,
            "offset": offset,
        }
        designs = [location, selector, ArrayDesign("sigma"), ArrayDesign("rho")]
        missing = one_of(missing, "missing", ("drop", "raise"))
        recipe = SelectionRecipe(outcome, selection, designs, options, missing)
        self._read(recipe, formulas, endog, exog, exog_selection)

    def fit(self, method: str = "ml", **options: Any) -> Any:
        """Fit by maximum likelihood, or in two steps.

        Parameters
        ----------
        method : {"ml", "twostep"}, default "ml"
            The two-step standard errors allow for the first step. That fit has no likelihood.
        **options
            ``cov_type``, ``cov_kwds``, ``maxiter``, ``rng`` and ``disp``, as in `Tobit.fit`.

        Returns
        -------
        HeckmanResults
        """
        model = self
        if one_of(method, "method", ("ml", "twostep")) != self._method:
            model = copy.copy(self)
            model._method, model._inputs = method, self._inputs
        return RegressionModel.fit(model, **options)

    @property
    def _names(self) -> Sequence[Sequence[str]]:
        location, selector = self._recipe.designs[:2]
        return [
            location.names,
            [f"selection.{name}" for name in selector.names],
            ["sigma"],
            ["rho"],
        ]

    @property
    def _facts(self) -> dict[str, str]:
        return {"Method": "maximum likelihood" if self._method == "ml" else "two steps"}

    def _links(self) -> Mapping[int, str]:
        return {-2: "exp", -1: "tanh"}

    def _solve(self, source: Source, n: int, maxiter: int) -> Fit:
        if self._method == "ml":
            return fit_likelihood(only_part(source), self._names, maxiter)
        return fit_two_step(only_part(source), self._names)

    def _analytic_covariance(self, fit: Fit, cov_type: str) -> covariance.Covariance:
        if self._method == "ml":
            return super()._analytic_covariance(fit, cov_type)
        steps = TwoStep(only_part(fit.source), self._names)
        if cov_type == "nonrobust":
            return covariance.Covariance(steps.classical_root(), "Heckman's")
        bread, n = steps.outward @ steps.influence, self._sample_size(fit)
        return covariance.sandwich(cov_type, fit.source, steps.equations, bread, n, len(fit.theta))

    def _quantity(self, fit: Fit, which: str, q: float) -> Quantity:
        one_of(which, "which", ("linear", "prob", "conditional", "observed", "scale"))

        def quantity(indices: Sequence[Array], extras: Mapping[str, Array]) -> Array:
            mean, index, log_scale, angle = indices
            log_chance, mills, _ = log_cdf_terms(index)
            conditional = mean + np.tanh(angle) * np.exp(log_scale) * mills
            return {
                "linear": mean,
                "scale": np.exp(log_scale),
                "prob": np.exp(log_chance),
                "conditional": conditional,
                "observed": np.exp(log_chance) * conditional,
            }[which]

        return quantity

    def _cases(self, fit: Fit, exog: Any, given: Mapping[str, Any], which: str) -> Cases:
        if unknown := sorted(
            set(given) - (set() if exog is None else {"offset", "exog_selection"})
        ):
            raise TypeError(
                f"Unexpected keyword {unknown[0]!r}; new rows take offset and exog_selection."
            )
        if exog is None:
            rows = self._in_memory("A prediction without new rows")
            designs = [
                np.where(rows.described[:, None], rows.designs[0], np.nan),
                *rows.designs[1:],
            ]
            return Cases(
                designs, {"offset": rows.offset}, self._index if self._inputs.labelled else None
            )
        inputs, (location, selector) = self._new_inputs(exog), self._recipe.designs[:2]
        n, selectors = len(inputs), given.get("exog_selection")
        if selectors is None and not isinstance(selector, FormulaDesign) and selector.named:
            selectors = inputs.frame
        x, w = (np.full((n, len(design.names)), np.nan) for design in (location, selector))
        offset = np.zeros(n)
        if which not in ("prob", "scale"):
            x = location.given(inputs.frame).matrix(inputs)
            offset = inputs.numbers(
                given.get("offset", self._recipe.options["offset"]), "offset", 0
            )
        if which not in ("linear", "scale"):
            w = selector.given(selectors).matrix(inputs)
        index = inputs.frame.index if inputs.labelled else None
        return Cases([x, w, intercept(n), intercept(n)], {"offset": offset}, index)
