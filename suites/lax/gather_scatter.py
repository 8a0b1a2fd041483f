"""gather and the scatters: dimension numbers, modes, promises, duplicates and index types."""

import math
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, dtypes, harnesses, inputs, oracle_for
from jax_conformance.harness.semantics.rule import Combiner
from jax_conformance.harness.semantics.rules.elements import extremes
from jax_conformance.harness.semantics.rules.indexing import Pattern
from jax_conformance.suites.lax._families import arbitrary, moved
from jax_conformance.suites.lax._folds import fold_families
from jax_conformance.suites.lax._grids import (
    BATCHED_GRADS,
    GRADS,
    PLAIN_GRADS,
    crossed,
    crossed_gradients,
    every_variant,
    full,
    smoke,
    standard,
)
from jax_conformance.suites.lax._indexing import (
    INDEX_TYPES,
    PATTERNS,
    IndexDraw,
    index_draws,
    indexed_inputs,
)
from jax_conformance.suites.lax._judging import judged_by, reference_of

MODES = ("clip", "fill", "promise_in_bounds")
PROMISES = ("sorted", "unique", "sorted_unique")
# (length of the indexed axis, number of windows)
BASE, EVEN = (11, 7), (12, 8)
SIZES = ((1, 1), (11, 0), (129, 1025), (5003, 33), (7, 5003), (66001, 5003))
OPERATORS = {
    "scatter_add": "sum",
    "scatter_sub": "sum",
    "scatter_mul": "prod",
    "scatter_max": "max",
    "scatter_min": "min",
}


def _many_windows(*primitive: str) -> list[Any]:
    return crossed(
        [{"pattern": pattern, "size": (300, 1031)} for pattern in ("elements", "rows", "windows")],
        primitive=primitive,
        dtype=["int8", "int64", "bfloat16", "float64"],
        mode=["clip", "fill"],
    )


def _gradients_of_patterns(primitive: str, alone: list[int]) -> list[Any]:
    each = partial(full, primitive=[primitive], size=[EVEN], mode=["clip", "fill"])
    return [
        each(pattern=["windows", "crossed_batches"], variant=BATCHED_GRADS, vmap_only=alone),
        each(pattern=["windows", "segments", "pairs"], variant=["sharded_grad"], layout=["y", "x"]),
        each(pattern=["batched", "columns"], variant=["sharded_grad"], layout=["y", "_y", "xy"]),
    ]


def _options(numbers: Any, at: Pattern, mode: str, promise: str) -> dict[str, Any]:
    """For the function in `jax.lax` and for the rule alike."""
    return {
        "dimension_numbers": numbers(
            at.offset_axes, at.collapsed, at.indexed, at.operand_batch, at.index_batch
        ),
        "mode": lax.GatherScatterMode.from_any(mode),
        "indices_are_sorted": "sorted" in promise,
        "unique_indices": "unique" in promise,
    }


gather_options = partial(_options, lax.GatherDimensionNumbers)
scatter_options = partial(_options, lax.ScatterDimensionNumbers)


def default_fill(dtype: str) -> Any:
    if dtypes.is_inexact(dtype):
        return np.nan
    lowest, highest = extremes(dtype)
    return lowest if dtypes.kind(dtype) == "i" else highest


@harnesses(
    "gather",
    smoke(pattern=["windows", "crossed_batches"], mode=["clip", "fill"]),
    smoke(size=[(5003, 1025)], mode=MODES),
    smoke(dtype=["int32", "bfloat16"], pattern=["elements"], size=[(300, 33)], index=["int8", "uint32"]),
    standard(dtype=dtypes.ALL),
    standard(pattern=list(PATTERNS), mode=MODES),
    standard(pattern=["elements", "rows"], size=SIZES, mode=["clip", "fill"]),
    standard(dtype=["float32", "int32"], fill=[7]),
    *_many_windows("gather"),
    standard(mode=["fill", "promise_in_bounds"], promise=PROMISES, size=[(1025, 129)]),
    # An operand longer than the index type can count.
    standard(pattern=["windows"], index=INDEX_TYPES, size=[(11, 33), (300, 33)], mode=["clip", "fill"]),
    standard(pattern=["elements"], index=["int16", "uint16"], size=[(66001, 33)], mode=MODES),
    *every_variant(size=[EVEN], mode=["clip", "fill"]),
    standard(pattern=["windows", "crossed_batches"], variant=["vmap"], vmap_only=[None, 0, 1]),
    standard(pattern=["windows", "crossed_batches", "points"], variant=PLAIN_GRADS),
    standard(pattern=["batched", "columns"], size=[EVEN], variant=["sharded"], layout=["y", "_y"]),
    *crossed_gradients(["y", "xy"], alone=[1, 0], size=[EVEN]),
    *crossed_gradients([], alone=[1, 0], size=[EVEN], mode=["clip"]),
    standard(pattern=["columns"], size=[EVEN], mode=["clip"], variant=["sharded_grad"], layout=["_y"]),
    standard(pattern=["crossed_batches"], mode=["clip"], variant=["vmap_grad"]),
    *_gradients_of_patterns("gather", [0, 1]),
    full(pattern=list(PATTERNS), dtype=["int8", "complex128"], size=[(129, 67)]),
)
def gather(
    dtype: str,
    variant: str,
    pattern: str = "rows",
    size: tuple[int, int] = BASE,
    mode: str = "fill",
    index: str = "int32",
    promise: str = "",
    fill: int | None = None,
) -> Harness:
    at = PATTERNS[pattern](*size)
    options: dict[str, Any] = gather_options(at, mode, promise) | {"slice_sizes": at.window}
    # Differences cannot be taken of NaN.
    fill = 0 if variant in GRADS else fill

    def operands(family: inputs.Family, draw: IndexDraw, rng: Generator) -> tuple[np.ndarray, ...]:
        return family(rng, at.operand, dtype), draw(rng, at, index)

    return judged_by(
        oracle_for(
            "gather", dtype, index, fill_value=default_fill(dtype) if fill is None else fill, **options
        ),
        partial(lax.gather, fill_value=fill, **options),
        indexed_inputs(operands, moved(variant), index_draws(mode, promise), dtype),
        # The gradient adds up duplicates, in any order.
        deterministic=variant not in GRADS,
    )


