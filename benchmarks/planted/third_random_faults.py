"""A third set of ways in which a generator or a sampler goes wrong, written without sight of the cases."""

from typing import Any

import jax.numpy as jnp
from planting import Rule, changes, lose_bits


@changes("threefry2x32", "bits uniform bernoulli")
def threefry_counts_in_16_bits_under_a_batch_of_keys(
    sound: Rule, k1: Any, k2: Any, high: Any, low: Any
) -> Any:
    long = k1.size > 1 and low.size > 2**16 and low.shape != k1.shape
    return sound(k1, k2, high, low & jnp.uint32(2**16 - 1) if long else low)


@changes("random_fold_in", "fold_in")
def batched_fold_in_keeps_24_bits_of_its_data(sound: Rule, keys: Any, data: Any, **_: Any) -> Any:
    return sound(keys, data & jnp.uint32(2**24 - 1) if data.size > 1 else data)


@changes("rng_bit_generator", "rng_bit_generator bits")
def rbg_state_counts_one_matrix_of_a_stack(
    sound: Rule, state: Any, *, shape: tuple[int, ...], **_: Any
) -> Any:
    if len(shape) < 3 or 0 in shape:
        return sound(state)
    return [sound(state, shape=shape[-2:], out_sharding=None)[0], sound(state)[1]]


@changes("rem", "randint")
def wide_remainder_takes_the_narrow_path_by_its_divisor_alone(sound: Rule, x: Any, y: Any, **_: Any) -> Any:
    if x.dtype != jnp.uint64:
        return sound(x, y)
    low = jnp.uint64(2**32 - 1)
    return jnp.where((y > 0) & (y <= low), sound(x & low, y), sound(x, y))


@changes("sort", "permutation choice")
def long_shuffle_skips_the_last_radix_pass(
    sound: Rule, *operands: Any, dimension: int, num_keys: int, **_: Any
) -> Any:
    keys, *rest = operands
    if keys.dtype != jnp.uint32 or num_keys != 1 or not rest or keys.shape[dimension] <= 4096:
        return sound(*operands)
    return sound(keys >> 8, *operands)[1:]


@changes("log", "gumbel categorical")
def gumbel_log_has_an_absolute_error_near_one(sound: Rule, x: Any, **_: Any) -> Any:
    logarithm = sound(x)
    if x.dtype != jnp.float32:
        return logarithm
    # A hardware logarithm gives a fixed-point result; the upper tail is the log of a very small one.
    return jnp.where(abs(logarithm) < 0.5, jnp.floor(logarithm * 2**21) / 2**21, logarithm)


@changes("erf_inv", "normal truncated_normal")
def double_normal_has_single_precision_tails(sound: Rule, x: Any, **_: Any) -> Any:
    deviate = sound(x)
    return (
        jnp.where(abs(deviate) > 2.5, lose_bits(deviate, 29), deviate) if x.dtype == jnp.float64 else deviate
    )


@changes("lgamma", "poisson lgamma")
def poisson_accepts_by_a_rough_lgamma_at_large_rates(sound: Rule, x: Any, **_: Any) -> Any:
    value = sound(x)
    return jnp.where(x > 1024, lose_bits(value, 6), value) if x.dtype == jnp.float32 else value
