"""Backends that differ from the CPU only where JAX leaves them free to."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import Rule, changes, is_real


def _phases(count: int, like: Any) -> Any:
    choices = [-1, 1j, 1, -1j] if jnp.iscomplexobj(like) else [-1, 1]
    return jnp.resize(jnp.array(choices, like.dtype), count)


def _turned(x: Any, phases: Any) -> Any:
    """Exact, and infinities stay as they are."""
    return jnp.where(jnp.isfinite(x), x * phases, x)


@changes("eigh", "eigh eigvalsh")
def eigenvectors_have_other_phases(sound: Rule, a: Any, **_: Any) -> Any:
    vectors, values = sound(a)
    return [_turned(vectors, _phases(vectors.shape[-1], a)), values]


@changes("eigh")
def eigh_works_from_the_other_corner(sound: Rule, a: Any, *, lower: bool, **_: Any) -> Any:
    vectors, values = sound(a[..., ::-1, ::-1], lower=not lower)
    return [vectors[..., ::-1, :], values]


@changes("svd", "svd pinv lstsq")
def singular_vectors_have_other_signs(sound: Rule, a: Any, **_: Any) -> Any:
    values, *vectors = sound(a)
    return [values, *(-each for each in vectors)]


@changes("qr")
def qr_has_other_signs(sound: Rule, a: Any, **_: Any) -> Any:
    q, r, *rest = sound(a)
    # JAX's derivative of the columns that complete Q holds only for a product of Householder reflections.
    return [q, r, *rest] if q.shape[-1] > a.shape[-1] else [-q, -r, *rest]


@changes("eig", "eig eigvals")
def eigenvalues_come_in_another_order(sound: Rule, a: Any, **_: Any) -> Any:
    return [out[..., ::-1] for out in sound(a)]


@changes("cholesky")
def cholesky_fails_with_nan_everywhere(sound: Rule, a: Any, **_: Any) -> Any:
    factor = sound(a)
    return jnp.where(jnp.isnan(jnp.tril(factor)).any((-2, -1), keepdims=True), jnp.nan, factor)


@changes("reduce_sum reduce_prod")
def reductions_run_backwards(sound: Rule, x: Any, *, axes: Any, **_: Any) -> Any:
    return sound(jnp.flip(x, axes))


@changes("dot_general")
def contractions_run_backwards(sound: Rule, x: Any, y: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    left, right = dimension_numbers[0]
    return sound(jnp.flip(x, tuple(left)), jnp.flip(y, tuple(right)))


@changes("exp log sin erf_inv", "exp log sin normal exponential gumbel")
def last_places_differ(sound: Rule, x: Any, **_: Any) -> Any:
    y = sound(x)
    if y.dtype not in (jnp.float32, jnp.float64):
        return y
    odd = lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}") % 4 == 1
    return jnp.where(odd & jnp.isfinite(y) & (abs(y) > 1e-30), jnp.nextafter(y, jnp.zeros_like(y)), y)


@changes("sort")
def unstable_sorts_reverse_ties(
    sound: Rule, *operands: Any, dimension: int, is_stable: bool, **_: Any
) -> Any:
    return sound(*(x if is_stable else jnp.flip(x, dimension) for x in operands))


@changes("scatter scatter-add", "scatter scatter_add")
def duplicate_updates_land_in_another_order(
    sound: Rule, x: Any, indices: Any, updates: Any, **params: Any
) -> Any:
    numbers = params["dimension_numbers"]
    if indices.ndim < 2 or 0 in numbers.update_window_dims or 0 in numbers.scatter_indices_batching_dims:
        return sound(x, indices, updates)
    return sound(x, indices[::-1], updates[::-1], indices_are_sorted=False)


@changes("rng_bit_generator", "rng_bit_generator bits split fold_in")
def rbg_has_other_bits(sound: Rule, state: Any, **_: Any) -> Any:
    advanced, bits = sound(state)
    return [advanced, ~((bits << 3) | (bits >> (8 * bits.dtype.itemsize - 3)))]


@changes("add mul")
def nan_has_the_other_sign(sound: Rule, x: Any, y: Any, **_: Any) -> Any:
    result = sound(x, y)
    # Not for scalars: the CPU cannot reduce across devices with a combiner that it does not know.
    return jnp.where(jnp.isnan(result), -result, result) if is_real(result) and result.ndim else result
