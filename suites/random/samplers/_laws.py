"""Distributions that SciPy lacks, or cannot evaluate at the sizes needed, with SciPy's method names."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike


class Law(Protocol):
    """A frozen SciPy distribution fits. A law on the integers has `pmf` as well.

    `ppf` only chooses where to count, so it may be rough.
    """

    def __hash__(self) -> int: ...
    def cdf(self, x: Any) -> Any: ...
    def sf(self, x: Any) -> Any: ...
    def ppf(self, p: Any) -> Any: ...
    def support(self) -> tuple[Any, Any]: ...


def is_discrete(law: Law) -> bool:
    return hasattr(law, "pmf")


class Table:
    """The integers from `first` on, in proportion to their weights."""

    def __init__(self, weights: ArrayLike, first: int = 0) -> None:
        self.first = first
        # A zero at each end stands for all that lies outside.
        self.mass = np.pad(np.divide(weights, np.asarray(weights).sum()), 1)
        self.below = np.minimum(np.cumsum(self.mass), 1)
        self.above = np.append(np.cumsum(self.mass[:0:-1])[::-1], 0)

    def _row(self, x: Any) -> Any:
        row = np.floor(np.nan_to_num(np.asarray(x, np.float64))) - self.first + 1
        return np.clip(row, 0, len(self.mass) - 1).astype(np.intp)

    def pmf(self, x: Any) -> Any:
        return self.mass[self._row(x)]

    def cdf(self, x: Any) -> Any:
        return self.below[self._row(x)]

    def sf(self, x: Any) -> Any:
        return self.above[self._row(x)]

    def ppf(self, p: Any) -> Any:
        return np.searchsorted(self.below, p) - 1.0 + self.first

    def support(self) -> tuple[int, int]:
        return self.first, self.first + len(self.mass) - 3


@dataclass(frozen=True)
class Integers:
    """Uniform on 0, 1, ..., count - 1, for a count up to 2⁶⁴."""

    count: int

    def pmf(self, x: Any) -> Any:
        return np.where((x >= 0) & (x < self.count), 1 / float(self.count), 0.0)

    def cdf(self, x: Any) -> Any:
        return np.clip((np.floor(x) + 1) / float(self.count), 0, 1)

    def sf(self, x: Any) -> Any:
        return 1 - self.cdf(x)

    def ppf(self, p: Any) -> Any:
        return np.floor(p * float(self.count))

    def support(self) -> tuple[int, int]:
        return 0, self.count - 1


@dataclass(frozen=True)
class Root:
    """The `degree`-th root of a draw of `power`, which is not negative."""

    power: Law
    degree: float

    def cdf(self, x: Any) -> Any:
        return self.power.cdf(np.maximum(x, 0) ** self.degree)

    def sf(self, x: Any) -> Any:
        return self.power.sf(np.maximum(x, 0) ** self.degree)

    def ppf(self, p: Any) -> Any:
        return self.power.ppf(p) ** (1 / self.degree)

    def support(self) -> tuple[float, float]:
        low, high = self.power.support()
        return low ** (1 / self.degree), high ** (1 / self.degree)


@dataclass(frozen=True)
class TwoSided:
    """`centre` plus or minus a draw of `distance`, with equal odds."""

    distance: Law
    centre: float

    def cdf(self, x: Any) -> Any:
        beyond = self.distance.sf(np.abs(x - self.centre)) / 2
        return np.where(x < self.centre, beyond, 1 - beyond)

    def sf(self, x: Any) -> Any:
        return self.cdf(2 * self.centre - x)

    def ppf(self, p: Any) -> Any:
        return self.centre + np.sign(p - 0.5) * self.distance.ppf(np.abs(2 * p - 1))

    def support(self) -> tuple[float, float]:
        reach = self.distance.support()[1]
        return self.centre - reach, self.centre + reach
