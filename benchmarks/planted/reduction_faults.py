"""Ways in which a reduction goes wrong, whether over whole axes, cumulative or in windows."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import (
    Rule,
    changes,
    indices_along,
    is_real,
    lose_bits,
)


@changes("reduce_sum")
def long_sum_drops_an_infinity(sound: Rule, x: Any, **_: Any) -> Any:
    return sound(jnp.where(jnp.isinf(x), 0, x) if is_real(x) and x.size > 4096 else x)


@changes("reduce_sum")
def long_int64_sum_goes_through_doubles(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    if x.dtype != jnp.int64 or math.prod(x.shape[axis] for axis in axes) < 256:
        return sound(x)
    return sound(x.astype("float64")).astype("int64")


@changes("reduce_max")
def column_maximum_drops_a_nan_in_its_remainder(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    if not is_real(x) or len(axes) != 1 or axes[0] == x.ndim - 1 or x.shape[axes[0]] < 32:
        return sound(x)
    remainder = indices_along(x, axes[0]) >= x.shape[axes[0]] // 32 * 32
    return sound(lax.select(remainder & jnp.isnan(x), jnp.full_like(x, jnp.finfo(x.dtype).min), x))


@changes("reduce_min")
def reduce_min_starts_from_the_largest_finite_value(sound: Rule, x: Any, **_: Any) -> Any:
    return jnp.minimum(sound(x), jnp.finfo(x.dtype).max) if is_real(x) else sound(x)


@changes("argmax")
def argmax_prefers_the_later_block(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    size = x.shape[axes[0]]
    return sound(x) if size <= 2048 else (size - 1 - sound(jnp.flip(x, axes))).astype(sound(x).dtype)


@changes("argmax")
def argmax_of_long_rows_packs_the_index_into_the_mantissa(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    size = x.shape[axes[0]]
    if x.dtype != jnp.float32 or x.ndim < 2 or not 128 <= size <= 4096:
        return sound(x)
    return sound(lose_bits(x, (size - 1).bit_length()))


@changes("argmin")
def argmin_of_16_bit_values_has_a_16_bit_index(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    index = sound(x)
    if x.dtype.itemsize != 2 or x.shape[axes[0]] <= 2**16 or index.dtype.itemsize <= 2:
        return index
    return index & (2**16 - 1)


@changes("cumsum")
def reverse_cumsum_drops_its_carry(sound: Rule, x: Any, *, axis: int, reverse: bool) -> Any:
    if not reverse or x.shape[axis] <= 1024:
        return sound(x)
    return jnp.concatenate([sound(part) for part in jnp.split(x, [1024], axis)], axis)


@changes("cumsum")
def double_cumsum_down_columns_carries_in_single_precision(
    sound: Rule, x: Any, *, axis: int, reverse: bool, **_: Any
) -> Any:
    if x.dtype != jnp.float64 or reverse or axis == x.ndim - 1 or x.shape[axis] <= 256:
        return sound(x)
    head, tail = (sound(part) for part in jnp.split(x, [256], axis))
    return jnp.concatenate([head, tail + lose_bits(lax.index_in_dim(head, 255, axis), 29)], axis)


@changes("cummax")
def cummax_does_not_carry_a_nan_between_blocks(sound: Rule, x: Any, *, axis: int, reverse: bool) -> Any:
    if reverse or not is_real(x) or x.shape[axis] <= 128:
        return sound(x)
    head, tail = (sound(part) for part in jnp.split(x, [128], axis))
    carry = lax.index_in_dim(head, 127, axis)
    return jnp.concatenate([head, jnp.where(carry > tail, carry, tail)], axis)


@changes("cumlogsumexp")
def cumlogsumexp_shifts_by_the_overall_maximum(sound: Rule, x: Any, *, axis: int, reverse: bool) -> Any:
    if x.dtype not in (jnp.float32, jnp.float64) or not x.size:
        return sound(x)
    top = x.max(axis, keepdims=True)
    cheap = jnp.log(lax.cumsum(jnp.exp(x - top), axis, reverse)) + top
    return jnp.where(jnp.isfinite(top), cheap, sound(x))


@changes("reduce_window_sum", "reduce_window")
def long_window_sum_subtracts_running_totals(sound: Rule, x: Any, **params: Any) -> Any:
    window = params["window_dimensions"]
    dilated = max((*params["base_dilation"], *params["window_dilation"]), default=1) > 1
    long = [axis for axis, size in enumerate(window) if 8 <= size < x.shape[axis]]
    if dilated or not long or not x.size or not is_real(x) or any(params["padding"][long[0]]):
        return sound(x)
    axis, size = long[0], window[long[0]]
    totals = lax.associative_scan(lax.add, jnp.moveaxis(x, axis, 0))
    sums = jnp.concatenate([totals[size - 1 : size], totals[size:] - totals[:-size]])
    return sound(jnp.moveaxis(sums, 0, axis), window_dimensions=(*window[:axis], 1, *window[axis + 1 :]))


@changes("reduce_window_sum", "reduce_window")
def strided_dilated_window_sum_repeats_the_edge_into_high_padding(sound: Rule, x: Any, **params: Any) -> Any:
    padding = list(params["padding"])
    for axis, (low, high) in enumerate(padding):
        spaced = params["window_strides"][axis] > 1 and params["window_dilation"][axis] > 1
        if x.size and spaced and high > 0 and params["base_dilation"][axis] == 1:
            x = lax.concatenate([x, lax.slice_in_dim(x, x.shape[axis] - 1, None, axis=axis)], axis)
            padding[axis] = (low, high - 1)
    return sound(x, padding=tuple(padding))


@changes("reduce_window_max", "reduce_window")
def max_pool_pads_with_zero(sound: Rule, x: Any, **_: Any) -> Any:
    pooled = sound(x)
    return jnp.where(pooled == -jnp.inf, 0, pooled) if is_real(x) else pooled


@changes("select_and_scatter_add", "select_and_scatter_add reduce_window")
def overlapping_max_pool_gradient_prefers_the_later_tie(
    sound: Rule, source: Any, x: Any, **params: Any
) -> Any:
    windows = zip(params["window_dimensions"], params["window_strides"], strict=True)
    overlapping = any(size > stride for size, stride in windows)
    if params["select_prim"] is not lax.ge_p or not overlapping or any(map(any, params["padding"])):
        return sound(source, x)
    return sound(source, x, select_prim=lax.gt_p)
