"""A limitation, and which cases and failures it covers."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jax_conformance.harness.model.accuracy import Accuracy
from jax_conformance.harness.model.declarations import Case, label
from jax_conformance.harness.model.deviations import Deviation
from jax_conformance.harness.model.measures import PROTOCOL_CHECKS, Measure
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.records import REDRAWN
from jax_conformance.harness.model.uses import Feature, Globs, Uses, any_glob
from jax_conformance.harness.tables.bounds import Limits, within

EXPECTATIONS = ("skip", "error", "assert", "wrong", "crash", "timeout", "pass", "accuracy")
FATAL = ("crash", "timeout")
# Keys of `match` that are compared with the case's field of the same name.
CASE_KEYS = ("suite", "primitive", "aspect", "dtype", "variant", "id")
# As in "JAX 0.10.2, 0.11.2 and 0.12.1". `measured` also names other packages' versions.
_JAX_RELEASES = re.compile(r"JAX ((?:\d+\.\d+\.\d+(?:, | and )?)+)")
_SUMMARY_KEYS = (
    "expect",
    "severity",
    "nature",
    "reason",
    "link",
    "measured",
    "documented",
    "intermittent",
    "layer",
    "unbounded",
)


def family_of(input_name: str) -> str:
    """`normal#2` and `normal@1` are further draws of `normal`, the suite's and the engine's."""
    return input_name.partition(REDRAWN)[0].partition("#")[0]


@dataclass(frozen=True)
class Range:
    """Inclusive bounds on a number, or on the number of elements of a shape."""

    min: float = -math.inf
    max: float = math.inf
    # Whether a shape's last two axes are equal, where that matters.
    square: bool | None = None

    def __contains__(self, value: Any) -> bool:
        parts = value if isinstance(value, tuple) else (value,)
        numeric = all(isinstance(part, int | float) for part in parts)
        is_square = len(parts) > 1 and parts[-1] == parts[-2]
        return numeric and self.min <= math.prod(parts) <= self.max and self.square in (None, is_square)


def admits(wanted: Globs | Range, value: Any) -> bool:
    return value in wanted if isinstance(wanted, Range) else any_glob(wanted, label(value))


@dataclass(frozen=True)
class Match:
    """One clause. All of its keys must hold, and any one of a key's values."""

    fields: Mapping[str, Globs] = field(default_factory=dict)
    params: Mapping[str, Globs | Range] = field(default_factory=dict)
    x64: bool | None = None
    uses: Feature | None = None
    unless: Sequence["Match"] = ()
    input: Globs = ()
    check: Globs = ()
    device_kind: Globs = ()
    jax: SpecifierSet = field(default_factory=SpecifierSet)
    # A clause with these traits is about a finding of `fuzz`, and matches no case.
    program: tuple[str, ...] = ()
    message: str = ""

    def covers_case(self, case: Case) -> bool:
        """As far as can be said before the case is traced. A crossed case has the faults of its origin."""
        return self._names(case) or bool(case.origin and self._names(case.origin))

    def _names(self, case: Case) -> bool:
        return (
            not self.program
            and all(any_glob(globs, getattr(case, key)) for key, globs in self.fields.items())
            and all(name in case.params and admits(p, case.params[name]) for name, p in self.params.items())
            and self.x64 in (None, case.x64)
            and not any(exception._names(case) for exception in self.unless)
        )

    @property
    def is_about_cases(self) -> bool:
        """Whether it has a condition that only a case can meet."""
        return bool(self.fields or self.params or self.unless or self.input) or self.x64 is not None

    def may_cover(self, suite: str, primitive: str) -> bool:
        """Whether it can cover some case of that function."""
        names = {"suite": suite, "primitive": primitive}
        stated = (key for key in names if key in self.fields)
        return not self.program and all(any_glob(self.fields[key], names[key]) for key in stated)

    def covers_uses(self, uses: Uses) -> bool:
        return not self.uses or bool(self.uses.found_in(uses))

    def covers_device(self, kind: str, jax_version: str) -> bool:
        # A nightly counts as the release that it leads to.
        release = Version(jax_version).base_version
        return self.jax.contains(release) and (not self.device_kind or any_glob(self.device_kind, kind))

    def covers_input(self, names: Sequence[str]) -> bool:
        return not self.input or any(any_glob(self.input, family_of(name)) for name in names)

    def covers_check(self, check: str) -> bool:
        if check in PROTOCOL_CHECKS:
            return check in self.check
        return not self.check or any_glob(self.check, check)

    def covers_failure(self, inputs: Sequence[str], check: str) -> bool:
        return self.covers_input(inputs) and (not check or self.covers_check(check))


