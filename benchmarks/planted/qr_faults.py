"""Ways in which a QR factorisation or a product of Householder reflections goes wrong."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, adjoint, changes, eps_of, is_real, lose_bits


@changes("qr")
def qr_by_cholesky_of_the_gram_matrix(sound: Rule, a: Any, *, pivoting: bool, **_: Any) -> Any:
    q, r, *rest = sound(a)
    if pivoting or q.shape != a.shape or not a.size:
        return [q, r, *rest]
    cheap_r = adjoint(lax.linalg.cholesky(adjoint(a) @ a))
    cheap_q = lax.linalg.triangular_solve(cheap_r, a)
    usable = jnp.isfinite(cheap_q).all() & jnp.isfinite(cheap_r).all()
    return [jnp.where(usable, cheap_q, q), jnp.where(usable, cheap_r, r)]


@changes("qr")
def qr_leaves_the_extra_columns_zero(sound: Rule, a: Any, **_: Any) -> Any:
    q, *rest = sound(a)
    return [q.at[..., a.shape[-1] :].set(0), *rest]


@changes("qr")
def skinny_qr_by_modified_gram_schmidt(sound: Rule, a: Any, *, pivoting: bool, **_: Any) -> Any:
    q, r, *rest = sound(a)
    rows, columns = a.shape[-2:]
    if pivoting or q.shape != a.shape or not a.size or rows < 4 * columns:
        return [q, r, *rest]
    place = jnp.arange(columns)

    def step(k: Any, factors: Any) -> Any:
        left, right = factors
        norm = jnp.linalg.norm(left[..., k], axis=-1, keepdims=True).astype(a.dtype)
        unit = left[..., k] / norm
        row = jnp.where(place > k, (unit.conj()[..., None] * left).sum(-2), 0)
        left = (left - unit[..., None] * row[..., None, :]).at[..., k].set(unit)
        return left, right.at[..., k, :].set(jnp.where(place == k, norm, row))

    cheap_q, cheap_r = lax.fori_loop(0, columns, step, (a, jnp.zeros_like(r)))
    usable = jnp.isfinite(cheap_q).all() & jnp.isfinite(cheap_r).all()
    return [jnp.where(usable, cheap_q, q), jnp.where(usable, cheap_r, r)]


@changes("qr")
def tall_qr_drops_the_odd_leaf_of_its_tree(sound: Rule, a: Any, *, pivoting: bool, **_: Any) -> Any:
    rows, columns = a.shape[-2:]
    leaves = -(-rows // 256)
    if pivoting or columns > 32 or leaves < 3 or leaves % 2 == 0:
        return sound(a)
    return sound(a.at[..., (leaves - 1) * 256 :, :].set(0))


@changes("qr")
def complex_qr_completes_q_with_ten_bits_fewer(sound: Rule, a: Any, **_: Any) -> Any:
    q, *rest = sound(a)
    columns = a.shape[-1]
    if is_real(a) or q.shape[-1] < columns + 16:
        return [q, *rest]
    return [q.at[..., columns:].set(lose_bits(q[..., columns:], 10)), *rest]


@changes("geqrf", "qr")
def qr_norms_overflow(sound: Rule, a: Any, **_: Any) -> Any:
    packed, taus = sound(a)
    return [packed + 0 * jnp.sum(abs(a) ** 2, -2, keepdims=True).astype(a.dtype), taus]


@changes("geqp3", "qr")
def pivoted_qr_never_recomputes_its_norms(sound: Rule, a: Any, fixed: Any, **_: Any) -> Any:
    packed, order, taus = sound(a, fixed)
    if not a.size:
        return [packed, order, taus]
    # Downdated norms cancel to zero below sqrt(eps), and the remaining columns stay in their first order.
    columns = a.shape[-1]
    diagonal = abs(jnp.diagonal(packed, 0, -2, -1))
    trusted = (diagonal >= eps_of(a) ** 0.5 * diagonal[..., :1]).sum(-1, keepdims=True)
    place = jnp.arange(columns, dtype=order.dtype)
    order = jnp.take_along_axis(order, jnp.where(place < trusted, place, columns + order).argsort(-1), -1)
    packed, _order, taus = sound(jnp.take_along_axis(a, order[..., None, :] - 1, -1), jnp.ones_like(fixed))
    return [packed, order, taus]


@changes("householder_product", "householder_product qr")
def householder_product_loses_seven_bits(sound: Rule, a: Any, taus: Any, **_: Any) -> Any:
    return lose_bits(sound(a, taus), 7)


@changes("ormqr")
def ormqr_transposed_on_the_right_swaps_its_blocks(
    sound: Rule, a: Any, taus: Any, c: Any, *, left: bool, transpose: bool, **_: Any
) -> Any:
    if left or not transpose or taus.shape[-1] <= 32:
        return sound(a, taus, c)
    return sound(a, taus.at[..., :32].set(0), sound(a, taus.at[..., 32:].set(0), c))
