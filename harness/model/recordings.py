"""What a device did, in a form that can be judged without it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.uses import Uses

Arguments = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Call:
    args: Arguments
    # The names of the inputs that it covers: several, where they are members of one batch.
    inputs: tuple[str, ...] = ()
    # Whether it is the first call once more, after all the others.
    is_repeat: bool = False


@dataclass(frozen=True)
class Recording:
    call: Call
    # None if it raised, died or was only compiled, and for a repeat that gave the first call's bits.
    outputs: Any = None
    # The safety checks that failed, each with what was seen.
    broken: Mapping[str, str] = field(default_factory=dict)
    # Where replicas differ: the outputs' leaves, as the dissenting ones hold them.
    dissent: Arguments = ()
    error: Failure | None = None
    # The exception's own text, with its line breaks.
    error_text: str = ""

    @property
    def stops_the_program(self) -> bool:
        """Whether no later call could be made: the process died, or the program was refused."""
        return self.error is not None and (self.error.kind, self.error.stage) != ("error", "run")

    def breaches(self) -> list[Measure]:
        return [holds(check, False, words) for check, words in self.broken.items()]


@dataclass
class Take:
    """One pass of a case over some of its inputs."""

    inputs: Sequence[str] = ()
    uses: Uses = field(default_factory=dict)
    unsupported: Sequence[str] = ()
    # The compiler's counts, if the case has a budget.
    cost: Mapping[str, float] | None = None
    # What cut it short outside a recording: a death, or a fault of the suite.
    ending: Failure | None = None
    recordings: list[Recording] = field(default_factory=list)
    # The inputs of further calls that were right, and whose arrays were not kept.
    right_inputs: list[str] = field(default_factory=list)
