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
# Each names some element twice. A sum counts both, as the transpose of a read must. Either write may win.
REPEATING: dict[str, Callable[[Any], Any]] = {
    "repeated_places": lambda places: np.s_[places // 2, 2 - places // 2],
    "repeated_rows": lambda places: places // 2,
    "repeated_columns": lambda places: np.s_[:, places // 2],
}
LEAVE_A_MATRIX = ("whole", "repeated_rows", "repeated_columns")


def _on_device(primitive: str, ref: Any, index: Any, value: Any) -> Any:
    if primitive == "ref.swap":
        return jax.ref.swap(ref, index, value)
    if primitive == "ref.get":
        return ref[index] * value
    (jax.ref.set if primitive == "ref.set" else jax.ref.addupdate)(ref, index, value)
    return ref[index]


def _on_host(primitive: str, view: np.ndarray, index: Any, value: np.ndarray) -> np.ndarray:
    before = view[index].copy()
    if primitive == "ref.get":
        return np.asarray(before * value)
    if primitive == "ref.addupdate":
        np.add.at(view, index, value)
    else:
        view[index] = value
    return before if primitive == "ref.swap" else view[index]


@harnesses(
    ["ref.get", "ref.set", "ref.swap", "ref.addupdate"],
    smoke(ref_axis=[1]),
    full(index=list(INDICES), ref_axis=[0, 1, 2], value_axis=[0, 1, None]),
    full(index=["column", "places"], ref_axis=[1], own_places=[True], variant=["jit", "grad"]),
    full(
        primitive=["ref.get", "ref.addupdate"],
        index=list(REPEATING),
        ref_axis=[0, 2],
        own_places=[False, True],
        variant=["grad"],
    ),
)
def batched_ref(
    primitive: str,
    dtype: str,
    ref_axis: int,
    index: str = "whole",
    value_axis: int | None = 0,
    own_places: bool = False,
) -> Harness:
    axes, index_of = (ref_axis, value_axis, 0 if own_places else None), (INDICES | REPEATING)[index]
    rank = (2 if index in LEAVE_A_MATRIX else 1) + (value_axis is not None)

    def fn(x: Any, values: Any, places: Any) -> Any:
        def member(ref: Any, value: Any, places: Any) -> Any:
            return _on_device(primitive, ref, index_of(places), value)

        ref = jax.new_ref(x)
        return jax.vmap(member, axes)(ref, values, places), ref[...]

    def reference(*args: np.ndarray) -> Any:
        args = (args[0].copy(), *args[1:])
        columns = (
            [x] * SIZE if axis is None else np.moveaxis(x, axis, 0)
            for x, axis in zip(args, axes, strict=True)
        )
        members = zip(*columns, strict=True)
        return np.stack([_on_host(primitive, view, index_of(at), y) for view, y, at in members]), args[0]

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
