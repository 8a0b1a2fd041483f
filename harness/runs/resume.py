"""Which results of an earlier run still stand, when that run is resumed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.results import FAILING, WORSE_FACTOR, Header, Result, error_size, load_run
from jax_conformance.harness.tables.lookup import for_case, for_uses
from jax_conformance.harness.tables.parsing import ACCURACY_KEYS
from jax_conformance.harness.tables.schema import FATAL, Limitation

# The keys of an entry that can change a verdict.
_DECISIVE = ("match", "expect", "error", "assert", "bound", "intermittent", "example", *ACCURACY_KEYS)
# Variables that change what a device computes.
_ARITHMETIC = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE")


def still_valid(
    out: Path, header: Header, entries: Sequence[Limitation], cases: Mapping[str, Case]
) -> dict[str, Result]:
    """After an edit to the tables, the cases that it touches run again.

    Until then a failed one is `not-run` and keeps its failures, so that not even a kill can lose them.
    """
    earlier = load_run(out, allow_torn_end=True)
    differing = [name for name in header.differences(earlier.header) if name != "limitations"]
    differing += [v for v in _ARITHMETIC if header.environment.get(v) != earlier.header.environment.get(v)]
    if differing:
        raise UsageError(f"cannot resume {out}: it was run with another {differing[0]}; use a new --out")
    before, now = earlier.header.limitations, header.limitations
    edited = {name for name in before | now if _terms(before.get(name)) != _terms(now.get(name))}
    edited_entries = [entry for entry in entries if entry.name in edited]
    documented = [entry for entry in entries if entry.only_documented]

    # A figure bears on whatever is built on its function, which only judging shows.
    has_new_figures = any(entry.accuracy for entry in edited_entries)
    has_new_float64 = any(
        (before.get(name, {}).get("float64") != now.get(name, {}).get("float64")) for name in edited
    )

    def stands(result: Result) -> bool:
        if (has_new_figures and result.failures) or (has_new_float64 and result.x64):
            return False
        touching = for_case(edited_entries, cases[result.id])
        # A case that was skipped, or run by the first release, has not said what it uses.
        touching = for_uses(touching, result.uses) if result.uses else touching
        applied = {*result.limitations, *(failure["limitation"] for failure in result.failures)}
        if result.status in FAILING and not result.failures:
            # All that the first release kept of a cleared failure is that there was one.
            return True
        return edited.isdisjoint(applied) and not any(_could_change(entry, result) for entry in touching)

    def annotated(result: Result) -> Result:
        case = cases[result.id]
        matching = for_uses(for_case(documented, case), result.uses)
        names = list(case.harness().inputs) if matching and result.observed != "none" else []
        untried = [e.name for e in matching if names and e.covers_input(names)]
        return replace(result, documented=sorted(set(untried) - set(result.limitations)))

    results = {key: each.uncleared() for key, each in earlier.results.items()}
    again = {
        key for key, each in results.items() if each.status == "not-run" or (edited and not stands(each))
    }
    # An exception that an earlier case caused is judged anew together with that case.
    again |= {key for key, each in results.items() if each.only_raised and again.intersection(each.after)}
    kept = {key: annotated(each) for key, each in results.items() if key not in again}
    waiting = [results[key] for key in again if results[key].new_failures and results[key].status != "error"]
    # Such an exception is settled by what becomes of its cause.
    return kept | {
        each.id: replace(each, status="not-run") for each in waiting if not earlier.is_victim(each)
    }


def unless_erased(waiting: Result, result: Result, entries: Sequence[Limitation]) -> Result:
    """A failure that does not come back stands, unless an entry would have excused it for certain."""
    entries = for_uses(entries, result.uses)
    if result.status in FAILING or all(
        any(_recurs_as(failure, again) for again in result.failures)
        or any(_settles(entry, failure) for entry in entries)
        for failure in waiting.new_failures
    ):
        return result
    status = waiting.observed if waiting.observed in FATAL else "fail"
    cause = "intermittent: failed before the run was resumed, and no entry is sure to cover that"
    return replace(waiting, status=status, cause=cause, recheck="intermittent")


def _recurs_as(failure: Mapping[str, Any], again: Mapping[str, Any]) -> bool:
    """A known small error is not the return of garbage that once lay on top of it."""
    same_kind = all(failure.get(key) == again.get(key) for key in ("kind", "check"))
    return same_kind and error_size(failure) <= WORSE_FACTOR * error_size(again)


def _settles(entry: Limitation, failure: Mapping[str, Any]) -> bool:
    """Results do not keep the values that a bound or an assert would need."""
    if entry.expect in ("skip", *FATAL):
        return entry.covers_input(failure["inputs"])
    if not entry.names(failure["kind"], failure["inputs"], failure.get("check", "")):
        return False
    if entry.error:
        return entry.error.covers(
            Failure("error", failure["stage"], failure["message"], types=(failure["type"],))
        )
    return entry.bounds is None and not entry.custom_assert


def _could_change(entry: Limitation, result: Result) -> bool:
    """Whether an entry could withhold an input of the case, excuse one of its failures, or be stale in it."""
    if entry.expect in ("skip", *FATAL) or (result.failures and entry.expect != "pass"):
        return True
    return entry.must_show(result.id) and (result.observed != "compiled" or entry.expect == "error")


def _terms(entry: Mapping[str, Any] | None) -> list[Any] | None:
    return None if entry is None else [entry.get(key) for key in _DECISIVE]
