"""Contracts on D A D⁻¹, for the functions that can be computed about as well there as at A.

The arguments are A and the ratios dᵢ / dⱼ, which are powers of two. The program multiplies them.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Measure, Residual, Spec, at_most, dtypes, oracle_for
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.linalg.arrays import frobenius, norm_1
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import Function
from jax_conformance.suites.linalg._contracts.functions import exponential
from jax_conformance.suites.linalg._matrices import Family

# For each input: the smallest ratio, as a power of eps, and the order of the scales along the diagonal.
Spreads = Mapping[str, tuple[float, str]]
_SPREADS: Spreads = {
    f"{name}_{order}": (power, order)
    for name, power in {"unbalanced": 0.7, "far_unbalanced": 1.5}.items()
    for order in ("falling", "rising", "shuffled")
}
# Further out, too many squarings leave nothing of the answer, and no limitation could bound that.
_EXPM_SPREADS: Spreads = {
    "unbalanced_falling": (0.9, "falling"),
    "unbalanced_rising": (0.4, "rising"),
    "unbalanced_shuffled": (0.4, "shuffled"),
}


def _inputs(family: Family, dtype: str, n: int, spreads: Spreads = _SPREADS) -> dict[str, Any]:
    def draw(power: float, order: str, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        d = matrices.grades(rng, n, dtypes.eps(dtype) ** power)
        d = {"falling": np.sort(d)[::-1], "rising": np.sort(d), "shuffled": d}[order]
        ratios = dtypes.cast(d[:, None] / d, dtypes.real_of(dtype))
        return dtypes.cast(family(rng, (n, n), dtype), dtype), ratios

    return {name: partial(draw, *spread) for name, spread in spreads.items()}


def _dense(rng: Generator, shape: matrices.Shape, dtype: str) -> np.ndarray:
    """Entries of one size, so that A is itself balanced. Its 1-norm is about 1."""
    return matrices.phases(rng, shape, dtype) * rng.uniform(0.5, 1.5, shape) / shape[-1]


def eig(fn: Function, dtype: str, n: int, *, vectors: bool) -> Harness:
    """Balancing recovers A, so the values, and the vectors with D taken out, meet A's own contract."""
    sides = {"compute_left_eigenvectors": vectors, "compute_right_eigenvectors": vectors}
    of_balanced = oracle_for("eig", dtype, **sides).check

    def rescaled(v: np.ndarray, by: np.ndarray) -> np.ndarray:
        return v * by * (np.linalg.norm(v, axis=0) / np.linalg.norm(v * by, axis=0))

    def check(args: Arrays, outputs: Any) -> Iterable[Measure]:
        assert of_balanced is not None
        (w, *found), d = jax.tree.leaves(outputs), args[1][:, :1]
        return of_balanced(args[:1], [w, *map(rescaled, found, (d, 1 / d))])

    kind = dtypes.complex_of(dtype)
    returns = [Spec(kind, (n,))]
    if vectors:
        returns += [Spec(kind, (n, n))] * 2
    return Harness(
        fn=lambda a, ratios: fn(a * ratios),
        inputs=_inputs(_dense, dtype, n),
        check=check,
        returns=returns,
    )


def expm(fn: Function, dtype: str, n: int) -> Harness:
    """The usual bound, with ‖A⁶‖₁^(1/6) in place of ‖A‖₁. The count of squarings need not exceed that."""

    def check(args: Arrays, x: np.ndarray) -> Iterable[Measure]:
        a, ratios = args
        exact = dtypes.widen(exponential(dtypes.extend(a))) * ratios
        growth = 8 * max(norm_1(np.linalg.matrix_power(a, 6) * ratios) ** (1 / 6), 1)
        error = frobenius(x - exact) / (frobenius(exact) * growth * dtypes.eps(dtype))
        yield at_most("values", error, 6 + n**0.5, lambda _: f"observed {x[0, 0]}, expected {exact[0, 0]}")

    return Harness(
        fn=lambda a, ratios: fn(a * ratios),
        inputs=_inputs(_dense, dtype, n, _EXPM_SPREADS),
        check=check,
        returns=Spec(dtype, (n, n)),
    )


def matrix_power(fn: Function, dtype: str, n: int, *, power: int) -> Harness:
    """Products commute with D, so each element is as accurate as at A."""
    return Harness(
        fn=lambda a, ratios: fn(a * ratios),
        inputs=_inputs(matrices.unitary, dtype, n),
        reference=lambda a, ratios: np.linalg.matrix_power(a, power) * ratios,
        tolerance=Residual(power * (2 + n**0.5), scale=lambda a, ratios: ratios),
    )
