"""The elementwise oracles, against mpmath and against values worked out by hand."""

import mpmath
import numpy as np
import pytest

from jax_conformance import Ulp, dtypes
from jax_conformance.suites.lax.elementwise import (
    arithmetic,
    complex_plane,
    conversions,
    integers,
    ordering,
    special,
    unary,
)
from jax_conformance.suites.lax.elementwise._oracles import to_long_double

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
            assert_within(0.02, row.oracle("float64")(*args), by_mpmath(REAL[name], args), "float64")


@needs_long_double
@pytest.mark.parametrize("name", ["erf", "erfc", "erf_inv", "lgamma", "digamma", "bessel_i0e", "bessel_i1e"])
def test_scipy_agrees_with_mpmath_on_float32_arguments(name):
    row = unary.FUNCTIONS[name]
    for region in row.regions.values():
        (x,) = draw(region, 24, "float32")
        with np.errstate(all="ignore"):
            scale = row.scale(x) if row.scale else None
            by_scipy = np.ma.getdata(row.reference(x))
            assert_within(0.01, by_scipy, row.reference(dtypes.extend(x)), "float32", scale)


COMPLEX = {
    **{name: getattr(mpmath, name) for name in ("expm1", "log1p", "log", "tan", "tanh", "acos", "atanh")},
    "logistic": mpmath.sigmoid,
    "exp2": lambda z: 2**z,
}


@needs_long_double
@pytest.mark.parametrize("name", COMPLEX)
@pytest.mark.parametrize("dtype", dtypes.COMPLEX)
def test_complex_oracles_agree_with_mpmath(name, dtype):
    row = complex_plane.FUNCTIONS[name]
    for region in ("near_zero", "moderate", "near_unit_circle", "near_units", "near_half_pi", "near_axes"):
        args = draw(row.regions[region], 12, dtype)
        scale = row.scale(*args) if row.scale else None
        assert_within(0.05, row.oracle(dtype)(*args), by_mpmath(COMPLEX[name], args), dtype, scale)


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
    row = special.FUNCTIONS[name]
    for key, region in row.regions.items():
        if key not in BY_CONVENTION:
            args = draw(region, 4 if key in ("huge", "symmetric", "lopsided") else 12, "float64")
            with np.errstate(all="ignore"):
                ours, scale = np.ma.getdata(row.reference(*args)), row.scale(*args)
            assert_within(row.ulps, ours, by_mpmath(SPECIAL[name], args, 120), "float64", scale)


@needs_long_double
@pytest.mark.parametrize("name", special.SHARP)
def test_differences_of_scipy_agree_with_mpmath(name):
    row = special.FUNCTIONS[name]
    for region in row.regions.values():
        args = draw(region, 12, "float32")
        assert_within(0.1, row.reference(*args), row.reference(*map(dtypes.extend, args)), "float32")


@pytest.mark.parametrize("dtype", [*dtypes.HALF, *conversions.FLOAT8])
def test_rounding_agrees_with_ml_dtypes(dtype):
    with np.errstate(all="ignore"):
        for source in conversions._sources("float32", dtype).values():
            x = dtypes.cast(source(np.random.default_rng(0), 2000, "float32"), "float32")
            ours = conversions.converted(dtypes.widen(x), dtype)
            theirs = dtypes.widen(dtypes.cast(x, dtype))
            normal = ~np.ma.getmaskarray(ours) & (np.abs(theirs) != dtypes.tiny(dtype))
            np.testing.assert_array_equal(ours.data[normal], theirs[normal])


def test_reduce_precision_overflows_and_flushes():
    x = np.array([65519, 65520, 2.0**-14, -(2.0**-15), 1 + 2.0**-11, 1 + 3 * 2.0**-11])
    assert conversions.reduced(x, "float32", 5, 10).tolist() == [65504, np.inf, 2.0**-14, 0, 1, 1 + 2.0**-9]


def test_fma_rounds_once():
    a, b, c = (
        np.array([value], np.float32) for value in (1 + 2.0**-23, (1 - 2.0**-23) / 2**24, 1 + 2.0**-23)
    )
    assert arithmetic.fused(a, b, c) == c
    assert np.float32(a.astype(float) * b + c) != c


def test_integer_division_truncates_and_leaves_overflow_free():
    x, y = np.array([[-7, 7, -128, 5], [2, -2, -1, 0]], np.int8)
    assert integers.BINARY["div"].reference(x, y).tolist() == [-3, -3, None, None]
    assert integers.BINARY["rem"].reference(x, y).tolist() == [-1, 1, None, None]


def test_total_order():
    ranks = ordering.total_rank(np.array([-np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan]))
    assert (ranks[:-1] < ranks[1:]).all()
