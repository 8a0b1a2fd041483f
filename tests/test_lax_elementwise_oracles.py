"""The elementwise oracles, against mpmath and against values worked out by hand."""

import mpmath
import numpy as np
import pytest

from jax_conformance import Ulp, dtypes, oracle_for
from jax_conformance.harness.semantics.rules.elementwise.conversions import converted
from jax_conformance.harness.semantics.rules.elementwise.special import to_long_double
from jax_conformance.suites.lax.elementwise import arithmetic, complex_plane, conversions, special, unary
from jax_conformance.suites.lax.elementwise._operations import oracle_of

needs_long_double = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is double")


def draw(region, size, dtype):
    with np.errstate(all="ignore"):
        operands = region(np.random.default_rng(0), size, dtype)
        return [dtypes.widen(dtypes.cast(operand, dtype)) for operand in operands]


def by_mpmath(function, args, bits=200):
    with mpmath.workprec(bits):
        values = [function(*map(mpmath.mpmathify, row)) for row in zip(*args, strict=True)]
        real, imaginary = (
            np.array([to_long_double(part(v)) for v in values]) for part in (mpmath.re, mpmath.im)
        )
    return real + 1j * imaginary if args[0].dtype.kind == "c" else real


def assert_within(ulps, ours, right, dtype, scale=None):
    measure = Ulp(ulps, signed_zero=False).measure("oracle", ours, right, dtype, scale=scale)
    assert measure.ok, f"{measure.error}: {measure.detail}"


REAL = {
    "exp2m1": lambda x: mpmath.expm1(x * mpmath.ln2),
    "log2p1": lambda x: mpmath.log1p(x) / mpmath.ln2,
    "logistic": mpmath.sigmoid,
    "sinpi": mpmath.sinpi,
    "cospi": mpmath.cospi,
    "tanpi": lambda x: mpmath.sinpi(x) / mpmath.cospi(x),
    "tan": mpmath.tan,
    "erf_inv": mpmath.erfinv,
}


@needs_long_double
@pytest.mark.parametrize("name", REAL)
def test_float64_oracles_are_far_sharper_than_float64(name):
    row = unary.FUNCTIONS[name]
    for region in ("tiny", "small", "negative_small", *(() if name == "erf_inv" else ("moderate",))):
        args = draw(row.regions[region], 12, "float64")
        with np.errstate(all="ignore"):
            assert_within(
                0.02, oracle_of(name, "float64").reference(*args), by_mpmath(REAL[name], args), "float64"
            )


@needs_long_double
@pytest.mark.parametrize("name", ["erf", "erfc", "erf_inv", "lgamma", "digamma", "bessel_i0e", "bessel_i1e"])
def test_scipy_agrees_with_mpmath_on_float32_arguments(name):
    single, double = oracle_of(name, "float32"), oracle_of(name, "float64")
    for region in unary.FUNCTIONS[name].regions.values():
        (x,) = draw(region, 24, "float32")
        with np.errstate(all="ignore"):
            by_scipy = np.ma.getdata(single.reference(x))
            assert_within(0.01, by_scipy, double.reference(x), "float32", single.tolerance.scale(x))


COMPLEX = {
    **{name: getattr(mpmath, name) for name in ("expm1", "log1p", "log", "tan", "tanh", "acos", "atanh")},
    "logistic": mpmath.sigmoid,
    "exp2": lambda z: 2**z,
}


@needs_long_double
@pytest.mark.parametrize("name", COMPLEX)
@pytest.mark.parametrize("dtype", dtypes.COMPLEX)
def test_complex_oracles_agree_with_mpmath(name, dtype):
    row, oracle = complex_plane.FUNCTIONS[name], oracle_of(name, dtype)
    for region in ("near_zero", "moderate", "near_unit_circle", "near_units", "near_half_pi", "near_axes"):
        args = draw(row.regions[region], 12, dtype)
        scale = oracle.tolerance.scale(*args)
        assert_within(0.05, oracle.reference(*args), by_mpmath(COMPLEX[name], args), dtype, scale)


def igamma(a, x):
    """mpmath's own function gives up at a large a; Kummer's series does not."""
    return x**a * mpmath.exp(-x) / mpmath.gamma(a + 1) * mpmath.hyp1f1(1, a + 1, x, maxterms=10**6)


