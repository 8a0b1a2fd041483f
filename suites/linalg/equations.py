"""Square systems of linear equations."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._differentiable import through_custom_linear_solve
from jax_conformance.suites.linalg._grids import (
    BLOCKED,
    BOTH,
    COMPLEX64,
    DOUBLE,
    FLOAT32,
    LAPACK,
    SINGLE,
    UNUSUAL,
    at_full_precision,
    basic,
    thorough,
)
from jax_conformance.suites.linalg._matrices import Shape

_SIDES: dict[str, Any] = {"left_side": BOTH, "lower": BOTH, "transpose_a": BOTH}


@harnesses(
    "triangular_solve",
    *thorough(switches=(32, 33, 128, 129, 257, 515)),
    grid(dtype=COMPLEX64, n=[5], **_SIDES, conjugate_a=BOTH, unit_diagonal=BOTH, tier="smoke"),
    grid(dtype=FLOAT32, n=[5], **_SIDES, unit_diagonal=BOTH),
    grid(dtype=FLOAT32, n=[5], conjugate_a=[True]),
    grid(dtype=FLOAT32, n=[BLOCKED], **_SIDES),
    grid(dtype=COMPLEX64, n=[BLOCKED], **_SIDES, conjugate_a=[True], unit_diagonal=BOTH),
    grid(dtype=COMPLEX64, n=[9], batch=[(5,)], left_side=BOTH, transpose_a=BOTH, conjugate_a=[True]),
    grid(dtype=FLOAT32, n=[9], columns=[None, 0, 1, 300], left_side=BOTH),
    grid(dtype=FLOAT32, n=[5], left_side=BOTH, variant=["vmap"], vmap_only=[1]),
    grid(dtype=DOUBLE, n=[5], **_SIDES, conjugate_a=BOTH, unit_diagonal=BOTH, tier="full"),
)
def triangular_solve(
    dtype: str,
    n: int,
    batch: Shape = (),
    columns: int | None = 4,
    left_side: bool = True,
    lower: bool = True,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Harness:
    options: dict[str, Any] = {
        "left_side": left_side,
        "lower": lower,
        "transpose_a": transpose_a,
        "conjugate_a": conjugate_a,
        "unit_diagonal": unit_diagonal,
    }
    fn = partial(lax.linalg.triangular_solve, **options)
    return contracts.triangular_solve(fn, dtype, (*batch, n, n), columns=columns, **options)


@harnesses(
    "tridiagonal_solve",
    *thorough(switches=(33, 257, 515)),
    grid(dtype=FLOAT32, n=[9], perturb_singular=[True], tier="smoke"),
    grid(dtype=LAPACK, n=[2, 67], perturb_singular=[True]),
    grid(dtype=FLOAT32, n=[9], batch=[(), (5,)], columns=[1, 70], perturb_singular=BOTH),
)
def tridiagonal_solve(
    dtype: str, n: int, batch: Shape = (), columns: int = 4, perturb_singular: bool = False
) -> Harness:
    fn = partial(lax.linalg.tridiagonal_solve, perturb_singular=perturb_singular)
    return contracts.tridiagonal_solve(
        fn, dtype, (*batch, n, n), columns=columns, perturb_singular=perturb_singular
    )


@harnesses(
    "custom_linear_solve",
    grid(dtype=FLOAT32, n=[9], tier="smoke"),
    grid(dtype=FLOAT32, n=[9], symmetric=BOTH, has_aux=BOTH),
    grid(dtype=LAPACK, n=[9]),
    grid(dtype=FLOAT32, n=[5], has_aux=[True], variant=["vmap", "eager"]),
    grid(dtype=FLOAT32, n=[5], variant=["vmap"], vmap_only=[1]),
)
def custom_linear_solve(dtype: str, n: int, symmetric: bool = False, has_aux: bool = False) -> Harness:
    fn = partial(through_custom_linear_solve, symmetric=symmetric, has_aux=has_aux)
    return contracts.solve(fn, dtype, (n, n), assume_a="her" if symmetric else "gen")


@harnesses(
    "solve",
    *basic(smoke=67, sizes=(0, 1, 2, 4, 257)),
    grid(dtype=UNUSUAL, n=[3], batch=[(16,)]),
    grid(dtype=FLOAT32, n=[9], columns=[None, 1, 70]),
    grid(dtype=FLOAT32, n=[5], variant=["vmap", "eager", "export"]),
    grid(dtype=FLOAT32, n=[8], variant=["sharded"], layout=["y", "xy"]),
    grid(dtype=FLOAT32, n=[1025], tier="full"),
)
def solve(dtype: str, n: int, batch: Shape = (), columns: int | None = 4) -> Harness:
    return contracts.solve(jnp.linalg.solve, dtype, (*batch, n, n), columns=columns)


@harnesses(
    "solve",
    grid(dtype=SINGLE, n=[9], assume_a=["her", "pos"], lower=BOTH),
    grid(dtype=FLOAT32, n=[9], assume_a=["gen", "sym"], lower=[False]),
    aspect="scipy",
)
def scipy_solve(dtype: str, n: int, assume_a: str, lower: bool) -> Harness:
    fn = partial(jax.scipy.linalg.solve, assume_a=assume_a, lower=lower)
    # A real symmetric matrix is Hermitian.
    return contracts.solve(fn, dtype, (n, n), columns=4, assume_a=assume_a.replace("sym", "her"), lower=lower)


@harnesses("inv", *basic(sizes=(0, 1, 2, 4, 131)), grid(dtype=UNUSUAL, n=[3], batch=[(16,)]))
def inv(dtype: str, n: int, batch: Shape = ()) -> Harness:
    return contracts.inv(jnp.linalg.inv, dtype, (*batch, n, n))


@harnesses("cho_solve", *basic(), grid(dtype=SINGLE, n=[9], lower=BOTH, columns=[None, 4]))
def cho_solve(dtype: str, n: int, batch: Shape = (), columns: int | None = 4, lower: bool = True) -> Harness:
    def fn(c: Array, b: Array) -> Array:
        return jax.scipy.linalg.cho_solve((c, lower), b)

    return contracts.cho_solve(fn, dtype, (*batch, n, n), columns=columns, lower=lower)


@harnesses("lu_solve", *basic(), grid(dtype=SINGLE, n=[9], trans=[0, 1, 2], columns=[None, 4]))
def lu_solve(dtype: str, n: int, batch: Shape = (), columns: int | None = 4, trans: int = 0) -> Harness:
    def fn(packed: Array, swaps: Array, b: Array) -> Array:
        return jax.scipy.linalg.lu_solve((packed, swaps), b, trans)

    return contracts.lu_solve(fn, dtype, (*batch, n, n), columns=columns, trans=trans)


@harnesses(
    "solve_sylvester",
    grid(dtype=FLOAT32, shape=[(9, 5)], method=["schur"], tier="smoke"),
    grid(dtype=LAPACK, shape=[(5, 9)], method=["schur", "eigen"]),
    grid(dtype=FLOAT32, shape=[(1, 1), (33, 33)], method=["schur"]),
    grid(dtype=FLOAT32, shape=[(3, 2)], method=["schur"], variant=["vmap"]),
)
def solve_sylvester(dtype: str, shape: Shape, method: str) -> Harness:
    fn = partial(jax.scipy.linalg.solve_sylvester, method=method)
    # JAX documents that the method of eigenvectors loses accuracy where those are ill-conditioned.
    return at_full_precision(contracts.solve_sylvester(fn, dtype, shape, defective=method == "schur"))
