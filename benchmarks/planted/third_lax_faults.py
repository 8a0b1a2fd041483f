"""A third set of ways in which the other kernels go wrong, written without sight of the cases."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, changes, is_real, lose_bits


def _places(x: Any, axis: int) -> Any:
    return lax.broadcasted_iota("int32", x.shape, axis % x.ndim)


@changes("dot_general")
def long_integer_product_is_accumulated_in_floats(
    sound: Rule, x: Any, y: Any, *, dimension_numbers: Any, **_: Any
) -> Any:
    product = sound(x, y)
    if product.dtype != jnp.int32 or math.prod(x.shape[axis] for axis in dimension_numbers[0][0]) < 64:
        return product
    return lax.optimization_barrier(product.astype("float32")).astype("int32")


@changes("dot_general")
def matrix_vector_product_skips_zeros_of_the_vector(
    sound: Rule, x: Any, y: Any, *, dimension_numbers: Any, **_: Any
) -> Any:
    axes = dimension_numbers[0][0]
    if (x.ndim, y.ndim, len(axes)) != (2, 1, 1) or not is_real(x):
        return sound(x, y)
    skipped = lax.broadcast_in_dim(y == jnp.zeros_like(y), x.shape, tuple(axes))
    return sound(lax.select(skipped, jnp.zeros_like(x), x), y)


@changes("dot_general")
def batched_double_product_has_a_single_precision_edge_tile(
    sound: Rule, x: Any, y: Any, *, dimension_numbers: Any, **_: Any
) -> Any:
    product, batch = sound(x, y), dimension_numbers[1][0]
    if product.dtype != jnp.float64 or not batch or product.ndim < len(batch) + 2 or product.shape[-1] < 32:
        return product
    return jnp.where(_places(product, -1) < product.shape[-1] // 32 * 32, product, lose_bits(product, 29))


@changes("conv_general_dilated")
def transposed_3d_convolution_swaps_the_ends_of_its_depth_padding(
    sound: Rule, x: Any, kernel: Any, *, padding: Any, lhs_dilation: Any, **_: Any
) -> Any:
    if len(padding) != 3 or lhs_dilation[0] == 1:
        return sound(x, kernel)
    return sound(x, kernel, padding=(tuple(padding[0][::-1]), *padding[1:]))


@changes("conv_general_dilated")
def wide_depthwise_convolution_reads_its_multiplier_as_the_major_axis(
    sound: Rule, x: Any, kernel: Any, *, feature_group_count: int, dimension_numbers: Any, **_: Any
) -> Any:
    outputs, inputs = dimension_numbers.rhs_spec[:2]
    if feature_group_count < 8 or kernel.shape[inputs] != 1 or not kernel.size:
        return sound(x, kernel)
    filters = jnp.moveaxis(kernel, outputs, 0)
    filters = (
        filters.reshape(-1, feature_group_count, *filters.shape[1:]).swapaxes(0, 1).reshape(filters.shape)
    )
    return sound(x, jnp.moveaxis(filters, 0, outputs))


@changes("reduce_max")
def column_maximum_drops_a_nan_in_its_remainder(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    if not is_real(x) or len(axes) != 1 or axes[0] == x.ndim - 1 or x.shape[axes[0]] < 32:
        return sound(x)
    remainder = _places(x, axes[0]) >= x.shape[axes[0]] // 32 * 32
    return sound(lax.select(remainder & jnp.isnan(x), jnp.full_like(x, jnp.finfo(x.dtype).min), x))


@changes("reduce_sum")
def long_int64_sum_goes_through_doubles(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    if x.dtype != jnp.int64 or math.prod(x.shape[axis] for axis in axes) < 256:
        return sound(x)
    return sound(x.astype("float64")).astype("int64")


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
def double_cumsum_down_columns_carries_in_single_precision(
    sound: Rule, x: Any, *, axis: int, reverse: bool, **_: Any
) -> Any:
    if x.dtype != jnp.float64 or reverse or axis == x.ndim - 1 or x.shape[axis] <= 256:
        return sound(x)
    head, tail = (sound(part) for part in jnp.split(x, [256], axis))
    return jnp.concatenate([head, tail + lose_bits(lax.index_in_dim(head, 255, axis), 29)], axis)


@changes("sort")
def bitonic_sort_returns_its_padding_instead_of_nan(
    sound: Rule, *operands: Any, dimension: int, **_: Any
) -> Any:
    keys, *rest = sound(*operands)
    size = keys.shape[dimension]
    if rest or keys.dtype not in (jnp.float16, jnp.bfloat16, jnp.float32) or not 64 < size < 2048:
        return [keys, *rest]
    # A row is padded to a power of two with infinities, which sort before NaN.
    padding = (1 << (size - 1).bit_length()) - size
    numbers = (~jnp.isnan(keys)).sum(dimension, keepdims=True, dtype="int32")
    return [jnp.where(jnp.isnan(keys) & (_places(keys, dimension) < numbers + padding), jnp.inf, keys)]


@changes("top_k")
def top_k_keeps_16_candidates_of_a_tile(sound: Rule, x: Any, *, k: int, axis: int = -1, **_: Any) -> Any:
    tiles = x.shape[axis] // 128
    if x.dtype not in (jnp.bfloat16, jnp.float32) or not x.size or not 16 < k <= 4 * tiles:
        return sound(x)
    rows = jnp.moveaxis(x, axis, -1)
    head = rows[..., : tiles * 128].reshape(*rows.shape[:-1], tiles, 128)
    kept = jnp.where(head < head.sort(-1)[..., -16:-15], -jnp.inf, head)
    rows = rows.at[..., : tiles * 128].set(kept.reshape(*rows.shape[:-1], -1))
    return sound(jnp.moveaxis(rows, -1, axis))


@changes("gather")
def filling_gather_checks_only_the_start_of_a_window(sound: Rule, x: Any, indices: Any, **params: Any) -> Any:
    axes = params["dimension_numbers"].start_index_map
    if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP or len(axes) != 1:
        return sound(x, indices)
    size, window = x.shape[axes[0]], params["slice_sizes"][axes[0]]
    if window < 2 or size > jnp.iinfo(indices.dtype).max:
        return sound(x, indices)
    starts = jnp.where(indices < size, jnp.minimum(indices, size - window), indices)
    return sound(x, starts, unique_indices=False)


@changes("scatter-add", "scatter_add")
def sorted_scatter_add_loses_an_update_where_a_run_crosses_tiles(
    sound: Rule, x: Any, indices: Any, updates: Any, **params: Any
) -> Any:
    listed = indices.ndim == 2 and 0 not in params["dimension_numbers"].update_window_dims
    if not (params["indices_are_sorted"] and listed and indices.shape[0] > 256):
        return sound(x, indices, updates)
    continued = (indices == jnp.roll(indices, 1, 0)).all(-1)
    place = _places(continued, 0)
    lost = lax.broadcast_in_dim(continued & (place > 0) & (place % 256 == 0), updates.shape, (0,))
    return sound(x, indices, lax.select(lost, jnp.zeros_like(updates), updates))


@changes("scatter-max", "scatter_max")
def large_scatter_max_compares_floats_as_integers(
    sound: Rule, x: Any, indices: Any, updates: Any, **_: Any
) -> Any:
    if x.dtype != jnp.float32 or updates.size < 256:
        return sound(x, indices, updates)

    # An integer atomic orders the negative floats backwards. The mirror is its own inverse.
    def mirrored(values: Any) -> Any:
        bits = lax.bitcast_convert_type(values, "uint32")
        other = (jnp.uint32(0x7F800000) - (bits & jnp.uint32(2**31 - 1))) | jnp.uint32(2**31)
        ordinary = (values < -jnp.finfo("float32").tiny) & (values > -(2.0**127))
        return jnp.where(ordinary, lax.bitcast_convert_type(other, "float32"), values)

    return mirrored(sound(mirrored(x), indices, mirrored(updates)))


@changes("fft")
def double_ifft_of_several_axes_has_a_single_precision_scale(
    sound: Rule, x: Any, *, fft_type: Any, fft_lengths: Any, **_: Any
) -> Any:
    if fft_type != lax.FftType.IFFT or x.dtype != jnp.complex128 or len(fft_lengths) < 2 or not x.size:
        return sound(x)
    count = math.prod(fft_lengths)
    return sound(x) * (lose_bits(jnp.float64(1 / count), 29) * count).astype(x.dtype)


@changes("reduce_window_sum", "reduce_window")
def strided_dilated_window_sum_repeats_the_edge_into_high_padding(sound: Rule, x: Any, **params: Any) -> Any:
    padding = list(params["padding"])
    for axis, (low, high) in enumerate(padding):
        spaced = params["window_strides"][axis] > 1 and params["window_dilation"][axis] > 1
        if x.size and spaced and high > 0 and params["base_dilation"][axis] == 1:
            x = lax.concatenate([x, lax.slice_in_dim(x, x.shape[axis] - 1, None, axis=axis)], axis)
            padding[axis] = (low, high - 1)
    return sound(x, padding=tuple(padding))


@changes("rev")
def reversal_of_bytes_leaves_the_middle_of_a_long_row(
    sound: Rule, x: Any, *, dimensions: Any, **_: Any
) -> Any:
    if x.dtype not in (jnp.int8, jnp.uint8) or tuple(dimensions) != (x.ndim - 1,) or x.shape[-1] < 128:
        return sound(x)
    # Vectors are swapped from both ends, and what lies between the last pair is forgotten.
    done, place = x.shape[-1] // 32 * 16, _places(x, -1)
    return lax.select((place >= done) & (place < x.shape[-1] - done), x, sound(x))


@changes("lt")
def vector_int64_comparison_takes_the_low_word_as_signed(sound: Rule, x: Any, y: Any, **_: Any) -> Any:
    if x.dtype != jnp.int64 or max(x.size, y.size) < 8:
        return sound(x, y)
    return sound(*(lax.bitwise_xor(each, lax.full_like(each, 2**31)) for each in (x, y)))


@changes("exp")
def exp_overflows_with_its_power_of_two(sound: Rule, x: Any, **_: Any) -> Any:
    if x.dtype not in (jnp.float32, jnp.float64):
        return sound(x)
    # In 2**n * exp(r) with n rounded to nearest, 2**n is infinite half a binade before the result is.
    return jnp.where(x > (jnp.finfo(x.dtype).maxexp - 0.5) * math.log(2), jnp.inf, sound(x))
