"""Functions of one element of each argument."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jax_conformance import dtypes
from jax_conformance.suites._calls.arguments import (
    COARSE,
    EXTREME,
    FINITE,
    INFINITIES,
    NANS,
    ORDINARY,
    SMALL,
    TIED,
    edges,
    mask,
    whole,
)
from jax_conformance.suites._calls.rows import NARROW, discrete, each, elementwise, exact, positionally

Function = Callable[..., Any]
POSITIVE, UNIT = (0.125, 4.125), (-0.875, 0.875)
REAL, NUMERIC = "biuf", "iufc"
STEPS = "its slope is zero, as the `lax` suite checks"
NOT_FINITE = "its arguments are not finite"
CONSTANTS = [{"constant": [0, 1, -1, 2, 3, 0.5, -0.5, -2.0]}]


def _has_no_quotient(x: np.ndarray, y: np.ndarray) -> Any:
    """StableHLO leaves these integer divisions to the device."""
    return x.dtype.kind in "iu" and (y == 0) | (
        (x == np.iinfo(x.dtype).min) & (y == np.array(-1).astype(y.dtype))
    )


def _is_wide_shift(x: np.ndarray, count: np.ndarray) -> Any:
    return (count < 0) | (count >= dtypes.bits(x.dtype))


def _has_no_direction(real: np.ndarray, imaginary: np.ndarray) -> Any:
    return np.isnan(real) | np.isnan(imaginary) | np.isinf(real) & np.isinf(imaginary)


def _with_constant(function: Function, x: Any, constant: float) -> Any:
    """A Python scalar is weakly typed, and a compiler can see its value."""
    return function(x, constant), function(constant, x)


def _is_negative_zero(function: Function, *args: Any) -> Any:
    result = function(*args)
    return (result == 0) & result.__array_namespace__().signbit(result)


def _of_parts(function: Function, real: Any, imaginary: Any) -> Any:
    """Arithmetic would make NaN of an infinite part."""
    if isinstance(real, np.ndarray):
        return function(np.stack([real, imaginary], axis=-1).view(np.complex128)[..., 0])
    return function(lax.complex(real, imaginary))


def _ignoring_dtype(function: Function, *args: Any, narrow: str, **options: Any) -> Any:
    return function(*args, **options)


def _in_dtype(function: Function, *args: np.ndarray, narrow: str) -> Any:
    return dtypes.widen(function(*(dtypes.cast(x, narrow) for x in args)))


def _normal_spacing(function: Function, x: np.ndarray, narrow: str) -> Any:
    spacing = _in_dtype(function, x, narrow=narrow)
    return np.ma.array(spacing, mask=~(np.abs(spacing) >= dtypes.tiny(narrow)))


def _to_numbers(function: Function, x: np.ndarray, narrow: str, **options: Any) -> Any:
    largest = dtypes.huge(narrow) if dtypes.is_inexact(narrow) else 0
    return function(x, **{"posinf": largest, "neginf": -largest, **options})


# For functions whose answer depends on the dtype's own limits.
of_the_dtype = partial(exact, values=EXTREME, base={"narrow": NARROW}, call=_ignoring_dtype, oracle=_in_dtype)

with_a_constant = partial(
    elementwise,
    kinds="f",
    aspect="constant",
    base={"constant": 1.5},
    options=CONSTANTS,
    call=_with_constant,
    domain=POSITIVE,
)

zero_sign = partial(discrete, kinds="f", aspect="zero_sign", call=_is_negative_zero, empty=None)

ROWS = [
    # Other rows take the two zeros for equal.
    zero_sign("negative absolute floor ceil trunc rint round sqrt sin tanh", "e", values=COARSE),
    zero_sign("add subtract multiply divide copysign floor_divide remainder fmod", "e", "e", values=COARSE),
    *(
        row(
            names,
            "e",
            "e",
            dtypes=["float32", "float64"],
            aspect="parts",
            call=_of_parts,
            values=[edges],
            empty=None,
        )
        for row, names in (
            (discrete, "isfinite isinf isnan iscomplex"),
            (partial(elementwise, no_slope=NOT_FINITE), "absolute"),
            (partial(elementwise, no_slope=NOT_FINITE, open_at=_has_no_direction), "sign"),
        )
    ),
    elementwise(
        "sin cos tan sinh cosh tanh exp exp2 expm1 arctan (atan) arcsinh (asinh)",
        "e",
        domain=UNIT,
    ),
    # At an infinity NumPy gives NaN, and JAX the limit.
    elementwise("sinc", "e", values=(*ORDINARY, *COARSE, *NANS, INFINITIES, SMALL), open_at=np.isinf),
    elementwise("log log2 log10 log1p sqrt", "e", domain=POSITIVE),
    elementwise("arcsin (asin) arccos (acos) arctanh (atanh)", "e", domain=UNIT),
    elementwise("arccosh (acosh)", "e", domain=(1.125, 5.125)),
    elementwise("square", "e", kinds=NUMERIC),
    elementwise("reciprocal", "e", domain=POSITIVE, to_float=True),
    elementwise("cbrt", "e", kinds=REAL, domain=POSITIVE),
    elementwise("i0", "e", kinds=REAL, values=FINITE),
    elementwise("deg2rad (radians) rad2deg (degrees)", "e", kinds=REAL),
    elementwise("absolute (abs) sign", "e", kinds=NUMERIC, seams=()),
    elementwise("fabs", "e", kinds=REAL, seams=()),
    elementwise("angle", "e", options=each(deg=[True]), domain=POSITIVE),
    exact("negative positive conjugate (conj) real imag", "e", kinds=NUMERIC, values=EXTREME),
    exact("floor ceil trunc", "e", kinds="iuf", values=EXTREME, no_slope=STEPS),
    exact("rint", "e", kinds="fc", values=(*EXTREME, *COARSE), no_slope=STEPS),
    exact("round (around)", "e", kinds=NUMERIC, values=(*EXTREME, *COARSE), no_slope=STEPS),
    elementwise(
        "round",
        "e",
        kinds="fc",
        values=COARSE,
        aspect="decimals",
        base={"decimals": 1},
        options=each(decimals=[2, -1, 30]),
        no_slope=STEPS,
    ),
    exact("modf", "e", kinds=REAL, values=EXTREME, seams=()),
    exact("frexp", "e", kinds=REAL, values=EXTREME, domain=POSITIVE, open_at=lambda x: ~np.isfinite(x)),
    elementwise("ldexp", "e", whole("e", -4, 4), kinds=REAL),
    elementwise("ldexp", "e", whole("e", -300, 300), kinds="f", aspect="far", no_slope="it overflows"),
    of_the_dtype("spacing", "e", kinds="f", no_slope=STEPS, oracle=_normal_spacing),
    of_the_dtype("nextafter", "e", "e", kinds="f", no_slope=STEPS),
    of_the_dtype("nan_to_num", "e", oracle=_to_numbers, options=each(nan=[3.0], posinf=[0.0], neginf=[0.0])),
    discrete("isfinite isinf isnan iscomplex isreal logical_not", "e", values=EXTREME),
    discrete("isneginf isposinf signbit", "e", kinds=REAL, values=EXTREME),
    discrete("invert (bitwise_invert) (bitwise_not)", "e", kinds="biu", values=EXTREME),
    discrete("bitwise_count", "e", kinds="iu", values=EXTREME),
    # Two arguments.
    elementwise(
        "add multiply divide (true_divide)", "e", "e", is_mixed=True, domain=POSITIVE, seams=[(0, 1)]
    ),
    elementwise("subtract", "e", "e", kinds=NUMERIC, is_mixed=True),
    elementwise(
        "hypot logaddexp logaddexp2", "e", "e", kinds=REAL, is_mixed=True, seams=[(0, 1), (1, 0), (1, 1)]
    ),
    elementwise("arctan2 (atan2)", "e", "e", kinds=REAL, is_mixed=True, seams=[(0, 1), (1, 0), (-1, 0)]),
    elementwise(
        "power (pow)", "e", "e", kinds="fc", is_mixed=True, domain=POSITIVE, seams=[(1, 0), (1, 1), (2, 0)]
    ),
    elementwise(
        "power",
        "e",
        whole("e", 0, 9, "uint8"),
        dtypes=["float32", "complex64", "bfloat16", "int32", "uint8", "uint32", "int64"],
        aspect="integer",
        seams=[(0, 0), (0, 1), (0, 2)],
    ),
    elementwise("float_power", "e", "e", domain=POSITIVE, to_float=True),
    exact("maximum minimum fmax fmin", "e", "e", values=(*EXTREME, *TIED), is_mixed=True),
    exact("copysign", "e", "e", kinds=REAL, values=EXTREME, seams=()),
    exact("heaviside", "e", "e", kinds=REAL, values=EXTREME, no_slope=STEPS),
    elementwise(
        "floor_divide remainder (mod) fmod divmod",
        "e",
        "e",
        kinds="iuf",
        is_mixed=True,
        open_at=_has_no_quotient,
        domain=POSITIVE,
    ),
    discrete("gcd lcm", "e", "e", kinds="iu", values=(*ORDINARY, *COARSE), is_mixed=True),
    # Few, since a loop that cannot negate the lowest value costs a whole time-out.
    discrete("gcd lcm", "e", "e", aspect="ends", dtypes=["int16", "uint32"], values=[edges], empty=None),
    discrete(
        "equal not_equal less less_equal greater greater_equal",
        "e",
        "e",
        values=(*EXTREME, *TIED),
        is_mixed=True,
    ),
    discrete("logical_and logical_or logical_xor", "e", "e", values=EXTREME),
    discrete("bitwise_and bitwise_or bitwise_xor", "e", "e", kinds="biu", values=EXTREME, is_mixed=True),
    discrete(
        "left_shift (bitwise_left_shift) right_shift (bitwise_right_shift)",
        "e",
        "e",
        kinds="iu",
        values=EXTREME,
        open_at=_is_wide_shift,
    ),
    discrete("isclose", "e", "e", values=(*EXTREME, *TIED), options=each(equal_nan=[True])),
    discrete(
        "isclose allclose",
        "p",
        "p",
        values=COARSE,
        aspect="tolerances",
        base={"rtol": 0.25, "atol": 0.5},
        options=[{"rtol": [0, 2.0], "atol": [0, 4.0]}],
    ),
    with_a_constant("add subtract multiply maximum hypot arctan2 logaddexp", "e"),
    with_a_constant("divide", "e", rough={"constant": [0]}),
    # NumPy takes a square root for the power 0.5, which makes NaN of -inf.
    with_a_constant("power float_power", "e", open_at=np.isneginf, rough={"constant": [-1, -0.5, -2.0]}),
    elementwise(
        "floor_divide remainder fmod",
        "e",
        kinds="iuf",
        aspect="constant",
        base={"y": 3},
        options=each(y=[1, 2, 8]),
        call=positionally,
        domain=POSITIVE,
    ),
    elementwise(
        "frompyfunc",
        "e",
        "e",
        kinds="f",
        call=lambda f, x, y: f(lambda x, y: x - 2 * y, 2, 1)(x, y).astype(x.dtype),
        values=FINITE,
    ),
    # Three.
    exact("where", mask("mn"), "n", "m1", values=EXTREME),
    exact("clip", "mn", "n", "m1", kinds=REAL, values=EXTREME),
    exact(
        "clip",
        "e",
        kinds="iuf",
        aspect="constant",
        values=EXTREME,
        base={"low": 1, "high": 3},
        options=[{"low": [None, 0, 5], "high": [None, 0, 3]}],
        call=positionally,
    ),
]
