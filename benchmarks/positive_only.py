"""Learning a set from positives and a mismatched reference, beside pulearn and a one-class SVM."""

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.svm import OneClassSVM

import truncstats as ts
from benchmarks.harness import Table, repeat, run_studies
from truncstats.numerics.arrays import Array

Rng = np.random.Generator
Classifier = Callable[[Array], Array]


def ours(learner: ts.learning.Learner | None, positives: Array, reference: Array) -> Classifier:
    return ts.learn_set(positives, reference, learner=learner).contains


def elkan_noto(positives: Array, reference: Array) -> Classifier:
    from pulearn import ElkanotoPuClassifier

    labels = np.repeat([1, -1], [len(positives), len(reference)])
    trees = HistGradientBoostingClassifier(random_state=0)
    model = ElkanotoPuClassifier(trees, hold_out_ratio=0.2, random_state=0)
    model.fit(np.vstack([positives, reference]), labels)
    return lambda x: model.predict(x) == 1


def one_class_svm(positives: Array, reference: Array) -> Classifier:
    center, scale = positives.mean(axis=0), positives.std(axis=0) + 1e-9
    model = OneClassSVM(nu=0.02).fit((positives - center) / scale)
    return lambda x: model.predict((x - center) / scale) == 1


def methods(args: argparse.Namespace) -> dict[str, Callable[[Array, Array], Classifier]]:
    found = {"Default": partial(ours, None)}
    if not args.only:
        found["Algorithm 2"] = partial(ours, ts.learning.ConstrainedRegression())
        found["Algorithm 1, halfspaces"] = partial(ours, ts.learning.PessimisticERM())
        found["Algorithm 5"] = partial(ours, ts.learning.L1Regression())
        found["One-class SVM"] = one_class_svm
        if importlib.util.find_spec("pulearn"):
            found["pulearn"] = elkan_noto
    return found


def errors(
    args: argparse.Namespace, positives: Array, reference: Array, x: Array, truth: Array
) -> dict:
    found = {}
    for name, method in methods(args).items():
        try:
            found[name] = np.mean(method(positives, reference)(x) != truth)
        except ts.TruncstatsError:
            found[name] = np.nan
    return found


def normal(dim: int, shift: object = 0.0, width: float = 1.0) -> Callable[[int, Rng], Array]:
    return lambda n, rng: np.asarray(shift) + width * rng.standard_normal((n, dim))


def square(half: float) -> Callable[[int, Rng], Array]:
    return lambda n, rng: rng.uniform(-half, half, (n, 2))


DISC, HALF = ts.sets.Ellipsoid([0.5, 0]), ts.sets.Halfspace([1, 0.5], 0.3)
SCENARIOS = {
    "Disc, true reference": (normal(2), DISC, normal(2)),
    "Half-plane, true reference": (normal(2), HALF, normal(2)),
    "Disc, shifted reference": (normal(2), DISC, normal(2, 0.2, 1.15)),
    "Half-plane, shifted reference": (normal(2), HALF, normal(2, [-1, 0.7], 1.5)),
    "Half-plane, uniform": (square(1), HALF, square(2)),
    "Halfspace, d = 5, shifted": (normal(5), ts.sets.Halfspace(np.ones(5)), normal(5, 0.4, 1.3)),
}


def simulated(args: argparse.Namespace) -> None:
    n, n_test = (300, 1000) if args.smoke else (5000, 200_000)

    def run(name: str, rng: Rng) -> dict:
        law, a_set, reference = SCENARIOS[name]
        draws, x = law(6 * n, rng), law(n_test, rng)
        positives = draws[a_set.contains(draws)][:n]
        return errors(args, positives, reference(n, rng), x, a_set.contains(x))

    table = Table(f"Worst error of {args.runs} runs", *methods(args), "Default's mean")
    for name in list(SCENARIOS)[: 1 if args.smoke else None]:
        found = repeat(partial(run, name), name, args)
        table.row(name, *(f"{error:.4f}" for error in [*found.max(), found["Default"].mean()]))


def real_tables() -> dict[str, tuple[Array, Array]]:
    cancer, diabetes, digits = (
        load(as_frame=True).frame
        for load in (datasets.load_breast_cancer, datasets.load_diabetes, datasets.load_digits)
    )
    shape = ["worst radius", "worst texture", "worst concave points"]
    pixels = digits.drop(columns="target").to_numpy()
    pixels = pixels - pixels.mean(axis=0)
    components = pixels @ np.linalg.svd(pixels, full_matrices=False)[2][:8].T
    risks = diabetes[["bmi", "bp", "s5", "age"]]
    return {
        "Breast cancer: benign, 3 columns": (cancer[shape].to_numpy(), cancer["target"] == 1),
        "Digits: zeros, 8 components": (components, digits["target"] == 0),
        "Digits: even, 8 components": (components, digits["target"] % 2 == 0),
        "Diabetes: a rule on 2 of 4 columns": (risks.to_numpy(), risks.eval("bmi + bp > 0")),
    }


def real(args: argparse.Namespace) -> None:
    def run(x: Array, label: Array, rng: Rng) -> dict:
        test, labelled, pool = np.split(rng.permutation(len(x)), [len(x) // 5, len(x) * 3 // 5])
        # The unlabeled rows are shifted: the higher the second column, the likelier a row is kept.
        chance = 0.3 + 0.7 * np.argsort(np.argsort(x[pool, 1])) / len(pool)
        reference = x[pool[rng.random(len(pool)) < chance]]
        return errors(args, x[labelled[label[labelled]]], reference, x[test], label[test])

    table = Table(f"Mean error of {5 * args.runs} splits", *methods(args))
    for name, (x, label) in list(real_tables().items())[: 1 if args.smoke else None]:
        found = repeat(
            partial(run, x, label.to_numpy()), name, args, 2 if args.smoke else 5 * args.runs
        )
        table.row(name, *("too few rows" if np.isnan(e) else f"{e:.3f}" for e in found.mean()))


def main() -> None:
    run_studies(__doc__, 3, simulated, real)


if __name__ == "__main__":
    main()
