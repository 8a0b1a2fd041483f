"""Finds the primitives and dtypes in a traced program, and those of them that a backend lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.model.uses import ARGUMENT, Feature, Uses

_CALL = "jit"
_HIGH_LEVEL = "call_hi_primitive"


def trace(fn: Callable[..., Any], specs: Sequence[jax.ShapeDtypeStruct]) -> Any:
    return jax.jit(fn).trace(*specs)


def survey(fn: Callable[..., Any], specs: Sequence[jax.ShapeDtypeStruct]) -> Uses:
    """Of a function that does not trace, only the arguments are known. The backend meets that error next."""
    found: dict[str, set[str]] = defaultdict(set, {ARGUMENT: set(_dtype_names(specs))})
    with suppress(Exception):
        traced = trace(fn, specs)
        found[ARGUMENT].update(_dtype_names(traced.jaxpr.out_avals))
        equations = list(_equations(traced.jaxpr, set()))
        if any(eqn.primitive.name == _HIGH_LEVEL for eqn in equations):
            equations = list(_equations(traced.lojax.jaxpr, set()))
        for eqn in equations:
            if eqn.primitive.name != _CALL:
                found[eqn.primitive.name].update(_dtype_names(v.aval for v in (*eqn.invars, *eqn.outvars)))
    return {primitive: sorted(names) for primitive, names in sorted(found.items()) if names}


def _equations(value: Any, seen: set[int]) -> Iterator[Any]:
    """Of every jaxpr in a value. One that is called many times is read once."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _equations(item, seen)
    elif isinstance(value, core.Jaxpr | core.ClosedJaxpr) and id(value) not in seen:
        seen.add(id(value))
        for eqn in value.eqns:
            yield eqn
            yield from _equations(list(eqn.params.values()), seen)


def has_forward_mode(jaxpr: Any) -> bool:
    """JAX traces the forward derivative of a `custom_vjp` to a primitive that it can only transpose."""
    return not any(eqn.primitive.name == "custom_lin" for eqn in _equations(jaxpr, set()))


def _dtype_names(avals: Iterable[Any]) -> Iterator[str]:
    for dtype in {getattr(aval, "dtype", None) for aval in avals}:
        if isinstance(dtype, np.dtype):
            if dtype != jax.dtypes.float0:
                yield dtype.name
        elif dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
            # That is how a backend receives a key.
            yield "uint32"


def is_exportable(primitive: str) -> bool:
    """An exported program cannot call back into Python."""
    return not primitive.endswith(("_callback", "debug_print"))


def unsupported(uses: Uses, backend: Backend) -> list[str]:
    """What the backend says that it lacks. A primitive that it has in float32 is named with the dtype."""
    lacking = set()
    for primitive, names in uses.items():
        for dtype in names:
            if not backend.supports_dtype(dtype):
                lacking.add(dtype)
            elif primitive != ARGUMENT and not backend.supports_primitive(primitive, dtype):
                only_here = backend.supports_primitive(primitive, "float32")
                lacking.add(str(Feature((primitive,), (dtype,) if only_here else ())))
    return sorted(lacking)
