"""Ways in which a sampler, or the arithmetic under one, goes wrong."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from planting import (
    Rule,
    changes,
    lose_bits,
)


@changes("erf_inv", "normal")
def normal_tails_are_clipped(sound: Rule, x: Any) -> Any:
    return jnp.clip(sound(x), -2.9, 2.9)


@changes("erf_inv", "normal")
def normal_loses_six_bits(sound: Rule, x: Any) -> Any:
    return lose_bits(sound(x), 6)


@changes("erf_inv", "normal truncated_normal")
def double_normal_has_single_precision_tails(sound: Rule, x: Any, **_: Any) -> Any:
    deviate = sound(x)
    return (
        jnp.where(abs(deviate) > 2.5, lose_bits(deviate, 29), deviate) if x.dtype == jnp.float64 else deviate
    )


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


@changes("lgamma", "poisson lgamma")
def poisson_accepts_by_a_rough_lgamma_at_large_rates(sound: Rule, x: Any, **_: Any) -> Any:
    value = sound(x)
    return jnp.where(x > 1024, lose_bits(value, 6), value) if x.dtype == jnp.float32 else value
