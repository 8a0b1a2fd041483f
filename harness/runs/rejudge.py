"""Gives a stored run the results that it would have had with other tables. No device is opened."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax

from jax_conformance.harness.device.description import Description, StandIn
from jax_conformance.harness.device.supervisor import Died, Supervisor, share_out
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.judging.cases.running import result_of
from jax_conformance.harness.judging.cases.stored import Stored, Undecided
from jax_conformance.harness.model.catalogue import cases_by_id, every_case
from jax_conformance.harness.model.errors import HarnessError, UsageError
from jax_conformance.harness.model.results import FAILING, Header, Result, Run, wholly_skipped
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.preflight import Preflight, require_valid_tables
from jax_conformance.harness.tables.layers import load_tables
from jax_conformance.harness.tables.lookup import by_function, for_case, for_uses, in_force
from jax_conformance.harness.tables.parsing import ACCURACY_KEYS

UNDECIDED = "cannot be judged again"
# The keys of an entry that can change a result.
_DECISIVE = (
    "match",
    "expect",
    "error",
    "assert",
    "bound",
    "intermittent",
    "example",
    "documented",
    *ACCURACY_KEYS,
)
CASES_PER_WORKER = 20


def stored_setup(folder: Path, header: Header, settings: Settings) -> Preflight:
    """As `preflight`, for the device that a run had."""
    needed = header.versions.get("jax", "")
    if needed != jax.__version__:
        raise UsageError(
            f"{folder} was recorded with JAX {needed}, and its oracles need that release; "
            f"this is {jax.__version__}, so run pip install jax=={needed}"
        )
    if not header.backend and ":" in header.device:
        raise UsageError(
            f"{folder} is from a release that did not say which table its backend has; run it again"
        )
    device = Description.of_run(header)
    require_valid_tables(settings)
    entries = load_tables(device.name, settings.limitations, settings.drafts)
    return Preflight([], in_force(entries, device.kind, needed), device, settings)


@dataclass
class Rejudging:
    earlier: Run
    folder: Path
    settings: Settings
    checked: Preflight

    @cached_property
    def edited(self) -> set[str]:
        """The names of the entries that have come, gone or changed."""
        before, now = self.earlier.header.limitations, self._summaries
        return {name for name in before | now if _terms(before.get(name)) != _terms(now.get(name))}

    @cached_property
    def _summaries(self) -> dict[str, dict[str, Any]]:
        return {entry.name: entry.summary() for entry in self.checked.entries}

    def run(self, *, every_recording: bool, on_status: Callable[[str], None] = lambda text: None) -> Run:
        """With `every_recording`, today's oracles also judge the recordings that no edit touches."""
        results = {key: each.uncleared() for key, each in self.earlier.results.items()}
        has_run = [each for each in results.values() if each.status != "not-run"]
        touched = self._touched(has_run)
        chosen = [x for x in has_run if x.id in touched or (every_recording and x.is_recorded)]
        results |= self._judged(chosen, self.settings.tier, on_status)
        header = replace(self.earlier.header, limitations=self._summaries, flags=self.settings.flags())
        if wholly_skipped(Run(header, results)):
            # As a run does, when known crashes are all that there is.
            results |= self._judged(chosen, "full", on_status)
        for each in has_run:
            is_victim = each.recheck == "poisoned" or (
                each.only_raised and results[each.id].status in FAILING
            )
            if is_victim and touched.intersection(each.after):
                results[each.id] = _undecided(each, "it raised after a case whose entries have changed")
        return Run(header, results)

    def _touched(self, results: Iterable[Result]) -> set[str]:
        if not self.edited:
            return set()
        before = self.earlier.header.limitations
        terms = [each[name] for each in (before, self._summaries) for name in self.edited if name in each]
        # A figure bears on whatever is built on its function, which only judging shows.
        has_new_figures = any(each.get("expect") == "accuracy" for each in terms)
        candidates = by_function([entry for entry in self.checked.entries if entry.name in self.edited])
        cases = {case.id: case for case in every_case(self.settings.suite)}

        def is_touched(result: Result) -> bool:
            applied = {*result.limitations, *result.documented, *(x["limitation"] for x in result.failures)}
            if not self.edited.isdisjoint(applied) or (has_new_figures and result.failures):
                return True
            if result.id not in cases or (result.x64 and self._has_new_float64):
                return True
            matching = for_case(candidates(result.suite, result.primitive), cases[result.id])
            # A case that was skipped has not said what it uses.
            return bool(for_uses(matching, result.uses) if result.uses else matching)

        # All that the first release kept of a cleared failure is that there was one.
        return {x.id for x in results if (x.failures or x.status not in FAILING) and is_touched(x)}

    @cached_property
    def _has_new_float64(self) -> bool:
        tables = self.earlier.header.limitations, self._summaries
        return len({any("float64" in entry for entry in table.values()) for table in tables}) > 1

    def _judged(self, chosen: list[Result], tier: str, on_status: Callable[[str], None]) -> dict[str, Result]:
        judged: dict[str, Result] = {}

        def judge(supervisor: Supervisor, old: Result) -> None:
            judged[old.id] = self._one(supervisor, old, tier)

        share_out(
            # The slowest first, so that the workers end together.
            sorted(chosen, key=lambda each: -each.seconds),
            judge,
            partial(Supervisor, self.settings, partial(StandIn, self.checked.device)),
            per_process=CASES_PER_WORKER,
            on_progress=lambda begun: on_status(f"judging case {begun:,} of {len(chosen):,} again"),
        )
        return judged

    def _one(self, supervisor: Supervisor, old: Result, tier: str) -> Result:
        if old.x64 and self._has_new_float64:
            return _undecided(old, "its inputs were drawn for another float64 format")
        try:
            new: Result = supervisor.call(_rejudged, old, self.folder, tier)
        except (Died, HarnessError) as error:
            return _undecided(old, f"on the host, {error}")
        if new.status == "not-run":
            return new
        new = replace(new, seconds=old.seconds, recording=old.recording).with_rerun(
            self.settings.rerun_command
        )
        if new.status in FAILING and len(new.new_failures) <= len(old.new_failures):
            new = replace(new, on_cpu=old.on_cpu)
        if not old.recheck or new.status not in FAILING:
            return new
        # What the fresh processes showed still holds.
        is_as_before = len(new.new_failures) == len(old.new_failures)
        rerun = self.settings.rerun_command(*old.after, old.id)
        cause = old.cause if is_as_before else new.cause
        return replace(new, recheck=old.recheck, after=old.after, cause=cause, rerun=rerun)


def _rejudged(worker: Worker, old: Result, folder: Path, tier: str) -> Result:
    try:
        (case,) = cases_by_id(worker.settings.suite, [old.id])
    except KeyError:
        return _undecided(old, "no suite here has this case")
    worker.crash_log.mark("judge")
    with (
        worker.crash_log.watching(opening_timeout(worker.settings.timeout)),
        worker.accuracy.formats(case.x64),
    ):
        try:
            return result_of(worker, case, case.harness(), Stored(old, folder, worker), tier)
        except Undecided as doubt:
            return _undecided(old, str(doubt))
        finally:
            worker.memory.after_case()


def _undecided(old: Result, why: str) -> Result:
    """It keeps its failures, so that `--resume` cannot lose them."""
    return replace(old, status="not-run", cause=f"{UNDECIDED}: {why}")


def _terms(entry: Mapping[str, Any] | None) -> list[Any] | None:
    return None if entry is None else [entry.get(key) for key in _DECISIVE]
