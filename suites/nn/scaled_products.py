"""Block-scaled products. The operands are whole numbers and powers of two, which MXFP8 holds exactly."""

from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Exact, Harness, Spec, dtypes, grid, harnesses

BLOCK = 32
# A batch, the rows of each operand, and the contracted axis.
SHAPES = (2, 128, 4 * BLOCK), (2, 256, 4 * BLOCK)
CONTRACTION = (((2,), (2,)), ((0,), (0,)))


def _factors(rng: Generator, shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Elements, and a scale for each block of them."""
    return rng.integers(-4, 5, shape), np.exp2(rng.integers(-2, 3, (*shape[:2], shape[2] // BLOCK)))


def _scaled(elements: np.ndarray, scales: np.ndarray) -> Any:
    return elements * scales.repeat(BLOCK, -1)


@harnesses("scaled_matmul", grid(dtype=["float8_e4m3fn", "float8_e5m2"], tier="full"))
def scaled_matmul(dtype: str) -> Harness:
    def whole(rng: Generator) -> tuple[np.ndarray, ...]:
        elements, scales = zip(*(_factors(rng, shape) for shape in SHAPES), strict=True)
        operands = [dtypes.cast(each, dtype) for each in elements]
        return *operands, *(dtypes.cast(each, "float8_e8m0fnu") for each in scales)

    return Harness(
        fn=lambda *args: jax.nn.scaled_matmul(*args),
        inputs={"whole": whole},
        reference=lambda a, b, of_a, of_b: _scaled(a, of_a) @ _scaled(b, of_b).swapaxes(1, 2),
        tolerance=Exact(signed_zero=False),
        returns=Spec("float32"),
    )


@harnesses("scaled_dot_general", grid(dtype=["float32"], mode=[None, "mxfp8"], tier="full"))
def scaled_dot_general(dtype: str, mode: Any) -> Harness:
    def fn(a: Any, b: Any) -> Any:
        configs = [jax.nn.get_scaled_dot_general_config(mode)] * 3 if mode else None
        return jax.nn.scaled_dot_general(a, b, CONTRACTION, configs=configs)

    return Harness(
        fn=fn,
        inputs={"whole": lambda rng: tuple(_scaled(*_factors(rng, shape)).astype(dtype) for shape in SHAPES)},
        reference=lambda a, b: a @ b.swapaxes(1, 2),
        tolerance=Exact(signed_zero=False),
    )