def _scatter_operands(
    at: Pattern, dtype: str, index: str, family: inputs.Family, draw: IndexDraw, rng: Generator
) -> tuple[np.ndarray, ...]:
    """The operand and the updates come from one draw, so that a family's values stay distinct across both."""
    count = math.prod(at.operand)
    values = family(rng, (count + math.prod(at.result),), dtype)
    return values[:count].reshape(at.operand), draw(rng, at, index), values[count:].reshape(at.result)


@harnesses(
    "scatter",
    smoke(pattern=["windows"], mode=["clip", "fill"]),
    smoke(size=[(5003, 1025)], promise=["", "sorted_unique"]),
    smoke(dtype=["int32"], pattern=["crossed_batches"], size=[(300, 33)], index=["int8"]),
    standard(dtype=dtypes.ALL),
    standard(pattern=list(PATTERNS), mode=["clip", "fill"]),
    standard(pattern=["elements", "rows"], size=SIZES),
    standard(mode=["fill", "promise_in_bounds"], promise=["", *PROMISES], size=[(1025, 129)]),
    standard(pattern=["windows"], index=INDEX_TYPES, size=[(300, 33)], mode=["clip", "fill"]),
    *_many_windows("scatter"),
    *every_variant(size=[EVEN], grad=False),
    standard(promise=["unique"], variant=PLAIN_GRADS),
    *crossed_gradients(["y"], alone=[1, 0, 2], size=[EVEN], promise=["unique"]),
    standard(pattern=["windows"], variant=["vmap"], vmap_only=[0, 1, 2]),
    full(pattern=list(PATTERNS), dtype=["int8", "complex128"], size=[(129, 67)]),
)
def scatter(
    dtype: str,
    variant: str,
    pattern: str = "rows",
    size: tuple[int, int] = BASE,
    mode: str = "fill",
    index: str = "int32",
    promise: str = "",
) -> Harness:
    at = PATTERNS[pattern](*size)
    options = scatter_options(at, mode, promise)
    return judged_by(
        oracle_for("scatter", dtype, index, dtype, **options),
        partial(lax.scatter, **options),
        indexed_inputs(
            partial(_scatter_operands, at, dtype, index), moved(variant), index_draws(mode, promise), dtype
        ),
        deterministic="unique" in promise,
    )


