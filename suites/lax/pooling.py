"""reduce_window, and the two primitives that differentiate a max or min over windows."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, dtypes, families, harnesses, inputs, oracle_for
from jax_conformance.harness.semantics.rule import Combiner
from jax_conformance.harness.semantics.rules.folds import identity
from jax_conformance.harness.semantics.rules.sums import Sum
from jax_conformance.harness.semantics.rules.windows import Pairs, Window
from jax_conformance.suites.lax._families import arbitrary, ascending, distinct, negative, neighbours
from jax_conformance.suites.lax._folds import OPERATORS, combiner_of, fold_harness, from_identities
from jax_conformance.suites.lax._grids import (
    GRADS,
    HIGH_RANK,
    MATRIX,
    Shape,
    crossed,
    crossed_gradients,
    every_variant,
    full,
    smoke,
    standard,
)
from jax_conformance.suites.lax._judging import judged_by, reference_of
from jax_conformance.suites.lax._sums import sum_families
from jax_conformance.suites.lax._windows import undilated_params, window_geometry, window_params

UNEVEN, CROPPING = ((2, 0), (1, 1)), ((-1, 2), (1, -2))
EXTREMES = ("max", "min")
# What is selected from. A NaN is left out: `>=` does not order it, so the choice depends on the schedule.
SELECTED_FROM = (distinct, inputs.with_ties, neighbours, negative, inputs.positive, inputs.small, ascending)


@harnesses(
    "reduce_window",
    smoke(
        op=["sum", "max", "min", "prod"],
        strides=[(2, 3)],
        padding=[UNEVEN],
        base_dilation=[(3, 2)],
        dilation=[(2, 3)],
    ),
    smoke(op=["sum", "max", "min"], shape=[(67, 131)], padding=["SAME"]),
    smoke(op=["sum", "max"], dtype=["int32", "bfloat16"], strides=[(2, 3)], padding=[UNEVEN]),
    standard(op=["sum"], dtype=dtypes.NUMERIC, padding=[UNEVEN]),
    standard(op=EXTREMES, dtype=dtypes.REAL, padding=[UNEVEN]),
    standard(op=["prod"], dtype=["int32", "float32", "complex64"], padding=[UNEVEN]),
    standard(op=["and", "or"], dtype=["bool", "uint8"], padding=[UNEVEN]),
    # These options interact.
    standard(
        op=["sum", "max"],
        strides=[None, (2, 3)],
        padding=["VALID", UNEVEN, CROPPING],
        base_dilation=[None, (3, 2)],
        dilation=[None, (2, 3)],
    ),
    standard(op=["sum", "min"], padding=["SAME", "SAME_LOWER"], strides=[(2, 3)], dilation=[None, (2, 3)]),
    standard(op=["sum", "max"], window=[(1, 1), (9, 10), (10, 11)]),
    # A compiler may turn a window of one element into a pad or a slice.
    full(
        op=["sum", "max"],
        window=[(1, 1)],
        strides=[None, (2, 3)],
        padding=[UNEVEN, CROPPING, ((-1, 0), (0, 0))],
    ),
    standard(op=["sum", "max"], shape=[(3, 5003)], window=[(1, 2), (1, 33)], padding=["SAME"]),
    standard(op=["sum", "max"], shape=[(131, 67)], window=[(9, 1), (16, 16)]),
    standard(op=["sum", "max"], shape=[(66001,)], window=[(3,)], strides=[(2,)]),
    standard(op=["sum", "max"], shape=[(2, 5003)], window=[(1, 4999)]),
    *crossed(
        [{"op": op, "shape": (67, 131)} for op in ("sum", "max", "min")],
        dtype=["int32", "bfloat16", "float64"],
        strides=[None, (2, 3)],
        padding=["VALID", UNEVEN],
        dilation=[None, (2, 3)],
    ),
    # A running total, which compilers recognise and rewrite, and its near misses.
    standard(
        op=["sum", "max"],
        shape=[(2, 260)],
        window=[(1, 260)],
        padding=[((0, 0), ends) for ends in [(259, 0), (0, 259), (258, 1)]],
    ),
    standard(
        op=["sum", "max"],
        shape=[(2, 33, 34, 5)],
        window=[(1, 3, 3, 1)],
        strides=[(1, 2, 2, 1)],
        padding=["SAME"],
    ),
    standard(op=["sum", "max"], shape=[HIGH_RANK], window=[(2, 1, 1, 2, 3, 1, 2)]),
    *every_variant(op=["sum", "max"], shape=[MATRIX], padding=["SAME"]),
    *crossed_gradients(["_y"], op=["max"], shape=[MATRIX], strides=[(2, 1)], padding=["SAME"]),
    *crossed_gradients([], op=["sum"], shape=[MATRIX], strides=[(2, 1)], padding=["SAME"]),
    standard(op=["sum", "min"], variant=["grad"], strides=[(2, 3)], padding=[UNEVEN]),
    standard(
        op=["sum"],
        variant=["grad"],
        strides=[(2, 3)],
        padding=[UNEVEN],
        base_dilation=[(3, 2)],
        dilation=[(2, 3)],
    ),
    standard(
        op=["sum", "max"],
        variant=["sharded"],
        layout=["xy"],
        shape=[MATRIX],
        strides=[(2, 3)],
        padding=[UNEVEN, CROPPING],
        base_dilation=[None, (3, 2)],
    ),
    full(
        op=["min", "prod"],
        dtype=["float32", "int32"],
        strides=[None, (2, 3)],
        padding=[UNEVEN, CROPPING],
        base_dilation=[None, (3, 2)],
        dilation=[None, (2, 3)],
    ),
)
def reduce_window(
    op: str,
    dtype: str,
    variant: str,
    shape: Shape = (9, 10),
    window: Shape = (3, 2),
    strides: Shape | None = None,
    padding: str | Pairs = "VALID",
    base_dilation: Shape | None = None,
    dilation: Shape | None = None,
) -> Harness:
    geometry = window_geometry(shape, window, strides, padding, base_dilation, dilation)

    def fn(x: Any) -> Any:
        operator = getattr(lax, OPERATORS[op])
        return lax.reduce_window(
            x, identity(op, dtype), operator, window, geometry.strides, padding, base_dilation, dilation
        )

    if op in ("sum", *EXTREMES):
        oracle = oracle_for(f"reduce_window_{op}", dtype, **window_params(geometry))
    else:
        oracle = from_identities("reduce_window", [op], dtype, **window_params(geometry))
    harness = fold_harness(op, fn, oracle, shape, dtype, math.prod(window), variant)
    # In a gradient, windows that overlap may be added in any order.
    return replace(harness, deterministic=variant not in GRADS)


@harnesses(
    "reduce_window",
    standard(dtype=["float32", "int32"], shape=[(9, 10), (67, 131)]),
    *every_variant(["xy"], shape=[MATRIX], grad=False),
    full(shape=[(3, 5)], variant=["vmap_each", "grad", "grad_vmap"]),
    aspect="variadic",
)
def variadic_reduce_window(dtype: str, variant: str, shape: Shape) -> Harness:
    geometry = Window.of(window_dimensions=(3, 2), window_strides=(2, 1), padding=UNEVEN)
    starts = identity("sum", dtype), identity("min", dtype)

    def fn(*args: Any) -> Any:
        return lax.reduce_window(
            args,
            starts,
            lambda a, b: (a[0] + b[0], lax.min(a[1], b[1])),
            geometry.shape,
            geometry.strides,
            UNEVEN,
        )

    return judged_by(
        from_identities("reduce_window", ["sum", "min"], dtype, **window_params(geometry)),
        fn,
        families(
            shape,
            dtype,
            [distinct] if variant in GRADS else [inputs.with_ties, inputs.boolean],
            others=[shape],
        ),
    )


def _selecting(op: str) -> dict[str, Any]:
    return {"select_prim": lax.ge_p if op == "max" else lax.le_p}


def _selection_grids() -> list[Any]:
    return [
        smoke(op=EXTREMES, shape=[(67, 131)], strides=[(2, 1)], padding=[UNEVEN]),
        standard(op=EXTREMES, dtype=dtypes.FLOAT, padding=["SAME"]),
        standard(op=["max"], strides=[None, (3, 2), (4, 3)], padding=["VALID", UNEVEN]),
        standard(op=["max"], window=[(1, 1), (9, 10)]),
        standard(op=["max"], shape=[(3, 5003)], window=[(1, 33)], strides=[(1, 7)]),
        standard(
            op=["max"],
            shape=[(2, 33, 34, 5)],
            window=[(1, 3, 3, 1)],
            strides=[(1, 2, 2, 1)],
            padding=["SAME"],
        ),
        standard(op=["max"], shape=[HIGH_RANK], window=[(2, 1, 1, 2, 3, 1, 2)]),
        *every_variant(op=["max"], shape=[MATRIX], padding=["SAME"]),
    ]


@harnesses(
    "select_and_gather_add",
    *_selection_grids(),
    standard(op=EXTREMES, padding=[UNEVEN], base_dilation=[None, (2, 2)], dilation=[None, (1, 3)]),
)
def select_and_gather_add(
    op: str,
    dtype: str,
    variant: str,
    shape: Shape = (9, 10),
    window: Shape = (3, 2),
    strides: Shape | None = None,
    padding: str | Pairs = "VALID",
    base_dilation: Shape | None = None,
    dilation: Shape | None = None,
) -> Harness:
    """Gives the tangent at each window's extreme element; at any one of them, if several tie."""
    geometry = window_geometry(shape, window, strides, padding, base_dilation, dilation)
    params = _selecting(op) | window_params(geometry)

    def operands(family: inputs.Family, rng: Generator) -> tuple[np.ndarray, ...]:
        return (distinct if variant in GRADS else arbitrary)(rng, shape, dtype), family(rng, shape, dtype)

    return judged_by(
        oracle_for("select_and_gather_add", dtype, dtype, **params),
        partial(lax.select_and_gather_add_p.bind, **params),
        {f.name: partial(operands, f) for f in ([distinct] if variant in GRADS else SELECTED_FROM)},
        deterministic=variant not in GRADS,
    )


