"""Ways in which a matrix product or a convolution goes wrong."""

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
    return jnp.where(
        indices_along(product, -1) < product.shape[-1] // 32 * 32, product, lose_bits(product, 29)
    )


@changes("conv_general_dilated")
def grouped_dilated_convolution_flips_its_kernel(sound: Rule, x: Any, kernel: Any, **params: Any) -> Any:
    rare = params["feature_group_count"] > 1 and max(params["rhs_dilation"], default=1) > 1
    return sound(x, jnp.flip(kernel, params["dimension_numbers"].rhs_spec[2:]) if rare else kernel)


@changes("conv_general_dilated")
def deep_3x3_convolution_loses_nine_bits(sound: Rule, x: Any, kernel: Any, **params: Any) -> Any:
    # The shapes for which a library picks a large Winograd tile.
    _outputs, inputs, *window = (kernel.shape[axis] for axis in params["dimension_numbers"].rhs_spec)
    dense = {*params["window_strides"], *params["lhs_dilation"], *params["rhs_dilation"]} == {1}
    return sound(x, lose_bits(kernel, 9) if dense and window == [3, 3] and inputs >= 16 else kernel)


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
