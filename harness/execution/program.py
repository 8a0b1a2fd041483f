"""What a variant makes of a harness: one function to compile, and the calls to judge it by."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jax_conformance.harness import dtypes
from jax_conformance.harness.declarations import Case
from jax_conformance.harness.errors import HarnessError
from jax_conformance.harness.execution import oracle
from jax_conformance.harness.measures import Measure
from jax_conformance.harness.plan import stable_hash
from jax_conformance.harness.records import Harness

Arguments = tuple[np.ndarray, ...]
# Measures, each with the name of the input that it is about.
Findings = Iterable[tuple[str, Measure]]


@dataclass(frozen=True)
class Trial:
    """One call. It covers several inputs where they are members of one batch."""

    inputs: tuple[str, ...]
    args: Arguments
    judge: Callable[[Any], Findings]


@dataclass(frozen=True)
class Program:
    fn: Callable[..., Any]
    trials: Iterator[Trial]
    eager: bool = False
    # Compiled again for each shape of arguments. Otherwise a second shape is the suite's mistake.
    polymorphic: bool = False
    mesh: jax.sharding.Mesh | None = None
    sharding: Callable[[Sequence[int]], jax.sharding.Sharding] | None = None


@dataclass(frozen=True)
class Subject:
    """A case, its harness, and the inputs that this run gives it."""

    case: Case
    harness: Harness
    inputs: Sequence[str]
    seed: int

    def rng(self, *purpose: object) -> np.random.Generator:
        """Depends on nothing that ran before, so that order and sharding cannot change an input."""
        return np.random.default_rng(stable_hash(self.seed, self.case.id, *purpose))

    def arguments(self, name: str, repeat: int = 0) -> Arguments:
        built = self.harness.inputs[name](self.rng(name, repeat))
        if not isinstance(built, tuple) or not all(isinstance(arg, np.ndarray | np.generic) for arg in built):
            raise HarnessError(f"input {name!r} must be a tuple of NumPy arrays")
        if not self.case.x64 and any(arg.dtype.name in dtypes.NEEDS_X64 for arg in built):
            raise HarnessError(
                f"input {name!r} has 64-bit values, which JAX would narrow; cast them or set x64"
            )
        return tuple(map(np.asarray, built))

    def judge(self, name: str, args: Arguments, outputs: Any) -> Findings:
        return ((name, measure) for measure in oracle.judge(self.harness, self.case.dtype, args, outputs))
