"""Which results of an earlier run still stand, when that run is resumed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jax_conformance.harness.declarations import Case
from jax_conformance.harness.errors import UsageError
from jax_conformance.harness.results import NEWS, Header, Result, load_run
from jax_conformance.limitations.schema import FATAL, Limitation
from jax_conformance.limitations.tables import for_case

# The keys of an entry that can change a verdict.
_DECISIVE = ("match", "expect", "error", "assert", "bound", "intermittent")
# Variables that change what a device computes.
_ARITHMETIC = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE")


def still_valid(
    out: Path, header: Header, entries: Sequence[Limitation], cases: Mapping[str, Case]
) -> dict[str, Result]:
    """After an edit to the tables, the cases that it touches run again."""
    earlier = load_run(out, allow_torn_end=True)
    differing = [name for name in header.differences(earlier.header) if name != "limitations"]
    differing += [v for v in _ARITHMETIC if header.environment.get(v) != earlier.header.environment.get(v)]
    if differing:
        raise UsageError(f"cannot resume {out}: it was run with another {differing[0]}; use a new --out")
    before, now = earlier.header.limitations, header.limitations
    edited = {name for name in before | now if _terms(before.get(name)) != _terms(now.get(name))}
    edited_entries = [entry for entry in entries if entry.name in edited]
    documented = [entry for entry in entries if entry.only_documented]

    def stands(result: Result) -> bool:
        touching = for_case(edited_entries, cases[result.id])
        if result.status in NEWS:
            return not _may_run_again(result, touching)
        return edited.isdisjoint(result.limitations) and not any(_could_change(e, result) for e in touching)

    def annotated(result: Result) -> Result:
        case = cases[result.id]
        matching = for_case(documented, case)
        names = list(case.harness().inputs) if matching and result.observed != "none" else []
        untried = [e.name for e in matching if names and e.covers_input(names)]
        return replace(result, documented=sorted(set(untried) - set(result.limitations)))

    finished = {key: each.uncleared() for key, each in earlier.results.items() if each.status != "not-run"}
    again = {key for key, each in finished.items() if edited and not stands(each)}
    # An exception that an earlier case caused is judged anew together with that case.
    again |= {key for key, each in finished.items() if each.only_raised and again.intersection(each.after)}
    return {key: annotated(each) for key, each in finished.items() if key not in again}


def _may_run_again(result: Result, edited: Sequence[Limitation]) -> bool:
    """A failure that might not come back would be erased by a rerun, so only an entry about it allows one."""

    def is_about(entry: Limitation, failure: Mapping[str, Any]) -> bool:
        withholds = entry.expect in ("skip", *FATAL) and entry.covers_input(failure["inputs"])
        return withholds or entry.names(failure["kind"], failure["inputs"], failure.get("check", ""))

    confirmed = result.recheck == "confirmed"
    return bool(result.new_failures) and all(
        (confirmed and failure.get("recurred", True)) or any(is_about(entry, failure) for entry in edited)
        for failure in result.new_failures
    )


def _could_change(entry: Limitation, result: Result) -> bool:
    """Whether an entry could withhold an input of the case, excuse one of its failures, or be stale in it."""
    if entry.expect in ("skip", *FATAL) or (result.failures and entry.expect != "pass"):
        return True
    return entry.must_show and (result.observed != "compiled" or entry.expect == "error")


def _terms(entry: Mapping[str, Any] | None) -> list[Any] | None:
    return None if entry is None else [entry.get(key) for key in _DECISIVE]
