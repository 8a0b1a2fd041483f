"""Grids and sizes that the structured primitives share. A grid here is float32 unless it names a dtype."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from jax_conformance import grid, inputs

Shape = inputs.Shape

smoke = partial(grid, dtype=["float32"], tier="smoke")
standard = partial(grid, dtype=["float32"])
full = partial(grid, dtype=["float32"], tier="full")

# Lengths on and past the sizes of vectors, tiles and blocks.
SHORT_LADDER = (1, 2, 7, 32, 129, 1025, 4096, 5003)
# With a length past any 16-bit count.
LADDER = (*SHORT_LADDER, 66001)
FINE_LADDER = tuple(2**power + step for power in (3, 4, 6, 8, 9, 11, 13, 15) for step in (-1, 0, 1))
# The threshold of a transform that is not itself what a case is about.
FFT_EPS = 64
HIGH_RANK = (3, 1, 2, 2, 8, 8, 8)
# For the variants: both axes divide by the mesh, and the layouts split each alone and both together.
MATRIX = (8, 12)
MATRIX_LAYOUTS = ("y", "_y", "xy")
# A kernel is written apart for each width and kind of number, so each of these meets the large sizes too.
KERNEL_DTYPES = ("int8", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "float64")
PLAIN_GRADS = ("grad", "eager_grad")
BATCHED_GRADS = ("vmap_grad", "grad_vmap")
GRADS = (*PLAIN_GRADS, *BATCHED_GRADS, "sharded_grad")
# Either mesh axis along either array axis, which leaves the array replicated over the other; and both.
EVERY_LAYOUT = ("y", "_y", "x", "_x", "xy", "yx")


def rows(lengths: Sequence[int]) -> list[Shape]:
    return [(3, length) for length in lengths]


def columns(lengths: Sequence[int]) -> list[Shape]:
    return [(length, 3) for length in lengths]


def every_variant(layouts: Sequence[str] = MATRIX_LAYOUTS, *, grad: bool = True, **axes: Any) -> list[Any]:
    """An eager gradient compiles each of its operations apart, so it waits for the full tier."""
    return [
        standard(variant=["eager", "vmap", "export"], **axes),
        standard(variant=["sharded"], layout=layouts, **axes),
        *([standard(variant=["grad"], **axes), full(variant=["eager_grad"], **axes)] if grad else []),
    ]


def crossed_gradients(
    layouts: Sequence[str], alone: Sequence[int] = (), more_layouts: Sequence[str] = EVERY_LAYOUT, **axes: Any
) -> list[Any]:
    """Gradients on a mesh and with `vmap`. Each argument in `alone` is also the only one that is batched.

    Without `layouts` the mesh waits for the full tier.
    """
    batched: dict[str, Any] = (
        {"variant": ["grad_vmap"], "vmap_only": alone[:1]} if alone else {"variant": ["vmap_grad"]}
    )
    return [
        *([standard(variant=["sharded_grad"], layout=layouts, **axes)] if layouts else []),
        standard(**batched, **axes),
        *([full(variant=BATCHED_GRADS, vmap_only=alone, **axes)] if alone else []),
        full(variant=BATCHED_GRADS, **axes),
        full(variant=["sharded_grad"], layout=more_layouts, **axes),
    ]


def crossed(*linked: Sequence[Mapping[str, Any]], **axes: Sequence[Any]) -> list[Any]:
    """Few standard rows in which every two values of any two axes meet, for faults that need both.

    Each of `linked` is an axis whose values set several parameters. An edit to any axis chooses other rows,
    and so other ids: to cover more, add a call.
    """
    factors = [*linked, *([{name: value} for value in values] for name, values in axes.items())]
    choices = itertools.product(*(range(len(factor)) for factor in factors))
    pairs = {choice: set(itertools.combinations(enumerate(choice), 2)) for choice in choices}
    unmet, chosen = set().union(*pairs.values()), []
    while unmet:
        best = max(pairs, key=lambda choice: len(pairs[choice] & unmet))
        unmet -= pairs.pop(best)
        parts = (factor[index] for factor, index in zip(factors, best, strict=True))
        row: dict[str, Any] = {name: [value] for part in parts for name, value in part.items()}
        chosen.append(standard(**row))
    return chosen
