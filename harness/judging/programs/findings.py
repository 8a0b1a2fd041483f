"""What `check` found. `check.json` has `format`, `program`, and every field of `Findings` but `parts`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from jax_conformance.harness.model.settings import TPU_MODEL

FORMAT = 1
MOST_LISTED = 10
MOST_ENTRIES = 2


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
class Unstable:
    """A place where the program loses its own answer."""

    # "nan", "infinity", "overflow", "underflow", "cancellation", "absorption", "ill-conditioned", "chaotic".
    kind: str
    source: str
    primitive: str
    number: int
    message: str
    # The share of the outputs' error that goes away if this line alone is computed in wider precision.
    cured: float

    @property
    def words(self) -> str:
        cure = f"{self.cured:.0%} of the error goes away" if self.cured else "the error stays"
        return self.message + f"; {cure} with this line in wider precision" * (self.kind != "chaotic")

    def __str__(self) -> str:
        return f"unstable ({self.kind}): {self.source or 'no source line'}\n    {self.words}"


@dataclass(frozen=True)
class Tried:
    """An input on which a kernel was held against its reference."""

    name: str
    # "right", "wrong", or "dropped" where the reference has no answer.
    status: str


@dataclass(frozen=True)
class Row:
    """How one equation fared alone, at its worst."""

    number: int
    equation: str
    source: str
    # "right", "limited", "wrong", "unjudged", or "open" where JAX leaves its values to the device.
    status: str
    # The error over the bound.
    excess: float | None
    limitations: list[str] = field(default_factory=list)
    # How many decimal digits of its result are right, with all the rounding before it.
    digits: float | None = None


@dataclass(frozen=True)
class Output:
    """Errors are root mean squares over that of the exact output; for integers, shares of the elements."""

    # Its path in the function's result, and its dtype and shape.
    name: str
    type: str
    # The device's, and what rounding explains. None if it is zero, not finite or not judged.
    error: float | None
    rounding: float | None
    # In one element, and absolute.
    largest_error: float | None
    is_float: bool
    # Whether it depends on values that no rule gives, such as a sampler's, so that the device's own stood in.
    is_relative: bool = False
    # The least error that would not have passed, as a share by which all of its elements are too large.
    noticed: float | None = None
    # Whether it is zero but for rounding. It then has no relative error, and `noticed` is absolute.
    is_zero: bool = False
    # How many of its elements are NaN or infinite.
    non_finite: int = 0
    # False if it depends on an equation that was not judged. It then has no figures.
    is_judged: bool = True

    def __str__(self) -> str:
        return f"{self.name} {self.type}: {self.words}"

    @property
    def has_figures(self) -> bool:
        return self.error is not None and not self._is_the_devices_own

    @property
    def words(self) -> str:
        non_finite = f"NaN or infinite in {self.non_finite:,} of its elements" * bool(self.non_finite)
        return "; ".join(filter(None, [non_finite, self._figures()]))

    @property
    def _is_the_devices_own(self) -> bool:
        return self.is_relative and not self.largest_error and not self.error

    def _figures(self) -> str:
        if not self.is_judged:
            return "not judged"
        if self._is_the_devices_own:
            return "follows from the device's own values, which have no reference"
        if not self.is_float:
            differing = f"{self.error:.2%} of its elements differ; rounding can change {self.rounding:.2%}"
            return differing if self.error else "exact"
        if self.is_zero:
            return (
                f"zero but for rounding: at most {_size(self.largest_error)} in an element"
                if self.largest_error != 0
                else "exactly zero"
            )
        if self.error is None:
            return ""
        error = f"off by {self.error:.2g} of its size" if self.error else "exact"
        rounding = f"rounding explains about {_size(self.rounding)}, and " * (self.rounding != 0)
        return f"{error}; {rounding}{_size(self.noticed)} in all elements would have shown"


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
    # The backend's `name` and `kind`, and the version of `jax`.
    device: dict[str, Any] = field(default_factory=dict)
    # A warning that the table has accuracy figures only for other kinds of this device.
    notice: str = ""
    # What was measured of the device, where nothing documents it.
    measured: str = ""
    # The primitives with no rule whose lowering or body stood for one.
    followed: list[str] = field(default_factory=list)
    # For each function of JAX's that the program calls, the entries that know a fault in its formula.
    inherited: dict[str, list[str]] = field(default_factory=dict)
    unstable: list[Unstable] = field(default_factory=list)
    # Only with `--against`, where the one culprit is the whole kernel.
    inputs: list[Tried] = field(default_factory=list)
    # By a culprit's number: what is at fault, as a program of its own. Only the command asks for these.
    parts: dict[int, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.verdict == "right"

    @property
    def notes(self) -> Iterator[str]:
        """What the verdict rests on."""
        rows = self.equations
        for name in sorted({name for row in rows if row.status == "limited" for name in row.limitations}):
            yield f"past its bound, and within the accuracy that [{name}] records"
        for name in sorted({row.equation.partition("(")[0] for row in rows if row.status == "open"}):
            yield f"the device's own values stand for {name}, since JAX leaves them open"
        if dropped := [f"[{each.name}]" for each in self.inputs if each.status == "dropped"]:
            yield f"the reference has no answer on {', '.join(dropped)}"
        if self.followed:
            yield f"the meaning of {', '.join(self.followed)} was taken from its lowering or its body"
        if self.inherited:
            known = "; ".join(f"{name} {_entries(entries)}" for name, entries in self.inherited.items())
            yield f"the device was judged on what JAX traced, so JAX's own known faults do not show: {known}"
        if self.device.get("name") == TPU_MODEL:
            yield f"this is {self.device['kind']}, from published figures, and no measurement"
        yield from (f"note: {each}" for each in (self.measured, "" if self else self.notice) if each)

    def __repr__(self) -> str:
        alike: dict[tuple[str, str], list[Culprit]] = {}
        for culprit in self.culprits:
            alike.setdefault((culprit.source, culprit.equation), []).append(culprit)
        lines = [
            *_listed(list(map(_culprits_text, alike.values())), "places"),
            *_listed(list(map(str, self.unstable)), "unstable places"),
            *_listed([f"not judged: {doubt}" for doubt in self.doubts], "doubts"),
            *_listed(list(_output_lines(self.outputs)), "lines on outputs"),
        ]
        return "\n  ".join([f"{self.verdict}: {self.headline}", *lines, *self.notes])


def _entries(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_ENTRIES} more" * (len(names) > MOST_ENTRIES)
    return ", ".join(f"[{name}]" for name in names[:MOST_ENTRIES]) + more


def result_of(name: str) -> str:
    """The part of the function's result that an output is in, such as output[1] or output.params."""
    return str(re.findall(r"^[^.[]*(?:\[[^]]*\]|\.\w+)?", name)[0])


