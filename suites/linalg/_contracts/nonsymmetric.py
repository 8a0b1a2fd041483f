"""Contracts of the general eigenproblem, and of what is computed from a Schur form."""

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Spec, at_most, dtypes
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    frobenius,
    magnitude,
    norm_1,
    relative,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    GENERAL_ITERATION,
    Gauge,
    Measures,
)
from jax_conformance.harness.semantics.rules.linalg.nonsymmetric import eigenvector_sides
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Draw,
    Function,
    by_rule,
    contract,
    derived,
    draws,
    result,
    rule_check,
    working,
)
from jax_conformance.suites.linalg._matrices import Families, Shape


def _without_slow(families: Families, n: int) -> Families:
    """On a NaN, QR iteration rightly runs to its limit of 30n sweeps, which takes minutes at order 100."""
    return {name: family for name, family in families.items() if n <= 9 or not name.startswith("with_")}


def eig(fn: Function, dtype: str, shape: Shape, *, left: bool = True, right: bool = True) -> Harness:
    """`fn(a)` gives complex w in any order, then the left and right eigenvectors asked for, of length 1."""
    batch, n = shape[:-2], shape[-1]
    check = rule_check("eig", dtype, compute_left_eigenvectors=left, compute_right_eigenvectors=right)
    kind = dtypes.complex_of(working(dtype))
    returns = [Spec(kind, (*batch, n))] + [Spec(kind, shape) for _ in eigenvector_sides(left, right)]
    return by_rule(fn, dtype, draws(_without_slow(matrices.NONSYMMETRIC, n), dtype, shape), returns, check)


def schur(fn: Function, dtype: str, shape: Shape, *, compute_schur_vectors: bool = True) -> Harness:
    """`fn(a)` gives T and a unitary Q with A = QTQᴴ, or T alone. In a real T, blocks hold complex pairs."""
    families = {**matrices.NONSYMMETRIC, "unbalanced": matrices.unbalanced(matrices.normal, 1)}
    inputs = draws(_without_slow(families, shape[-1]), dtype, shape)
    returns = [result(dtype, *shape)] * (2 if compute_schur_vectors else 1)
    return by_rule(fn, dtype, inputs, returns, rule_check("schur", dtype))


def _shifted(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Not normal, with eigenvalues well inside the right half-plane."""
    a = matrices.normal(rng, shape, dtype)
    return a / np.linalg.norm(a, 2, axis=(-2, -1), keepdims=True) + 2 * np.eye(shape[-1])


# A unitary reduction cannot balance. Past this spread its rounding errors may move an eigenvalue to zero.
_unbalanced = matrices.unbalanced(_shifted, 0.4)


def _is_shift(a: np.ndarray) -> np.ndarray:
    return np.asarray((a == np.eye(a.shape[-1], k=1)).all((-2, -1)) & (a.shape[-1] > 1))


def sqrtm(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives the complex X with X² = A whose eigenvalues lie in the right half-plane."""
    gauge = Gauge(GENERAL_ITERATION, working(dtype), shape[-1])
    families: Families = {
        **matrices.DEFINITE,
        **{name: matrices.NONSYMMETRIC[name] for name in ("normal", "zero", "jordan", "with_nan")},
        "shifted": _shifted,
        "unbalanced": _unbalanced,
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
    inputs = draws(_without_slow(families, gauge.n), dtype, shape)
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
    }
    if defective:
        families |= {"normal": matrices.normal, "jordan": matrices.jordan, "unbalanced": _unbalanced}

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
