"""Host references for padding and for everything that slides a window: pooling and convolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jax_conformance.suites.lax._folds import UFUNCS, identity
from jax_conformance.suites.lax._grids import Shape

Pairs = tuple[tuple[int, int], ...]


def pad(x: np.ndarray, fill: Any, config: Sequence[Sequence[int]]) -> np.ndarray:
    """Along each axis, element i lands at low + i · (interior + 1), if that is inside the result."""
    for axis, (low, high, interior) in enumerate(config):
        count = x.shape[axis]
        length = low + count + max(count - 1, 0) * interior + high
        places = low + np.arange(count) * (interior + 1)
        inside = (places >= 0) & (places < length)
        padded = np.full((*x.shape[:axis], length, *x.shape[axis + 1 :]), fill, x.dtype)
        np.moveaxis(padded, axis, 0)[places[inside]] = np.moveaxis(x, axis, 0)[inside]
        x = padded
    return x


@dataclass(frozen=True)
class Window:
    """A window's course over the trailing axes of an array."""

    shape: Shape
    strides: Shape
    padding: str | Pairs
    base_dilation: Shape
    dilation: Shape

    @classmethod
    def of(cls, shape: Shape, strides: Any, padding: Any, base_dilation: Any, dilation: Any) -> "Window":
        """An option that is None is 1 along every axis."""
        ones = (1,) * len(shape)
        return cls(shape, strides or ones, padding, base_dilation or ones, dilation or ones)

    @property
    def _spans(self) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(self.shape, self.dilation, strict=True)]

    def pads(self, lengths: Shape) -> Pairs:
        """SAME keeps ceil(length / stride) positions; an odd cell goes last, or first under SAME_LOWER."""
        if not isinstance(self.padding, str):
            return self.padding
        totals = [
            0 if self.padding == "VALID" else max((length - 1) // stride * stride + span - length, 0)
            for length, stride, span in zip(lengths, self.strides, self._spans, strict=True)
        ]
        lows = [(total + (self.padding == "SAME_LOWER")) // 2 for total in totals]
        return tuple((low, total - low) for low, total in zip(lows, totals, strict=True))

    def over(self, x: np.ndarray, fill: Any) -> np.ndarray:
        """What the window sees. The axes are x's leading ones, the window's position, the place in it."""
        rank = len(self.shape)
        config = [
            (*ends, gap - 1) for ends, gap in zip(self.pads(x.shape[-rank:]), self.base_dilation, strict=True)
        ]
        x = pad(x, fill, [(0, 0, 0)] * (x.ndim - rank) + config)
        steps = zip(x.shape[-rank:], self._spans, self.strides, strict=True)
        starts = [np.arange(0, length - span + 1, stride) for length, span, stride in steps]
        offsets = [np.arange(size) * step for size, step in zip(self.shape, self.dilation, strict=True)]
        grids = np.ix_(*starts, *offsets)
        index: tuple[Any, ...] = (..., *(grids[axis] + grids[rank + axis] for axis in range(rank)))
        return x[index]

    def listed(self, x: np.ndarray, fill: Any) -> np.ndarray:
        """As `over`, with the places in a window along one axis, in row-major order."""
        seen = self.over(x, fill)
        return seen.reshape(*seen.shape[: x.ndim], int(np.prod(self.shape)))


def reduce_window(window: Window, op: str, x: np.ndarray) -> np.ndarray:
    return np.asarray(UFUNCS[op].reduce(window.listed(x, identity(op, x.dtype)), axis=-1, dtype=x.dtype))


def select_and_scatter_add(window: Window, op: str, source: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Adds each source value at the first extreme element of its window."""
    seen = window.listed(x, identity(op, x.dtype))
    places = window.listed(np.arange(x.size).reshape(x.shape), -1)
    is_extreme = (seen == UFUNCS[op].reduce(seen, axis=-1, keepdims=True)) & (places >= 0)
    chosen = np.take_along_axis(places, is_extreme.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    totals = np.zeros(x.size, source.dtype)
    np.add.at(totals, chosen[chosen >= 0], source[chosen >= 0])
    return totals.reshape(x.shape)


def convolve(
    window: Window, lhs: np.ndarray, rhs: np.ndarray, feature_groups: int = 1, batch_groups: int = 1
) -> np.ndarray:
    """Cross-correlates lhs[batch, feature, ...] with rhs[output, feature, ...]."""
    seen = window.listed(lhs, 0)
    parts = np.split(seen, feature_groups, 1) if feature_groups > 1 else np.split(seen, batch_groups, 0)
    kernels = np.split(rhs.reshape(*rhs.shape[:2], seen.shape[-1]), len(parts))
    outputs = [
        np.tensordot(part, kernel, ([1, -1], [1, 2])) for part, kernel in zip(parts, kernels, strict=True)
    ]
    return np.moveaxis(np.concatenate(outputs, axis=-1), -1, 1)
