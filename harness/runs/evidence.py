"""Gets a case's failures together with the calls that had them, from the device or from a stored run."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax

from jax_conformance.harness.device.crash_log import SPOOL
from jax_conformance.harness.device.description import StandIn
from jax_conformance.harness.device.supervisor import Died, Supervisor
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.judging.cases.running import Live
from jax_conformance.harness.judging.cases.stored import judge_take
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.variants import Variant
from jax_conformance.harness.judging.cases.verdict import excusing
from jax_conformance.harness.model.archives import Spool, archive_of, keep, load_takes
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import HarnessError, UsageError
from jax_conformance.harness.model.files import checksum
from jax_conformance.harness.model.observations import Observation
from jax_conformance.harness.model.recordings import Call
from jax_conformance.harness.model.results import Run
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.public_call import Shown
from jax_conformance.harness.runs.preflight import Preflight, preflight
from jax_conformance.harness.runs.rejudge import stored_setup
from jax_conformance.harness.tables.lookup import for_case, for_uses


@dataclass(frozen=True)
class Seen:
    # Without repeats.
    calls: Sequence[Call]
    failures: Sequence[Shown]


@dataclass(frozen=True)
class Source:
    settings: Settings
    checked: Preflight
    # A stored run and its folder. Without them, cases run on the device.
    run: Run | None = None
    folder: Path = Path()

    @classmethod
    def of(cls, settings: Settings, run: Run | None, folder: Path | None) -> "Source":
        if run and folder:
            return cls(settings, stored_setup(folder, run.header, settings), run, folder)
        checked = preflight(settings)
        return cls(checked.settings, checked)

    def supervisor(self) -> Supervisor:
        return Supervisor(self.settings, partial(StandIn, self.checked.device) if self.run else None)

    def seen(self, case: Case, inputs: Sequence[str]) -> Seen:
        """A stored run has the inputs that it had."""
        with (
            self.supervisor() as supervisor,
            tempfile.TemporaryDirectory(prefix="jax-conformance-") as scratch,
        ):
            archive = archive_of(self.folder if self.run else scratch, case.id)
            if not self.run:
                self._record(supervisor, case, inputs, archive)
            expected = self.run.results[case.id].recording if self.run else checksum(archive)
            try:
                seen: Seen = supervisor.call(_judged, case.id, archive, expected)
            except (Died, HarnessError) as error:
                raise UsageError(f"{case.id} cannot be judged: {error}") from error
        return seen

    def _record(self, supervisor: Supervisor, case: Case, inputs: Sequence[str], archive: Path) -> None:
        try:
            fewer = supervisor.call(_recorded, case.id, inputs, archive)
        except Died as death:
            is_kept = keep(death.folder / SPOOL, archive, case.id, death.failure)
            fewer = () if is_kept else death.failure.inputs or inputs[:1]
        if fewer and len(fewer) < len(inputs):
            self._record(supervisor, case, fewer, archive)


def _recorded(worker: Worker, case_id: str, inputs: Sequence[str], archive: Path) -> Sequence[str]:
    """Where the whole is too large to keep, it returns the inputs that matter."""
    settings, (case,) = worker.settings, cases_by_id(worker.settings.suite, [case_id])
    with (
        closing(Spool(worker.crash_log.folder / SPOOL)) as spool,
        worker.crash_log.watching(settings.timeout),
        worker.accuracy.formats(case.x64),
    ):
        seen = Live(worker, spool).observe(
            Subject(case, case.harness(), inputs, settings.seed, accuracy=worker.accuracy), ()
        )
    if seen.unsupported:
        raise UsageError(f"{case_id} cannot run: the backend does not support {', '.join(seen.unsupported)}")
    if seen.skipped and not seen.judged:
        raise UsageError(f"{case_id} cannot run: {seen.skipped}")
    if keep(spool.path, archive, case_id):
        return ()
    return next((each.inputs for each in seen.failures if each.inputs), inputs[:1])


def _judged(worker: Worker, case_id: str, archive: Path, expected_checksum: str) -> Seen:
    """Entries are applied here: an `assert` needs a part of the measure that cannot be pickled."""
    seed, (case,) = worker.settings.seed, cases_by_id(worker.settings.suite, [case_id])
    try:
        take = load_takes(archive, expected_checksum)[-1]
    except UsageError as error:
        raise UsageError(f"{case_id}: {error}") from error
    entries, seen, failures = (
        for_uses(for_case(worker.entries, case), take.uses),
        Observation(),
        list[Shown](),
    )
    with (
        worker.crash_log.watching(opening_timeout(worker.settings.timeout)),
        worker.accuracy.formats(case.x64),
    ):
        subject = Subject(case, case.harness(), take.inputs, seed, accuracy=worker.accuracy)
        # A death while tracing comes before any call.
        calls = [each.call for each in take.recordings if not each.call.is_repeat] or [
            next(Variant.of(subject).calls())
        ]
        for recording in judge_take(subject, worker.backend, take, seen):
            call, outputs = (recording.call, recording.outputs) if recording else (calls[0], None)
            leaves = (
                list(map(jax.tree.leaves, outputs)) if type(outputs) is tuple else jax.tree.leaves(outputs)
            )
            for failure in seen.failures[len(failures) :]:
                portable = replace(
                    failure, measure=failure.measure and replace(failure.measure, rejudge=None)
                )
                failures.append(Shown(portable, call, leaves, excusing(failure, entries)))
    # What the device's stated accuracy allows is no fault.
    return Seen(calls, [each for each in failures if not each.failure.within])
