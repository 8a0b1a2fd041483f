"""The device's own formats: float64 as a pair of float32 values, and the operands of a product.

While pairs are in force, `dtypes` gives the pair's precision and range for float64, so inputs, tolerances and
oracles all follow. The host's own arithmetic stays as it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

_SINGLE = np.finfo(np.float32)
_DOUBLES = (np.dtype(np.float64), np.dtype(np.complex128))
_in_pairs: ContextVar[bool] = ContextVar("in_pairs", default=False)
# Those of bfloat16. No device may keep fewer of a float32 operand.
LEAST_PRODUCT_BITS = 8
_product_bits: ContextVar[int] = ContextVar("product_bits", default=LEAST_PRODUCT_BITS)


@dataclass(frozen=True)
class _Pair:
    """Under `numpy.finfo`'s names. The lower half has 24 bits and a sign, so the two hold at least 49."""

    nmant: int = 48
    eps: float = 2.0**-48
    maxexp: int = _SINGLE.maxexp
    max: float = float(_SINGLE.max)
    # Below this the lower half can underflow, and bits are lost one by one, as in a subnormal value.
    minexp: int = _SINGLE.minexp + 48
    smallest_normal: float = 2.0 ** (_SINGLE.minexp + 48)


@contextmanager
def float64_in_pairs(enabled: bool = True) -> Iterator[None]:
    token = _in_pairs.set(enabled)
    try:
        yield
    finally:
        _in_pairs.reset(token)


@contextmanager
def products_keeping(bits: int) -> Iterator[None]:
    token = _product_bits.set(bits)
    try:
        yield
    finally:
        _product_bits.reset(token)


def product_bits() -> int:
    """How many bits of a float32 operand a product keeps at the default precision."""
    return _product_bits.get()


def is_paired(dtype: DTypeLike) -> bool:
    return _in_pairs.get() and np.dtype(dtype) in _DOUBLES


@cache
def finfo(dtype: np.dtype) -> Any:
    return ml_dtypes.finfo(dtype)


def limits(dtype: DTypeLike) -> Any:
    """The precision and range that the device has. `finfo` gives the layout of the bits."""
    return _Pair() if is_paired(dtype) else finfo(np.dtype(dtype))


def held(array: np.ndarray) -> np.ndarray:
    """The nearest values that the device holds, which then survive the way there and back."""
    return as_pairs(array) if is_paired(array.dtype) else array


@np.errstate(all="ignore")
def as_pairs(array: np.ndarray) -> np.ndarray:
    """A subnormal half is flushed, and -0 is lost, since its halves add up to 0."""

    def half(values: np.ndarray) -> np.ndarray:
        single = values.astype(np.float32).astype(np.float64)
        return np.where(np.abs(single) < _SINGLE.smallest_normal, 0.0, single)

    parts = np.ascontiguousarray(array).view(np.float64)
    high = half(parts)
    return np.where(np.isfinite(high), high + half(parts - high), high).view(array.dtype).reshape(array.shape)
