"""Runs sequences of cases, each in a fresh process, for several investigations at once."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any, TypeAlias, TypeVar

from jax_conformance.harness.device.supervisor import Died, IsolatedWorker
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import FAILING, Result
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.cases import run_by_id
from jax_conformance.harness.runs.pool import CrashReport


@dataclass(frozen=True)
class Replay:
    ids: Sequence[str]
    until_failure: bool = False


Outcome = TypeVar("Outcome")
# Yields the replays that it wants, and is sent their results. A replay ends early if its process dies.
Steps: TypeAlias = Generator[Replay, list[Result], Outcome]


@dataclass
class _Running:
    steps: Steps[None]
    replay: Replay
    process: IsolatedWorker
    results: list[Result] = field(default_factory=list)

    @property
    def next_id(self) -> str:
        return self.replay.ids[len(self.results)]


def drive(investigations: Sequence[Steps[None]], settings: Settings, crash_report: CrashReport) -> None:
    """Runs all of the investigations at once, with one process each. Stops if the device no longer opens."""
    running: dict[Any, _Running] = {}

    def advance(steps: Steps[None], results: Any) -> None:
        try:
            replay = steps.send(results)
        except StopIteration:
            return
        job = _Running(steps, replay, IsolatedWorker(settings))
        running[job.process.connection] = job
        job.process.submit(run_by_id, job.next_id)

    try:
        for steps in investigations:
            advance(steps, None)
        while running:
            for connection in wait(list(running)):
                job = running[connection]
                if _take_result(job, crash_report):
                    job.process.submit(run_by_id, job.next_id)
                else:
                    running.pop(connection).process.close()
                    advance(job.steps, job.results)
    except UsageError:
        return
    finally:
        for job in running.values():
            job.process.close()


def _take_result(job: _Running, crash_report: CrashReport) -> bool:
    """Whether the replay goes on."""
    try:
        job.results.append(job.process.answer())
    except Died as death:
        job.results.append(crash_report(job.next_id, death.observation))
        return False
    stops = job.replay.until_failure and job.results[-1].status in FAILING
    return not stops and len(job.results) < len(job.replay.ids)


def shortened(
    ids: list[str], suffices: Callable[[list[str]], Steps[bool]], has_time: Callable[[], bool]
) -> Steps[list[str]]:
    """Drops halves, then quarters and so on, while the rest suffices. In the end no one case can go."""
    size = len(ids) // 2
    while size:
        start = 0
        while start < len(ids) and has_time():
            rest = ids[:start] + ids[start + size :]
            if rest and (yield from suffices(rest)):
                ids = rest
            else:
                start += size
        size = min(size // 2, len(ids) // 2) if len(ids) > 1 else 0
    return ids
