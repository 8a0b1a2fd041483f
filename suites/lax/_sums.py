"""The error model of sums and sums of products, and the inputs on which it is sharp.

Any order of summation is legal, so n terms may be off by n · eps · Σ|terms|. For a long sum that hides much.
But adding zero is exact, and so is adding whole numbers that fit the accumulator. The allowance is therefore
worked out from the data, for each element, and sparse or whole inputs bring it to a few eps or to nothing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import Close, Comparator, Exact, dtypes, inputs
from jax_conformance.suites.lax._families import nan_last, planted
from jax_conformance.suites.lax._grids import GRADS, Shape

BFLOAT16_BITS = 8
# The bits of a float32 operand that a precision promises: bfloat16, TF32, or all of them.
OPERAND_BITS = {"default": BFLOAT16_BITS, "high": 11, "highest": None}
# Dense fractions are fed only while n · eps stays below this; past it they would judge next to nothing.
LOOSEST = 1 / 8


@dataclass(frozen=True)
class Within(Comparator):
    """|observed - expected| is at most `scale(*args)`, element by element."""

    scale: Callable[..., Any]

    @property
    def tolerance(self) -> float:
        return 1.0

    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        return Close(atol=scale).errors(observed, expected, dtype, None)


def _bits(dtype: str) -> int:
    return int(dtypes.finfo(dtype).nmant) + 1


def _magnitude(values: np.ndarray) -> np.ndarray:
    """|re| + |im|, with zero for what is not finite."""
    size = np.abs(values.real) + np.abs(values.imag) if values.dtype.kind == "c" else np.abs(values * 1.0)
    return np.where(np.isfinite(size), size, 0.0)


def _is_whole(values: np.ndarray, largest: float) -> bool:
    fits = (values == np.round(values)) & (np.abs(values) <= largest)
    return bool(np.all(fits | ~np.isfinite(values)))


@dataclass(frozen=True)
class Sum:
    """A sum of at most `terms` terms, each the product of `factors` operands."""

    accumulator: str
    terms: int
    factors: int = 1
    # How many bits of each operand must count, where a backend may drop the others.
    operand_bits: int | None = None
    # So many eps of the largest sum may land on any element, where an algorithm mixes neighbouring sums.
    spill: int = 0

    @classmethod
    def of_products(cls, operand: str, accumulator: str, terms: int, precision: str) -> "Sum":
        narrowable = dtypes.real_of(operand) == "float32"
        return cls(accumulator, terms, 2, OPERAND_BITS[precision] if narrowable else None)

    @property
    def _parts(self) -> int:
        return 2 if dtypes.kind(self.accumulator) == "c" else 1

    @property
    def _largest_kept(self) -> float:
        """No backend rounds a whole operand up to this size."""
        return 2**BFLOAT16_BITS if self.operand_bits else math.inf

    def tolerance(self, total: Callable[..., Any], operands: Sequence[int] | None = None) -> Comparator:
        """`total` adds up the terms on the host. `operands` are the arguments that are no indices."""
        if not dtypes.is_inexact(self.accumulator):
            return Exact()

        def allowance(*args: np.ndarray) -> Any:
            sizes = {i: _magnitude(args[i]) for i in operands or range(len(args))}
            size = total(*(sizes.get(i, arg) for i, arg in enumerate(args)))
            count = total(*(np.sign(sizes[i]) if i in sizes else arg for i, arg in enumerate(args)))
            # A product that is put together from several passes is rounded more than once.
            roundings = (count + 2 * (self.factors - 1)) * self._parts
            bound = roundings * (dtypes.eps(self.accumulator) * size + dtypes.tiny(self.accumulator))
            if all(_is_whole(args[i], self._largest_kept) for i in sizes):
                bound = np.where(size <= 2 ** _bits(self.accumulator), 0.0, bound)
            elif self.operand_bits:
                # Each factor may be cut off, and not rounded, after `operand_bits`.
                bound = bound + self.factors * 2.0 ** (1 - self.operand_bits) * size
            return bound + self.spill * dtypes.eps(self.accumulator) * np.max(size, initial=0.0)

        return Within(allowance)

    def families(self, variant: str, finite: bool = False) -> list[inputs.Family]:
        if variant in GRADS:
            return [inputs.normal]
        if not dtypes.is_inexact(self.accumulator):
            return [inputs.normal, inputs.large, inputs.integer_extremes, inputs.boolean]
        terms = max(self.terms, 1)
        # What one term may be, if the sum is to fit the accumulator.
        room = 2 ** _bits(self.accumulator) / terms / self._parts**self.factors

        def thinned(rng: Generator, values: np.ndarray, share: float) -> np.ndarray:
            """Zeroes values, so that about `share` of the terms are left."""
            return np.where(rng.random(values.shape) < share ** (1 / self.factors), values, 0)

        def counts(rng: Generator, shape: Shape, dtype: str, signs: Sequence[int]) -> np.ndarray:
            kept = min(
                self._largest_kept / self._parts, 2 ** _bits(dtype) if dtypes.is_inexact(dtype) else 127
            )
            top = max(int(min(room ** (1 / self.factors), kept)), 1)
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
        dense = [inputs.normal, inputs.large] if terms * dtypes.eps(self.accumulator) <= LOOSEST else []
        non_finite = [] if finite else [inputs.with_infinities, inputs.with_nan, nan_last]
        if non_finite and self.factors > 1:
            non_finite.append(inputs.Family("with_infinities#2", "f", among_zeros))
        return [whole, whole_positive, sparse, spiked, sparse_small, *dense, *non_finite]
