"""What the dtypes, `precision` and `preferred_element_type` of a product promise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.rule import Unjudged
from jax_conformance.harness.semantics.rules.elements import extremes
from jax_conformance.harness.semantics.rules.sums import BFLOAT16_BITS, Sum, precision_of

# The bits of a float32 operand that a precision promises: bfloat16, TF32, or all of them.
OPERAND_BITS = {"DEFAULT": BFLOAT16_BITS, "HIGH": 11, "HIGHEST": 24}


class Algorithm(NamedTuple):
    # The type whose range the operands get, and the bits of them that are kept.
    converted_to: str
    operand_bits: int
    accumulator: str


# Three passes keep two pieces of each operand, but drop the product of the two lesser ones.
ALGORITHMS = {
    "F16_F16_F16": Algorithm("float16", operand_bits=11, accumulator="float16"),
    "F16_F16_F32": Algorithm("float16", operand_bits=11, accumulator="float32"),
    "BF16_BF16_BF16": Algorithm("bfloat16", operand_bits=8, accumulator="bfloat16"),
    "BF16_BF16_F32": Algorithm("bfloat16", operand_bits=8, accumulator="float32"),
    "BF16_BF16_F32_X3": Algorithm("bfloat16", operand_bits=14, accumulator="float32"),
    "BF16_BF16_F32_X6": Algorithm("bfloat16", operand_bits=22, accumulator="float32"),
    "BF16_BF16_F32_X9": Algorithm("bfloat16", operand_bits=24, accumulator="float32"),
    "TF32_TF32_F32": Algorithm("float32", operand_bits=11, accumulator="float32"),
    "TF32_TF32_F32_X3": Algorithm("float32", operand_bits=20, accumulator="float32"),
    "F32_F32_F32": Algorithm("float32", operand_bits=24, accumulator="float32"),
    "F64_F64_F64": Algorithm("float64", operand_bits=53, accumulator="float64"),
}
# An accumulator that may be imprecise is held to the least that any device has.
IMPRECISE = "bfloat16"
# At the default precision, XLA lets a GPU add float8 products in its tensor cores, which keep this many bits.
# The figure is Hopper's, from sections 3.3.2 and 3.5.2 of the DeepSeek-V3 report.
FAST_SUM_BITS = 14


def result_type(types: Sequence[str], preferred: Any) -> str:
    """Of mixed operands, the one with more range wins, and then the one with more bits."""

    def rank(dtype: str) -> tuple[Any, ...]:
        if dtypes.is_inexact(dtype):
            return 2 if dtypes.kind(dtype) == "c" else 1, dtypes.finfo(dtype).maxexp, precision_of(dtype)
        low, high = map(int, extremes(dtype))
        return 0, high - low, low < 0

    return max(types, key=rank) if preferred is None else np.dtype(preferred).name


def _bits(dtype: str) -> int:
    return precision_of(dtype) if dtypes.is_inexact(dtype) else int(extremes(dtype)[1]).bit_length()


def _algorithm(precision: Any, types: Sequence[str], result: str) -> Algorithm:
    if not hasattr(precision, "name"):
        # A `DotAlgorithm`. It does not say which products of pieces it takes, so one piece must do.
        pieces = [
            np.dtype(each).name for each in (precision.lhs_precision_type, precision.rhs_precision_type)
        ]
        accumulator = IMPRECISE if precision.allow_imprecise_accumulation else precision.accumulation_type
        return Algorithm(min(pieces, key=dtypes.huge), min(map(_bits, pieces)), np.dtype(accumulator).name)
    if precision.name in ALGORITHMS:
        return ALGORITHMS[precision.name]
    if precision.name.startswith("ANY_F8") and all(each.startswith("float8") for each in types):
        accumulator = "float32" if "_F32" in precision.name else result
        if precision.name.endswith("FAST_ACCUM"):
            accumulator = IMPRECISE
        return Algorithm("float32", operand_bits=24, accumulator=accumulator)
    raise Unjudged(f"the accuracy of the algorithm {precision.name} is not known")


def product_model(
    operand_dtypes: Sequence[str],
    precision: Any,
    preferred_element_type: Any,
    least_bits: int = BFLOAT16_BITS,
) -> Sum:
    """For a sum of products of the first two operands, on a device that keeps `least_bits` of a float32."""
    types = operand_dtypes[:2]
    result = result_type(types, preferred_element_type)
    # JAX calls `preferred_element_type` a hint, but a narrower sum could overflow where the result does not.
    model = Sum(result, factors=2, operands=(0, 1))
    if not dtypes.is_inexact(result):
        return model
    if precision is None or getattr(precision, "name", "") in OPERAND_BITS:
        precision = (precision, precision)
    if isinstance(precision, tuple) and not hasattr(precision, "accumulation_type"):
        names = {each.name if each else "DEFAULT" for each in precision}
        kept = max(min(OPERAND_BITS[name] for name in names), least_bits)
        if names == {"DEFAULT"} and all(each.startswith("float8") for each in types):
            model = replace(model, sum_bits=min(FAST_SUM_BITS, model.bits))
        # Integers become floats first.
        floats = [each if dtypes.is_inexact(each) else result for each in types if _bits(each) > kept]
        if kept < OPERAND_BITS["HIGHEST"] and "float32" in map(dtypes.real_of, floats):
            model = replace(model, operand_bits=kept)
        # A backend may convert the operands to the result's type before it multiplies.
        shrinks = any(dtypes.is_inexact(each) and dtypes.huge(each) > dtypes.huge(result) for each in types)
        if shrinks:
            bits = min(model.operand_bits or _bits(result), _bits(result))
            model = replace(model, operand_bits=bits, converted_to=result)
        return model
    converted_to, kept, accumulator = _algorithm(precision, types, result)
    return replace(
        model,
        accumulator=dtypes.complex_of(accumulator) if dtypes.kind(result) == "c" else accumulator,
        operand_bits=kept if kept < max(map(_bits, types)) else None,
        converted_to=converted_to,
        rounded_to=result if _bits(result) < _bits(accumulator) else None,
    )
