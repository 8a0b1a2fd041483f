"""Wrong rewrites of arithmetic, comparisons, selects, shifts and conversions."""

import math
from typing import Any

import numpy as np
from jax import lax
from matching import (
    COMPARISONS,
    as_power,
    bits,
    compared_with_number,
    either_way,
    fits,
    floats,
    ints,
    same,
    with_number,
)
from rewriting import Op, rewrites

_ANY_COMPARISON = " ".join(COMPARISONS)
_OPPOSITES = {"lt": lax.ge, "le": lax.gt, "gt": lax.le, "ge": lax.lt}


@rewrites("div", lambda x: lax.div(x, 4), ints(-7, 9))
def division_becomes_a_shift(op: Op) -> Any:
    """x / 2^k becomes x >> k, which rounds a negative x the other way."""
    if not (match := with_number(op, "iu")):
        return None
    x, divisor = match
    if divisor < 2 or divisor.bit_count() != 1:
        return None
    shift = lax.shift_right_arithmetic if x.is_a("i") else lax.shift_right_logical
    return op.spread(shift(x.value, x.number(divisor.bit_length() - 1)))


@rewrites("rem", lambda x: lax.rem(lax.rem(x, 5), 3), ints(4, 7))
def remainders_keep_the_smaller_modulus(op: Op) -> Any:
    """x % a % b becomes x % min(a, b), though a smaller b need not divide a."""
    outer = with_number(op, "iu")
    inner = outer and with_number(outer[0].made_by("rem"), "iu")
    if not inner or (modulus := min(inner[1], outer[1])) < 1:
        return None
    x = inner[0]
    return op.spread(lax.rem(x.value, x.number(modulus)))


@rewrites("sqrt", lambda x: lax.sqrt(x * x), floats(-3, 2))
def root_cancels_a_square(op: Op) -> Any:
    """sqrt(x²) becomes x, not |x|."""
    power = as_power(op.operands[0])
    return power[0].value if power and power[1] == 2 and power[0].is_a("f") else None


@rewrites("integer_pow", lambda x: lax.integer_pow(-x, -1), floats(2, 4))
def negation_leaves_a_power(op: Op) -> Any:
    """(-x)^n becomes ±x^n by C's test n % 2 == 1, which no negative n passes."""
    if not (negation := op.operands[0].made_by("neg")):
        return None
    power = op.bind(*negation.values)
    return lax.neg(power) if math.fmod(op.params["y"], 2) == 1 else power


@rewrites("not", lambda x, y: ~(x < y), floats(1, np.nan), floats(2, 2))
def negated_comparison_is_inverted(op: Op) -> Any:
    """not (x < y) becomes x >= y, also where one may be NaN."""
    comparison = op.operands[0].made_by(*_OPPOSITES)
    return _OPPOSITES[comparison.name](*comparison.values) if comparison else None


@rewrites(_ANY_COMPARISON, lambda x: x + 100 < 120, np.uint8([10, 200]))
def addend_crosses_a_comparison(op: Op) -> Any:
    """x + a < b becomes x < b - a, though the sum may wrap."""
    compared = compared_with_number(op, "iu")
    added = compared and with_number(compared[1].made_by("add"), "iu")
    if not added:
        return None
    (name, _, b), (x, a) = compared, added
    return op.spread(COMPARISONS[name](x.value, x.number(b - a))) if fits(b - a, x) else None


@rewrites(
    "select_n",
    lambda p, q, x, y: lax.select(p, lax.select(q, y, x), y),
    *(np.array([True, True]), np.array([True, False]), floats(1, 2), floats(3, 4)),
)
def selects_with_a_shared_arm_merge(op: Op) -> Any:
    """p ? (q ? x : y) : y becomes p & q ? x : y, on whichever side the inner y is."""
    p, *arms = op.operands
    if not p.is_a("b") or len(arms) != 2:
        return None
    for side, shared in enumerate(reversed(arms)):
        inner = arms[side].made_by("select_n")
        if not inner or len(inner.operands) != 3 or not inner.operands[0].is_a("b"):
            continue
        q, *inner_arms = inner.operands
        others = [arm for arm in inner_arms if not same(arm, shared)]
        if len(others) != 1:
            continue
        if side:
            return lax.select(lax.bitwise_and(p.value, q.value), others[0].value, shared.value)
        return lax.select(lax.bitwise_or(p.value, q.value), shared.value, others[0].value)
    return None


@rewrites("max", lambda x: lax.max(lax.min(x, 1.0), 3.0), floats(0, 5))
def bounds_become_a_clamp(op: Op) -> Any:
    """max(min(x, high), low) becomes a clamp, in which the other bound wins if they cross."""
    for capped, low in either_way(op):
        inner = capped.made_by("min")
        if not inner or low.constant is None or not low.is_a("iuf"):
            continue
        for x, high in either_way(inner):
            if high.constant is not None:
                return lax.min(lax.max(x.value, low.value), high.value)
    return None


@rewrites("shift_left shift_right_logical shift_right_arithmetic", lambda x: (x << 5) << 4, np.uint8([1, 3]))
def shift_counts_add_up(op: Op) -> Any:
    """Two shifts become one, whose count wraps at the width of the type."""
    outer = with_number(op, "iu")
    inner = outer and with_number(outer[0].made_by(op.name), "iu")
    if not inner:
        return None
    x, counts = inner[0], (inner[1], outer[1])
    if not all(0 <= count < bits(x) for count in counts):
        return None
    return op.spread(op.bind(x.value, x.number(sum(counts) % bits(x))))


@rewrites("shift_right_logical shift_right_arithmetic", lambda x: (x << 4) >> 4, np.int8([3, 12]))
def shift_and_back_becomes_a_mask(op: Op) -> Any:
    """(x << k) >> k becomes a mask, also where the right shift extends the sign."""
    outer = with_number(op, "iu")
    inner = outer and with_number(outer[0].made_by("shift_left"), "iu")
    if not inner:
        return None
    x, count = inner
    if count != outer[1] or not 0 < count < bits(x):
        return None
    return op.spread(lax.bitwise_and(x.value, x.number(2 ** (bits(x) - count) - 1)))


@rewrites("convert_element_type", lambda x: x.astype("int32").astype("float32"), floats(1.5, -2.75))
def round_trip_is_dropped(op: Op) -> Any:
    """A conversion there and back is dropped if the type between is as wide, even an integer."""
    middle = op.operands[0]
    if not (inner := middle.made_by("convert_element_type")):
        return None
    x = inner.operands[0]
    # Between floats this would be extra precision, which is legal.
    if not (x.is_a("iuf") and middle.is_a("iu" if x.is_a("f") else "iuf")):
        return None
    return x.value if x.dtype == op.dtype and bits(middle) >= bits(x) else None


@rewrites(_ANY_COMPARISON, lambda x: x.astype("float32") < 2.5, ints(1, 2, 3))
def comparison_is_done_in_integers(op: Op) -> Any:
    """float(i) < c becomes i < int(c), though c may have a fraction."""
    compared = compared_with_number(op, "f")
    conversion = compared and compared[1].made_by("convert_element_type")
    if not conversion:
        return None
    name, x, number = compared[0], conversion.operands[0], compared[2]
    if not x.is_a("iu") or not fits(number, x):
        return None
    return op.spread(COMPARISONS[name](x.value, x.number(number)))
