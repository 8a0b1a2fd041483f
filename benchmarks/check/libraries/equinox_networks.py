"""Networks in Equinox. The modules are arguments, with the functions and flags among their leaves."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from programs.inputs import Program, integers, normal


def training_step(
    model: eqx.Module, optimiser: optax.GradientTransformation, loss: Callable[..., Array], *batch: Any
) -> Program:
    def step(model: eqx.Module, state: optax.OptState, *batch: Array) -> Any:
        value, grads = eqx.filter_value_and_grad(loss)(model, *batch)
        updates, state = optimiser.update(grads, state, eqx.filter(model, eqx.is_array))
        return eqx.apply_updates(model, updates), state, value

    return step, (model, optimiser.init(eqx.filter(model, eqx.is_array)), *batch)


def equinox_mlp_bfloat16_step(seed: int) -> Program:
    def loss(model: eqx.nn.MLP, x: Array, y: Array) -> Array:
        return jnp.mean((jax.vmap(model)(x) - y) ** 2)

    rng = np.random.default_rng(seed)
    model = eqx.nn.MLP(8, 8, 32, 2, jax.nn.silu, dtype=jnp.bfloat16, key=jax.random.key(seed))
    x, y = normal(rng, 2, 16, 8).astype(jnp.bfloat16)
    return training_step(model, optax.adamw(1e-2), loss, x, y)


class SequenceClassifier(eqx.Module):
    cell: eqx.nn.GRUCell
    head: eqx.nn.Linear

    def __call__(self, sequence: Array) -> Array:
        start = jnp.zeros(self.cell.hidden_size, sequence.dtype)
        last, _ = jax.lax.scan(lambda hidden, x: (self.cell(x, hidden), None), start, sequence)
        return self.head(last)


def equinox_gru_bfloat16_step(seed: int) -> Program:
    def loss(model: SequenceClassifier, sequences: Array, labels: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(jax.vmap(model)(sequences), labels).mean()

    rng, keys = np.random.default_rng(seed), jax.random.split(jax.random.key(seed))
    model = SequenceClassifier(
        eqx.nn.GRUCell(8, 16, dtype=jnp.bfloat16, key=keys[0]),
        eqx.nn.Linear(16, "scalar", dtype=jnp.bfloat16, key=keys[1]),
    )
    batch = normal(rng, 4, 4, 8).astype(jnp.bfloat16), integers(rng, 4, below=2)
    return training_step(model, optax.rmsprop(1e-2), loss, *batch)


class RotaryBlock(eqx.Module):
    norm: eqx.nn.RMSNorm
    attention: eqx.nn.MultiheadAttention
    rotary: eqx.nn.RotaryPositionalEmbedding
    dropout: eqx.nn.Dropout

    def __call__(self, x: Array, key: Array) -> Array:
        def rotate(queries: Array, keys: Array, values: Array) -> tuple[Array, Array, Array]:
            each_head = jax.vmap(self.rotary, in_axes=1, out_axes=1)
            return each_head(queries), each_head(keys), values

        normed = jax.vmap(self.norm)(x)
        mixed = self.attention(normed, normed, normed, jnp.tri(len(x), dtype=bool), process_heads=rotate)
        return x + self.dropout(mixed, key=key)


def equinox_rotary_attention(seed: int) -> Program:
    def forward(block: RotaryBlock, x: Array, key: Array) -> Array:
        return jax.vmap(block)(x, jax.random.split(key, len(x)))

    init_key, key = jax.random.split(jax.random.key(seed))
    attention = eqx.nn.MultiheadAttention(2, 16, key=init_key)
    block = RotaryBlock(
        eqx.nn.RMSNorm(16), attention, eqx.nn.RotaryPositionalEmbedding(8), eqx.nn.Dropout(0.1)
    )
    return forward, (block, normal(np.random.default_rng(seed), 2, 8, 16), key)


def equinox_stateful_convnet(seed: int) -> Program:
    def forward(model: eqx.nn.Sequential, state: eqx.nn.State, images: Array) -> tuple[Array, eqx.nn.State]:
        return jax.vmap(model, in_axes=(0, None), out_axes=(0, None), axis_name="batch")(images, state)

    keys = jax.random.split(jax.random.key(seed))
    layers = [
        eqx.nn.Conv2d(3, 8, 3, key=keys[0]),
        eqx.nn.BatchNorm(8, "batch", mode="batch"),
        eqx.nn.Lambda(jax.nn.relu),
        eqx.nn.AvgPool2d(3, 3),
        eqx.nn.Lambda(jnp.ravel),
        eqx.nn.Linear(32, 8, key=keys[1]),
    ]
    model, state = eqx.nn.make_with_state(eqx.nn.Sequential)(layers)
    return forward, (model, state, normal(np.random.default_rng(seed), 4, 3, 8, 8))


BUILDERS = (
    equinox_mlp_bfloat16_step,
    equinox_gru_bfloat16_step,
    equinox_rotary_attention,
    equinox_stateful_convnet,
)
