"""The softmax and its relatives as formulas on estimates, with their derivatives.

A kernel may shift the logits by any running maximum, but that difference is all that it may round: an offset
that all logits share costs no accuracy.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jax_conformance.harness.semantics.composites.estimates import (
    Axes,
    Estimate,
    function_error,
    step_error,
    underflow,
)

# A weight that may be off by a larger exponent than this is unknown anyway.
LARGEST_EXPONENT = 50


@dataclass(frozen=True)
class Exponentials:
    """Of logits along some axes. A logit of -inf takes no part."""

    logits: Estimate
    axes: Axes
    # The `b` of logsumexp.
    factors: Estimate | None = None

    @cached_property
    def top(self) -> Estimate:
        real = self.logits.value.real
        top = real.max(self.axes, keepdims=True, initial=-np.inf, where=np.isfinite(real))
        error = self.logits.error.max(self.axes, keepdims=True, initial=0, where=real == top)
        return Estimate(np.where(np.isfinite(top), top, 0), error, self.logits.dtype)

    @cached_property
    def gaps(self) -> Estimate:
        gaps = self.logits.value - self.top.value
        # The error of a lone maximum cancels in its own gap.
        is_top = gaps.real == 0
        is_lone = is_top & (is_top.sum(self.axes, keepdims=True) == 1)
        error = np.where(is_lone, 0, self.logits.error + self.top.error)
        error += step_error(self.logits.dtype) * np.abs(gaps)
        return Estimate(gaps, np.where(np.isfinite(gaps), error, 0), self.logits.dtype)

    @cached_property
    def weights(self) -> Estimate:
        gaps, dtype = self.gaps, self.logits.dtype
        most = np.exp(np.minimum(gaps.value.real + gaps.error, LARGEST_EXPONENT))
        weights = np.exp(gaps.value)
        error = most * (1 + function_error("exp", dtype)) - np.abs(weights) + underflow(dtype)
        return Estimate(weights, error, dtype).where(gaps.value.real != -np.inf)

    @cached_property
    def total(self) -> Estimate:
        return (self.weights * self.factors if self.factors else self.weights).sum(self.axes)

    @property
    def least_total(self) -> float:
        """The maximum's own weight, unless terms can cancel."""
        return 0.0 if self.factors or self.logits.value.dtype.kind == "c" else 1.0

    @property
    def is_empty(self) -> Any:
        return (self.logits.value.real == -np.inf).all(self.axes, keepdims=True)

    @property
    def has_cancelled(self) -> Any:
        """Where rounding leaves not even the sign of the sum."""
        size = np.abs(self.total.value)
        return (self.least_total == 0) & (size > 0) & (size < np.inf) & (size < 2 * self.total.error)

    @cached_property
    def shares(self) -> Estimate:
        """Each weight over the sum, without its factor. JAX documents NaN for a row that holds +inf."""
        shares = self.weights * self.total.reciprocal(self.least_total)
        if self.least_total:
            shares = replace(shares, error=np.minimum(shares.error, 1))
        return shares.where(np.isfinite(self.total.value), np.nan)

    @property
    def log_shares(self) -> Estimate:
        return (self.gaps - self.total.log(self.least_total)).where(np.isfinite(self.total.value), np.nan)

    def logsumexp(self, *, of_modulus: bool = False) -> Estimate:
        total = replace(self.total, value=np.abs(self.total.value)) if of_modulus else self.total
        return total.log(self.least_total) + self.top

    @property
    def sign(self) -> Estimate:
        total = self.total
        if total.value.dtype.kind != "c":
            return Estimate.exact(np.sign(total.value), total.dtype)
        modulus = replace(total, value=np.abs(total.value))
        return (total * modulus.reciprocal()).where(total.value != 0)

    def mean(self, values: Estimate) -> Estimate:
        return (self.shares * values).sum(self.axes)

    def slope(self, tangent: Estimate) -> Estimate:
        """The softmax's Jacobian, which is symmetric, times a vector."""
        return self.shares * (tangent - self.mean(tangent))


# Each gives the JVP, the VJP, and the VJP's derivative along the tangent.
def softmax_derivatives(exps: Exponentials, tangent: Estimate, cotangent: Estimate) -> list[Estimate]:
    moved = exps.slope(tangent)
    second = moved * (cotangent - exps.mean(cotangent)) - exps.shares * (moved * cotangent).sum(exps.axes)
    return [moved, exps.slope(cotangent), second]


def log_softmax_derivatives(exps: Exponentials, tangent: Estimate, cotangent: Estimate) -> list[Estimate]:
    total = cotangent.sum(exps.axes)
    return [tangent - exps.mean(tangent), cotangent - exps.shares * total, -exps.slope(tangent) * total]


def logsumexp_derivatives(exps: Exponentials, tangent: Estimate, cotangent: Estimate) -> list[Estimate]:
    return [exps.mean(tangent), exps.shares * cotangent, exps.slope(tangent) * cotangent]


def weighted_derivatives(
    exps: Exponentials, of_logits: Estimate, of_factors: Estimate, cotangent: Estimate
) -> list[Estimate]:
    """Of logsumexp, in the logits and in the factors."""
    assert exps.factors
    moved = exps.mean(exps.factors * of_logits + of_factors)
    in_factors, centred = exps.shares * cotangent, of_logits - moved
    second = [in_factors * (exps.factors * centred + of_factors), in_factors * centred]
    return [moved, in_factors * exps.factors, in_factors, *second]
