"""Explains failures by running them again in fresh processes. No recheck erases a wrong answer.

A case that fails alone is confirmed. One that passes alone is replayed after the cases that its worker had
run before it, and that sequence is cut down for as long as the failure stays.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jax_conformance.harness.model.declarations import stable_hash
from jax_conformance.harness.model.results import FAILING, Result, gist
from jax_conformance.harness.runs.sequences import Replay, Steps, shortened
from jax_conformance.harness.tables.causes.roots import RootCause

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
        failed: Sequence[Result],
        causes: Sequence[RootCause],
        processes: Sequence[Sequence[str]],
        rerun_command: Callable[..., str],
        *,
        confirmations: int,
        seconds: float,
        on_result: Callable[[Result], None],
        on_status: Callable[[str], None],
    ) -> None:
        """`processes` has the ids that each worker ran, in order. `seconds` is for finding sequences."""
        self.rerun_command, self.confirmations, self.on_result = rerun_command, confirmations, on_result
        self.deadline = time.monotonic() + seconds
        self.places = {key: (ids, place) for ids in processes for place, key in enumerate(ids)}
        # Errors in the order of their process, where the first victim is next to its cause. The others are
        # shuffled, so that the first few of a cause are a fair sample of it.
        errors = sorted(filter(_only_raised, failed), key=lambda r: self.places.get(r.id, ((), 0))[1])
        others = sorted((r for r in failed if not _only_raised(r)), key=lambda r: stable_hash(r.id))
        self.queue = {result.id: result for result in (*errors, *others)}
        self.on_status, self.total, self.replays = on_status, len(failed), 0
        # A case with several causes is counted under the worst.
        self.causes = {result.id: cause for cause in reversed(causes) for result in cause.results}
        self.confirmed: Counter[Group] = Counter()
        self.passed_alone: set[Group] = set()
        self.unstable = 0
        self.sequences: list[list[str]] = []
        # Wrong answers and deaths that any replay met, each with the cases before it.
        self.failed_in_replays: dict[str, Result] = {}

    def investigate(self) -> Steps[None]:
        """Takes failures until none is left. Several of these can run side by side."""
        while self.queue and self.unstable < MOST_UNSTABLE:
            suspect = self.queue.pop(next(iter(self.queue)))
            group = self.causes[suspect.id], frozenset(each.get("type") for each in suspect.new_failures)
            wanted = 1 if _is_plain_refusal(suspect) else self.confirmations
            if self.confirmed[group] >= wanted and group not in self.passed_alone:
                continue
            (alone,) = yield from self._replay([suspect.id])
            if alone.status in FAILING:
                self.confirmed[group] += 1
                self.on_result(_confirmed(suspect, alone))
            else:
                self.passed_alone.add(group)
                yield from self._explain(suspect, alone)

    def _replay(self, ids: Sequence[str], *, until_failure: bool = False) -> Steps[list[Result]]:
        self.replays += 1
        taken = self.total - len(self.queue)
        self.on_status(f"rechecking failure {taken} of {self.total}, in fresh process {self.replays}")
        results = yield Replay(ids, until_failure)
        for place, result in enumerate(results):
            if result.status in FAILING and not _only_raised(result):
                rerun = self.rerun_command(*ids[: place + 1])
                cause = f"failed in a recheck: {result.cause}"
                met = replace(result, cause=cause, recheck="unexplained", after=[*ids[:place]], rerun=rerun)
                self.failed_in_replays.setdefault(result.id, met)
        return results

    def _recurs_after(self, suspect: Result, replayed: dict[str, Result], earlier: list[str]) -> Steps[bool]:
        *before, last = yield from self._replay([*earlier, suspect.id])
        symptoms = set(map(_symptom, suspect.new_failures))
        if last.id != suspect.id or symptoms.isdisjoint(map(_symptom, last.new_failures)):
            return False
        replayed.update((result.id, result) for result in before)
        return True

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def _history(self, case_id: str) -> list[str] | None:
        """None for a result that a resumed run took over."""
        if case_id not in self.places:
            return None
        ids, place = self.places[case_id]
        return list(ids[:place])

    def _explain(self, suspect: Result, alone: Result) -> Steps[None]:
        replayed: dict[str, Result] = {}
        recurs = partial(self._recurs_after, suspect, replayed)
        history = self._history(suspect.id)
        sequence = None if history is None else (yield from self._search(history, recurs))
        if sequence is None:
            self._keep(suspect, "unexplained", "passes alone, and its earlier cases were not all replayed")
        elif not sequence or not (yield from self._is_repeatable(sequence, recurs)):
            self._keep(suspect, "intermittent", "intermittent")
        elif _is_excusable(suspect, [replayed[key] for key in sequence]) and (
            yield from recurs([suspect.id])
        ):
            # It fails after itself too, so the known error before it was not the cause.
            self._keep(suspect, "order-dependent", "depends on earlier cases: fails even after itself")
        else:
            self.sequences.append(sequence)
            causes = [replayed[key] for key in sequence]
            if self._blame(suspect, alone, causes).status in FAILING:
                self.unstable += 1
            if _only_raised(suspect):
                yield from self._blame_followers(suspect, causes)

    def _search(
        self, history: list[str], recurs: Callable[[list[str]], Steps[bool]]
    ) -> Steps[list[str] | None]:
        """Empty if not even the whole history brings the failure back, and None if the time ran out."""
        known = [sequence for sequence in self.sequences if set(sequence) <= set(history)]
        if known and (yield from recurs(known[-1])):
            return known[-1]
        length = 1
        while history:
            if length > 1 and not self._has_time():
                return None
            if (yield from recurs(history[-length:])):
                return (yield from shortened(history[-length:], recurs, self._has_time))
            if length >= len(history):
                break
            length *= GROWTH
        return []

    def _is_repeatable(self, sequence: list[str], recurs: Callable[[list[str]], Steps[bool]]) -> Steps[bool]:
        for _ in range(REPEATS):
            if self._has_time() and (not (yield from recurs(sequence)) or (yield from recurs([]))):
                return False
        return True

    def _blame_followers(self, victim: Result, causes: Sequence[Result]) -> Steps[None]:
        """Later cases of that worker with the same error need only pass, all in one clean process."""
        ids, place = self.places[victim.id]
        later = (self.queue[key] for key in ids[place:] if key in self.queue)
        followers = [each for each in later if _only_raised(each) and each.cause == victim.cause]
        if not followers:
            return
        for follower in followers:
            del self.queue[follower.id]
        ids = [follower.id for follower in followers]
        results = yield from self._replay(ids, until_failure=True)
        self.queue |= {follower.id: follower for follower in followers[len(results) :]}
        for place, (follower, result) in enumerate(zip(followers, results, strict=False)):
            if result.status not in FAILING:
                self._blame(follower, result, causes)
                continue
            # This failure owes nothing to `causes`, and is looked into with its own history.
            self.places[follower.id] = ids, place
            self.queue[follower.id] = replace(_confirmed(follower, result), recheck="")
            self.on_result(self.queue[follower.id])

    def _keep(self, suspect: Result, recheck: str, words: str) -> None:
        self.unstable += 1
        self.on_result(replace(suspect, recheck=recheck, cause=f"{words}: {suspect.cause}"))

    def _blame(self, victim: Result, clean: Result, causes: Sequence[Result]) -> Result:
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
                rerun=self.rerun_command(*after, victim.id),
            )
        self.on_result(result)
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
    failures = [each for each in again.new_failures if key(each) not in before]
    for each in first.failures:
        failures.append(each if each["limitation"] or key(each) in now else each | {"recurred": False})
    stderr = again.stderr or first.stderr
    return replace(
        first, status=again.status, cause=again.cause, failures=failures, stderr=stderr, recheck="confirmed"
    )
