"""Ways in which a generator's keys or bits go wrong."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from planting import (
    Rule,
    changes,
)

RBG = "rng_bit_generator bits"


def _flat(bits: Any, change: Rule) -> Any:
    return change(bits.ravel()).reshape(bits.shape)


@changes("threefry2x32", "bits")
def threefry_counter_wraps_at_20_bits(sound: Rule, k1: Any, k2: Any, high: Any, low: Any) -> Any:
    return sound(k1, k2, high, low & jnp.uint32(2**20 - 1) if low.size > 2**20 else low)


@changes("threefry2x32", "bits")
def threefry_skips_the_remainder_of_a_block(sound: Rule, *operands: Any) -> Any:
    outputs = sound(*operands)
    ragged = outputs[0].size > 1024 and outputs[0].size % 128
    return [_flat(out, lambda flat: flat.at[-1].set(flat[-2])) if ragged else out for out in outputs]


@changes("threefry2x32", "bits split fold_in")
def threefry_drops_the_top_key_bit(sound: Rule, k1: Any, *rest: Any) -> Any:
    return sound(k1 & jnp.uint32(2**31 - 1), *rest)


@changes("threefry2x32", "bits split fold_in")
def threefry_carries_between_its_words(sound: Rule, k1: Any, k2: Any, high: Any, low: Any) -> Any:
    # The first key injection is one 64-bit addition instead of two of 32 bits.
    return sound(k1, k2, high + (low + k2 < low).astype(high.dtype), low)


@changes("threefry2x32", "bits uniform bernoulli")
def threefry_counts_in_16_bits_under_a_batch_of_keys(
    sound: Rule, k1: Any, k2: Any, high: Any, low: Any
) -> Any:
    long = k1.size > 1 and low.size > 2**16 and low.shape != k1.shape
    return sound(k1, k2, high, low & jnp.uint32(2**16 - 1) if long else low)


@changes("philox4x32", "bits split fold_in")
def philox_shares_one_key_word_over_a_batch(sound: Rule, k1: Any, k2: Any, *counters: Any) -> Any:
    return sound(k1, jnp.broadcast_to(k2.ravel()[0], k2.shape) if k2.size else k2, *counters)


@changes("iota_2x32_shape", "bits split")
def counters_follow_the_padded_rows(sound: Rule, *, shape: tuple[int, ...], **_: Any) -> Any:
    if len(shape) < 2 or shape[-1] <= 128:
        return sound()
    padded = (*shape[:-1], -(-shape[-1] // 128) * 128)
    return [words[..., : shape[-1]] for words in sound(shape=padded)]


@changes("random_bits", "bits")
def narrow_bits_in_the_other_byte_order(sound: Rule, keys: Any, *, bit_width: int, **_: Any) -> Any:
    # Later releases of JAX give a list of streams.
    return jax.tree.map(lambda bits: (bits << 8) | (bits >> 8) if bit_width == 16 else bits, sound(keys))


@changes("random_bits", "bits")
def wide_bits_repeat_their_high_word(sound: Rule, keys: Any, *, bit_width: int, **_: Any) -> Any:
    return jax.tree.map(lambda bits: bits >> 32 << 32 | bits >> 32 if bit_width == 64 else bits, sound(keys))


@changes("random_seed", "key PRNGKey")
def seed_loses_its_high_word(sound: Rule, seeds: Any, **_: Any) -> Any:
    return sound(seeds.astype(jnp.uint32).astype(seeds.dtype))


@changes("random_seed", "key PRNGKey")
def negative_32_bit_seed_is_sign_extended(sound: Rule, seeds: Any, *, impl: Any, **_: Any) -> Any:
    keys = sound(seeds)
    if seeds.dtype != jnp.int32 or impl.name != "threefry2x32":
        return keys
    data = jax.random.key_data(keys).at[..., 0].set((seeds >> 31).astype(jnp.uint32))
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys))


@changes("random_split", "split")
def split_repeats_after_256_keys(sound: Rule, keys: Any, *, shape: tuple[int, ...], **_: Any) -> Any:
    children = sound(keys)
    if keys.ndim or len(shape) != 1:
        return children
    data = jax.random.key_data(children)[jnp.arange(shape[0]) % 256]
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys))


@changes("random_split", "split")
def split_fills_a_grid_by_columns(sound: Rule, keys: Any, *, shape: tuple[int, ...], **_: Any) -> Any:
    children = sound(keys)
    if len(shape) != 2:
        return children
    data = jax.random.key_data(children)
    data = data.reshape(*keys.shape, *shape[::-1], data.shape[-1]).swapaxes(-3, -2)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys))


@changes("random_fold_in", "fold_in")
def fold_in_treats_data_as_signed(sound: Rule, keys: Any, data: Any) -> Any:
    return sound(keys, jnp.minimum(data, jnp.uint32(2**31 - 1)))


@changes("random_fold_in", "fold_in")
def batched_fold_in_keeps_24_bits_of_its_data(sound: Rule, keys: Any, data: Any, **_: Any) -> Any:
    return sound(keys, data & jnp.uint32(2**24 - 1) if data.size > 1 else data)


@changes("rng_bit_generator", RBG)
def rbg_state_advances_half_as_far(sound: Rule, state: Any, *, shape: tuple[int, ...], **_: Any) -> Any:
    return [sound(state, shape=(max(1, math.prod(shape) // 2),))[0], sound(state)[1]]


@changes("rng_bit_generator", RBG)
def rbg_ignores_one_word_of_the_state(sound: Rule, state: Any, **_: Any) -> Any:
    advanced, bits = sound(state.at[1].set(0) if state.size == 4 else state)
    return [advanced.at[1].set(state[1]) if state.size == 4 else advanced, bits]


@changes("rng_bit_generator", RBG)
def rbg_low_bit_is_biased(sound: Rule, state: Any, **_: Any) -> Any:
    advanced, bits = sound(state)
    return [advanced, bits | ((bits >> 1) & 31 == 0).astype(bits.dtype)]


@changes("rng_bit_generator", RBG)
def rbg_has_a_short_period(sound: Rule, state: Any, **_: Any) -> Any:
    advanced, bits = sound(state)
    return [advanced, _flat(bits, lambda flat: flat[jnp.arange(flat.size) % 65536])]


@changes("rng_bit_generator", RBG)
def rbg_neighbours_share_a_bit(sound: Rule, state: Any, **_: Any) -> Any:
    advanced, bits = sound(state)
    return [advanced, _flat(bits, lambda flat: (flat >> 1 << 1) | (jnp.roll(flat, 1) >> 7 & 1))]


@changes("rng_bit_generator", RBG)
def rbg_state_does_not_count_a_partial_block(
    sound: Rule, state: Any, *, shape: tuple[int, ...], **_: Any
) -> Any:
    whole = math.prod(shape) // 4 * 4
    return [sound(state, shape=(whole,))[0], sound(state)[1]] if whole else sound(state)


@changes("rng_bit_generator", RBG)
def rbg_bytes_never_reach_255(sound: Rule, state: Any, **_: Any) -> Any:
    advanced, bits = sound(state)
    return [advanced, bits % jnp.uint8(255) if bits.dtype == jnp.uint8 else bits]


@changes("rng_bit_generator", "rng_bit_generator bits")
def rbg_state_counts_one_matrix_of_a_stack(
    sound: Rule, state: Any, *, shape: tuple[int, ...], **_: Any
) -> Any:
    if len(shape) < 3 or 0 in shape:
        return sound(state)
    return [sound(state, shape=shape[-2:], out_sharding=None)[0], sound(state)[1]]
