"""Matrix products in groups: ragged_dot, ragged_dot_general and scaled_dot."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Exact, Harness, Requires, Spec, dtypes, harnesses, inputs
from jax_conformance.suites.lax._grids import smoke, standard
from jax_conformance.suites.lax._sums import Sum

SCALED_BLOCK = 32
# The share of the ragged axis that each of g groups gets, on average.
SHARES: dict[str, Callable[[int], np.ndarray]] = {
    "empty_groups": lambda g: np.arange(g) % 2 == (g - 1) % 2,
    "first_group": lambda g: np.arange(g) == 0,
    "last_group": lambda g: np.arange(g) == g - 1,
}


def ragged_product(ragged: str, lhs: np.ndarray, rhs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The groups are runs of rows, each with a matrix of its own, or runs of the contracted axis."""
    cuts = np.cumsum(sizes)[:-1]
    if ragged == "m":
        return np.concatenate([part @ each for part, each in zip(np.split(lhs, cuts), rhs, strict=True)])
    return np.stack([a @ b for a, b in zip(np.split(lhs, cuts, axis=1), np.split(rhs, cuts), strict=True)])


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
    model, reference = Sum(result, k, 2), partial(ragged_product, ragged)
    chosen = [family for family in model.families(variant) if family.fits(dtype)]

    def fn(lhs: Any, rhs: Any, sizes: Any) -> Any:
        if ragged == "m":
            return lax.ragged_dot(lhs, rhs, sizes, "highest", preferred)
        numbers = lax.RaggedDotDimensionNumbers((([1], [0]), ([], [])), [1], [])
        return lax.ragged_dot_general(lhs, rhs, sizes, numbers, "highest", preferred)

    def operands(family: inputs.Family, shares: np.ndarray, rng: Generator) -> tuple[np.ndarray, ...]:
        sizes = rng.multinomial(length, shares / shares.sum()).astype(np.int32)
        return family(rng, (m, k), dtype), family(rng, right, dtype), sizes

    return Harness(
        fn=fn,
        inputs={family.name: partial(operands, family, np.ones(groups)) for family in chosen}
        | {name: partial(operands, chosen[0], shares(groups)) for name, shares in SHARES.items()},
        reference=reference,
        tolerance=model.tolerance(reference, operands=(0, 1)),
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
        return *values, *(dtypes.cast(scale, "float8_e8m0fnu") for scale in scales)

    return Harness(
        fn=lambda a, b, s, t: lax.scaled_dot(
            a, b, lhs_scale=s, rhs_scale=t, preferred_element_type=np.float32
        ),
        inputs={"whole": operands, "whole#2": operands},
        reference=lambda a, b, s, t: (a * s.repeat(SCALED_BLOCK, 1)) @ (b * t.repeat(SCALED_BLOCK, 0)),
        tolerance=Exact(signed_zero=False),
        returns=Spec("float32"),
        requires=Requires(api="jax.lax.scaled_dot"),
    )
