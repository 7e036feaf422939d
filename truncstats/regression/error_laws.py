"""Symmetric laws for the standardised error, accurate in the far tails."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from truncstats.data.checks import one_of
from truncstats.errors import OptionError
from truncstats.numerics import normal
from truncstats.numerics.arrays import Array


class ErrorLaw(ABC):
    title: str
    free_shape = False
    """Whether a shape parameter is still to be estimated."""

    @abstractmethod
    def log_density(self, z: Array) -> Array: ...

    @abstractmethod
    def score(self, z: Array) -> tuple[Array, Array | float]:
        """Minus the first and second derivatives of the log density."""

    @abstractmethod
    def tail(self, z: Array) -> tuple[Array, Array]:
        """The log of the upper tail's mass, and the hazard."""

    @abstractmethod
    def inverse_tail(self, log_mass: Array) -> Array: ...

    @abstractmethod
    def tail_moment(self, z: Array) -> Array:
        """The integral of t f(t) over the upper tail, divided by f(z)."""

    def at(self, log_shape: float) -> "ErrorLaw":
        raise NotImplementedError

    @property
    def has_mean(self) -> bool:
        return True


class Normal(ErrorLaw):
    title = "normal"

    def log_density(self, z: Array) -> Array:
        return normal.log_density(z)

    def score(self, z: Array) -> tuple[Array, float]:
        return z, 1.0

    def tail(self, z: Array) -> tuple[Array, Array]:
        # The hazard underflows a little further left, where the tail is 1 anyway.
        z = np.maximum(z, -35.0)
        hazard = normal.hazard(z)
        return normal.log_density(z) - np.log(hazard), hazard

    def inverse_tail(self, log_mass: Array) -> Array:
        return -special.ndtri_exp(log_mass)

    def tail_moment(self, z: Array) -> Array:
        return np.ones_like(z)


class Logistic(ErrorLaw):
    title = "logistic"

    def log_density(self, z: Array) -> Array:
        return -np.abs(z) - 2 * np.log1p(np.exp(-np.abs(z)))

    def score(self, z: Array) -> tuple[Array, Array]:
        return np.tanh(z / 2), 2 * special.expit(z) * special.expit(-z)

    def tail(self, z: Array) -> tuple[Array, Array]:
        return special.log_expit(-z), special.expit(z)

    def inverse_tail(self, log_mass: Array) -> Array:
        return np.log(-np.expm1(log_mass)) - log_mass

    def tail_moment(self, z: Array) -> Array:
        odds = np.exp(-np.minimum(np.abs(z), 700))
        return (1 + odds) * (np.abs(z) + (1 + odds) * np.log1p(odds) / odds)


@dataclass(frozen=True)
class Student(ErrorLaw):
    df: float
    free_shape: bool = False

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Student t" if self.free_shape else f"Student t, {self.df:g} df"

    @property
    def has_mean(self) -> bool:
        return self.df > 1

    def at(self, log_shape: float) -> "Student":
        return Student(float(np.exp(log_shape)))

    def log_density(self, z: Array) -> Array:
        constant = np.log(special.poch(self.df / 2, 0.5)) - np.log(self.df * np.pi) / 2
        return constant - (self.df + 1) / 2 * np.log1p(z * z / self.df)

    def score(self, z: Array) -> tuple[Array, Array]:
        ratio = (self.df + 1) / (self.df + z * z)
        return ratio * z, ratio * (self.df - z * z) / (self.df + z * z)

    def tail(self, z: Array) -> tuple[Array, Array]:
        mass, log_density = special.stdtr(self.df, -z), self.log_density(z)
        log_mass = np.log(np.maximum(mass, 1e-290))
        if (far := mass < 1e-290).any():
            log_mass[far] = log_density[far] + np.log(self._far_mills_ratio(z[far]))
        return log_mass, np.exp(log_density - log_mass)

    def _far_mills_ratio(self, z: Array) -> Array:
        # An asymptotic series in 1 / z^2, which is tiny wherever the mass underflows.
        term = total = np.ones_like(z)
        for k in range(8):
            term = -term * (k + 0.5) / (self.df / 2 + 1 + k) * self.df / (z * z)
            total = total + term
        return (self.df + z * z) / (self.df * z) * total

    def inverse_tail(self, log_mass: Array) -> Array:
        return -special.stdtrit(self.df, np.exp(log_mass))

    def tail_moment(self, z: Array) -> Array:
        # At 1 df the integral diverges, but differences of it have this limit.
        if self.df == 1:
            return -(1 + z * z) * np.log1p(z * z) / 2
        return (self.df + z * z) / (self.df - 1)


_PLAIN_LAWS = {"normal": Normal(), "logistic": Logistic()}


def as_law(dist: Any, df: Any) -> ErrorLaw:
    if one_of(dist, "dist", (*_PLAIN_LAWS, "t")) != "t":
        if df is not None:
            raise OptionError('df applies only with dist="t".')
        return _PLAIN_LAWS[dist]
    if df is None:
        return Student(8.0, free_shape=True)
    if not isinstance(df, Real) or not 0 < float(df) < np.inf:
        raise OptionError(f"df must be a positive number, or None to estimate it, not {df!r}.")
    return Student(float(df))
