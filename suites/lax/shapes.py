"""Operations that only move values. Each must deliver every bit, special values included."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Derivative, Harness, Requires, dtypes, families, harnesses, inputs, oracle_for
from jax_conformance.suites.lax._families import moved
from jax_conformance.suites.lax._grids import (
    HIGH_RANK,
    MATRIX,
    Shape,
    crossed_gradients,
    every_variant,
    full,
    smoke,
    standard,
)
from jax_conformance.suites.lax._indexing import INDEX_TYPES
from jax_conformance.suites.lax._judging import judged_by, reference_of

BOX, LARGE = (5, 6, 7), (131, 259)
MATRICES = ((0, 3), (1, 1), (32, 64), LARGE, (3, 22001))
# One dtype of each width, and those that backends are apt to store as another. The full tier has the rest.
WIDTHS = ("bool", "int8", "bfloat16", "float16", "uint32", "int64", "float64", "complex64", "complex128")


def _usual(**axes: Any) -> list[Any]:
    """For options that fit any matrix: every width, the sizes and the variants."""
    return [
        smoke(shape=[LARGE], **axes),
        standard(dtype=WIDTHS, shape=[MATRIX], **axes),
        standard(shape=MATRICES, **axes),
        standard(dtype=["int8", "bfloat16", "float64"], shape=[LARGE], **axes),
        *every_variant(["y", "_y"], shape=[MATRIX], **axes),
        full(dtype=dtypes.ALL, shape=[MATRIX], **axes),
    ]


def _moving(
    primitive: str, fn: Callable[..., Any], shapes: Sequence[Shape], dtype: str, variant: str, **params: Any
) -> Harness:
    oracle = oracle_for(primitive, *[dtype] * len(shapes), **params)
    return judged_by(oracle, fn, families(shapes[0], dtype, moved(variant), others=shapes[1:]))


@harnesses(
    "transpose",
    *_usual(order=[(1, 0)]),
    smoke(shape=[HIGH_RANK], order=[(5, 0, 3, 6, 1, 4, 2)]),
    standard(shape=[BOX, (33, 65, 17)], order=[(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]),
    standard(dtype=["complex128"], shape=[LARGE], order=[(1, 0)]),
)
def transpose(dtype: str, shape: Shape, order: Shape, variant: str) -> Harness:
    return _moving(
        "transpose", partial(lax.transpose, permutation=order), [shape], dtype, variant, permutation=order
    )


@harnesses(
    "reshape",
    *_usual(),
    smoke(shape=[BOX], order=[(2, 0, 1)]),
    standard(shape=[(), BOX, HIGH_RANK]),
    *every_variant(["xy"], shape=[MATRIX], order=[(1, 0)]),
)
def reshape(dtype: str, shape: Shape, variant: str, order: Shape | None = None) -> Harness:
    """To the same lengths backwards, and then a unit axis. `order` transposes first."""
    to = (*shape[::-1], 1)
    return _moving(
        "reshape",
        lambda x: lax.reshape(x, to, order),
        [shape],
        dtype,
        variant,
        new_sizes=to,
        dimensions=order,
    )


@harnesses(
    "squeeze",
    smoke(shape=[(1, 131, 1, 3)], axes=[(0, 2)]),
    standard(dtype=["bool", "float32", "complex64"], shape=[(1, 1), (5003, 1), HIGH_RANK], axes=[(1,)]),
    *every_variant(["y"], shape=[(8, 1, 12)], axes=[(-2,)]),
)
def squeeze(dtype: str, shape: Shape, axes: Shape, variant: str) -> Harness:
    return _moving("squeeze", partial(lax.squeeze, dimensions=axes), [shape], dtype, variant, dimensions=axes)


@harnesses(
    "rev",
    *_usual(axes=[(0, 1)]),
    smoke(shape=[HIGH_RANK], axes=[(6, 0, 3)]),
    standard(shape=[BOX], axes=[(), (0,), (1,), (2,)]),
    standard(dtype=["int8", "bfloat16", "float32"], shape=[LARGE], axes=[(0,), (1,)]),
)
def rev(dtype: str, shape: Shape, axes: Shape, variant: str) -> Harness:
    return _moving("rev", partial(lax.rev, dimensions=axes), [shape], dtype, variant, dimensions=axes)


@harnesses(
    "broadcast_in_dim",
    smoke(shape=[(131, 1)], to=[(3, 131, 2, 17)], axes=[(1, 3)]),
    standard(dtype=WIDTHS, shape=[(5, 1)], to=[BOX], axes=[(0, 2)]),
    standard(shape=[()], to=[(), (0, 3), (66001,), HIGH_RANK], axes=[()]),
    standard(shape=[(131,)], to=[(131, 131)], axes=[(0,), (1,)]),
    standard(shape=[(3, 2, 1, 8)], to=[HIGH_RANK], axes=[(0, 3, 4, 5)]),
    *every_variant(shape=[(8, 1)], to=[(8, 4, 12)], axes=[(0, 2)]),
)
def broadcast_in_dim(dtype: str, shape: Shape, to: Shape, axes: Shape, variant: str) -> Harness:
    params: dict[str, Any] = {"shape": to, "broadcast_dimensions": axes}
    return _moving(
        "broadcast_in_dim", partial(lax.broadcast_in_dim, **params), [shape], dtype, variant, **params
    )


@harnesses("tile", *_usual(reps=[(2, 3)]), standard(shape=[BOX], reps=[(1, 1, 1), (2, 0, 1), (1, 33, 2)]))
def tile(dtype: str, shape: Shape, reps: Shape, variant: str) -> Harness:
    harness = _moving("tile", lambda x: lax.tile(x, reps), [shape], dtype, variant, reps=reps)
    return replace(harness, requires=Requires(api="jax.lax.tile"))


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


@harnesses(
    "concatenate",
    *_usual(),
    smoke(shape=[(3, 2)], count=[37], axis=[0]),
    standard(shape=[BOX], count=[1, 2, 130], axis=[0, 2]),
    standard(shape=[HIGH_RANK], axis=[1, 5]),
    standard(shape=[MATRIX], variant=["vmap"], vmap_only=[0, 1]),
)
def concatenate(dtype: str, shape: Shape, variant: str, axis: int = 1, count: int = 4) -> Harness:
    """The operands' lengths differ, and one in four is empty."""
    shapes = [_with_length(shape, axis, (shape[axis], 3, 0, 1)[i % 4]) for i in range(count)]
    return _moving(
        "concatenate", lambda *xs: lax.concatenate(xs, axis), shapes, dtype, variant, dimension=axis
    )


