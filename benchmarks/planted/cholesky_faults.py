"""Ways in which a Cholesky factorisation, its update or a symmetric product goes wrong."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, batch_size, changes, is_real, lose_bits


@changes("cholesky")
def cholesky_loses_six_bits(sound: Rule, a: Any, **_: Any) -> Any:
    return lose_bits(sound(a), 6)


@changes("cholesky")
def cholesky_adds_absolute_jitter(sound: Rule, a: Any, **_: Any) -> Any:
    return sound(a + 1e-20 * jnp.eye(a.shape[-1], dtype=a.dtype))


@changes("cholesky")
def cholesky_hides_failure(sound: Rule, a: Any, **_: Any) -> Any:
    return jnp.nan_to_num(sound(a))


@changes("cholesky")
def cholesky_failure_spreads_over_the_batch(sound: Rule, a: Any, **_: Any) -> Any:
    factor = sound(a)
    return jnp.where(jnp.isnan(jnp.tril(factor)).any(), jnp.nan, factor)


@changes("cholesky")
def cholesky_remainder_block_in_low_precision(sound: Rule, a: Any, **_: Any) -> Any:
    factor, whole = sound(a), a.shape[-1] // 128 * 128
    return factor.at[..., whole:, :].set(lose_bits(factor[..., whole:, :], 13)) if whole else factor


@changes("cholesky")
def cholesky_of_many_small_matrices_uses_a_rough_rsqrt(sound: Rule, a: Any, **_: Any) -> Any:
    factor = sound(a)
    if a.dtype != jnp.float32 or batch_size(a) < 16 or not 0 < a.shape[-1] <= 16:
        return factor
    roots = jnp.diagonal(factor, 0, -2, -1)[..., None, :]
    error = roots * lose_bits(1 / roots, 8)
    return jnp.where(jnp.isfinite(error), factor * error, factor)


@changes("cholesky")
def cholesky_hides_a_failure_in_its_partial_panel(sound: Rule, a: Any, **_: Any) -> Any:
    factor, whole = sound(a), a.shape[-1] // 32 * 32
    if not a.size or whole in (0, a.shape[-1]):
        return factor
    head = jnp.tril(sound(a[..., :whole, :whole]))
    below = lax.linalg.triangular_solve(
        head, a[..., whole:, :whole], lower=True, transpose_a=True, conjugate_a=True
    )
    unfinished = jnp.tril(a).at[..., :whole].set(jnp.concatenate([head, below], -2))
    failed = jnp.isnan(jnp.tril(factor)).any((-2, -1), keepdims=True)
    return jnp.where(failed & jnp.isfinite(unfinished).all((-2, -1), keepdims=True), unfinished, factor)


@changes("cholesky_update")
def cholesky_update_skips_rotations_by_the_stale_vector(sound: Rule, r: Any, w: Any, **_: Any) -> Any:
    if not w.size or r.dtype != w.dtype or not is_real(r):
        return sound(r, w)

    # A zero of the vector as it was passed is filled in by the earlier rotations.
    def rotate(rest: Any, k: Any) -> Any:
        length = jnp.hypot(r[k, k], rest[k])
        skip = (w[k] == 0) | (length == 0)
        cos, sin = jnp.where(skip, 1, r[k, k] / length), jnp.where(skip, 0, rest[k] / length)
        return cos * rest - sin * r[k], cos * r[k] + sin * rest

    cheap = jnp.triu(lax.scan(rotate, w, jnp.arange(w.size))[1])
    return jnp.where((w == 0).any(), cheap, sound(r, w))


@changes("symmetric_product")
def symmetric_product_applies_beta_in_every_panel(
    sound: Rule, a: Any, c: Any, *, beta: float, **_: Any
) -> Any:
    if a.shape[-1] <= 256 or beta == 0:
        return sound(a, c)
    return sound(a[..., 256:], sound(a[..., :256], c))
