"""Softmax and log-softmax along the rows of a matrix."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl

from .records import BF16, F32, LOG2_E, cases, pad, tiles

ROWS, TILE, TEMPERATURE = 8, 64, 0.9


def by_rows(kernel, x):
    spec = pl.BlockSpec((ROWS, x.shape[1]), lambda i: (i, 0))
    like = jax.ShapeDtypeStruct(x.shape, x.dtype)
    grid = (pl.cdiv(x.shape[0], ROWS),)
    return pl.pallas_call(kernel, like, grid=grid, in_specs=[spec], out_specs=spec, interpret=True)(x)


def pallas_whole_row(bug, x):
    def kernel(x_ref, out_ref):
        row = x_ref[...].astype(F32)
        if bug != "no_shift":
            row -= row.max(-1, keepdims=True)
        shares = jnp.exp2(row * LOG2_E)
        out_ref[...] = (shares * (1 / shares.sum(-1, keepdims=True))).astype(x.dtype)

    padded = pad(x, pl.next_power_of_2(x.shape[1]), 1, 0 if bug == "zero_padding" else -jnp.inf)
    return by_rows(kernel, padded)[:, : x.shape[1]]


def pallas_online(bug, x):
    sum_dtype = x.dtype if bug == "narrow_sum" else F32

    def kernel(x_ref, out_ref):
        def step(j, carry):
            top, total = carry
            tile = x_ref[:, pl.ds(j * TILE, TILE)].astype(F32)
            new_top = jnp.maximum(top, tile.max(-1, keepdims=True))
            if bug != "no_rescale":
                total *= jnp.exp(top - new_top)
            return new_top, (total + jnp.exp(tile - new_top).sum(-1, keepdims=True)).astype(sum_dtype)

        start = jnp.full((ROWS, 1), -jnp.inf, F32), jnp.zeros((ROWS, 1), sum_dtype)
        top, total = lax.fori_loop(0, x.shape[1] // TILE, step, start)
        out_ref[...] = (jnp.exp(x_ref[...].astype(F32) - top) / total).astype(x.dtype)

    return by_rows(kernel, x)


def masked_shares(bug, x, mask):
    x = x.astype(F32)
    visible = jnp.where(mask, x, -jnp.inf)
    top = (x if bug == "hidden_maximum" else visible).max(-1, keepdims=True)
    shares = jnp.exp((visible - top) * (1 / TEMPERATURE))
    return shares / tiles(shares, TILE, 1).sum(-1, keepdims=True).sum(0)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def masked(bug, x, mask):
    return masked_shares(bug, x, mask).astype(x.dtype)


def masked_backward(bug, saved, d_out):
    # Recomputed, since the rounded output would spoil the subtraction.
    shares, d_wide = masked_shares(bug, *saved), d_out.astype(F32)
    dx = shares * (d_wide - (d_wide * shares).sum(-1, keepdims=True))
    return (dx if bug == "temperature" else dx / TEMPERATURE).astype(d_out.dtype), None


masked.defvjp(lambda bug, x, mask: (masked(bug, x, mask), (x, mask)), masked_backward)


def log_shares(bug, x):
    x = x.astype(F32)
    stack = tiles(x, TILE, 1, -jnp.inf)
    tops = stack.max(-1, keepdims=True)
    top = tops.max(0)
    total = (jnp.exp(stack - tops).sum(-1, keepdims=True) * jnp.exp(tops - top)).sum(0)
    if bug == "log_of_share":
        return jnp.log(jnp.exp(x - top) / total + 1e-12)
    return (x - top) - jnp.log(total)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def tiled_log(bug, x):
    return log_shares(bug, x).astype(x.dtype)


@tiled_log.defjvp
def tiled_log_tangent(bug, primals, tangents):
    (x,), dx = primals, tangents[0].astype(F32)
    logs = log_shares(bug, x)
    weighted = tiles(jnp.exp(logs) * dx, TILE, 1)
    if bug == "last_tile":
        weighted = weighted[: x.shape[1] // TILE]
    return logs.astype(x.dtype), (dx - weighted.sum(-1, keepdims=True).sum(0)).astype(x.dtype)


def masked_reference(x, mask):
    return jax.nn.softmax(jnp.where(mask, x / TEMPERATURE, -jnp.inf))


def masked_inputs(rng):
    return rng.normal(size=(24, 300)), rng.uniform(size=(24, 300)) < 0.8


whole = cases(pallas_whole_row, lambda rng: [rng.normal(size=(32, 1012))], jax.nn.softmax)
online = cases(pallas_online, lambda rng: [rng.normal(size=(16, 4096))], jax.nn.softmax)
hidden = cases(masked, masked_inputs, masked_reference)
logged = cases(tiled_log, lambda rng: [rng.normal(size=(16, 1026))], jax.nn.log_softmax)

CASES = (
    whole(BF16, upcast=False),
    online(F32),
    hidden(BF16),
    logged(F32),
    whole(F32, "no_shift", "The maximum is not subtracted before the exponential."),
    whole(BF16, "zero_padding", "The row is padded with zeros, which take a share.", upcast=False),
    online(F32, "no_rescale", "The running sum is not rescaled when the maximum rises."),
    online(BF16, "narrow_sum", "The running sum is kept in bfloat16."),
    hidden(F32, "hidden_maximum", "The maximum includes masked entries, so the others can underflow."),
    hidden(BF16, "temperature", "The backward pass does not divide by the temperature."),
    logged(BF16, "log_of_share", "It takes the logarithm of the probability plus 1e-12.", upcast=False),
    logged(F32, "last_tile", "The tangent's weighted sum skips the last, partial tile."),
)
