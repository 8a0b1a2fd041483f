"""Your own kernel under the built-in checks: its parts, one sweep, and the whole.

jax-conformance --device=cpu --suite=examples/jacobi_suite.py
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jacobi
import jax.numpy as jnp
import numpy as np

from jax_conformance import (
    Budget,
    Harness,
    Measure,
    Residual,
    Spec,
    Ulp,
    at_most,
    dtypes,
    families,
    grid,
    harnesses,
    holds,
    inputs,
)
from jax_conformance.suites.linalg import contracts


@harnesses(
    "jacobi_eigh",
    grid(dtype=["float32"], n=[9], sort=[True], tier="smoke"),
    grid(dtype=["float32"], n=[1, 4, 33], sort=[True]),
    grid(dtype=["float32", "float64"], n=[16], sort=[False]),
    grid(dtype=["float32"], n=[4], sort=[True], variant=["vmap"]),
)
def whole(dtype: str, n: int, sort: bool) -> Harness:
    fn = partial(jacobi.eigh, sort_eigenvalues=sort)
    return contracts.eigh(fn, dtype, (n, n), symmetrize_input=False, sort_eigenvalues=sort)


@harnesses("rotation_sets", grid(dtype=["int32"], n=[10], tier="smoke"), grid(dtype=["int32"], n=[2, 64]))
def rotation_sets(n: int) -> Harness:
    def check(args: Any, rounds: np.ndarray) -> Iterator[Measure]:
        yield holds("disjoint", np.sort(rounds.reshape(n - 1, n)) == np.arange(n), "not each index once")
        met = {frozenset(pair) for pair in rounds.mT.reshape(-1, 2).tolist()}
        yield holds("complete", len(met) == n * (n - 1) // 2, "some pair never meets")

    return Harness(
        fn=jacobi.rotation_sets,
        inputs={"shuffled": lambda rng: (rng.permutation(n).astype(np.int32),)},
        check=check,
        returns=Spec("int32", (n - 1, 2, n // 2)),
    )


@harnesses("symmetric_schur", grid(dtype=["float32"], tier="smoke"), grid(dtype=["float64"]))
def symmetric_schur(dtype: str) -> Harness:
    shape = (500,)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        (app, apq, aqq), (c, s) = args, outputs
        yield Ulp(8).measure("unit", c**2 + s**2, 1.0, dtype)
        yield holds("smaller", np.abs(s) <= c * (1 + 8 * dtypes.eps(dtype)), "the angle is over 45 degrees")
        left = apq * (c**2 - s**2) + (app - aqq) * c * s
        yield Residual(8).measure("cleared", left, 0.0, dtype, scale=apq)

    return Harness(
        fn=jacobi.symmetric_schur,
        inputs=families(shape, dtype, inputs.FINITE, others=[shape, shape]),
        check=check,
        returns=(Spec(dtype, shape), Spec(dtype, shape)),
    )


@harnesses("sweep", grid(dtype=["float32"], n=[64], tier="smoke"))
def sweep(dtype: str, n: int) -> Harness:
    def symmetric(family: inputs.Family, rng: np.random.Generator) -> tuple[np.ndarray]:
        a = family(rng, (n, n), dtype)
        return (a + a.T,)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        (a,), (b, v) = args, outputs
        limit = Residual(4 * n**0.5)
        yield holds("symmetry", b == b.T, "the result is not symmetric")
        yield limit.measure("spectrum", np.linalg.eigvalsh(b), np.linalg.eigvalsh(a), dtype)
        yield limit.measure("similarity", v @ b @ v.T, a, dtype, scale=np.linalg.norm(a, 2))
        before, after = (np.linalg.norm(np.triu(each, 1)) for each in (a, b))
        yield at_most("progress", after / before, 0.75)

    return Harness(
        fn=lambda a: jacobi.sweep(a, jnp.eye(n, dtype=dtype)),
        inputs={
            each.name: partial(symmetric, each) for each in (inputs.normal, inputs.with_ties, inputs.small)
        },
        check=check,
        returns=(Spec(dtype, (n, n)), Spec(dtype, (n, n))),
        # The compiler counts a loop's body once, so this is the cost of one round. Rotating by dense
        # matrix products would take 6n³ flops.
        budget=Budget(flops=45 * n**2, bytes=150 * n**2),
    )
