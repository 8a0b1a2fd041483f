"""The layers and the loss that several networks share."""

import jax
import jax.numpy as jnp
from jax import Array


def linear(layer: dict, x: Array) -> Array:
    return x @ layer["w"] + layer["b"]


def mlp(layers: list[dict], x: Array, activation=jax.nn.relu) -> Array:
    for layer in layers[:-1]:
        x = activation(linear(layer, x))
    return linear(layers[-1], x)


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], axis=-1).mean()
