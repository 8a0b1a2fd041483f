"""Bounds a function by its own conditioning, which needs nothing but its reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Residual
from jax_conformance.harness.semantics.composites.estimates import underflow

# Far above a double's rounding, and far below the distance between two arguments.
NUDGE = 2.0**-36
# The elements of a larger argument are moved in groups. As a prime, it puts few of a row or a column in one.
MOST_NUDGES = 251


@dataclass(frozen=True)
class _Deferred:
    """An array that costs many evaluations, and that most results pass without."""

    compute: Callable[[], np.ndarray]

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.compute()


@dataclass(frozen=True)
class Conditioned(Residual):
    """Within threshold · eps · (|f| + Σ |x ∂f/∂x|), which is what rounding each argument can do.

    The sum is over all elements of all arguments. With `axes=None`, the largest bound holds throughout.
    """

    axes: tuple[int, ...] | None = ()
    # Makes floats of the integer arguments that the function rounds.
    promote: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]] = list
    # The positions of the arguments that are never rounded.
    exact: tuple[int, ...] = ()
    # Whether an element of the result depends on only one element of each argument.
    is_elementwise: bool = False

    def scales(self, reference: Callable[..., Any], args: Sequence[Any]) -> Any:
        every = cache(partial(self._sensitivities, reference, args))
        count = len(jax.tree.leaves(reference(*args)))
        return [_Deferred(lambda i=i: every()[i]) for i in range(count)]  # type: ignore[misc]

    def _sensitivities(self, reference: Callable[..., Any], args: Sequence[Any]) -> list[np.ndarray]:
        def results(*point: np.ndarray) -> list[np.ndarray]:
            return [np.ma.getdata(each).astype(complex) for each in jax.tree.leaves(reference(*point))]

        args = self.promote(args)
        right = results(*args)
        totals = [np.zeros(each.shape) for each in right]
        for position, arg in enumerate(args):
            if position in self.exact or not dtypes.is_inexact(arg.dtype):
                continue
            step = NUDGE * (0.8 + 0.6j if arg.dtype.kind == "c" else 1)
            groups = np.arange(arg.size).reshape(arg.shape) % (1 if self.is_elementwise else MOST_NUDGES)
            for chosen in (groups == group for group in np.unique(groups)):
                sides = [
                    results(*args[:position], arg * (1 + way * chosen), *args[position + 1 :])
                    for way in (step, -step)
                ]
                for total, here, above, below in zip(totals, right, *sides, strict=True):
                    # A jump is on one side only, and is no excuse.
                    change = np.fmin(np.abs(above - here), np.abs(below - here))
                    total += np.nan_to_num(change / NUDGE, posinf=0)
        return totals

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        size = np.nan_to_num(np.abs(expected), posinf=0) + np.asarray(0 if scale is None else scale)
        return super().unit(size, dtype, None) + underflow(dtype.name)

    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        errors = super().errors(observed, expected, dtype, None)
        is_doubtful = (errors > self.threshold) & np.isfinite(errors)
        return super().errors(observed, expected, dtype, scale) if is_doubtful.any() else errors
