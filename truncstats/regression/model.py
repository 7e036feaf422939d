"""What the regression models share: reading, fitting and the parameters' names."""

import inspect
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModel, LikelihoodResultsWrapper

from truncstats.data.checks import whole_number
from truncstats.data.partitions import is_partitioned
from truncstats.data.table import count, listing
from truncstats.errors import (
    ConvergenceError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    OptionError,
    TruncstatsWarning,
    warn,
)
from truncstats.numerics.arrays import Array, Seed, square_root
from truncstats.regression import covariance, sums
from truncstats.regression.design import ArrayDesign, Design, FormulaDesign
from truncstats.regression.formula import Expression, parse
from truncstats.regression.inputs import Inputs, inputs_for
from truncstats.regression.prediction import Cases, Quantity
from truncstats.regression.reading import no_rows
from truncstats.regression.rows import Rows
from truncstats.regression.solver import Fit
from truncstats.regression.sums import Basis, InMemory, Source, only_part, slices_of
from truncstats.regression.triangles import LeastSquares


class Formulas(NamedTuple):
    """What `from_formula` hands to the constructor in place of `exog`."""

    text: str
    data: Any
    namespace: Mapping[str, Any]

    def equation(self, text: Any, option: str) -> tuple[Expression | None, FormulaDesign]:
        parsed, columns = parse(text, option), self.data.columns
        left = [factor.code for term in parsed.lhs_termlist for factor in term.factors]
        if len(left) > 1:
            raise OptionError(f"{option} needs one outcome left of ~. Wrap arithmetic in I(...).")
        outcome = Expression(left[0], columns, self.namespace) if left else None
        return outcome, FormulaDesign(parsed.rhs_termlist, columns, self.namespace)


