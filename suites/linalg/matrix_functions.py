"""A general function of a matrix, the complex Schur form that it needs, and the exponential's derivative."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg

from jax_conformance import Harness, Measure, Residual, Spec, dtypes, grid, harnesses
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.linalg.arrays import adjoint
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import derived, draws, rounded, rule_check
from jax_conformance.suites.linalg._contracts.functions import exponential
from jax_conformance.suites.linalg._differentiable import EXPONENTS, distinct_eigenvalues, separated_hermitian
from jax_conformance.suites.linalg._grids import FLOAT32, at_full_precision
from jax_conformance.suites.linalg._matrices import Shape


@harnesses("funm", grid(dtype=FLOAT32, n=[4]), grid(dtype=["complex64", "float64"], n=[5], tier="full"))
def funm(dtype: str, n: int) -> Harness:
    # Parlett's recurrence divides by the gaps between eigenvalues, so those are wide or T is diagonal.
    families = {
        "separated": distinct_eigenvalues,
        "hermitian": separated_hermitian,
        **{name: matrices.NONSYMMETRIC[name] for name in ("zero", "identity", "diagonal", "permutation")},
    }
    harness = Harness(
        fn=lambda a: jax.scipy.linalg.funm(a, jnp.exp),
        inputs=rounded(draws(families, dtype, (n, n)), dtype),
        reference=lambda a: dtypes.widen(exponential(dtypes.extend(a))) + 0j,
        # The Schur form's error of a few n · eps, times a condition number of about n.
        tolerance=Residual(16 + 4 * n * n),
    )
    return at_full_precision(harness)


@harnesses("rsf2csf", grid(dtype=FLOAT32, n=[6]), grid(dtype=["float64"], n=[9], tier="full"))
def rsf2csf(dtype: str, n: int) -> Harness:
    kind = dtypes.complex_of(dtype)
    is_schur_form = rule_check("schur", kind)
    names = "normal", "whole", "zero", "permutation", "upper", "unitary", "small", "large"
    drawn = draws({name: matrices.NONSYMMETRIC[name] for name in names}, dtype, (n, n))

    def check(args: Arrays, outputs: Any) -> Iterable[Measure]:
        t, z = args
        return is_schur_form([z @ t @ adjoint(z) + 0j], list(outputs))

    harness = Harness(
        fn=lambda t, z: jax.scipy.linalg.rsf2csf(t, z),
        inputs=rounded(derived(drawn, scipy.linalg.schur), dtype),
        check=check,
        returns=[Spec(kind, (n, n))] * 2,
    )
    return at_full_precision(harness)


def _exponential_and_slope(a: np.ndarray, e: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exponential of [[A, E], [0, A]] holds both."""
    n = a.shape[-1]
    both = dtypes.widen(exponential(dtypes.extend(np.block([[a, e], [np.zeros_like(a), a]]))))
    return both[..., :n, :n], both[..., :n, n:]


@harnesses(
    "expm_frechet",
    grid(dtype=["float32", "complex128"], n=[4], tier="full"),
    grid(dtype=FLOAT32, n=[3], batch=[(2, 1)], tier="full"),
)
def expm_frechet(dtype: str, n: int, batch: Shape = ()) -> Harness:
    shape = (*batch, n, n)
    harness = Harness(
        fn=lambda a, e: jax.scipy.linalg.expm_frechet(a, e),
        inputs=rounded(draws(EXPONENTS, dtype, shape, shape), dtype),
        reference=_exponential_and_slope,
        # The bound of `expm` at the largest of these norms.
        tolerance=Residual(8 * 9 * (6 + n**0.5)),
    )
    return at_full_precision(harness)
