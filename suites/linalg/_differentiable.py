"""Quantities whose derivatives are unique, each computed twice: by JAX, and by NumPy or SciPy.

Signs and phases are removed by multiplying each vector by the conjugate of one of its own elements.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg
from jax import Array, lax
from numpy.random import Generator

from jax_conformance import dtypes
from jax_conformance.harness.semantics.rules.linalg.arrays import adjoint, hermitian_from, norm_1
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg import _scalings as scalings
from jax_conformance.suites.linalg._contracts.functions import exponential
from jax_conformance.suites.linalg._matrices import Families, Family, Shape, hermitian_part
from jax_conformance.suites.linalg._scalings import Scaling, homogeneous


@dataclass(frozen=True)
class Quantity:
    fn: Callable[..., Any]
    reference: Callable[..., Any]
    # Draws the first argument.
    family: Family = matrices.well_conditioned
    # The shapes of further, normal arguments, given that of the first.
    others: Callable[[Shape], tuple[Shape, ...]] = lambda shape: ()
    _: KW_ONLY
    # Makes the outputs of `fn` and of `reference` unique.
    finish: Callable[..., Any] = lambda *outputs: outputs
    scaling: Scaling | None = None
    # Further matrices at which the quantity is smooth, though a formula for its derivative may not be.
    hard: Families = field(default_factory=dict)


def _apart(count: int, dtype: str) -> np.ndarray:
    """Vectors' derivatives grow as the gaps between values close."""
    return np.linspace(1, 0.25, count)


separated = matrices.with_singular_values(_apart)
separated_hermitian = matrices.with_eigenvalues(_apart)


def _diagonal(*values: float) -> Family:
    """Every algorithm finds these values exactly, so that equal ones stay equal."""
    return lambda rng, shape, dtype: matrices.identity(rng, shape, dtype) * np.resize(values, shape[-1])


def _close(power: float) -> Family:
    """Two singular values are this power of eps apart."""
    return matrices.with_singular_values(
        lambda count, dtype: np.resize([1, 1 - dtypes.eps(dtype) ** power, 0.5, 0.25], count)
    )


_EQUAL: Families = {"repeated": _diagonal(0.5, 0.5, 1.25, 0.25), "repeated#2": _diagonal(0.75)}
_CLUSTERED: Families = {**_EQUAL, "close": _close(0.5), "closer": _close(0.75)}
_zero_last_column = matrices.zero_column(1, matrices.well_conditioned)


