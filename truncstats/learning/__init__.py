"""Learners that find a set from the rows inside it and a reference."""

from truncstats.learning.base import Learner
from truncstats.learning.constrained import ConstrainedRegression
from truncstats.learning.l1_regression import L1Regression
from truncstats.learning.pessimistic import PessimisticERM
from truncstats.learning.sharpened import Sharpened

__all__ = ["ConstrainedRegression", "L1Regression", "Learner", "PessimisticERM", "Sharpened"]
