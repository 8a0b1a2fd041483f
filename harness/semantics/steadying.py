"""Makes each callback a function of its operands, since each run of a program needs the same values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import numpy as np
from jax.extend import core

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.callbacks import CALLBACKS

# Operands count as the same within so many eps of their largest element, and at most this share of it.
NEAR, MOST_NEAR = 1000, 0.04


@dataclass(eq=False)
class _Steady:
    """One that counts, draws or reads a stream repeats its answer to operands that differ by rounding."""

    callback: Callable[..., Sequence[Any]]
    answers: dict[bytes, Arrays] = field(default_factory=dict)
    # Those that it would not repeat, with their operands.
    unsteady: list[tuple[Arrays, Arrays]] = field(default_factory=list)

    def __call__(self, *operands: Any) -> Arrays:
        if (key := _digest(operands)) not in self.answers:
            given = list(map(np.array, operands))
            alike = (answer for earlier, answer in self.unsteady if all(map(_is_near, earlier, given)))
            self.answers[key] = next(alike, ()) or self._answer(operands)
        return self.answers[key]

    def _answer(self, operands: Sequence[Any]) -> Arrays:
        first = list(map(np.array, self.callback(*operands)))
        try:
            repeats = _digest(self.callback(*operands)) == _digest(first)
        except Exception:
            repeats = False
        if not repeats:
            self.unsteady.append((list(map(np.array, operands)), first))
        return first


def _is_near(earlier: np.ndarray, given: np.ndarray) -> bool:
    if earlier.shape != given.shape or not dtypes.is_inexact(given.dtype):
        return np.array_equal(earlier, given)
    share, old, new = (
        min(NEAR * dtypes.eps(given.dtype), MOST_NEAR),
        dtypes.widen(earlier),
        dtypes.widen(given),
    )
    return np.allclose(old, new, 0, share * np.abs(old[np.isfinite(old)]).max(initial=0), equal_nan=True)


def _digest(arrays: Sequence[Any]) -> bytes:
    return sha256(b"".join(np.asarray(each).tobytes() for each in arrays)).digest()


def steadied(value: Any) -> Any:
    """Of a jaxpr, or any param that may hold one. What has no callback is returned itself."""
    if type(value) is tuple:
        items = tuple(map(steadied, value))
        return value if _are_same(items, value) else items
    if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return value
    # They are one class since JAX 0.11.
    if not isinstance(value, core.Jaxpr):
        return value if (inner := steadied(value.jaxpr)) is value.jaxpr else value.replace(jaxpr=inner)
    eqns = list(map(_steadied_equation, value.eqns))
    return value if _are_same(eqns, value.eqns) else value.replace(eqns=eqns)


def _steadied_equation(eqn: Any) -> Any:
    params = {name: steadied(value) for name, value in eqn.params.items()}
    if eqn.primitive.name in CALLBACKS and eqn.outvars:
        params["callback"] = _Steady(params["callback"])
    return eqn if _are_same(params.values(), eqn.params.values()) else eqn.replace(params=params)


def _are_same(first: Any, second: Any) -> bool:
    return all(one is other for one, other in zip(first, second, strict=True))
