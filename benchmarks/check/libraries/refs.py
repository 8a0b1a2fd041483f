"""Programs that keep state in mutable arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from programs.inputs import Program, dense, normal, uniform
from programs.layers import linear


def ref_key_value_cache(seed: int) -> Program:
    def decode(queries: Array, keys: Array, values: Array) -> Array:
        key_cache, value_cache = jax.new_ref(jnp.zeros_like(keys)), jax.new_ref(jnp.zeros_like(values))

        def attend(position: Array) -> Array:
            key_cache[position], value_cache[position] = keys[position], values[position]
            is_filled = jnp.arange(len(keys)) <= position
            return jax.nn.softmax(key_cache[...] @ queries[position] / 4, where=is_filled) @ value_cache[...]

        return lax.map(attend, jnp.arange(len(keys)))

    return decode, tuple(normal(np.random.default_rng(seed), 3, 4, 16))


def ref_running_statistics_gradient(seed: int) -> Program:
    def step(layer: dict, running_mean: Array, x: Array) -> tuple[Any, Array]:
        running = jax.new_ref(running_mean)

        def loss(layer: dict) -> Array:
            hidden = linear(layer, x)
            running[...] = 0.9 * running[...] + 0.1 * lax.stop_gradient(hidden.mean(0))
            return jnp.tanh(hidden).var()

        return jax.grad(loss)(layer), jax.freeze(running)

    rng = np.random.default_rng(seed)
    return step, (dense(rng, 8, 16), normal(rng, 16), normal(rng, 8, 8))


def ref_gauss_seidel_sweep(seed: int) -> Program:
    def sweep(start: Array, source: Array) -> Array:
        grid = jax.new_ref(start)

        def relax(row: Array, _: None) -> None:
            neighbours = grid[row - 1, 1:-1] + grid[row + 1, 1:-1] + grid[row, :-2] + grid[row, 2:]
            grid[row, 1:-1] = (neighbours + source[row, 1:-1]) / 4

        lax.fori_loop(1, len(start) - 1, relax, None)
        return jax.freeze(grid)

    rng = np.random.default_rng(seed)
    return sweep, (uniform(rng, 8, 16), normal(rng, 8, 16, scale=0.1))


BUILDERS = (ref_key_value_cache, ref_running_statistics_gradient, ref_gauss_seidel_sweep)
