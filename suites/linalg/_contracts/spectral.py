"""Contracts of the Hermitian eigenproblem and the singular value decomposition."""

import numpy as np

from jax_conformance import Harness, holds
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Function,
    contract,
    draws,
    hermitian_storage,
    real_result,
    result,
    working,
)
from jax_conformance.suites.linalg._matrices import Shape, adjoint
from jax_conformance.suites.linalg._residuals import (
    HERMITIAN_ITERATION,
    Gauge,
    Measures,
    frobenius,
    magnitude,
    norm_1,
    off_diagonal,
)

# A rotation by a tiny angle has its cosine rounded up to 1, so under Jacobi's method lengths and
# eigenvalues drift one way, by up to this many n · eps. Angles do not.
ROTATION_DRIFT = 2.0


def eigh(
    fn: Function,
    dtype: str,
    shape: Shape,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    compute_vectors: bool = True,
) -> Harness:
    """`fn(a)` gives orthonormal V and real w with AV = V diag(w), in that order; or w alone."""
    batch, n = shape[:-2], shape[-1]
    start, stop = subset_by_index or (0, n)
    gauge = Gauge(HERMITIAN_ITERATION, working(dtype), n)
    families, read = hermitian_storage(
        {**matrices.HERMITIAN, "largest": matrices.largest}, n, lower=lower, symmetrize=symmetrize_input
    )

    def judge(a: np.ndarray, *outputs: np.ndarray) -> Measures:
        a, w = a / magnitude(a), outputs[-1] / magnitude(a)[..., 0]
        if sort_eigenvalues:
            yield holds("order", np.diff(w) >= 0, "eigenvalues do not ascend")
        yield from gauge.spectrum(np.sort(w), np.linalg.eigvalsh(a)[:, start:stop], a, ROTATION_DRIFT)
        if compute_vectors:
            v = outputs[0]
            yield from gauge.orthonormal("orthogonality", v, ROTATION_DRIFT)
            # ‖AV − VW‖₁ / (n ‖A‖₁ eps), which holds for a subset as well.
            yield gauge.ratio("residual", norm_1(a @ v - v * w[:, None, :]), norm_1(a))
            yield gauge.noise("residual", frobenius(off_diagonal(adjoint(v) @ a @ v)), frobenius(a))

    returns = [result(dtype, *batch, n, stop - start)] * compute_vectors
    returns += [real_result(dtype, *batch, stop - start)]
    return contract(fn, dtype, batch, draws(families, dtype, shape), returns, judge, read=read)
