"""The sweeps of derivatives: their judge rejects slight faults, and their oracles agree with each other."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from support import case_of, failed_checks, observe, table

from jax_conformance import Harness, Spec, dtypes
from jax_conformance.harness.judging.cases.verdict import decide
from jax_conformance.harness.model.records import Pointwise
from jax_conformance.harness.semantics.composites.pointwise import PointwiseJudge, closed_forms, value_check
from jax_conformance.harness.semantics.differences import by_differences
from jax_conformance.suites.lax.elementwise._slopes import OF_PARTS, SEVERAL, UNARY

FIRST, SECOND = {"d0-forward", "d0-reverse"}, {"d0d0-forward", "d0d0-reverse"}


def inaccurate(checks):
    return {f"accuracy-{check}" for check in checks}


def with_slope(function, slope):
    fn = jax.custom_jvp(function)
    fn.defjvps(lambda tangent, value, x: slope(x) * tangent)
    return fn


def swept(fn, name, points, dtype="float32"):
    return Harness(
        fn=fn,
        inputs={"points": lambda rng: (np.array(points, dtype),)},
        returns=Spec(dtype),
        pointwise=Pointwise(closed_forms(getattr(np, name), UNARY[name])),
    )


def failures(*args, dtype="float32"):
    return failed_checks(observe(swept(*args, dtype), dtype=dtype, variant="grad"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_a_derivative_that_is_a_hundred_ulp_off_is_a_loss_of_accuracy(dtype):
    points = [0.0, 0.3, -0.5]
    assert not failures(jnp.exp, "exp", points, dtype=dtype)
    slip = 1 + 100 * dtypes.eps(dtype)
    off = with_slope(jnp.exp, lambda x: jnp.exp(x) * slip)
    assert failures(off, "exp", points, dtype=dtype) == inaccurate(FIRST | SECOND)


def test_zero_for_a_small_derivative_is_wrong_unless_the_value_has_saturated():
    overflowing = with_slope(jnp.arcsinh, lambda x: 1 / jnp.sqrt(x * x + 1))
    assert failures(overflowing, "asinh", [1.0, 1e25]) == FIRST
    cancelling = with_slope(jnp.tanh, lambda x: 1 - jnp.tanh(x) ** 2)
    assert failures(cancelling, "tanh", [1.0, -9.5]) == inaccurate(FIRST | SECOND)


def test_a_second_derivative_that_is_wrong_at_one_point():
    flat_at_zero = with_slope(jnp.cosh, lambda x: jnp.sign(x) * jnp.sinh(jnp.abs(x)) * (x != 0))
    assert failures(flat_at_zero, "cosh", [0.0, 1.0]) == SECOND


def test_a_nan_that_only_reverse_mode_has():
    def guarded(x):
        return jnp.where(x > 1, jnp.exp(jnp.sqrt(x) ** 2), jnp.exp(x))

    assert failures(guarded, "exp", [-1.0]) == {"d0-reverse", *SECOND}


def test_a_conjugated_derivative():
    fn = jax.custom_jvp(jnp.exp)
    fn.defjvps(lambda tangent, value, x: value * tangent.conj())
    assert failures(fn, "exp", [0.5], dtype="complex64") >= FIRST


def test_nothing_is_demanded_at_a_kink():
    assert not failures(with_slope(jnp.abs, lambda x: jnp.where(x == 0, 7.0, jnp.sign(x))), "abs", [0.0, 2.0])


def test_the_bound_follows_the_conditioning():
    """At 80, exp magnifies the rounding of its argument 80 times, and at 0.5 it does not."""
    pointwise = Pointwise(closed_forms(np.exp, UNARY["exp"]))

    def passes(x, pointwise=pointwise):
        args = (np.array([x], np.float32),)
        got = np.exp(args[0].astype(float)) * (1 + 100 * dtypes.eps("float32"))
        return all(measure.ok for measure in value_check(pointwise, "float32")(args, got))

    assert passes(80)
    assert not passes(0.5)
    assert not passes(80, replace(pointwise, rounded=()))


def test_an_infinite_value_is_demanded():
    with np.errstate(all="ignore"):
        judge = PointwiseJudge(Pointwise(closed_forms(np.log, UNARY["log"])), [np.zeros(1)], "float64", 0)
        assert all(measure.ok for measure in judge.measures("values", (), np.array([-np.inf])))
        assert not all(measure.ok for measure in judge.measures("values", (), np.array([-1e300])))


def test_an_entry_about_values_is_not_stale_in_a_sweep_of_derivatives(tmp_path):
    harness = swept(jnp.exp, "exp", [0.5])
    case, observation = case_of(harness, variant="grad"), observe(harness, variant="grad")
    entry = '[e]\nmatch = {{ primitive = "op"{} }}\nexpect = "wrong"\nreason = "r"\n'
    assert decide(case, observation, table(tmp_path, entry.format(""))).status == "pass"
    assert (
        decide(case, observation, table(tmp_path, entry.format(', check = "accuracy-*"'))).status == "stale"
    )


def differences(definition, *point, dtype="float64"):
    positions = range(len(point))
    found = by_differences(definition, dtype, positions, positions)([np.array([x]) for x in point], 2)
    return {partial: values[0] for partial, values in found.items()}


@pytest.mark.parametrize(
    ("definition", "x", "first", "second"),
    [
        (mp.tanh, 300.0, 4 * np.exp(-600.0), -8 * np.exp(-600.0)),
        (mp.cos, 1e-30, -1e-30, -1),
        (lambda x: x**3, 0.0, 0, 0),
        (lambda x: (x - 1) ** 2, 1.0, 0, 2),
        (lambda x: 1 / (x - 1), 1 + 2.0**-52, -(2.0**104), 2.0**157),
        (abs, 0.0, np.nan, np.nan),
        (mp.sqrt, 0.0, np.nan, np.nan),
    ],
)
def test_differences_in_tails_at_zeros_beside_poles_and_at_kinks(definition, x, first, second):
    found = differences(definition, x)
    np.testing.assert_allclose(
        [float(found[0,]), float(found[0, 0])], [first, second], rtol=1e-11, atol=1e-320
    )


DEFINITIONS = {
    "abs": abs,
    "neg": lambda x: -x,
    "round": mp.nint,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: 1 - x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp2": lambda x: 2**x,
    "exp2m1": lambda x: 2**x - 1,
    "log2": lambda x: mp.log(x, 2),
    "log2p1": lambda x: mp.log(1 + x, 2),
    "logistic": mp.sigmoid,
    "tanpi": lambda x: mp.tan(mp.pi * x),
    **{f"{name}pi": lambda x, name=name: getattr(mp, name)(x) / mp.pi for name in ("asin", "acos", "atan")},
    "erf_inv": mp.erfinv,
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "rem": mp.fmod,
    "pow": mp.power,
    "atan2pi": lambda y, x: mp.atan2(y, x) / mp.pi,
    "max": max,
    "min": min,
    "clamp": lambda low, x, high: min(max(x, low), high),
    **dict.fromkeys(("fma", "fmuladd"), lambda a, b, c: a * b + c),
}
HOLOMORPHIC = ["sqrt", "rsqrt", "exp2", "log2", "logistic", "tan", "tanh"]
HOLOMORPHIC += ["asin", "acos", "atan", "asinh", "acosh", "atanh"]


def assert_agree(slopes, definition, *point, dtype="float64"):
    closed = closed_forms(lambda *args: 0, slopes)([dtypes.extend([x]) for x in point], 2)
    for partial, right in differences(definition, *point, dtype=dtype).items():
        if partial:
            np.testing.assert_allclose(closed.get(partial, 0), right, rtol=1e-14, atol=1e-40)


@pytest.mark.parametrize("name", [*UNARY, *SEVERAL])
def test_each_closed_form_against_differences(name):
    slopes, definition = (UNARY | SEVERAL)[name], DEFINITIONS.get(name) or getattr(mp, name)
    count = 1 if name in UNARY else 3 if name in ("clamp", "fma", "fmuladd") else 2
    assert_agree(slopes, definition, *[1.7 if name == "acosh" else 0.7, 0.3, 1.9][:count])


@pytest.mark.parametrize("name", HOLOMORPHIC)
def test_complex_closed_forms_take_the_principal_branch_in_each_quadrant(name):
    for z in (1.5 + 1.2j, -1.5 + 1.2j, -1.5 - 1.2j, 1.5 - 1.2j):
        assert_agree(UNARY[name], DEFINITIONS.get(name) or getattr(mp, name), z, dtype="complex128")


def test_the_closed_form_of_the_modulus():
    assert_agree(OF_PARTS["abs"], mp.hypot, 0.7, -1.9)
