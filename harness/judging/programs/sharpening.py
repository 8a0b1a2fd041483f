"""The bound of a long sum is a worst case, and hides much. With most terms set to zero it is sharp again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from jax_conformance.harness.judging.programs.spread import rms
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.semantics.equations import oracle_of
from jax_conformance.harness.semantics.graph import Equation
from jax_conformance.harness.semantics.rule import Arrays, Unjudged

# An error of this many times the typical one is worth a closer look.
UNUSUAL = 4
# So is a bound of this share of the results' size.
LOOSE = 1 / 8
# A smaller array is likely to be a bias or a scale, which zeros would switch off.
LARGE = 512


def is_sum(equation: Equation) -> bool:
    """Whether it rounds so often that its bound is far above its typical error."""
    try:
        oracle = oracle_of(equation)
    except Unjudged:
        return False
    is_rounded = dtypes.is_inexact(equation.outputs[0].dtype) and not isinstance(oracle.tolerance, Exact)
    return is_rounded and oracle.noise is not None


@dataclass(frozen=True)
class Trial:
    """One execution of an equation, judged. The arrays are its first result."""

    observed: np.ndarray
    expected: np.ndarray
    measures: Sequence[Measure]

    @cached_property
    def distance(self) -> np.ndarray:
        distance = np.ma.filled(np.abs(dtypes.widen(self.observed) - self.expected), 0)
        return np.where(np.isfinite(distance), distance, 0)

    def share_of(self, noise: np.ndarray) -> float:
        """The multiple of the rule's typical error that this device's is, with room for a small sample."""
        if not (typical := rms(np.broadcast_to(noise, self.distance.shape))):
            return 0.0
        # Noise is drawn uniformly up to its size.
        return 3**0.5 * rms(self.distance) / typical * (1 + 3 / self.distance.size**0.5)

    def is_unusual(self, noise: np.ndarray) -> bool:
        typical = noise + dtypes.spacing(np.ma.getdata(self.expected), self.observed.dtype)
        return bool((self.distance > UNUSUAL * typical).any())

    def has_loose_bound(self) -> bool:
        """A measure's errors are distances over the bound, so the two give the bound back."""
        measure = self.measures[0]
        if measure.errors is None or not (inexact := measure.errors > 0).any():
            return False
        bounds = self.distance[inexact] / measure.errors[inexact] * measure.tolerance
        return bool(np.median(bounds) > LOOSE * np.median(np.abs(np.ma.getdata(self.expected))[inexact]))


Attempt = Callable[[Arrays], Trial]


def _only(x: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return np.where(kept, x, np.zeros((), x.dtype)) if dtypes.is_inexact(x.dtype) else x


def _corners(shape: Sequence[int]) -> np.ndarray:
    """The ends of every axis, where a blocked kernel has its remainders."""
    places = zip(np.indices(shape, sparse=True), shape, strict=True)
    return reduce(np.logical_and, ((i == 0) | (i >= n - 2) for i, n in places), np.array(True))


def thinned(attempt: Attempt, operands: Arrays) -> Iterator[Trial]:
    rng = np.random.default_rng(0)
    yield attempt([_only(x, _corners(x.shape)) for x in operands])
    for share in (1 / 4, 1 / 16):
        yield attempt([_only(x, rng.random(x.shape, np.float32) < share) for x in operands])


def whole_numbers(args: Arrays) -> Iterator[Arrays]:
    """Ones and twos with the signs of the floats. The large arrays get ever more zeros."""
    rng, largest = np.random.default_rng(0), max((x.size for x in args), default=0)

    def whole(x: np.ndarray, share: float) -> np.ndarray:
        values = dtypes.cast(np.copysign(rng.integers(1, 3, x.shape), dtypes.widen(x).real), x.dtype)
        return _only(values, rng.random(x.shape) < share) if x.size >= min(largest, LARGE) else values

    for share in (1 / 16, 1 / 4, 1 / 64, 1, 1 / 256):
        yield [whole(x, share) if dtypes.is_inexact(x.dtype) else x for x in args]


def halved(attempt: Attempt, operands: Arrays, first: Trial) -> Iterator[Trial]:
    """Keeps the half of one operand that has the error, again and again. A lost term stays as large."""
    position = max(i for i, x in enumerate(operands) if dtypes.is_inexact(x.dtype))
    x, error = operands[position], first.distance.max()
    box = [range(length) for length in x.shape]

    def attempt_on(box: Sequence[range]) -> Trial:
        index: tuple[Any, ...] = (*(slice(each.start, each.stop) for each in box), ...)
        part = np.zeros_like(x)
        part[index] = x[index]
        return attempt([part if i == position else each for i, each in enumerate(operands)])

    while any(len(each) > 1 for each in box):
        axis = max(range(len(box)), key=lambda axis: len(box[axis]))
        whole, middle = box[axis], len(box[axis]) // 2
        box[axis] = whole[:middle]
        yield (trial := attempt_on(box))
        if trial.distance.max() >= error / 2:
            error = trial.distance.max()
        else:
            box[axis] = whole[middle:]
    yield attempt_on(box)