@harnesses("select_and_scatter_add", *_selection_grids())
def select_and_scatter_add(
    op: str,
    dtype: str,
    variant: str,
    shape: Shape = (9, 10),
    window: Shape = (3, 2),
    strides: Shape | None = None,
    padding: str | Pairs = "VALID",
) -> Harness:
    geometry = window_geometry(shape, window, strides, padding)
    positions = geometry.listed(np.zeros(shape, bool), False).shape[:-1]
    params = _selecting(op) | undilated_params(geometry)
    first, *others = sum_families(Sum(dtype), math.prod(window), variant)

    def operands(source: inputs.Family, family: inputs.Family, rng: Generator) -> tuple[np.ndarray, ...]:
        return source(rng, positions, dtype), family(rng, shape, dtype)

    return judged_by(
        oracle_for("select_and_scatter_add", dtype, dtype, **params),
        partial(lax.select_and_scatter_add_p.bind, **params),
        {f.name: partial(operands, first, f) for f in ([distinct] if variant in GRADS else SELECTED_FROM)}
        | {f"source_{source.name}": partial(operands, source, distinct) for source in others},
        deterministic=variant not in GRADS,
    )


@harnesses("select_and_scatter", smoke(), standard(dtype=["int32"]), standard(shape=[(67, 131)]))
def select_and_scatter(dtype: str, shape: Shape = (9, 10)) -> Harness:
    """The general form, here with min to select and max to combine."""
    geometry = window_geometry(shape, window=(3, 2), strides=(2, 1), padding="VALID")
    lowest = identity("max", dtype)
    positions = geometry.listed(np.zeros(shape, bool), False).shape[:-1]

    def fn(x: Any, source: Any) -> Any:
        select, combine = (jax.make_jaxpr(each)(lowest, lowest).jaxpr for each in (lax.le, lax.max))
        return lax.select_and_scatter_p.bind(
            *(x, source, lowest),
            select_jaxpr=select,
            select_consts=(),
            scatter_jaxpr=combine,
            scatter_consts=(),
            **undilated_params(geometry),
        )

    operators = {
        "select_jaxpr": Combiner(lambda a, b: [a <= b], ("le",)),
        "scatter_jaxpr": combiner_of("max"),
    }
    reference = reference_of(
        oracle_for("select_and_scatter", *[dtype] * 3, **operators, **undilated_params(geometry))
    )
    return Harness(
        fn,
        families(shape, dtype, SELECTED_FROM, others=[positions]),
        lambda x, source: reference(x, source, dtypes.widen(lowest)),
    )
