"""The rows that most operations share. They vary one axis at a time around a base case."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax

from jax_conformance import Harness, dtypes, grid
from jax_conformance.suites.linalg._matrices import Shape

LAPACK = ("float32", "float64", "complex64", "complex128")
SINGLE = ("float32", "complex64")
DOUBLE = ("float64", "complex128")
FLOAT32 = ("float32",)
COMPLEX64 = ("complex64",)
# No LAPACK routine takes these; a table says which backends refuse them.
UNUSUAL = (*dtypes.HALF, "int32")
BOTH = (False, True)
# With many small members the mean error is sharp, and batched kernels take over.
MANY = (260,)
TALL, WIDE = (13, 6), (6, 13)
OBLONG = (TALL, WIDE)
# Blocked code is written apart for each dtype and each option, so all of them meet an order past the blocks.
BLOCKED = 131
BLOCKED_TALL = (150, 67)
BLOCKED_OBLONG = (BLOCKED_TALL, (67, 150))
# Blocks of 128, 256 or 512 cut 1,100 into an odd number of parts, which a tree of them must carry along.
THIN = ((1, 5), (5, 1), (0, 3), (3, 0), (300, 7), (7, 300), (1100, 5), (5, 1100), *BLOCKED_OBLONG)


def _sized(axis: str, *sizes: int, dtype: Sequence[str] = FLOAT32, **axes: Any) -> Any:
    axes[axis] = sizes if axis == "n" else [(n, n) for n in sizes]
    return grid(dtype=dtype, **axes)


def basic(axis: str = "n", *, smoke: int = 37, sizes: Sequence[int] = (1, 2, 4)) -> list[Any]:
    """For a function that is built on the primitives. `axis` is `n`, or `shape` where it may be oblong."""
    return [
        _sized(axis, smoke, tier="smoke"),
        _sized(axis, 3, batch=[MANY], dtype=SINGLE),
        _sized(axis, 9, dtype=DOUBLE),
        _sized(axis, *sizes),
        _sized(axis, 2, 33, dtype=LAPACK, tier="full"),
    ]


def thorough(
    axis: str = "n", *, smoke: int = 131, switches: Sequence[int], large: Sequence[int] = (1025,)
) -> list[Any]:
    """For a primitive. `switches` and `large` are orders at which some backend changes algorithm or tile."""
    return [
        _sized(axis, smoke, tier="smoke"),
        _sized(axis, 3, batch=[MANY], dtype=SINGLE, tier="smoke"),
        _sized(axis, 3, batch=[MANY], dtype=DOUBLE),
        _sized(axis, 9, dtype=["float64"], tier="smoke"),
        _sized(axis, 0, 1, 2, 4, *switches),
        _sized(axis, 1, 2, 65, dtype=COMPLEX64),
        _sized(axis, 33, dtype=DOUBLE),
        _sized(axis, BLOCKED, dtype=["float64", "complex64"]),
        _sized(axis, 3, batch=[(16,)], dtype=UNUSUAL),
        _sized(axis, 17, batch=[(2, 3)]),
        _sized(axis, 33, batch=[(2,)]),
        _sized(axis, 5, batch=[(0,)]),
        _sized(axis, 5, variant=["vmap", "eager", "export"]),
        _sized(axis, 5, batch=[(8,)], variant=["sharded"], layout=["y__"]),
        _sized(axis, 1, 2, 4, 32, 64, dtype=LAPACK, tier="full"),
        _sized(axis, 129, dtype=["complex128"], tier="full"),
        _sized(axis, 33, batch=[(1,), (40,)], dtype=COMPLEX64, tier="full"),
        # A GPU's batched LU and QR stop at 128 rows for each member of the batch.
        _sized(axis, 256, 257, batch=[(2,)], tier="full"),
        _sized(axis, *large, tier="full"),
    ]


def batched(fn: Callable[..., Any], batch: Shape) -> Callable[..., Any]:
    """For a function that takes no batch axes of its own."""
    for _ in batch:
        fn = jax.vmap(fn)
    return fn


def at_full_precision(harness: Harness) -> Harness:
    """For a function made of plain matrix products, which may by default use TF32 or bfloat16."""
    return replace(harness, context=lambda backend: jax.default_matmul_precision("highest"))


def without_infinities(harness: Harness) -> Harness:
    """An iteration may never end on an infinity, and each hang costs a whole time-out: few cases try one."""
    return replace(harness, inputs={k: v for k, v in harness.inputs.items() if not k.startswith("with_inf")})