@harnesses(
    list(OPERATORS),
    smoke(size=[(129, 1025)]),
    smoke(dtype=["int32"], pattern=["windows"], mode=["clip"]),
    smoke(primitive=["scatter_add"], dtype=["bfloat16"], promise=["sorted", "unique"]),
    standard(primitive=["scatter_add", "scatter_mul"], dtype=dtypes.NUMERIC),
    standard(primitive=["scatter_max", "scatter_min"], dtype=dtypes.REAL),
    standard(primitive=["scatter_sub"], dtype=["uint8", "int32", "bfloat16", "float32", "complex64"]),
    standard(primitive=["scatter_add"], pattern=list(PATTERNS), mode=["clip", "fill"]),
    standard(pattern=["windows", "crossed_batches"], mode=MODES),
    standard(primitive=["scatter_add", "scatter_max"], pattern=["elements"], size=SIZES),
    standard(
        primitive=["scatter_add"], dtype=["int8", *dtypes.HALF, "float64", "complex64"], size=[(129, 1025)]
    ),
    standard(promise=PROMISES, size=[(1025, 129)]),
    standard(promise=["sorted"], size=[(33, 1031)]),
    *_many_windows("scatter_add"),
    *_many_windows("scatter_max", "scatter_min", "scatter_mul"),
    standard(primitive=["scatter_add"], pattern=["elements"], index=INDEX_TYPES, size=[(300, 33)]),
    *every_variant(primitive=["scatter_add", "scatter_max"], size=[EVEN]),
    standard(
        primitive=["scatter_sub", "scatter_mul", "scatter_min"],
        size=[EVEN],
        variant=["eager", "vmap", "sharded"],
    ),
    standard(primitive=["scatter_sub", "scatter_mul", "scatter_min"], promise=["unique"], variant=["grad"]),
    standard(primitive=["scatter_add"], pattern=["crossed_batches"], variant=["vmap"], vmap_only=[0, 1, 2]),
    standard(primitive=["scatter_add"], pattern=["windows"], mode=["clip", "fill"], variant=PLAIN_GRADS),
    *crossed_gradients(["y", "_y", "xy"], alone=[1, 0, 2], primitive=["scatter_add"], size=[EVEN]),
    standard(primitive=["scatter_add"], size=[EVEN], mode=["clip"], variant=["sharded_grad"], layout=["x"]),
    standard(primitive=["scatter_add"], pattern=["crossed_batches"], variant=["vmap_grad"], vmap_only=[2]),
    *_gradients_of_patterns("scatter_add", [0, 1, 2]),
    *crossed_gradients([], primitive=["scatter_max"], size=[EVEN]),
    full(primitive=["scatter_sub", "scatter_min"], size=[EVEN], variant=[*BATCHED_GRADS, "sharded_grad"]),
    full(
        primitive=["scatter_mul"], size=[EVEN], promise=["unique"], variant=[*BATCHED_GRADS, "sharded_grad"]
    ),
    full(pattern=list(PATTERNS), dtype=["int32", "float32"], size=[(129, 67)]),
)
def combining_scatter(
    primitive: str,
    dtype: str,
    variant: str,
    pattern: str = "rows",
    size: tuple[int, int] = BASE,
    mode: str = "fill",
    index: str = "int32",
    promise: str = "",
) -> Harness:
    at, op = PATTERNS[pattern](*size), OPERATORS[primitive]
    options, terms = scatter_options(at, mode, promise), math.prod(at.starts) + 1
    return judged_by(
        oracle_for(primitive.replace("_", "-"), dtype, index, dtype, **options),
        partial(getattr(lax, primitive), **options),
        indexed_inputs(
            partial(_scatter_operands, at, dtype, index),
            fold_families(op, dtype, terms, variant),
            index_draws(mode, promise),
            dtype,
        ),
        # Duplicates may be combined in any order.
        deterministic=not dtypes.is_inexact(dtype),
    )


@harnesses(
    "scatter_apply",
    smoke(dtype=["int32"]),
    standard(dtype=["int32"], pattern=["windows", "batched"], mode=["clip", "fill"]),
    standard(dtype=["int32"], size=[(129, 1025)], variant=["jit", "eager", "vmap"]),
)
def scatter_apply(
    dtype: str, pattern: str = "rows", size: tuple[int, int] = BASE, mode: str = "fill"
) -> Harness:
    """Triples an element once for each time that it is named."""
    at = PATTERNS[pattern](*size)

    def operands(family: inputs.Family, draw: IndexDraw, rng: Generator) -> tuple[np.ndarray, ...]:
        return family(rng, at.operand, dtype), draw(rng, at, "int32")

    options, tripling = scatter_options(at, mode, ""), Combiner(lambda x, _: [3 * x], ("mul",))
    reference = reference_of(oracle_for("scatter", dtype, "int32", dtype, update_jaxpr=tripling, **options))
    return Harness(
        fn=partial(lax.scatter_apply, func=lambda x: 3 * x, update_shape=at.result, **options),
        inputs=indexed_inputs(operands, [arbitrary], index_draws(mode, ""), dtype),
        reference=lambda x, indices: reference(x, indices, np.zeros(at.result, dtype)),
    )


@harnesses(
    ["gather", "scatter", "scatter_add"],
    smoke(primitive=["scatter"], index=["int8"], length=[300]),
    standard(index=["int8", "uint8", "int32"], length=[100, 300]),
    standard(index=["int16"], length=[66001]),
    aspect="numpy",
)
def numpy_indexing(primitive: str, dtype: str, index: str, length: int) -> Harness:
    """`x.at[indices]`, where a negative index counts from the end, even of more than its type can count."""
    info = np.iinfo(index)
    low, high = max(info.min, -length), min(info.max, length - 1)
    method = {"gather": "get", "scatter": "set", "scatter_add": "add"}[primitive]

    def operands(rng: Generator) -> tuple[np.ndarray, ...]:
        # No two of these name the same element.
        indices = np.array([high - 1, 0, 17, *([-1, low + 3] if low else [])], index)
        x = rng.permutation(length).astype(dtype)
        return (x, indices) if method == "get" else (x, indices, -1 - np.arange(indices.size).astype(dtype))

    def reference(x: np.ndarray, indices: np.ndarray, *updates: np.ndarray) -> np.ndarray:
        if not updates:
            return x[indices]
        result = x.copy()
        result[indices] = updates[0] + (x[indices] if method == "add" else 0)
        return result

    return Harness(
        fn=lambda x, indices, *updates: getattr(x.at[indices], method)(*updates),
        inputs={"both_ends": operands},
        reference=reference,
    )
