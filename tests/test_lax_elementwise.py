"""The elementwise inputs cover what they claim to, and the checks tell a good libm from a poor one."""

import numpy as np
import pytest
from scipy import special as scipy_special

from jax_conformance import dtypes
from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.semantics.rules.elementwise.conversions import rounded
from jax_conformance.suites.lax.elementwise import (
    arithmetic,
    complex_plane,
    conversions,
    integers,
    ordering,
    special,
    unary,
)
from jax_conformance.suites.lax.elementwise._operations import oracle_of
from jax_conformance.suites.lax.elementwise._regions import BANDS, bits_of


def failing_inputs(harness, dtype, implementation, only=None):
    """Judges a host function in the place of the device."""
    failing = set()
    with np.errstate(all="ignore"):
        for name in only or harness.inputs:
            args = harness.inputs[name](np.random.default_rng(0))
            if not all(measure.ok for measure in judge(harness, dtype, args, implementation(*args))):
                failing.add(name)
    return failing


def swept(dtype):
    with np.errstate(all="ignore"):
        inputs = unary.unary.build("exp", dtype).inputs
        return np.concatenate([inputs[name](np.random.default_rng(0))[0] for name in (*BANDS, "special")])


@pytest.mark.parametrize("dtype", dtypes.HALF)
def test_a_sweep_holds_every_16_bit_value(dtype):
    assert len(np.unique(swept(dtype).view(np.uint16))) == 2**16


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sweep_holds_every_sign_and_exponent(dtype):
    info = dtypes.finfo(dtype)
    assert len(np.unique(swept(dtype).view(bits_of(dtype)) >> info.nmant)) == 2 ** (info.nexp + 1)


def test_the_chunks_hold_every_float32_value_once():
    pieces = [piece for chunk in range(unary.CHUNKS) for piece in unary.chunk_patterns(chunk).values()]
    # The zeros and the infinities are in every chunk's `special`.
    assert sum(map(len, pieces)) == 2**32 - 4
    for pattern in (1, 0x3F800000, 0x7F7FFFFF, 0x7FC00000, 0x80000001, 0xC2B00001, 0xFFFFFFFF):
        assert sum(pattern in piece for piece in pieces) == 1


def without_last_bits(values, bits):
    info = dtypes.finfo(values.dtype)
    return rounded(dtypes.widen(values), info.nmant - bits, info.minexp).astype(values.dtype)


@pytest.mark.parametrize(
    "name", [name for name in unary.FUNCTIONS if oracle_of(name, "float32").tolerance.tolerance]
)
def test_a_loss_of_four_bits_is_seen_and_of_three_in_most_functions(name):
    harness = unary.unary.build(name, "float32", (2000,))

    def right(x):
        return np.ma.getdata(harness.reference(dtypes.widen(x))).astype(np.float32)

    lost = 3 if harness.tolerance.ulps <= 4 else 4
    assert not failing_inputs(harness, "float32", right)
    assert failing_inputs(harness, "float32", lambda x: without_last_bits(right(x), lost), ["typical"])


@pytest.mark.parametrize("name", ["exp2", "expm1", "log1p", "cbrt", "tan", "sinh", "acosh", "atanh"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_numpy_passes_in_the_same_dtype(name, dtype):
    assert not failing_inputs(unary.unary.build(name, dtype), dtype, getattr(np, name))


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "sin", "cosh", "tanh", "acos", "asinh", "atanh"])
def test_the_c_library_passes_in_complex64(name):
    harness = complex_plane.complex_function.build(name, "complex64")
    assert not failing_inputs(harness, "complex64", getattr(np, name))


def real(name, dtype="float32"):
    return unary.unary.build(name, dtype), dtype


def pair(name):
    return arithmetic.arithmetic.build(name, "float32"), "float32"


def whole(name):
    return integers.integer.build(name, "int32"), "int32"


def plane(name):
    return complex_plane.complex_function.build(name, "complex64"), "complex64"


def ordered(name, dtype="float32"):
    return ordering.pairwise.build(name, dtype), dtype


def in_double(function):
    return lambda *args: function(*map(dtypes.widen, args)).astype(args[0].dtype)


def truncated_to_bfloat16(x):
    return (x.view(np.uint32) >> 16).astype(np.uint16).view("bfloat16")


# Each: a harness and its dtype, a plausible but wrong implementation, and the input that must expose it.
FAULTS = {
    "naive expm1": (*real("expm1"), lambda x: np.exp(x) - 1, "tiny"),
    "naive asinh": (*real("asinh"), lambda x: np.log(x + np.sqrt(x * x + 1)), "near_sqrt_limits"),
    "crude reduction": (*real("sin"), lambda x: np.sin(x % np.float32(2 * np.pi)), "near_half_pi"),
    "float64 in float32": (*real("log", "float64"), lambda x: np.log(x, dtype="f4").astype("f8"), "typical"),
    "round by adding": (*real("round"), lambda x: np.trunc(x + np.copysign(0.5, x)), "near_halves"),
    "lost zero sign": (*real("neg"), lambda x: 0 - x, "special"),
    "erfc as 1 - erf": (*real("erfc"), lambda x: 1 - scipy_special.erf(x), "moderate"),
    "pow through exp": (*pair("pow"), lambda x, y: np.exp(y * np.log(x)), "any_result"),
    "rem through div": (*pair("rem"), lambda x, y: x - y * np.trunc(x / y), "whole_quotient"),
    "fma rounded twice": (*pair("fma"), in_double(lambda a, b, c: a * b + c), "just_off_a_tie"),
    "floor division": (*whole("div"), np.floor_divide, "typical"),
    "division in floats": (
        *whole("div"),
        lambda x, y: (x.astype("f4") / y.astype("f4")).astype("i4"),
        "divisible",
    ),
    "shift modulo width": (*whole("shift_left"), lambda x, n: x << n % 32, "past_width"),
    "unscaled abs": (*plane("abs"), lambda z: np.sqrt(z.real**2 + z.imag**2), "huge"),
    "unscaled div": (*plane("div"), lambda x, y: x * y.conj() / (y * y.conj()).real, "tiny"),
    "max drops NaN": (*ordered("max"), np.fmax, "special"),
    "compared as floats": (
        *ordered("lt", "int32"),
        lambda x, y: x.astype("f4") < y.astype("f4"),
        "neighbours",
    ),
    "truncating convert": (
        conversions.convert_element_type.build("float32", "bfloat16"),
        "float32",
        truncated_to_bfloat16,
        "ties",
    ),
    "igammac as 1 - igamma": (
        special.special_function.build("igammac", "float32"),
        "float32",
        lambda a, x: 1 - scipy_special.gammainc(a, x),
        "tails",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_plausible_fault_is_seen(fault):
    harness, dtype, implementation, exposing = FAULTS[fault]
    with np.errstate(all="ignore"):
        args = harness.inputs[exposing](np.random.default_rng(0))
        measures = list(judge(harness, dtype, args, implementation(*args)))
    assert [measure.check for measure in measures if not measure.ok] == ["values"]


@pytest.mark.parametrize("name", special.FUNCTIONS)
def test_conditioning_forgives_rounding_and_little_more(name):
    harness = special.special_function.build(name, "float32")
    right = in_double(lambda *args: np.ma.getdata(harness.reference(*args)))
    assert not failing_inputs(harness, "float32", right)
    assert failing_inputs(harness, "float32", lambda *args: right(*args) * np.float32(1 + 1e-4), ["typical"])
