"""sort, top_k and the approximate top k."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Measure, Spec, at_most, dtypes, families, harnesses, inputs, oracle_for
from jax_conformance.harness.semantics.rules.sorting import takes_from
from jax_conformance.suites.lax._families import compared, distinct, signed_zeros, special
from jax_conformance.suites.lax._grids import (
    FINE_LADDER,
    GRADS,
    HIGH_RANK,
    KERNEL_DTYPES,
    MATRIX,
    SHORT_LADDER,
    Shape,
    columns,
    crossed,
    crossed_gradients,
    every_variant,
    full,
    rows,
    smoke,
    standard,
)

LONG_AXES = ({"shape": (3, 1031)}, {"shape": (300, 5), "axis": 0})


def _in_full(primitive: str, *operand_dtypes: str, **params: Any) -> Callable[..., list[np.ndarray]]:
    """The rule's reference without its mask. A backend that flushes gets the engine's second reference."""
    reference: Any = oracle_for(primitive, *operand_dtypes, **params).reference
    return lambda *args: list(map(np.ma.getdata, reference(*args)))


def _positions(shape: Shape, axis: int) -> np.ndarray:
    return np.indices(shape, np.int32)[axis]


@harnesses(
    "sort",
    smoke(shape=[(3, 5003)], payload=[False, True]),
    smoke(shape=[(37, 5)], axis=[0], keys=[2], payload=[True]),
    smoke(dtype=["int32", "bfloat16", "complex64"], shape=[(3, 129)], payload=[True]),
    standard(dtype=dtypes.ALL, shape=[(5, 37)], payload=[False, True]),
    standard(shape=[(3, 0), (0, 3), *rows(SHORT_LADDER), (66001,), (4099, 5)], payload=[False, True]),
    standard(shape=columns([2, 129, 5003]), axis=[0], payload=[True]),
    # A long, lone row is where a radix sort takes over.
    standard(
        dtype=["int8", "int32", "uint32", "bfloat16", "float16", "float64"],
        shape=[(17001,)],
        payload=[False, True],
    ),
    standard(shape=[HIGH_RANK], axis=[0, 1, 4, 6], payload=[True]),
    *crossed(LONG_AXES, dtype=KERNEL_DTYPES, payload=[False, True], keys=[1, 2]),
    standard(
        dtype=["float32", "int32", "complex64"], shape=[(5, 37), (2, 1025)], keys=[2, 3], payload=[True]
    ),
    *every_variant(shape=[MATRIX], payload=[True]),
    *crossed_gradients(["_y"], shape=[MATRIX], payload=[True]),
    standard(shape=[MATRIX], axis=[0], payload=[True], variant=["vmap", "grad", "sharded"]),
    standard(shape=[MATRIX], keys=[2], payload=[True], variant=["vmap"], vmap_only=[0, 2]),
    full(shape=rows(FINE_LADDER), payload=[False, True]),
)
def sort(
    dtype: str, shape: Shape, variant: str, axis: int = -1, keys: int = 1, payload: bool = False
) -> Harness:
    """The payload is each element's position, so it shows the order of ties."""

    def operands(family: inputs.Family, rng: Generator) -> tuple[np.ndarray, ...]:
        drawn = [family(rng, shape, dtype) for _ in range(keys)]
        return (*drawn, _positions(shape, axis)) if payload else tuple(drawn)

    chosen = compared(variant) + ([] if variant in GRADS else [special, signed_zeros])
    return Harness(
        fn=lambda *args: lax.sort(args, dimension=axis, num_keys=keys),
        inputs={f.name: partial(operands, f) for f in chosen if f.fits(dtype)},
        reference=_in_full("sort", *[dtype] * keys, dimension=axis, num_keys=keys, is_stable=True),
    )


