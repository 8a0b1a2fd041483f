"""Derivatives of primitives whose own cases have no smooth reference."""

from functools import partial

import numpy as np
from jax import lax

from jax_conformance import Derivative, Harness, Residual, Spec, Ulp, dtypes, families, harnesses, inputs
from jax_conformance.suites.lax._families import distinct
from jax_conformance.suites.lax._grids import MATRIX, full

GRAD = full(variant=["grad"])


@harnesses(["convert_element_type", "reduce_precision"], GRAD, aspect="slope")
def rounding(primitive: str, dtype: str) -> Harness:
    """The slope is 1, and a tangent may be rounded as the value is."""
    is_conversion = primitive == "convert_element_type"
    options = {"new_dtype": "float16"} if is_conversion else {"exponent_bits": 8, "mantissa_bits": 10}
    ulps = 1 if is_conversion else dtypes.eps("float16") / dtypes.eps(dtype)
    return Harness(
        fn=partial(getattr(lax, primitive), **options),
        inputs=families(MATRIX, dtype, [inputs.nonzero]),
        reference=lambda x: x,
        tolerance=Ulp(ulps),
        returns=Spec("float16" if is_conversion else dtype),
        derivative=Derivative(tolerance=4 * ulps),
    )


@harnesses(["approx_max_k", "approx_min_k"], GRAD, aspect="slope")
def at_full_recall(primitive: str, dtype: str) -> Harness:
    sign = -1 if primitive == "approx_max_k" else 1
    return Harness(
        fn=lambda x: getattr(lax, primitive)(x, 3, recall_target=1.0)[0],
        inputs=families(MATRIX, dtype, [distinct]),
        reference=lambda x: sign * np.sort(sign * x)[:, :3],
    )


@harnesses("associative_scan", GRAD, aspect="slope")
def running_product(dtype: str) -> Harness:
    return Harness(
        fn=partial(lax.associative_scan, lax.mul, reverse=True),
        inputs=families((7, 3), dtype, [inputs.normal, inputs.with_zeros]),
        reference=lambda x: np.cumprod(x[::-1], 0)[::-1],
        tolerance=Residual(16),
    )
