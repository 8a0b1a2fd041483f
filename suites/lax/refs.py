"""Mutable references, read and written under `vmap`. Each member of the batch has its own part of the Ref."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Exact, Harness, Requires, harnesses, inputs
from jax_conformance.suites.lax._grids import full, smoke

# All axes are alike, so that a transposed result has the right shape.
SIZE = 3
# Of a member's matrix, given distinct places. Each but the first leaves a vector.
INDICES: dict[str, Callable[[Any], Any]] = {
    "whole": lambda places: ...,
    "row": lambda places: places[0],
    "column": lambda places: np.s_[:, places[0]],
    "constant": lambda places: np.s_[:, 1],
    "places": lambda places: np.s_[places, places[::-1]],
}


def _on_device(primitive: str, ref: Any, index: Any, value: Any) -> Any:
    if primitive == "ref.swap":
        return jax.ref.swap(ref, index, value)
    if primitive != "ref.get":
        (jax.ref.set if primitive == "ref.set" else jax.ref.addupdate)(ref, index, value)
    return ref[index] * value


def _on_host(primitive: str, view: np.ndarray, index: Any, value: np.ndarray) -> np.ndarray:
    before = view[index].copy()
    view[index] = {"ref.get": before, "ref.addupdate": before + value}.get(primitive, value)
    return before if primitive == "ref.swap" else view[index] * value


@harnesses(
    ["ref.get", "ref.set", "ref.swap", "ref.addupdate"],
    smoke(ref_axis=[1]),
    full(index=list(INDICES), ref_axis=[0, 1, 2], value_axis=[0, 1, None]),
    full(index=["column", "places"], ref_axis=[1], own_places=[True], variant=["jit", "grad"]),
)
def batched_ref(
    primitive: str,
    dtype: str,
    ref_axis: int,
    index: str = "whole",
    value_axis: int | None = 0,
    own_places: bool = False,
) -> Harness:
    axes = (ref_axis, value_axis, 0 if own_places else None)
    rank = (2 if index == "whole" else 1) + (value_axis is not None)

    def fn(x: Any, values: Any, places: Any) -> Any:
        def member(ref: Any, value: Any, places: Any) -> Any:
            return _on_device(primitive, ref, INDICES[index](places), value)

        ref = jax.new_ref(x)
        return jax.vmap(member, axes)(ref, values, places), ref[...]

    def reference(*args: np.ndarray) -> Any:
        args = (args[0].copy(), *args[1:])
        columns = (
            [x] * SIZE if axis is None else np.moveaxis(x, axis, 0)
            for x, axis in zip(args, axes, strict=True)
        )
        members = zip(*columns, strict=True)
        return np.stack([_on_host(primitive, view, INDICES[index](at), y) for view, y, at in members]), args[
            0
        ]

    def operands(rng: Generator) -> tuple[np.ndarray, ...]:
        places = rng.permuted(np.tile(np.arange(SIZE, dtype=np.int32), (SIZE, 1)), axis=1)
        x, values = (inputs.normal(rng, (SIZE,) * n, "int8").astype(dtype) for n in (3, rank))
        return x, values, places if own_places else places[0]

    return Harness(
        fn,
        {"whole_numbers": operands},
        reference,
        Exact(signed_zero=False),
        requires=Requires(api="jax.new_ref"),
    )
