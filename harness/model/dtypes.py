"""Dtype groups, by NumPy name, and host arithmetic on them."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jax_conformance.harness.model.formats import finfo as _finfo
from jax_conformance.harness.model.formats import limits as _limits

__all__ = [
    "ALL",
    "BOOL",
    "COMPLEX",
    "FLOAT",
    "HALF",
    "INEXACT",
    "INTEGER",
    "NEEDS_X64",
    "NUMERIC",
    "REAL",
    "SIGNED",
    "UNSIGNED",
    "bits",
    "cast",
    "complex_of",
    "eps",
    "extend",
    "finfo",
    "huge",
    "is_inexact",
    "kind",
    "real_of",
    "spacing",
    "tiny",
    "widen",
]

BOOL = ("bool",)
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGER = SIGNED + UNSIGNED
HALF = ("float16", "bfloat16")
FLOAT = (*HALF, "float32", "float64")
COMPLEX = ("complex64", "complex128")
INEXACT = FLOAT + COMPLEX
REAL = BOOL + INTEGER + FLOAT
NUMERIC = INTEGER + INEXACT
ALL = BOOL + NUMERIC
NEEDS_X64 = ("int64", "uint64", "float64", "complex128")
_WIDE = {"f": np.dtype(np.float64), "c": np.dtype(np.complex128)}


@cache
def _name(dtype: np.dtype) -> str:
    """NumPy works it out anew each time, which is slow."""
    return dtype.name


def kind(dtype: DTypeLike) -> str:
    """One of b, i, u, f and c. NumPy's own `kind` is V for bfloat16 and the other narrow types."""
    resolved = np.dtype(dtype)
    return resolved.kind if resolved.kind != "V" else _name(resolved).removeprefix("b")[0]


def is_inexact(dtype: DTypeLike) -> bool:
    return kind(dtype) in "fc"


def bits(dtype: DTypeLike) -> int:
    """The width of one element in memory."""
    return 8 * np.dtype(dtype).itemsize


def finfo(dtype: DTypeLike) -> Any:
    """As NumPy's, but for bfloat16 and float8 too."""
    return _finfo(np.dtype(dtype))


def eps(dtype: DTypeLike) -> float:
    """The distance from 1 to the next value: LAPACK's `ulp`."""
    return float(_limits(dtype).eps)


def tiny(dtype: DTypeLike) -> float:
    """The smallest normal value."""
    return float(_limits(dtype).smallest_normal)


def huge(dtype: DTypeLike) -> float:
    """The largest finite value."""
    return float(_limits(dtype).max)


def real_of(dtype: DTypeLike) -> str:
    return _name(finfo(dtype).dtype if kind(dtype) == "c" else np.dtype(dtype))


def complex_of(dtype: DTypeLike) -> str:
    return "complex128" if real_of(dtype) == "float64" else "complex64"


def cast(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Rounds to `dtype`, overflowing without a warning."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def widen(values: ArrayLike) -> np.ndarray:
    """Inexact values in at least double precision; integers and booleans as they are."""
    array = np.asarray(values)
    wide = _WIDE.get(kind(array.dtype))
    return array if wide is None or array.itemsize >= wide.itemsize else cast(array, wide)


def extend(values: ArrayLike) -> np.ndarray:
    """The host's long double, for references that must be sharper than float64."""
    array = widen(values)
    return array.astype(np.clongdouble if array.dtype.kind == "c" else np.longdouble)


def spacing(magnitude: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """The size of one unit in the last place of `dtype`, at each magnitude."""
    _, exponent = np.frexp(np.minimum(np.maximum(np.abs(magnitude), tiny(dtype)), huge(dtype)))
    return np.asarray(np.ldexp(eps(dtype), exponent - 1))
