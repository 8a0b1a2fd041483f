"""Matrix products in groups: ragged_dot, ragged_dot_general and scaled_dot."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Exact, Harness, Requires, Spec, dtypes, harnesses, inputs, oracle_for
from jax_conformance.harness.semantics.rules.precisions import product_model
from jax_conformance.suites.lax._grids import smoke, standard
from jax_conformance.suites.lax._judging import judged_by, with_precision
from jax_conformance.suites.lax._sums import sum_families

SCALE, SCALED_BLOCK = "float8_e8m0fnu", 32
# The share of the ragged axis that each of g groups gets, on average.
SHARES: dict[str, Callable[[int], np.ndarray]] = {
    "empty_groups": lambda g: np.arange(g) % 2 == (g - 1) % 2,
    "first_group": lambda g: np.arange(g) == 0,
    "last_group": lambda g: np.arange(g) == g - 1,
}


@harnesses(
    ["ragged_dot", "ragged_dot_general"],
    smoke(size=[(67, 33, 17)]),
    standard(dtype=["int32", *dtypes.FLOAT, "complex64"]),
    standard(size=[(1, 1, 1), (67, 33, 17)], groups=[1]),
    standard(size=[(256, 128, 64), (1031, 9, 5)], groups=[9]),
    standard(dtype=["bfloat16"], preferred=["float32"], size=[(128, 64, 32)]),
    standard(variant=["eager", "export", "grad"]),
    standard(variant=["sharded"], layout=["y", "_y"]),
)
def ragged_dot(
    primitive: str,
    dtype: str,
    variant: str,
    size: tuple[int, int, int] = (12, 8, 5),
    groups: int = 4,
    preferred: str | None = None,
) -> Harness:
    """`ragged_dot` has ragged rows; `ragged_dot_general` is tried with a ragged contraction."""
    (m, k, n), result = size, preferred or dtype
    ragged, length, right = ("m", m, (groups, k, n)) if primitive == "ragged_dot" else ("k", k, (k, n))
    params = with_precision("highest", preferred)
    chosen = [f for f in sum_families(product_model((dtype, dtype), **params), k, variant) if f.fits(dtype)]
    numbers = (
        lax.RaggedDotDimensionNumbers(
            (([1], [1]), ([], [])), lhs_ragged_dimensions=[0], rhs_group_dimensions=[0]
        )
        if ragged == "m"
        else lax.RaggedDotDimensionNumbers(
            (([1], [0]), ([], [])), lhs_ragged_dimensions=[1], rhs_group_dimensions=[]
        )
    )

    def fn(lhs: Any, rhs: Any, sizes: Any) -> Any:
        if ragged == "m":
            return lax.ragged_dot(lhs, rhs, sizes, "highest", preferred)
        return lax.ragged_dot_general(lhs, rhs, sizes, numbers, "highest", preferred)

    def operands(family: inputs.Family, shares: np.ndarray, rng: Generator) -> tuple[np.ndarray, ...]:
        sizes = rng.multinomial(length, shares / shares.sum()).astype(np.int32)
        return family(rng, (m, k), dtype), family(rng, right, dtype), sizes

    return judged_by(
        oracle_for(
            "ragged_dot_general", dtype, dtype, "int32", ragged_dot_dimension_numbers=numbers, **params
        ),
        fn,
        {family.name: partial(operands, family, np.ones(groups)) for family in chosen}
        | {name: partial(operands, chosen[0], shares(groups)) for name, shares in SHARES.items()},
        returns=Spec(result),
    )


@harnesses(
    "scaled_dot",
    smoke(dtype=["float8_e4m3fn"], size=[(16, 64, 8)]),
    standard(dtype=["float8_e4m3fn", "float8_e5m2"], size=[(3, 32, 5), (128, 256, 128)]),
)
def scaled_dot(dtype: str, size: tuple[int, int, int]) -> Harness:
    """Whole numbers times small powers of two, which is exact."""
    m, k, n = size

    def operands(rng: Generator) -> tuple[np.ndarray, ...]:
        blocks = k // SCALED_BLOCK
        values = (inputs.with_ties(rng, shape, dtype) for shape in [(m, k), (k, n)])
        scales = (2.0 ** rng.integers(-1, 2, shape) for shape in [(m, blocks), (blocks, n)])
        return *values, *(dtypes.cast(scale, SCALE) for scale in scales)

    types, numbers = (dtype, dtype, SCALE, SCALE), (((1,), (0,)), ((), ()))
    oracle = oracle_for("scaled_dot", *types, dimension_numbers=numbers, preferred_element_type="float32")
    return Harness(
        fn=lambda a, b, s, t: lax.scaled_dot(
            a, b, lhs_scale=s, rhs_scale=t, preferred_element_type=np.float32
        ),
        inputs={"whole": operands, "whole#2": operands},
        reference=oracle.reference,
        tolerance=Exact(signed_zero=False),
        returns=Spec("float32"),
        requires=Requires(api="jax.lax.scaled_dot"),
    )
