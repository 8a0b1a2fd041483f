"""Arrays past the sizes at which a kernel's indices break. They are built and summed up on the device.

Each repeats a small table whose length is odd, so an index that wraps at a power of two reads other values.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_conformance import Comparator, Harness, Measure, Requires, dtypes, holds

PERIOD = 61
# Each names a power of two, and what it counts.
MEMBERS_16, ELEMENTS_24, ELEMENTS_26 = "members16", "elements24", "elements26"
BYTES_31, ELEMENTS_31, ELEMENTS_32 = "bytes31", "elements31", "elements32"
# Arrays are larger than their threshold by this share, so that whole blocks lie beyond it.
BEYOND = 1 / 64
AROUND = 3


def laps_past(past: str, dtype: str, per_member: int = 1) -> int:
    """How many periods of members it takes. That is odd, so the last block of any kernel is partial."""
    unit = {"members": 1, "elements": per_member, "bytes": per_member * dtypes.bits(dtype) // 8}[past[:-2]]
    return math.ceil(2 ** int(past[-2:]) * (1 + BEYOND) / unit / PERIOD) | 1


def repeated(table: jax.Array, laps: int) -> jax.Array:
    """The barrier asks for it in memory. The CPU of JAX 0.10 still fuses it into a reduction or a gather."""
    return lax.optimization_barrier(lax.broadcast(table, [laps]).reshape(laps * len(table), *table.shape[1:]))


def places_in(rng: np.random.Generator, length: int, count: int) -> np.ndarray:
    """Distinct and sorted: around the ends and each power of two, and then at random, half of them late."""
    centres = [0, length, *(2**power for power in range(16, length.bit_length()))]
    near = np.add.outer(centres, np.arange(-AROUND, AROUND)).ravel()
    drawn = rng.integers([0, int(length / (1 + BEYOND))], length, (2 * count, 2)).ravel()
    places = np.array(list(dict.fromkeys(x for x in (*near, *drawn) if 0 <= x < length))[:count])
    return np.sort(places).astype(index_dtype(length))


def index_dtype(length: int) -> str:
    return "int64" if length >= 2**31 else "int32"


def needing(copies: float, elements: int, dtype: str) -> Requires:
    return Requires(memory=math.ceil(copies * elements * dtypes.bits(dtype) / 8))


def memberwise(
    fn: Callable[..., Sequence[jax.Array]],
    reference: Callable[..., Sequence[Any]],
    tables: Callable[[np.random.Generator], tuple[np.ndarray, ...]],
    past: str,
    copies: float,
    tolerance: Comparator,
) -> Harness:
    """Of a function of a batch. The host judges the first and the last period, and the device the others.

    `copies` is the memory that it takes, in arrays like its first argument.
    """
    first, *_ = tables(np.random.default_rng(0))
    laps = laps_past(past, first.dtype.name, first[0].size)

    def is_unlike(result: jax.Array) -> jax.Array:
        """For each member, whether it differs from its twin in the first period."""
        twin, within = result[0], tuple(range(2, result.ndim))
        if not tolerance.tolerance or not dtypes.is_inexact(result.dtype):
            return (result != twin).any(within)
        allowed = 2 * tolerance.tolerance * dtypes.eps(result.dtype) * jnp.abs(twin).max()
        return ~(jnp.abs(result - twin) <= allowed).all(within)

    def on_device(*given: jax.Array) -> list[jax.Array]:
        results = lax.optimization_barrier(list(fn(*(repeated(each, laps) for each in given))))
        results = [each.reshape(laps, PERIOD, *each.shape[1:]) for each in results]
        unlike = sum(is_unlike(each).astype("int8") for each in results).ravel()  # type: ignore[union-attr]
        summary = jnp.stack([jnp.count_nonzero(unlike), jnp.argmax(unlike > 0)]).astype("int32")
        return [*(jnp.stack([each[0], each[-1]]) for each in results), summary]

    def on_host(*given: np.ndarray) -> list[Any]:
        return [*(np.stack([each, each]) for each in reference(*given)), np.ma.masked_all(2, np.int32)]

    def alike(args: Any, outputs: Sequence[np.ndarray]) -> Iterator[Measure]:
        count, place = outputs[-1]
        words = (
            f"{count:,} of {laps * PERIOD:,} members differ from those with their operands, from {place:,} on"
        )
        yield holds("members", count == 0, words)

    requires = needing(copies, laps * first.size, first.dtype.name)
    return Harness(on_device, {"periodic": tables}, on_host, tolerance, alike, requires=requires)
