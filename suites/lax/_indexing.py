"""Gather and scatter on the host, the dimension numbers that the cases use, and their indices."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import inputs
from jax_conformance.suites.lax._folds import UFUNCS
from jax_conformance.suites.lax._grids import Shape

INDEX_TYPES = ("int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64")


@dataclass(frozen=True)
class Pattern:
    """The windows of an operand that are read or written. A scatter's updates are like a gather's result."""

    operand: Shape
    # The shape of the indices, without the last axis, which holds one start for each of `indexed`.
    starts: Shape
    window: Shape
    indexed: Shape
    # The operand's axes that the result drops, and the result's axes that the others become.
    collapsed: Shape
    offset_axes: Shape
    # Axes of the operand and of the indices that run in step.
    operand_batch: Shape = ()
    index_batch: Shape = ()

    @property
    def last_starts(self) -> np.ndarray:
        return np.array([self.operand[axis] - self.window[axis] for axis in self.indexed])

    @property
    def _kept(self) -> list[int]:
        return [axis for axis in range(len(self.operand)) if axis not in self.collapsed + self.operand_batch]

    @property
    def result(self) -> Shape:
        sizes, starts = (self.window[axis] for axis in self._kept), iter(self.starts)
        rank = len(self.starts) + len(self.offset_axes)
        return tuple(next(sizes if axis in self.offset_axes else starts) for axis in range(rank))

    def addresses(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each element of the result: its flat place in the operand once its window is clamped, and
        whether the window was inside to begin with."""
        # Rounding a huge index to a float leaves it huge, whereas a cast to int64 could wrap it.
        wanted = indices.astype(np.float64)
        clamped = np.clip(wanted, 0, self.last_starts).astype(np.int64)
        place = np.indices(self.result, sparse=True)
        start = tuple(place[axis] for axis in range(len(place)) if axis not in self.offset_axes)
        steps = [math.prod(self.operand[axis + 1 :]) for axis in range(len(self.operand))]
        flat = np.zeros(self.result, np.int64) + (clamped @ [steps[axis] for axis in self.indexed])[start]
        for axis, offset_axis in zip(self._kept, self.offset_axes, strict=True):
            flat += steps[axis] * place[offset_axis]
        for axis, index_axis in zip(self.operand_batch, self.index_batch, strict=True):
            flat += steps[axis] * start[index_axis]
        return flat, np.broadcast_to((wanted == clamped).all(axis=-1)[start], self.result)

    def gather(self, x: np.ndarray, indices: np.ndarray, fill: Any = None) -> np.ndarray:
        """Without a `fill`, windows are clamped."""
        flat, inside = self.addresses(indices)
        return (
            x.ravel()[flat] if fill is None else np.where(inside, x.ravel()[flat], np.asarray(fill, x.dtype))
        )

    def writes(self, mode: str, indices: np.ndarray, updates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The flat places that a scatter writes, and the update for each."""
        flat, inside = self.addresses(indices)
        return (flat.ravel(), updates.ravel()) if mode == "clip" else (flat[inside], updates[inside])

    def scatter(
        self, mode: str, op: str, x: np.ndarray, indices: np.ndarray, updates: np.ndarray
    ) -> np.ndarray:
        result = x.flatten()
        UFUNCS[op].at(result, *self.writes(mode, indices, updates))
        return result.reshape(x.shape)


# Each is a function of the indexed axis's length, and of the number of windows.
PATTERNS: dict[str, Callable[[int, int], Pattern]] = {
    "elements": lambda n, count: Pattern((n,), (count,), (1,), (0,), (0,), ()),
    "rows": lambda n, count: Pattern((n, 4), (count,), (1, 4), (0,), (0,), (1,)),
    "wide_rows": lambda n, count: Pattern((n, 257), (count,), (1, 257), (0,), (0,), (1,)),
    "columns": lambda n, count: Pattern((4, n), (count,), (4, 1), (1,), (1,), (0,)),
    "partial_rows": lambda n, count: Pattern((n, 5), (count,), (1, 3), (0,), (0,), (1,)),
    "pairs": lambda n, count: Pattern((n, 5), (count, 3), (1, 1), (0, 1), (0, 1), ()),
    "points": lambda n, count: Pattern((n, 5, 3), (count, 2), (1, 1, 1), (2, 0, 1), (0, 1, 2), ()),
    "windows": lambda n, count: Pattern((n, 7), (count,), (3, 2), (1, 0), (), (0, 2)),
    "segments": lambda n, count: Pattern((n,), (count,), (min(n, 4),), (0,), (), (1,)),
    "one_window": lambda n, count: Pattern((n, 7), (), (3, 2), (0, 1), (), (0, 1)),
    "batched": lambda n, count: Pattern((4, n), (4, count), (1, 1), (1,), (1,), (), (0,), (0,)),
    "crossed_batches": lambda n, count: Pattern(
        (2, n, 3, 4), (3, count, 2), (1, 2, 1, 4), (1,), (), (1, 4), (0, 2), (2, 0)
    ),
    "high_rank": lambda n, count: Pattern(
        (2, 3, n, 1, 4, 2, 3), (2, count), (2, 1, 2, 1, 3, 2, 1), (4, 2, 6, 1), (1, 6), (0, 2, 3, 5, 6)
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
