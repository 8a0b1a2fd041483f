"""Where the rules demand XLA's choice, and StableHLO's specification makes none."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact
from jax_conformance.harness.model.measures import Measure

OVERFLOW, WIDE_SHIFT, INEXACT_CONVERSION = "integer overflow", "over-wide shift", "inexact conversion"


@dataclass(frozen=True, kw_only=True)
class AsXla(Exact):
    """Exact. A failure says so if only elements for which `is_open(*operands)` holds are off."""

    topic: str
    is_open: Callable[..., Any]
    # In ULP: how far off a float may be, and still be one of the choices.
    reach: float = np.inf

    def classified(self, measure: Measure, operands: Sequence[np.ndarray]) -> Measure:
        if measure.ok or measure.errors is None or measure.error > self.reach:
            return measure
        # A harness may borrow this bound for a function of other arguments.
        with suppress(TypeError, ValueError, IndexError):
            if np.all(self.is_open(*operands) | (measure.errors <= measure.tolerance)):
                return replace(measure, unspecified=self.topic)
        return measure


def unless_it_overflows(unwrapped: Callable[..., Any], dtype: str) -> Exact:
    """`unwrapped(*operands)` gives the result, or a bound on every partial one, in floats."""
    if dtypes.kind(dtype) not in "iu":
        return Exact()
    limits = ml_dtypes.iinfo(dtype)

    def overflows(*operands: np.ndarray) -> Any:
        values = unwrapped(*operands)
        return (values < limits.min) | (values > limits.max)

    return AsXla(topic=OVERFLOW, is_open=overflows)


def overflow_bound(function: Callable[..., Any]) -> Callable[..., Exact]:
    """The `bound` of an elementwise rule for integers."""

    def unwrapped(*operands: np.ndarray) -> Any:
        return function(*(np.asarray(x, np.longdouble) for x in operands))

    return lambda operand_dtypes: unless_it_overflows(unwrapped, operand_dtypes[0])
