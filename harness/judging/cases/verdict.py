"""Turns an observation and the limitations that match its case into a result."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.deviations import Deviation
from jax_conformance.harness.model.measures import ACCURACY, DERIVATIVE_CHECK
from jax_conformance.harness.model.observations import BACKEND_STAGES, Failure, Observation
from jax_conformance.harness.model.results import Result, bare_result, finite_or_none, gist
from jax_conformance.harness.tables.bounds import outside
from jax_conformance.harness.tables.lookup import for_uses
from jax_conformance.harness.tables.schema import FATAL, Limitation

MAX_MESSAGE = 2000
SEVERITY = ("crash", "timeout", "error", "wrong")


def decide(
    case: Case,
    observation: Observation,
    entries: Sequence[Limitation] = (),
    withheld: Sequence[Limitation] = (),
) -> Result:
    """`entries` expect failures of the inputs that ran; `withheld` kept other inputs from running."""
    uses = {primitive: list(names) for primitive, names in observation.uses.items()}
    if lacking := list(observation.unsupported):
        cause = f"unsupported: {', '.join(lacking)}"
        return bare_result(case, "none", "skipped", cause=cause, uses=uses, blocked_by=lacking)
    entries = for_uses(entries, uses)
    excuses = [excusing(failure, entries) for failure in observation.failures]
    failures = [*map(failure_fields, observation.failures, excuses), *observation.before_death]
    for fields, failure in zip_longest(failures, observation.failures):
        if fields["kind"] == "wrong" and not fields["limitation"]:
            known = [e for e in entries if e.names("wrong", fields["inputs"], fields.get("check", ""))]
            if known:
                fields["message"] += _worse_than([e.name for e in known]) + _element_outside(known, failure)
    failures.sort(key=lambda failure: (SEVERITY.index(failure["kind"]), "unspecified" in failure))
    new_failures = [failure for failure in failures if not failure["limitation"]]
    applied = {name for names in excuses for name in names}
    applied |= {failure["limitation"] for failure in failures if failure["limitation"]}
    due = [entry for entry in entries if entry.name not in applied and entry.must_show(case.id)]
    if origin := case.origin:
        due = [entry for entry in due if not any(clause.covers_case(origin) for clause in entry.match)]
    stale = [entry.name for entry in due if _should_have_shown(entry, observation)]
    applied |= {entry.name for entry in withheld}
    if observation.narrowed_by and observation.judged:
        applied.add(observation.narrowed_by)
    ran = "compiled" if observation.compiled_only else "ok" if observation.judged else "none"
    observed = next(
        (each["kind"] for each in failures if not _is_suite_fault(each["kind"], each["stage"])), ran
    )

    if broken := next((each for each in new_failures if _is_suite_fault(each["kind"], each["stage"])), None):
        status, cause = "error", f"the suite's own fault: {gist(broken['message'])}"
    elif new_failures:
        status, cause = (
            new_failures[0]["kind"] if new_failures[0]["kind"] in FATAL else "fail",
            _cause(case, new_failures[0]),
        )
    elif stale:
        status, cause = "stale", f"no longer fails as [{'], ['.join(stale)}] says"
        applied = set(stale)
    elif observation.skipped:
        status, cause = "skipped", observation.skipped
    elif observed == "compiled":
        status, cause = "compiled", ""
    else:
        status, cause = "limited" if applied else "pass", ""

    # A backend names only the first feature that it misses, and the case needs the others too.
    blocking = [e for e in (*entries, *withheld) if e.name in applied or not (e.examples or e.intermittent)]
    is_blocked = status in ("limited", "skipped") and applied and not observation.judged
    blocked_by = sorted({name for e in blocking for name in e.blockers(uses)}) if is_blocked else []
    if blocked_by and not cause:
        cause = f"blocked by {', '.join(blocked_by)}"

    return bare_result(
        case,
        observed,
        status,
        limitations=sorted(applied),
        inputs=observation.judged,
        documented=sorted(e.name for e in entries if e.only_documented and e.name not in applied),
        cause=cause,
        failures=sorted(failures, key=lambda failure: bool(failure["limitation"])),
        checks={
            m.check: [finite_or_none(m.error), finite_or_none(m.tolerance)]
            for m in observation.worst.values()
        },
        profile=[list(map(finite_or_none, point)) for point in sorted(observation.profile.items())],
        digest=observation.digest,
        stderr=observation.stderr if new_failures else "",
        uses=uses,
        blocked_by=blocked_by,
    )


def excusing(failure: Failure, entries: Sequence[Limitation]) -> list[str]:
    if _is_suite_fault(failure.kind, failure.stage):
        return []
    return list(failure.within) or [entry.name for entry in entries if entry.excuses(failure)]


def _worse_than(names: Sequence[str]) -> str:
    return f"; worse than [{'], ['.join(names)}] allows"


def _element_outside(entries: Sequence[Limitation], failure: Failure | None) -> str:
    """Empty, unless the worst element, which the message shows, is only the known fault."""
    if not failure or not failure.measure:
        return ""
    deviation = Deviation.of(failure.measure)
    left = outside([limits for entry in entries for limits in entry.limits_on(failure)], deviation)
    if not deviation.observed or not deviation.expected or not left.any() or left[deviation.errors.argmax()]:
        return ""
    place = np.flatnonzero(left)[deviation.errors[left].argmax()]
    args = ", ".join(f"{each.array[place]:.8g}" if each else "_" for each in deviation.operands)
    got, right = deviation.observed.array[place], deviation.expected.array[place]
    return f": {left.sum()} elements, such as {got:.8g} for {right:.8g}" + f" at ({args})" * any(
        deviation.operands
    )


def _is_suite_fault(kind: str, stage: str) -> bool:
    return kind != "wrong" and stage not in BACKEND_STAGES


def _should_have_shown(entry: Limitation, observation: Observation) -> bool:
    """Whether the case got far enough to show the entry's failure, and showed nothing of its kind."""
    if any(failure.kind != "wrong" for failure in observation.failures):
        return False
    # Invalid arguments are rejected before the backend can miss a feature.
    if entry.needs_trace and "raises" in observation.worst:
        return False
    if any(entry.names(failure.kind, failure.inputs, failure.check) for failure in observation.failures):
        return False
    if observation.compiled_only:
        return entry.error is not None and entry.error.stage in ("trace", "compile")
    # A function's wrong value need not show in its derivatives.
    is_sweep = bool(observation.worst) and all(map(DERIVATIVE_CHECK.fullmatch, observation.worst))
    if entry.expect in ("wrong", "assert") and is_sweep:
        return any(c.check and c.covers_check(check) for c in entry.match for check in observation.worst)
    return observation.judged > 0


