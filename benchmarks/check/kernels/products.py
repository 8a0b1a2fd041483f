"""Matrix products: a split-K dense layer, and the gated first half of a feed-forward block."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl

from .records import BF16, F32, cases, dot, pad, tiles, untile

TILE, DEPTH, SPLITS = 64, 32, 2


def pallas_split_k(bug, x, w, bias):
    sum_dtype = x.dtype if bug == "narrow_accumulator" else F32

    def kernel(x_ref, w_ref, bias_ref, out_ref):
        adds_bias = (pl.program_id(0) == 0) | (bug == "bias_per_split")

        @pl.when(pl.program_id(3) == 0)
        def start():
            first = jnp.where(adds_bias, bias_ref[...], 0)
            out_ref[...] = jnp.broadcast_to(first, out_ref.shape).astype(sum_dtype)

        a, b = x_ref[...], w_ref[...]
        if bug == "short_mantissa":
            a, b = lax.reduce_precision(a, 8, 10), lax.reduce_precision(b, 8, 10)
        out_ref[...] = (out_ref[...] + dot(a, b)).astype(sum_dtype)

    stride = DEPTH * SPLITS
    steps = x.shape[1] // stride if bug == "remainder" else pl.cdiv(x.shape[1], stride)
    left, right = pad(pad(x, TILE, 0), stride, 1), pad(pad(w, stride, 0), TILE, 1)
    parts = pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct((SPLITS, left.shape[0], right.shape[1]), sum_dtype),
        grid=(SPLITS, left.shape[0] // TILE, right.shape[1] // TILE, steps),
        in_specs=[
            pl.BlockSpec((TILE, DEPTH), lambda s, i, j, k: (i, s * steps + k)),
            pl.BlockSpec((DEPTH, TILE), lambda s, i, j, k: (s * steps + k, j)),
            pl.BlockSpec((TILE,), lambda s, i, j, k: (j,)),
        ],
        out_specs=pl.BlockSpec((None, TILE, TILE), lambda s, i, j, k: (s, i, j)),
        interpret=True,
    )(left, right, pad(bias, TILE, 0))
    if bug == "half_workspace":
        parts = parts.astype(jnp.float16)
    return parts.astype(F32).sum(0)[: x.shape[0], : w.shape[1]].astype(x.dtype)


def activate(bug, gelu, z):
    """The exact GELU or SiLU, and its slope."""
    if gelu:
        below = lax.erfc(z * -(0.5**0.5)) / 2
        slope = below + z * jnp.exp(-z * z / 2) * (2 * np.pi) ** -0.5
        if bug == "approximate_slope":
            slope = jax.jvp(partial(jax.nn.gelu, approximate=True), (z,), (jnp.ones_like(z),))[1]
        return z * below, slope
    sigmoid = jax.nn.sigmoid(z)
    if bug == "slope_overflow":
        return z * sigmoid, sigmoid + z * jnp.exp(-z) * sigmoid**2
    return z * sigmoid, sigmoid * (1 + z * jax.nn.sigmoid(-z))


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def gated(bug, gelu, x, w_gate, w_up):
    def block(rows):
        return activate(bug, gelu, dot(rows, w_gate))[0] * dot(rows, w_up)

    return untile(lax.map(block, tiles(x, TILE, 0)), x.shape[0], 0).astype(x.dtype)


def gated_backward(bug, gelu, saved, d_out):
    x, w_gate, w_up = (a.astype(F32) for a in saved)

    def step(sums, block):
        rows, d = block
        active, slope = activate(bug, gelu, rows @ w_gate)
        d_gate, d_up = d * slope * (rows @ w_up), d * active
        d_rows = d_gate @ w_gate.T + d_up @ (w_up if bug == "no_transpose" else w_up.T)
        return (sums[0] + rows.T @ d_gate, sums[1] + rows.T @ d_up), d_rows

    blocks = tiles(x, TILE, 0), tiles(d_out.astype(F32), TILE, 0)
    sums, dx = lax.scan(step, (jnp.zeros_like(w_gate), jnp.zeros_like(w_up)), blocks)
    return tuple(a.astype(d_out.dtype) for a in (untile(dx, x.shape[0], 0), *sums))


gated.defvjp(lambda bug, gelu, *args: (gated(bug, gelu, *args), args), gated_backward)


def swiglu(bug, x, w_gate, w_up):
    return gated(bug, False, x, w_gate, w_up)


def geglu(bug, x, w_gate, w_up):
    return gated(bug, True, x, w_gate, w_up)


def dense_inputs(rng):
    # A bias of zeros, as a fresh layer has.
    return rng.normal(size=(100, 1000)), rng.normal(0, 1000**-0.5, (1000, 128)), np.zeros(128)


def gated_inputs(rng):
    return rng.normal(size=(150, 128)), *rng.normal(0, 128**-0.5, (2, 128, 128))


dense = cases(pallas_split_k, dense_inputs, lambda x, w, bias: x @ w + bias)
swish = cases(swiglu, gated_inputs, lambda x, gate, up: jax.nn.silu(x @ gate) * (x @ up))
gauss = cases(geglu, gated_inputs, lambda x, gate, up: jax.nn.gelu(x @ gate, approximate=False) * (x @ up))

CASES = (
    dense(F32),
    dense(BF16, upcast=False),
    swish(BF16),
    gauss(F32),
    dense(BF16, "narrow_accumulator", "The product accumulates in its bfloat16 output.", upcast=False),
    dense(BF16, "half_workspace", "The partial products pass through float16, which has less range."),
    dense(BF16, "remainder", "The last, partial step along the inner axis is dropped.", upcast=False),
    dense(F32, "bias_per_split", "Every split adds the bias."),
    dense(F32, "short_mantissa", "The float32 operands are rounded to ten bits of mantissa."),
    swish(
        F32, "slope_overflow", "The backward pass forms exp(-z), which overflows for a very negative gate."
    ),
    swish(BF16, "no_transpose", "The backward pass does not transpose a square weight.", upcast=False),
    gauss(F32, "approximate_slope", "The backward pass of the exact GELU uses the tanh form's slope."),
)
