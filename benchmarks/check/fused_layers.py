"""Layers of real models, each with a wide product that a compiler would fuse."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Program = tuple[Callable[..., Array], tuple[Any, ...]]
Layer = dict[str, Any]

F32, BF16, F8 = "float32", "bfloat16", "float8_e4m3fn"


class Inputs:
    """Random arguments of a layer. In float8 only the products' operands are that narrow."""

    def __init__(self, dtype: str, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.operand, self.activation = jnp.dtype(dtype), jnp.dtype(F32 if dtype == F32 else BF16)

    def normal(self, *shape: int, mean: float = 0.0, scale: float = 1.0) -> np.ndarray:
        return (mean + scale * self.rng.standard_normal(shape, np.float32)).astype(self.activation)

    def operands(self, *shape: int) -> np.ndarray:
        return self.normal(*shape).astype(self.operand)

    def layer(self, *shape: int) -> Layer:
        scale = math.prod(shape[:-1]) ** -0.5
        if self.operand != F8:
            return {"w": self.normal(*shape, scale=scale)}
        scales = scale * self.rng.uniform(0.7, 1.3, shape[-1])
        return {"w": self.operands(*shape), "scale": scales.astype(F32)}


def contract(formula: str, a: Array, b: Array) -> Array:
    if b.dtype == F8:
        return jnp.einsum(formula, a.astype(F8), b, preferred_element_type=F32)
    # At the default precision a device may round float32 operands to bfloat16, which costs more than 0.1%.
    return jnp.einsum(formula, a, b, precision="highest" if b.dtype == F32 else None)


def project(layer: Layer, x: Array) -> Array:
    y = contract("ri,io->ro", x, layer["w"])
    return (y * layer["scale"]).astype(BF16) if "scale" in layer else y


def dense_gelu(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(layer: Layer, bias: Array, x: Array) -> Array:
        return jax.nn.gelu(project(layer, x) + bias)

    return fn, (make.layer(width, columns), make.normal(columns, scale=0.1), make.operands(rows, width))


def relu_mlp(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(up: Layer, down: Layer, x: Array) -> Array:
        return project(down, jax.nn.relu(project(up, x)))

    return fn, (make.layer(width, columns), make.layer(columns, columns), make.operands(rows, width))


def gated_mlp(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(gate: Layer, up: Layer, down: Layer, x: Array) -> Array:
        return project(down, jax.nn.silu(project(gate, x)) * project(up, x))

    layers = make.layer(width, columns), make.layer(width, columns), make.layer(columns, columns)
    return fn, (*layers, make.operands(rows, width))


def attention_scores(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(queries: Array, keys: Array) -> Array:
        return jax.nn.softmax(contract("qd,kd->qk", queries, keys) * width**-0.5)

    return fn, (make.operands(rows, width), make.operands(columns, width))


def long_attention(make: Inputs, rows: int, width: int, columns: int) -> Program:
    """A few queries over a cache of `width` tokens."""

    def fn(queries: Array, keys: Array, values: Array) -> Array:
        weights = jax.nn.softmax(contract("qd,kd->qk", queries, keys) * columns**-0.5)
        return contract("qk,kd->qd", weights, values)

    return fn, (make.operands(rows, columns), make.operands(width, columns), make.operands(width, columns))


def residual_norm(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(layer: Layer, gain: Array, residual: Array, x: Array) -> Array:
        stream = (residual + project(layer, x)).astype(F32)
        return jax.nn.standardize(stream).astype(gain.dtype) * gain

    gain = make.normal(columns, mean=1, scale=0.1)
    return fn, (make.layer(width, columns), gain, make.normal(rows, columns), make.operands(rows, width))


def layer_scale(make: Inputs, rows: int, width: int, columns: int) -> Program:
    """The branch is small beside the residual, so a whole tile of it can be wrong in a small fault."""

    def fn(layer: Layer, gain: Array, residual: Array, x: Array) -> Array:
        return residual + project(layer, x) * gain

    gain = make.normal(columns, mean=0.02, scale=0.005)
    return fn, (make.layer(width, columns), gain, make.normal(rows, columns), make.operands(rows, width))


def mlp_gradient(make: Inputs, rows: int, width: int, columns: int) -> Program:
    """Of a residual block's loss, by the block's input."""

    def loss(x: Array, up: Layer, down: Layer, target: Array) -> Array:
        return jnp.square(x + project(down, jnp.tanh(project(up, x))) - target).sum()

    layers = make.layer(columns, width), make.layer(width, columns)
    return jax.grad(loss), (make.normal(rows, columns), *layers, make.normal(rows, columns))


def conv_relu(make: Inputs, rows: int, width: int, columns: int) -> Program:
    """A 3×3 convolution of an image with `rows` pixels."""

    def fn(layer: Layer, bias: Array, image: Array) -> Array:
        is_quantised = "scale" in layer
        y = lax.conv_general_dilated(
            image,
            layer["w"],
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision="highest" if image.dtype == F32 else None,
            preferred_element_type=F32 if is_quantised else None,
        )
        return jax.nn.relu((y * layer["scale"] if is_quantised else y) + bias)

    side, channels = math.isqrt(rows), width // 9
    image = make.operands(1, side, side, channels)
    return fn, (make.layer(3, 3, channels, columns), make.normal(columns, scale=0.1), image)


def norm_projection(make: Inputs, rows: int, width: int, columns: int) -> Program:
    def fn(layer: Layer, x: Array) -> Array:
        inverse_rms = lax.rsqrt(jnp.square(x.astype(F32)).mean(-1, keepdims=True) + 1e-6)
        return project(layer, (x * inverse_rms).astype(x.dtype))

    return fn, (make.layer(width, columns), make.normal(rows, width))
