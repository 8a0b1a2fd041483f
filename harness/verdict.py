"""Turns an observation and the limitations that match its case into a result."""

import re
from collections.abc import Sequence
from typing import Any

from jax_conformance.harness.declarations import Case, label
from jax_conformance.harness.observations import BACKEND_STAGES, Failure, Observation
from jax_conformance.harness.results import NEWS, Result, finite_or_none
from jax_conformance.harness.settings import Settings
from jax_conformance.limitations.schema import Limitation

MAX_FAILURES = 40
MAX_MESSAGE = 2000
_GRAVITY = ("crash", "timeout", "error", "wrong")


def bare_result(case: Case, observed: str, status: str, **details: Any) -> Result:
    params = {name: label(value) for name, value in case.params.items()}
    identity = (case.id, case.suite, case.primitive, case.dtype, case.variant)
    return Result(*identity, observed, status, aspect=case.aspect, x64=case.x64, params=params, **details)


def decide(
    case: Case,
    observation: Observation,
    settings: Settings,
    entries: Sequence[Limitation] = (),
    withheld: Sequence[Limitation] = (),
) -> Result:
    """`entries` foretell failures of the inputs that ran; `withheld` kept other inputs from running."""
    failures = sorted(observation.failures, key=lambda failure: _GRAVITY.index(failure.kind))
    excuses = [[] if _is_suites(f) else [e.name for e in entries if e.excuses(f)] for f in failures]
    news = [failure for failure, names in zip(failures, excuses, strict=True) if not names]
    applied = {name for names in excuses for name in names}
    stale = [e.name for e in entries if e.name not in applied and _could_show(e, observation)]
    applied |= {entry.name for entry in withheld}
    ran = "compiled" if observation.compiled_only else "ok" if observation.judged else "none"
    observed = next((failure.kind for failure in failures if not _is_suites(failure)), ran)

    if broken := next(filter(_is_suites, news), None):
        status, cause = "error", f"the suite's own fault: {gist(broken.message)}"
    elif news:
        status, cause = news[0].kind if news[0].kind in NEWS[1:3] else "fail", _cause(case, news[0])
    elif stale:
        status, cause = "stale", f"no longer fails as [{'], ['.join(stale)}] says"
        applied = set(stale)
    elif observation.skipped:
        status, cause = "skipped", observation.skipped
    elif observed == "compiled":
        status, cause = "compiled", ""
    else:
        status, cause = "limited" if applied else "pass", ""

    listed = sorted(zip(failures, excuses, strict=True), key=lambda pair: bool(pair[1]))
    return bare_result(
        case,
        observed,
        status,
        limitations=sorted(applied),
        inputs=observation.judged,
        documented=sorted(e.name for e in entries if e.only_documented and e.name not in applied),
        cause=cause,
        failures=[_failure_fields(failure, names) for failure, names in listed[:MAX_FAILURES]],
        checks={
            m.check: [finite_or_none(m.error), finite_or_none(m.tolerance)]
            for m in observation.worst.values()
        },
        profile=[list(map(finite_or_none, point)) for point in sorted(observation.profile.items())],
        digest=observation.digest,
        stderr=observation.stderr if news else "",
        rerun=settings.rerun_command(case.id) if news or stale else "",
    )


def _is_suites(failure: Failure) -> bool:
    return failure.kind != "wrong" and failure.stage not in BACKEND_STAGES


def _could_show(entry: Limitation, observation: Observation) -> bool:
    """Whether the case got far enough that the entry's failure would have been seen."""
    if not entry.must_show or any(failure.kind != "wrong" for failure in observation.failures):
        return False
    if observation.compiled_only:
        return entry.error is not None and entry.error.stage in ("trace", "compile")
    return observation.judged > 0


def gist(message: str) -> str:
    """A message without the sizes, dtypes and addresses that make one cause look like many."""
    general = re.sub(r"0x[0-9a-f]+|\b\d+(\.\d+)*\b", "N", message)
    general = re.sub(r"\b(b?float|complex|u?int|b?f|[csu])\d+\b", "T", general)
    return re.sub(r"N(, ?N)+", "N", general)[:160]


def _cause(case: Case, failure: Failure) -> str:
    if failure.measure:
        return f"{case.primitive}: check {failure.measure.check} failed"
    return f"{gist(failure.message)} (stage {failure.stage})"


def _failure_fields(failure: Failure, excuses: Sequence[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"kind": failure.kind, "stage": failure.stage, "inputs": list(failure.inputs)}
    if measure := failure.measure:
        fields |= {"check": measure.check, "error": finite_or_none(measure.error)}
    if failure.types:
        fields["type"] = failure.types[0]
    return fields | {"message": failure.message[:MAX_MESSAGE], "limitation": next(iter(excuses), None)}
