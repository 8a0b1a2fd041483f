"""The Krylov solvers of `jax.scipy.sparse.linalg`: solutions, derivatives, and what they report."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.sparse.linalg
import numpy as np
import scipy.sparse.linalg
from jax import Array
from numpy.random import Generator

from jax_conformance import (
    Derivative,
    Harness,
    Measure,
    Residual,
    Spec,
    at_most,
    dtypes,
    grid,
    harnesses,
    holds,
)
from jax_conformance.harness.semantics.rules.linalg.arrays import frobenius, magnitude, relative
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import rounded
from jax_conformance.suites.linalg._grids import BOTH, FLOAT32, SINGLE, at_full_precision

# More than the 20 vectors that `gmres` keeps, so that no solver ends for want of directions.
ORDER = 37
# A solver stops by a residual of its own, which is updated rather than computed, or is preconditioned.
SLACK = 4
# In eps: a residual of 64, times the slack and the condition number.
SOLVED = 1024
SOLVERS = ["cg", "bicgstab", "gmres"]

full = partial(grid, dtype=FLOAT32, tier="full")


def _sizes(dtype: str) -> dict[str, tuple[float, float]]:
    """Those of A and of b. In reverse mode b is a cotangent, whose size is not the caller's to choose."""
    scales = {name: size(dtype) for name, size in matrices.SCALES.items()}
    return {
        "ordinary": (1, 1),
        "zero_b": (1, 0),
        **{f"{name}_b": (1, size) for name, size in scales.items()},
        "small_a": (scales["small"], 1),
        "large_a": (scales["large"], 1),
        # The squares of b fit the dtype, and its products with x do not.
        "large_a_small_b": (scales["large"], scales["small"] ** 1.6),
    }


@harnesses(
    SOLVERS,
    grid(dtype=FLOAT32, preconditioned=[True]),
    grid(dtype=["float32", "complex128"], preconditioned=BOTH, tier="full"),
)
def krylov(primitive: str, dtype: str, preconditioned: bool) -> Harness:
    """JAX documents ‖b − Ax‖ ≤ tol · ‖b‖. The preconditioner is the inverse of A's diagonal."""
    tol = dtypes.eps(dtype) ** 0.5

    def fn(a: Array, b: Array) -> Array:
        inverse = (lambda r: r / jnp.diagonal(a)) if preconditioned else None
        x: Array = getattr(jax.scipy.sparse.linalg, primitive)(a, b, tol=tol, M=inverse)[0]
        return x

    def draw(a_size: float, b_size: float, rng: Generator) -> list[np.ndarray]:
        a, b = _system(primitive, dtype, rng, is_hard=False)
        return [a * a_size, b * b_size]

    def check(args: Sequence[np.ndarray], x: np.ndarray) -> Iterator[Measure]:
        yield holds("finite", np.isfinite(x), "the solution is NaN or infinite")
        if np.isfinite(x).all():
            a, b = args[0], args[1][:, None]
            unit = magnitude(b)
            residual = relative(frobenius((b - a @ x[:, None]) / unit), frobenius(b / unit))
            yield at_most("residual", residual / tol, SLACK)

    inputs = rounded({name: partial(draw, *sizes) for name, sizes in _sizes(dtype).items()}, dtype)
    return at_full_precision(Harness(fn=fn, inputs=inputs, check=check, returns=Spec(dtype, (ORDER,))))


def _solver(primitive: str, package: Any = jax.scipy, **options: Any) -> Callable[..., Any]:
    given = {name: value for name, value in options.items() if value is not None}
    return partial(getattr(package.sparse.linalg, primitive), **given)


def _solved(
    solve: Callable[..., Any], form: str, a: Array, b: Array, start: Any = None, m: Any = None
) -> Any:
    """As a "pytree", a vector is two leaves of unlike rank, and A and M are functions that mix them."""
    if form == "arrays":
        return solve(a, b, start, M=m)[0]

    def split(vector: Any) -> Any:
        return None if vector is None else {"head": vector[:12].reshape(3, 4), "tail": vector[12:]}

    def joined(tree: Any) -> Any:
        return jnp.concatenate([tree["head"].ravel(), tree["tail"]])

    def operator(matrix: Any) -> Any:
        return None if matrix is None else lambda tree: split(matrix @ joined(tree))

    return joined(solve(operator(a), split(b), split(start), M=operator(m))[0])


