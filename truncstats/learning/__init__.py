"""Learners that find a set from the rows inside it and a reference."""

from truncstats.learning.base import Learner
from truncstats.learning.constrained import ConstrainedRegression
from truncstats.learning.sharpened import Sharpened

__all__ = ["ConstrainedRegression", "Learner", "Sharpened"]
