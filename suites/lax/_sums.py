"""The inputs on which the error model of sums is sharp: whole numbers, and few terms that are not zero."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from jax_conformance import dtypes, inputs
from jax_conformance.harness.semantics.rules.sums import Sum, precision_of
from jax_conformance.suites.lax._families import nan_last, planted
from jax_conformance.suites.lax._grids import GRADS, Shape

# Dense fractions are fed only while n · eps stays below this; past it they would judge next to nothing.
LOOSEST = 1 / 8


def sum_families(model: Sum, terms: int, variant: str, finite: bool = False) -> list[inputs.Family]:
    """For sums of at most `terms` terms."""
    if variant in GRADS:
        return [inputs.normal]
    if not dtypes.is_inexact(model.accumulator):
        return [inputs.normal, inputs.large, inputs.integer_extremes, inputs.boolean]
    terms = max(terms, 1)
    # What one term may be, if the sum is to fit the accumulator.
    room = 2**model.bits / terms / model.parts**model.factors

    def thinned(rng: Generator, values: np.ndarray, share: float) -> np.ndarray:
        """Zeroes values, so that about `share` of the terms are left."""
        return np.where(rng.random(values.shape) < share ** (1 / model.factors), values, 0)

    def counts(rng: Generator, shape: Shape, dtype: str, signs: Sequence[int]) -> np.ndarray:
        kept = min(
            model.largest_kept / model.parts, 2 ** precision_of(dtype) if dtypes.is_inexact(dtype) else 127
        )
        top = max(int(min(room ** (1 / model.factors), kept)), 1)
        real, imaginary = rng.integers(1, top + 1, (2, *shape)) * rng.choice(signs, (2, *shape))
        values = real + 1j * imaginary if dtypes.kind(dtype) == "c" else real
        return np.asarray(values) if room >= 1 else thinned(rng, values, room / 2)

    @inputs.family("iufc")
    def whole(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return counts(rng, shape, dtype, [-1, 1])

    @inputs.family("iufc")
    def whole_positive(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        """The sum takes up nearly all of the accumulator's bits."""
        return counts(rng, shape, dtype, [1])

    @inputs.family("iufc")
    def sparse(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        """About three terms a sum, at full precision."""
        return thinned(rng, dtypes.widen(inputs.nonzero(rng, shape, dtype)), 3 / terms)

    @inputs.family("fc")
    def sparse_small(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return thinned(rng, dtypes.widen(inputs.small(rng, shape, dtype)), 3 / terms)

    def with_spike(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        """One large value, which a running total or a shared scale lets into the sums that lack it."""
        spike = min(dtypes.eps(dtype) ** -0.75, dtypes.huge(dtype) ** 0.3)
        return planted(sparse(rng, shape, dtype), int(rng.integers(2**31)), spike)

    def among_zeros(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        """Zero times infinity is NaN, which a kernel that skips zeros loses."""
        values = inputs.with_infinities(rng, shape, dtype)
        return np.where(np.isfinite(values) & (rng.random(shape) < 0.5), 0, dtypes.widen(values))

    spiked = inputs.Family("sparse#2", "fc", with_spike)
    dense = [inputs.normal, inputs.large] if terms * 2.0 ** (1 - model.bits) <= LOOSEST else []
    non_finite = [] if finite else [inputs.with_infinities, inputs.with_nan, nan_last]
    if non_finite and model.factors > 1:
        non_finite.append(inputs.Family("with_infinities#2", "f", among_zeros))
    return [whole, whole_positive, sparse, spiked, sparse_small, *dense, *non_finite]
