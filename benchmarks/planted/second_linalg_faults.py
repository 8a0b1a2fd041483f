"""More ways in which a linear algebra kernel goes wrong, written without sight of the cases."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, adjoint, changes, is_real, lose_bits


def _eps(x: Any) -> float:
    return float(jnp.finfo(x.dtype).eps)


def _unscaled_square(x: Any) -> Any:
    # The barrier stops the compiler from simplifying the overflow away.
    return lax.optimization_barrier((x * x.conj()).real)


@changes("hessenberg")
def hessenberg_skips_a_nearly_reduced_column(sound: Rule, a: Any, **_: Any) -> Any:
    if a.shape[-1] < 3:
        return sound(a)
    # The column's norm rounds to that of its first entry, so the kernel sees nothing to eliminate.
    head, tail = a[..., 1:2, 0], a[..., 2:, 0]
    reduced = abs(tail).sum(-1, keepdims=True) < _eps(a) ** 0.5 * abs(head)
    return sound(a.at[..., 2:, 0].set(jnp.where(reduced, 0, tail)))


@changes("hessenberg")
def hessenberg_keeps_later_panels_scalars_in_single_precision(sound: Rule, a: Any, **_: Any) -> Any:
    packed, taus = sound(a)
    if a.dtype not in (jnp.float64, jnp.complex128) or taus.shape[-1] <= 64:
        return [packed, taus]
    return [packed, taus.at[..., 64:].set(lose_bits(taus[..., 64:], 29))]


@changes("tridiagonal")
def tridiagonal_off_diagonal_is_an_unscaled_norm(sound: Rule, a: Any, **_: Any) -> Any:
    packed, diagonal, off, taus = sound(a)
    return [packed, diagonal, jnp.copysign(jnp.sqrt(_unscaled_square(off)), off), taus]


@changes("tridiagonal")
def tridiagonal_complex_upper_loses_eight_bits(sound: Rule, a: Any, *, lower: bool, **_: Any) -> Any:
    return sound(lose_bits(a, 8) if jnp.iscomplexobj(a) and not lower else a)


@changes("geqp3", "qr")
def pivoted_qr_never_recomputes_its_norms(sound: Rule, a: Any, fixed: Any, **_: Any) -> Any:
    packed, order, taus = sound(a, fixed)
    if not a.size:
        return [packed, order, taus]
    # Downdated norms cancel to zero below sqrt(eps), and the remaining columns stay in their first order.
    columns = a.shape[-1]
    diagonal = abs(jnp.diagonal(packed, 0, -2, -1))
    trusted = (diagonal >= _eps(a) ** 0.5 * diagonal[..., :1]).sum(-1, keepdims=True)
    place = jnp.arange(columns, dtype=order.dtype)
    order = jnp.take_along_axis(order, jnp.where(place < trusted, place, columns + order).argsort(-1), -1)
    packed, _order, taus = sound(jnp.take_along_axis(a, order[..., None, :] - 1, -1), jnp.ones_like(fixed))
    return [packed, order, taus]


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


@changes("eig")
def eig_takes_a_nearly_real_pair_for_real(sound: Rule, a: Any, **_: Any) -> Any:
    values, *vectors = sound(a)
    if not is_real(a):
        return [values, *vectors]
    nearly_real = abs(values.imag) < _eps(a) ** 0.5 * abs(values.real)
    return [jnp.where(nearly_real, values.real.astype(values.dtype), values), *vectors]


@changes("eig")
def eig_without_vectors_loses_nine_bits(sound: Rule, a: Any, **params: Any) -> Any:
    vectors = params["compute_left_eigenvectors"] or params["compute_right_eigenvectors"]
    return sound(a if vectors else lose_bits(a, 9))


@changes("schur")
def schur_deflates_at_an_absolute_threshold(sound: Rule, a: Any, **_: Any) -> Any:
    form, *rest = sound(a)
    below = jnp.tri(a.shape[-1], k=-1, dtype=bool)
    return [jnp.where(below & (abs(form) < _eps(a)), 0, form), *rest]


@changes("lu_pivots_to_permutation", "lu_pivots_to_permutation lu")
def pivot_distances_are_kept_in_a_byte(sound: Rule, pivots: Any, **_: Any) -> Any:
    rows = jnp.arange(pivots.shape[-1], dtype=pivots.dtype)
    rows = jnp.broadcast_to(rows, pivots.shape)
    return sound(jnp.where(pivots > rows, rows + ((pivots - rows) & 255), pivots))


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


@changes("ormqr")
def ormqr_transposed_on_the_right_swaps_its_blocks(
    sound: Rule, a: Any, taus: Any, c: Any, *, left: bool, transpose: bool, **_: Any
) -> Any:
    if left or not transpose or taus.shape[-1] <= 32:
        return sound(a, taus, c)
    return sound(a, taus.at[..., :32].set(0), sound(a, taus.at[..., 32:].set(0), c))


@changes("tridiagonal_solve")
def long_tridiagonal_solve_truncates_the_coupling(
    sound: Rule, below: Any, diagonal: Any, above: Any, b: Any, **_: Any
) -> Any:
    if diagonal.shape[-1] <= 256:
        return sound(below, diagonal, above, b)
    rows = jnp.broadcast_to(jnp.arange(diagonal.shape[-1]), diagonal.shape)

    # Overlapping partitions, as in truncated SPIKE: right only under strong diagonal dominance.
    def cut_at(offset: int) -> Any:
        starts, ends = rows % 128 == offset, (rows + 1) % 128 == offset
        return sound(jnp.where(starts, 0, below), diagonal, jnp.where(ends, 0, above), b)

    return jnp.where(((rows + 32) % 128 < 64)[..., None], cut_at(64), cut_at(0))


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


@changes("triangular_solve")
def triangular_solve_divides_complex_numbers_naively(
    sound: Rule, a: Any, b: Any, *, unit_diagonal: bool, **_: Any
) -> Any:
    if unit_diagonal or not jnp.iscomplexobj(a):
        return sound(a, b)
    # Dividing through the squared modulus acts like a divisor of zero or infinity once that is out of range.
    square = _unscaled_square(a)
    lost = jnp.eye(a.shape[-1], dtype=bool) & ((square == 0) | jnp.isinf(square))
    return sound(jnp.where(lost, square.astype(a.dtype), a), b)


@changes("svd")
def tall_svd_recovers_left_vectors_by_division(sound: Rule, a: Any, **_: Any) -> Any:
    values, *vectors = sound(a)
    if not vectors or not a.size or vectors[0].shape != a.shape or a.shape[-2] < 2 * a.shape[-1]:
        return [values, *vectors]
    left, right = vectors
    usable = values > 100 * _eps(a) * values[..., :1]
    cheap = a @ adjoint(right) / values[..., None, :].astype(a.dtype)
    return [values, jnp.where(usable[..., None, :], cheap, left), right]


@changes("eigh")
def eigh_does_not_reorthogonalise_close_vectors(sound: Rule, a: Any, **_: Any) -> Any:
    vectors, values = sound(a)
    if not values.size:
        return [vectors, values]
    # Inverse iteration leaves eps * norm / gap of the neighbour in a vector, with a small residual.
    noise = _eps(a) * abs(values).max(-1, keepdims=True)
    gap = abs(values - jnp.roll(values, 1, -1))
    leak = jnp.where(gap > 100 * noise, noise / gap, 0)[..., None, :]
    mixed = vectors + leak.astype(a.dtype) * jnp.roll(vectors, 1, -1)
    return [mixed * lax.rsqrt(1 + leak**2).astype(a.dtype), values]
