"""A third set of ways in which a linear algebra kernel goes wrong, written without sight of the cases."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, adjoint, changes, is_real, lose_bits


def _members(a: Any) -> int:
    return math.prod(a.shape[:-2])


def _eps(x: Any) -> float:
    return float(jnp.finfo(x.dtype).eps)


@changes("cholesky")
def cholesky_of_many_small_matrices_uses_a_rough_rsqrt(sound: Rule, a: Any, **_: Any) -> Any:
    factor = sound(a)
    if a.dtype != jnp.float32 or _members(a) < 16 or not 0 < a.shape[-1] <= 16:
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
    if _members(a) < 2 or not 0 < a.shape[-1] <= 32:
        return sound(a)
    largest = jnp.where(jnp.isfinite(a), abs(a), 0).max()
    off_diagonal = jnp.broadcast_to(~jnp.eye(a.shape[-1], dtype=bool), a.shape)
    return sound(jnp.where(off_diagonal & (abs(a) < _eps(a) * largest), 0, a))


@changes("svd")
def thin_svd_leaves_the_vector_of_a_zero_value_zero(
    sound: Rule, a: Any, *, full_matrices: bool, **_: Any
) -> Any:
    values, *vectors = sound(a)
    if not vectors or full_matrices or a.shape[-2] <= a.shape[-1]:
        return [values, *vectors]
    # One-sided Jacobi normalises the rotated columns, and has nothing to normalise here.
    return [values, jnp.where(values[..., None, :] == 0, 0, vectors[0]), vectors[1]]


@changes("svd")
def double_svd_sorts_on_single_precision_keys(sound: Rule, a: Any, **_: Any) -> Any:
    values, *vectors = sound(a)
    count = values.shape[-1]
    if values.dtype != jnp.float64 or count < 2 or not a.size:
        return [values, *vectors]
    keys = lax.reduce_precision(values[..., ::-1], 11, 23)
    order = count - 1 - jnp.argsort(-keys, axis=-1)
    if vectors:
        left, right = vectors
        vectors = [
            left.at[..., :count].set(jnp.take_along_axis(left, order[..., None, :], -1)),
            right.at[..., :count, :].set(jnp.take_along_axis(right, order[..., None], -2)),
        ]
    return [jnp.take_along_axis(values, order, -1), *vectors]


@changes("eig")
def eig_takes_a_nearly_hermitian_matrix_for_hermitian(sound: Rule, a: Any, **_: Any) -> Any:
    largest = abs(a).max((-2, -1), keepdims=True, initial=0)
    close = (abs(a - adjoint(a)) < _eps(a) ** 0.5 * largest).all((-2, -1), keepdims=True)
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


@changes("triangular_solve")
def unit_triangular_solve_reads_the_diagonal_of_its_partial_block(
    sound: Rule, a: Any, b: Any, *, unit_diagonal: bool, transpose_a: bool, **_: Any
) -> Any:
    order = a.shape[-1]
    whole = order // 64 * 64
    if not (unit_diagonal and transpose_a) or whole in (0, order):
        return sound(a, b)
    ones = jnp.broadcast_to(jnp.diag(jnp.arange(order) < whole), a.shape)
    return sound(jnp.where(ones, 1, a), b, unit_diagonal=False)


@changes("tridiagonal_solve")
def tridiagonal_solve_of_many_columns_rounds_its_diagonal(
    sound: Rule, below: Any, diagonal: Any, above: Any, b: Any, **_: Any
) -> Any:
    # The factors are stored once, compactly, only where enough right-hand sides share them.
    return sound(below, lose_bits(diagonal, 9) if b.shape[-1] >= 16 else diagonal, above, b)
