"""What a family must supply: its laws, and a chart in which to fit them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from truncstats.data.storage import Storable
from truncstats.data.table import Table
from truncstats.errors import OptionError
from truncstats.families.law import Law
from truncstats.families.truncated import TruncatedDistribution
from truncstats.numerics import newton
from truncstats.numerics.arrays import Array, blocks, normalise, thin, weighted_moments
from truncstats.numerics.mixture import Mixture
from truncstats.numerics.quadrature import Nodes, Proposal
from truncstats.sets.box import Box
from truncstats.sets.coerce import as_set


class Distribution(Law):
    """A member of a family.

    Attributes
    ----------
    theta : numpy.ndarray
        The natural parameters, in the data's units.
    mean, cov : numpy.ndarray
    family : Family
    """

    family: "Family"

    @property
    @abstractmethod
    def theta(self) -> Array: ...

    @property
    @abstractmethod
    def params(self) -> pd.Series:
        """The usual parameters, named as in the result of `truncstats.estimate`."""

    def truncate(self, a_set: Any) -> TruncatedDistribution:
        """This distribution, given that a row falls in a set.

        Parameters
        ----------
        a_set : SurvivalSet or callable

        Returns
        -------
        TruncatedDistribution
        """
        return TruncatedDistribution(self, as_set(a_set, self.dim, self.names))

    def _completions(
        self, lower: Array, upper: Array, size: int, rng: np.random.Generator
    ) -> Nodes:
        """Nodes, of shape (rows, nodes, columns), over boxes with the same sides of zero width.

        The boxes are censored rows. `size` is the number of nodes for each, if they are random.
        """
        raise OptionError(f"{self.family} cannot be fitted to censored rows of {self.dim} columns.")

    @classmethod
    def _rebuild(cls, **arguments: Any) -> Any:
        return arguments.pop("family").distribution(**arguments)

    def _peak(self) -> tuple[float, float]:
        """The highest log density, and the shape of the gamma law of a draw's distance under it."""
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = [f"{name}={value:.6g}" for name, value in self.params.iloc[:9].items()]
        return f"<{self.family.title}: {', '.join(shown)}{', ...' * (len(self.params) > 9)}>"


class Envelope(Proposal, Protocol):
    """A proposal with a density, which covers the data with room to spare."""

    def log_density(self, x: Array) -> Array: ...


class Chart(ABC):
    """A family in coordinates that suit one data set.

    The density is proportional to exp(theta @ statistics(x) + log_carrier(x)). Here theta belongs
    to the whitened data; `law` and `params` map it back to the data's units.
    """

    size: int
    """The number of parameters."""
    degree: int
    """The highest degree among the statistics."""
    closed_form: ClassVar[bool] = True
    """Whether `untruncated` is exact and cheap."""
    no_maximum_hint: ClassVar[str]

    @abstractmethod
    def statistics(self, x: Array) -> Array: ...

    @abstractmethod
    def log_carrier(self, x: Array) -> Array:
        """The part of the log density that is free of theta; -inf off the support."""

    @abstractmethod
    def start(self) -> Array:
        """The fit that ignores truncation if `closed_form`, or else a first guess."""

    @abstractmethod
    def in_domain(self, theta: Array) -> bool:
        """Whether the density has a finite integral."""

    @abstractmethod
    def project(self, theta: Array) -> Array:
        """The nearest point of a closed convex set just inside the domain."""

    @abstractmethod
    def law(self, theta: Array) -> Distribution: ...

    @abstractmethod
    def params(self, theta: Array) -> Array:
        """The reported parameters. Must accept complex theta, for `jacobian`."""

    @abstractmethod
    def untruncated(self, theta: Array) -> tuple[float, Array, Array]:
        """The log normaliser, and the mean and covariance of the statistics."""

    def fit(self, x: Array, weights: Array) -> Array:
        """The untruncated fit to weighted rows, moved inside the domain if it is not there."""
        weights, rng = weights / weights.sum(), np.random.default_rng(0)
        target, typical = self.total(x, weights), x[thin(weights, min(len(x), 20_000))]
        nodes = self.envelope(typical).nodes(2**15, rng)
        log_weights = nodes.log_weights + self.log_carrier(nodes.points)
        statistics = self.statistics(nodes.points)

        def objective(theta: Array) -> tuple[float, Array, Array]:
            shares, log_total = normalise(log_weights + statistics @ theta)
            mean, cov = weighted_moments(statistics, shares)
            return log_total - theta @ target, mean - target, cov

        theta = newton.minimise(objective, self.start(), tolerance=1e-9).point
        return theta if self.in_domain(theta) else self.project(theta)

    def envelope(self, x: Array) -> Envelope:
        return Mixture.covering(x)

    def support_edges(self) -> Array:
        """In one dimension, the ends of the support."""
        return np.empty(0)

    def energy(self, theta: Array, x: Array) -> Array:
        """statistics(x) @ theta."""
        parts = [self.statistics(x[rows]) @ theta for rows in blocks(len(x), self.size)]
        return np.concatenate([np.empty(0), *parts])

    def total(self, x: Array, weights: Array) -> Array:
        """weights @ statistics(x)."""
        parts = (weights[rows] @ self.statistics(x[rows]) for rows in blocks(len(x), self.size))
        return sum(parts, np.zeros(self.size))

    def jacobian(self, theta: Array) -> Array:
        """The derivative of `params`, by complex steps, which lose no digits."""
        steps = 1e-30j * np.eye(self.size)
        return np.array([self.params(theta + step).imag * 1e30 for step in steps]).T


class Family(Storable, ABC):
    """A set of distributions with density proportional to ``h(x) * exp(theta @ t(x))``."""

    title: str
    _has_peak: ClassVar[bool] = False
    """Whether its members have `_peak`."""
    _by_keyword: ClassVar[dict[str, type["Family"]]] = {}

    def __init_subclass__(cls, keyword: str | None = None, kind: str | None = None) -> None:
        super().__init_subclass__(kind)
        if keyword:
            cls._by_keyword[keyword] = cls

    @abstractmethod
    def from_natural(self, theta: Any, *, names: Sequence[str] | None = None) -> Distribution:
        """The distribution with the given natural parameters."""

    @abstractmethod
    def _size(self, dim: int) -> int:
        """The number of parameters for data with `dim` columns."""

    @abstractmethod
    def _chart(self, table: Table) -> Chart:
        """Check that the family can describe the table, and choose coordinates for it."""

    def _arguments(self) -> dict[str, Any]:
        return {}

    def _fit(self, table: Table, weights: Array) -> Distribution:
        """The untruncated fit to weighted rows."""
        chart = self._chart(table)
        return chart.law(chart.fit(table.values, weights))

    def _symmetrised(self, x: Array) -> Array:
        """Coordinates in which the members differ mainly by a shift."""
        return x

    def _support(self, dim: int) -> Box:
        return Box(np.full(dim, -np.inf))

    def _same(self, other: "Family") -> bool:
        """Whether the two families have the same members."""
        return type(self) is type(other) and self.to_json() == other.to_json()

    def _dim_for(self, size: int) -> int:
        dim = 1
        while self._size(dim) < size:
            dim += 1
        if self._size(dim) != size:
            raise OptionError(f"{self} has no member with {size} natural parameters.")
        return dim

    def __repr__(self) -> str:
        return self.title


def as_family(family: Any) -> Family:
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family in Family._by_keyword:
        return Family._by_keyword[family]()
    raise OptionError(
        f"family must be {', '.join(map(repr, Family._by_keyword))} or an object such as "
        f"ts.families.Polynomial(degree=4), not {family!r}."
    )
