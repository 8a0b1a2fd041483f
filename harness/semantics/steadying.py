"""Makes each callback a function of its operands, since each run of a program needs the same values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import numpy as np
from jax.extend import core

from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.callbacks import CALLBACKS


@dataclass(eq=False)
class _Steady:
    """One that counts, draws or reads a stream keeps the first answer that it would not repeat."""

    callback: Callable[..., Sequence[Any]]
    answers: dict[bytes, Arrays] = field(default_factory=dict)
    kept: Arrays | None = None

    def __call__(self, *operands: Any) -> Arrays:
        if (key := _digest(operands)) not in self.answers:
            self.answers[key] = self._answer(operands) if self.kept is None else self.kept
        return self.answers[key]

    def _answer(self, operands: Sequence[Any]) -> Arrays:
        first = list(map(np.array, self.callback(*operands)))
        try:
            repeats = _digest(self.callback(*operands)) == _digest(first)
        except Exception:
            repeats = False
        self.kept = None if repeats else first
        return first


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
