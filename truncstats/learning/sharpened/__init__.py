"""The default learner: the set that, with the family, gives the data the highest likelihood.

`search` adds and revises cuts. `starts` proposes them, `soft` improves one by gradient steps,
`stage` scores it, and `rules` turns the result into sets that people can read.
"""

from dataclasses import dataclass

import numpy as np

from truncstats.data.checks import whole_number
from truncstats.learning.base import Learned, Learner, Task
from truncstats.learning.sharpened.arena import Arena
from truncstats.learning.sharpened.rules import to_rules
from truncstats.learning.sharpened.search import Search


@dataclass(frozen=True, kw_only=True)
class Sharpened(Learner):
    """Learn a set as an intersection of cuts, by penalised likelihood. This is the default.

    A cut is a limit on one column, a halfspace, a union of halfspaces, or a polynomial threshold.
    The search draws no random numbers, so the same rows always give the same rule.

    Parameters
    ----------
    max_degree : int, default 4
        The highest degree of a polynomial cut. With 1, every boundary is flat.
    max_cuts : int, default 12
    """

    max_degree: int = 4
    max_cuts: int = 12

    def __post_init__(self) -> None:
        whole_number(self.max_degree, "max_degree")
        whole_number(self.max_cuts, "max_cuts")

    def _learn(self, task: Task, rng: np.random.Generator) -> Learned:
        stage = Search(Arena(task), int(self.max_degree), int(self.max_cuts)).run()
        return to_rules(stage, task)
