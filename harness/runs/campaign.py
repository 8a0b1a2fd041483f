"""A fuzzing campaign: numbered programs, shared out among workers.

A program depends on the seed, its number, and what the programs well before it have found. It waits for
those to be shrunk, so the number of workers and their speed change nothing.
"""

import itertools
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field

from jax_conformance.harness.device.supervisor import Died
from jax_conformance.harness.fuzzing.draws import DTYPE_WEIGHTS
from jax_conformance.harness.fuzzing.generation import Abilities, generate
from jax_conformance.harness.judging.sources.attempts import Fault
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.model.traits import SHARDED, Traits
from jax_conformance.harness.reduction.causes import Finding, Shrunk, merged, symptom
from jax_conformance.harness.reduction.session import Opened, Session
from jax_conformance.harness.reduction.shrinking import Remote, Shrinker

# Programs come in rounds, which grow from the first of these sizes to the second.
FIRST_ROUND = 40
LONGEST_ROUND = 400
# A failed check that has been shrunk this often is only counted, since each step costs a new process.
MOST_SHRUNK_ALIKE = 2


def opened(settings: Settings) -> Opened:
    """Raises UsageError if the device does not open."""
    with closing(Remote(settings)) as remote:
        device: Opened = remote.call(Session.opened)
    return device


def generated(session: Session, seed: int, index: int, found: Mapping[Traits, int]) -> Program:
    backend = session.executor.backend
    usable = [name for name in DTYPE_WEIGHTS if backend.supports_dtype(name)]
    session.last = generate(seed, index, Abilities(len(backend.devices), usable, session.is_refused), found)
    return session.last.program


def round_starts() -> Iterator[int]:
    start = 0
    while True:
        yield start
        start += min(max(FIRST_ROUND, start // 4), LONGEST_ROUND)


@dataclass
class Campaign:
    settings: Settings
    # How many programs all shards have together, and how long this one may start new ones.
    programs: float = math.inf
    seconds: float = math.inf
    faults: list[Shrunk] = field(default_factory=list)
    ran: int = 0
    failed: int = 0
    # This package's own faults, by program.
    errors: dict[int, str] = field(default_factory=dict)
    was_interrupted: bool = False

    def __post_init__(self) -> None:
        self._changed, self._deadline = threading.Condition(), time.monotonic() + self.seconds
        self._queue = self._numbered()
        # The programs that have been handed out and have not ended, and the shrinkings under way.
        self._open: set[int] = set()
        self._shrinking: dict[int, Shrinker] = {}

    def findings(self) -> list[Finding]:
        return merged(list(self.faults))

    def run(self, workers: int, on_tick: Callable[[], None]) -> None:
        remotes = [Remote(self.settings) for _ in range(workers)]
        with ThreadPoolExecutor(workers) as pool:
            try:
                jobs = {pool.submit(self._work, remote) for remote in remotes}
                while jobs:
                    ended, jobs = wait(jobs, timeout=0.5, return_when=FIRST_EXCEPTION)
                    for job in ended:
                        job.result()
                    on_tick()
            except KeyboardInterrupt:
                self.was_interrupted = True
            finally:
                with self._changed:
                    for remote in remotes:
                        remote.interrupt()
                    self._changed.notify_all()
        if self._shrinking:
            # What was being shrunk is kept as far as it had got.
            with closing(Remote(self.settings)) as remote:
                for index, shrinker in self._shrinking.items():
                    self.faults.append(remote.call(Session.described, index, shrinker.fault))

    def _numbered(self) -> Iterator[tuple[int, int]]:
        """Each number of this shard, and the number before which all findings steer it."""
        part, parts = map(int, self.settings.shard.split("/"))
        horizon = 0
        for start, end in itertools.pairwise(round_starts()):
            for place in range(start, end):
                index = place * parts + part - 1
                if index >= self.programs or (place and time.monotonic() > self._deadline):
                    return
                yield index, horizon
            horizon = start * parts

    def _next(self, remote: Remote) -> tuple[int, Sequence[Shrunk]] | None:
        with self._changed:
            if not (numbers := next(self._queue, None)):
                return None
            index, horizon = numbers
            self._open.add(index)
            self._changed.wait_for(lambda: remote.is_closed or min(self._open) >= horizon)
            return index, sorted(
                (each for each in self.faults if each.index < horizon), key=lambda x: x.index
            )

    def _work(self, remote: Remote) -> None:
        with closing(remote), suppress(InterruptedError):
            while turn := self._next(remote):
                index, earlier = turn
                try:
                    self._run_program(remote, index, earlier)
                except (HarnessError, Died) as error:
                    self.errors[index] = str(error)
                with self._changed:
                    self._open.remove(index)
                    self._changed.notify_all()

    def _run_program(self, remote: Remote, index: int, earlier: Sequence[Shrunk]) -> None:
        # To steer away from a cause that is only "sharded" would leave every other fault on a mesh unfound.
        found = Counter(each.cause for each in earlier if each.cause - {SHARDED})
        fault = remote.attempt(remote.call(generated, self.settings.seed, index, found))
        with self._changed:
            self.ran += 1
            if fault:
                self.failed += 1
        if fault and not _is_repeated_crash(fault, earlier):
            self._shrinking[index] = shrinker = Shrinker(remote, fault)
            self.faults.append(shrinker.shrunk(index))
            del self._shrinking[index]
            if fault.failure.kind == "crash":
                # A near miss of a crash may have written outside its buffers.
                remote.close()


def _is_repeated_crash(fault: Fault, earlier: Sequence[Shrunk]) -> bool:
    kind, words = symptom(fault.failure)
    alike = sum(symptom(each.fault.failure) == (kind, words) for each in earlier)
    return kind == "crash" and bool(words) and alike >= MOST_SHRUNK_ALIKE
