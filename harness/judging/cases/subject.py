"""A case with its inputs, and the form that a variant gives its function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jax_conformance.harness.judging import oracle
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.accuracy import Accuracy, current_widening
from jax_conformance.harness.model.declarations import BUILT_IN_SUITES, Case, stable_hash
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.recordings import Arguments, Call
from jax_conformance.harness.model.records import REDRAWN, Harness
from jax_conformance.harness.semantics.hosting import on_the_host

_WIDE_DTYPES = frozenset(map(np.dtype, dtypes.NEEDS_X64))

# Measures, each with the name of the input that it is about.
NamedMeasures = Iterable[tuple[str, Measure]]
Member = tuple[int, ...]


def redrawn(name: str, repeat: int) -> str:
    return f"{name}{REDRAWN}{repeat}" if repeat else name


@dataclass(frozen=True)
class Form:
    """A function and its judge. That takes all it needs from the call, so a recording can be judged."""

    fn: Callable[..., Any]
    # `judge(call, outputs, member)`. `member` is the call's place in a batch, if it has one.
    judge: Callable[[Call, Any, Member], NamedMeasures]
    # Adds the further arguments that the function takes, such as tangents.
    extend: Callable[[Call, Member], Call] | None = None


@dataclass(frozen=True)
class Subject:
    """A case, its harness, and the inputs that this run gives it."""

    case: Case
    harness: Harness
    inputs: Sequence[str]
    seed: int
    accuracy: Accuracy = field(default_factory=Accuracy, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "harness", self._hosted(self.harness))

    def _hosted(self, harness: Harness) -> Harness:
        """No built-in reference uses JAX, and finding that out would cost each input a trace."""
        if self.case.suite in BUILT_IN_SUITES or not harness.reference:
            return harness
        derivative = replace(
            harness.derivative, jvp=harness.derivative.jvp and on_the_host(harness.derivative.jvp)
        )
        return replace(harness, reference=on_the_host(harness.reference), derivative=derivative)

    @cached_property
    def _widened(self) -> Harness:
        return self._hosted(self.case.harness())

    @property
    def judging(self) -> Harness:
        """The harness, or one that is built anew while the device's figures widen the rules."""
        return self._widened if current_widening() else self.harness

    def rng(self, *purpose: object) -> np.random.Generator:
        """Depends on nothing that ran before, so that order and sharding cannot change an input."""
        return np.random.default_rng(stable_hash(self.seed, self.case.id, *purpose))

    def arguments(self, name: str) -> Arguments:
        source, _, repeat = name.partition(REDRAWN)
        built = self.harness.inputs[source](self.rng(source, repeat or 0))
        if not isinstance(built, tuple) or not all(isinstance(arg, np.ndarray | np.generic) for arg in built):
            raise HarnessError(f"input {name!r} must be a tuple of NumPy arrays")
        if not self.case.x64 and any(arg.dtype in _WIDE_DTYPES for arg in built):
            raise HarnessError(
                f"input {name!r} has 64-bit values, which JAX would narrow; cast them or set x64"
            )
        return tuple(formats.held(np.asarray(arg)) for arg in built)

    def plain(self) -> Form:
        def judge(call: Call, outputs: Any, member: Member) -> NamedMeasures:
            return (
                (call.inputs[0], x) for x in oracle.judge(self.judging, self.case.dtype, call.args, outputs)
            )

        return Form(self.harness.fn, judge)
