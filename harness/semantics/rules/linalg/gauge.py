"""Scaled residuals. Arrays are stacks of matrices in double precision, with one leading axis of members.

Each residual is measured twice. LAPACK's ratio bounds the worst member, and allows an error that grows
like n. The `-noise` measure bounds the mean member by what independent rounding errors add up to, which
grows like √n, and so sees a loss of a few bits that the ratio would pass.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.model.measures import Measure, at_most, holds
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    diagonal_of,
    frobenius,
    norm_1,
    off_diagonal,
    relative,
    terms_of,
)

Measures = Iterator[Measure]


def upper_triangular(check: str, a: np.ndarray, subdiagonals: int = 0) -> Measure:
    return holds(check, np.tril(a, -1 - subdiagonals) == 0, "an element outside the band is not zero")


def equal(check: str, observed: np.ndarray, expected: np.ndarray, otherwise: str) -> Measure:
    """For integers. Unlike `holds` it keeps the values, for the bound of a limitation."""
    measure = Exact().measure(check, observed, expected, "int64")
    return measure if measure.ok else replace(measure, detail=f"{otherwise}: {measure.detail}")


def permutes(check: str, indices: np.ndarray) -> Measure:
    return equal(check, np.sort(indices), np.arange(indices.shape[-1]), "not a permutation; sorted")


@dataclass(frozen=True)
class Thresholds:
    # LAPACK's threshold, and its unit as a share of `finfo.eps`: half for linear equations and QR.
    ratio: float
    unit: float
    # The mean error may be this many eps · √n, and `outlier` eps / √members besides.
    noise: float
    outlier: float
    # An iteration may neglect elements of this many eps^(7/8), as LAPACK's bidiagonal one does.
    deflation: float = 0
    # A user's matrix may have so much structure that errors repeat. It gets this many times the noise.
    repetition: float = 2


# `noise` and `outlier` are empirical. They leave a margin over LAPACK, and over JAX's TPU algorithms on a CPU
# (but for QDWH on nearly singular matrices). Jacobi's allowances fit cuSOLVER on an H200, up to order 257.
ELIMINATION = Thresholds(ratio=30, unit=0.5, noise=1, outlier=6)
SUBSTITUTION = Thresholds(ratio=30, unit=0.5, noise=2, outlier=8)
REFLECTION = Thresholds(ratio=30, unit=0.5, noise=2, outlier=8, repetition=5)
REDUCTION = Thresholds(ratio=20, unit=1, noise=3, outlier=12)
HERMITIAN_ITERATION = Thresholds(ratio=60, unit=1, noise=4, outlier=16, deflation=0.5)
SINGULAR_ITERATION = Thresholds(ratio=50, unit=1, noise=5, outlier=24, deflation=0.5)
GENERAL_ITERATION = Thresholds(ratio=20, unit=1, noise=10, outlier=32)


@dataclass(frozen=True)
class Gauge:
    """Measures the errors of one problem of order `n`, computed in `dtype`."""

    thresholds: Thresholds
    dtype: str
    n: int
    # Whether the inputs are a suite's own. See the package's docstring.
    strict: bool = True

    @property
    def eps(self) -> float:
        return dtypes.eps(self.dtype)

    @property
    def floor(self) -> float:
        """Below this size, flushed subnormals outweigh rounding errors."""
        return 0.0 if self.strict else max(self.n, 1) * dtypes.tiny(self.dtype) / self.eps

    @property
    def rotation_drift(self) -> float:
        """In n · eps: in each of about log₂ n sweeps, Jacobi's method rounds many cosines up to 1."""
        return math.log2(max(self.n, 2))

    def ratio(self, check: str, error: np.ndarray, size: np.ndarray | float) -> Measure:
        """error / (n · size · eps), for the worst member."""
        unit = max(self.n, 1) * self.eps * self.thresholds.unit
        return at_most(check, relative(error, size) / unit, self.thresholds.ratio)

    def noise(self, check: str, error: np.ndarray, size: np.ndarray | float, drift: float = 0) -> Measure:
        """error / (size · eps), for the mean member. `drift` allows that many n besides."""
        limit = self.thresholds.noise * self.n**0.5 + self.thresholds.outlier / len(error) ** 0.5
        limit += drift * self.n + self.thresholds.deflation * self.eps**-0.125
        limit *= 1 if self.strict else self.thresholds.repetition
        return at_most(f"{check}-noise", relative(error, size).mean() / self.eps, limit)

    def residual(self, check: str, a: np.ndarray, product: np.ndarray, drift: float = 0) -> Measures:
        """‖A − product‖₁ / (n ‖A‖₁ eps), and ‖A − product‖_F / (‖A‖_F eps)."""
        yield self.ratio(check, norm_1(a - product), norm_1(a))
        yield self.noise(check, frobenius(a - product), frobenius(a), drift)

    def factors(self, check: str, a: np.ndarray, left: np.ndarray, right: np.ndarray) -> Measures:
        """‖A − LR‖₁ / (n ‖A‖₁ eps). The noise is relative to the terms of LR, which pivots may have grown."""
        error = a - left @ right
        # On a user's matrix they may grow exponentially, and the error with them.
        size = norm_1(a) if self.strict else np.maximum(norm_1(a), norm_1(right))
        yield self.ratio(check, norm_1(error), size)
        yield self.noise(check, frobenius(error), terms_of(left, right) + frobenius(a))

    def orthonormal(self, check: str, q: np.ndarray, drift: float = 0, skew: float = 0) -> Measures:
        """‖I − QᴴQ‖₁ / (n eps). Lengths and angles have a noise each, with `drift` and `skew` allowed."""
        columns = q.shape[-1]
        error = np.eye(columns) - adjoint(q) @ q
        yield self.ratio(check, norm_1(error), 1.0)
        yield self.noise(check, frobenius(off_diagonal(error)), columns**0.5, skew)
        yield self.noise(f"{check}-length", np.linalg.norm(diagonal_of(error), axis=-1), columns**0.5, drift)

    def spectrum(self, observed: np.ndarray, expected: np.ndarray, a: np.ndarray, drift: float) -> Measures:
        """Eigenvalues of a Hermitian A and singular values move no further than A does, in either norm."""
        error = np.abs(observed - expected)
        yield self.ratio("spectrum", error.max(-1, initial=0.0), norm_1(a))
        yield self.noise("spectrum", np.linalg.norm(error, axis=-1), frobenius(a), drift)
