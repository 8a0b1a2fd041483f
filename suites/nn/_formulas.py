"""Each activation with its first and second derivative in x, in forms that do not cancel.

A formula keeps its argument's precision. Where there is no derivative, `Activation.kinks` says so.
"""

from typing import Any

import numpy as np
from scipy import special

from jax_conformance.harness.semantics.rules.elementwise.elementary import ln2, pi
from jax_conformance.suites.lax.elementwise._slopes import UNARY

Triple = tuple[Any, Any, Any]
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
GELU_CUBIC = 0.044715


def _times_x(x: np.ndarray, gate: Triple) -> Triple:
    """At -inf the documented product is -inf · 0, so neither that NaN nor the limit is demanded."""
    value = np.ma.array(x * gate[0], mask=x == -np.inf)
    return value, gate[0] + x * gate[1], 2 * gate[1] + x * gate[2]


def _composed(outer: Triple, first: Any, second: Any) -> Triple:
    """`outer` at an inner function with these derivatives."""
    return outer[0], outer[1] * first, outer[1] * second + outer[2] * first * first


def clipped(x: np.ndarray, low: float, high: float) -> Triple:
    return np.clip(x, low, high), np.where((low < x) & (x < high), 1.0, 0.0), 0.0


def identity(x: np.ndarray) -> Triple:
    return x, 1.0, 0.0


def leaky_relu(x: np.ndarray, negative_slope: Any = 0.01) -> Triple:
    return np.where(x >= 0, x, negative_slope * x), np.where(x >= 0, 1, negative_slope), 0.0


def _ramp(x: np.ndarray, half_width: int) -> Triple:
    value, slope, _ = clipped(x, -half_width, half_width)
    return (value + half_width) / (2 * half_width), slope / x.dtype.type(2 * half_width), 0.0


def hard_sigmoid(x: np.ndarray) -> Triple:
    return _ramp(x, 3)


def hard_silu(x: np.ndarray) -> Triple:
    return _times_x(x, hard_sigmoid(x))


def sparse_sigmoid(x: np.ndarray) -> Triple:
    return _ramp(x, 1)


def sparse_plus(x: np.ndarray) -> Triple:
    slope, curvature, _ = sparse_sigmoid(x)
    return np.where(x >= 1, x, slope * slope), slope, curvature


def tanh(x: np.ndarray) -> Triple:
    return np.tanh(x), *UNARY["tanh"](x)


def sigmoid(x: np.ndarray) -> Triple:
    return special.expit(x), *UNARY["logistic"](x)


def silu(x: np.ndarray) -> Triple:
    return _times_x(x, sigmoid(x))


def softplus(x: np.ndarray) -> Triple:
    slope, curvature, _ = sigmoid(x)
    return np.logaddexp(x, 0), slope, curvature


def log_sigmoid(x: np.ndarray) -> Triple:
    value, slope, curvature = softplus(-x)
    return -value, slope, -curvature


def mish(x: np.ndarray) -> Triple:
    inner, *slopes = softplus(x)
    return _times_x(x, _composed(tanh(inner), *slopes))


def soft_sign(x: np.ndarray) -> Triple:
    part = 1 / (1 + np.abs(x))
    return np.where(np.isinf(x), np.sign(x), x * part), part**2, -2 * np.sign(x) * part**3


def squareplus(x: np.ndarray, b: Any = 4) -> Triple:
    root = np.sqrt(x * x + b)
    value = np.where(x < 0, b / (root - x), root + x) / 2
    return value, value / root, b / root**3 / 2


def _exponential_unit(x: np.ndarray, height: Any, width: Any) -> Triple:
    slope = height / width * np.exp(x / width)
    below = height * np.expm1(x / width), slope, slope / width
    value, first, second = (np.where(x > 0, *pair) for pair in zip(identity(x), below, strict=True))
    return value, first, second


def elu(x: np.ndarray, alpha: Any = 1) -> Triple:
    return _exponential_unit(x, alpha, 1)


def celu(x: np.ndarray, alpha: Any = 1) -> Triple:
    return _exponential_unit(x, alpha, alpha)


def selu(x: np.ndarray) -> Triple:
    value, first, second = elu(x, SELU_ALPHA)
    return SELU_SCALE * value, SELU_SCALE * first, SELU_SCALE * second


def gelu(x: np.ndarray) -> Triple:
    """(1 + tanh u) / 2 is the sigmoid of 2u."""
    rate = np.sqrt(8 / pi(x))
    inner = rate * x * (1 + GELU_CUBIC * x * x)
    return _times_x(
        x, _composed(sigmoid(inner), rate * (1 + 3 * GELU_CUBIC * x * x), 6 * rate * GELU_CUBIC * x)
    )


def exact_gelu(x: np.ndarray) -> Triple:
    """SciPy takes no long doubles."""
    density = np.exp(-x * x / 2) / np.sqrt(2 * pi(x))
    return _times_x(x, (special.ndtr(x.astype(float)), density, -x * density))


def log1mexp(x: np.ndarray) -> Triple:
    """JAX calls it undefined below zero."""
    value = np.where(x < ln2(x), np.log(-np.expm1(-x)), np.log1p(-np.exp(-x)))
    slope = 1 / np.expm1(x)
    return np.ma.array(value, mask=x < 0), slope, -slope * (1 + slope)
