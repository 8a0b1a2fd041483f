"""The samplers' harnesses: none is missing, and each tells a changed stream from a wrong distribution."""

import inspect
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats
from support import failed_checks, observe

from jax_conformance import dtypes
from jax_conformance.harness.model.catalogue import suite_cases
from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.suites.random._significance import MOST_TESTS
from jax_conformance.suites.random.samplers import discrete, gamma, multivariate, selection, transforms
from jax_conformance.suites.random.samplers._elementwise import EXTREME_KEYS
from jax_conformance.suites.random.samplers._streams import Source, stream

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CASES = {case.id: case for case in suite_cases("jax_conformance.suites.random")}
SAMPLERS = transforms.SAMPLERS | gamma.SAMPLERS | discrete.SAMPLERS
KEY = np.array([1, 2], np.uint32)


def test_every_sampler_of_jax_has_a_harness():
    takes_a_key = {
        name
        for name, function in inspect.getmembers(jax.random, inspect.isfunction)
        if next(iter(inspect.signature(function).parameters), "") == "key"
    }
    samplers = takes_a_key - {"bits", "clone", "fold_in", "split"}
    judged = {
        case.primitive
        for case in CASES.values()
        if ".samplers." in case.declaration.build.__module__ and case.tier == "smoke"
    }
    assert samplers == judged


@pytest.mark.parametrize("option", ["mode", "method", "axis", "unroll", "replace"])
def test_every_option_of_a_sampler_meets_arrays_of_parameters(option):
    forms = [case for case in CASES.values() if case.aspect == "forms" and "form" in case.params]
    offered = {
        case.primitive
        for case in forms
        if option in inspect.signature(getattr(jax.random, case.primitive)).parameters
    }
    # The mode of a triangular distribution is a parameter.
    assert offered - {"triangular"} <= {case.primitive for case in forms if case.params[option] is not None}


def test_another_stream_of_the_right_law_reads_as_stream_changed():
    harness = CASES["random.normal.float32.jit"].harness()
    assert not failed_checks(observe(harness))
    observation = observe(replace(harness, fn=lambda key: -harness.fn(key)))
    assert failed_checks(observation) == {"stream"}
    assert all("stream changed: draw 0 is" in failure.message for failure in observation.failures)


def test_the_extreme_keys_start_with_the_extreme_uniforms():
    least, greatest = (Source.whole(np.array(key), (), "float32").unit().low for key in EXTREME_KEYS.values())
    assert (least, greatest) == (0, 1 - 2.0**-23)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [name for name, sampler in SAMPLERS.items() if sampler.stream])
def test_nine_values_in_ten_are_pinned_to_a_thousand_eps(name, dtype):
    source = Source.whole(KEY, (1024,), dtype)
    parameters = (source.exactly(dtypes.cast(value, dtype)) for value in SAMPLERS[name].ordinary[0])
    legal = SAMPLERS[name].stream(source, *parameters)
    assert np.mean(legal.high - legal.low <= 1000 * dtypes.eps(dtype) * np.abs(legal.low)) > 0.9


def test_one_normal_that_is_a_hundred_last_places_off_is_found():
    source = Source.whole(KEY, (1024,), "float32")
    legal = source.normal()
    draws = (legal.low + legal.high) / 2
    assert stream(draws, legal, source.places).ok
    place = int(np.argmin(np.abs(draws - 1)))
    for wrong in (draws[place] * (1 + 100 * 2.0**-24), np.nan):
        measure = stream(np.where(source.places == place, wrong, draws), legal, source.places)
        assert not measure.ok
        assert measure.detail.startswith(f"stream changed: draw {place} ")


@pytest.mark.parametrize("dtype", dtypes.FLOAT)
def test_intervals_enclose_a_formula_rounded_at_each_step_or_only_at_the_end(dtype):
    def formula(x, y, sqrt, log):
        return log(sqrt(x * x + y) / (y + 1)) - x * y

    x, y = dtypes.cast(np.random.default_rng(0).uniform(0.1, 4, (2, 4096)), dtype)
    legal = formula(Interval.exactly(x, dtype), Interval.exactly(y, dtype), Interval.sqrt, Interval.log)
    for arguments in ((x, y), (dtypes.extend(x), dtypes.extend(y))):
        values = dtypes.widen(
            dtypes.cast(dtypes.cast(formula(*arguments, np.sqrt, np.log), "float64"), dtype)
        )
        assert np.all((legal.low <= values) & (values <= legal.high))


def in_ball(rng, count, p):
    points = rng.uniform(-1, 1, (10 * count, 3))
    return points[np.linalg.norm(points, p, axis=1) <= 1][:count]


def ranked(rng, count, logits):
    """Without replacement: the order in which exponential clocks ring."""
    return np.argsort(rng.exponential(size=(count, len(logits))) / np.exp(logits))[:, : selection.PICKS]


def picked(rng, count, weights):
    return rng.choice(len(weights), (count, 1), p=weights / weights.sum())


def unsigned_qr(rng, count):
    return np.linalg.qr(rng.standard_normal((count, 3, 3)))[0]


def normals(rng, count, spread=1):
    return (rng.standard_normal(count) + spread * 1j * rng.standard_normal(count)) / 2**0.5


