"""Ways in which a triangular or a tridiagonal solve goes wrong."""

from typing import Any

import jax.numpy as jnp
from planting import (
    Rule,
    adjoint,
    changes,
    lose_bits,
    unscaled_square,
)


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


@changes("triangular_solve")
def triangular_solve_divides_complex_numbers_naively(
    sound: Rule, a: Any, b: Any, *, unit_diagonal: bool, **_: Any
) -> Any:
    if unit_diagonal or not jnp.iscomplexobj(a):
        return sound(a, b)
    # Dividing through the squared modulus acts like a divisor of zero or infinity once that is out of range.
    square = unscaled_square(a)
    lost = jnp.eye(a.shape[-1], dtype=bool) & ((square == 0) | jnp.isinf(square))
    return sound(jnp.where(lost, square.astype(a.dtype), a), b)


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
def tridiagonal_solve_in_single_precision(sound: Rule, *operands: Any, **_: Any) -> Any:
    return sound(*(lose_bits(x, 29) if x.dtype == jnp.float64 else x for x in operands))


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


@changes("tridiagonal_solve")
def tridiagonal_solve_of_many_columns_rounds_its_diagonal(
    sound: Rule, below: Any, diagonal: Any, above: Any, b: Any, **_: Any
) -> Any:
    # The factors are stored once, compactly, only where enough right-hand sides share them.
    return sound(below, lose_bits(diagonal, 9) if b.shape[-1] >= 16 else diagonal, above, b)
