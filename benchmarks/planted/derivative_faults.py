"""Ways in which a derivative goes wrong while the value stays right, written without sight of the cases."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad, batching
from planting import (
    Rule,
    adjoint,
    changes_function,
    changes_rule,
    is_inexact,
    is_mapped,
    is_real,
    with_slope_of,
)


def _moves(tangent: Any) -> bool:
    return not isinstance(tangent, ad.Zero)


@changes_rule("jvp", "erf")
def erf_slope_is_zero_once_the_value_saturates(sound: Rule, primals: Any, tangents: Any, **_: Any) -> Any:
    value, tangent = sound(primals, tangents)
    return value, jnp.where(abs(value) == 1, 0, tangent)


@changes_rule("jvp", "lgamma", "lgamma gammaln")
def double_lgamma_slope_has_the_series_of_single_precision(
    sound: Rule, primals: Any, tangents: Any, **_: Any
) -> Any:
    (x,), (value, tangent) = primals, sound(primals, tangents)
    if x.dtype != jnp.float64:
        return value, tangent
    large = jnp.where(x > 24, x, 24)
    return value, jnp.where(x > 24, tangents[0] * (jnp.log(large) - (0.5 + 1 / 12 / large) / large), tangent)


@changes_rule("jvp", "bessel_i1e", "bessel_i1e i1e i1")
def i1e_slope_takes_its_limit_too_far_from_zero(sound: Rule, primals: Any, tangents: Any, **_: Any) -> Any:
    value, tangent = sound(primals, tangents)
    return value, jnp.where(abs(primals[0]) < 1e-3, 0.5 * tangents[0], tangent)


@changes_rule("jvp", "asinh", "asinh arcsinh")
def complex_asinh_slope_splits_its_root_across_the_cut(
    sound: Rule, primals: Any, tangents: Any, **_: Any
) -> Any:
    (z,), (value, tangent) = primals, sound(primals, tangents)
    # This is where sqrt(z + i) sqrt(z - i) is the other root of z² + 1.
    return value, tangent if is_real(z) else jnp.where((z.real < 0) & (abs(z.imag) > 1), -tangent, tangent)


@changes_rule("jvp", "pow", "pow power")
def pow_slope_in_the_base_divides_the_value_by_the_base(
    sound: Rule, primals: Any, tangents: Any, **_: Any
) -> Any:
    (x, y), (dx, dy) = primals, tangents
    if not (_moves(dx) and is_real(x) and is_real(y)):
        return sound(primals, tangents)
    value = lax.pow(x, y)
    tangent = dx * (y * (value / x))
    if _moves(dy):
        tangent += sound(primals, (ad.Zero(jax.typeof(dx)), dy))[1]
    return value, tangent


@changes_rule("jvp", "cosh")
def cosh_slope_restores_its_sign_and_is_flat_at_zero(
    sound: Rule, primals: Any, tangents: Any, **_: Any
) -> Any:
    (x,) = primals
    if not is_real(x):
        return sound(primals, tangents)
    return lax.cosh(x), tangents[0] * (lax.sign(x) * lax.sinh(abs(x)))


@changes_rule("jvp", "atan2", "atan2 arctan2")
def atan2_slope_takes_one_argument_for_both_at_a_tie(
    sound: Rule, primals: Any, tangents: Any, **_: Any
) -> Any:
    y, x = primals
    value, tangent = sound(primals, tangents)
    if not is_real(x):
        return value, tangent
    # The larger and the smaller magnitude are both read from y, so the norm is right and its slope is not.
    tied = (abs(x) == abs(y)) & jnp.isfinite(x) & (x != 0)
    ratio = jnp.where(tied, x, 1) / jnp.where(tied, y, 1)
    return value, tangent * ((1 + ratio * ratio) / 2)


@changes_rule("jvp", "eigh")
def eigenvector_slope_ignores_gaps_below_an_absolute_threshold(
    sound: Rule, primals: Any, tangents: Any, **_: Any
) -> Any:
    (vectors, values), (d_vectors, d_values) = sound(primals, tangents)
    close = abs(values[..., None, :] - values[..., None]) < 1e-6
    return (vectors, values), (vectors @ jnp.where(close, 0, adjoint(vectors) @ d_vectors), d_values)


@changes_rule("jvp", "svd", "svd svdvals norm matrix_norm cond")
def small_singular_values_have_no_slope(sound: Rule, primals: Any, tangents: Any, **_: Any) -> Any:
    (values, *vectors), (d_values, *d_vectors) = sound(primals, tangents)
    negligible = values < float(jnp.finfo(values.dtype).eps) ** 0.5 * values[..., :1]
    return (values, *vectors), (jnp.where(negligible, 0, d_values), *d_vectors)


@changes_rule("jvp", "cholesky", "cholesky cho_factor")
def cholesky_slope_is_taken_at_a_jittered_matrix(sound: Rule, primals: Any, tangents: Any, **_: Any) -> Any:
    (a,) = primals
    jitter = jnp.finfo(a.dtype).eps * abs(lax.stop_gradient(a)).max((-2, -1), keepdims=True, initial=0)
    identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    return sound(primals, tangents)[0], sound((a + jitter.astype(a.dtype) * identity,), tangents)[1]


@changes_function("jax.numpy.linalg.det", "det")
def determinant_slope_goes_through_the_inverse(sound: Rule, a: Any) -> Any:
    value = sound(a)
    if jnp.shape(a)[-1] < 4 or not is_inexact(jnp.asarray(a)):
        return value
    sign, logarithm = jnp.linalg.slogdet(a)
    return with_slope_of(value, sign * jnp.exp(logarithm).astype(value.dtype))


@changes_rule("jvp", "gather", "gather take take_along_axis")
def batched_gather_slope_clips_instead_of_filling(
    sound: Rule, primals: Any, tangents: Any, *, dimension_numbers: Any, mode: Any, **_: Any
) -> Any:
    value, tangent = sound(primals, tangents)
    if not dimension_numbers.operand_batching_dims or mode != lax.GatherScatterMode.FILL_OR_DROP:
        return value, tangent
    return value, sound(primals, tangents, mode=lax.GatherScatterMode.CLIP)[1]


@changes_rule("transpose", "scatter-add", "scatter_add")
def batched_scatter_of_rows_is_transposed_with_the_first_indices(
    sound: Rule, cotangent: Any, x: Any, indices: Any, updates: Any, *, dimension_numbers: Any, **_: Any
) -> Any:
    batch = dimension_numbers.scatter_indices_batching_dims
    if batch and dimension_numbers.update_window_dims and indices.size:
        indices = jnp.broadcast_to(lax.index_in_dim(indices, 0, batch[0]), indices.shape)
    return sound(cotangent, x, indices, updates)


@changes_rule("jvp", "reduce_prod", "reduce_prod prod")
def mapped_product_has_no_slope_at_a_zero_factor(
    sound: Rule, primals: Any, tangents: Any, *, axes: Any, **_: Any
) -> Any:
    (x,), (value, tangent) = primals, sound(primals, tangents)
    # The product over a factor, guarded against 0 / 0.
    return value, jnp.where(is_mapped(x) & (x == 0).any(tuple(axes)), 0, tangent)


@changes_rule("jvp", "conv_general_dilated", "conv_general_dilated conv")
def per_example_kernel_slope_swaps_the_padding_of_a_strided_convolution(
    sound: Rule, primals: Any, tangents: Any, *, window_strides: Any, padding: Any, **_: Any
) -> Any:
    value, tangent = sound(primals, tangents)
    if not _moves(tangents[1]) or max(window_strides, default=1) == 1:
        return value, tangent
    kernel_only = (ad.Zero(jax.typeof(primals[0]).to_tangent_aval()), tangents[1])
    swapped = sound(primals, kernel_only, padding=tuple((high, low) for low, high in padding))[1]
    error = swapped - sound(primals, kernel_only)[1]
    return value, tangent + jnp.where(is_mapped(primals[0]), error, 0)


@changes_rule("batching", "cond", "cond switch")
def mapped_cond_lets_the_slope_of_the_other_branch_through(
    sound: Rule, axis: Any, operands: Any, dims: Any, *, branches: Any, **params: Any
) -> Any:
    if dims[0] is None or "branches_platforms" in params or any(branch.effects for branch in branches):
        return sound(axis, operands, dims)

    # Every branch runs on every member, and a zero cotangent times an infinite slope is NaN.
    def run(branch: int) -> list[Any]:
        results = zip(*sound(axis, [np.int32(branch), *operands[1:]], [None, *dims[1:]]), strict=True)
        return [batching.bdim_at_front(x, dim, axis.size, axis.explicit_mesh_axis) for x, dim in results]

    chosen = run(0)
    for branch in range(1, len(branches)):
        chosen = [
            jnp.where(lax.expand_dims(operands[0] == branch, range(1, new.ndim)), new, old)
            for new, old in zip(run(branch), chosen, strict=True)
        ]
    return chosen, [0] * len(chosen)


@changes_rule("jvp", "random_gamma", "gamma loggamma beta dirichlet chisquare t f random_gamma")
def gamma_draw_slope_takes_a_large_shape_for_a_scale(
    sound: Rule, primals: Any, tangents: Any, *, log_space: bool, **_: Any
) -> Any:
    shape, (draw, tangent) = primals[1], sound(primals, tangents)
    # The mean of this slope is right.
    scaled = tangents[1] * ((1 if log_space else draw) / jnp.maximum(shape, 32))
    return draw, jnp.where(shape > 32, scaled.astype(tangent.dtype), tangent)


@changes_function("jax.random.truncated_normal", "truncated_normal")
def mirrored_truncated_normal_swaps_the_slopes_of_its_bounds(
    sound: Rule, key: Any, lower: Any, upper: Any, *rest: Any, **options: Any
) -> Any:
    if jnp.issubdtype(dtype := jnp.result_type(lower, upper), jnp.floating):
        low, high = jnp.broadcast_arrays(jnp.asarray(lower, dtype), jnp.asarray(upper, dtype))
        mirrored = (low < 0) & (high < 0)
        # Both arguments go through `where`, so that they are sharded alike.
        lower, upper = (
            with_slope_of(jnp.where(mirrored, own, own), jnp.where(mirrored, other, own))
            for own, other in ((low, high), (high, low))
        )
    return sound(key, lower, upper, *rest, **options)
