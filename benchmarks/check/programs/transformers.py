"""Transformers and their parts."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .inputs import Program, dense, integers, normal, weights
from .layers import cross_entropy, linear, mlp

VOCABULARY, LENGTH, WIDTH, HEADS = 96, 16, 32, 4


def gpt_params(rng: np.random.Generator, layers: int) -> dict:
    def norm():
        return {"scale": 1 + normal(rng, WIDTH, scale=0.1), "bias": normal(rng, WIDTH, scale=0.1)}

    def block():
        return {
            "norm1": norm(),
            "qkv": dense(rng, WIDTH, 3 * WIDTH),
            "out": dense(rng, WIDTH, WIDTH),
            "norm2": norm(),
            "mlp": [dense(rng, WIDTH, 4 * WIDTH), dense(rng, 4 * WIDTH, WIDTH)],
        }

    return {
        "tokens": normal(rng, VOCABULARY, WIDTH, scale=0.3),
        "positions": normal(rng, LENGTH, WIDTH, scale=0.1),
        "blocks": [block() for _ in range(layers)],
        "norm": norm(),
    }


def layer_norm(params: dict, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * params["scale"] + params["bias"]


def causal_attention(block: dict, x: Array) -> Array:
    q, k, v = (part.reshape(*x.shape[:2], HEADS, -1) for part in jnp.split(linear(block["qkv"], x), 3, -1))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    scores = jnp.where(jnp.tril(jnp.ones((LENGTH, LENGTH), bool)), scores, -1e9)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)
    return linear(block["out"], mixed.reshape(x.shape))


def gpt(params: dict, tokens: Array) -> Array:
    x = params["tokens"][tokens] + params["positions"]
    for block in params["blocks"]:
        x += causal_attention(block, layer_norm(block["norm1"], x))
        x += mlp(block["mlp"], layer_norm(block["norm2"], x), jax.nn.gelu)
    return layer_norm(params["norm"], x) @ params["tokens"].T


def transformer_float32(seed: int) -> Program:
    rng = np.random.default_rng(seed)
    return gpt, (gpt_params(rng, layers=2), integers(rng, 2, LENGTH, below=VOCABULARY))


def transformer_bfloat16(seed: int) -> Program:
    fn, (params, tokens) = transformer_float32(seed)
    return fn, (jax.tree.map(lambda x: x.astype(jnp.bfloat16), params), tokens)


def transformer_gradient(seed: int) -> Program:
    def loss(params, tokens):
        return cross_entropy(gpt(params, tokens[:, :-1]), tokens[:, 1:])

    rng = np.random.default_rng(seed)
    args = gpt_params(rng, layers=1), integers(rng, 2, LENGTH + 1, below=VOCABULARY)
    return jax.value_and_grad(loss), args


def llama_decode_step(seed: int) -> Program:
    """One token through scanned layers: RMS norm, rotary positions, grouped queries, a cache and SwiGLU."""
    layers, kv_heads, size = 3, 2, WIDTH // HEADS

    def rms_norm(x):
        return x * lax.rsqrt(jnp.mean(jnp.square(x), -1, keepdims=True) + 1e-6)

    def rotate(x, position):
        angles = position / 10000 ** (jnp.arange(0, size, 2) / size)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        first, second = jnp.split(x, 2, -1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    def decode(params, cache, x, position):
        def layer(x, scanned):
            p, (keys, values) = scanned
            h = rms_norm(x)
            q, k, v = ((h @ p[name]).reshape(*x.shape[:2], -1, size) for name in "qkv")
            keys = lax.dynamic_update_slice_in_dim(keys, rotate(k, position), position, axis=1)
            values = lax.dynamic_update_slice_in_dim(values, v, position, axis=1)
            seen = (jnp.arange(LENGTH) <= position)[None, None, None]
            mixed = jax.nn.dot_product_attention(rotate(q, position), keys, values, mask=seen)
            x += mixed.reshape(x.shape) @ p["out"]
            h = rms_norm(x)
            return x + (jax.nn.silu(h @ p["gate"]) * (h @ p["up"])) @ p["down"], (keys, values)

        return lax.scan(layer, x, (params, cache))

    rng = np.random.default_rng(seed)
    shapes = {
        "q": (WIDTH, WIDTH),
        "k": (WIDTH, kv_heads * size),
        "v": (WIDTH, kv_heads * size),
        "out": (WIDTH, WIDTH),
        "gate": (WIDTH, 88),
        "up": (WIDTH, 88),
        "down": (88, WIDTH),
    }
    params = {name: normal(rng, layers, *shape, scale=shape[0] ** -0.5) for name, shape in shapes.items()}
    cache = tuple(normal(rng, layers, 2, LENGTH, kv_heads, size) for _ in range(2))
    return decode, (params, cache, normal(rng, 2, 1, WIDTH), np.array(11, np.int32))


def mixture_of_experts(seed: int) -> Program:
    """Top-2 routing with a capacity for each expert, and the load-balancing loss."""
    experts, capacity = 4, 14

    def layer(params, x):
        probabilities = jax.nn.softmax(x @ params["router"])
        gates, chosen = lax.top_k(probabilities, 2)
        gates /= gates.sum(-1, keepdims=True)
        assigned = jax.nn.one_hot(chosen, experts, dtype=jnp.int32)
        slots = jnp.cumsum(assigned.reshape(-1, experts), 0).reshape(assigned.shape) * assigned - 1
        dispatch = jax.nn.one_hot(slots, capacity)
        inputs = jnp.einsum("tkec,td->ecd", dispatch, x)
        outputs = jax.nn.gelu(inputs @ params["up"], approximate=False) @ params["down"]
        balance = experts * jnp.sum(assigned.mean((0, 1)) * probabilities.mean(0))
        return x + jnp.einsum("tk,tkec,ecd->td", gates, dispatch, outputs), balance

    rng = np.random.default_rng(seed)
    params = {
        "router": weights(rng, WIDTH, experts),
        "up": normal(rng, experts, WIDTH, 64, scale=WIDTH**-0.5),
        "down": normal(rng, experts, 64, WIDTH, scale=64**-0.5),
    }
    return layer, (params, normal(rng, 24, WIDTH))


BUILDERS = (
    transformer_float32,
    transformer_bfloat16,
    transformer_gradient,
    llama_decode_step,
    mixture_of_experts,
)
