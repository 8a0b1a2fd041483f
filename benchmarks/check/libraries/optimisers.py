"""Optax's optimisers that do more than elementwise arithmetic, and one of its losses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from programs.inputs import Program, dense, integers, normal
from programs.layers import mlp


def regression_steps(seed: int, optimiser: Any, dtype: Any, steps: int) -> Program:
    def loss(params: Any, x: Array, y: Array) -> Array:
        return optax.l2_loss(mlp(params, x, jnp.tanh), y).mean()

    def step(carry: Any, batch: tuple[Array, Array]) -> tuple[Any, Array]:
        params, state = carry
        value, grads = jax.value_and_grad(loss)(params, *batch)
        updates, state = optimiser.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), value

    def train(params: Any, state: optax.OptState, batches: tuple[Array, Array]) -> Any:
        return jax.lax.scan(step, (params, state), batches)

    rng = np.random.default_rng(seed)
    arrays = [dense(rng, 8, 16), dense(rng, 16, 8)], (normal(rng, steps, 16, 8), normal(rng, steps, 16, 8))
    params, batches = jax.tree.map(lambda x: jnp.asarray(x, dtype), arrays)
    return train, (params, optimiser.init(params), batches)


def optax_muon_bfloat16_step(seed: int) -> Program:
    return regression_steps(seed, optax.contrib.muon(0.02), jnp.bfloat16, steps=1)


def optax_accumulated_adafactor_steps(seed: int) -> Program:
    schedule = optax.warmup_cosine_decay_schedule(1e-3, 1e-2, warmup_steps=2, decay_steps=10)
    optimiser = optax.MultiSteps(optax.adafactor(schedule, min_dim_size_to_factor=8), every_k_schedule=2)
    return regression_steps(seed, optimiser, jnp.float32, steps=2)


def optax_lbfgs_logistic_regression(seed: int) -> Program:
    optimiser = optax.lbfgs(memory_size=3)

    def fit(start: Array, x: Array, labels: Array) -> tuple[Array, Array]:
        def loss(w: Array) -> Array:
            return optax.sigmoid_binary_cross_entropy(x @ w, labels).mean() + 0.01 * w @ w

        def step(carry: Any, _: None) -> tuple[Any, Array]:
            w, state = carry
            value, grad = optax.value_and_grad_from_state(loss)(w, state=state)
            updates, state = optimiser.update(grad, state, w, value=value, grad=grad, value_fn=loss)
            return (optax.apply_updates(w, updates), state), value

        (w, _), values = jax.lax.scan(step, (start, optimiser.init(start)), length=2)
        return w, values

    rng = np.random.default_rng(seed)
    return fit, (normal(rng, 8, scale=0.1), normal(rng, 32, 8), integers(rng, 32, below=2))


def optax_ctc_gradient(seed: int) -> Program:
    def loss(logits: Array, labels: Array) -> Array:
        return optax.ctc_loss(logits, jnp.zeros(logits.shape[:2]), labels, jnp.zeros(labels.shape)).mean()

    rng = np.random.default_rng(seed)
    return jax.value_and_grad(loss), (normal(rng, 2, 5, 8), 1 + integers(rng, 2, 2, below=7))


BUILDERS = (
    optax_muon_bfloat16_step,
    optax_accumulated_adafactor_steps,
    optax_lbfgs_logistic_regression,
    optax_ctc_gradient,
)
