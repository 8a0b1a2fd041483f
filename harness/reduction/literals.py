"""Arrays and params as Python source."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.reduction.noise import Noise

# A larger array that repeats itself is written as one period, and one that is noise as its rule.
MOST_LISTED = 48
MOST_SPELT_OUT = 600


class Unprintable(Exception):
    """No plain `lax` says this."""


def _number(x: Any) -> str:
    if dtypes.kind(x.dtype) == "c":
        return f"complex({_number(x.real)}, {_number(x.imag)})"
    if dtypes.is_inexact(x.dtype) and not np.isfinite(x):
        return "np.nan" if np.isnan(x) else "np.inf" if x > 0 else "-np.inf"
    return str(x) if str(x) == "-0.0" else str(x).removesuffix(".0")


def _nested(array: np.ndarray) -> str:
    return f"[{', '.join(map(_nested, array))}]" if array.ndim else _number(array[()])


@dataclass(frozen=True)
class Repetition:
    period: np.ndarray

    def array(self, shape: Shape, dtype: str) -> np.ndarray:
        return np.resize(dtypes.cast(self.period, dtype), shape)

    def source(self, shape: Shape, dtype: str) -> str:
        return f"np.resize({array_source(dtypes.cast(self.period, dtype))}, {shape})"

    @classmethod
    def of(cls, array: np.ndarray) -> "Repetition | None":
        words = array.flatten().view(np.uint8).reshape(array.size, -1)
        start = words[: 4 * MOST_LISTED]
        periods = (n for n in range(1, MOST_LISTED) if np.array_equal(start[n:], start[:-n]))
        return next((cls(array.flat[:n]) for n in periods if np.array_equal(words[n:], words[:-n])), None)


def pattern_of(array: np.ndarray) -> Repetition | Noise | None:
    return (Noise.of(array) or Repetition.of(array)) if array.size else None


def array_source(array: np.ndarray) -> str:
    name = array.dtype.name
    if array.dtype.names:
        raise Unprintable("a constant PRNG key")
    if not array.ndim and hasattr(np, name):
        return f"np.{name}({_nested(array)})"
    if not array.size:
        return f'np.zeros({array.shape}, "{name}")'
    if array.size > MOST_LISTED and (pattern := pattern_of(array)):
        return pattern.source(array.shape, name)
    return f'np.array({_nested(array)}, "{name}")'


def is_short(array: np.ndarray) -> bool:
    """Whether a script can have it."""
    return array.size <= MOST_SPELT_OUT or bool(pattern_of(array))


def param_source(value: Any) -> str:
    if value is None or isinstance(value, bool | str):
        return repr(value).replace("'", '"') if str(value).isidentifier() else repr(value)
    if isinstance(value, enum.Enum) and hasattr(lax, type(value).__name__):
        return f"lax.{type(value).__name__}.{value.name}"
    if isinstance(value, core.Primitive):
        return f"lax.{value.name}_p"
    if isinstance(value, np.dtype):
        return f'"{value.name}"'
    if isinstance(value, tuple | list):
        items = ", ".join(map(param_source, value))
        if hasattr(lax, type(value).__name__) and hasattr(value, "_fields"):
            return f"lax.{type(value).__name__}({items})"
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, int | float | complex | np.generic):
        return _number(np.asarray(value)[()])
    raise Unprintable(f"a param of type {type(value).__name__}")


def typed(numbers: Sequence[Any], dtype: str) -> np.ndarray:
    """Integers wrap."""
    if dtypes.kind(dtype) in "iu":
        return np.array([int(each) % 2**64 for each in numbers], np.uint64).astype(dtype)
    return dtypes.cast(numbers, dtype)
