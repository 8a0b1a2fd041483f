"""How wrong a known fault may be. Every failed element must be within the limits of some bound."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.deviations import KINDS, Deviation, Values

# What can be said of an observed value besides its kind.
RELATIONS = ("other-sign", "copied")


@dataclass(frozen=True)
class Interval:
    """Inclusive. It holds a complex value by its modulus."""

    min: float = -math.inf
    max: float = math.inf


# Kinds of value and intervals, of which a value must be in one. Empty admits every value.
ValueSet = tuple[str | Interval, ...]


@dataclass(frozen=True)
class Limits:
    """All that are given must hold."""

    error: float | None = None
    absolute: float | None = None
    relative: float | None = None
    share: float | None = None
    observed: ValueSet = ()
    expected: ValueSet = ()
    args: Mapping[int, ValueSet] = field(default_factory=dict)

    def admits(self, deviation: Deviation) -> np.ndarray:
        """For each failed element. The share is left to `within`."""
        if self == Limits():
            # With no limit there is only the check's name, which is enough for a yes-or-no check alone.
            return ~np.isfinite(deviation.errors) & (deviation.observed is None)
        admitted = np.ones(deviation.errors.shape, bool)
        if self.error is not None:
            admitted &= deviation.errors <= self.error
        if self.absolute is not None:
            admitted &= deviation.absolute <= self.absolute
        if self.relative is not None:
            admitted &= deviation.relative <= self.relative
        operands = dict(enumerate(deviation.operands))
        conditions = [(self.observed, deviation.observed), (self.expected, deviation.expected)]
        conditions += [(wanted, operands.get(position)) for position, wanted in self.args.items()]
        for wanted, values in conditions:
            if wanted and not values:
                admitted[:] = False
            elif wanted and values:
                admitted &= np.any([_is_in(item, values, deviation) for item in wanted], axis=0)
        return admitted


def within(bounds: Sequence[Limits], deviation: Deviation) -> bool:
    return not outside(bounds, deviation).any()


@np.errstate(all="ignore")
def outside(bounds: Sequence[Limits], deviation: Deviation) -> np.ndarray:
    """For each failed element, whether no bound admits it."""
    left = np.ones(deviation.errors.shape, bool)
    admitted = [(limits.admits(deviation), limits.share) for limits in bounds]
    # A share counts only the elements that no other bound admits, so one may make room in another.
    for _ in bounds:
        for elements, share in admitted:
            if share is None or (left & elements).sum() <= share * deviation.size:
                left &= ~elements
    return left


def _is_in(item: str | Interval, values: Values, deviation: Deviation) -> np.ndarray:
    array = values.array
    if isinstance(item, Interval):
        real = np.abs(array) if array.dtype.kind == "c" else array
        return np.asarray((item.min <= real) & (real <= item.max))
    if item in KINDS:
        return values.are(item)
    if item == "copied":
        sources = [dtypes.widen(arg).ravel() for arg in deviation.whole_args if arg.dtype == values.dtype]
        return np.isin(array, np.concatenate(sources or [array[:0]]))
    assert deviation.expected
    right = deviation.expected.array
    if not dtypes.is_inexact(values.dtype):
        return np.asarray(np.abs(array) == np.abs(right))
    gap = np.hypot(np.abs(array.real) - np.abs(right.real), np.abs(array.imag) - np.abs(right.imag))
    # Half the digits: the check's own tolerance is in a unit that is not known here.
    return np.asarray((gap <= dtypes.eps(values.dtype) ** 0.5 * np.abs(right)) | (array == -right))
