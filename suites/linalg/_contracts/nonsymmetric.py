"""Contracts of the general eigenproblem, and of what is computed from a Schur form."""

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Spec, at_most, dtypes, holds
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Draw,
    Function,
    contract,
    derived,
    draws,
    result,
    working,
)
from jax_conformance.suites.linalg._matrices import Families, Shape, adjoint
from jax_conformance.suites.linalg._residuals import (
    GENERAL_ITERATION,
    Gauge,
    Measures,
    diagonal_of,
    frobenius,
    magnitude,
    norm_1,
    relative,
    upper_triangular,
)


def _affordable(families: Families, n: int) -> Families:
    """On a NaN, QR iteration rightly runs to its limit of 30n sweeps, which takes minutes at order 100."""
    return {name: family for name, family in families.items() if n <= 9 or not name.startswith("with_")}


def _power_sums(gauge: Gauge, a: np.ndarray, first: np.ndarray, second: np.ndarray) -> Measures:
    """Σw = tr A and Σw² = tr A², however ill-conditioned each w is: none is missing or there twice."""
    size = gauge.n**0.5 * frobenius(a)
    yield gauge.ratio("trace", np.abs(first - diagonal_of(a).sum(-1)), size)
    yield gauge.ratio("trace-of-square", np.abs(second - (a * a.mT).sum((-2, -1))), 2 * frobenius(a) ** 2)


def _near_eigenvalues(gauge: Gauge, a: np.ndarray, w: np.ndarray) -> Measures:
    """minᵢ |w − λᵢ| / κᵢ, where κᵢ is the condition number of λᵢ, is about the backward error of w."""
    exact, vectors = np.linalg.eig(a)
    _, sigma, vh = np.linalg.svd(vectors)
    condition = np.linalg.norm(vh / np.maximum(sigma, 1e-100)[..., None], axis=-2)
    distance = (np.abs(w[..., None] - exact[:, None, :]) / condition[:, None, :]).min(-1, initial=np.inf)
    yield gauge.ratio("spectrum", distance.max(-1, initial=0.0), norm_1(a))
    yield gauge.noise("spectrum", np.linalg.norm(distance, axis=-1), frobenius(a))


def eig(fn: Function, dtype: str, shape: Shape, *, left: bool = True, right: bool = True) -> Harness:
    """`fn(a)` gives complex w in any order, then the left and right eigenvectors asked for, of length 1."""
    batch, n = shape[:-2], shape[-1]
    gauge = Gauge(GENERAL_ITERATION, working(dtype), n)
    sides = ["left"] * left + ["right"] * right

    def judge(a: np.ndarray, w: np.ndarray, *vectors: np.ndarray) -> Measures:
        a, w = a / magnitude(a), w / magnitude(a)[..., 0]
        yield from _power_sums(gauge, a, w.sum(-1), (w * w).sum(-1))
        if not vectors:
            yield from _near_eigenvalues(gauge, a, w)
        for side, v in zip(sides, vectors, strict=True):
            # ‖AV − VW‖₁ / (n ‖A‖₁ eps); on the left, with Aᴴ and the conjugates.
            error = (
                a @ v - v * w[:, None, :] if side == "right" else adjoint(a) @ v - v * w[:, None, :].conj()
            )
            yield gauge.ratio(f"{side}-residual", norm_1(error), norm_1(a))
            yield gauge.noise(f"{side}-residual", frobenius(error), frobenius(a))
            # A sum of n equal squares may be off by a share of n · eps.
            excess = np.abs(np.linalg.norm(v, axis=-2) - 1)
            yield at_most(f"{side}-length", excess / gauge.eps, gauge.thresholds.ratio + n / 2)

    kind = dtypes.complex_of(working(dtype))
    returns = [Spec(kind, (*batch, n))] + [Spec(kind, shape)] * len(sides)
    return contract(
        fn, dtype, batch, draws(_affordable(matrices.NONSYMMETRIC, gauge.n), dtype, shape), returns, judge
    )


def schur(fn: Function, dtype: str, shape: Shape, *, compute_schur_vectors: bool = True) -> Harness:
    """`fn(a)` gives T and a unitary Q with A = QTQᴴ, or T alone. In a real T, blocks hold complex pairs."""
    gauge = Gauge(GENERAL_ITERATION, working(dtype), shape[-1])
    is_real = dtypes.kind(dtype) != "c"

    def judge(a: np.ndarray, t: np.ndarray, q: np.ndarray | None = None) -> Measures:
        a, t = a / magnitude(a), t / magnitude(a)
        yield upper_triangular("structure", t, subdiagonals=int(is_real))
        if is_real:
            below = diagonal_of(t, -1)
            yield holds("blocks", (below[:, 1:] == 0) | (below[:, :-1] == 0), "two blocks overlap")
            # The discriminant's sign, without products: a block may be so small that they underflow.
            above, gap = diagonal_of(t, 1), np.abs(np.diff(diagonal_of(t)))
            opposed = np.sign(below) * np.sign(above) < 0
            pair = opposed & (gap < 2 * np.sqrt(np.abs(below)) * np.sqrt(np.abs(above)))
            yield holds("pairs", (below == 0) | pair, "a block has real eigenvalues")
        if q is None:
            yield from _power_sums(gauge, a, diagonal_of(t).sum(-1), (t * t.mT).sum((-2, -1)))
            yield from gauge.spectrum(np.linalg.svdvals(t), np.linalg.svdvals(a), a, drift=0)
        else:
            yield from gauge.orthonormal("orthogonality", q)
            yield from gauge.residual("residual", a, q @ t @ adjoint(q))

    returns = [result(dtype, *shape)] * (1 + compute_schur_vectors)
    return contract(
        fn,
        dtype,
        shape[:-2],
        draws(_affordable(matrices.NONSYMMETRIC, gauge.n), dtype, shape),
        returns,
        judge,
    )


