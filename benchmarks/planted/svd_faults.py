"""Ways in which a singular value decomposition goes wrong."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, adjoint, changes, eps_of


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


@changes("svd")
def tall_svd_recovers_left_vectors_by_division(sound: Rule, a: Any, **_: Any) -> Any:
    values, *vectors = sound(a)
    if not vectors or not a.size or vectors[0].shape != a.shape or a.shape[-2] < 2 * a.shape[-1]:
        return [values, *vectors]
    left, right = vectors
    usable = values > 100 * eps_of(a) * values[..., :1]
    cheap = a @ adjoint(right) / values[..., None, :].astype(a.dtype)
    return [values, jnp.where(usable[..., None, :], cheap, left), right]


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
