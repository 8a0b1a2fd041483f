"""Layer and RMS normalisation along the rows of a matrix."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl

from .records import BF16, F32, cases, pad, tiles

ROWS, TILE, EPSILON = 8, 128, 1e-5


def specs(width):
    return pl.BlockSpec((ROWS, width), lambda i: (i, 0)), pl.BlockSpec((width,), lambda i: (0,))


def by_rows(kernel, x, *vectors):
    rows, vector = specs(x.shape[1])
    return pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype),
        grid=(pl.cdiv(x.shape[0], ROWS),),
        in_specs=[rows, *[vector] * len(vectors)],
        out_specs=rows,
        interpret=True,
    )(x, *vectors)


def pallas_layer(bug, x, gain, bias):
    width = x.shape[1]

    def kernel(x_ref, gain_ref, bias_ref, out_ref):
        row = x_ref[...].astype(F32)
        mean = row.sum(-1, keepdims=True) / width
        centred = row - mean
        if bug != "padded_variance":
            centred = jnp.where(jnp.arange(row.shape[1]) < width, centred, 0)
        variance = (centred**2).sum(-1, keepdims=True) / (width - 1 if bug == "unbiased" else width)
        if bug == "raw_moments":
            variance = jnp.maximum((row**2).sum(-1, keepdims=True) / width - mean**2, 0)
        out_ref[...] = (centred * lax.rsqrt(variance + EPSILON) * gain_ref[...] + bias_ref[...]).astype(
            x.dtype
        )

    return by_rows(kernel, *(pad(a, TILE, -1) for a in (x, gain, bias)))[:, :width]


def inverse_rms(bug, row):
    square = jnp.mean(row**2, -1, keepdims=True)
    return 1 / (jnp.sqrt(square) + EPSILON) if bug == "epsilon_outside" else lax.rsqrt(square + EPSILON)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def pallas_rms(bug, x, gain):
    def kernel(x_ref, gain_ref, out_ref):
        row = x_ref[...].astype(F32)
        out_ref[...] = (row * inverse_rms(bug, row) * gain_ref[...]).astype(x.dtype)

    return by_rows(kernel, x, gain)


def rms_backward(bug, saved, d_out):
    x, gain = saved
    sum_dtype = gain.dtype if bug == "narrow_gain_sum" else F32

    def kernel(x_ref, gain_ref, d_ref, dx_ref, d_gain_ref):
        @pl.when(pl.program_id(0) == 0)
        def clear():
            d_gain_ref[...] = jnp.zeros(gain.shape, sum_dtype)

        row, d = x_ref[...].astype(F32), d_ref[...].astype(F32)
        scale = inverse_rms(bug, row)
        normed, d_normed = row * scale, d * gain_ref[...]
        along = jnp.mean((d if bug == "gain_in_projection" else d_normed) * normed, -1, keepdims=True)
        dx_ref[...] = (scale * (d_normed - normed * along)).astype(x.dtype)
        d_gain_ref[...] = (d_gain_ref[...] + (d * normed).sum(0)).astype(sum_dtype)

    padded, (rows, vector) = pad(x, ROWS, 0), specs(x.shape[1])
    dx, d_gain = pl.pallas_call(
        kernel,
        out_shape=[jax.ShapeDtypeStruct(padded.shape, x.dtype), jax.ShapeDtypeStruct(gain.shape, sum_dtype)],
        grid=(padded.shape[0] // ROWS,),
        in_specs=[rows, vector, rows],
        out_specs=[rows, vector],
        interpret=True,
    )(padded, gain, pad(d_out, ROWS, 0))
    return dx[: x.shape[0]], d_gain.astype(gain.dtype)


pallas_rms.defvjp(lambda bug, x, gain: (pallas_rms(bug, x, gain), (x, gain)), rms_backward)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def welford_layer(bug, x, gain, bias):
    return welford_forward(bug, x, gain, bias)[0]


def welford_forward(bug, x, gain, bias):
    def merge(carry, tile):
        count, mean, squares = carry
        tile_mean = tile.mean(-1, keepdims=True)
        gap, share = tile_mean - mean, TILE / (count + TILE)
        squares += ((tile - tile_mean) ** 2).sum(-1, keepdims=True)
        if bug != "merge_term":
            squares += gap * (count * share) * gap
        return (count + TILE, mean + gap * share, squares), None

    wide, zeros = x.astype(F32), jnp.zeros((x.shape[0], 1), F32)
    (count, mean, squares), _ = lax.scan(merge, (zeros, zeros, zeros), tiles(wide, TILE, 1))
    scale = lax.rsqrt(squares / count + EPSILON)
    out = ((wide - mean) * scale * gain + bias).astype(x.dtype)
    return out, (out if bug == "from_output" else x, gain, bias, mean, scale)


def welford_backward(bug, saved, d_out):
    kept, gain, bias, mean, scale = (a.astype(F32) for a in saved)
    normed = (kept - bias) / gain if bug == "from_output" else (kept - mean) * scale
    d = d_out.astype(F32)
    d_normed = d * gain
    along = jnp.mean(d_normed * normed, -1, keepdims=True)
    dx = scale * (d_normed - d_normed.mean(-1, keepdims=True) - normed * along)
    return tuple(a.astype(d_out.dtype) for a in (dx, (d * normed).sum(0), d.sum(0)))


welford_layer.defvjp(welford_forward, welford_backward)


def layer_reference(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + EPSILON) * gain + bias


def rms_reference(x, gain):
    return x * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + EPSILON) * gain


def layer_inputs(width):
    return lambda rng: (rng.normal(size=(32, width)), rng.normal(1, 0.1, width), rng.normal(0, 0.1, width))


def rms_inputs(rng):
    # A gain of ones, as a fresh layer has.
    return rng.normal(size=(500, 128)), np.ones(128)


layer = cases(pallas_layer, layer_inputs(1000), layer_reference)
rms = cases(pallas_rms, rms_inputs, rms_reference)
welford = cases(welford_layer, layer_inputs(2048), layer_reference)

CASES = (
    layer(F32),
    layer(BF16, upcast=False),
    rms(BF16),
    welford(F32),
    layer(F32, "raw_moments", "The variance is the mean square less the squared mean, which cancels."),
    layer(F32, "unbiased", "The variance is divided by one less than the width."),
    layer(BF16, "padded_variance", "The padding is centred too, and so adds to the variance."),
    rms(BF16, "epsilon_outside", "Epsilon is added outside the square root.", upcast=False),
    rms(F32, "gain_in_projection", "The backward pass leaves the gain out of the projection term."),
    rms(BF16, "narrow_gain_sum", "The backward pass sums the gain's gradient over blocks in bfloat16."),
    welford(F32, "merge_term", "Merging tiles leaves out the spread between their means."),
    welford(BF16, "from_output", "The backward pass recovers the normalised input from the rounded output."),
)