@dataclass(frozen=True)
class Bound:
    """Limits on the failures that `scope` covers."""

    scope: Match
    limits: Limits


@dataclass(frozen=True)
class ExpectedError:
    types: tuple[str, ...]
    messages: tuple[str, ...]
    stage: str | None = None

    def covers(self, failure: Failure) -> bool:
        return (
            not set(self.types).isdisjoint(failure.types)
            and any(message in failure.message for message in self.messages)
            and self.stage in (None, failure.stage)
        )


@dataclass(frozen=True)
class Limitation:
    name: str
    file: str
    match: Sequence[Match]
    expect: str
    reason: str
    error: ExpectedError | None = None
    custom_assert: Callable[[Measure], bool] | None = None
    # None excuses any wrong value, and an empty list none.
    bounds: Sequence[Bound] | None = None
    # An entry that has this is about the device, and matches only its examples.
    accuracy: Accuracy | None = None
    # Why garbage can pass for this fault.
    unbounded: str = ""
    intermittent: bool = False
    # If only some of the matched cases fail, the ids of those that must.
    examples: Globs = ()
    # Neither changes a verdict. An empty nature is one that nobody has classified.
    severity: str = ""
    nature: str = ""
    link: str = ""
    # What it was measured on, and whether JAX or the vendor documents it.
    measured: str = ""
    documented: bool = False
    # The name of its table, if that is inherited.
    layer: str = ""
    # Inherited from a table that another device's runs keep true.
    borrowed: bool = False
    # The only suites that it is about, if not all.
    suites: Sequence[str] = ()
    # The keys that decide a verdict, as they were written, for results.
    written: Mapping[str, Any] = field(default_factory=dict)

    @property
    def only_documented(self) -> bool:
        return self.documented and not self.measured

    @property
    def releases(self) -> list[Version]:
        """Those of JAX on which it was measured."""
        lists = _JAX_RELEASES.findall(self.measured)
        return [Version(release) for each in lists for release in re.findall(r"\d+\.\d+\.\d+", each)]

    @property
    def needs_trace(self) -> bool:
        return any(clause.uses for clause in self.match)

    def must_show(self, case_id: str) -> bool:
        """Whether a matched case that does not fail as the entry says makes it stale."""
        if self.intermittent or self.borrowed or self.expect == "pass":
            return False
        return not self.examples or any_glob(self.examples, case_id)

    def blockers(self, uses: Uses) -> list[str]:
        """The missing features that it finds in a program."""
        if self.expect not in ("error", "skip", *FATAL):
            return []
        return [name for clause in self.match if clause.uses for name in clause.uses.found_in(uses)]

    def covers_input(self, names: Sequence[str]) -> bool:
        return any(clause.covers_input(names) for clause in self.match)

    def names(self, kind: str, inputs: Sequence[str], check: str) -> bool:
        """Whether the entry is about such a failure, of whatever size or message."""
        expected_kind = "wrong" if self.expect == "assert" else self.expect
        return kind == expected_kind and any(clause.covers_failure(inputs, check) for clause in self.match)

    def excuses(self, failure: Failure) -> bool:
        """Whether this is the very failure that the entry expects, and no worse."""
        if not self.names(failure.kind, failure.inputs, failure.check):
            return False
        if not failure.measure:
            return not self.error or self.error.covers(failure)
        if self.custom_assert:
            return self.custom_assert(failure.measure)
        return self.bounds is None or within(self.limits_on(failure), Deviation.of(failure.measure))

    def limits_on(self, failure: Failure) -> list[Limits]:
        return [b.limits for b in self.bounds or () if b.scope.covers_failure(failure.inputs, failure.check)]

    def summary(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _SUMMARY_KEYS} | dict(self.written)


@dataclass(frozen=True)
class Table:
    path: Path
    entries: Sequence[Limitation]
    # The names of built-in tables.
    inherits: Sequence[str] = ()
    # For a layer: the devices on which its entries can go stale.
    kept_by: Sequence[str] = ()
