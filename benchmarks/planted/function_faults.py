"""Ways in which the functions of `jax.scipy` and `jax.nn` go wrong, written without sight of the cases."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, changes_function, is_real, with_slope_of

_changes_attention = changes_function("jax.nn.dot_product_attention", "dot_product_attention")


def _like(value: Any, *arguments: Any) -> list[Any]:
    return [jnp.broadcast_to(jnp.asarray(each, value.dtype), value.shape) for each in arguments]


def _in_four_axes(x: Any) -> Any:
    return jnp.reshape(x, (1,) * (4 - jnp.ndim(x)) + jnp.shape(x))


@changes_function("jax.scipy.special.xlog1py", "xlog1py")
def xlog1py_has_no_slope_at_a_zero_factor(sound: Rule, x: Any, y: Any) -> Any:
    value = sound(x, y)
    return jnp.where(jnp.equal(x, 0), lax.stop_gradient(value), value)


@changes_function("jax.scipy.special.gamma", "gamma")
def gamma_overflows_with_the_power_in_stirlings_formula(sound: Rule, x: Any) -> Any:
    value = sound(x)
    if not is_real(value):
        return value
    (x,) = _like(value, x)
    overflows = (x > 1) & ((x - 0.5) * jnp.log(x) > math.log(jnp.finfo(value.dtype).max))
    return jnp.where(overflows, jnp.inf, value)


@changes_function("jax.scipy.special.betainc", "betainc")
def betainc_of_a_large_shape_reflects_at_a_half_and_not_at_the_mean(
    sound: Rule, a: Any, b: Any, x: Any
) -> Any:
    value = sound(a, b, x)
    a, b, x = _like(value, a, b, x)
    return with_slope_of(jnp.where((a > 16) & (x > 0.5), 1 - sound(b, a, 1 - x), value), value)


@changes_function("jax.scipy.special.expi", "expi")
def expi_turns_to_its_asymptotic_series_too_soon(sound: Rule, x: Any) -> Any:
    value = sound(x)
    (x,) = _like(value, x)
    series = jnp.ones_like(x)
    for term in range(12, 0, -1):
        series = 1 + term / x * series
    return with_slope_of(jnp.where((x > 20) & (x < 40), jnp.exp(x) / x * series, value), value)


@changes_function("jax.scipy.special.logsumexp jax.nn.logsumexp", "logsumexp")
def logsumexp_shifts_by_a_term_of_zero_weight(
    sound: Rule, a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, *rest: Any, **options: Any
) -> Any:
    result = sound(a, axis, b, keepdims, *rest, **options)
    value, *sign = result if isinstance(result, tuple) else (result,)
    if b is None or not is_real(value):
        return result
    a, b = jnp.broadcast_arrays(jnp.asarray(a, value.dtype), b)
    shift, weighted = (
        jnp.max(terms, axis, keepdims=keepdims, initial=-jnp.inf, where=options.get("where"))
        for terms in (a, jnp.where(b != 0, a, -jnp.inf))
    )
    value = jnp.where(weighted - shift < math.log(jnp.finfo(value.dtype).tiny), -jnp.inf, value)
    return (value, *sign) if sign else value


@changes_function("jax.scipy.stats.laplace.cdf", "laplace.cdf")
def laplace_left_tail_is_one_minus_the_right(sound: Rule, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    value = sound(x, loc, scale)
    return with_slope_of(jnp.where(value < 1e-3, 1 - lax.optimization_barrier(1 - value), value), value)


@changes_function("jax.scipy.stats.t.logpdf", "t.logpdf")
def t_density_is_normal_past_300_degrees(sound: Rule, x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
    value = sound(x, df, loc, scale)
    x, df, loc, scale = _like(value, x, df, loc, scale)
    z = jnp.where(df > 300, x - loc, 0) / scale
    return jnp.where(df > 300, -z * z / 2 - jnp.log(scale) - math.log(2 * math.pi) / 2, value)


@changes_function("jax.scipy.stats.gamma.logpdf", "gamma.logpdf")
def gamma_density_leaves_out_the_end_of_its_support(
    sound: Rule, x: Any, a: Any, loc: Any = 0, scale: Any = 1
) -> Any:
    return jnp.where(jnp.equal(x, loc), -jnp.inf, sound(x, a, loc, scale))


@changes_function("jax.scipy.stats.norm.logcdf", "norm.logcdf")
def normal_logcdf_slope_keeps_one_term_in_the_far_tail(
    sound: Rule, x: Any, loc: Any = 0, scale: Any = 1
) -> Any:
    value = sound(x, loc, scale)
    x, loc, scale = _like(value, x, loc, scale)
    far = (x - loc) / scale < -12
    z = jnp.where(far, x - loc, 0) / scale
    return with_slope_of(value, jnp.where(far, -z * z / 2, value))


@changes_function("jax.nn.celu", "celu")
def celu_has_the_slope_of_an_alpha_of_one(sound: Rule, x: Any, alpha: Any = 1.0) -> Any:
    value = sound(x, alpha)
    (x,) = _like(value, x)
    return with_slope_of(value, (sound(x) + sound(lax.stop_gradient(x), alpha)).astype(value.dtype))


@changes_function("jax.nn.softmax", "softmax")
def online_softmax_is_nan_after_a_masked_first_block(
    sound: Rule, x: Any, axis: Any = -1, where: Any = None
) -> Any:
    value = sound(x, axis, where)
    if not isinstance(axis, int) or not value.ndim or value.shape[axis] <= 128:
        return value
    # The running maximum is still -inf, and the sum is rescaled by exp(-inf - -inf).
    masked = jnp.isneginf(x if where is None else jnp.where(where, x, -jnp.inf))
    return jnp.where(lax.slice_in_dim(masked, 0, 128, axis=axis).all(axis, keepdims=True), jnp.nan, value)


@changes_function("jax.nn.log_softmax", "log_softmax")
def long_log_softmax_sums_in_16_bits(sound: Rule, x: Any, axis: Any = -1, where: Any = None) -> Any:
    value = sound(x, axis, where)
    if value.dtype.itemsize != 2 or not isinstance(axis, int) or not value.ndim or value.shape[axis] < 512:
        return value
    kind, logs = jnp.finfo(value.dtype), lax.stop_gradient(value).astype("float32")
    terms = jnp.moveaxis(jnp.exp(logs - logs.max(axis, keepdims=True)), axis, 0)

    def add(total: Any, term: Any) -> Any:
        return lax.reduce_precision(total + term, kind.nexp, kind.nmant), None

    lost = jnp.nan_to_num(jnp.log(terms.sum(0) / lax.scan(add, terms[0], terms[1:])[0]))
    return value + jnp.expand_dims(lost, axis).astype(value.dtype)


@changes_function("jax.nn.standardize", "standardize")
def masked_standardize_divides_its_variance_by_the_whole_length(
    sound: Rule,
    x: Any,
    axis: Any = -1,
    mean: Any = None,
    variance: Any = None,
    epsilon: Any = 1e-5,
    where: Any = None,
    **options: Any,
) -> Any:
    if where is not None and mean is None and variance is None:
        deviations = jnp.where(where, x - jnp.mean(x, axis, keepdims=True, where=where), 0)
        variance = jnp.mean(jnp.square(deviations), axis, keepdims=True)
    return sound(x, axis, mean, variance, epsilon, where, **options)


@_changes_attention
def grouped_attention_deals_query_heads_in_turn(
    sound: Rule, query: Any, key: Any, value: Any, *rest: Any, **options: Any
) -> Any:
    if 1 < key.shape[-2] < query.shape[-2]:
        key, value = (jnp.tile(each, (query.shape[-2] // key.shape[-2], 1)) for each in (key, value))
    return sound(query, key, value, *rest, **options)


@_changes_attention
def attention_window_reaches_back_one_tile_at_most(
    sound: Rule, query: Any, key: Any, value: Any, bias: Any = None, mask: Any = None, **options: Any
) -> Any:
    if options.get("local_window_size") is not None:
        visited = jnp.arange(query.shape[-3])[:, None] // 32 - jnp.arange(key.shape[-3])[None] // 32 <= 1
        mask = visited if mask is None else _in_four_axes(mask) & _in_four_axes(visited)
    return sound(query, key, value, bias, mask, **options)


@_changes_attention
def attention_masks_by_subtracting_ten_thousand(
    sound: Rule, query: Any, key: Any, value: Any, bias: Any = None, mask: Any = None, **options: Any
) -> Any:
    if mask is None:
        return sound(query, key, value, bias, **options)
    mask = _in_four_axes(mask)
    # A row with nothing left keeps the mask, since its value is a matter of convention.
    empty = ~mask.any(-1, keepdims=True)
    penalty = jnp.where(mask, jnp.float32(0), jnp.float32(-1e4))
    bias = penalty if bias is None else _in_four_axes(bias) + penalty
    return sound(query, key, value, bias, jnp.broadcast_to(~empty, mask.shape), **options)


@_changes_attention
def attention_keeps_its_logits_in_16_bits(
    sound: Rule, query: Any, key: Any, value: Any, bias: Any = None, mask: Any = None, **options: Any
) -> Any:
    if query.dtype.itemsize == 2:
        queries, keys = (_in_four_axes(lax.stop_gradient(each)).astype("float32") for each in (query, key))
        keys = jnp.repeat(keys, queries.shape[2] // keys.shape[2], 2)
        logits, kind = jnp.einsum("btnh,bsnh->bnts", queries, keys), jnp.finfo(query.dtype)
        scale = query.shape[-1] ** -0.5 if options.get("scale") is None else options["scale"]
        error = (lax.reduce_precision(logits, kind.nexp, kind.nmant) - logits) * jnp.float32(scale)
        bias = error if bias is None else _in_four_axes(bias) + error
    return sound(query, key, value, bias, mask, **options)


@_changes_attention
def slope_of_a_shared_attention_bias_comes_from_one_example(
    sound: Rule, query: Any, key: Any, value: Any, bias: Any = None, mask: Any = None, **options: Any
) -> Any:
    batch = _in_four_axes(query).shape[0]
    if bias is not None and batch > 1 and _in_four_axes(bias).shape[0] == 1:
        bias = _in_four_axes(bias)
        bias = jnp.concatenate([lax.stop_gradient(bias)] * (batch - 1) + [bias])
    return sound(query, key, value, bias, mask, **options)
