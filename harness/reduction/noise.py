"""Large arrays that one line of NumPy makes, so that a script can have them."""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.inputs import Shape

SEEDS = range(8)
# The scale of a Laplace distribution, and the least and the greatest value. With its long tails a row mostly
# has one maximum, and with its many small values a long sum stays exact.
Spread = tuple[float, int, int]
SMALL: Spread = (2, -7, 7)
SPREADS: tuple[Spread, ...] = (
    *(SMALL, (2, 0, 7), (2, 0, 1), (2, 1, 7), (0.6, -7, 7)),
    *((6, -100, 100), (6, 0, 100), (40, -127, 127), (60, 0, 255)),
)
_COMPARED_FIRST = 64
# Streams are kept in few lengths. Past this one, the memory that rounding up wastes matters more.
_LONG_STREAM = 2**18


@lru_cache(maxsize=64)
def _stream(seed: int, spread: Spread, count: int) -> np.ndarray:
    """NumPy promises never to change `RandomState`. A shorter stream is the start of a longer one."""
    scale, low, high = spread
    values = np.random.RandomState(seed).laplace(0, scale, count)
    return values.clip(low, high, out=values).astype(np.int16)


@cache
def spreads_of(dtype: str) -> tuple[Spread, ...]:
    """Those whose every value it holds."""

    def fits(low: int, high: int) -> bool:
        values = np.arange(low, high + 1)
        return bool((dtypes.cast(values, dtype).astype(complex) == values).all())

    return tuple(spread for spread in SPREADS if fits(*spread[1:]))


@dataclass(frozen=True)
class Noise:
    seed: int
    spread: Spread
    # Is added to the diagonal of each matrix, which makes it well conditioned.
    diagonal: int = 0

    def _whole(self, count: int) -> np.ndarray:
        base = 4 if count < _LONG_STREAM else 2
        return _stream(self.seed, self.spread, base ** math.ceil(math.log(max(count, 256), base)))[:count]

    def array(self, shape: Shape, dtype: str) -> np.ndarray:
        whole = self._whole(math.prod(shape)).reshape(shape)
        return dtypes.cast(
            whole + self.diagonal * np.eye(shape[-2], shape[-1]) if self.diagonal else whole, dtype
        )

    def source(self, shape: Shape, dtype: str) -> str:
        scale, low, high = self.spread
        text = (
            f"np.random.RandomState({self.seed}).laplace(0, {scale}, {shape}).astype(int).clip({low}, {high})"
        )
        if self.diagonal:
            text = f"({text} + {self.diagonal} * np.eye{shape[-2:]})"
        return f'{text}.astype("{dtype}")'

    @classmethod
    def of(cls, array: np.ndarray) -> "Noise | None":
        """The rule that gives just these bits, if any does."""
        start = array.flat[:_COMPARED_FIRST].astype(complex).real
        for noise in (cls(seed, spread) for spread in spreads_of(array.dtype.name) for seed in SEEDS):
            added = start - noise._whole(start.size)
            if np.isfinite(added[0]) and np.count_nonzero(added) <= start.size // 2:
                found = replace(noise, diagonal=int(added[0]) if array.ndim > 1 else 0)
                if found.array(array.shape, array.dtype.name).tobytes() == array.tobytes():
                    return found
        return None
