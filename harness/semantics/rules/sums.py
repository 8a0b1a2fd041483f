"""The error model of sums and sums of products.

Any order of summation is legal, so n terms may be off by n · eps · Σ|terms|. For a long sum that hides much.
But adding zero is exact, and so is adding whole numbers that fit the accumulator. The allowance is therefore
worked out from the data, for each element, and sparse or whole inputs bring it to a few eps or to nothing.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Within
from jax_conformance.harness.model.formats import limits
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.unspecified import unless_it_overflows

BFLOAT16_BITS = 8
# `total(*args)` adds up the terms on the host.
Total = Callable[..., Any]


def precision_of(dtype: Any) -> int:
    """The bits of a significand."""
    return int(limits(dtype).nmant) + 1


def magnitude(values: Any) -> np.ndarray:
    """|re| + |im| in a new array of doubles, with zero for what is not finite."""
    values = np.asarray(values)
    size = np.asarray(np.abs(values.real.astype(np.float64, copy=False)))
    if values.dtype.kind == "c":
        size += np.abs(values.imag)
    if not np.isfinite(size.max(initial=0.0)):
        size[~np.isfinite(size)] = 0.0
    return size


def is_whole(values: np.ndarray, largest: float = math.inf) -> bool:
    def fits(part: np.ndarray) -> bool:
        part = part if dtypes.is_inexact(part.dtype) else part.astype(np.float64)
        return bool(np.all((part == np.round(part)) & (np.abs(part) <= largest) | ~np.isfinite(part)))

    # The first few elements settle it for nearly every large array.
    return fits(values.flat[:64]) and fits(values)


def unless_out_of_range(errors: Any, observed: Any, expected: Any, dtype: np.dtype, scale: Any) -> np.ndarray:
    """An infinite `scale` marks a result that leaves the range of the dtype in some order of evaluation."""
    is_open = np.isinf(scale)
    if not is_open.any():
        return np.asarray(errors)
    # No order removes an infinity or a NaN of the operands. In doubles, the reference may have made its own.
    if dtypes.real_of(dtype) != "float64":
        is_open = is_open & (np.isfinite(expected) | ~np.isfinite(observed))
    return np.where(is_open, 0.0, errors)


@dataclass(frozen=True)
class SumWithin(Within):
    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        errors = super().errors(observed, expected, dtype, scale)
        return unless_out_of_range(errors, observed, expected, dtype, scale)


@dataclass(frozen=True)
class Sum:
    """A sum of terms, each the product of `factors` operands."""

    accumulator: str
    factors: int = 1
    _: KW_ONLY
    # The positions of the arguments that are no indices; by default, all.
    operands: Sequence[int] | None = None
    # How many bits of each operand must count, where a backend may drop the others.
    operand_bits: int | None = None
    # How many bits of each partial sum must count, where that is fewer than the accumulator's type has.
    sum_bits: int | None = None
    # The type that the program has asked the operands to be converted to.
    converted_to: str | None = None
    # The result's type, where it is narrower than the accumulator.
    rounded_to: str | None = None
    # So many eps of the largest sum may land on any element, where an algorithm mixes neighbouring sums.
    spill: int = 0

    @property
    def parts(self) -> int:
        return 2 if dtypes.kind(self.accumulator) == "c" else 1

    @property
    def bits(self) -> int:
        return self.sum_bits or precision_of(self.accumulator)

    @property
    def largest_kept(self) -> float:
        """No backend rounds a whole operand up to this size."""
        return 2 ** min(self.operand_bits, BFLOAT16_BITS) if self.operand_bits else math.inf

    @property
    def _largest_exact(self) -> int:
        return int(2 ** (precision_of(self.rounded_to) if self.rounded_to else self.bits))

    def bound(self, total: Total) -> Comparator:
        if dtypes.is_inexact(self.accumulator):
            return SumWithin(partial(self.allowance, total))
        return unless_it_overflows(lambda *args: _with(total, args, self._sizes(args)), self.accumulator)

    def allowance(self, total: Total, *args: np.ndarray) -> Any:
        """The worst error of each element. It is infinite where a partial sum may overflow."""
        sizes, eps = self._sizes(args), dtypes.eps(self.accumulator)
        size = _with(total, args, sizes)
        lost = self._lost_in_conversion(total, args, sizes)
        count = self._count(total, args, sizes)
        # A product that is put together from several passes is rounded more than once.
        roundings = (count + 2 * (self.factors - 1)) * self.parts
        bound = roundings * (2.0 ** (1 - self.bits) * size + dtypes.tiny(self.accumulator)) + lost
        if self.rounded_to:
            bound = bound + dtypes.eps(self.rounded_to) * size + dtypes.tiny(self.rounded_to)
        if all(is_whole(args[i], self.largest_kept) for i in sizes):
            bound = np.where(size <= self._largest_exact, lost, bound)
        elif self.operand_bits:
            # Each factor may be cut off, and not rounded, after `operand_bits`.
            bound = bound + self.factors * 2.0 ** (1 - self.operand_bits) * size
        if self.spill:
            bound = bound + self.spill * eps * np.max(size, initial=0.0)
        may_overflow = (size + np.minimum(bound, size) > dtypes.huge(self.accumulator)) & (roundings > 1)
        return np.where(may_overflow, np.inf, bound)

    def noise(self, total: Total, *args: np.ndarray) -> Any:
        """A typical error: eps · (|y| / 2 + √K / 4 · max(|y|, ‖terms‖₂)) for K terms that are not zero."""
        if not dtypes.is_inexact(self.accumulator):
            return 0.0
        sizes = self._sizes(args)
        result = magnitude(_with(total, args, {i: double(args[i]) for i in sizes}))
        are_whole = all(is_whole(args[i], self.largest_kept) for i in sizes)
        is_exact = are_whole and _with(total, args, sizes) <= self._largest_exact
        # Only doubles can be so large or small that their squares leave the range.
        unit = 1.0
        if dtypes.real_of(self.accumulator) == "float64":
            peaks = [float(each.max(initial=0.0)) or 1.0 for each in sizes.values()]
            peaks = peaks if self.factors > 1 else [max(peaks)] * len(peaks)
            sizes = {i: np.divide(x, by, out=x) for (i, x), by in zip(sizes.items(), peaks, strict=True)}
            unit = math.prod(peaks[: self.factors])
        norm = unit * np.sqrt(_with(total, args, {i: np.square(x, out=x) for i, x in sizes.items()}))
        count = self._count(total, args, sizes)
        noise = dtypes.eps(self.accumulator) * (result / 2 + np.sqrt(count) / 4 * np.maximum(result, norm))
        if self.operand_bits:
            noise = noise + 2.0**-self.operand_bits * norm
        if self.rounded_to:
            noise = noise + dtypes.eps(self.rounded_to) * result / 2
        return np.where(is_exact | (count * self.factors <= 1), 0.0, magnitude(noise))

    def _count(self, total: Total, args: Sequence[np.ndarray], sizes: Mapping[int, np.ndarray]) -> Any:
        """Of the terms that are not zero. A product of matrices is twice as quick in single precision."""
        is_single = self.factors > 1 and max(each.size for each in sizes.values()) <= 2**24
        ones = {i: np.asarray(each > 0, np.float32 if is_single else np.float64) for i, each in sizes.items()}
        return np.asarray(_with(total, args, ones), np.float64)

    def _sizes(self, args: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        return {i: magnitude(args[i]) for i in self.operands or range(len(args))}

    def _lost_in_conversion(self, total: Total, args: Any, sizes: Mapping[int, np.ndarray]) -> Any:
        """What operands outside the range of `converted_to` can cost."""
        lost: Any = 0.0
        if self.converted_to is None:
            return lost
        for i, size in sizes.items():
            if size.max(initial=0.0) > dtypes.huge(self.converted_to):
                return np.inf
            if (flushed := np.where(size < dtypes.tiny(self.converted_to), size, 0.0)).any():
                lost = lost + _with(total, args, {**sizes, i: flushed})
        return lost


def _with(total: Total, args: Sequence[np.ndarray], others: Mapping[int, np.ndarray]) -> Any:
    return total(*(others.get(i, arg) for i, arg in enumerate(args)))
