"""Scalings that a function commutes with.

The program scales a matrix of size 1 by powers of two, calls the function, and undoes the scaling in the
result. The right answer does not change, so one reference and one tolerance serve at every scale.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from jax_conformance import dtypes
from jax_conformance.suites.linalg._matrices import SCALES, grades

UNIFORM = tuple(SCALES)
BY_COLUMN = (*UNIFORM, "graded")


@dataclass(frozen=True)
class Scaling:
    # `undo(d, 1 / d, *outputs)`, where d holds a factor for each column.
    undo: Callable[..., Sequence[Any]]
    regions: Sequence[str] = BY_COLUMN
    apply: Callable[[Any, Any], Any] = lambda a, d: a * d
    # The highest power of d in the matrix or the result. That power, not d, reaches a region's size.
    degree: int = 1

    def factors(self, region: str | None, rng: Generator, n: int, dtype: str) -> np.ndarray:
        """Both d and 1 / d, since a compiler may merge two divisions into one that overflows."""
        if region == "graded":
            d = grades(rng, n, dtypes.eps(dtype))
        else:
            size = SCALES[region](dtype) if region else 1
            d = np.full(n, np.exp2(np.trunc(np.log2(size) / self.degree)))
        return dtypes.cast([d, 1 / d], dtypes.real_of(dtype))


def homogeneous(*degrees: int, regions: Sequence[str] = UNIFORM) -> Scaling:
    """Output i of sA is s ** degrees[i] times that of A."""

    def undo(d: Any, inverse: Any, *outputs: Any) -> Sequence[Any]:
        factors = [(inverse if degree > 0 else d)[0] ** abs(degree) for degree in degrees]
        return [output * factor for output, factor in zip(outputs, factors, strict=False)]

    return Scaling(undo, regions, degree=max(1, *map(abs, degrees)))


def determinant(n: int) -> Scaling:
    return Scaling(lambda d, inverse, det: [det * inverse.prod()], degree=n)


CHOLESKY = Scaling(
    lambda d, inverse, factor: [inverse[:, None] * factor], apply=lambda a, d: d[:, None] * a * d, degree=2
)
LU = Scaling(lambda d, inverse, packed: [jnp.tril(packed, -1) + jnp.triu(packed) * inverse])
QR = Scaling(lambda d, inverse, q, r: [q, r * inverse])
SOLUTION = Scaling(lambda d, inverse, x: [d[:, None] * x])
LOG_DETERMINANT = Scaling(lambda d, inverse, sign, log: [sign, log - jnp.log(d).sum()])
