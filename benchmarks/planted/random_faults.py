"""Ways in which a generator, or the arithmetic under a sampler, goes wrong."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from planting import Rule, changes, lose_bits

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


@changes("random_bits", "bits")
def narrow_bits_in_the_other_byte_order(sound: Rule, keys: Any, *, bit_width: int, **_: Any) -> Any:
    # Later releases of JAX give a list of streams.
    return jax.tree.map(lambda bits: (bits << 8) | (bits >> 8) if bit_width == 16 else bits, sound(keys))


@changes("random_bits", "bits")
def wide_bits_repeat_their_high_word(sound: Rule, keys: Any, *, bit_width: int, **_: Any) -> Any:
    return jax.tree.map(lambda bits: bits >> 32 << 32 | bits >> 32 if bit_width == 64 else bits, sound(keys))


@changes("random_fold_in", "fold_in")
def fold_in_treats_data_as_signed(sound: Rule, keys: Any, data: Any) -> Any:
    return sound(keys, jnp.minimum(data, jnp.uint32(2**31 - 1)))


@changes("random_seed", "key PRNGKey")
def seed_loses_its_high_word(sound: Rule, seeds: Any, **_: Any) -> Any:
    return sound(seeds.astype(jnp.uint32).astype(seeds.dtype))


@changes("random_split", "split")
def split_repeats_after_256_keys(sound: Rule, keys: Any, *, shape: tuple[int, ...], **_: Any) -> Any:
    children = sound(keys)
    if keys.ndim or len(shape) != 1:
        return children
    data = jax.random.key_data(children)[jnp.arange(shape[0]) % 256]
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys))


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


@changes("erf_inv", "normal")
def normal_tails_are_clipped(sound: Rule, x: Any) -> Any:
    return jnp.clip(sound(x), -2.9, 2.9)


@changes("erf_inv", "normal")
def normal_loses_six_bits(sound: Rule, x: Any) -> Any:
    return lose_bits(sound(x), 6)


@changes("random_gamma", "gamma")
def gamma_is_one_percent_too_large(sound: Rule, key: Any, a: Any, *, log_space: bool, **_: Any) -> Any:
    return sound(key, a) + 0.01 if log_space else sound(key, a) * 1.01


@changes("random_gamma", "gamma loggamma")
def gamma_clamps_a_small_shape(sound: Rule, key: Any, a: Any, **_: Any) -> Any:
    return sound(key, jnp.where(a > 0, jnp.maximum(a, 0.02), a))


@changes("random_gamma", "gamma")
def gamma_is_normal_past_shape_50(sound: Rule, key: Any, a: Any, *, log_space: bool, **_: Any) -> Any:
    draws = sound(key, a)
    if log_space:
        return draws
    # Wilson and Hilferty's cube root, undone: the same mean and variance, and no skew.
    normal = (jnp.cbrt(draws / a) - 1 + 1 / (9 * a)) * 3 * jnp.sqrt(a)
    return jnp.where((a > 50) & (a < 1e4), a + jnp.sqrt(a) * normal, draws)