@harnesses("split", *_usual(), standard(shape=[BOX, HIGH_RANK], axis=[0, 2]))
def split(dtype: str, shape: Shape, variant: str, axis: int = 1) -> Harness:
    length = shape[axis]
    cuts = [length // 3, length // 3, length - 1]
    sizes = np.diff([0, *cuts, length]).tolist()
    return _moving(
        "split", lambda x: lax.split(x, sizes, axis), [shape], dtype, variant, sizes=sizes, axis=axis
    )


@harnesses(
    "stack", *_usual(), standard(shape=[(), BOX], axis=[0], count=[1, 37]), standard(shape=[BOX], axis=[3])
)
def stack(dtype: str, shape: Shape, variant: str, axis: int = 1, count: int = 3) -> Harness:
    harness = _moving("stack", lambda *xs: lax.stack(xs, axis), [shape] * count, dtype, variant, axis=axis)
    return replace(harness, requires=Requires(api="jax.lax.stack"))


@harnesses(
    "unstack",
    smoke(shape=[(131, 3, 17)], axis=[1]),
    standard(dtype=["bool", "float32", "complex64"], shape=[(1,), (3, 5003), HIGH_RANK], axis=[0]),
    *every_variant(["y", "_y"], shape=[(8, 4)], axis=[1]),
)
def unstack(dtype: str, shape: Shape, axis: int, variant: str) -> Harness:
    harness = _moving("unstack", lambda x: lax.unstack(x, axis), [shape], dtype, variant, axis=axis)
    return replace(harness, requires=Requires(api="jax.lax.unstack"))


# (low, high, interior)
PADS = (
    (0, 0, 0),
    (2, 3, 0),
    (0, 0, 2),
    (1, 2, 1),
    (-2, -1, 0),
    (-3, 2, 1),
    (2, -3, 1),
    (-4, -2, 2),
    (-9, 5, 0),
)


@harnesses(
    "pad",
    *_usual(config=[((1, 3, 0), (2, 1, 1))]),
    smoke(shape=[(8, 9)], config=[((-3, 2, 1), (2, -3, 2)), ((-2, 1, 0), (3, -1, 0))]),
    smoke(shape=[(8,)], config=[((-3, 2, 1),)], variant=["sharded"]),
    standard(shape=[(8,)], config=[(each,) for each in PADS], variant=["jit", "sharded"]),
    standard(shape=[(8,), (5003,)], config=[((-3, 2, 1),), ((2, -3, 3),)], variant=["jit", "grad"]),
    standard(
        shape=[MATRIX], config=[((1, -1, 0), (-2, 6, 0))], variant=["sharded"], layout=["y", "_y", "xy"]
    ),
    standard(
        shape=[HIGH_RANK],
        config=[((1, 0, 1), (1, 1, 0), (0, 0, 0), (0, -1, 2), (-2, 1, 0), (0, 0, 0), (-3, 2, 1))],
    ),
    standard(shape=[MATRIX], config=[((1, 3, 0), (2, 1, 1))], variant=["vmap"], vmap_only=[0, 1]),
)
def pad(dtype: str, shape: Shape, config: tuple[tuple[int, int, int], ...], variant: str) -> Harness:
    return _moving(
        "pad", partial(lax.pad, padding_config=config), [shape, ()], dtype, variant, padding_config=config
    )


@harnesses(
    "slice",
    *_usual(),
    smoke(shape=[LARGE], strides=[(2, 7)]),
    standard(shape=[BOX], strides=[(1, 1, 2), (3, 2, 1), (9, 9, 9)], variant=["jit", "grad"]),
    standard(shape=[HIGH_RANK], strides=[(2, 1, 1, 1, 3, 1, 2)]),
    *every_variant(shape=[(16, 32)], strides=[(3, 2)]),
)
def slice_(dtype: str, shape: Shape, variant: str, strides: Shape | None = None) -> Harness:
    """Drops the first quarter and the last eighth of each axis."""
    starts, limits = [n // 4 for n in shape], [n - n // 8 for n in shape]
    params: dict[str, Any] = {"start_indices": starts, "limit_indices": limits, "strides": strides}
    return _moving("slice", partial(lax.slice, **params), [shape], dtype, variant, **params)


def from_the_start(starts: np.ndarray, shape: Shape) -> list[int]:
    """A negative start counts from the end. JAX sees to that before the primitive."""
    return [i + n if i < 0 else i for i, n in zip(starts.tolist(), shape, strict=True)]


@harnesses(
    ["dynamic_slice", "dynamic_update_slice"],
    *_usual(),
    smoke(dtype=["int32"], shape=[BOX], index=["uint8"]),
    standard(shape=[(5, 6), (300, 3)], index=INDEX_TYPES),
    standard(shape=[HIGH_RANK]),
    standard(shape=[MATRIX], variant=["vmap"], vmap_only=[0, 1]),
    *crossed_gradients(["_y"], alone=[1, 0], shape=[MATRIX]),
)
def dynamic_slice(primitive: str, dtype: str, shape: Shape, variant: str, index: str = "int32") -> Harness:
    sizes, updating = tuple(math.ceil(n / 3) for n in shape), primitive == "dynamic_update_slice"
    lengths, info = np.array(shape), np.iinfo(index)
    ranges = {"inside": (0, lengths - sizes), "past_the_end": (lengths - sizes, lengths + 2)}
    if info.min:
        ranges |= {"negative": (-lengths - 1, -1), "before_the_start": (-lengths - 3, -lengths - 1)}

    def operands(family: inputs.Family, where: str, rng: Generator) -> tuple[np.ndarray, ...]:
        if where in ranges:
            starts = (
                rng.integers(*ranges[where], endpoint=True).clip(info.min, min(info.max, 2**31)).astype(index)
            )
        else:
            starts = inputs.integer_extremes(rng, lengths.shape, index)
        return family(rng, shape, dtype), starts, *([family(rng, sizes, dtype)] if updating else [])

    def fn(x: Any, starts: Any, *update: Any) -> Any:
        return (
            lax.dynamic_update_slice(x, update[0], list(starts))
            if updating
            else lax.dynamic_slice(x, list(starts), sizes)
        )

    move = reference_of(oracle_for(primitive, dtype, slice_sizes=sizes))
    chosen = [family for family in moved(variant) if family.fits(dtype)]
    return Harness(
        fn=fn,
        inputs={
            f"{where}#{draw + 1}": partial(operands, chosen[draw % len(chosen)], where)
            for where in [*ranges, "far_outside"]
            for draw in range(3)
        },
        reference=lambda x, starts, *update: move(x, *update, *from_the_start(starts, shape)),
    )


@harnesses(
    "iota",
    smoke(dtype=["int32", "float32"], shape=[(3, 5003)], axis=[1]),
    standard(dtype=dtypes.NUMERIC, shape=[(3, 127)], axis=[1]),
    standard(dtype=["int32", "float32"], shape=[(0,), (66001,), (131, 259), HIGH_RANK], axis=[0]),
    standard(shape=[MATRIX], axis=[0, 1], variant=["sharded"], layout=["xy"]),
    standard(shape=[MATRIX], axis=[1], variant=["eager"]),
)
def iota(dtype: str, shape: Shape, axis: int) -> Harness:
    """A run-time offset keeps the compiler from making the whole result a constant."""
    counts = reference_of(oracle_for("iota", dtype=dtype, shape=shape, dimension=axis))
    return Harness(
        fn=lambda offset: lax.broadcasted_iota(dtype, shape, axis) + offset,
        inputs={"zero": lambda rng: (np.zeros((), dtype),), "one": lambda rng: (np.ones((), dtype),)},
        reference=lambda offset: counts() + offset,
    )


IDENTITIES: dict[str, Callable[[Any], Any]] = {
    "copy": jnp.copy,
    "device_put": jax.device_put,
    "optimization_barrier": lax.optimization_barrier,
    "stop_gradient": lax.stop_gradient,
}


@harnesses(
    list(IDENTITIES),
    smoke(),
    standard(dtype=["bool", "bfloat16", "int64", "complex64"]),
    standard(variant=["eager", "vmap", "grad", "sharded"]),
)
def identity(primitive: str, dtype: str, variant: str) -> Harness:
    harness = _moving(primitive, IDENTITIES[primitive], [(132, 37)], dtype, variant)
    slope = 0 if primitive == "stop_gradient" else 1
    return replace(harness, derivative=Derivative(jvp=lambda args, tangents: slope * tangents[0]))
