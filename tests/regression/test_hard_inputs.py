"""Faults that break other tools. The numbers in the JSON files come from a 70-digit solver."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import truncstats as ts

FOLDER = Path(__file__).parent / "hard_inputs"
WORDS = {
    "tobit_all_censored": "All 24 observations are censored",
    "tobit_collinear": "Intercept, age, school and exper are perfectly collinear",
    "tobit_dummy_all_censored": r"C\(site\)\[T.d\] are censored, so that coefficient is not finite",
    "tobit_float32_limit": "within rounding error of the limit 0.1",
    "tobit_missing_limit": "lod is missing in 3 rows. Drop .* no limit",
    "trunc_no_mle_exponential": "No finite maximum .* exponential or heavier",
    "trunc_pile_at_limit": "Dropped 22 rows.* 22 equal a limit.* censored instead of truncated",
}


def fit_case(case, weights="freq_weights"):
    frame = pd.read_csv(FOLDER / f"{case['name']}.csv").astype(case.get("dtypes", {}))
    options = {"left": case["left"], "right": case["right"], weights: case.get("weights")}
    if case["model"] == "interval":
        options = {"lower": case["left"], "upper": case["right"]}
    options |= {key: case[key] for key in case.keys() & {"truncate_left"}}
    model = {
        "tobit": ts.Tobit,
        "truncated": ts.TruncatedRegression,
        "interval": ts.IntervalRegression,
    }
    return model[case["model"]].from_formula(case["formula"], frame, **options).fit()


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_file(path):
    case = json.loads(path.read_text())
    expected = case.get("reference", case["expect"])
    if case["expect"].get("outcome") == "error":
        with pytest.raises(ts.TruncstatsError, match=WORDS[path.stem]):
            fit_case(case)
        return
    if case["expect"].get("outcome") == "warning":
        with pytest.warns(ts.DataWarning, match=WORDS[path.stem]):
            fit = fit_case(case)
        assert "WARNING" in str(fit.summary())
    else:
        fit = fit_case(case)
    params = expected["params"] | {"sigma": expected["sigma"]}
    assert fit.params[list(params)].to_dict() == pytest.approx(params, rel=expected["rtol"], abs=0)
    assert fit.bse[list(params)].to_dict() == pytest.approx(
        expected["se"], rel=expected["se_rtol"], abs=0
    )
    assert (fit.llf, fit.nobs) == pytest.approx((expected["loglik"], expected["nobs"]), rel=1e-8)
    if sandwich := expected.get("se_sandwich"):
        assert fit_case(case, "sampling_weights").bse.to_dict() == pytest.approx(sandwich, rel=1e-4)


def tobit(formula, frame, **options):
    return ts.Tobit.from_formula(formula, frame, **{"left": 0} | options).fit()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8", "int64", "float32"])
def test_powers_of_integers_do_not_wrap(frame, dtype):
    frame["age"] = (60 + 15 * frame["x"]).round()
    formula = "y ~ I(age**11) + I(30 - age) + C(d)"
    narrow = tobit(formula, frame.astype({"age": dtype, "d": "int8"}))
    np.testing.assert_allclose(narrow.params, tobit(formula, frame).params)
    assert "C(d)[T.1]" in narrow.params


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-12), (-1e15, 1e12)])
def test_the_outcomes_units_do_not_matter(frame, shift, scale):
    moved = tobit("y ~ x", frame.assign(y=shift + scale * frame["y"]), left=shift)
    plain = tobit("y ~ x", frame)
    np.testing.assert_allclose((moved.params - [shift, 0, 0]) / scale, plain.params, rtol=1e-5)


def test_a_censored_base_level_leaves_the_other_contrasts_finite(frame):
    frame.loc[frame["g"] == "a", "y"] = 0
    with pytest.warns(ts.DataWarning, match="Intercept, g.T.b. and g.T.c."):
        fit = tobit("y ~ x + g", frame)
    rest = tobit("y ~ x + g", frame[frame["g"] != "a"])
    assert list(fit.params[:3]) == [-np.inf, np.inf, np.inf]
    assert fit.params["x"] == pytest.approx(rest.params["x"])
    assert fit.t_test("g[T.c] = g[T.b]").tvalue.item() == pytest.approx(rest.tvalues["g[T.c]"])
    assert fit.predict().isna().equals(frame["g"] == "a")
    with pytest.raises(ts.OptionError, match="no finite estimate"):
        fit.t_test("g[T.b] = 0")


@pytest.mark.parametrize("dist", ["normal", "logistic", "t"])
def test_errors_far_smaller_than_the_bias_of_least_squares(frame, dist):
    noise = 1e-5 * np.random.default_rng(1).standard_t(6, 400)
    fit = tobit("y ~ x", frame.assign(y=(frame["x"] + noise).clip(lower=0)), dist=dist)
    assert fit.params["x"] == pytest.approx(1, abs=5e-6)
    assert 5e-6 < fit.sigma < 2e-5


def test_a_group_censored_on_both_sides_is_not_separated(frame):
    frame["y"] = frame["y"].mask(frame["d"] == 1, 2.0 * (frame["y"] > 1))
    assert np.isfinite(tobit("y ~ d", frame, right=2).bse).all()


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"y": lambda f: f["x"].clip(lower=0)}, {}, "fit the outcome exactly"),
        ({"y": lambda f: 1 + f["x"] * 0.1}, {}, "fit the outcome exactly"),
        ({"y": lambda f: 1.0 * (f["x"] > 0)}, {"right": 1}, "All the observations are censored"),
        ({"y": lambda f: 1.0 * (f["y"] > 0)}, {"right": 1}, "probit"),
        ({"y": lambda f: f["x"] + np.linspace(9, 10, 400)}, {"dist": "t"}, "df runs to infinity"),
        (
            {"odd": lambda f: f.eval("y == 0 and x > 0")},
            {"scale_formula": "~ odd"},
            "log_sigma.odd",
        ),
    ],
)
def test_no_maximum_is_named(frame, change, options, words):
    with pytest.raises(ts.NoMaximumError, match=words):
        tobit("y ~ x", frame.assign(**change), **options)


@pytest.mark.parametrize("dist", ["normal", "logistic"])
@pytest.mark.parametrize("limits", [{"left": 0}, {"right": 0}])
def test_heavy_tails_beyond_a_limit_have_no_maximum(frame, dist, limits):
    frame["y"] = np.random.default_rng(1).gamma(0.5, size=400) * (1 if "left" in limits else -1)
    with pytest.raises(ts.NoMaximumError, match="heavier-tailed"):
        ts.TruncatedRegression.from_formula("y ~ x", frame, dist=dist, **limits).fit()


def test_a_u_shape_between_two_limits_has_no_maximum():
    with pytest.raises(ts.NoMaximumError, match="flat"):
        ts.TruncatedRegression(np.random.default_rng(0).beta(0.7, 0.7, 500), left=0, right=1).fit()


@pytest.mark.parametrize("variation", [0.99, 0.999, 0.9998, 1.0002])
def test_the_maximum_exists_exactly_when_the_coefficient_of_variation_is_under_one(variation):
    base = stats.expon.ppf((np.arange(300) + 0.5) / 300)
    y = base ** optimize.brentq(lambda p: stats.variation(base**p) - variation, 0.5, 2, xtol=1e-14)
    model = ts.TruncatedRegression(y, left=0)
    if variation > 1:
        with pytest.raises(ts.NoMaximumError):
            model.fit()
    else:
        assert model.fit().predict(which="observed")[0] == pytest.approx(y.mean(), rel=1e-5)


def test_a_pile_at_an_unstated_limit_is_pointed_out(frame):
    with pytest.warns(ts.DataWarning, match="y equals 0, the end of its range"):
        tobit("y ~ x", frame, left=-0.001)
    with pytest.warns(ts.DataWarning, match="kept as exact values"):
        ts.TruncatedRegression.from_formula("y ~ x", frame, left=0, inclusive=True)
