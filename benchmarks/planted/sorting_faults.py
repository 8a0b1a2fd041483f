"""Ways in which `sort` or `top_k` goes wrong."""

from typing import Any

import jax.numpy as jnp
from planting import (
    Rule,
    changes,
    indices_along,
)


@changes("sort")
def sort_is_unstable_past_1024(sound: Rule, *operands: Any, dimension: int, **_: Any) -> Any:
    long = operands[0].shape[dimension] > 1024
    return sound(*(jnp.flip(x, dimension) if long else x for x in operands))


@changes("sort")
def sort_compares_two_keys_at_most(sound: Rule, *operands: Any, num_keys: int, **_: Any) -> Any:
    return sound(*operands, num_keys=min(num_keys, 2))


@changes("sort")
def bitonic_sort_returns_its_padding_instead_of_nan(
    sound: Rule, *operands: Any, dimension: int, **_: Any
) -> Any:
    keys, *rest = sound(*operands)
    size = keys.shape[dimension]
    if rest or keys.dtype not in (jnp.float16, jnp.bfloat16, jnp.float32) or not 64 < size < 2048:
        return [keys, *rest]
    # A row is padded to a power of two with infinities, which sort before NaN.
    padding = (1 << (size - 1).bit_length()) - size
    numbers = (~jnp.isnan(keys)).sum(dimension, keepdims=True, dtype="int32")
    return [jnp.where(jnp.isnan(keys) & (indices_along(keys, dimension) < numbers + padding), jnp.inf, keys)]


@changes("top_k")
def top_k_prefers_the_later_tie(sound: Rule, x: Any, *, axis: int = -1, **_: Any) -> Any:
    values, indices = sound(jnp.flip(x, axis))
    return [values, x.shape[axis] - 1 - indices]


@changes("top_k")
def top_k_keeps_16_candidates_of_a_tile(sound: Rule, x: Any, *, k: int, axis: int = -1, **_: Any) -> Any:
    tiles = x.shape[axis] // 128
    if x.dtype not in (jnp.bfloat16, jnp.float32) or not x.size or not 16 < k <= 4 * tiles:
        return sound(x)
    rows = jnp.moveaxis(x, axis, -1)
    head = rows[..., : tiles * 128].reshape(*rows.shape[:-1], tiles, 128)
    kept = jnp.where(head < head.sort(-1)[..., -16:-15], -jnp.inf, head)
    rows = rows.at[..., : tiles * 128].set(kept.reshape(*rows.shape[:-1], -1))
    return sound(jnp.moveaxis(rows, -1, axis))
