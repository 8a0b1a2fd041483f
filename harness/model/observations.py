"""What happened to a case, before any limitation is consulted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.uses import Uses

# In these stages the backend is at work. In the others, "inputs" and "judge", the suite is.
BACKEND_STAGES = ("trace", "compile", "run")


@dataclass(frozen=True)
class Failure:
    # "wrong", "error", "crash" or "timeout".
    kind: str
    stage: str
    message: str
    # Empty where no one input is to blame, as in compiling.
    inputs: tuple[str, ...] = ()
    measure: Measure | None = None
    # The exception's class and its bases.
    types: tuple[str, ...] = ()
    # Of a crash or a time-out: the other inputs that are not known to be safe.
    untried: tuple[str, ...] = ()
    # Of a wrong value: the entries whose figures widen its bound far enough, or not far enough.
    within: tuple[str, ...] = ()
    beyond: tuple[str, ...] = ()

    @property
    def check(self) -> str:
        return self.measure.check if self.measure else ""

    def __str__(self) -> str:
        return failure_line(self.inputs, self.check, self.stage, self.message)


def failure_line(inputs: Sequence[str], check: str, stage: str, message: str) -> str:
    where = f"input {', '.join(inputs)}, " if inputs else ""
    return f"{where}{f'check {check}' if check else f'stage {stage}'}: {message}"


@dataclass
class Observation:
    failures: list[Failure] = field(default_factory=list)
    # For each check, the measure that came nearest to its tolerance.
    worst: dict[str, Measure] = field(default_factory=dict)
    profile: dict[float, float] = field(default_factory=dict)
    judged: int = 0
    # Whether any check of the outputs could have failed.
    could_fail: bool = False
    # What a process had found before it died, as results record it.
    before_death: list[dict[str, Any]] = field(default_factory=list)
    compiled_only: bool = False
    digest: str = ""
    # The unmet requirement that kept the case from running.
    skipped: str = ""
    uses: Uses = field(default_factory=dict)
    # What it uses of the features that the backend declares missing.
    unsupported: Sequence[str] = ()
    stderr: str = ""
    # The entry by which it was judged in less than its dtype's own precision and range.
    narrowed_by: str = ""

    def record(self, name: str | None, measure: Measure, **figures: Any) -> None:
        """Notes a measure of the named input, or of the whole case. `figures` are fields of a failure."""
        self.could_fail |= measure.size > 0 and measure.tolerance != math.inf
        known = self.worst.get(measure.check)
        if known is None or _severity(measure) > _severity(known):
            self.worst[measure.check] = Measure(measure.check, measure.error, measure.tolerance)
        if not measure.ok:
            excess = f"error {measure.error:.4g} against tolerance {measure.tolerance:.4g}"
            message = "; ".join(filter(None, [measure.detail, excess]))
            inputs = (name,) if name else ()
            self.failures.append(Failure("wrong", "judge", message, inputs, measure, **figures))


def _severity(measure: Measure) -> tuple[bool, float]:
    return not measure.ok, measure.error / (measure.tolerance or 1.0)
