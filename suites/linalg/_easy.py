"""Batches of well-conditioned matrices, for cases that test indexing or fusion and not an algorithm."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from jax_conformance.suites._huge import PERIOD

# In eps, for each row of a matrix. The gaps between its eigenvalues magnify the errors of their vectors.
PER_ROW = 64


def definite(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    q = np.linalg.qr(rng.standard_normal((PERIOD, n, n))).Q
    a = (q * np.linspace(1, 4, n) * rng.uniform(1, 2, (PERIOD, 1, 1)) @ q.mT).astype(np.float32)
    return ((a + a.mT) / 2,)


def shuffled(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    """One element dominates each column, so that every pivot is clear."""
    a = rng.uniform(-1, 1, (PERIOD, n, n)) + 2 * n * np.eye(n)
    return (np.array([rng.permutation(each) for each in a], np.float32),)


def with_sides(matrices: Callable[..., tuple[np.ndarray, ...]]) -> Callable[..., tuple[np.ndarray, ...]]:
    return lambda rng, n: (*matrices(rng, n), rng.standard_normal((PERIOD, n, n), np.float32))


def lu(a: np.ndarray) -> list[np.ndarray]:
    factors, pivots = zip(*map(scipy.linalg.lu_factor, a), strict=True)
    return [np.array(factors), np.array(pivots, np.int32)]