def _hermitian_for(primitive: str, a: Any) -> Any:
    return (a + a.conj().T) / 2 if primitive == "cg" else a


def _system(primitive: str, dtype: str, rng: Generator, *, is_hard: bool) -> list[np.ndarray]:
    """Well conditioned. The eigenvalues of a hard one surround 0, so only its inverse preconditions it."""
    a = matrices.well_conditioned_definite(rng, (ORDER, ORDER), dtype)
    if primitive != "cg":
        noise = matrices.normal(rng, a.shape, dtype)
        a = np.linalg.qr(noise)[0] @ a if is_hard else a + noise / (2 * ORDER)
    return [a, matrices.normal(rng, (ORDER,), dtype)]


def _indefinite(a: np.ndarray) -> np.ndarray:
    """Symmetric, with the singular values of `a`, and eigenvalues of both signs."""
    u, sizes, _ = np.linalg.svd(a)
    return np.asarray(u * sizes * np.resize([1, -1], ORDER) @ u.T)


@harnesses(
    SOLVERS,
    grid(dtype=FLOAT32, preconditioner=["none", "rough", "inverse"], variant=["jit", "grad"], tier="full"),
    grid(dtype=["complex64"], preconditioner=["none"], variant=["grad"], tier="full"),
    grid(
        primitive=["gmres"],
        dtype=SINGLE,
        preconditioner=["rough"],
        method=["incremental"],
        variant=["jit", "grad"],
        tier="full",
    ),
    full(preconditioner=["rough"], form=["arrays", "pytree"], warm=[True], variant=["grad"]),
    full(
        primitive=["gmres"],
        preconditioner=["none"],
        method=[None, "incremental"],
        restart=[3],
        variant=["grad"],
    ),
    full(primitive=["bicgstab"], preconditioner=["symmetric_inverse"], variant=["grad"]),
    full(primitive=["gmres"], preconditioner=["symmetric_inverse"], restart=[2], variant=["grad"]),
    aspect="solution",
)
def solution(
    primitive: str,
    dtype: str,
    preconditioner: str,
    method: str | None = None,
    restart: int | None = None,
    form: str = "arrays",
    warm: bool = False,
) -> Harness:
    """Reverse mode solves with the transpose, which needs the transpose of the preconditioner too.

    A symmetric one serves either way, so it shows whether reverse mode is preconditioned at all.
    """
    is_hard, tol = preconditioner.endswith("inverse"), 64 * dtypes.eps(dtype)
    if is_hard and primitive == "gmres":
        restart = restart or 5
    solve = _solver(primitive, tol=tol, maxiter=4 if is_hard else None, restart=restart, solve_method=method)

    def fn(a: Array, b: Array, m: Array, start: Array | None = None) -> Any:
        inverse = None if preconditioner == "none" else m
        return _solved(solve, form, _hermitian_for(primitive, a), b, start, inverse)

    def draw(rng: Generator) -> list[np.ndarray]:
        a, b = _system(primitive, dtype, rng, is_hard=is_hard)
        if preconditioner == "symmetric_inverse":
            a = _indefinite(a)
        rough = np.diag(np.diag(a)) if primitive == "cg" else np.tril(a)
        start = [matrices.normal(rng, (ORDER,), dtype)] if warm else []
        return [a, b, np.linalg.inv(a if is_hard else rough), *start]

    harness = Harness(
        fn=fn,
        inputs=rounded({"ordinary": draw, "ordinary#2": draw}, dtype),
        reference=lambda a, b, *_: np.linalg.solve(_hermitian_for(primitive, a), b),
        tolerance=Residual(SOLVED),
        # The solution depends on neither the preconditioner nor the start, so their slopes must be zero.
        derivative=Derivative(tolerance=SOLVED, wrt=(0, 1, 2, 3) if warm else (0, 1)),
    )
    return at_full_precision(harness)