def _clear_pivots(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Each choice of a pivot row or column is so clear that a small step does not change it."""
    a = matrices.identity(rng, shape, dtype) * np.geomspace(1, 0.2, shape[-1])
    return rng.permutation(rng.permutation(a + matrices.normal(rng, shape, dtype) / 200), axis=1)


def distinct_eigenvalues(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Not normal, with one complex pair, and with eigenvalues that `_by_position` tells well apart."""
    t = np.diag(np.arange(shape[-1], dtype=float)) + np.triu(matrices.normal(rng, shape, dtype), 1) / 4
    t[:2, :2] = [[0, -1], [1, 0]]
    q = matrices.unitary(rng, shape, dtype)
    return q @ t @ adjoint(q)


def _phase_free(v: Any) -> Any:
    return v * v[:1].conj()


def cholesky(symmetrize_input: bool = True) -> Quantity:
    read = hermitian_part if symmetrize_input else partial(hermitian_from, lower=True)
    fn = partial(lax.linalg.cholesky, symmetrize_input=symmetrize_input)
    return Quantity(
        fn,
        lambda a: np.linalg.cholesky(read(a)),
        matrices.well_conditioned_definite,
        scaling=scalings.CHOLESKY if symmetrize_input else None,
        hard=_EQUAL if symmetrize_input else {},
    )


def eigh(symmetrize_input: bool = True) -> Quantity:
    read = hermitian_part if symmetrize_input else partial(hermitian_from, lower=True)
    # One eigenvalue is zero, and two have the same size.
    indefinite = matrices.with_eigenvalues(lambda count, dtype: 1 - np.arange(count) / 2)
    return Quantity(
        partial(lax.linalg.eigh, symmetrize_input=symmetrize_input),
        lambda a: np.linalg.eigh(read(a))[::-1],
        separated_hermitian,
        finish=lambda v, w: (_phase_free(v), w),
        scaling=homogeneous(0, 1) if symmetrize_input else None,
        hard={"indefinite": indefinite} if symmetrize_input else {},
    )


def eigvalsh() -> Quantity:
    return Quantity(lambda a: jnp.linalg.eigvalsh(a), lambda a: np.linalg.eigvalsh(hermitian_part(a)))


def qr(full_matrices: bool = False, pivoting: bool = False) -> Quantity:
    def finish(q: Any, r: Any, *order: Any) -> Any:
        pivots = r.diagonal()
        k = len(pivots)
        # Of the columns that complete Q, only the projector is unique.
        rest = (q[:, None, k:] * q[None, :, k:].conj()).sum(-1)
        return q[:, :k] * pivots, r[:k] * pivots.conj()[:, None], rest

    return Quantity(
        partial(lax.linalg.qr, full_matrices=full_matrices, pivoting=pivoting),
        partial(scipy.linalg.qr, mode="full" if full_matrices else "economic", pivoting=pivoting),
        _clear_pivots if pivoting else _leading_columns_apart,
        finish=finish,
        scaling=None if pivoting else scalings.QR,
        # There is nothing to reflect in a triangular matrix.
        hard={} if pivoting else {"upper": matrices.mapped(np.triu, _heavy_diagonal)},
    )


def _leading_columns_apart(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """The leading square of a wide matrix decides Q, so it must be well conditioned by itself."""
    a, k = matrices.normal(rng, shape, dtype) / 2, min(shape)
    a[:, :k] = matrices.well_conditioned(rng, (shape[0], k), dtype)
    return a


def lu(shape: Shape) -> Quantity:
    def pivots_first(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return rng.permutation(matrices.identity(rng, shape, dtype) + matrices.normal(rng, shape, dtype) / 10)

    return Quantity(
        lambda a: lax.linalg.lu(a)[0],
        lambda a: scipy.linalg.get_lapack_funcs("getrf", (a,))(a)[0],
        pivots_first,
        scaling=scalings.LU,
        # Nothing is divided by the last pivot, unless there are rows below it.
        hard={"zero_last_column": matrices.zero_column(1, pivots_first)} if shape[0] <= shape[1] else {},
    )


def svd(compute_uv: bool = True) -> Quantity:
    if not compute_uv:
        values = partial(lax.linalg.svd, compute_uv=False)
        return Quantity(values, np.linalg.svdvals, separated, scaling=homogeneous(1))
    return Quantity(
        partial(lax.linalg.svd, full_matrices=False),
        partial(np.linalg.svd, full_matrices=False),
        separated,
        finish=lambda u, s, vh: (_phase_free(u), s, vh * u[0][:, None]),
        scaling=homogeneous(0, 1, 0),
    )


def _by_position(w: Any, *vectors: Any) -> Any:
    order = (w.real + w.imag / 4).argsort()
    return w[order], *(_phase_free(v[:, order]) for v in vectors)


def eig(vectors: bool = False) -> Quantity:
    sides: dict[str, Any] = {"compute_left_eigenvectors": vectors, "compute_right_eigenvectors": vectors}
    return Quantity(
        partial(lax.linalg.eig, enable_eigvec_derivs=vectors, **sides),
        lambda a: scipy.linalg.eig(a, left=True)[: 3 if vectors else 1],
        distinct_eigenvalues,
        finish=_by_position,
        # Further out LAPACK rescales the matrix, which the cases of `eig` itself judge.
        scaling=homogeneous(1, 0, 0, regions=("small", "large")),
    )


def _two_columns(shape: Shape) -> tuple[Shape, ...]:
    return ((shape[0], 2),)


def triangular_solve(
    left_side: bool = True, lower: bool = True, adjoint_a: bool = False, unit_diagonal: bool = False
) -> Quantity:
    def reference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a = np.tril(a) if lower else np.triu(a)
        a = np.where(np.eye(len(a), dtype=bool) & unit_diagonal, 1, a)
        inverse = np.linalg.inv(adjoint(a) if adjoint_a else a)
        return inverse @ b if left_side else b @ inverse

    fn = partial(
        lax.linalg.triangular_solve,
        left_side=left_side,
        lower=lower,
        transpose_a=adjoint_a,
        conjugate_a=adjoint_a,
        unit_diagonal=unit_diagonal,
    )
    return Quantity(
        fn,
        reference,
        _heavy_diagonal,
        lambda shape: ((shape[0], 2) if left_side else (2, shape[0]),),
        scaling=scalings.SOLUTION if left_side and not (adjoint_a or unit_diagonal) else None,
    )


def _heavy_diagonal(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return 2 * matrices.identity(rng, shape, dtype) + matrices.normal(rng, shape, dtype) / 5


def tridiagonal_solve() -> Quantity:
    def fn(a: Any, b: Any) -> Any:
        return lax.linalg.tridiagonal_solve(
            jnp.pad(a.diagonal(-1), (1, 0)), a.diagonal(), jnp.pad(a.diagonal(1), (0, 1)), b
        )

    return Quantity(
        fn,
        lambda a, b: np.linalg.solve(np.triu(np.tril(a, 1), -1), b),
        _heavy_diagonal,
        _two_columns,
        # Reverse mode factorises the transpose anew, and graded rows would mislead its pivoting.
        scaling=homogeneous(-1),
    )


def through_custom_linear_solve(a: Array, b: Array, *, symmetric: bool, has_aux: bool) -> Array:
    """Solves for a pytree of two halves. The solvers see a constant A, so only the rule can differentiate."""

    def on_halves(function: Callable[[Array], Array]) -> Callable[[Any], Any]:
        return lambda halves: jnp.array_split(function(jnp.concatenate(halves)), 2)

    def solver(matrix: Array) -> Callable[..., Any]:
        inverse = on_halves(partial(jnp.linalg.solve, lax.stop_gradient(matrix)))
        return lambda _, halves: (inverse(halves), halves[0].sum()) if has_aux else inverse(halves)

    solved = lax.custom_linear_solve(
        on_halves(partial(jnp.matmul, a, precision="highest")),
        jnp.array_split(b, 2),
        solver(a),
        None if symmetric else solver(a.T),
        symmetric=symmetric,
        has_aux=has_aux,
    )
    return jnp.concatenate(solved[0] if has_aux else solved)


def custom_linear_solve(symmetric: bool = False, has_aux: bool = False) -> Quantity:
    def read(a: Any) -> Any:
        return a + a.T if symmetric else a

    return Quantity(
        lambda a, b: through_custom_linear_solve(read(a), b, symmetric=symmetric, has_aux=has_aux),
        lambda a, b: np.linalg.solve(read(a), b),
        _heavy_diagonal,
        lambda shape: (shape[:1],),
    )


def solve(assume_a: str = "gen") -> Quantity:
    read = hermitian_part if assume_a == "pos" else lambda a: a
    return Quantity(
        lambda a, b: jax.scipy.linalg.solve(read(a), b, assume_a=assume_a),
        lambda a, b: np.linalg.solve(read(a), b),
        _heavy_diagonal,
        _two_columns,
        scaling=scalings.SOLUTION if assume_a == "gen" else None,
        hard=_CLUSTERED if assume_a == "gen" else {},
    )


def cho_solve() -> Quantity:
    return Quantity(
        lambda c, b: jax.scipy.linalg.cho_solve((c, True), b),
        lambda c, b: np.linalg.solve(np.tril(c) @ adjoint(np.tril(c)), b),
        _heavy_diagonal,
        _two_columns,
        scaling=homogeneous(-2),
    )


def lstsq() -> Quantity:
    return Quantity(
        lambda a, b: jnp.linalg.lstsq(a, b)[0],
        lambda a, b: np.linalg.lstsq(a, b)[0],
        separated,
        _two_columns,
        scaling=homogeneous(-1),
        hard=_CLUSTERED,
    )


def _like_numpy(name: str, scaling: Scaling, hard: Families = _CLUSTERED, **options: Any) -> Quantity:
    return Quantity(
        lambda a: getattr(jnp.linalg, name)(a, **options),
        partial(getattr(np.linalg, name), **options),
        separated,
        scaling=scaling,
        hard=hard,
    )


def det(shape: Shape) -> Quantity:
    hard = {**_CLUSTERED, "zero_last_column": _zero_last_column}
    return _like_numpy("det", scalings.determinant(shape[0]), hard)


slogdet = partial(_like_numpy, "slogdet", scalings.LOG_DETERMINANT)
inv = partial(_like_numpy, "inv", scalings.SOLUTION)
pinv = partial(_like_numpy, "pinv", homogeneous(-1))
norm = partial(_like_numpy, "norm", homogeneous(1))
cond = partial(_like_numpy, "cond", homogeneous(0), {})
matrix_power = partial(_like_numpy, "matrix_power", homogeneous(3), n=3)


def _skew(size: float) -> Family:
    """Of this 1-norm. The exponential is unitary."""
    skew = matrices.mapped(lambda a: a - adjoint(a), matrices.normal)
    return matrices.mapped(lambda a: a * size / norm_1(a)[..., None, None], skew)


# Each Padé approximant, and squaring.
EXPONENTS: Families = {
    "zero": matrices.zero,
    "jordan": matrices.mapped(lambda a: a / 2, matrices.jordan),
    **{f"skew#{i + 1}": _skew(size) for i, size in enumerate((0.01, 0.2, 0.9, 1.8, 3.5, 8))},
}


def expm() -> Quantity:
    return Quantity(
        jax.scipy.linalg.expm, exponential, matrices.mapped(lambda a: a / 2, separated), hard=EXPONENTS
    )


def polar() -> Quantity:
    fn = partial(jax.scipy.linalg.polar, method="svd")
    return Quantity(fn, scipy.linalg.polar, separated, scaling=homogeneous(0, 1), hard=_CLUSTERED)


def spectral_sum(name: str) -> Quantity:
    """Σ value⁴, which is smooth where values coincide or vanish, although each value is not."""
    read = hermitian_part if name == "eigvalsh" else lambda a: a
    return Quantity(
        lambda a: getattr(jnp.linalg, name)(a),
        lambda a: getattr(np.linalg, name)(read(a)),
        separated_hermitian,
        finish=lambda values: (values**4).sum(),
        scaling=homogeneous(1),
        hard=_EQUAL,
    )


def squared_product(name: str) -> Quantity:
    """The squared norm of the product of the factors, which is that of A.

    Where factors are not unique they have no derivative, and any finite one that keeps them unitary will do.
    """

    def product(a: Array) -> Array:
        if name == "qr":
            return jnp.matmul(*jnp.linalg.qr(a))
        if name == "eigh":
            w, v = jnp.linalg.eigh(a)
            return (v * w) @ v.conj().T
        u, s, vh = jnp.linalg.svd(a, full_matrices=False)
        return (u * s) @ vh

    spectrum = matrices.with_eigenvalues if name == "eigh" else matrices.with_singular_values
    return Quantity(
        product,
        hermitian_part if name == "eigh" else lambda a: a,
        spectrum(_apart),
        finish=lambda a: (a * a.conj()).real.sum(),
        hard={
            **_EQUAL,
            "graded": spectrum(matrices.condition_sqrt),
            "one_zero": _diagonal(1, 0.5, 0, 0.25),
            "two_zeros": _diagonal(1, 0, 0, 0.5),
        },
    )


def at_half_rank(name: str) -> Quantity:
    """`pinv` and `lstsq` are smooth only where the rank stays the same, as it does for a product LRᴴ."""

    def through(linalg: Any, a: Any, b: Any) -> Any:
        half = a.shape[1] // 2
        low = a[:, :half] @ a[:, half:].conj().T
        return linalg.pinv(low, rtol=1e-3) @ b if name == "pinv" else linalg.lstsq(low, b, rcond=1e-3)[0]

    # The product's two singular values stay apart.
    def columns_apart(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return matrices.unitary(rng, shape, dtype) * np.resize([1.25, 0.75], shape[-1])

    return Quantity(partial(through, jnp.linalg), partial(through, np.linalg), columns_apart, _two_columns)
