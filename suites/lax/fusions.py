"""Short chains that a compiler fuses or rewrites. A case is filed under its main primitive.

A chain is written once, against the array functions that NumPy and JAX share. Its inputs are small whole
numbers, for which every legal rewrite gives the same answer at any matmul precision.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import (
    Close,
    Exact,
    Harness,
    Residual,
    Spec,
    dtypes,
    families,
    harnesses,
    inputs,
    oracle_for,
)
from jax_conformance.harness.semantics.registry import excess
from jax_conformance.suites.lax._families import offset, planted
from jax_conformance.suites.lax._grids import (
    FFT_EPS,
    GRADS,
    HIGH_RANK,
    Shape,
    every_variant,
    full,
    smoke,
    standard,
)
from jax_conformance.suites.lax._judging import reference_of

Chains = dict[str, Callable[..., Any]]

# Each takes the array module, two arrays of one shape, and an axis.
INTO_SUM: Chains = {
    "multiply": lambda xp, a, b, axis: (a * b).sum(axis, dtype=a.dtype),
    "squared_difference": lambda xp, a, b, axis: xp.square(a - b).sum(axis, dtype=a.dtype),
    "select": lambda xp, a, b, axis: xp.where(b > 0, a, 0).sum(axis, dtype=a.dtype),
    "broadcast": lambda xp, a, b, axis: (a * b[..., :1]).sum(axis, dtype=a.dtype),
    "transpose": lambda xp, a, b, axis: (a.T + b.T).sum(axis, dtype=a.dtype),
    "reverse": lambda xp, a, b, axis: (xp.flip(a, axis) * b).sum(axis, dtype=a.dtype),
    "pad": lambda xp, a, b, axis: (xp.pad(a, (0, 1)) + xp.pad(b, (1, 0), constant_values=1)).sum(
        axis, dtype=a.dtype
    ),
    "concatenate": lambda xp, a, b, axis: xp.concatenate([a, 2 * b], -1).sum(axis, dtype=a.dtype),
    "siblings": lambda xp, a, b, axis: (a.sum(axis, dtype=a.dtype), (a * b).sum(axis, dtype=a.dtype), a - b),
    "centred": lambda xp, a, b, axis: b - a.sum(axis, dtype=a.dtype, keepdims=True),
}
INTO_MAX: Chains = {
    "add": lambda xp, a, b, axis: (a + b).max(axis),
    "abs": lambda xp, a, b, axis: xp.abs(a - b).max(axis),
    "shifted": lambda xp, a, b, axis: b - a.max(axis, keepdims=True),
    "less_its_own": lambda xp, a, b, axis: a - a.max(axis, keepdims=True),
    "of_sums": lambda xp, a, b, axis: (a * b).sum(axis, dtype=a.dtype).max(),
}
# Each takes the array module, and matrices of shapes (m, k), (k, n) and (m, n).
AROUND_MATMUL: Chains = {
    "sum": lambda xp, a, b, c: (a @ b).sum(1),
    "max": lambda xp, a, b, c: (a @ b).max(0),
    "bias_relu": lambda xp, a, b, c: xp.maximum(a @ b + c[0], 0),
    "scale_add": lambda xp, a, b, c: 2 * (a @ b) - 3 * c,
    "multiply_sum": lambda xp, a, b, c: ((a @ b) * c).sum(),
    "elementwise_operands": lambda xp, a, b, c: (a + 1) @ xp.abs(b),
    "transposed": lambda xp, a, b, c: (b.T @ a.T).T + c,
    "sliced": lambda xp, a, b, c: (a[1:, ::2] @ b[::2])[:, 1:],
    "concatenated": lambda xp, a, b, c: (
        xp.concatenate([a, c], 1) @ xp.concatenate([b, b[:1].repeat(c.shape[1], 0)])
    ),
    "shared_operand": lambda xp, a, b, c: (a @ b, a.T @ c, a @ a.T),
    "twice": lambda xp, a, b, c: xp.clip(a @ b, -9, 9) @ c.T,
    "squares": lambda xp, a, b, c: xp.square(a @ b).sum(1),
    "squares_of_columns": lambda xp, a, b, c: xp.square(b.T @ a.T).sum(0),
    "projections": lambda xp, a, b, c: (a @ b, a @ (b[:, 2:] + 1), a @ xp.abs(b[:, :3])),
    "gathered": lambda xp, a, b, c: a[xp.argsort(c[:, 0] > 0, stable=True)] @ b,
    "dynamic_slice": lambda xp, a, b, c: _rows_from(xp, a, 1 + (c[0, 0] > 0), len(a) - 2) @ b,
}
# Each takes the array module and two matrices of one shape. Two uses of one buffer must not meet.
SHARING: Chains = {
    "sort": lambda xp, a, b: (xp.sort(a, 1), xp.sort(a, 0), xp.sort(b, 1), a),
    "cumsum": lambda xp, a, b: (xp.cumsum(a, 1) - xp.cumsum(b, 1), xp.cumsum(a, 0) + a),
    "dynamic_update_slice": lambda xp, a, b: (_with_rows(xp, a, a[:-1] + b[1:]), a),
    "transpose": lambda xp, a, b: (a.T.reshape(a.shape) + a, b.reshape(b.T.shape).T - a),
    "gather": lambda xp, a, b: xp.take_along_axis(a + b, xp.argsort(xp.isfinite(b), 1, stable=True), 1),
}

# Each takes the array module and a matrix. A compiler may fold the pad before it into its own padding.
AFTER_PAD: Chains = {
    "reduce_window": lambda xp, x: _neighbour_sums(xp, x),
    "conv_general_dilated": lambda xp, x: _neighbour_sums(xp, x, by_convolution=True),
    "pad": lambda xp, x: _padded(xp, x, 0, (1, 1, 0)),
    "slice": lambda xp, x: x[:, 1::2],
    "rev": lambda xp, x: xp.flip(x, 1),
}
# The cells before, after and between the columns. A negative number crops.
PADS = {"grow": (1, 2, 0), "crop": (-1, -2, 0), "shift": (-1, 1, 0), "spread": (-1, 0, 1)}


def _padded(xp: Any, x: Any, value: int, cells: tuple[int, int, int]) -> Any:
    # A single row has no gaps to fill, so a compiler drops those cells and rewrites the rest.
    config = ((0, 0, int(len(x) == 1)), cells)
    if xp is np:
        return reference_of(oracle_for("pad", "int32", padding_config=config))(x, np.array(value, x.dtype))
    return lax.pad(x, np.array(value, x.dtype), config)


def _neighbour_sums(xp: Any, x: Any, by_convolution: bool = False) -> Any:
    """Of each element and the one before it, with a zero past each end."""
    if xp is np:
        return np.pad(x, ((0, 0), (1, 0))) + np.pad(x, ((0, 0), (0, 1)))
    if by_convolution:
        return lax.conv_general_dilated(x[:, None], jnp.ones((1, 1, 2), x.dtype), (1,), [(1, 1)])[:, 0]
    return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, (1, 2), (1, 1), ((0, 0), (1, 1)))


def _with_rows(xp: Any, a: Any, rows: Any) -> Any:
    """`a` with all rows but the first replaced."""
    return np.concatenate([a[:1], rows]) if xp is np else lax.dynamic_update_slice(a, rows, (1, 0))


def _rows_from(xp: Any, a: Any, start: Any, count: int) -> Any:
    return a[start : start + count] if xp is np else lax.dynamic_slice_in_dim(a, start, count)


def _with_one(name: str, value: float) -> inputs.Family:
    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return planted(inputs.with_ties(rng, shape, dtype), int(rng.integers(2**31)), value)

    return inputs.Family(name, "f", draw)


def _chain(chain: Callable[..., Any], shapes: list[Shape], dtype: str, is_finite: bool = False) -> Harness:
    non_finite = [] if is_finite else [_with_one("nan_once", np.nan), _with_one("infinity_once", np.inf)]
    return Harness(
        fn=partial(chain, jnp),
        inputs=families(shapes[0], dtype, [inputs.with_ties, inputs.boolean, *non_finite], others=shapes[1:]),
        reference=partial(chain, np),
        tolerance=Exact(signed_zero=False),
    )


@harnesses(
    "reduce_sum",
    smoke(chain=["multiply"], shape=[HIGH_RANK], axis=[3]),
    smoke(chain=["multiply", "siblings"], shape=[(67, 131)], axis=[1]),
    standard(chain=list(INTO_SUM), shape=[(67, 131), (3, 5003)], axis=[0, 1]),
    standard(chain=["multiply"], shape=[HIGH_RANK], axis=[0, 1, 6]),
    standard(chain=list(INTO_SUM), shape=[HIGH_RANK], axis=[3]),
    standard(
        chain=["multiply"], shape=[(2, 3, 33, 65), (3, 2, 2, 8, 8, 8), (2, 2, 3, 2, 2, 4, 8, 8)], axis=[1, 2]
    ),
    standard(
        chain=["multiply", "centred"], dtype=["int32", "float16", "float64"], shape=[(67, 131)], axis=[1]
    ),
    *every_variant(["xy"], chain=["multiply", "centred"], shape=[(68, 132)], axis=[1]),
    full(chain=list(INTO_SUM), dtype=["int32", "float64"], shape=[(33, 65, 17)], axis=[0, 1, 2]),
    aspect="fused",
)
def into_sum(chain: str, dtype: str, shape: Shape, axis: int, variant: str) -> Harness:
    return _chain(partial(INTO_SUM[chain], axis=axis), [shape, shape], dtype, variant in GRADS)


@harnesses(
    "reduce_max",
    smoke(chain=["shifted"], shape=[(67, 131)], axis=[1]),
    standard(chain=list(INTO_MAX), shape=[(9, 13), (67, 131)], axis=[0, 1]),
    standard(chain=list(INTO_MAX), shape=[HIGH_RANK], axis=[4]),
    standard(chain=["less_its_own"], shape=[(3, 5003)], axis=[1]),
    aspect="fused",
)
def into_max(chain: str, dtype: str, shape: Shape, axis: int) -> Harness:
    return _chain(partial(INTO_MAX[chain], axis=axis), [shape, shape], dtype)


@harnesses(
    "dot_general",
    smoke(chain=["sum", "bias_relu"], size=[(67, 131, 65)]),
    standard(chain=list(AROUND_MATMUL), size=[(5, 7, 6), (67, 131, 65), (128, 64, 256)]),
    full(
        chain=[name for name in AROUND_MATMUL if name not in ("shared_operand", "twice", "multiply_sum")],
        size=[(32771, 3, 5)],
    ),
    full(
        chain=["sum", "bias_relu", "squares", "squares_of_columns"],
        size=[(32769, 3, 3), (67, 131, 65)],
        transposed=["", "a", "b", "ab"],
    ),
    standard(chain=["sum", "bias_relu", "twice"], dtype=["float64"], size=[(67, 131, 65)]),
    standard(chain=["bias_relu", "scale_add"], dtype=dtypes.HALF, size=[(64, 24, 32)]),
    *every_variant(["xy"], chain=["sum", "twice"], size=[(8, 12, 16)], grad=False),
    aspect="fused",
)
def around_matmul(chain: str, dtype: str, size: tuple[int, int, int], transposed: str = "") -> Harness:
    """`transposed` names the operands that arrive with their axes swapped."""
    m, k, n = size

    def upright(xp: Any, a: Any, b: Any, c: Any) -> Any:
        return AROUND_MATMUL[chain](xp, a.T if "a" in transposed else a, b.T if "b" in transposed else b, c)

    shapes = [(k, m) if "a" in transposed else (m, k), (n, k) if "b" in transposed else (k, n), (m, n)]
    return _chain(upright, list(shapes), dtype)


@harnesses(list(AFTER_PAD), full(pad=list(PADS), value=[0, 3], rows=[1, 5]), aspect="padded")
def after_pad(primitive: str, dtype: str, pad: str, value: int, rows: int) -> Harness:
    def chain(xp: Any, x: Any) -> Any:
        return AFTER_PAD[primitive](xp, _padded(xp, x, value, PADS[pad]))

    # Zero times an infinity may or may not be computed.
    return _chain(chain, [(rows, 9)], dtype, is_finite=True)


@harnesses("fft", standard(dtype=["complex64"]), aspect="fused")
def of_a_conjugate(dtype: str) -> Harness:
    """Moved through a transform, a conjugation also reverses it."""
    return Harness(
        fn=lambda z: jnp.fft.fft(z.conj()),
        inputs=families((3, 64), dtype, [inputs.normal]),
        reference=lambda z: np.fft.fft(z.conj()),
        tolerance=Residual(FFT_EPS),
    )


@harnesses(list(SHARING), standard(shape=[(9, 13), (67, 131)]), aspect="fused")
def sharing(primitive: str, dtype: str, shape: Shape) -> Harness:
    return _chain(SHARING[primitive], [shape, shape], dtype)


@harnesses("reduce_sum", smoke(dtype=["bfloat16"]), standard(dtype=dtypes.HALF), aspect="widened")
def widened_sum(dtype: str) -> Harness:
    """A sum after a conversion to float32 must not be done before it: this one stalls in 16 bits."""
    return Harness(
        fn=lambda x: x.astype(np.float32).sum(1),
        inputs=families((3, 20011), dtype, [inputs.boolean, inputs.with_ties]),
        reference=lambda x: x.sum(1),
        tolerance=Exact(signed_zero=False),
        returns=Spec("float32"),
    )


@harnesses("dot_general", standard(dtype=dtypes.HALF), aspect="narrowed")
def narrowed_product(dtype: str) -> Harness:
    """A conversion to 16 bits after a product must not narrow its accumulator."""
    return Harness(
        fn=lambda a, b: (a @ b).astype(dtype),
        inputs=families((33, 2051), "float32", [inputs.boolean, inputs.with_ties], others=[(2051, 17)]),
        reference=lambda a, b: dtypes.widen(dtypes.cast(a @ b, dtype)),
        tolerance=Exact(signed_zero=False),
    )


@harnesses("reduce_sum", standard(shape=[(9, 13), (67, 131), (3, 1025)]), aspect="softmax")
def softmax(dtype: str, shape: Shape) -> Harness:
    """The chain that compilers most often recognise."""

    def chain(xp: Any, x: Any) -> Any:
        weights = xp.exp(x - x.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    return Harness(
        fn=partial(chain, jnp),
        inputs=families(shape, dtype, [inputs.normal, offset, inputs.with_infinities, inputs.with_nan]),
        reference=partial(chain, np),
        # One eps for each term of the sum, and 16 for the difference, the exponential and the quotient.
        tolerance=Close(rtol=(shape[1] + 16 + 2 * excess("exp", dtype)) * dtypes.eps(dtype)),
    )
