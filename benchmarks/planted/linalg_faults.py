"""Ways in which a linear algebra kernel goes wrong."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, adjoint, changes, lose_bits


def _last_member(x: Any, batch_rank: int, source: int) -> Any:
    flat = x.reshape(-1, *x.shape[batch_rank:])
    return flat.at[-1].set(flat[source]).reshape(x.shape)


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


@changes("qr")
def qr_by_cholesky_of_the_gram_matrix(sound: Rule, a: Any, *, pivoting: bool, **_: Any) -> Any:
    q, r, *rest = sound(a)
    if pivoting or q.shape != a.shape or not a.size:
        return [q, r, *rest]
    cheap_r = adjoint(lax.linalg.cholesky(adjoint(a) @ a))
    cheap_q = lax.linalg.triangular_solve(cheap_r, a)
    usable = jnp.isfinite(cheap_q).all() & jnp.isfinite(cheap_r).all()
    return [jnp.where(usable, cheap_q, q), jnp.where(usable, cheap_r, r)]


@changes("geqrf", "qr")
def qr_norms_overflow(sound: Rule, a: Any, **_: Any) -> Any:
    packed, taus = sound(a)
    return [packed + 0 * jnp.sum(abs(a) ** 2, -2, keepdims=True).astype(a.dtype), taus]


@changes("qr")
def qr_leaves_the_extra_columns_zero(sound: Rule, a: Any, **_: Any) -> Any:
    q, *rest = sound(a)
    return [q.at[..., a.shape[-1] :].set(0), *rest]


@changes("householder_product", "householder_product qr")
def householder_product_loses_seven_bits(sound: Rule, a: Any, taus: Any, **_: Any) -> Any:
    return lose_bits(sound(a, taus), 7)


@changes("eigh")
def eigh_stops_early(sound: Rule, a: Any, **_: Any) -> Any:
    small = abs(a) < 1e-4 * abs(a).max((-2, -1), keepdims=True, initial=0)
    return sound(jnp.where(small & ~jnp.eye(a.shape[-1], dtype=bool), 0, a))


@changes("eigh")
def eigh_ignores_the_triangle(sound: Rule, a: Any, **_: Any) -> Any:
    return sound(a, lower=True)


@changes("eigh")
def eigh_repeats_a_vector_for_a_repeated_value(sound: Rule, a: Any, **_: Any) -> Any:
    vectors, values = sound(a)
    repeated = (values == jnp.roll(values, 1, -1)).at[..., :1].set(False)
    return [jnp.where(repeated[..., None, :], jnp.roll(vectors, 1, -1), vectors), values]


@changes("eigh")
def eigh_loses_ten_bits_past_order_32(sound: Rule, a: Any, **_: Any) -> Any:
    return sound(lose_bits(a, 10) if a.shape[-1] > 32 else a)


@changes("eigh")
def eigh_unsorted_past_order_256(sound: Rule, a: Any, **_: Any) -> Any:
    return [jnp.roll(out, 1, -1) if a.shape[-1] > 256 else out for out in sound(a)]


@changes("svd")
def svd_values_from_the_gram_matrix(sound: Rule, a: Any, *, compute_uv: bool, **_: Any) -> Any:
    if compute_uv or not a.size:
        return sound(a)
    scale = jnp.maximum(abs(a).max((-2, -1), keepdims=True), jnp.finfo(a.dtype).tiny)
    unit = a / scale.astype(a.dtype)
    squares = lax.linalg.eigh(adjoint(unit) @ unit)[1][..., ::-1][..., : min(a.shape[-2:])]
    return [jnp.sqrt(abs(squares)).sort(-1, descending=True) * scale[..., 0]]


@changes("svd")
def svd_cuts_off_at_an_absolute_threshold(sound: Rule, a: Any, **_: Any) -> Any:
    values, *rest = sound(a)
    return [jnp.where(values < 1e-12, 0, values), *rest]


@changes("svd")
def svd_forgets_a_conjugate_when_wide_and_full(sound: Rule, a: Any, *, full_matrices: bool, **_: Any) -> Any:
    values, *vectors = sound(a)
    if vectors and full_matrices and a.shape[-1] > a.shape[-2]:
        vectors[1] = vectors[1].conj()
    return [values, *vectors]


@changes("eig")
def eig_conjugates_left_vectors(sound: Rule, a: Any, *, compute_left_eigenvectors: bool, **_: Any) -> Any:
    values, *vectors = sound(a)
    return [values, vectors[0].conj(), *vectors[1:]] if compute_left_eigenvectors else [values, *vectors]


@changes("triangular_solve")
def triangular_solve_by_explicit_inverse(sound: Rule, a: Any, b: Any, *, left_side: bool, **_: Any) -> Any:
    inverse = sound(a, jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape))
    return inverse @ b if left_side else b @ inverse


@changes("triangular_solve")
def triangular_solve_drops_one_option(sound: Rule, a: Any, b: Any, **params: Any) -> Any:
    rare = (
        not params["left_side"] and params["unit_diagonal"] and not params["lower"] and params["transpose_a"]
    )
    return sound(a, b, conjugate_a=params["conjugate_a"] and not rare)


@changes("triangular_solve")
def triangular_solve_reads_the_other_triangle(sound: Rule, a: Any, b: Any, **_: Any) -> Any:
    return sound(a * jnp.ones_like(a) + 0 * adjoint(a), b)


@changes("tridiagonal_solve")
def tridiagonal_solve_in_single_precision(sound: Rule, *operands: Any, **_: Any) -> Any:
    return sound(*(lose_bits(x, 29) if x.dtype == jnp.float64 else x for x in operands))


@changes("schur")
def schur_leaves_debris_below_the_subdiagonal(sound: Rule, a: Any, **_: Any) -> Any:
    form, *rest = sound(a)
    return [form + jnp.tril(a, -2) * jnp.finfo(a.dtype).eps, *rest]
