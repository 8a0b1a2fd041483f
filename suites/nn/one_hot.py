"""one_hot. An index outside the classes gives a row of zeros, as JAX documents."""

from functools import partial

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Spec, dtypes, families, grid, harnesses, inputs

SHAPE = (8, 12)

of_int32 = partial(grid, dtype=["int32"])


@harnesses(
    "one_hot",
    of_int32(axis=[-1, 0, 1]),
    # More classes than the index's type can count, or than the result's can.
    grid(dtype=["int8", "uint8"], classes=[300]),
    of_int32(classes=[2051], result=dtypes.HALF),
    grid(dtype=["int64"]),
    grid(dtype=dtypes.INTEGER, classes=[1, 128], tier="full"),
    of_int32(classes=[0], tier="full"),
    of_int32(axis=[-2], result=["bool", "int8", "float64"], tier="full"),
    of_int32(variant=["eager", "vmap", "export"], tier="full"),
    of_int32(classes=[12], variant=["sharded"], layout=["xy", "__y"], tier="full"),
)
def one_hot(dtype: str, x64: bool, classes: int = 7, axis: int = -1, result: str | None = None) -> Harness:
    limits = np.iinfo(dtype)

    def around_the_classes(rng: Generator) -> tuple[np.ndarray]:
        indices = rng.integers(-2, classes + 2, SHAPE)
        indices[0, :4] = -1, 0, classes - 1, classes
        return (indices.clip(max(limits.min, -2), min(limits.max, classes + 2)).astype(dtype),)

    def with_a_high_bit(rng: Generator) -> tuple[np.ndarray]:
        """A class again, if the index is narrowed."""
        bits = rng.integers(limits.bits // 2, limits.bits - 1, SHAPE)
        return ((2**bits + rng.integers(4, size=SHAPE)).astype(dtype),)

    def reference(indices: np.ndarray) -> np.ndarray:
        return np.moveaxis(indices[..., None] == np.arange(classes), -1, axis).astype(result or float)

    return Harness(
        fn=lambda indices: jax.nn.one_hot(indices, classes, dtype=result, axis=axis),
        inputs={"around_the_classes": around_the_classes, "with_a_high_bit": with_a_high_bit}
        | families(SHAPE, dtype, [inputs.integer_extremes]),
        reference=reference,
        returns=Spec(result or ("float64" if x64 else "float32")),
    )
