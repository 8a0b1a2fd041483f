"""Pallas kernels in interpret mode: some that come with JAX, and some of the kind that users write."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas.ops.tpu import megablox, splash_attention
from programs.inputs import Program, normal, weights

# Splash attention takes no smaller block.
SPLASH_TOKENS = 128


def pallas_splash_attention(seed: int) -> Program:
    mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((SPLASH_TOKENS, SPLASH_TOKENS))])
    kernel = splash_attention.make_splash_mha_single_device(mask, interpret=True)

    def attend(queries: Array, keys: Array, values: Array) -> Array:
        return kernel(queries / 4, keys, values)

    return attend, tuple(normal(np.random.default_rng(seed), 3, 1, SPLASH_TOKENS, 16))


def pallas_grouped_matmul(seed: int) -> Program:
    def experts(tokens: Array, matrices: Array, group_sizes: Array) -> Array:
        return megablox.gmm(tokens, matrices, group_sizes, tiling=(8, 16, 16), interpret=True)

    rng = np.random.default_rng(seed)
    tokens, matrices = normal(rng, 16, 16).astype(jnp.bfloat16), weights(rng, 3, 16, 16).astype(jnp.bfloat16)
    return experts, (tokens, matrices, rng.multinomial(16, [1 / 3] * 3).astype(np.int32))


def pallas_grouped_matmul_gradient(seed: int) -> Program:
    def loss(matrices: Array, tokens: Array, group_sizes: Array) -> Array:
        return jnp.tanh(megablox.gmm(tokens, matrices, group_sizes, tiling=(8, 8, 8), interpret=True)).sum()

    rng = np.random.default_rng(seed)
    group_sizes = rng.multinomial(16, [0.5, 0.5]).astype(np.int32)
    return jax.grad(loss), (weights(rng, 2, 8, 8), normal(rng, 16, 8), group_sizes)


def pallas_tiled_matmul_gelu(seed: int) -> Program:
    def kernel(x: Any, w: Any, out: Any) -> None:
        @pl.when(pl.program_id(1) == 0)
        def clear() -> None:
            out[...] = jnp.zeros_like(out)

        out[...] += jnp.dot(x[...], w[...], preferred_element_type=jnp.float32)

        @pl.when(pl.program_id(1) == pl.num_programs(1) - 1)
        def activate() -> None:
            out[...] = jax.nn.gelu(out[...])

    def layer(x: Array, w: Array) -> Array:
        return pl.pallas_call(
            kernel,
            out_shape=jax.ShapeDtypeStruct((16, 16), jnp.float32),
            grid=(2, 2),
            in_specs=[
                pl.BlockSpec((8, 16), lambda i, k: (i, k)),
                pl.BlockSpec((16, 16), lambda i, k: (k, 0)),
            ],
            out_specs=pl.BlockSpec((8, 16), lambda i, k: (i, 0)),
            interpret=True,
        )(x, w)

    rng = np.random.default_rng(seed)
    return layer, (normal(rng, 16, 32).astype(jnp.bfloat16), weights(rng, 32, 16).astype(jnp.bfloat16))


def pallas_online_softmax_attention(seed: int) -> Program:
    def kernel(queries: Any, keys: Any, values: Any, out: Any) -> None:
        def add_block(block: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            largest, total, mixed = carry
            scores = queries[...] @ keys[pl.ds(block * 8, 8), :].T / 4
            new_largest = jnp.maximum(largest, scores.max(-1, keepdims=True))
            decay, shares = jnp.exp(largest - new_largest), jnp.exp(scores - new_largest)
            total = decay * total + shares.sum(-1, keepdims=True)
            return new_largest, total, decay * mixed + shares @ values[pl.ds(block * 8, 8), :]

        start = jnp.full((8, 1), -jnp.inf), jnp.zeros((8, 1)), jnp.zeros(out.shape)
        _, total, mixed = lax.fori_loop(0, keys.shape[0] // 8, add_block, start)
        out[...] = mixed / total

    def one_head(queries: Array, keys: Array, values: Array) -> Array:
        like_queries = jax.ShapeDtypeStruct(queries.shape, queries.dtype)
        return pl.pallas_call(kernel, out_shape=like_queries, interpret=True)(queries, keys, values)

    rng = np.random.default_rng(seed)
    return jax.vmap(one_head), (normal(rng, 2, 8, 16), normal(rng, 2, 24, 16), normal(rng, 2, 24, 16))


def pallas_residual_norm_in_place(seed: int) -> Program:
    def kernel(stream: Any, branch: Any, gain: Any, new_stream: Any, normed: Any) -> None:
        new_stream[...] = total = stream[...] + branch[...]
        normed[...] = total * lax.rsqrt(jnp.mean(total**2, -1, keepdims=True) + 1e-6) * gain[...]

    def add_and_norm(stream: Array, branch: Array, gain: Array) -> Any:
        rows = pl.BlockSpec((8, 32), lambda i: (i, 0))
        return pl.pallas_call(
            kernel,
            out_shape=[jax.ShapeDtypeStruct(stream.shape, stream.dtype)] * 2,
            grid=(2,),
            in_specs=[rows, rows, pl.BlockSpec((1, 32), lambda i: (0, 0))],
            out_specs=[rows, rows],
            input_output_aliases={0: 0},
            interpret=True,
        )(stream, branch, gain)

    rng = np.random.default_rng(seed)
    return add_and_norm, (normal(rng, 16, 32), normal(rng, 16, 32), 1 + normal(rng, 1, 32, scale=0.1))


BUILDERS = (
    pallas_splash_attention,
    pallas_grouped_matmul,
    pallas_grouped_matmul_gradient,
    pallas_tiled_matmul_gelu,
    pallas_online_softmax_attention,
    pallas_residual_norm_in_place,
)
