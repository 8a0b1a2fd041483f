"""What a variant makes of a harness: one function to compile, and the calls to judge it by."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.judging import oracle
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.accuracy import Accuracy, current_widening
from jax_conformance.harness.model.declarations import Case, stable_hash
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.records import REDRAWN, Harness

_WIDE_DTYPES = frozenset(map(np.dtype, dtypes.NEEDS_X64))

Arguments = tuple[np.ndarray, ...]
# Measures, each with the name of the input that it is about.
NamedMeasures = Iterable[tuple[str, Measure]]


def fingerprint(arrays: Any) -> bytes:
    """Equal for arrays that are equal bit for bit, but for the sign and payload of a NaN."""
    digest = hashlib.sha256()
    for array in map(np.asarray, jax.tree.leaves(arrays)):
        if dtypes.is_inexact(array.dtype) and np.count_nonzero(nan := np.isnan(array)):
            array = np.where(nan, dtypes.cast(np.nan, array.dtype), array)
        digest.update(array.tobytes())
    return digest.digest()


def redrawn(name: str, repeat: int) -> str:
    return f"{name}{REDRAWN}{repeat}" if repeat else name


@dataclass(frozen=True)
class Trial:
    """One call. It covers several inputs where they are members of one batch."""

    inputs: tuple[str, ...]
    args: Arguments
    judge: Callable[[Any], NamedMeasures]

    @cached_property
    def fingerprint(self) -> bytes:
        return fingerprint(self.args)


@dataclass(frozen=True)
class Program:
    fn: Callable[..., Any]
    trials: Iterator[Trial]
    # Builds the trial of any one input, where a call has only one.
    trial_of: Callable[[str], Trial] | None = None
    eager: bool = False
    # Compiled again for each shape of arguments. Otherwise a second shape is the suite's mistake.
    polymorphic: bool = False
    # The function that `fn` exports, whose primitives a trace of `fn` does not show.
    exported: Callable[..., Any] | None = None
    mesh: jax.sharding.Mesh | None = None
    shardings: Callable[[Arguments], Sequence[jax.sharding.Sharding]] | None = None


@dataclass(frozen=True)
class Subject:
    """A case, its harness, and the inputs that this run gives it."""

    case: Case
    harness: Harness
    inputs: Sequence[str]
    seed: int
    accuracy: Accuracy = field(default_factory=Accuracy, kw_only=True)

    @cached_property
    def _widened(self) -> Harness:
        return self.case.harness()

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

    def judge(self, name: str, args: Arguments, outputs: Any) -> NamedMeasures:
        return ((name, measure) for measure in oracle.judge(self.judging, self.case.dtype, args, outputs))
