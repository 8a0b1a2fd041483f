"""The samplers' slopes agree with SciPy's quantiles and with mpmath, and slightly wrong ones are rejected."""

import jax
import mpmath
import numpy as np
import pytest
from scipy import special, stats
from support import failed_checks, observe

from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.harness.semantics.rules.elementwise.special import exact_slope_in_a
from jax_conformance.suites.random import contexts
from jax_conformance.suites.random.samplers import _slopes, discrete, gradients

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Three quantiles for each of the draws that a sampler combines.
U, V = np.array([[0.03, 0.45, 0.98]]), np.array([[0.6, 0.2, 0.9]])


def gammas(quantiles, a):
    return special.gammaincinv(a, quantiles)


def smaller_root(mean):
    y = stats.chi2.ppf(U, 1)
    return mean + mean**2 * y / 2 - mean / 2 * np.sqrt(4 * mean * y + (mean * y) ** 2)


def correlated(*parameters):
    factor = np.linalg.cholesky(_slopes.symmetric(np.array(parameters[3:]), 3))
    return parameters[:3] + special.ndtri(U) @ factor.T


def in_ball(p):
    g = gammas(U, 1 / p)
    return (g / (g.sum() + 0.7)) ** (1 / p), np.log(g), np.array([[0.7]])


def two_gammas(combine, a, b):
    g, h = gammas(U, a), gammas(V, b)
    return combine(g, h), np.log(g), np.log(h)


# The draws and their parts as functions of the parameters, and where to differentiate.
DRAWS = {
    **{
        name: (lambda *at, name=name: (gradients.SCALAR[name].law(*at).ppf(U),), at)
        for name, at in {
            "uniform": (-3, 5),
            "lognormal": (0.75,),
            "pareto": (3,),
            "rayleigh": (7.5,),
            "weibull_min": (2, 3),
            "triangular": (-2, 1, 3),
            "truncated_normal": (-0.5, 3),
            "gamma": (0.625,),
            "loggamma": (30,),
            "chisquare": (5,),
            "generalized_normal": (0.75,),
        }.items()
    },
    "double_sided_maxwell": (lambda loc, scale: (loc - scale * stats.maxwell.ppf(U),), (-2, 3)),
    "wald": (lambda mean: (np.where(V < 0.7, smaller_root(mean), mean**2 / smaller_root(mean)),), (0.25,)),
    "multivariate_normal": (lambda *at: (correlated(*at),), (0, 1, -1, 4, 1, 2, -1, 0.5, 3)),
    "t": (
        lambda df: (special.ndtri(V) / np.sqrt(2 * gammas(U, df / 2) / df), np.log(gammas(U, df / 2))),
        (3,),
    ),
    "f": (lambda m, n: two_gammas(lambda g, h: g * n / (h * m), m / 2, n / 2), (5, 3)),
    "beta": (lambda a, b: two_gammas(lambda g, h: g / (g + h), a, b), (0.5, 2)),
    "dirichlet": (lambda *a: (gammas(U, a) / gammas(U, a).sum(), np.log(gammas(U, a))), (0.5, 1, 2.5)),
    "ball": (in_ball, (3,)),
}


@pytest.mark.parametrize("name", gradients.PATHWISE)
def test_differences_of_quantiles_pass_and_slopes_off_by_a_five_thousandth_fail(name):
    draw, at = DRAWS[name]
    steps = 1e-6 * np.eye(len(at))
    right = np.stack([(draw(*(at + step))[0] - draw(*(at - step))[0]) / 2e-6 for step in steps], -1)
    # A slope that is zero is differenced as noise.
    right = np.where(np.abs(right) < 1e-9, 0, right)
    draws, *parts = draw(*at)
    measures = gradients.judge_slopes(
        gradients.PATHWISE[name],
        {"right": right, "wrong": right * 1.0002},
        draws,
        [Interval.exactly(part, "float32") for part in parts],
        [np.full((1, 1), each, float) for each in at],
        "float32",
    )
    assert [measure.ok for measure in measures] == [True, False]


@pytest.mark.parametrize("a", [1e-3, 0.25, 1, 2.5, 100])
def test_the_slope_of_a_gamma_is_that_of_mpmath(a):
    for x in [*special.gammaincinv(a, [0.6, 1 - 1e-7]), 1e-30 if a < 1 else a / 3, a, 1.0, 1.01]:
        with mpmath.workprec(100):
            shape, point = mpmath.mpf(a), mpmath.mpf(x)
            right = -exact_slope_in_a(shape, point) * mpmath.gamma(shape) * mpmath.exp(point) / point**shape
        assert _slopes.log_gamma_slope([float(a)], np.log([x]))[0] == pytest.approx(
            float(right), rel=5e-15, abs=0
        )


def test_a_loop_that_keeps_its_key_fails(monkeypatch):
    device = contexts.on_device("philox2x32")
    monkeypatch.setattr(contexts, "on_device", lambda impl: device)
    scan = device.scan
    device.scan = lambda step, carry: scan(lambda key, i: (key, step(key, i)[1]), carry)
    harness = contexts.in_control_flow.build(impl="philox2x32", program="two_loops")
    assert failed_checks(observe(harness, dtype="uint32")) == {"values-0", "values-1"}


def test_a_count_past_its_type_may_not_look_drawn():
    check = discrete.count_past_its_type.build(dtype="float32").check
    verdicts = [next(check((), np.array([draw], np.int32))).ok for draw in (2**31 - 1, -1, 0, 2**31 - 2)]
    assert verdicts == [True, True, False, False]


@pytest.mark.parametrize("form", ["broadcast", "vmap"])
def test_a_shared_parameter_whose_gradient_is_a_mean_fails(form, monkeypatch):
    harness = gradients.gradient_of_arrays.build(primitive="pareto", dtype="float32", form=form)
    assert not failed_checks(observe(harness))
    pareto = jax.random.pareto

    def averaging(key, b, **options):
        held = jax.lax.stop_gradient(b)
        return pareto(key, held + (b - held) / gradients.SHARED, **options)

    monkeypatch.setattr(jax.random, "pareto", averaging)
    harness = gradients.gradient_of_arrays.build(primitive="pareto", dtype="float32", form=form)
    assert failed_checks(observe(harness)) == {"slope-forward", "slope-reverse"}
