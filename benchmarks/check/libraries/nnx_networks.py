"""Networks in Flax's nnx, split into a definition and a state at the boundary of the program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from programs.inputs import Program, integers, normal

BFLOAT16: dict[str, Any] = {"dtype": jnp.bfloat16, "param_dtype": jnp.bfloat16}


def training_step(
    model: nnx.Module, optimiser: optax.GradientTransformation, loss: Callable[..., Array], *batch: Any
) -> Program:
    definition, state = nnx.split((model, nnx.Optimizer(model, optimiser, wrt=nnx.Param)))

    def step(state: nnx.State, *batch: Array) -> tuple[nnx.State, Array]:
        model, optimiser = nnx.merge(definition, state)
        value, grads = nnx.value_and_grad(loss)(model, *batch)
        optimiser.update(model, grads)
        return nnx.state((model, optimiser)), value

    return step, (state, *batch)


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(16, 32, rngs=rngs, **BFLOAT16)
        self.norm = nnx.BatchNorm(32, rngs=rngs, **BFLOAT16)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(32, 8, rngs=rngs, **BFLOAT16)

    def __call__(self, x: Array) -> Array:
        return self.head(self.dropout(nnx.gelu(self.norm(self.hidden(x)))))


def nnx_classifier_bfloat16_step(seed: int) -> Program:
    def loss(model: Classifier, x: Array, labels: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()

    rng = np.random.default_rng(seed)
    batch = normal(rng, 8, 16), integers(rng, 8, below=8)
    return training_step(Classifier(nnx.Rngs(seed)), optax.adam(1e-2), loss, *batch)


class MixtureOfExperts(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.norm = nnx.RMSNorm(16, rngs=rngs, **BFLOAT16)
        self.router = nnx.Linear(16, 4, use_bias=False, rngs=rngs, **BFLOAT16)
        self.up = nnx.Einsum("td,edh->teh", (4, 16, 32), rngs=rngs, **BFLOAT16)
        self.down = nnx.Einsum("teh,ehd->ted", (4, 16, 16), rngs=rngs, **BFLOAT16)

    def __call__(self, x: Array) -> Array:
        normed = self.norm(x)
        scores, chosen = jax.lax.top_k(self.router(normed), 2)
        gate, value = jnp.split(self.up(normed), 2, -1)
        outputs = jnp.take_along_axis(self.down(nnx.silu(gate) * value), chosen[..., None], 1)
        return x + jnp.einsum("tk,tkd->td", nnx.softmax(scores), outputs)


def nnx_experts_bfloat16_step(seed: int) -> Program:
    def loss(model: MixtureOfExperts, x: Array, target: Array) -> Array:
        return optax.huber_loss(model(x).astype(jnp.float32), target).mean()

    rng = np.random.default_rng(seed)
    batch = normal(rng, 8, 16).astype(jnp.bfloat16), normal(rng, 8, 16)
    return training_step(MixtureOfExperts(nnx.Rngs(seed)), optax.lion(1e-2), loss, *batch)


def nnx_cached_decoding(seed: int) -> Program:
    attention = nnx.MultiHeadAttention(2, 16, decode=True, rngs=nnx.Rngs(seed))
    attention.init_cache((2, 4, 16))
    definition, state = nnx.split(attention)

    def decode(state: nnx.State, tokens: Array) -> tuple[nnx.State, Array]:
        def one_token(state: nnx.State, token: Array) -> tuple[nnx.State, Array]:
            attention = nnx.merge(definition, state)
            output = attention(token)
            return nnx.state(attention), output

        return jax.lax.scan(one_token, state, tokens)

    return decode, (state, normal(np.random.default_rng(seed), 4, 2, 1, 16))


def nnx_scanned_layers_gradient(seed: int) -> Program:
    @nnx.vmap
    def make_layer(key: Array) -> nnx.Sequential:
        rngs = nnx.Rngs(key)
        return nnx.Sequential(nnx.LayerNorm(16, rngs=rngs), nnx.Linear(16, 16, rngs=rngs), nnx.elu)

    @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    @nnx.remat
    def apply_layers(x: Array, layer: nnx.Sequential) -> Array:
        return x + layer(x)

    definition, state = nnx.split(make_layer(jax.random.split(jax.random.key(seed), 2)))

    def loss(state: nnx.State, x: Array) -> Array:
        return jnp.square(apply_layers(x, nnx.merge(definition, state))).mean()

    return jax.value_and_grad(loss), (state, normal(np.random.default_rng(seed), 4, 16))


BUILDERS = (
    nnx_classifier_bfloat16_step,
    nnx_experts_bfloat16_step,
    nnx_cached_decoding,
    nnx_scanned_layers_gradient,
)
