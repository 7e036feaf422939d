"""Learned limits against known ones, and the level and power of the specification tests."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import truncstats as ts
from benchmarks.harness import Table, percent, ratio, repeat, run_studies

Rng = np.random.Generator
FORMULA = "y ~ a + b + d"
GAPS = ts.sets.Intervals([(None, -0.2), (0.5, 1.8), (2.1, None)])


def population(n: int, rng: Rng, errors: Any = None) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.DataFrame({"a": rng.normal(size=n), "b": rng.exponential(size=n) - 1})
    frame["d"], truth = rng.integers(2, size=n), np.append(0.7, rng.uniform(-1, 1, 3))
    noise = rng.normal(size=n) if errors is None else errors(frame, rng)
    slopes = rng.uniform(-0.7, 0.7, 3)
    return frame.assign(y=truth[0] + frame @ truth[1:] + noise, tilt=frame @ slopes), truth


RULES: dict[str, Callable[[pd.DataFrame], dict[str, Any]]] = {
    "Constant, below": lambda f: {"left": f["y"].quantile(0.45)},
    "Constant, both sides": lambda f: {
        "left": f["y"].quantile(0.2),
        "right": f["y"].quantile(0.85),
    },
    "Constant, keeps 15%": lambda f: {"left": f["y"].quantile(0.85)},
    "Linear, below": lambda f: {"left": f["tilt"] + 0.3},
    "Linear in one regressor, above": lambda f: {"right": 1.2 + 0.6 * f["b"]},
    "Linear, both sides": lambda f: {"left": f["tilt"] - 0.5, "right": 2.5 - 0.4 * f["a"]},
    "Two gaps": lambda f: {"survival": GAPS},
    "Constant and two gaps": lambda f: {"survival": GAPS, "right": 3},
}


def learned_limits(args: argparse.Namespace) -> None:
    n = 300 if args.smoke else 2000

    def run(name: str, rng: Rng) -> dict[str, Any]:
        frame, truth = population(10 * n, rng)
        rule = RULES[name](frame)
        kept = frame["y"].between(rule.get("left", -np.inf), rule.get("right", np.inf), "neither")
        frame = frame[kept & (GAPS.contains(frame["y"]) | ("survival" not in rule))][:n]
        model = partial(ts.TruncatedRegression.from_formula, FORMULA, frame)
        fits = {
            "ols": smf.ols(FORMULA, frame),
            "known": model(**rule),
            "learned": model(survival="learn"),
        }
        fits = {key: value.fit() for key, value in fits.items()}
        found = {key: np.linalg.norm(fit.params[:4] - truth) for key, fit in fits.items()}
        covered = np.abs(fits["learned"].params[:4] - truth) < 1.96 * fits["learned"].bse[:4]
        return found | {
            "covered": covered.mean(),
            "misfit": fits["learned"].goodness_of_fit.pvalue < 0.05,
        }

    table = Table(
        *(f"Coefficient error, n = {n:,}", "Runs", "Least squares", "Known", "Learned"),
        *("Learned / known", "Coverage %", "Fit rejected at 5%"),
    )
    for name in list(RULES)[: 1 if args.smoke else None]:
        found = repeat(partial(run, name), name, args)
        errors = (f"{found[key].mean():.3f}" for key in ("ols", "known", "learned"))
        table.row(
            name,
            len(found),
            *errors,
            ratio(found["learned"], found["known"]),
            percent(found["covered"]),
            f"{100 * found['misfit'].mean():.0f}",
        )

    def untruncated(errors: Any, rng: Rng) -> dict[str, Any]:
        fit = ts.TruncatedRegression.from_formula(
            FORMULA, population(n, rng, errors)[0], survival="learn"
        ).fit()
        return {"uncut": "no truncation" in str(fit.survival_set), "warned": bool(fit.warnings)}

    table = Table("Untruncated errors", "Runs", "No rule %", "Warned %")
    for name, errors in list(ERRORS.items())[: 1 if args.smoke else None]:
        found = repeat(partial(untruncated, errors), name, args, args.runs * (1 if errors else 2))
        table.row(name, len(found), percent(found["uncut"]), percent(found["warned"]))


ERRORS = {
    "Normal": None,
    "Gamma, shape 6": lambda f, rng: (rng.gamma(6, size=len(f)) - 6) / np.sqrt(6),
    "t, 5 df": lambda f, rng: rng.standard_t(5, len(f)),
    "Unequal scales": lambda f, rng: rng.normal(0, np.exp(0.25 * f["a"])),
}


def tests(args: argparse.Namespace) -> None:
    n = 300

    def run(kind: str, errors: Any, rng: Rng) -> dict[str, Any]:
        frame = population(3 * n, rng, errors)[0]
        try:
            if kind == "Truncated":
                fit = ts.TruncatedRegression.from_formula(
                    FORMULA, frame.query("y > 0")[:n], left=0
                ).fit()
            elif kind == "Tobit":
                fit = ts.Tobit.from_formula(FORMULA, frame[:n], left=0).fit()
            else:
                frame = frame[:n].assign(low=np.floor(frame["y"]), high=np.floor(frame["y"]) + 1)
                fit = ts.IntervalRegression.from_formula(
                    FORMULA[1:], frame, lower="low", upper="high"
                ).fit()
            found = {
                "Normality": fit.test_normality(),
                "Heteroscedasticity": fit.test_heteroscedasticity(),
            }
            if kind == "Tobit":
                found["Cragg"] = fit.test_cragg()
            if kind != "Interval" and not errors:
                found["Normality, bootstrap"] = fit.test_normality(bootstrap=19, rng=rng)
                found["Heteroscedasticity, bootstrap"] = fit.test_heteroscedasticity(
                    bootstrap=19, rng=rng
                )
        except ts.NoMaximumError:
            return {}
        return {name: float(test.pvalue <= 0.05) for name, test in found.items()}

    columns = [
        "Normality",
        "Normality, bootstrap",
        "Heteroscedasticity",
        "Heteroscedasticity, bootstrap",
        "Cragg",
    ]
    table = Table(f"Rejected at 5%, n = {n}", "Errors", "Runs", *columns)
    # Interval fits have no bootstrap, so their runs are cheap.
    null_runs = {"Tobit": 4, "Truncated": 4, "Interval": 25}
    for kind in [k for k in null_runs if re.search(args.only, k)][: 1 if args.smoke else None]:
        for name in ["Normal", "Gamma, shape 6", "Unequal scales"][: 1 if args.smoke else None]:
            many = name == "Normal" and not args.smoke
            runs = args.runs * null_runs[kind] if many else max(args.runs // 2, 2)
            found = repeat(partial(run, kind, ERRORS[name]), kind + name, args, runs).dropna()
            table.row(
                kind, name, len(found), *(percent(found[c]) if c in found else "" for c in columns)
            )


def limit_test(args: argparse.Namespace) -> None:
    def run(removed: float, rng: Rng) -> dict[str, Any]:
        frame = population(1000, rng)[0].eval("depth = y - tilt")
        frame = frame[frame["depth"] >= frame["depth"].quantile(removed)][:300]
        test = ts.detect_truncation(smf.ols(FORMULA, frame).fit(), n_resamples=39, n_jobs=1)
        return {"rejected": test.pvalue <= 0.05, "verdict": test.verdict == "truncated"}

    table = Table("Test for a linear limit, n = 300", "Runs", "Rejected %", 'Verdict "truncated" %')
    for removed in (0.0, 0.1, 0.25)[: 1 if args.smoke else None]:
        runs = 1 if args.smoke else args.runs // 3 if removed else 3 * args.runs
        found = repeat(partial(run, removed), f"limit {removed}", args, runs)
        table.row(
            f"{removed:.0%} removed",
            len(found),
            percent(found["rejected"]),
            percent(found["verdict"]),
        )


def main() -> None:
    run_studies(__doc__, 100, learned_limits, tests, limit_test)


if __name__ == "__main__":
    main()
