"""The dimension numbers that the cases of gather and scatter use, and their indices."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import inputs
from jax_conformance.harness.semantics.rules.indexing import Pattern

INDEX_TYPES = ("int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64")


# Each is a function of the indexed axis's length, and of the number of windows.
PATTERNS: dict[str, Callable[[int, int], Pattern]] = {
    "elements": lambda n, count: Pattern(
        operand=(n,), starts=(count,), window=(1,), indexed=(0,), collapsed=(0,), offset_axes=()
    ),
    "rows": lambda n, count: Pattern(
        operand=(n, 4), starts=(count,), window=(1, 4), indexed=(0,), collapsed=(0,), offset_axes=(1,)
    ),
    "wide_rows": lambda n, count: Pattern(
        operand=(n, 257), starts=(count,), window=(1, 257), indexed=(0,), collapsed=(0,), offset_axes=(1,)
    ),
    "columns": lambda n, count: Pattern(
        operand=(4, n), starts=(count,), window=(4, 1), indexed=(1,), collapsed=(1,), offset_axes=(0,)
    ),
    "partial_rows": lambda n, count: Pattern(
        operand=(n, 5), starts=(count,), window=(1, 3), indexed=(0,), collapsed=(0,), offset_axes=(1,)
    ),
    "pairs": lambda n, count: Pattern(
        operand=(n, 5), starts=(count, 3), window=(1, 1), indexed=(0, 1), collapsed=(0, 1), offset_axes=()
    ),
    "points": lambda n, count: Pattern(
        operand=(n, 5, 3),
        starts=(count, 2),
        window=(1, 1, 1),
        indexed=(2, 0, 1),
        collapsed=(0, 1, 2),
        offset_axes=(),
    ),
    "windows": lambda n, count: Pattern(
        operand=(n, 7), starts=(count,), window=(3, 2), indexed=(1, 0), collapsed=(), offset_axes=(0, 2)
    ),
    "segments": lambda n, count: Pattern(
        operand=(n,), starts=(count,), window=(min(n, 4),), indexed=(0,), collapsed=(), offset_axes=(1,)
    ),
    "one_window": lambda n, count: Pattern(
        operand=(n, 7), starts=(), window=(3, 2), indexed=(0, 1), collapsed=(), offset_axes=(0, 1)
    ),
    "batched": lambda n, count: Pattern(
        operand=(4, n),
        starts=(4, count),
        window=(1, 1),
        indexed=(1,),
        collapsed=(1,),
        offset_axes=(),
        operand_batch=(0,),
        index_batch=(0,),
    ),
    "crossed_batches": lambda n, count: Pattern(
        operand=(2, n, 3, 4),
        starts=(3, count, 2),
        window=(1, 2, 1, 4),
        indexed=(1,),
        collapsed=(),
        offset_axes=(1, 4),
        operand_batch=(0, 2),
        index_batch=(2, 0),
    ),
    "high_rank": lambda n, count: Pattern(
        operand=(2, 3, n, 1, 4, 2, 3),
        starts=(2, count),
        window=(2, 1, 2, 1, 3, 2, 1),
        indexed=(4, 2, 6, 1),
        collapsed=(1, 6),
        offset_axes=(0, 2, 3, 5, 6),
    ),
}

IndexDraw = Callable[[Generator, Pattern, str], np.ndarray]


def _between(rng: Generator, pattern: Pattern, dtype: str, low: Any, high: Any) -> np.ndarray:
    info = np.iinfo(dtype)
    low, high = np.maximum(low, max(info.min, -(2**31))), np.minimum(high, min(info.max, 2**31))
    return rng.integers(low, high, (*pattern.starts, len(pattern.indexed)), endpoint=True).astype(dtype)


def inside(rng: Generator, pattern: Pattern, dtype: str) -> np.ndarray:
    """Anywhere in range, the first and the last start among them."""
    indices = _between(rng, pattern, dtype, 0, pattern.last_starts)
    if indices.size > 2 * len(pattern.indexed):
        listed = indices.reshape(-1, len(pattern.indexed))
        listed[0], listed[-1] = np.minimum(pattern.last_starts, min(np.iinfo(dtype).max, 2**31)), 0
    return indices


def crowded(rng: Generator, pattern: Pattern, dtype: str) -> np.ndarray:
    """Nearly all duplicates."""
    return _between(rng, pattern, dtype, 0, np.minimum(pattern.last_starts, 1))


def outside(rng: Generator, pattern: Pattern, dtype: str) -> np.ndarray:
    """Half in range, and half within two of either end, so that some windows stick out only in part."""
    last = pattern.last_starts
    low = _between(rng, pattern, dtype, -2, 0)
    high = _between(rng, pattern, dtype, np.minimum(last, min(np.iinfo(dtype).max, 2**31)), last + 2)
    return np.choose(rng.choice([0, 1, 2, 2], low.shape), [low, high, inside(rng, pattern, dtype)])


def far_outside(rng: Generator, pattern: Pattern, dtype: str) -> np.ndarray:
    """The ends of the index type, and indices that would be in range if their upper half were dropped."""
    near = inside(rng, pattern, dtype)
    wrapping = near | np.asarray(1 << 4 * near.itemsize, dtype)
    return np.choose(
        rng.integers(0, 3, near.shape), [near, wrapping, inputs.integer_extremes(rng, near.shape, dtype)]
    )


def unique(rng: Generator, pattern: Pattern, dtype: str) -> np.ndarray:
    """For a pattern with one indexed axis, along which the windows are one element long."""
    (last,) = pattern.last_starts
    return rng.permutation(last + 1)[: math.prod(pattern.starts)].reshape(*pattern.starts, 1).astype(dtype)


def _sorted(draw: IndexDraw, rng: Generator, pattern: Pattern, dtype: str) -> np.ndarray:
    indices = draw(rng, pattern, dtype)
    return np.sort(indices, axis=None).reshape(indices.shape)


def index_draws(mode: str, promise: str) -> dict[str, IndexDraw]:
    """The kinds of index that keep a `promise` of sorted or unique indices, and that `mode` defines."""
    kinds = [inside, crowded] if mode == "promise_in_bounds" else [inside, crowded, outside, far_outside]
    draws: dict[str, IndexDraw] = {
        draw.__name__: draw for draw in ([unique] if "unique" in promise else kinds)
    }
    return {name: partial(_sorted, draw) for name, draw in draws.items()} if "sorted" in promise else draws


def indexed_inputs(
    build: Callable[[inputs.Family, IndexDraw, Generator], tuple[Any, ...]],
    values: Iterable[inputs.Family],
    draws: dict[str, IndexDraw],
    dtype: str,
) -> dict[str, Callable[[Generator], tuple[Any, ...]]]:
    """Every kind of index with the first family of values, and the other families with the first kind."""
    first, *others = (family for family in values if family.fits(dtype))
    by_index = {name: partial(build, first, draw) for name, draw in draws.items()}
    return by_index | {family.name: partial(build, family, next(iter(draws.values()))) for family in others}
