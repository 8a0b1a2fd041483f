"""What the rules of structured primitives share: helpers for elements of any dtype."""

from typing import Any

import ml_dtypes
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.rule import Unjudged


def extremes(dtype: Any) -> tuple[Any, Any]:
    """The lowest and the highest value of a real dtype."""
    if dtypes.kind(dtype) in "iu":
        info = ml_dtypes.iinfo(dtype)
        return info.min, info.max
    return (False, True) if dtypes.kind(dtype) == "b" else (-np.inf, np.inf)


def native(x: np.ndarray) -> np.ndarray:
    """Integers of under 8 bits as int8, since NumPy has few loops for them."""
    return x.astype(np.int8) if x.dtype.kind == "V" and dtypes.kind(x.dtype) in "iu" else x


def double(x: np.ndarray) -> np.ndarray:
    """BLAS and LAPACK have no long double."""
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64, copy=False)


def same(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """All NaNs are one value, and so are the zeros."""
    return np.asarray((a == b) | ((a != a) & (b != b)))


def left_open(result: Any, where: Any) -> np.ndarray:
    """`result`, masked where JAX does not define it."""
    result = np.asarray(result)
    if not np.any(where):
        return result
    if keys.impl_of(result.dtype):
        raise Unjudged("JAX leaves open which keys it gives")
    return np.ma.masked_array(result, np.broadcast_to(where, result.shape).copy())
