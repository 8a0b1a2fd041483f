"""One case's new failures of one kind, and how bad they are."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.results import Result, error_size, gist
from jax_conformance.harness.tables.classification import Severity

# An error that leaves the first four bits right is a loss of accuracy, and a larger one a wrong value.
LARGEST_INACCURACY = 2.0**-4
RecordedFailure = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Symptom:
    result: Result
    kind: str
    failures: Sequence[RecordedFailure]

    @property
    def message(self) -> str:
        return str(self.failures[0]["message"]) if self.failures else self.result.cause

    @property
    def is_immeasurable(self) -> bool:
        """As a wrong NaN, shape or integer is."""
        return any(math.isinf(error_size(failure)) for failure in self.failures)

    @property
    def unspecified(self) -> str:
        """The behaviour that StableHLO leaves open, if that explains every failure."""
        topics = {failure.get("unspecified", "") for failure in self.failures}
        return str(topics.pop()) if len(topics) == 1 else ""

    @property
    def severity(self) -> Severity:
        if self.result.status == "error":
            return Severity.FAULT_OF_THE_SUITE
        if self.kind != "wrong":
            return Severity.REFUSAL if self.kind == "error" else Severity.CRASH_OR_HANG
        if self.unspecified:
            return Severity.UNSPECIFIED
        is_slight = self.failures and all(_is_inaccuracy(self.result, each) for each in self.failures)
        return Severity.LOSS_OF_ACCURACY if is_slight else Severity.WRONG_VALUES


def symptoms_of(result: Result) -> list[Symptom]:
    """All wrong answers are one symptom, and each distinct message is another."""
    groups = defaultdict(list)
    for failure in result.new_failures:
        kind = failure["kind"]
        groups[kind, "" if kind == "wrong" else gist(failure["message"])].append(failure)
    return [Symptom(result, kind, failures) for (kind, _), failures in groups.items()]


def tolerance_of(result: Result, check: str) -> float | None:
    _, tolerance = result.checks.get(check, (None, None))
    return tolerance


def _is_inaccuracy(result: Result, failure: RecordedFailure) -> bool:
    # Checks of rounding count in eps and allow at least a fraction of one. Statistical tests do neither.
    tolerance = tolerance_of(result, failure["check"]) or 0
    counts_ulps = tolerance >= 0.5 or failure["check"] == "stream"
    in_eps = counts_ulps and result.dtype in dtypes.ALL and dtypes.is_inexact(result.dtype)
    is_few_eps = in_eps and error_size(failure) * dtypes.eps(result.dtype) <= LARGEST_INACCURACY
    return math.isfinite(error_size(failure)) and all(
        "expected" not in group
        and group.get("observed") in (None, "zero")
        and (is_few_eps or group.get("relative", [math.inf])[-1] <= LARGEST_INACCURACY)
        for group in failure.get("extent") or [{}]
    )
