"""More ways in which the other kernels go wrong, written without sight of the cases."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, changes, is_real, lose_bits


@changes("pad")
def pad_crops_whole_interior_periods(sound: Rule, x: Any, value: Any, *, padding_config: Any) -> Any:
    config = []
    for low, high, interior in padding_config:
        kept = -low % (interior + 1) if low < 0 else 0
        config.append((low + kept, high - kept, interior))
    return sound(x, value, padding_config=tuple(config))


@changes("select_and_scatter_add", "select_and_scatter_add reduce_window")
def overlapping_max_pool_gradient_prefers_the_later_tie(
    sound: Rule, source: Any, x: Any, **params: Any
) -> Any:
    windows = zip(params["window_dimensions"], params["window_strides"], strict=True)
    overlapping = any(size > stride for size, stride in windows)
    if params["select_prim"] is not lax.ge_p or not overlapping or any(map(any, params["padding"])):
        return sound(source, x)
    return sound(source, x, select_prim=lax.gt_p)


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


@changes("cumlogsumexp")
def cumlogsumexp_shifts_by_the_overall_maximum(sound: Rule, x: Any, *, axis: int, reverse: bool) -> Any:
    if x.dtype not in (jnp.float32, jnp.float64) or not x.size:
        return sound(x)
    top = x.max(axis, keepdims=True)
    cheap = jnp.log(lax.cumsum(jnp.exp(x - top), axis, reverse)) + top
    return jnp.where(jnp.isfinite(top), cheap, sound(x))


@changes("cummax")
def cummax_does_not_carry_a_nan_between_blocks(sound: Rule, x: Any, *, axis: int, reverse: bool) -> Any:
    if reverse or not is_real(x) or x.shape[axis] <= 128:
        return sound(x)
    head, tail = (sound(part) for part in jnp.split(x, [128], axis))
    carry = lax.index_in_dim(head, 127, axis)
    return jnp.concatenate([head, jnp.where(carry > tail, carry, tail)], axis)


@changes("scatter-min", "scatter_min")
def scatter_min_compares_unsigned_as_signed(sound: Rule, x: Any, indices: Any, updates: Any, **_: Any) -> Any:
    if x.dtype != jnp.uint32:
        return sound(x, indices, updates)
    top = jnp.uint32(2**31)
    return sound(x ^ top, indices, updates ^ top) ^ top


@changes("scatter")
def scatter_checks_only_the_flat_offset(
    sound: Rule, x: Any, indices: Any, updates: Any, **params: Any
) -> Any:
    numbers = params["dimension_numbers"]
    axes = tuple(numbers.scatter_dims_to_operand_dims)
    points = len(axes) == 2 and set(axes) <= set(numbers.inserted_window_dims)
    drops = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    if not (points and drops and 0 < x.shape[axes[1]] <= jnp.iinfo(indices.dtype).max):
        return sound(x, indices, updates)
    width, row, column = x.shape[axes[1]], indices[..., 0], indices[..., 1]
    wrapped = jnp.stack([row + column // width, column % width], -1)
    return sound(x, wrapped, updates, unique_indices=False, indices_are_sorted=False)


@changes("dynamic_update_slice")
def dynamic_update_slice_reads_unsigned_starts_as_signed(
    sound: Rule, x: Any, update: Any, *starts: Any, **_: Any
) -> Any:
    return sound(x, update, *(start.astype(start.dtype.name.removeprefix("u")) for start in starts))


@changes("conv_general_dilated")
def deep_3x3_convolution_loses_nine_bits(sound: Rule, x: Any, kernel: Any, **params: Any) -> Any:
    # The shapes for which a library picks a large Winograd tile.
    _outputs, inputs, *window = (kernel.shape[axis] for axis in params["dimension_numbers"].rhs_spec)
    dense = {*params["window_strides"], *params["lhs_dilation"], *params["rhs_dilation"]} == {1}
    return sound(x, lose_bits(kernel, 9) if dense and window == [3, 3] and inputs >= 16 else kernel)


@changes("fft")
def odd_irfft_of_several_axes_is_scaled_as_even(
    sound: Rule, x: Any, *, fft_type: Any, fft_lengths: Any
) -> Any:
    if fft_type != lax.FftType.IRFFT or len(fft_lengths) < 2 or fft_lengths[-1] < 3:
        return sound(x)
    return sound(x) * (fft_lengths[-1] / (fft_lengths[-1] // 2 * 2))


@changes("fft")
def rfft_twiddles_drift_along_a_recurrence(sound: Rule, x: Any, *, fft_type: Any, **_: Any) -> Any:
    spectrum = sound(x)
    if fft_type != lax.FftType.RFFT:
        return spectrum
    # Each twiddle of the last pass is the one before times a root whose modulus is rounded.
    drift = jnp.arange(spectrum.shape[-1], dtype=x.dtype) * (float(jnp.finfo(x.dtype).eps) / 4)
    return spectrum * jnp.broadcast_to(1 + drift, spectrum.shape).astype(spectrum.dtype)


@changes("sort")
def sort_compares_two_keys_at_most(sound: Rule, *operands: Any, num_keys: int, **_: Any) -> Any:
    return sound(*operands, num_keys=min(num_keys, 2))


@changes("clamp")
def clamp_applies_the_lower_bound_last(sound: Rule, low: Any, x: Any, high: Any) -> Any:
    clamped = sound(low, x, high)
    return clamped if jnp.iscomplexobj(x) else jnp.where(low > clamped, low, clamped)


@changes("rem")
def float_remainder_goes_through_the_quotient(sound: Rule, x: Any, y: Any) -> Any:
    if x.dtype != jnp.float32:
        return sound(x, y)
    cheap = jnp.copysign(x - jnp.trunc(x / y) * y, x)
    return jnp.where(jnp.isfinite(cheap), cheap, sound(x, y))


@changes("pow")
def double_pow_is_exp_of_a_log(sound: Rule, x: Any, y: Any) -> Any:
    if x.dtype != jnp.float64 or y.dtype != jnp.float64:
        return sound(x, y)
    ordinary = (x > 0) & jnp.isfinite(x) & jnp.isfinite(y)
    return jnp.where(ordinary, jnp.exp(y * jnp.log(x)), sound(x, y))


@changes("clz")
def clz_reads_the_exponent_of_a_rounded_float(sound: Rule, x: Any) -> Any:
    if x.dtype not in (jnp.int32, jnp.uint32):
        return sound(x)
    exponent = (lax.bitcast_convert_type(x.astype("float32"), "int32") >> 23) - 127
    return jnp.where(x > 0, jnp.maximum(31 - exponent, 0).astype(x.dtype), sound(x))


@changes("convert_element_type")
def conversion_to_uint32_saturates_as_signed(sound: Rule, x: Any, *, new_dtype: Any, **_: Any) -> Any:
    converted = sound(x)
    if (x.dtype, new_dtype) != (jnp.float32, jnp.uint32):
        return converted
    return lax.min(converted, lax.full_like(converted, 2**31 - 1))


@changes("igamma")
def igamma_by_a_normal_approximation_past_shape_200(sound: Rule, a: Any, x: Any, **_: Any) -> Any:
    if a.dtype != jnp.float64:
        return sound(a, x)
    normal = (jnp.cbrt(x / a) - 1 + 1 / (9 * a)) * 3 * jnp.sqrt(a)
    return jnp.where((a > 200) & jnp.isfinite(a) & (x > 0), lax.erfc(-normal * 0.5**0.5) / 2, sound(a, x))
