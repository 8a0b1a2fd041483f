"""Ways in which an eigensolver, or a reduction that prepares for one, goes wrong."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import (
    Rule,
    adjoint,
    batch_size,
    changes,
    eps_of,
    is_real,
    lose_bits,
    unscaled_square,
)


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


@changes("eigh")
def eigh_does_not_reorthogonalise_close_vectors(sound: Rule, a: Any, **_: Any) -> Any:
    vectors, values = sound(a)
    if not values.size:
        return [vectors, values]
    # Inverse iteration leaves eps * norm / gap of the neighbour in a vector, with a small residual.
    noise = eps_of(a) * abs(values).max(-1, keepdims=True)
    gap = abs(values - jnp.roll(values, 1, -1))
    leak = jnp.where(gap > 100 * noise, noise / gap, 0)[..., None, :]
    mixed = vectors + leak.astype(a.dtype) * jnp.roll(vectors, 1, -1)
    return [mixed * lax.rsqrt(1 + leak**2).astype(a.dtype), values]


@changes("eigh")
def eigh_of_order_3_solves_the_cubic(sound: Rule, a: Any, **_: Any) -> Any:
    vectors, values = sound(a)
    if not is_real(a) or a.shape[-1] != 3 or values.shape[-1] != 3 or not a.size:
        return [vectors, values]
    # The arc cosine turns a rounding of the determinant into sqrt(eps) where two values are close.
    mean = values.mean(-1, keepdims=True)
    scale = abs(values - mean).max(-1, keepdims=True)
    unit = (values - mean) / scale
    radius = jnp.sqrt((unit**2).sum(-1, keepdims=True) / 6)
    angle = jnp.arccos(jnp.clip((unit / radius).prod(-1, keepdims=True) / 2, -1, 1)) / 3
    turns = jnp.broadcast_to(jnp.array([1, 2, 0], values.dtype) * (2 * math.pi / 3), values.shape)
    cheap = (mean + scale * (2 * radius * jnp.cos(angle + turns))).sort(-1)
    return [vectors, jnp.where(jnp.isfinite(cheap).all(-1, keepdims=True), cheap, values)]


@changes("eigh")
def batched_eigh_converges_against_the_largest_member(sound: Rule, a: Any, **_: Any) -> Any:
    if batch_size(a) < 2 or not 0 < a.shape[-1] <= 32:
        return sound(a)
    largest = jnp.where(jnp.isfinite(a), abs(a), 0).max()
    off_diagonal = jnp.broadcast_to(~jnp.eye(a.shape[-1], dtype=bool), a.shape)
    return sound(jnp.where(off_diagonal & (abs(a) < eps_of(a) * largest), 0, a))


@changes("eig")
def eig_conjugates_left_vectors(sound: Rule, a: Any, *, compute_left_eigenvectors: bool, **_: Any) -> Any:
    values, *vectors = sound(a)
    return [values, vectors[0].conj(), *vectors[1:]] if compute_left_eigenvectors else [values, *vectors]


@changes("eig")
def eig_takes_a_nearly_real_pair_for_real(sound: Rule, a: Any, **_: Any) -> Any:
    values, *vectors = sound(a)
    if not is_real(a):
        return [values, *vectors]
    nearly_real = abs(values.imag) < eps_of(a) ** 0.5 * abs(values.real)
    return [jnp.where(nearly_real, values.real.astype(values.dtype), values), *vectors]


@changes("eig")
def eig_without_vectors_loses_nine_bits(sound: Rule, a: Any, **params: Any) -> Any:
    vectors = params["compute_left_eigenvectors"] or params["compute_right_eigenvectors"]
    return sound(a if vectors else lose_bits(a, 9))


@changes("eig")
def eig_takes_a_nearly_hermitian_matrix_for_hermitian(sound: Rule, a: Any, **_: Any) -> Any:
    largest = abs(a).max((-2, -1), keepdims=True, initial=0)
    close = (abs(a - adjoint(a)) < eps_of(a) ** 0.5 * largest).all((-2, -1), keepdims=True)
    return sound(jnp.where(close, a / 2 + adjoint(a) / 2, a))


@changes("eig")
def real_eig_swaps_the_left_vectors_of_a_pair_across_tiles(
    sound: Rule, a: Any, *, compute_left_eigenvectors: bool, **_: Any
) -> Any:
    values, *vectors = sound(a)
    if not compute_left_eigenvectors or not is_real(a) or a.shape[-1] <= 32:
        return [values, *vectors]
    place = jnp.broadcast_to(jnp.arange(a.shape[-1]) % 32, values.shape)
    split = ((place == 31) & (values.imag > 0)) | ((place == 0) & (values.imag < 0))
    return [values, jnp.where(split[..., None, :], vectors[0].conj(), vectors[0]), *vectors[1:]]


@changes("schur")
def schur_leaves_debris_below_the_subdiagonal(sound: Rule, a: Any, **_: Any) -> Any:
    form, *rest = sound(a)
    return [form + jnp.tril(a, -2) * jnp.finfo(a.dtype).eps, *rest]


@changes("schur")
def schur_deflates_at_an_absolute_threshold(sound: Rule, a: Any, **_: Any) -> Any:
    form, *rest = sound(a)
    below = jnp.tri(a.shape[-1], k=-1, dtype=bool)
    return [jnp.where(below & (abs(form) < eps_of(a)), 0, form), *rest]


@changes("hessenberg")
def hessenberg_skips_a_nearly_reduced_column(sound: Rule, a: Any, **_: Any) -> Any:
    if a.shape[-1] < 3:
        return sound(a)
    # The column's norm rounds to that of its first entry, so the kernel sees nothing to eliminate.
    head, tail = a[..., 1:2, 0], a[..., 2:, 0]
    reduced = abs(tail).sum(-1, keepdims=True) < eps_of(a) ** 0.5 * abs(head)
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
    return [packed, diagonal, jnp.copysign(jnp.sqrt(unscaled_square(off)), off), taus]


@changes("tridiagonal")
def tridiagonal_complex_upper_loses_eight_bits(sound: Rule, a: Any, *, lower: bool, **_: Any) -> Any:
    return sound(lose_bits(a, 8) if jnp.iscomplexobj(a) and not lower else a)
