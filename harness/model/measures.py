"""A measure is one named error held against one tolerance. Every check reports in this form."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# The engine's own checks. A limitation excuses one of these only by naming it.
PROTOCOL_CHECKS = (
    "shape",
    "dtype",
    "placement",
    "replicas",
    "retrace",
    "determinism",
    "inputs-unchanged",
    "outputs-unchanged",
)
# Starts the name of a check whose failures keep their leading digits, or are lost in a larger term.
ACCURACY = "accuracy-"
# Such as d0-forward, or d0d1-reverse.
DERIVATIVE_CHECK = re.compile(rf"({ACCURACY})?(d\d)+-(forward|reverse)")


def derivative_positions(check: str) -> tuple[int, ...]:
    """The arguments that a derivative's check differentiates by, innermost first: (1, 0) for d1d0-forward."""
    return tuple(map(int, re.findall(r"d(\d)", check)))


@dataclass(frozen=True)
class Compared:
    """The two arrays that a comparator was given, widened, and the dtype that the device computed in."""

    observed: np.ndarray
    expected: np.ndarray
    dtype: np.dtype


@dataclass(frozen=True)
class Measure:
    check: str
    error: float
    tolerance: float
    detail: str = ""
    # The fields below are the engine's own.
    _: KW_ONLY
    # Judges the same values with another comparator, for a limitation's custom assert.
    rejudge: Callable[[Any], "Measure"] | None = field(default=None, repr=False, compare=False)
    # How many elements could have failed.
    size: int = field(default=1, repr=False, compare=False)
    # Each element's error, where a comparator made the measure or `at_most` failed.
    errors: np.ndarray | None = field(default=None, repr=False, compare=False)
    # Of a failure, for a limitation's bound: the values, and the arguments of the call.
    compared: Compared | None = field(default=None, repr=False, compare=False)
    args: Sequence[np.ndarray] = field(default=(), repr=False, compare=False)
    # Of a failure that lies wholly where StableHLO specifies nothing: which behaviour that is.
    unspecified: str = field(default="", repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """False for a NaN error, too."""
        return self.error <= self.tolerance

    def with_args(self, args: Sequence[np.ndarray]) -> "Measure":
        """Of a failure: keeps the call's arguments, and names those at the worst element."""
        if not self.compared or self.errors is None:
            return replace(self, args=args)
        shape = self.errors.shape
        place = np.unravel_index(self.errors.argmax(), shape)
        there = [str(arg[place] if arg.shape else arg) if arg.shape in (shape, ()) else "..." for arg in args]
        point = f"for ({', '.join(there)}) " if any(arg.shape == shape for arg in args) else ""
        return replace(self, detail=point + self.detail, args=args)


def at_most(
    check: str, errors: ArrayLike, tolerance: float, describe: Callable[[tuple[int, ...]], str] | None = None
) -> Measure:
    """The worst of `errors`, with its place. `describe` adds words about that index, on failure only."""
    values = np.asarray(errors)
    if values.dtype == bool:
        if not np.count_nonzero(values):
            return Measure(check, 0.0, tolerance, size=values.size)
        # True says that something is wrong and not how far, so no limit in a table may admit it.
        values = np.where(values, np.inf, 0.0)
    values = values.astype(np.float64, copy=False)
    worst = float(values.max(initial=0.0))
    if worst <= tolerance:
        return Measure(check, worst, tolerance, size=values.size)
    index = tuple(int(i) for i in np.unravel_index(values.argmax(), values.shape))
    words = [f"at {list(index)}"] if index else []
    if describe:
        words.append(describe(index))
    if values.size > 1:
        words.append(f"({np.count_nonzero(~(values <= tolerance))} of {values.size} are off)")
    return Measure(check, worst, tolerance, " ".join(words), size=values.size, errors=values)


def holds(check: str, condition: ArrayLike, otherwise: str = "") -> Measure:
    """A condition that must be true everywhere. A failure names the first index at which it is not."""
    if condition is True:
        return Measure(check, 0.0, 0.0)
    return at_most(check, np.logical_not(condition), 0.0, lambda _: otherwise)
