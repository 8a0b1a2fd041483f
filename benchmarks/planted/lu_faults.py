"""Ways in which an LU factorisation or its pivots go wrong."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, changes, lose_bits


def _last_member(x: Any, batch_rank: int, source: int) -> Any:
    flat = x.reshape(-1, *x.shape[batch_rank:])
    return flat.at[-1].set(flat[source]).reshape(x.shape)


@changes("lu")
def lu_pivots_on_rounded_magnitudes(sound: Rule, a: Any, **_: Any) -> Any:
    # Row scaling picks other pivots; undoing it leaves a true factorisation whose multipliers pass 1.
    if a.ndim > 2 or a.shape[0] != a.shape[1] or not a.size:
        return sound(a)
    scale = (2.0 ** (jnp.arange(a.shape[0]) % 2)).astype(a.dtype)
    packed, pivots, permutation = sound(a * scale[:, None])
    rows = scale[permutation]
    return [
        jnp.tril(packed, -1) * rows / rows[:, None] + jnp.triu(packed) / rows[:, None],
        pivots,
        permutation,
    ]


@changes("lu")
def lu_flushes_small_entries(sound: Rule, a: Any, **_: Any) -> Any:
    return sound(jnp.where(abs(a) < 1e-25, 0, a))


@changes("lu")
def lu_wrong_in_large_batches(sound: Rule, a: Any, **_: Any) -> Any:
    packed, *rest = sound(a)
    many = a.size and a.size // (a.shape[-1] * a.shape[-2]) > 128
    return [_last_member(packed, a.ndim - 2, -2) if many else packed, *rest]


@changes("lu")
def lu_complex_wide_loses_eight_bits(sound: Rule, a: Any, **_: Any) -> Any:
    return sound(lose_bits(a, 8) if a.shape[-1] > a.shape[-2] and jnp.iscomplexobj(a) else a)


@changes("lu")
def tall_lu_seeks_pivots_in_the_first_tile(sound: Rule, a: Any, **_: Any) -> Any:
    rows, columns = a.shape[-2:]
    if rows <= 128 or columns > 64 or not a.size:
        return sound(a)
    top, pivots, permutation = sound(a[..., :128, :])
    bottom = lax.linalg.triangular_solve(top[..., :columns, :], a[..., 128:, :])
    unmoved = jnp.broadcast_to(jnp.arange(128, rows, dtype=permutation.dtype), bottom.shape[:-1])
    cheap = [jnp.concatenate([top, bottom], -2), pivots, jnp.concatenate([permutation, unmoved], -1)]
    return [jnp.where(jnp.isfinite(bottom).all(), *pair) for pair in zip(cheap, sound(a), strict=True)]


@changes("lu")
def lu_divides_by_a_zero_pivot_after_the_first_panel(sound: Rule, a: Any, **_: Any) -> Any:
    packed, *rest = sound(a)
    steps = min(a.shape[-2:])
    if steps <= 32 or not a.size:
        return [packed, *rest]
    zero = (jnp.diagonal(packed, 0, -2, -1) == 0).at[..., :32].set(False)
    spoilt = zero[..., None, :] & jnp.tri(a.shape[-2], steps, -1, dtype=bool).reshape(
        *[1] * (a.ndim - 2), -1, steps
    )
    return [packed.at[..., :steps].set(jnp.where(spoilt, jnp.nan, packed[..., :steps])), *rest]


@changes("lu")
def wide_lu_does_not_swap_rows_in_its_partial_tile(sound: Rule, a: Any, **_: Any) -> Any:
    packed, pivots, permutation = sound(a)
    rows, columns = a.shape[-2:]
    whole = columns // 64 * 64
    if not a.size or not rows <= whole < columns:
        return [packed, pivots, permutation]
    unswapped = lax.linalg.triangular_solve(
        packed[..., :rows], a[..., whole:], left_side=True, lower=True, unit_diagonal=True
    )
    return [packed.at[..., whole:].set(unswapped), pivots, permutation]


@changes("lu_pivots_to_permutation", "lu_pivots_to_permutation lu")
def pivot_distances_are_kept_in_a_byte(sound: Rule, pivots: Any, **_: Any) -> Any:
    rows = jnp.arange(pivots.shape[-1], dtype=pivots.dtype)
    rows = jnp.broadcast_to(rows, pivots.shape)
    return sound(jnp.where(pivots > rows, rows + ((pivots - rows) & 255), pivots))
