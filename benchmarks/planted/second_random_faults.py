"""More ways in which a generator or a sampler goes wrong, written without sight of the cases."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from planting import Rule, changes

RBG = "rng_bit_generator bits"


@changes("philox4x32", "bits split fold_in")
def philox_shares_one_key_word_over_a_batch(sound: Rule, k1: Any, k2: Any, *counters: Any) -> Any:
    return sound(k1, jnp.broadcast_to(k2.ravel()[0], k2.shape) if k2.size else k2, *counters)


@changes("threefry2x32", "bits split fold_in")
def threefry_carries_between_its_words(sound: Rule, k1: Any, k2: Any, high: Any, low: Any) -> Any:
    # The first key injection is one 64-bit addition instead of two of 32 bits.
    return sound(k1, k2, high + (low + k2 < low).astype(high.dtype), low)


@changes("iota_2x32_shape", "bits split")
def counters_follow_the_padded_rows(sound: Rule, *, shape: tuple[int, ...], **_: Any) -> Any:
    if len(shape) < 2 or shape[-1] <= 128:
        return sound()
    padded = (*shape[:-1], -(-shape[-1] // 128) * 128)
    return [words[..., : shape[-1]] for words in sound(shape=padded)]


@changes("random_seed", "key PRNGKey")
def negative_32_bit_seed_is_sign_extended(sound: Rule, seeds: Any, *, impl: Any, **_: Any) -> Any:
    keys = sound(seeds)
    if seeds.dtype != jnp.int32 or impl.name != "threefry2x32":
        return keys
    data = jax.random.key_data(keys).at[..., 0].set((seeds >> 31).astype(jnp.uint32))
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys))


@changes("random_split", "split")
def split_fills_a_grid_by_columns(sound: Rule, keys: Any, *, shape: tuple[int, ...], **_: Any) -> Any:
    children = sound(keys)
    if len(shape) != 2:
        return children
    data = jax.random.key_data(children)
    data = data.reshape(*keys.shape, *shape[::-1], data.shape[-1]).swapaxes(-3, -2)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys))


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


@changes("random_gamma", "loggamma beta dirichlet")
def loggamma_is_the_log_of_a_clamped_draw(sound: Rule, key: Any, a: Any, *, log_space: bool, **_: Any) -> Any:
    draws = sound(key, a)
    return jnp.maximum(draws, math.log(jnp.finfo(draws.dtype).tiny)) if log_space else draws


@changes("random_gamma", "gamma")
def gamma_accepts_every_proposal_past_shape_4(
    sound: Rule, key: Any, a: Any, *, log_space: bool, **_: Any
) -> Any:
    draws = sound(key, a)
    if log_space or draws.dtype not in (jnp.float32, jnp.float64):
        return draws
    # Marsaglia and Tsang's proposal, from the normal deviate at the true draw's quantile.
    chosen = (a >= 4) & (a < 1e3)
    shape = jnp.where(chosen, a, 4)
    normal = math.sqrt(2) * lax.erf_inv(2 * lax.igamma(shape, jnp.where(chosen, draws, 4)) - 1)
    proposal = (shape - 1 / 3) * (1 + normal / jnp.sqrt(9 * shape - 3)) ** 3
    return jnp.where(chosen & jnp.isfinite(proposal) & (proposal > 0), proposal, draws)
