"""αAAᵀ + βC, of which only the lower triangle is defined."""

from collections.abc import Sequence

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Within
from jax_conformance.harness.semantics.rule import Rule, Rules
from jax_conformance.harness.semantics.rules.elements import double


def _reference(a: np.ndarray, c: np.ndarray, *, alpha: float, beta: float) -> np.ndarray:
    a, c = double(a), double(c)
    product = a @ a.mT
    undefined = np.broadcast_to(~np.tri(c.shape[-1], dtype=bool), c.shape)
    # BLAS does not read a term whose factor is zero, and plain arithmetic does.
    for factor, term in (alpha, product), (beta, c):
        undefined = undefined | (factor == 0) & ~np.isfinite(term)
    return np.ma.masked_array(alpha * product + beta * c, undefined)


def _unit(a: np.ndarray, c: np.ndarray, alpha: float, beta: float, dtype: str) -> np.ndarray:
    """eps · Σ|terms|."""
    a = np.abs(double(a))
    total = abs(alpha) * a @ a.mT + abs(beta) * np.abs(double(c))
    return np.asarray(dtypes.eps(dtype) * np.nan_to_num(total, posinf=0) + dtypes.tiny(dtype))


def _bound(*, alpha: float, beta: float, operand_dtypes: Sequence[str]) -> Within:
    """Any order of summation, and the roundings of α and β."""
    return Within(lambda a, c: (a.shape[-1] + 3) * _unit(a, c, alpha, beta, operand_dtypes[0]))


def _noise(
    a: np.ndarray, c: np.ndarray, *, alpha: float, beta: float, operand_dtypes: Sequence[str]
) -> np.ndarray:
    return _unit(a, c, alpha, beta, operand_dtypes[0])


RULES: Rules = {"symmetric_product": Rule(_reference, _bound, noise=_noise)}
