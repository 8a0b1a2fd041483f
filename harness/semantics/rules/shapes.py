"""Primitives that only move elements, of any dtype, or make an array from its shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.semantics.rule import Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.elements import left_open


def broadcast_in_dim(x: np.ndarray, *, shape: Shape, broadcast_dimensions: Shape) -> np.ndarray:
    added = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(broadcast_dimensions)), added), shape)


def reshape(x: np.ndarray, *, new_sizes: Shape, dimensions: Shape | None) -> np.ndarray:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _part(x: np.ndarray, slices: Any) -> np.ndarray:
    """A view. The ellipsis keeps a 0-d array an array."""
    index: tuple[Any, ...] = (*slices, ...)
    return x[index]


def rev(x: np.ndarray, *, dimensions: Shape) -> np.ndarray:
    return _part(x, (slice(None, None, -1 if axis in dimensions else 1) for axis in range(x.ndim)))


def slice_(x: np.ndarray, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> np.ndarray:
    return _part(x, map(slice, start_indices, limit_indices, strides or [1] * x.ndim))


def pad(x: np.ndarray, fill: Any, *, padding_config: Sequence[Sequence[int]]) -> np.ndarray:
    """Along each axis, element i lands at low + i · (interior + 1), if that is inside the result."""
    if not any(map(any, padding_config)):
        return x
    lengths, sources, targets = [], [], []
    for count, (low, high, interior) in zip(x.shape, padding_config, strict=True):
        step = interior + 1
        lengths.append(max(low + count + max(count - 1, 0) * interior + high, 0))
        first = max(-(low // step), 0)
        end = max(min(-((low - lengths[-1]) // step), count), first)
        sources.append(slice(first, end))
        targets.append(slice(low + first * step, low + end * step, step))
    padded = np.full(lengths, fill, x.dtype)
    padded[tuple(targets)] = x[tuple(sources)]
    return padded


def _clamped(x: np.ndarray, starts: Sequence[np.ndarray], sizes: Shape) -> np.ndarray:
    """A view of the window, moved until it is inside."""
    firsts = [min(max(int(i), 0), n - size) for i, size, n in zip(starts, sizes, x.shape, strict=True)]
    return _part(x, (slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)))


def dynamic_update_slice(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    result = x.copy()
    _clamped(result, starts, update.shape)[...] = update
    return result


def unstack(x: np.ndarray, *, axis: int) -> list[np.ndarray]:
    return [np.moveaxis(x, axis, 0)[i, ...] for i in range(x.shape[axis])]


def iota(*, dtype: Any, shape: Shape, dimension: int) -> np.ndarray:
    counts = np.arange(shape[dimension]).astype(dtypes.widen(np.zeros((), dtype)).dtype)
    return broadcast_in_dim(counts, shape=shape, broadcast_dimensions=(dimension,))


def empty(*, dtype: Any, shape: Shape = ()) -> np.ndarray:
    try:
        return left_open(dtypes.widen(np.zeros(shape, dtype)), True)
    except TypeError:
        raise Unjudged(f"JAX leaves open what an empty array of {dtype} holds") from None


RULES: Rules = {
    "broadcast_in_dim": Rule(broadcast_in_dim),
    "reshape": Rule(reshape),
    "transpose": Rule(lambda x, *, permutation: x.transpose(permutation)),
    "squeeze": Rule(lambda x, *, dimensions: x.squeeze(tuple(dimensions))),
    "rev": Rule(rev),
    "slice": Rule(slice_),
    "pad": Rule(pad),
    "concatenate": Rule(lambda *xs, dimension: np.concatenate(xs, dimension)),
    "split": Rule(lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis)),
    "stack": Rule(lambda *xs, axis: np.stack(xs, axis)),
    "unstack": Rule(unstack),
    "tile": Rule(lambda x, *, reps: np.tile(x, reps)),
    "dynamic_slice": Rule(lambda x, *starts, slice_sizes: _clamped(x, starts, slice_sizes)),
    "dynamic_update_slice": Rule(dynamic_update_slice),
    "iota": Rule(iota),
    "empty": Rule(empty),
    "empty2": Rule(empty),
}
