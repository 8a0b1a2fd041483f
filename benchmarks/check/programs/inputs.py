"""Random float32 inputs, made on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

Program = tuple[Callable[..., Any], tuple[Any, ...]]
Builder = Callable[[int], Program]


def normal(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> np.ndarray:
    return rng.normal(0, scale, shape).astype(np.float32)


def uniform(rng: np.random.Generator, *shape: int, low: float = 0.0, high: float = 1.0) -> np.ndarray:
    return rng.uniform(low, high, shape).astype(np.float32)


def integers(rng: np.random.Generator, *shape: int, below: int) -> np.ndarray:
    return rng.integers(below, size=shape, dtype=np.int32)


def weights(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """LeCun's initialisation, with the outputs along the last axis."""
    return normal(rng, *shape, scale=np.prod(shape[:-1]) ** -0.5)


def dense(rng: np.random.Generator, *shape: int) -> dict[str, np.ndarray]:
    return {"w": weights(rng, *shape), "b": normal(rng, shape[-1], scale=0.1)}


def positive_definite(rng: np.random.Generator, n: int) -> np.ndarray:
    factor = rng.normal(size=(n, 2 * n))
    return (factor @ factor.T / (2 * n) + 0.1 * np.eye(n)).astype(np.float32)
