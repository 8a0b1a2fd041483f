"""Ways in which the other kernels go wrong."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, changes, is_inexact, is_real, lose_bits


@changes("exp")
def exp_loses_four_bits(sound: Rule, x: Any, **_: Any) -> Any:
    return lose_bits(sound(x), 4)


@changes("log1p")
def log1p_is_log_of_a_sum(sound: Rule, x: Any, **_: Any) -> Any:
    return jnp.log(1 + x) if x.dtype == jnp.float64 else sound(x)


@changes("sin")
def sin_reduces_large_arguments_naively(sound: Rule, x: Any, **_: Any) -> Any:
    return sound(jnp.where(abs(x) > 1e5, jnp.fmod(x, 2 * jnp.pi), x) if is_real(x) else x)


@changes("tanh")
def tanh_saturates_early(sound: Rule, x: Any, **_: Any) -> Any:
    return jnp.where(abs(x) > 6, jnp.sign(x), sound(x)) if x.dtype == jnp.float32 else sound(x)


@changes("abs")
def complex_abs_is_not_scaled(sound: Rule, x: Any) -> Any:
    return jnp.sqrt(x.real**2 + x.imag**2) if jnp.iscomplexobj(x) else sound(x)


@changes("log")
def complex_log_ignores_the_side_of_the_cut(sound: Rule, x: Any, **_: Any) -> Any:
    return sound(lax.complex(x.real, jnp.where(x.imag == 0, 0, x.imag)) if jnp.iscomplexobj(x) else x)


@changes("round")
def round_adds_a_half(sound: Rule, x: Any, *, rounding_method: Any) -> Any:
    away = rounding_method == lax.RoundingMethod.AWAY_FROM_ZERO
    return jnp.copysign(jnp.floor(abs(x) + 0.5), x) if away else sound(x)


@changes("max")
def max_drops_a_nan_on_the_right(sound: Rule, x: Any, y: Any) -> Any:
    return jnp.where(jnp.isnan(y), x, sound(x, y)) if is_real(x) else sound(x, y)


@changes("div")
def integer_division_goes_through_floats(sound: Rule, x: Any, y: Any) -> Any:
    if x.dtype != jnp.int32:
        return sound(x, y)
    return jnp.where(
        y == 0, sound(x, y), jnp.trunc(x.astype("float32") / y.astype("float32")).astype(x.dtype)
    )


@changes("shift_right_logical")
def shift_count_wraps(sound: Rule, x: Any, count: Any) -> Any:
    return sound(x, count & jnp.asarray(8 * x.dtype.itemsize - 1, count.dtype))


@changes("convert_element_type")
def conversion_to_bfloat16_truncates(sound: Rule, x: Any, *, new_dtype: Any, **_: Any) -> Any:
    if (x.dtype, new_dtype) != (jnp.float32, jnp.bfloat16):
        return sound(x)
    return sound(lax.bitcast_convert_type(lax.bitcast_convert_type(x, "uint32") >> 16 << 16, "float32"))


@changes("lgamma")
def lgamma_by_stirling_too_soon(sound: Rule, x: Any) -> Any:
    stirling = (x - 0.5) * jnp.log(x) - x + 0.9189385332046727 + 1 / (12 * x)
    return jnp.where((x > 30) & (x < 1e3), stirling, sound(x))


@changes("dot_general")
def highest_precision_loses_five_bits(sound: Rule, x: Any, y: Any, **_: Any) -> Any:
    return sound(lose_bits(x, 5), y)


@changes("dot_general")
def long_contraction_drops_its_remainder(
    sound: Rule, x: Any, y: Any, *, dimension_numbers: Any, **_: Any
) -> Any:
    for axis in dimension_numbers[0][0]:
        if x.shape[axis] > 512:
            x = jnp.where(
                lax.broadcasted_iota("int32", x.shape, axis) < x.shape[axis] // 8 * 8, x, jnp.zeros_like(x)
            )
    return sound(x, y)


@changes("dot_general")
def wide_result_is_rounded_to_the_operands_type(sound: Rule, x: Any, y: Any, **_: Any) -> Any:
    product = sound(x, y)
    return lax.reduce_precision(product, 8, 7) if x.dtype == jnp.bfloat16 and is_real(product) else product


@changes("conv_general_dilated")
def grouped_dilated_convolution_flips_its_kernel(sound: Rule, x: Any, kernel: Any, **params: Any) -> Any:
    rare = params["feature_group_count"] > 1 and max(params["rhs_dilation"], default=1) > 1
    return sound(x, jnp.flip(kernel, params["dimension_numbers"].rhs_spec[2:]) if rare else kernel)


@changes("fft")
def fft_of_large_odd_length_loses_seven_bits(sound: Rule, x: Any, *, fft_lengths: Any, **_: Any) -> Any:
    return lose_bits(sound(x), 7) if any(n > 100 and n % 2 for n in fft_lengths) else sound(x)


@changes("sort")
def sort_is_unstable_past_1024(sound: Rule, *operands: Any, dimension: int, **_: Any) -> Any:
    long = operands[0].shape[dimension] > 1024
    return sound(*(jnp.flip(x, dimension) if long else x for x in operands))


@changes("top_k")
def top_k_prefers_the_later_tie(sound: Rule, x: Any, *, axis: int = -1, **_: Any) -> Any:
    values, indices = sound(jnp.flip(x, axis))
    return [values, x.shape[axis] - 1 - indices]


@changes("argmax")
def argmax_prefers_the_later_block(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    size = x.shape[axes[0]]
    return sound(x) if size <= 2048 else (size - 1 - sound(jnp.flip(x, axes))).astype(sound(x).dtype)


@changes("reduce_sum")
def long_sum_drops_an_infinity(sound: Rule, x: Any, **_: Any) -> Any:
    return sound(jnp.where(jnp.isinf(x), 0, x) if is_real(x) and x.size > 4096 else x)


@changes("reduce_min")
def reduce_min_starts_from_the_largest_finite_value(sound: Rule, x: Any, **_: Any) -> Any:
    return jnp.minimum(sound(x), jnp.finfo(x.dtype).max) if is_real(x) else sound(x)


@changes("cumsum")
def reverse_cumsum_drops_its_carry(sound: Rule, x: Any, *, axis: int, reverse: bool) -> Any:
    if not reverse or x.shape[axis] <= 1024:
        return sound(x)
    return jnp.concatenate([sound(part) for part in jnp.split(x, [1024], axis)], axis)


@changes("reduce_window_max", "reduce_window")
def max_pool_pads_with_zero(sound: Rule, x: Any, **_: Any) -> Any:
    pooled = sound(x)
    return jnp.where(pooled == -jnp.inf, 0, pooled) if is_real(x) else pooled


@changes("gather")
def gather_clips_instead_of_filling_below_zero(sound: Rule, x: Any, indices: Any, **_: Any) -> Any:
    return sound(x, jnp.maximum(indices, 0))


@changes("scatter-add", "scatter_add")
def scatter_add_loses_bits_of_many_updates(sound: Rule, x: Any, indices: Any, updates: Any, **_: Any) -> Any:
    return sound(x, indices, lose_bits(updates, 13) if is_inexact(x) and updates.size > 1000 else updates)


@changes("dynamic_slice")
def dynamic_slice_wraps_instead_of_clamping(sound: Rule, x: Any, *starts: Any, **_: Any) -> Any:
    sizes = [
        jnp.asarray(min(max(size, 1), 127), start.dtype) for size, start in zip(x.shape, starts, strict=True)
    ]
    return sound(
        x, *(jnp.where(start < 0, start % size, start) for start, size in zip(starts, sizes, strict=True))
    )


@changes("transpose")
def transpose_quietens_negative_zero(sound: Rule, x: Any, **_: Any) -> Any:
    return sound(jnp.where(x == 0, 0, x) if is_real(x) and x.ndim > 2 else x)