class RegressionModel(LikelihoodModel):
    """A likelihood in a few linear indices, with statsmodels' interface."""

    _results_class: type
    _constants: list[int]
    _scale_index = 1
    _usual_effect = "observed"

    @classmethod
    def from_formula(cls, formula: str, data: Any, subset: Any = None, **options: Any) -> Any:
        """Build the model from a formula and a data frame.

        A formula is Python code, and is run as such. Never pass one from a source you distrust.

        Parameters
        ----------
        formula : str
            In patsy's language, as in statsmodels: ``"y ~ x + I(x**2) + C(group)"``.
        data : pandas.DataFrame
            The limit models take a Dask DataFrame too, and then read it on every pass.
        subset : array_like, optional
            A mask or index labels of the rows to use.
        **options
            The constructor's keywords. Each per-row option may be a column's name.
        """
        data = data if is_partitioned(data) else inputs_for(data).frame
        caller = inspect.stack(0)[1].frame
        namespace = ChainMap(dict(caller.f_locals), caller.f_globals)
        if subset is not None and is_partitioned(data):
            raise OptionError("A Dask DataFrame takes no subset. Filter it first.")
        data = data if subset is None else data.loc[subset]
        return cls(None, Formulas(formula, data, namespace), **options)

    @staticmethod
    def _main_equation(endog: Any, exog: Any) -> tuple[Any, Design, Formulas]:
        """The outcome, the location's design, and the means to read further formulas."""
        if isinstance(exog, Formulas):
            return *exog.equation(exog.text, "formula"), exog
        frame = exog if isinstance(exog, pd.DataFrame) else pd.DataFrame()
        return endog, ArrayDesign("exog", exog), Formulas("", frame, {})

    def _read(self, recipe: Any, formulas: Formulas, *arrays: Any) -> None:
        self.formula = formulas.text or None
        partitioned = (
            self._partitioned(recipe, formulas.data) if is_partitioned(formulas.data) else None
        )
        frame = partitioned.sample() if partitioned else formulas.data
        if any(map(is_partitioned, arrays)):
            raise OptionError("A Dask DataFrame needs a formula. Use from_formula.")
        self._inputs: Any = inputs_for(frame if formulas.text else None, *arrays)
        rows, designs, self._used, self._tally = recipe.read(self._inputs)
        if not len(rows):
            raise no_rows(self._tally)
        self._rows: Any = rows
        self._source: Any = InMemory(rows)
        if partitioned:
            self._source = replace(partitioned, recipe=replace(recipe, designs=designs))
            self._rows, self._tally = None, self._source.tally()
        self._recipe = recipe.for_prediction(designs, self._inputs)
        typos = (w for d in designs if isinstance(d, FormulaDesign) for w in d.lookalikes())
        self._warnings = (*recipe.warnings(self._tally), *typos)
        self._attach(rows, recipe.outcome_name)
        if partitioned:
            # statsmodels was shown only a sample, which must not pass for the data.
            self.endog = self.exog = self.data.endog = self.data.exog = None
            self._constants = [j for j in self._constants if self.exog_names[j] == "Intercept"]
        self._check_reading()
        for warning in self._warnings:
            warn(warning)

    def _partitioned(self, recipe: Any, frame: Any) -> Any:
        raise OptionError(f"{type(self).__name__} needs its data in memory. Call .compute() first.")

    def _check_reading(self) -> None:
        """Refuse what only the rows could show to be wrong, before any warning is given."""

    def _attach(self, rows: Any, outcome_name: str) -> None:
        """Give statsmodels the data and the names that its results rely on."""
        endog, exog, names = rows.recorded, rows.designs[0], self._recipe.designs[0].names
        if self._inputs.labelled:
            index = self._index
            endog = pd.Series(endog, index, name=outcome_name, copy=False)
            exog = pd.DataFrame(exog, index, names, copy=False)
        super().__init__(endog, exog, hasconst=False)
        self.data.xnames, self.data.ynames = list(names), outcome_name
        self.data.param_names = all_names = [n for group in self._names for n in group]
        if repeated := sorted({name for name in all_names if all_names.count(name) > 1}):
            raise DataError(f"{listing(repeated)} is also a parameter's name. Rename the column.")
        first = rows.designs[0][:1]
        alike = np.flatnonzero(np.all(rows.designs[0][:100] == first, axis=0))
        self._constants = [j for j in alike.tolist() if not np.ptp(rows.designs[0][:, j])]
        # A full set of dummies holds a constant too.
        x = rows.designs[0]
        self.k_constant = int(
            bool(self._constants) or LeastSquares.on(x, np.ones(len(x))).spread < 1e-9
        )
        self.nobs = sum(self._tally.kinds.values())

    @property
    def _index(self) -> pd.Index:
        index = self._inputs.frame.index
        return index if self._used.all() else index[self._used]

    @property
    def _names(self) -> Sequence[Sequence[str]]:
        """The reported parameters' names, for each index."""
        raise NotImplementedError

    def _links(self) -> Mapping[int, str]:
        """The parameters that are reported as the "exp" or "tanh" of what is solved for."""
        raise NotImplementedError

    def _solve(self, source: Source, n: int, maxiter: int) -> Fit:
        raise NotImplementedError

    def _cases(self, fit: Fit, exog: Any, given: Mapping[str, Any], which: str) -> Cases:
        raise NotImplementedError

    def _quantity(self, fit: Fit, which: str, q: float) -> Quantity:
        raise NotImplementedError

    def _reported(self, theta: Array) -> tuple[Array, Array]:
        """The parameters as reported, and the derivative of each."""
        params, slopes = theta.copy(), np.ones(len(theta))
        for j, link in self._links().items():
            params[j] = getattr(np, link)(theta[j])
            slopes[j] = params[j] if link == "exp" else 1 - params[j] ** 2
        return params, slopes

    def _require_data(self) -> None:
        if self._source is None:
            raise OptionError(
                "The model's data was removed, and this needs it. Build the model again."
            )

    def _in_memory(self, purpose: str) -> Any:
        if self._rows is None:
            raise OptionError(
                f"{purpose} needs the model's rows in memory. They were removed, or are in Dask."
            )
        return self._rows

    @property
    def _whole_sample_terms(self) -> list[str]:
        formulas = (d for d in self._recipe.designs if isinstance(d, FormulaDesign))
        return [code for design in formulas for code in design.whole_sample_terms]

    def _new_inputs(self, exog: Any) -> Inputs:
        design = self._recipe.designs[0]
        for code in self._whole_sample_terms:
            warn(
                DataWarning(
                    f"{code} depends on the other rows, and is now computed from the new ones. Use "
                    "center() or standardize(), or compute it as a column."
                )
            )
        if isinstance(exog, pd.Series) and set(design.variables or design.names) <= set(exog.index):
            exog = exog.to_frame().T.infer_objects()
        if isinstance(exog, dict):
            exog = pd.DataFrame(exog, index=None if any(map(np.ndim, exog.values())) else [0])
        if isinstance(design, FormulaDesign) or isinstance(exog, pd.DataFrame):
            return inputs_for(exog)
        if np.ndim(exog) < 2 and not isinstance(exog, pd.Series):
            exog = np.reshape(exog, (-1, 1) if len(design.names) == 1 else (1, -1))
        return Inputs(pd.DataFrame(exog), isinstance(exog, pd.Series))

    def fit(
        self,
        *,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        maxiter: int = 200,
        rng: Seed = 0,
        disp: bool = False,
    ) -> Any:
        """Maximise the likelihood by Newton's method.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "cluster", "bootstrap"}, default "nonrobust"
            "nonrobust" is the inverse observed information; with sampling weights it becomes
            "HC0", the plain sandwich. "HC1" multiplies that by n / (n - k), with k counting every
            parameter, and "cluster" by G / (G - 1).
        cov_kwds : dict, optional
            ``groups`` for "cluster": a column's name, a Series or an array. "bootstrap" takes
            ``groups``, ``n_resamples`` (499), ``n_jobs`` and ``progress``.
        maxiter : int, default 200
        rng : int or numpy.random.Generator, default 0
            Seeds the bootstrap.
        disp : bool, default False
            Print how the solver ended.

        Returns
        -------
        results
            A statsmodels results object.

        Raises
        ------
        NoMaximumError
            If no finite estimate exists.
        """
        cov_type, options = covariance.check_options(cov_type, cov_kwds), dict(cov_kwds or {})
        self._require_data()
        if cov_type == "nonrobust" and self._recipe.options.get("sampling_weights") is not None:
            cov_type = "HC0"
        source = self._source if options.get("groups") is None else self._grouped(options["groups"])
        fit = self._solve(source, self.nobs, whole_number(maxiter, "maxiter"))
        warnings: list[TruncstatsWarning] = list(fit.warnings)
        if not fit.climb.converged:
            cov = covariance.Covariance(np.full((len(fit.theta),) * 2, np.nan), cov_type)
            if not any(isinstance(warning, ConvergenceWarning) for warning in warnings):
                warnings.append(
                    ConvergenceWarning(
                        f"The solver did NOT converge in {count(fit.climb.iterations, 'step')}, so "
                        "the figures are not estimates. Raise maxiter, or simplify the model."
                    )
                )
        elif cov_type == "bootstrap":
            self._in_memory("The bootstrap")
            rows = only_part(source)
            refit = partial(self._refit, fit.null.shape[1], maxiter)
            cov = covariance.bootstrap(refit, rows, options, np.random.default_rng(rng))
        else:
            cov = self._analytic_covariance(fit, cov_type)
        for warning in (warnings := [*warnings, *cov.warnings]):
            warn(warning)
        results = self._results_class(self, fit, cov, cov_type, (*self._warnings, *warnings))
        if disp:
            print(f"Converged: {results.converged}, after {count(fit.climb.iterations, 'step')}")
        return LikelihoodResultsWrapper(results)

    def _grouped(self, groups: Any) -> Source:
        if (rows := self._rows) is None:
            return self._source.grouped(groups)
        if isinstance(groups, np.ndarray | list) and len(groups) == len(rows) != len(self._inputs):
            labels = pd.Series(groups)
        else:
            labels = self._inputs.column(groups, "groups")[self._used]
        if blank := int(labels.isna().sum()):
            raise DataError(f"The group is missing in {count(blank)}. Drop those rows first.")
        return InMemory(replace(rows, groups=pd.factorize(labels)[0]))

    def _refit(self, n_infinite: int, maxiter: int, rows: Rows) -> Array:
        fit = self._solve(InMemory(rows), len(rows), maxiter)
        if not fit.climb.converged or fit.null.shape[1] > n_infinite:
            raise ConvergenceError("This resample has no estimate.")
        return self._reported(fit.theta)[0]

    def _analytic_covariance(self, fit: Fit, cov_type: str) -> covariance.Covariance:
        outward = self._reported(fit.theta)[1][:, None] * fit.basis.matrix
        inverse = np.linalg.inv(fit.climb.information)
        if cov_type == "nonrobust":
            return covariance.Covariance(outward @ square_root(inverse), "observed information")
        bread = outward @ inverse
        scores = partial(sums.scores, basis=fit.basis, u=fit.climb.u)
        n = self._sample_size(fit)
        return covariance.sandwich(cov_type, fit.source, scores, bread, n, len(fit.climb.u))

    def _sample_size(self, fit: Fit) -> float:
        """The number of observations, each frequency weight counting as that many."""
        if fit.nobs == self.nobs:
            return self._tally.frequency
        return sum(fit.source.map(lambda rows: float(rows.frequencies.sum())))

    def _expansion(self, params: Any) -> tuple[float, Array, Array]:
        self._require_data()
        params = np.asarray(params, dtype=float)
        theta, bends = params.copy(), np.zeros(len(params))
        for j, link in self._links().items():
            theta[j] = np.log(params[j]) if link == "exp" else np.arctanh(params[j])
            bends[j] = 1.0 if link == "exp" else -2 * params[j]
        basis = Basis.plain([theta[part] for part in slices_of(map(len, self._names))])
        value, gradient, hessian = sums.expand(self._source, basis, 0 * theta)
        slopes = self._reported(theta)[1]
        hessian = (hessian - np.diag(gradient * bends)) / np.outer(slopes, slopes)
        return value, gradient / slopes, hessian

    def loglike(self, params: Any) -> float:
        """The log-likelihood at parameters given in the order of the results' ``params``."""
        return self._expansion(params)[0]

    def score(self, params: Any) -> Array:
        """The gradient of `loglike`."""
        return self._expansion(params)[1]

    def hessian(self, params: Any) -> Array:
        """The Hessian of `loglike`."""
        return self._expansion(params)[2]

    def _forget_data(self) -> None:
        self._rows = self._source = self._inputs = self._used = None
        self.data._cache.pop("row_labels", None)

    def __getstate__(self) -> dict[str, Any]:
        # Of the user's frame, only the columns that the model reads are stored.
        state = dict(vars(self))
        if self._inputs is not None:
            used: Iterable[str] = (name for d in self._recipe.designs for name in d.variables)
            frame = self._inputs.frame[list(dict.fromkeys(used))]
            state["_inputs"] = replace(self._inputs, frame=frame)
        return state