@harnesses(
    SOLVERS,
    full(dtype=SINGLE, maxiter=[0, 2]),
    full(dtype=SINGLE, maxiter=[2], form=["pytree"]),
    full(primitive=["gmres"], maxiter=[2], method=["incremental"], form=["arrays", "pytree"]),
    aspect="stopped",
)
def stopped_early(
    primitive: str, dtype: str, maxiter: int, method: str | None = None, form: str = "arrays"
) -> Harness:
    """Each method defines its iterates, so SciPy's are the same."""
    options = {"maxiter": maxiter, "restart": 2 if primitive == "gmres" else None}

    def draw(rng: Generator) -> list[np.ndarray]:
        return [*_system(primitive, dtype, rng, is_hard=False), matrices.normal(rng, (ORDER,), dtype)]

    harness = Harness(
        fn=partial(_solved, _solver(primitive, tol=0.0, solve_method=method, **options), form),
        inputs=rounded({"ordinary": draw}, dtype),
        reference=lambda a, b, x: _solver(primitive, scipy, rtol=0, **options)(a, b, x)[0] if maxiter else x,
        tolerance=Residual(SOLVED),
    )
    return at_full_precision(harness)


@harnesses(
    SOLVERS,
    full(form=["arrays", "pytree"]),
    full(primitive=["gmres"], method=["incremental"]),
    aspect="atol",
)
def either_tolerance(primitive: str, dtype: str, method: str | None = None, form: str = "arrays") -> Harness:
    """JAX documents ‖b − Ax‖ ≤ max(tol · ‖b‖, atol). A start that already meets it must be kept."""
    tol, atol = 1e-4, 3e-5
    solve = _solver(
        primitive, tol=tol, atol=atol, solve_method=method, restart=2 if primitive == "gmres" else None
    )

    def allowed(b: np.ndarray) -> float:
        return max(tol * float(np.linalg.norm(b)), atol)

    def draw(b_norm: float, start_gap: float, rng: Generator) -> list[np.ndarray]:
        a, b = _system(primitive, dtype, rng, is_hard=False)
        b, gap = b * b_norm / np.linalg.norm(b), matrices.normal(rng, (ORDER,), dtype)
        return [a, b, np.linalg.solve(a, b - gap * start_gap * allowed(b) / np.linalg.norm(gap))]

    def check(args: Sequence[np.ndarray], x: np.ndarray) -> Iterator[Measure]:
        a, b, start = args
        yield at_most("residual", np.linalg.norm(b - a @ x) / allowed(b), SLACK)
        if np.linalg.norm(b - a @ start) <= allowed(b):
            yield Residual(4).measure("start-kept", x, start, dtype)

    inputs = {
        f"{larger}_{start}": partial(draw, b_norm, start_gap)
        for larger, b_norm in {"atol": 0.01, "tol": 100}.items()
        for start, start_gap in {"met": 0.5, "near": 2 * SLACK, "far": 1000}.items()
    }
    returns = Spec(dtype, (ORDER,))
    return at_full_precision(
        Harness(fn=partial(_solved, solve, form), inputs=rounded(inputs, dtype), check=check, returns=returns)
    )


@harnesses(SOLVERS, grid(dtype=FLOAT32, tier="full"), aspect="info")
def own_report(primitive: str, dtype: str) -> Harness:
    """JAX documents that `info` is None. If it is a number after all, 0 says that the system is solved."""
    order, tol = 6, 1e-3
    solve = _solver(primitive, tol=tol, maxiter=12, restart=3 if primitive == "gmres" else None)
    systems = {
        "solvable": np.diag(np.resize([1, 2], order)),
        "stagnating": np.roll(np.eye(order), 1, 0),
        "inconsistent": np.diag(np.arange(order)),
    }

    def fn(a: Array, b: Array) -> Any:
        x, info = solve(a, b)
        return x, jnp.asarray(info is not None and info == 0)

    def check(args: Sequence[np.ndarray], outputs: Any) -> Iterator[Measure]:
        (a, b), (x, claims_success) = args, outputs
        is_solved = (residual := np.linalg.norm(b - a @ x)) <= SLACK * tol
        if primitive == "gmres" and claims_success:
            yield holds("finite", np.isfinite(x), "info is 0, and the solution is NaN or infinite")
            if np.isfinite(x).all():
                yield at_most(
                    "residual", residual, 1 + tol, lambda _: "info is 0, and the residual has grown from 1"
                )
        if np.array_equal(a, systems["solvable"]):
            yield holds("solved", is_solved, "a diagonal system is not solved")
        yield holds("info", is_solved | ~claims_success, "info is 0, and the system is not solved")

    inputs = {name: lambda rng, a=a: [a, np.eye(order)[0]] for name, a in systems.items()}
    returns = Spec(dtype, (order,)), Spec("bool", ())
    return at_full_precision(Harness(fn=fn, inputs=rounded(inputs, dtype), check=check, returns=returns))
