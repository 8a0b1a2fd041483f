"""The record of a kernel, and the helpers that the families share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

F32, BF16 = jnp.float32, jnp.bfloat16
LOG2_E = 1.4426950408889634


@dataclass(frozen=True)
class Kernel:
    build: Callable[[], tuple[Callable[..., Any], tuple[np.ndarray, ...]]]
    reference: Callable[..., Any]
    bug: str = ""


def cases(algorithm, inputs, reference):
    """A maker of named kernels for one algorithm. It rounds the floating inputs to the kernel's dtype."""

    def case(dtype, switch="", bug="", *, upcast=True):
        def build():
            drawn = inputs(np.random.default_rng(0))
            args = tuple(x.astype(dtype) if x.dtype.kind == "f" else x for x in drawn)
            return partial(algorithm, switch), args

        name = f"{algorithm.__name__}-{np.dtype(dtype).name}-{switch or 'right'}"
        return name, Kernel(build, in_float32(reference) if upcast and dtype == BF16 else reference, bug)

    return case


def in_float32(reference):
    """The reference of a user who upcasts. A loss stays in float32, so its family does not use this."""

    def upcast(*args):
        wide = (x.astype(F32) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in args)
        return reference(*wide).astype(args[0].dtype)

    return upcast


def pad(x, multiple, axis, value=0):
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, -x.shape[axis] % multiple)
    return jnp.pad(x, widths, constant_values=value)


def tiles(x, size, axis, value=0):
    """Pad an axis and cut it into tiles, which are stacked in front for `lax.scan`."""
    x, axis = pad(x, size, axis, value), axis % x.ndim
    return jnp.moveaxis(x.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :]), axis, 0)


def untile(stack, length, axis):
    x = jnp.moveaxis(stack, 0, axis)
    x = x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])
    return x[(slice(None),) * axis + (slice(length),)]


def dot(a, b):
    return jnp.matmul(a, b, preferred_element_type=F32)
