"""Ways in which an elementwise function, a comparison or a conversion goes wrong."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import (
    Rule,
    changes,
    is_real,
    lose_bits,
)


@changes("exp")
def exp_loses_four_bits(sound: Rule, x: Any, **_: Any) -> Any:
    return lose_bits(sound(x), 4)


@changes("exp")
def exp_overflows_with_its_power_of_two(sound: Rule, x: Any, **_: Any) -> Any:
    if x.dtype not in (jnp.float32, jnp.float64):
        return sound(x)
    # In 2**n * exp(r) with n rounded to nearest, 2**n is infinite half a binade before the result is.
    return jnp.where(x > (jnp.finfo(x.dtype).maxexp - 0.5) * math.log(2), jnp.inf, sound(x))


@changes("log")
def complex_log_ignores_the_side_of_the_cut(sound: Rule, x: Any, **_: Any) -> Any:
    return sound(lax.complex(x.real, jnp.where(x.imag == 0, 0, x.imag)) if jnp.iscomplexobj(x) else x)


@changes("log1p")
def log1p_is_log_of_a_sum(sound: Rule, x: Any, **_: Any) -> Any:
    return jnp.log(1 + x) if x.dtype == jnp.float64 else sound(x)


@changes("pow")
def double_pow_is_exp_of_a_log(sound: Rule, x: Any, y: Any) -> Any:
    if x.dtype != jnp.float64 or y.dtype != jnp.float64:
        return sound(x, y)
    ordinary = (x > 0) & jnp.isfinite(x) & jnp.isfinite(y)
    return jnp.where(ordinary, jnp.exp(y * jnp.log(x)), sound(x, y))


@changes("sin")
def sin_reduces_large_arguments_naively(sound: Rule, x: Any, **_: Any) -> Any:
    return sound(jnp.where(abs(x) > 1e5, jnp.fmod(x, 2 * jnp.pi), x) if is_real(x) else x)


@changes("tanh")
def tanh_saturates_early(sound: Rule, x: Any, **_: Any) -> Any:
    return jnp.where(abs(x) > 6, jnp.sign(x), sound(x)) if x.dtype == jnp.float32 else sound(x)


@changes("lgamma")
def lgamma_by_stirling_too_soon(sound: Rule, x: Any) -> Any:
    stirling = (x - 0.5) * jnp.log(x) - x + 0.9189385332046727 + 1 / (12 * x)
    return jnp.where((x > 30) & (x < 1e3), stirling, sound(x))


@changes("igamma")
def igamma_by_a_normal_approximation_past_shape_200(sound: Rule, a: Any, x: Any, **_: Any) -> Any:
    if a.dtype != jnp.float64:
        return sound(a, x)
    normal = (jnp.cbrt(x / a) - 1 + 1 / (9 * a)) * 3 * jnp.sqrt(a)
    return jnp.where((a > 200) & jnp.isfinite(a) & (x > 0), lax.erfc(-normal * 0.5**0.5) / 2, sound(a, x))


@changes("abs")
def complex_abs_is_not_scaled(sound: Rule, x: Any) -> Any:
    return jnp.sqrt(x.real**2 + x.imag**2) if jnp.iscomplexobj(x) else sound(x)


@changes("round")
def round_adds_a_half(sound: Rule, x: Any, *, rounding_method: Any) -> Any:
    away = rounding_method == lax.RoundingMethod.AWAY_FROM_ZERO
    return jnp.copysign(jnp.floor(abs(x) + 0.5), x) if away else sound(x)


@changes("max")
def max_drops_a_nan_on_the_right(sound: Rule, x: Any, y: Any) -> Any:
    return jnp.where(jnp.isnan(y), x, sound(x, y)) if is_real(x) else sound(x, y)


@changes("clamp")
def clamp_applies_the_lower_bound_last(sound: Rule, low: Any, x: Any, high: Any) -> Any:
    clamped = sound(low, x, high)
    return clamped if jnp.iscomplexobj(x) else jnp.where(low > clamped, low, clamped)


@changes("div")
def integer_division_goes_through_floats(sound: Rule, x: Any, y: Any) -> Any:
    if x.dtype != jnp.int32:
        return sound(x, y)
    return jnp.where(
        y == 0, sound(x, y), jnp.trunc(x.astype("float32") / y.astype("float32")).astype(x.dtype)
    )


@changes("rem")
def float_remainder_goes_through_the_quotient(sound: Rule, x: Any, y: Any) -> Any:
    if x.dtype != jnp.float32:
        return sound(x, y)
    cheap = jnp.copysign(x - jnp.trunc(x / y) * y, x)
    return jnp.where(jnp.isfinite(cheap), cheap, sound(x, y))


@changes("lt")
def vector_int64_comparison_takes_the_low_word_as_signed(sound: Rule, x: Any, y: Any, **_: Any) -> Any:
    if x.dtype != jnp.int64 or max(x.size, y.size) < 8:
        return sound(x, y)
    return sound(*(lax.bitwise_xor(each, lax.full_like(each, 2**31)) for each in (x, y)))


@changes("shift_right_logical")
def shift_count_wraps(sound: Rule, x: Any, count: Any) -> Any:
    return sound(x, count & jnp.asarray(8 * x.dtype.itemsize - 1, count.dtype))


@changes("clz")
def clz_reads_the_exponent_of_a_rounded_float(sound: Rule, x: Any) -> Any:
    if x.dtype not in (jnp.int32, jnp.uint32):
        return sound(x)
    exponent = (lax.bitcast_convert_type(x.astype("float32"), "int32") >> 23) - 127
    return jnp.where(x > 0, jnp.maximum(31 - exponent, 0).astype(x.dtype), sound(x))


@changes("convert_element_type")
def conversion_to_bfloat16_truncates(sound: Rule, x: Any, *, new_dtype: Any, **_: Any) -> Any:
    if (x.dtype, new_dtype) != (jnp.float32, jnp.bfloat16):
        return sound(x)
    return sound(lax.bitcast_convert_type(lax.bitcast_convert_type(x, "uint32") >> 16 << 16, "float32"))


@changes("convert_element_type")
def conversion_to_uint32_saturates_as_signed(sound: Rule, x: Any, *, new_dtype: Any, **_: Any) -> Any:
    converted = sound(x)
    if (x.dtype, new_dtype) != (jnp.float32, jnp.uint32):
        return converted
    return lax.min(converted, lax.full_like(converted, 2**31 - 1))
