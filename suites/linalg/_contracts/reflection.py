"""Contracts of the operations that are made of Householder reflectors."""

import numpy as np

from jax_conformance import Harness, Spec
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Draw,
    Function,
    by_rule,
    derived,
    draws,
    hermitian_storage,
    real_result,
    result,
    rule_check,
)
from jax_conformance.suites.linalg._matrices import Shape


def qr(
    fn: Function, dtype: str, shape: Shape, *, full_matrices: bool = True, pivoting: bool = False
) -> Harness:
    """`fn(a)` gives Q with orthonormal columns and an upper triangular R; with pivoting, also P."""
    batch, (m, n) = shape[:-2], shape[-2:]
    k = m if full_matrices else min(m, n)
    returns = [result(dtype, *batch, m, k), result(dtype, *batch, k, n)]
    if pivoting:
        returns.append(Spec("int32", (*batch, n)))
    return by_rule(fn, dtype, draws(matrices.GENERAL, dtype, shape), returns, rule_check("qr", dtype))


def _reflectors(dtype: str, shape: Shape, count: int, *others: Shape) -> dict[str, Draw]:
    """The first `count` reflectors of QR factorisations. R and the later ones stay in place, as junk."""

    def factorised(a: np.ndarray, *rest: np.ndarray) -> tuple[np.ndarray, ...]:
        stored, taus = np.linalg.qr(a, mode="raw")
        return stored.mT, taus[..., :count], *rest

    names = "normal", "whole", "identity", "permutation", "nearly_identity", "graded_rows", "zero_column#2"
    inputs = derived(
        draws({name: matrices.GENERAL[name] for name in names}, dtype, shape, *others), factorised
    )
    if "nearly_identity" in inputs:
        below = np.tri(shape[-2], shape[-1], -1, dtype=bool)
        inputs |= derived(
            {"unread_nan": inputs["normal"]}, lambda a, *rest: (np.where(below, a, np.nan), *rest)
        )
    return inputs


def householder_product(fn: Function, dtype: str, shape: Shape, *, reflectors: int | None = None) -> Harness:
    """`fn(a, taus)` gives the leading columns of the product of the reflectors stored below A's diagonal."""
    inputs = _reflectors(dtype, shape, shape[-1] if reflectors is None else reflectors)
    return by_rule(fn, dtype, inputs, result(dtype, *shape), rule_check("householder_product", dtype))


def ormqr(
    fn: Function, dtype: str, shape: Shape, *, width: int, left: bool = True, transpose: bool = False
) -> Harness:
    """`fn(a, taus, c)` gives QC or CQ, or the same with Qᴴ. `width` is the free dimension of C."""
    batch, m = shape[:-2], shape[-2]
    c_shape = (*batch, m, width) if left else (*batch, width, m)
    inputs = _reflectors(dtype, shape, min(shape[-2:]), c_shape)
    if "nearly_identity" in inputs:
        for name, size in matrices.SCALES.items():
            inputs |= derived({name: inputs["normal"]}, lambda a, taus, c, by=size: (a, taus, c * by(dtype)))
    check = rule_check("ormqr", dtype, left=left, transpose=transpose)
    return by_rule(fn, dtype, inputs, result(dtype, *c_shape), check)


def hessenberg(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives H = QᴴAQ with Q's reflectors below its subdiagonal, and their scalar factors."""
    batch, n = shape[:-2], shape[-1]
    returns = result(dtype, *shape), result(dtype, *batch, max(n - 1, 0))
    return by_rule(
        fn, dtype, draws(matrices.NONSYMMETRIC, dtype, shape), returns, rule_check("hessenberg", dtype)
    )


def tridiagonal(fn: Function, dtype: str, shape: Shape, *, lower: bool = True) -> Harness:
    """`fn(a)` gives T = QᴴAQ packed with Q's reflectors, T's two real diagonals, and the scalar factors."""
    batch, n = shape[:-2], shape[-1]
    families, _ = hermitian_storage(matrices.HERMITIAN, n, lower=lower, symmetrize=False)
    short = (*batch, max(n - 1, 0))
    returns = (
        result(dtype, *shape),
        real_result(dtype, *batch, n),
        real_result(dtype, *short),
        result(dtype, *short),
    )
    inputs = draws(families, dtype, shape)
    return by_rule(fn, dtype, inputs, returns, rule_check("tridiagonal", dtype, lower=lower))