def _shifted(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Not normal, with eigenvalues well inside the right half-plane."""
    a = matrices.normal(rng, shape, dtype)
    return a / np.linalg.norm(a, 2, axis=(-2, -1), keepdims=True) + 2 * np.eye(shape[-1])


def _is_shift(a: np.ndarray) -> np.ndarray:
    return np.asarray((a == np.eye(a.shape[-1], k=1)).all((-2, -1)) & (a.shape[-1] > 1))


def sqrtm(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives the complex X with X² = A whose eigenvalues lie in the right half-plane."""
    gauge = Gauge(GENERAL_ITERATION, working(dtype), shape[-1])
    families: Families = {
        **matrices.DEFINITE,
        **{name: matrices.NONSYMMETRIC[name] for name in ("normal", "zero", "jordan", "with_nan")},
        "shifted": _shifted,
        # A nilpotent Jordan block has no square root.
        "nilpotent": matrices.one_member(lambda rng, shape, dtype: np.eye(shape[-1], k=1), _shifted),
    }

    def judge(a: np.ndarray, x: np.ndarray) -> Measures:
        a, x = a / magnitude(x) / magnitude(x), x / magnitude(x)
        # ‖A − X²‖₁ / (n ‖X‖₁² eps).
        yield gauge.ratio("residual", norm_1(a - x @ x), norm_1(x) ** 2)
        spectral = np.linalg.svdvals(x).max(-1, initial=0.0)
        yield gauge.noise("residual", frobenius(a - x @ x), spectral * frobenius(x))
        leftmost = -np.linalg.eigvals(x).real.min(-1, initial=0.0)
        yield at_most("principal", relative(leftmost, frobenius(x)), gauge.eps**0.5)

    returns = Spec(dtypes.complex_of(working(dtype)), shape)
    inputs = draws(_affordable(families, gauge.n), dtype, shape)
    return contract(fn, dtype, shape[:-2], inputs, returns, judge, fails=lambda a, x: _is_shift(a))


def solve_sylvester(fn: Function, dtype: str, shape: Shape, *, defective: bool = True) -> Harness:
    """`fn(a, b, c)` gives the X of this shape with AX + XB = C. `defective` adds Jordan blocks."""
    batch, (m, n) = shape[:-2], shape[-2:]
    gauge = Gauge(GENERAL_ITERATION, working(dtype), max(m, n))
    families = {
        "definite": matrices.well_conditioned_definite,
        "identity": matrices.identity,
        "shifted": _shifted,
        **matrices.scaled(matrices.well_conditioned_definite),
        **({"normal": matrices.normal, "jordan": matrices.jordan} if defective else {}),
    }

    def problem(a: Draw, b: Draw) -> Draw:
        return lambda rng: (
            first := a(rng)[0],
            b(rng)[0],
            matrices.normal(rng, shape, dtype) * magnitude(first),
        )

    lefts, rights = (draws(families, dtype, (*batch, size, size)) for size in (m, n))
    inputs = {name: problem(lefts[name], rights[name]) for name in lefts}
    inputs |= derived({"singular": inputs["identity"]}, lambda a, b, c: (a, -b, c))

    def fails(a: np.ndarray, b: np.ndarray, c: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.asarray((a == np.eye(m)).all((-2, -1)) & (b == -np.eye(n)).all((-2, -1)))

    def judge(a: np.ndarray, b: np.ndarray, c: np.ndarray, x: np.ndarray) -> Measures:
        a, b, c = (each / magnitude(a) for each in (a, b, c))
        # ‖C − AX − XB‖₁ / (n (‖A‖₁ + ‖B‖₁) ‖X‖₁ eps).
        error = c - a @ x - x @ b
        yield gauge.ratio("residual", norm_1(error), (norm_1(a) + norm_1(b)) * norm_1(x))
        yield gauge.noise(
            "residual",
            frobenius(error),
            (np.linalg.svdvals(a)[:, 0] + np.linalg.svdvals(b)[:, 0]) * frobenius(x),
        )

    return contract(fn, dtype, batch, inputs, result(dtype, *shape), judge, fails=fails)
