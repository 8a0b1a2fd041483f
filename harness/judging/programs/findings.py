"""What `check` found. docs/check.md describes the fields, which `check.json` holds too."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jax_conformance.harness.model.settings import TPU_MODEL

FORMAT = 1
MOST_LISTED = 10


@dataclass(frozen=True)
class Culprit:
    primitive: str
    source: str
    # Its place among the program's equations, from 1.
    number: int
    dtype: str
    shapes: list[list[int]]
    # The primitive with the types of its operands and results.
    equation: str
    # "wrong", "error", "crash" or "timeout".
    kind: str
    # Whether it is right alone, and wrong when compiled with the other culprits.
    miscompiled: bool
    message: str
    # The error over what is allowed. None where that is not finite.
    excess: float | None
    limitations: list[str]
    # The name of a short script that shows it, where the command could write one.
    repro: str | None = None


@dataclass(frozen=True)
class Row:
    """How one equation fared alone, at its worst."""

    number: int
    equation: str
    source: str
    # "right", "limited", "wrong", "unjudged", or "open" where JAX leaves its values to the device.
    status: str
    excess: float | None
    limitations: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Output:
    """Errors are root mean squares over that of the exact output; for integers, shares of the elements."""

    name: str
    type: str
    error: float | None
    rounding: float | None
    largest_error: float | None
    is_float: bool
    # Whether it depends on values that no rule gives, such as a sampler's, so that the device's own stood in.
    is_relative: bool = False

    def __str__(self) -> str:
        if self.is_relative and self.error == 0:
            return f"{self.name} {self.type}: follows from the device's own values, which have no reference"
        if self.error == 0:
            return f"{self.name} {self.type}: exact"
        if not self.is_float:
            return (
                f"{self.name} {self.type}: {self.error:.2%} of its elements differ from the exact ones; "
                f"rounding can change {self.rounding:.2%}"
            )
        return (
            f"{self.name} {self.type}: off by {_size(self.error)} of its size (at most "
            f"{_size(self.largest_error)} in one element); rounding explains about {_size(self.rounding)}"
        )


def _size(value: float | None) -> str:
    return "inf" if value is None else f"{value:.2g}"


@dataclass(frozen=True, repr=False)
class Findings:
    """True only if the verdict is `right`, so that a test can assert it."""

    # "right", "wrong" or "undecided".
    verdict: str
    headline: str
    culprits: list[Culprit] = field(default_factory=list)
    # What could not be judged, and why.
    doubts: list[str] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    equations: list[Row] = field(default_factory=list)
    # The device, its kind and the version of JAX.
    device: dict[str, Any] = field(default_factory=dict)
    notice: str = ""
    # By a culprit's number: what is at fault, as a program of its own. Only the command asks for these.
    parts: dict[int, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.verdict == "right"

    def __repr__(self) -> str:
        limited = sorted(
            {name for row in self.equations if row.status == "limited" for name in row.limitations}
        )
        worst_first = sorted(self.outputs, key=lambda each: -1e308 if each.error is None else -each.error)
        taken = sorted({row.equation.partition("(")[0] for row in self.equations if row.status == "open"})
        alike: dict[tuple[str, str], list[Culprit]] = {}
        for culprit in self.culprits:
            alike.setdefault((culprit.source, culprit.equation), []).append(culprit)
        lines = [
            *_listed(list(map(_culprits_text, alike.values())), "places"),
            *_listed([f"not judged: {doubt}" for doubt in self.doubts], "doubts"),
            *(f"past its bound, and within the accuracy that [{name}] records" for name in limited),
            *(f"the device's own values stand for {name}, since JAX leaves them open" for name in taken),
            *_listed(list(map(str, worst_first)), "outputs"),
        ]
        if self.device.get("name") == TPU_MODEL:
            lines.append(f"this is {self.device['kind']}, from published figures, and no measurement")
        if self.notice and not self:
            lines.append(f"note: {self.notice}")
        return "\n  ".join([f"{self.verdict}: {self.headline}", *lines])


def _culprits_text(alike: Sequence[Culprit]) -> str:
    culprit = alike[0]
    known = "".join(f"; it fits the limitation [{name}]" for name in culprit.limitations)
    where = f"{culprit.source or 'no source line'}: {culprit.equation}"
    where += f", {len(alike)} times" if len(alike) > 1 else ""
    return where + known if culprit.miscompiled else f"{where}\n    {culprit.message}{known}"


def _listed(lines: Sequence[str], noun: str) -> Sequence[str]:
    left = len(lines) - MOST_LISTED
    return [*lines[:MOST_LISTED], f"and {left} more {noun}"] if left > 0 else lines