def _cause(case: Case, failure: dict[str, Any]) -> str:
    if "unspecified" in failure:
        return f"{case.primitive}: {failure['unspecified']} differs from XLA's, and StableHLO leaves it open"
    if failure.get("check", "").startswith(ACCURACY):
        return f"{case.primitive}: loss of accuracy in {failure['check'].removeprefix(ACCURACY)}"
    if "check" in failure:
        return f"{case.primitive}: check {failure['check']} failed"
    return f"{gist(failure['message'])} (stage {failure['stage']})"


def failure_fields(failure: Failure, excuses: Sequence[str]) -> dict[str, Any]:
    """A failure as results record it."""
    fields: dict[str, Any] = {"kind": failure.kind, "stage": failure.stage, "inputs": list(failure.inputs)}
    if measure := failure.measure:
        fields |= {"check": measure.check, "error": finite_or_none(measure.error)}
        if measure.errors is not None:
            fields["elements"] = int(np.count_nonzero(~(measure.errors <= measure.tolerance)))
        if measure.unspecified:
            fields["unspecified"] = measure.unspecified
        # Only a draft reads it, and a known fault needs none.
        if not excuses:
            fields["extent"] = Deviation.of(measure).extent()
    if failure.types:
        fields["type"] = failure.types[0]
    if failure.untried:
        fields["untried"] = list(failure.untried)
    message = failure.message[:MAX_MESSAGE]
    if failure.beyond and not excuses:
        message += _worse_than(failure.beyond)
    return fields | {"message": message, "limitation": next(iter(excuses), None)}
