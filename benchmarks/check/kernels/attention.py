"""Attention with an online softmax. Arrays are (heads, positions, head size)."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl

from .records import BF16, F32, LOG2_E, cases, dot, pad, tiles, untile

BLOCK, WINDOW, CAP = 64, 96, 50.0
# Finite, so that a block with no visible key gives no NaN.
HIDDEN = -1e38


def flash(bug, q, k, v, causal):
    heads, length, size = q.shape
    kv_heads = k.shape[0]

    def kernel(q_ref, k_ref, v_ref, out_ref):
        row_block = pl.program_id(1)
        rows = row_block * BLOCK + jnp.arange(BLOCK)[:, None]

        def step(j, carry):
            top, total, mixed = carry
            keys, values = k_ref[pl.ds(j * BLOCK, BLOCK), :], v_ref[pl.ds(j * BLOCK, BLOCK), :]
            scores = dot(q_ref[...], keys.T)
            if bug == "narrow_scores":
                scores = scores.astype(q.dtype).astype(F32)
            scores *= size**-0.5
            columns = j * BLOCK + jnp.arange(BLOCK)
            if bug != "padded_keys":
                scores = jnp.where(columns < length, scores, HIDDEN)
            if causal:
                scores = jnp.where(columns <= rows, scores, scores - 1e4 if bug == "soft_mask" else HIDDEN)
            new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
            decay, shares = jnp.exp2((top - new_top) * LOG2_E), jnp.exp2((scores - new_top) * LOG2_E)
            total = decay * total + shares.sum(-1, keepdims=True)
            return new_top, total, decay * mixed + dot(shares.astype(v.dtype), values)

        top = jnp.full((BLOCK, 1), 0 if bug == "zero_maximum" else HIDDEN, F32)
        start = top, jnp.zeros((BLOCK, 1), F32), jnp.zeros((BLOCK, size), F32)
        _, total, mixed = lax.fori_loop(0, row_block + 1 if causal else pl.cdiv(length, BLOCK), step, start)
        out_ref[...] = (mixed * (1 / total)).astype(q.dtype)

    def kv_block(head, _):
        return head % kv_heads if bug == "head_order" else head // (heads // kv_heads), 0, 0

    padded = [pad(x, BLOCK, 1) for x in (q, k, v)]
    q_spec = pl.BlockSpec((None, BLOCK, size), lambda head, i: (head, i, 0))
    kv_spec = pl.BlockSpec((None, padded[1].shape[1], size), kv_block)
    return pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct(padded[0].shape, q.dtype),
        grid=(heads, pl.cdiv(length, BLOCK)),
        in_specs=[q_spec, kv_spec, kv_spec],
        out_specs=q_spec,
        interpret=True,
    )(*padded)[:, :length]


def pallas_causal(bug, q, k, v):
    return flash(bug, q, k, v, causal=True)


def pallas_grouped(bug, q, k, v):
    return flash(bug, q, k, v, causal=False)


def block_scores(bug, capped, q, keys, j):
    """Causal scores of one block of keys, capped or in a sliding window, and the slope of the cap."""
    scores, slope = dot(q, keys.mT) * q.shape[-1] ** -0.5, 1.0
    distance = jnp.arange(q.shape[1])[:, None] - (j * BLOCK + jnp.arange(BLOCK))
    visible = distance >= 0
    if capped:
        squashed = jnp.tanh(scores / CAP)
        scores, slope = CAP * squashed, (1 - squashed) * (1 + squashed)
    else:
        visible &= distance <= WINDOW if bug == "wide_window" else distance < WINDOW
    return jnp.where(visible, scores, HIDDEN), slope


def key_blocks(k, v):
    return jnp.arange(pl.cdiv(k.shape[1], BLOCK)), tiles(k, BLOCK, 1), tiles(v, BLOCK, 1)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def blockwise(bug, capped, q, k, v):
    return blockwise_forward(bug, capped, q, k, v)[0]


def blockwise_forward(bug, capped, q, k, v):
    def step(carry, block):
        (top, total, mixed), (j, keys, values) = carry, block
        scores, _ = block_scores(bug, capped, q, keys, j)
        new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
        decay, shares = jnp.exp(top - new_top), jnp.exp(scores - new_top)
        total = decay * total + shares.sum(-1, keepdims=True)
        return (new_top, total, decay * mixed + dot(shares, values.astype(F32))), None

    column = jnp.zeros((*q.shape[:2], 1), F32)
    start = column + HIDDEN, column, jnp.zeros(q.shape, F32)
    (top, total, mixed), _ = lax.scan(step, start, key_blocks(k, v))
    out = mixed / total
    return out.astype(q.dtype), (q, k, v, out, top, total)


def blockwise_backward(bug, capped, saved, d_out):
    q, k, v, out, top, total = saved
    d_out = d_out.astype(F32)
    delta = (d_out * out).sum(-1, keepdims=True)

    def step(dq, block):
        j, keys, values = block
        scores, slope = block_scores(bug, capped, q, keys, j)
        shares = jnp.exp(scores - top) / total
        d_scores = shares * (dot(d_out, values.astype(F32).mT) - delta)
        if bug != "cap_slope":
            d_scores *= slope
        scaled = d_scores * q.shape[-1] ** -0.5
        dk = dot((d_scores if bug == "key_scale" else scaled).mT, q.astype(F32))
        return dq + dot(scaled, keys.astype(F32)), (dk, dot(shares.mT, d_out))

    dq, stacks = lax.scan(step, jnp.zeros(q.shape, F32), key_blocks(k, v))
    return dq.astype(q.dtype), *(untile(stack, k.shape[1], 1).astype(k.dtype) for stack in stacks)


blockwise.defvjp(blockwise_forward, blockwise_backward)


def blockwise_capped(bug, q, k, v):
    return blockwise(bug, True, q, k, v)


def blockwise_window(bug, q, k, v):
    return blockwise(bug, False, q, k, v)


def reference(q, k, v, *, causal=True, window=None, cap=None):
    k, v = (jnp.repeat(x, q.shape[0] // k.shape[0], axis=0) for x in (k, v))
    scores = jnp.einsum("hqd,hkd->hqk", q, k) / q.shape[-1] ** 0.5
    if cap:
        scores = cap * jnp.tanh(scores / cap)
    if causal:
        visible = jnp.tri(q.shape[1], dtype=bool)
        if window:
            visible &= ~jnp.tri(q.shape[1], k=-window, dtype=bool)
        scores = jnp.where(visible, scores, -jnp.inf)
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores), v)


def inputs(heads, length, size):
    return lambda rng: [rng.normal(size=(n, length, size)) for n in (heads, 2, 2)]


causal = cases(pallas_causal, inputs(2, 192, 64), reference)
grouped = cases(pallas_grouped, inputs(4, 188, 32), partial(reference, causal=False))
capped = cases(blockwise_capped, inputs(2, 128, 64), partial(reference, cap=CAP))
window = cases(blockwise_window, inputs(2, 200, 32), partial(reference, window=WINDOW))

CASES = (
    causal(BF16),
    grouped(F32),
    capped(BF16, upcast=False),
    window(F32),
    causal(F32, "soft_mask", "The causal mask subtracts 10,000, which a large score overcomes."),
    causal(BF16, "narrow_scores", "The scores are rounded to bfloat16 before the softmax."),
    grouped(F32, "zero_maximum", "The running maximum starts at zero, so negative rows underflow."),
    grouped(BF16, "padded_keys", "The keys that pad the last block are not masked."),
    grouped(BF16, "head_order", "Query heads find their key head by remainder.", upcast=False),
    window(F32, "wide_window", "The sliding window holds one key too many."),
    window(F32, "key_scale", "The backward pass leaves the scale out of the keys' gradient."),
    capped(BF16, "cap_slope", "The backward pass leaves out the derivative of the cap on the scores."),
)
