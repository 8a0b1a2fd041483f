"""Runs failed cases again in fresh processes, so that one poisoned worker is not read as many faults.

A pass is believed in any process. A failure is believed only as the first case of a process. So the
victims of one poisoning are cleared together, and each true fault costs one process.
"""

import signal
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from jax_conformance.harness.declarations import Case
from jax_conformance.harness.plan import cases_by_id, stable_hash
from jax_conformance.harness.results import NEWS, Result
from jax_conformance.harness.runner.blackbox import OPENING, Wreck
from jax_conformance.harness.runner.pool import Coroner
from jax_conformance.harness.runner.preflight import start_process
from jax_conformance.harness.runner.worker import Worker
from jax_conformance.harness.settings import Settings


def _serve(connection: Connection, settings: Settings, folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    worker = Worker(settings, folder)
    while True:
        connection.send(worker.run(*cases_by_id(settings, [connection.recv()])))


@dataclass
class _Process:
    handle: Any
    folder: Path
    suspect: Result
    fresh: bool = True


class Rechecker:
    """Leaves a cause and primitive alone once `confirmations` of its failures stood and none fell."""

    def __init__(
        self, cases: Mapping[str, Case], settings: Settings, coroner: Coroner, confirmations: int
    ) -> None:
        self.cases, self.settings, self.coroner, self.confirmations = cases, settings, coroner, confirmations
        self.tally: Counter[tuple[str, str, str]] = Counter()
        self.running: dict[Any, _Process] = {}
        # Failed in a used process; each must now be the first case of a fresh one.
        self.unproven: deque[Result] = deque()

    def run(self, failed: Sequence[Result], workers: int, on_result: Callable[[Result], None]) -> None:
        # Shuffled, so that the first few of a cause are a fair sample of it.
        self.queue = deque(sorted(failed, key=lambda result: stable_hash(result.id)))
        try:
            while True:
                while len(self.running) < workers and (
                    suspect := self._next(self.unproven) or self._next(self.queue)
                ):
                    self._start(suspect)
                if not self.running:
                    return
                for connection in wait(list(self.running)):
                    if result := self._receive(connection):
                        on_result(result)
        finally:
            for connection in list(self.running):
                self._stop(connection)

    def _next(self, queue: deque[Result]) -> Result | None:
        while queue:
            suspect = queue.popleft()
            confirmed = self.tally[suspect.primitive, suspect.cause, "confirmed"]
            if confirmed < self.confirmations or self.tally[suspect.primitive, suspect.cause, "cleared"]:
                return suspect
        return None

    def _start(self, suspect: Result) -> None:
        folder = Path(tempfile.mkdtemp(dir=self.settings.scratch))
        handle, connection = start_process(_serve, self.settings, folder)
        self.running[connection] = _Process(handle, folder, suspect)
        connection.send(suspect.id)

    def _stop(self, connection: Connection) -> None:
        handle = self.running.pop(connection).handle
        handle.kill()
        handle.join()
        connection.close()

    def _receive(self, connection: Any) -> Result | None:
        process = self.running[connection]
        suspect = process.suspect
        try:
            result = connection.recv()
        except (EOFError, ConnectionResetError):
            process.handle.join()
            wreck = Wreck.read(process.folder)
            if wreck.stage == OPENING:
                self._stop(connection)
                return None
            result = self.coroner(self.cases[suspect.id], wreck, process.handle.exitcode)
        failed = result.status in NEWS
        if not failed and process.handle.is_alive() and (following := self._next(self.queue)):
            self.running[connection] = replace(process, suspect=following, fresh=False)
            connection.send(following.id)
        else:
            self._stop(connection)
        if failed and not process.fresh:
            self.unproven.append(suspect)
            return None
        outcome = "confirmed" if failed else "cleared"
        self.tally[suspect.primitive, suspect.cause, outcome] += 1
        return replace(result, recheck=outcome, cause=result.cause or suspect.cause)