def betainc(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return 1 - betainc(b, a, 1 - x)
    series = mpmath.mp.hypsum(2, 1, "RRR", [a + b, mpmath.mpf(1), a + 1], x, maxterms=10**6)
    return x**a * (1 - x) ** b / (a * mpmath.beta(a, b)) * series


def hurwitz(s, q):
    """mpmath bounds the absolute error, so a small value needs more bits."""
    with mpmath.extraprec(int(s * max(0, mpmath.log(abs(q), 2)))):
        return mpmath.zeta(int(s) if s == int(s) else s, q)


SPECIAL = {
    "igamma": igamma,
    "igammac": lambda a, x: 1 - igamma(a, x) if a > 200 else mpmath.gammainc(a, x, regularized=True),
    "betainc": betainc,
    "zeta": hurwitz,
    "polygamma": lambda m, x: mpmath.psi(int(m), x),
}
# Their values are limits and conventions, not numbers for mpmath to compute.
BY_CONVENTION = ("special", "degenerate", "outside", "infinite", "vast")


@pytest.mark.parametrize("name", SPECIAL)
def test_scipy_meets_the_plain_tolerance_in_float64(name):
    oracle, plain = oracle_of(name, "float64"), oracle_of(name, "float32").tolerance.ulps
    for key, region in special.FUNCTIONS[name].regions.items():
        if key not in BY_CONVENTION:
            args = draw(region, 4 if key in ("huge", "symmetric", "lopsided") else 12, "float64")
            with np.errstate(all="ignore"):
                ours, scale = np.ma.getdata(oracle.reference(*args)), oracle.tolerance.scale(*args)
            assert_within(plain, ours, by_mpmath(SPECIAL[name], args, 120), "float64", scale)


@needs_long_double
@pytest.mark.parametrize("name", ["igamma_grad_a", "random_gamma_grad"])
def test_differences_of_scipy_agree_with_mpmath(name):
    single, double = (special.special_function.build(name, dtype) for dtype in ("float32", "float64"))
    for region in special.FUNCTIONS[name].regions.values():
        args = draw(region, 12, "float32")
        assert_within(0.1, single.reference(*args), double.reference(*args), "float32")


@pytest.mark.parametrize("dtype", [*dtypes.HALF, *conversions.FLOAT8])
def test_rounding_agrees_with_ml_dtypes(dtype):
    with np.errstate(all="ignore"):
        for source in conversions._sources("float32", dtype).values():
            x = dtypes.cast(source(np.random.default_rng(0), 2000, "float32"), "float32")
            # From float32 the rule would itself use the casts of ml_dtypes.
            ours = converted(dtypes.widen(x), "float64", dtype)
            theirs = dtypes.widen(dtypes.cast(x, dtype))
            normal = ~np.ma.getmaskarray(ours) & (np.abs(theirs) != dtypes.tiny(dtype))
            np.testing.assert_array_equal(np.ma.getdata(ours)[normal], theirs[normal])


def test_reduce_precision_overflows_and_flushes():
    x = np.array([65519, 65520, 2.0**-14, -(2.0**-15), 1 + 2.0**-11, 1 + 3 * 2.0**-11])
    oracle = oracle_for("reduce_precision", "float32", exponent_bits=5, mantissa_bits=10)
    assert oracle.reference(x).tolist() == [65504, np.inf, 2.0**-14, 0, 1, 1 + 2.0**-9]


@pytest.mark.parametrize("dtype", dtypes.FLOAT)
def test_fma_rounds_once(dtype):
    for name in ("spread", "cancelling", "just_off_a_tie"):
        args = draw(arithmetic.TRIPLES[name], 200, dtype)
        with mpmath.workprec(dtypes.finfo(dtype).nmant + 1):
            right = np.array(
                [float(mpmath.fmul(a, b, exact=True) + c) for a, b, c in zip(*args, strict=True)]
            )
        ours = dtypes.widen(dtypes.cast(oracle_for("fma", dtype).reference(*args), dtype))
        normal = np.abs(right) >= dtypes.tiny(dtype)
        np.testing.assert_array_equal(ours[normal], right[normal])


def test_integer_division_truncates_and_leaves_overflow_free():
    x, y = np.array([[-7, 7, -128, 5], [2, -2, -1, 0]], np.int8)
    assert oracle_for("div", "int8").reference(x, y).tolist() == [-3, -3, None, None]
    assert oracle_for("rem", "int8").reference(x, y).tolist() == [-1, 1, None, None]


def test_total_order():
    x = np.array([-np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan])
    assert oracle_for("lt_to", "float64").reference(x[:-1], x[1:]).tolist() == [True] * 7
