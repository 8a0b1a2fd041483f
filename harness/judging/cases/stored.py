"""Says what a case did from what a run kept of it. Where that is too little, it does not guess."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.judge import CaseJudge, as_declared, suite_fault
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.variants import Variant
from jax_conformance.harness.model.archives import archive_of, load_takes
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.observations import Observation
from jax_conformance.harness.model.quiet import quietly
from jax_conformance.harness.model.recordings import Recording, Take
from jax_conformance.harness.model.records import REDRAWN
from jax_conformance.harness.model.results import Result
from jax_conformance.harness.model.uses import Uses
from jax_conformance.harness.tables.schema import Limitation


class Undecided(Exception):
    """The message says what the run did not keep."""


def judge_take(
    subject: Subject, backend: Backend, take: Take, seen: Observation
) -> Iterator[Recording | None]:
    """Yields each recording once `seen` has its failures, and None for those of the whole take."""
    with quietly():
        judge = CaseJudge(Variant.of(subject), seen)
        # The oracle of a collective reads the mesh.
        with backend.scope(judge.variant.job(backend).mesh), as_declared(subject, backend):
            judge.begin(take)
            for recording in take.recordings:
                judge.add(recording)
                yield recording
                if judge.has_ended:
                    return
            judge.end(take)
            yield None


@dataclass
class Stored:
    result: Result
    folder: Path
    worker: Worker

    @cached_property
    def takes(self) -> list[Take]:
        try:
            return load_takes(archive_of(self.folder, self.result.id), self.result.recording)
        except UsageError as error:
            raise Undecided(str(error)) from error

    def uses(self, subject: Subject) -> Uses:
        return self.result.uses

    def observe(self, subject: Subject, entries: Sequence[Limitation]) -> Observation:
        if not (result := self.result).is_recorded:
            if result.judged_nothing and result.limitations:
                raise Undecided("an entry of the run skipped it")
            if result.failures or result.limitations:
                raise Undecided("the run kept no recording of all that it found")
            # With no failure, and no input withheld, a table can ask nothing more of it.
            return self._summary()
        wanted = set(subject.inputs)
        # A pass that only traced has no calls.
        take = max(
            self.takes[::-1], key=lambda x: (set(x.inputs) == wanted, bool(x.recordings), len(x.inputs))
        )
        for each in take.recordings:
            if each.call.is_repeat and (each.error or each.broken) and not _bears_on(each, wanted):
                raise Undecided("its second call failed, and a run would now repeat another input")
        take = replace(take, recordings=[each for each in take.recordings if _bears_on(each, wanted)])
        seen = Observation(stderr=result.stderr)
        try:
            last = list(judge_take(subject, self.worker.backend, take, seen))[-1]
        except Exception as error:
            if result.status != "error":
                raise Undecided(f"its judge now fails: {suite_fault(error).message}") from error
            return replace(seen, failures=[*seen.failures, suite_fault(error)])
        seen.failures = [each for each in seen.failures if not each.inputs or _names(each.inputs) & wanted]
        if take.right_inputs:
            seen = replace(
                self._summary(), failures=seen.failures, narrowed_by=seen.narrowed_by, stderr=seen.stderr
            )
        called = _names(
            [*take.right_inputs, *(name for each in take.recordings for name in each.call.inputs)]
        )
        has_ended = last is not None or take.ending or seen.compiled_only
        if not has_ended and (missing := sorted(wanted - called)):
            raise Undecided(f"the run did not try its input {missing[0]}")
        return seen

    def _summary(self) -> Observation:
        """All that the result itself keeps, but for its failures."""
        result = self.result
        return Observation(
            worst={check: Measure(check, _number(x), _number(y)) for check, (x, y) in result.checks.items()},
            profile={_number(edge): _number(error) for edge, error in result.profile},
            judged=result.inputs,
            compiled_only=result.observed == "compiled",
            digest=result.digest,
            skipped=result.cause if result.status == "skipped" else "",
            uses=result.uses,
            unsupported=result.blocked_by,
        )


def _number(stored: float | None) -> float:
    return math.inf if stored is None else stored


def _names(inputs: Iterable[str]) -> set[str]:
    return {name.partition(REDRAWN)[0] for name in inputs}


def _bears_on(recording: Recording, wanted: set[str]) -> bool:
    """A batch with a withheld member still speaks for the others, unless that member may have spoilt it."""
    names, error = _names(recording.call.inputs), recording.error
    was_not_run = not error.inputs if error else recording.outputs is None and not recording.call.is_repeat
    return was_not_run or names <= wanted or bool(names & wanted and not error and not recording.broken)