@harnesses(
    "sort",
    smoke(shape=[(3, 129)]),
    standard(dtype=["float32", "int32", "bfloat16"], shape=[(5, 7), (3, 1025), (17001,)]),
    aspect="unstable",
)
def unstable_sort(dtype: str, shape: Shape, variant: str) -> Harness:
    oracle: Any = oracle_for("sort", dtype, "int32", dimension=-1, num_keys=1, is_stable=False)
    return Harness(
        fn=lambda x: lax.sort_key_val(
            x, lax.broadcasted_iota(np.int32, shape, len(shape) - 1), is_stable=False
        ),
        inputs=families(shape, dtype, [*compared(variant), special]),
        reference=lambda x: oracle.reference(x, _positions(shape, -1)),
        tolerance=oracle.tolerance,
        check=lambda args, outputs: takes_from(args[0], outputs[0], outputs[1], -1),
        deterministic=False,
    )


@harnesses(
    "top_k",
    smoke(shape=[(3, 5003)], k=[5, 300]),
    smoke(dtype=["int32", "bfloat16"], shape=[(37, 5)], k=[7], axis=[0]),
    standard(dtype=dtypes.REAL, shape=[(5, 37)], k=[7]),
    standard(shape=[(5, 37)], k=[0, 1, 36, 37]),
    standard(shape=[(0, 3), *rows(SHORT_LADDER), (66001,), (4099, 5)], k=[1]),
    # Backends have kernels of their own for a small k in a long row.
    standard(shape=[(3, 1024), (3, 5003), (66001,)], k=[2, 16, 17, 1000]),
    standard(dtype=["int32", "uint32", "bfloat16", "float16", "float64"], shape=[(3, 5003)], k=[8]),
    standard(shape=[HIGH_RANK], k=[2], axis=[0, 4, -1]),
    *crossed(LONG_AXES, dtype=KERNEL_DTYPES, k=[3, 40]),
    standard(shape=[(3, 5003)], k=[33, 129]),
    *every_variant(shape=[MATRIX], k=[4]),
    *crossed_gradients([], shape=[MATRIX], k=[4]),
    standard(shape=[MATRIX], k=[4], axis=[0], variant=["vmap", "grad", "sharded"]),
    standard(shape=[(4, 4096)], k=[8, 1500], variant=["sharded"], layout=["y", "_y"]),
    full(shape=rows(FINE_LADDER), k=[3]),
)
def top_k(dtype: str, shape: Shape, k: int, variant: str, axis: int = -1) -> Harness:
    return Harness(
        fn=partial(lax.top_k, k=k, axis=axis),
        inputs=families(shape, dtype, compared(variant)),
        reference=_in_full("top_k", dtype, k=k, axis=axis),
    )


@harnesses(
    ["approx_max_k", "approx_min_k"],
    smoke(shape=[(64, 1031)]),
    standard(dtype=["float32", *dtypes.HALF], shape=[(64, 37), (64, 1031)]),
    standard(shape=[(1031, 64)], axis=[0]),
    standard(shape=[(64, 260)], variant=["eager", "vmap"]),
    standard(shape=[(64, 260)], variant=["sharded"], layout=["y", "_y"]),
)
def approx_top_k(primitive: str, dtype: str, shape: Shape, axis: int = 1) -> Harness:
    k, target, sign = 10, 0.95, 1 if primitive == "approx_max_k" else -1
    result = tuple(k if i == axis else size for i, size in enumerate(shape))
    params = {"k": k, "reduction_dimension": axis, "recall_target": target, "aggregate_to_topk": True}
    contract: Any = oracle_for("approx_top_k", dtype, is_max_k=sign > 0, **params).check

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        x, values = sign * args[0], sign * outputs[0]
        # The contract knows nothing of the inputs. These are in random order, so their recall can be judged.
        yield from (measure for measure in contract(args, outputs) if measure.check != "missed")
        # The target is an expectation. Over 640 picks, twice its share of misses is six deviations away.
        yield at_most("missed", np.mean(values < np.sort(x, axis).take([-k], axis)), 2 * (1 - target))

    return Harness(
        fn=partial(getattr(lax, primitive), **params),
        inputs=families(shape, dtype, [distinct, inputs.normal, inputs.small, inputs.with_ties]),
        check=check,
        returns=(Spec(dtype, result), Spec("int32", result)),
    )
