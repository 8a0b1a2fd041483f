"""Explains failures by running them again in fresh processes. No recheck erases a wrong answer.

A case that fails alone is confirmed. One that passes alone is replayed after the cases that its worker had
run before it, and that sequence is cut down for as long as the failure stays.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from jax_conformance.harness.device.supervisor import Died, Supervisor, in_threads
from jax_conformance.harness.judging.cases.running import run_by_id
from jax_conformance.harness.model.declarations import stable_hash
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.minimising import minimised
from jax_conformance.harness.model.results import FAILING, Result, gist
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.pool import CrashReport
from jax_conformance.harness.tables.causes.roots import RootCause, root_causes

# After so many failures that pass alone, the run has failed and more of them would tell nothing new.
MOST_UNSTABLE = 8
# The last 1, 8, 64, ... cases are replayed, so that a search costs little more than its longest replay.
GROWTH = 8
# A failure that strikes at random could otherwise pass for one that a sequence causes.
REPEATS = 2

# Failures that are confirmed together: those of one root cause, with the same types of exception.
Group = tuple[RootCause, frozenset[str | None]]


class Rechecker:
    def __init__(
        self,
        results: dict[str, Result],
        processes: Sequence[Sequence[str]],
        settings: Settings,
        crash_report: CrashReport,
        *,
        confirmations: int,
        seconds: float,
    ) -> None:
        """Amends `results`. `processes` has the ids that each worker ran. `seconds` limits the searches."""
        self.results, self.settings, self.crash_report = results, settings, crash_report
        self.confirmations, self.deadline = confirmations, time.monotonic() + seconds
        self.places = {key: (ids, place) for ids in processes for place, key in enumerate(ids)}
        failed = [result for result in results.values() if result.status in FAILING and not result.recheck]
        # Shuffled, so that the first few of a cause are a fair sample of it.
        self.queue, self.total = deque(sorted(failed, key=lambda result: stable_hash(result.id))), len(failed)
        self.root_causes = root_causes(results.values())
        # A case with several causes is counted under the worst.
        self.causes = {result.id: cause for cause in reversed(self.root_causes) for result in cause.results}
        self.confirmed: Counter[Group] = Counter()
        self.passed_alone: set[Group] = set()
        self.unstable = self.replays = 0
        self.sequences: list[list[str]] = []
        # Wrong answers and deaths that any replay met, each with the cases before it.
        self.failed_in_replays: dict[str, Result] = {}

    def run(self, workers: int, on_status: Callable[[str], None]) -> None:
        def show() -> None:
            taken = self.total - len(self.queue)
            on_status(f"rechecking failure {taken} of {self.total}, in fresh process {self.replays}")

        try:
            with in_threads(self._investigate, [Supervisor(self.settings) for _ in range(workers)]) as finish:
                finish(show)
        finally:
            met = self.failed_in_replays.items()
            self.results |= {key: result for key, result in met if self.results[key].status not in FAILING}

    def _investigate(self, supervisor: Supervisor) -> None:
        """Takes failures until none is left, or the device no longer opens."""
        replay = partial(self._replay, supervisor)
        with suppress(UsageError):
            while self.unstable < MOST_UNSTABLE and (suspect := self._next()):
                (alone,) = replay([suspect.id])
                if alone.status in FAILING:
                    self.confirmed[self._group(suspect)] += 1
                    self.results[suspect.id] = _confirmed(suspect, alone)
                else:
                    self.passed_alone.add(self._group(suspect))
                    self._explain(suspect, alone, replay)

    def _group(self, suspect: Result) -> Group:
        return self.causes[suspect.id], frozenset(each.get("type") for each in suspect.new_failures)

    def _next(self) -> Result | None:
        with suppress(IndexError):
            while True:
                suspect = self.queue.popleft()
                group, wanted = self._group(suspect), 1 if _is_plain_refusal(suspect) else self.confirmations
                if self.confirmed[group] < wanted or group in self.passed_alone:
                    return suspect
        return None

    def _replay(self, supervisor: Supervisor, ids: Sequence[str]) -> list[Result]:
        """In a fresh process, until that dies."""
        self.replays += 1
        results = []
        try:
            for case_id in ids:
                results.append(supervisor.call(run_by_id, case_id))
        except Died as death:
            results.append(self.crash_report(case_id, death))
        supervisor.stop()
        for place, result in enumerate(results):
            if result.status in FAILING and not _only_raised(result):
                rerun = self.settings.rerun_command(*ids[: place + 1])
                cause = f"failed in a recheck: {result.cause}"
                met = replace(result, cause=cause, recheck="unexplained", after=[*ids[:place]], rerun=rerun)
                self.failed_in_replays.setdefault(result.id, met)
        return results

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def _explain(self, suspect: Result, alone: Result, replay: Callable[[list[str]], list[Result]]) -> None:
        replayed, symptoms = dict[str, Result](), set(map(_symptom, suspect.new_failures))

        def recurs(earlier: list[str]) -> bool:
            *before, last = replay([*earlier, suspect.id])
            if last.id != suspect.id or symptoms.isdisjoint(map(_symptom, last.new_failures)):
                return False
            replayed.update((result.id, result) for result in before)
            return True

        sequence = None
        # A result that a resumed run took over has no history.
        if suspect.id in self.places:
            ids, place = self.places[suspect.id]
            sequence = self._search(list(ids[:place]), recurs)
        if sequence is None:
            self._keep(suspect, "unexplained", "passes alone, and its earlier cases were not all replayed")
        elif not sequence or not self._is_repeatable(sequence, recurs):
            self._keep(suspect, "intermittent", "intermittent")
        elif _is_excusable(suspect, causes := [replayed[key] for key in sequence]) and recurs([suspect.id]):
            # It fails after itself too, so the known error before it was not the cause.
            self._keep(suspect, "order-dependent", "depends on earlier cases: fails even after itself")
        else:
            self.sequences.append(sequence)
            self.results[suspect.id] = blamed = self._blamed(suspect, alone, causes)
            self.unstable += blamed.status in FAILING

    def _search(self, history: list[str], recurs: Callable[[list[str]], bool]) -> list[str] | None:
        """Empty if not even the whole history brings the failure back, and None if the time ran out."""
        known = [sequence for sequence in self.sequences if set(sequence) <= set(history)]
        if known and recurs(known[-1]):
            return known[-1]
        length = 1
        while history:
            if length > 1 and not self._has_time():
                return None
            if recurs(history[-length:]):
                return minimised(history[-length:], lambda rest: self._has_time() and recurs(rest))
            if length >= len(history):
                break
            length *= GROWTH
        return []

    def _is_repeatable(self, sequence: list[str], recurs: Callable[[list[str]], bool]) -> bool:
        return all(recurs(sequence) and not recurs([]) for _ in range(REPEATS) if self._has_time())

    def _keep(self, suspect: Result, recheck: str, words: str) -> None:
        self.unstable += 1
        self.results[suspect.id] = replace(suspect, recheck=recheck, cause=f"{words}: {suspect.cause}")

    def _blamed(self, victim: Result, clean: Result, causes: Sequence[Result]) -> Result:
        after = [cause.id for cause in causes]
        if _only_raised(victim) and (entry := _known_error(causes)):
            excused = [each | {"limitation": each["limitation"] or entry} for each in victim.failures]
            result = replace(
                clean,
                observed=victim.observed,
                status="limited" if clean.status == "pass" else clean.status,
                limitations=sorted(
                    {entry, *clean.limitations} if clean.status != "stale" else clean.limitations
                ),
                failures=[*excused, *clean.failures],
                cause=clean.cause
                or f"raised after the known error of {after[0]}, and not in a clean process",
                recheck="poisoned",
                after=after,
            )
        else:
            earlier = after[0] if len(after) == 1 else f"{len(after)} cases, from {after[0]}"
            result = replace(
                victim,
                cause=f"depends on earlier cases: passes alone, and fails after {earlier}",
                recheck="order-dependent",
                after=after,
                rerun=self.settings.rerun_command(*after, victim.id),
            )
        return result


def _only_raised(result: Result) -> bool:
    return result.status == "fail" and result.only_raised


def _is_plain_refusal(result: Result) -> bool:
    """Whether it raised before anything ran. Confirming one of a cause is then enough."""
    return _only_raised(result) and all(each["stage"] != "run" for each in result.new_failures)


def _is_excusable(victim: Result, causes: Sequence[Result]) -> bool:
    return _only_raised(victim) and bool(_known_error(causes))


def _known_error(causes: Sequence[Result]) -> str | None:
    """The entry that expects the one earlier case to raise. Any other entry of its is not the cause."""
    if len(causes) > 1 or causes[0].status in FAILING:
        return None
    return next((each["limitation"] for each in causes[0].failures if each["kind"] == "error"), None)


def _symptom(failure: Mapping[str, Any]) -> tuple[str, str]:
    return failure["kind"], failure.get("check") or gist(failure["message"])


def _confirmed(first: Result, again: Result) -> Result:
    """The first observation, with whatever else the fresh process found."""

    def key(failure: Mapping[str, Any]) -> tuple[Any, ...]:
        return *_symptom(failure), *failure["inputs"]

    before, now = (set(map(key, result.new_failures)) for result in (first, again))
    failures = [each | {"in_recheck": True} for each in again.new_failures if key(each) not in before]
    for each in first.failures:
        failures.append(each if each["limitation"] or key(each) in now else each | {"recurred": False})
    stderr = again.stderr or first.stderr
    return replace(
        first, status=again.status, cause=again.cause, failures=failures, stderr=stderr, recheck="confirmed"
    )
