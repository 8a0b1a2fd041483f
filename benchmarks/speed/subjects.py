"""A small and a large program and kernel, for timing `check`."""

import sys

import jax
import jax.numpy as jnp
import numpy as np


def _normal(*shapes):
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes)


def attention(q, k, v):
    return jax.nn.softmax(q @ k.T) @ v


def blocked_attention(q, k, v):
    def add_block(state, block):
        top, total, out = state
        scores = q @ block[0].T
        new_top = jnp.maximum(top, scores.max(1, keepdims=True))
        weights, decay = jnp.exp(scores - new_top), jnp.exp(top - new_top)
        return (
            new_top,
            total * decay + weights.sum(1, keepdims=True),
            out * decay + weights @ block[1],
        ), None

    start = jnp.full((len(q), 1), -jnp.inf), jnp.zeros((len(q), 1)), jnp.zeros_like(q)
    (_, total, out), _ = jax.lax.scan(add_block, start, [x.reshape(4, -1, x.shape[1]) for x in (k, v)])
    return out / total


def _training_step(layers, tokens, width):
    def loss(weights, x):
        for w in weights:
            x = x + attention(*jnp.split(jax.nn.standardize(x) @ w, 3, axis=1))
        return jnp.mean(x**2)

    return jax.value_and_grad(loss), (_normal(*[(width, 3 * width)] * layers), *_normal((tokens, width)))


def small_program():
    return _training_step(1, 8, 16)


def large_program():
    return _training_step(6, 256, 256)


def small_kernel():
    return blocked_attention, _normal(*[(16, 8)] * 3)


def large_kernel():
    return blocked_attention, _normal(*[(512, 64)] * 3)


if __name__ == "__main__":
    from jax_conformance import check

    name = sys.argv[1]
    sys.exit(check(*globals()[name](), against=attention if "kernel" in name else None).verdict == "wrong")
