"""A measure is one named error held against one tolerance. Every check reports in this form."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# The engine's own checks. A limitation excuses one of these only by naming it.
PROTOCOL_CHECKS = ("shape", "dtype", "placement", "replicas", "retrace", "determinism", "inputs-unchanged")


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
    # Each element's error, where a comparator made the measure.
    errors: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """False for a NaN error, too."""
        return self.error <= self.tolerance


def at_most(
    check: str, errors: ArrayLike, tolerance: float, describe: Callable[[tuple[int, ...]], str] | None = None
) -> Measure:
    """The worst of `errors`, with its place. `describe` adds words about that index, on failure only."""
    values = np.asarray(errors)
    # True says that something is wrong and not how far, so no limit in a table may admit it.
    values = np.where(values, np.inf, 0.0) if values.dtype == bool else values.astype(np.float64, copy=False)
    worst = float(values.max(initial=0.0))
    if worst <= tolerance:
        return Measure(check, worst, tolerance)
    index = tuple(int(i) for i in np.unravel_index(values.argmax(), values.shape))
    words = [f"at {list(index)}"] if index else []
    if describe:
        words.append(describe(index))
    if values.size > 1:
        words.append(f"({np.count_nonzero(~(values <= tolerance))} of {values.size} are off)")
    return Measure(check, worst, tolerance, " ".join(words))


def holds(check: str, condition: ArrayLike, otherwise: str = "") -> Measure:
    """A condition that must be true everywhere. A failure names the first index at which it is not."""
    return at_most(check, np.logical_not(condition), 0.0, lambda _: otherwise)
