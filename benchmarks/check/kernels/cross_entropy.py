"""Cross-entropy over a tiled vocabulary. Losses are float32, and a negative label marks a token to ignore."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl

from .records import BF16, F32, cases, dot, pad, tiles, untile

ROWS, TILE, IGNORED = 16, 128, -100
SMOOTHING, CAP, Z_WEIGHT = 0.1, 30.0, 1e-4


def online_losses(bug, logits, labels, smoothing):
    tokens, classes = logits.shape
    padded = pad(logits, TILE, 1)

    def kernel(logits_ref, labels_ref, out_ref):
        label = labels_ref[...][:, None]

        def load(j):
            return logits_ref[:, pl.ds(j * TILE, TILE)].astype(F32), j * TILE + jnp.arange(TILE)

        def normalise(j, carry):
            (top, total), (tile, columns) = carry, load(j)
            tile = jnp.where(columns < classes, tile, -jnp.inf)
            new_top = jnp.maximum(top, tile.max(-1))
            return new_top, total * jnp.exp(top - new_top) + jnp.exp(tile - new_top[:, None]).sum(-1)

        zeros, steps = jnp.zeros(ROWS, F32), padded.shape[1] // TILE
        top, total = lax.fori_loop(0, steps, normalise, (zeros - jnp.inf, zeros))

        # A second pass, so that the logits are summed after their maximum is taken off.
        def gather(j, carry):
            (picked, summed), (tile, columns) = carry, load(j)
            tile, hit = tile - top[:, None], columns == label
            if bug == "tile_edge":
                hit &= label > j * TILE
            return picked + jnp.where(hit, tile, 0).sum(-1), summed + jnp.where(
                columns < classes, tile, 0
            ).sum(-1)

        picked, summed = lax.fori_loop(0, steps, gather, (zeros, zeros))
        loss = jnp.log(total) - picked
        if bug == "clipped":
            loss = -jnp.log(jnp.maximum(jnp.exp(picked) / total, 1e-7))
        if smoothing:
            uniform = jnp.log(total) - summed / (padded.shape[1] if bug == "padded_classes" else classes)
            loss = (1 - smoothing) * loss + smoothing * uniform
        out_ref[...] = jnp.where(labels_ref[...] >= 0, loss, 0)

    per_token = pl.BlockSpec((ROWS,), lambda i: (i,))
    return pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct((tokens,), F32),
        grid=(tokens // ROWS,),
        in_specs=[pl.BlockSpec((ROWS, padded.shape[1]), lambda i: (i, 0)), per_token],
        out_specs=per_token,
        interpret=True,
    )(padded, labels)


def pallas_per_token(bug, logits, labels):
    return online_losses(bug, logits, labels, 0)


def pallas_smoothed_mean(bug, logits, labels):
    count = labels.size if bug == "counts_ignored" else (labels >= 0).sum()
    return online_losses(bug, logits, labels, SMOOTHING).sum() / count


def capped_logits(bug, hidden, w):
    z = dot(hidden, w) / CAP
    squashed = jnp.expm1(2 * z) / (jnp.exp(2 * z) + 1) if bug == "tanh_overflow" else jnp.tanh(z)
    logits = CAP * squashed
    top = logits.max(-1, keepdims=True)
    log_total = jnp.log(jnp.exp(logits - top).sum(-1, keepdims=True))
    return (logits - top) - log_total, top + log_total, (1 - squashed) * (1 + squashed)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def fused_linear(bug, hidden, w, labels):
    """The output layer and its loss by blocks of tokens, so that the logits are never held whole."""

    def block(args):
        rows, label = args
        logs, log_z, _ = capped_logits(bug, rows, w)
        picked = jnp.take_along_axis(logs, jnp.maximum(label, 0)[:, None], 1)
        return jnp.where(label >= 0, (Z_WEIGHT * log_z**2 - picked)[:, 0], 0)

    return untile(lax.map(block, (tiles(hidden, ROWS, 0), tiles(labels, ROWS, 0, IGNORED))), labels.size, 0)


def fused_backward(bug, saved, d_loss):
    hidden, w, labels = saved
    if bug == "one_cotangent":
        d_loss = jnp.broadcast_to(d_loss[0], d_loss.shape)
    if bug != "trains_ignored":
        d_loss = jnp.where(labels >= 0, d_loss, 0)

    def step(dw, block):
        rows, label, d = block
        logs, log_z, slope = capped_logits(bug, rows, w)
        d_logits = jnp.exp(logs) - jax.nn.one_hot(label, w.shape[1], dtype=F32)
        if bug != "z_loss":
            d_logits += 2 * Z_WEIGHT * log_z * jnp.exp(logs)
        d_logits *= d[:, None] * slope
        return dw + rows.astype(F32).T @ d_logits, d_logits @ w.astype(F32).T

    blocks = [tiles(a, ROWS, 0) for a in (hidden, labels, d_loss)]
    dw, d_hidden = lax.scan(step, jnp.zeros(w.shape, F32), blocks)
    return untile(d_hidden, labels.size, 0).astype(hidden.dtype), dw.astype(w.dtype), None


fused_linear.defvjp(lambda bug, *args: (fused_linear(bug, *args), args), fused_backward)


def per_token_reference(logits, labels):
    logs = jax.nn.log_softmax(logits.astype(F32))
    return jnp.where(labels >= 0, -logs[jnp.arange(labels.size), jnp.maximum(labels, 0)], 0)


def smoothed_reference(logits, labels):
    classes = logits.shape[1]
    targets = (1 - SMOOTHING) * jax.nn.one_hot(labels, classes, dtype=F32) + SMOOTHING / classes
    losses = -(targets * jax.nn.log_softmax(logits.astype(F32))).sum(-1)
    return losses.mean(where=labels >= 0)


def fused_reference(hidden, w, labels):
    logits = CAP * jnp.tanh(hidden.astype(F32) @ w.astype(F32) / CAP)
    z_loss = Z_WEIGHT * jax.nn.logsumexp(logits, -1) ** 2
    return per_token_reference(logits, labels) + jnp.where(labels >= 0, z_loss, 0)


def draw_labels(rng, tokens, classes):
    labels = rng.integers(classes, size=tokens, dtype=np.int32)
    labels[1:3], labels[-2:] = (0, classes - 1), IGNORED
    return labels


def logit_inputs(rng):
    return rng.normal(size=(64, 1000)), draw_labels(rng, 64, 1000)


def fused_inputs(rng):
    return rng.normal(size=(72, 64)), rng.normal(0, 1 / 8, (64, 500)), draw_labels(rng, 72, 500)


# These references upcast by themselves.
token = partial(cases(pallas_per_token, logit_inputs, per_token_reference), upcast=False)
smoothed = partial(cases(pallas_smoothed_mean, logit_inputs, smoothed_reference), upcast=False)
fused = partial(cases(fused_linear, fused_inputs, fused_reference), upcast=False)

CASES = (
    token(BF16),
    smoothed(F32),
    fused(F32),
    fused(BF16),
    token(F32, "clipped", "The label's probability is clipped at 1e-7, which caps the loss."),
    token(BF16, "tile_edge", "A label in the first column of a tile is not found."),
    smoothed(F32, "padded_classes", "Label smoothing averages over the padded number of classes."),
    smoothed(BF16, "counts_ignored", "The mean counts the ignored tokens."),
    fused(BF16, "tanh_overflow", "The cap's tanh is built from exponentials, which overflow."),
    fused(F32, "one_cotangent", "The backward pass gives every token the first token's cotangent."),
    fused(F32, "z_loss", "The backward pass leaves out the z-loss."),
    fused(BF16, "trains_ignored", "The backward pass gives the ignored tokens a gradient."),
)
