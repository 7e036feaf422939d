"""The row likelihood, against 60-digit arithmetic and against its own differences."""

import mpmath as mp
import numpy as np
import pytest

import truncstats as ts
from truncstats.regression.error_laws import Logistic, Normal, Student
from truncstats.regression.terms import interval_terms


def student_tail(df):
    return lambda z: (
        mp.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2
        if z > 0
        else 1 - student_tail(df)(-z)
    )


TAILS = [
    (Normal(), lambda z: mp.ncdf(-z)),
    (Logistic(), lambda z: 1 / (1 + mp.exp(z))),
    (Student(3), student_tail(3)),
    (Student(900), student_tail(900)),
]


@pytest.mark.parametrize(("law", "tail"), TAILS, ids=lambda item: getattr(item, "title", ""))
@pytest.mark.parametrize(
    ("low", "high"),
    [(0.3, np.inf), (90, np.inf), (-1, 2), (45, 45.5), (1, 1 + 1e-12), (30, 30.0001), (0.5, 0.52)],
)
def test_interval_terms_keep_their_digits(law, tail, low, high):
    def log_mass(m, s):
        beyond = tail((high - m) / mp.exp(s)) if high < np.inf else 0
        return mp.log(tail((low - m) / mp.exp(s)) - beyond)

    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    with mp.workdps(60):
        expected = [float(mp.diff(log_mass, (0, 0), order)) for order in orders]
    both = interval_terms(
        law, np.array([low, -high]), np.array([high, -low]), np.full(2, high - low)
    )
    np.testing.assert_allclose(both[:, 0], expected, rtol=2e-6, atol=1e-9)
    np.testing.assert_allclose(both[:, 1] * [1, -1, 1, 1, -1, 1], expected, rtol=2e-6, atol=1e-9)


@pytest.mark.parametrize("law", [{}, {"dist": "logistic"}, {"dist": "t", "df": 4}, {"dist": "t"}])
@pytest.mark.parametrize("scale", [None, "~ d"])
def test_the_score_and_hessian_are_derivatives(frame, law, scale):
    a_set = ts.sets.Intervals([(-9, -0.5), (-0.2, 1), (1.2, None)])
    frame = frame[a_set.contains(frame["latent"]) & (frame["latent"] > -1)]
    model = ts.Tobit.from_formula(
        "latent ~ x",
        frame,
        left=0,
        right=2,
        truncate_left=-1,
        survival=a_set,
        scale_formula=scale,
        offset="d",
        freq_weights=1 + frame["d"],
        **law,
    )
    point = np.linspace(0.4, 1.3, len(model.data.param_names))
    for function, derivative in ((model.loglike, model.score), (model.score, model.hessian)):
        steps = 1e-4 * np.eye(len(point))
        slopes = [(function(point + h) - function(point - h)) / 2e-4 for h in steps]
        np.testing.assert_allclose(derivative(point), slopes, rtol=1e-4, atol=1e-4)