def _output_lines(outputs: Sequence[Output]) -> Iterator[str]:
    """In the user's order. A result that is a tree of many arrays is summed up."""
    for result, members in groupby(outputs, lambda each: result_of(each.name)):
        if len(group := list(members)) == 1 or len(outputs) <= MOST_LISTED // 2:
            yield from map(str, group)
            continue
        kinds = Counter(map(_kind, group))
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        noticed = [each.noticed for each in group if _kind(each) == "inexact" and each.noticed]
        limit = f"; {max(noticed):.2g} would have shown in any" if noticed else ""
        worst = max(group, key=lambda each: (each.non_finite > 0, each.error or 0))
        furthest = f"\n    furthest off: {worst}" * bool(worst.error or worst.non_finite)
        yield f"{result}, {len(group)} arrays: {counts}{limit}{furthest}"


def _kind(output: Output) -> str:
    if not output.is_judged or output.non_finite:
        return "with NaN or infinity" if output.is_judged else "not judged"
    if output.is_relative and not output.has_figures:
        return "from the device's own values"
    return "zero" if output.is_zero else "inexact" if output.error else "exact"


def _culprits_text(alike: Sequence[Culprit]) -> str:
    culprit = alike[0]
    known = "".join(f"; it fits the limitation [{name}]" for name in culprit.limitations)
    where = f"{culprit.source or 'no source line'}: {culprit.equation}"
    where += f", {len(alike)} times" if len(alike) > 1 else ""
    return where + known if culprit.miscompiled else f"{where}\n    {culprit.message}{known}"


def _listed(lines: Sequence[str], noun: str) -> Sequence[str]:
    left = len(lines) - MOST_LISTED
    return [*lines[:MOST_LISTED], f"and {left} more {noun}"] if left > 0 else lines
