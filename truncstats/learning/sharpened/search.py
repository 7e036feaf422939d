"""The search over cuts: add the best, simplify it, revisit the others."""

from collections.abc import Iterable, Iterator

import numpy as np

from truncstats.learning.sharpened.arena import Arena, Cut, Face, Shape
from truncstats.learning.sharpened.soft import improve, steepened
from truncstats.learning.sharpened.stage import Stage
from truncstats.learning.sharpened.starts import Scout, split

_MAX_FACES = 4
_MAX_TERMS = {2: 240}
_MAX_TERMS_ABOVE_QUADRICS = 70
# A column is tried without when it moves a face by less than these shares of the face's spread.
_NEGLIGIBLE = (0.25, 0.05)


class Search:
    def __init__(self, arena: Arena, max_degree: int, max_cuts: int) -> None:
        self.arena, self.max_cuts = arena, max_cuts
        # The paths share their beginnings, so what was found from each stage is remembered.
        self._explored: dict[Stage, tuple[Scout, list[Stage]]] = {}
        self._settled: dict[Stage, Stage] = {}
        shapes = [Shape(arena.all_columns, degree) for degree in range(2, max_degree + 1)]
        # On a line, limits and gaps can already make any set.
        self.curved = [
            shape
            for shape in shapes
            if arena.dim > 1
            and shape.n_coefficients
            < min(_MAX_TERMS.get(shape.degree, _MAX_TERMS_ABOVE_QUADRICS), arena.n / 15)
        ]

    def run(self, start: Stage) -> Stage:
        """Greedy paths under falling caps on the degree, as one high cut can beat any single low
        cut where several low cuts would beat it."""
        self.arena.allow_for_noise(start.weights)
        top = self.curved[-1].degree if self.curved else 1
        best = latest = self._grow(start, top, -np.inf)
        while (degree := max((f.shape.degree for cut in latest.cuts for f in cut), default=1)) > 1:
            latest = self._grow(start, min(degree - 1, 2), best.score)
            if latest.score > best.score:
                best = self._grow(latest, top, -np.inf)
        return best

    def _grow(self, stage: Stage, max_degree: int, to_beat: float) -> Stage:
        while len(stage.cuts) < self.max_cuts:
            if (grown := self._next(stage, max_degree)) is stage:
                break
            gain, stage = grown.score - stage.score, grown
            if stage.score + 3 * gain < to_beat:
                break
        return stage

    def _next(self, stage: Stage, max_degree: int) -> Stage:
        """The stage after the best new cut of at most this degree; `stage` itself if none pays."""
        scout, bests = self._explored.setdefault(stage, (Scout(stage), []))
        if not bests:
            bests.append(self._best_flat(scout))
        for shape in self.curved[len(bests) - 1 : max_degree - 1]:
            bests.append(self._best_curved(scout, shape, bests[-1]))
        best = bests[max_degree - 1]
        if best is not stage and best not in self._settled:
            self._settled[best] = self._revisit(
                best if best is bests[0] else self._simplify(stage, best)
            )
        return self._settled.get(best, stage)

    def _best_flat(self, scout: Scout) -> Stage:
        stage = scout.stage
        best = _best([stage, *map(stage.adding, scout.column_rules())])
        if self.arena.dim == 1:
            return best
        columns_best = best
        for cut in scout.flat():
            best = self._try(scout, cut, best)
        return best if best is columns_best else self._simplify(stage, self._bend(stage, best))

    def _best_curved(self, scout: Scout, shape: Shape, best: Stage) -> Stage:
        starts = list(scout.balls(shape)) if shape.degree == 2 else [scout.density_ratio(shape)]
        if best is not scout.stage and (len(best.cuts[-1]) == 1 or shape.degree == 2):
            starts.append(self._raised(best.cuts[-1], shape))
        for cut in starts:
            best = self._try(scout, cut, best)
        return best

    def _raised(self, cut: Cut, shape: Shape) -> Cut:
        """A polynomial that is low where the cut is."""
        values = self.arena.on_rows(cut)
        return (self.arena.face(shape, values.max(axis=0) / values.std()),)

    def _try(self, scout: Scout, cut: Cut, best: Stage) -> Stage:
        """`best`, or the stage that the polished cut gives if that is better."""
        stage, price = scout.stage, self.arena.price(cut)
        if scout.promise(cut) < 2 + 0.1 * price:
            return best
        must_gain = 0.7 * (best.score - stage.score + price) - price
        return _best([best, stage.adding(improve(stage, steepened(stage, cut), must_gain))])

    def _bend(self, stage: Stage, best: Stage) -> Stage:
        """Give the newest union more faces while that pays."""
        while 1 < len(cut := best.cuts[-1]) < _MAX_FACES and self.arena.dim > 2:
            deciding = np.unique(self.arena.on_rows(cut)[:, stage.kept].argmax(axis=0))
            starts = (steepened(stage, split(stage, cut, k)) for k in deciding)
            must_gain = 0.8 * (best.score - stage.score)
            bent = _best([best, *(stage.adding(improve(stage, s, must_gain)) for s in starts)])
            if bent is best:
                break
            best = bent
        return best

    def _simplify(self, stage: Stage, best: Stage) -> Stage:
        """Take columns that hardly matter out of the newest cut."""
        for negligible in _NEGLIGIBLE:
            for cut in self._narrower(best.cuts[-1], negligible):
                if any(face.shape.n_coefficients > 1 for face in cut):
                    cut = improve(stage, steepened(stage, cut))
                best = _best([best, stage.adding(cut)])
        return best

    def _narrower(self, cut: Cut, negligible: float) -> Iterator[Cut]:
        faces = tuple(self._narrow_face(face, negligible) for face in cut)
        if any(new is not old for new, old in zip(faces, cut, strict=True)):
            yield faces

    def _narrow_face(self, face: Face, negligible: float) -> Face:
        features = self.arena.features(face.shape)
        coefficients = features.basis.expand(face.coefficients)[0]
        influence = np.sqrt(coefficients**2 @ (np.array(features.basis.terms) > 0))
        columns = np.array(face.shape.columns)[influence >= negligible * influence.max()]
        if len(columns) == len(face.shape.columns):
            return face
        shape = Shape(tuple(columns.tolist()), face.shape.degree)
        return self.arena.face(shape, self.arena.on_rows((face,))[0])

    def _revisit(self, stage: Stage) -> Stage:
        """Drop or refit each older cut, now that the newest takes some of its work."""
        for cut in stage.cuts[:-1]:
            index = next(k for k, other in enumerate(stage.cuts) if other is cut)
            rest = stage.without(index)
            stage = _best([stage, rest])
            if stage is not rest and any(face.shape.n_coefficients > 1 for face in cut):
                refitted = rest.adding(improve(rest, steepened(rest, cut)))
                if refitted.score > stage.score:
                    stage = self._simplify(rest, refitted)
        return stage


def _best(stages: Iterable[Stage]) -> Stage:
    """The highest score; the earliest wins a tie."""
    return max(stages, key=lambda stage: stage.score)
