"""Which results of an earlier run still stand, when that run is resumed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jax_conformance.harness.device.description import BACKEND_SOURCE
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.results import FAILING, WORSE_FACTOR, Header, Result, error_size, load_run
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.preflight import Preflight
from jax_conformance.harness.runs.rejudge import Rejudging
from jax_conformance.harness.tables.lookup import for_uses
from jax_conformance.harness.tables.schema import FATAL, Limitation


def still_valid(out: Path, header: Header, settings: Settings, checked: Preflight) -> dict[str, Result]:
    """The cases that an edit to the tables touches are judged again, or else run again.

    Until then a failed one is `not-run` and keeps its failures, so that not even a kill can lose them.
    """
    earlier = load_run(out, allow_torn_end=True)
    # Whoever resumes has chosen to, and may have edited the backend just to let the run end.
    editable = ("limitations", f"version of {BACKEND_SOURCE}")
    if differing := [name for name in header.differences(earlier.header) if name not in editable]:
        raise UsageError(f"cannot resume {out}: it was run with another {differing[0]}; use a new --out")

    def stands(result: Result) -> bool:
        # The device may have more memory now.
        if result.lacked_memory:
            return False
        # An exception that an earlier case caused is settled by what becomes of that case.
        is_waiting = bool(result.new_failures) and not earlier.is_victim(result)
        return result.status != "not-run" or (is_waiting and earlier.results[result.id].status != "error")

    results = Rejudging(earlier, out, settings, checked).run(every_recording=False).results
    return {key: each for key, each in results.items() if stands(each)}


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
    return replace(waiting, status=status, cause=cause, recheck="intermittent", recording="")


def _recurs_as(failure: Mapping[str, Any], again: Mapping[str, Any]) -> bool:
    """A known small error is not the return of garbage that once lay on top of it."""
    same_kind = all(failure.get(key) == again.get(key) for key in ("kind", "check"))
    return same_kind and error_size(failure) <= WORSE_FACTOR * error_size(again)


def _settles(entry: Limitation, failure: Mapping[str, Any]) -> bool:
    """Without a recording, the values that a bound or an assert would need are gone."""
    if entry.expect in ("skip", *FATAL):
        return entry.covers_input(failure["inputs"])
    if not entry.names(failure["kind"], failure["inputs"], failure.get("check", "")):
        return False
    if entry.error:
        return entry.error.covers(
            Failure("error", failure["stage"], failure["message"], types=(failure["type"],))
        )
    return entry.bounds is None and not entry.custom_assert