# For each case: an honest sampler, and a biased one, of (rng, count, *parameters).
STAND_INS = {
    "normal.complex.complex64": (normals, lambda rng, n: normals(rng, n, 1.06)),
    "dirichlet.float32": (
        lambda rng, n, alpha: rng.dirichlet(alpha, n),
        lambda rng, n, alpha: rng.dirichlet(alpha + 0.1, n),
    ),
    "ball.float32.d-3": (in_ball, lambda rng, n, p: in_ball(rng, n, p) * 0.99),
    "multivariate_normal.float32": (
        lambda rng, n, mean, cov: rng.multivariate_normal(mean, cov, n),
        lambda rng, n, mean, cov: rng.multivariate_normal(mean, 0.9 * cov + 0.1 * np.diag(np.diag(cov)), n),
    ),
    "multivariate_normal.float32.method-svd": (
        lambda rng, n, mean, cov: rng.multivariate_normal(mean, cov, n),
        lambda rng, n, mean, cov: mean + rng.standard_normal((n, 3)) @ np.linalg.cholesky(cov),
    ),
    "orthogonal.float32.m-3.n-3": (
        lambda rng, n: (lambda q, r: q * np.sign(np.diagonal(r, 0, 1, 2))[:, None])(
            *np.linalg.qr(rng.standard_normal((n, 3, 3)))
        ),
        unsigned_qr,
    ),
    "multinomial.float32": (
        lambda rng, n, trials, p: rng.multinomial(int(trials), p, n).astype(float),
        lambda rng, n, trials, p: rng.multinomial(int(trials), 0.95 * p + 0.0125, n).astype(float),
    ),
    "categorical.float32.n-13": (
        lambda rng, n, logits: picked(rng, n, np.exp(logits)),
        lambda rng, n, logits: picked(rng, n, np.exp(0.8 * logits)),
    ),
    "categorical.float32.n-13.replace-false": (
        ranked,
        lambda rng, n, logits: ranked(rng, n, logits)[:, [0, 2, 1]],
    ),
    "choice.weighted.float32.n-13": (picked, lambda rng, n, p: picked(rng, n, p**0.8)),
    "permutation.orders.int32": (
        lambda rng, n: rng.permuted(np.tile(np.arange(4), (n, 1)), axis=1),
        # Sort keys of three bits tie, and a stable sort then favours the first order.
        lambda rng, n: np.argsort(rng.integers(0, 8, (n, 4)), kind="stable"),
    ),
    "randint.int32": (
        lambda rng, n, low, high: rng.integers(low, high, n, np.int32),
        lambda rng, n, low, high: (low + rng.integers(0, 32, n) % (high - low)).astype(np.int32),
    ),
}


def checks_failed_by(sampler, harness, seed):
    rng = np.random.default_rng(seed)
    key, *parameters = map(dtypes.widen, harness.inputs["ordinary"](rng))
    draws = sampler(rng, harness.returns.shape[0] if harness.returns.shape[0] > 4 else 2**15, *parameters)
    return {measure.check for measure in harness.check((key, *parameters), draws) if not measure.ok}


@pytest.mark.parametrize("name", STAND_INS)
def test_numpy_fails_only_the_stream_and_a_biased_sampler_fails_the_law(name):
    harness, (honest, biased) = CASES[f"random.{name}.jit"].harness(), STAND_INS[name]
    for seed in range(20):
        assert checks_failed_by(honest, harness, seed) == (set() if "multinomial" in name else {"stream"})
    assert checks_failed_by(biased, harness, 0) & {"bulk", "tails", "moments"}


def test_constraints_reject_a_small_violation():
    def failed(measures):
        return {measure.check for measure in measures if not measure.ok}

    rng, alpha = np.random.default_rng(0), np.arange(1.0, 5)
    assert failed(multivariate.check_dirichlet(rng.dirichlet(alpha, 9) * 1.00001, alpha, "float32")) == {
        "sum"
    }
    assert failed(multivariate.check_multinomial(np.array([[1.0, 2, 3, 5]]), 10, alpha, "float32")) == {"sum"}
    assert "orthogonality" in failed(multivariate.check_orthogonal(unsigned_qr(rng, 9) * 1.0001, "float32"))
    assert failed(selection.check_picks(np.array([[0, 1, 0]]), alpha)) == {"distinct"}
    assert failed(SAMPLERS["uniform"].promise(np.array([0.5, 1]), 0, 1)) == {"open-end"}
    assert failed(SAMPLERS["truncated_normal"].promise(np.array([0, 0.5]), 0, 1)) == {"open-end"}
    off_the_line = np.array([[1, 1.1]])
    assert failed(
        multivariate.check_multivariate_normal(off_the_line, np.zeros(2), np.ones((2, 2)), "float32")
    )


def test_the_slope_of_a_gamma_draw_is_that_of_its_quantile():
    a, quantile = np.geomspace(0.4, 100, 64), np.linspace(0.001, 0.999, 64)
    x = stats.gamma.ppf(quantile, a)
    slopes = (stats.gamma.ppf(quantile, a + 1e-6) - stats.gamma.ppf(quantile, a - 1e-6)) / 2e-6
    (right,), (wrong,) = (gamma.check_slopes("float32", (KEY, a), (x, s)) for s in (slopes, slopes * 1.0001))
    assert right.ok
    assert not wrong.ok


def test_the_suite_stays_under_its_ceiling_of_statistical_tests():
    # No case has more than 25 inputs, and on average an input has fewer than 20 statistical measures.
    assert len(CASES) * 25 * 20 <= MOST_TESTS
