"""Networks in Flax's linen."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState
from jax import Array
from programs.inputs import Program, integers, normal


class LanguageModel(nn.Module):
    dtype: Any

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        embed = nn.Embed(32, 16, dtype=self.dtype)
        x = embed(tokens)
        attention = nn.MultiHeadDotProductAttention(num_heads=2, dtype=self.dtype)
        x += attention(nn.LayerNorm(dtype=self.dtype)(x), mask=nn.make_causal_mask(tokens))
        hidden = nn.gelu(nn.Dense(32, dtype=self.dtype)(nn.RMSNorm(dtype=self.dtype)(x)))
        return embed.attend(x + nn.Dense(16, dtype=self.dtype)(hidden))


def linen_transformer_bfloat16_step(seed: int) -> Program:
    """Mixed precision: the parameters and the optimiser's state stay in float32."""

    def step(state: TrainState, tokens: Array) -> tuple[TrainState, Array]:
        def loss(params: Any) -> Array:
            logits = state.apply_fn({"params": params}, tokens[:, :-1]).astype(jnp.float32)
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        value, grads = jax.value_and_grad(loss)(state.params)
        return state.apply_gradients(grads=grads), value

    model, tokens = LanguageModel(jnp.bfloat16), integers(np.random.default_rng(seed), 2, 9, below=32)
    params = jax.jit(model.init)(jax.random.key(seed), tokens)["params"]
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3))
    return step, (TrainState.create(apply_fn=model.apply, params=params, tx=optimiser), tokens)


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, images: Array) -> Array:
        x = nn.Conv(8, (3, 3), dtype=jnp.bfloat16)(images)
        y = nn.Conv(8, (3, 3), use_bias=False, dtype=jnp.bfloat16)(x)
        y = nn.BatchNorm(use_running_average=False, dtype=jnp.bfloat16)(y)
        x = nn.max_pool(nn.relu(x + y), (2, 2), (2, 2))
        return nn.Dense(10, dtype=jnp.bfloat16)(x.mean((1, 2)))


def linen_resnet_bfloat16_step(seed: int) -> Program:
    model, optimiser = ResNet(), optax.sgd(0.1, momentum=0.9, nesterov=True)

    def loss(params: Any, statistics: Any, images: Array, labels: Array) -> tuple[Array, Any]:
        logits, updated = model.apply(
            {"params": params, "batch_stats": statistics}, images, mutable="batch_stats"
        )
        targets = optax.smooth_labels(jax.nn.one_hot(labels, 10), 0.1)
        return optax.softmax_cross_entropy(logits, targets).mean(), updated["batch_stats"]

    def step(params: Any, statistics: Any, state: optax.OptState, images: Array, labels: Array) -> Any:
        (value, statistics), grads = jax.value_and_grad(loss, has_aux=True)(
            params, statistics, images, labels
        )
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(params, updates), statistics, state, value

    rng = np.random.default_rng(seed)
    images, labels = normal(rng, 4, 8, 8, 3), integers(rng, 4, below=10)
    variables = jax.jit(model.init)(jax.random.key(seed), images)
    params = variables["params"]
    return step, (params, variables["batch_stats"], optimiser.init(params), images, labels)


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, x: Array, lengths: Array) -> Array:
        both_ways = nn.Bidirectional(nn.RNN(nn.OptimizedLSTMCell(8)), nn.RNN(nn.GRUCell(8)))
        return nn.log_softmax(nn.Dense(8)(both_ways(x, seq_lengths=lengths)))


def linen_bidirectional_tagger(seed: int) -> Program:
    rng = np.random.default_rng(seed)
    model, batch = Tagger(), (normal(rng, 3, 5, 8), 2 + integers(rng, 3, below=4))
    return model.apply, (jax.jit(model.init)(jax.random.key(seed), *batch), *batch)


class Autoencoder(nn.Module):
    @nn.compact
    def __call__(self, images: Array) -> tuple[Array, Array, Array]:
        x = nn.silu(nn.GroupNorm(2)(nn.Conv(8, (3, 3), strides=2)(images)))
        mean, log_variance = jnp.split(nn.Dense(16)(x), 2, -1)
        z = mean + jnp.exp(log_variance / 2) * jax.random.normal(self.make_rng("latent"), mean.shape)
        return nn.ConvTranspose(1, (3, 3), strides=(2, 2))(z), mean, log_variance


def linen_autoencoder_gradient(seed: int) -> Program:
    model = Autoencoder()

    def loss(variables: Any, key: Array, images: Array) -> Array:
        logits, mean, log_variance = model.apply(variables, images, rngs={"latent": key})
        divergence = -0.5 * jnp.sum(1 + log_variance - mean**2 - jnp.exp(log_variance))
        return optax.sigmoid_binary_cross_entropy(logits, images).sum() + divergence

    images = integers(np.random.default_rng(seed), 2, 8, 8, 1, below=2).astype(np.float32)
    init_key, key = jax.random.split(jax.random.key(seed))
    return jax.value_and_grad(loss), (jax.jit(model.init)(init_key, images), key, images)


BUILDERS = (
    linen_transformer_bfloat16_step,
    linen_resnet_bfloat16_step,
    linen_bidirectional_tagger,
    linen_autoencoder_gradient,
)
