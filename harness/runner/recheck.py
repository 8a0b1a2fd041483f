"""Runs failed cases again in fresh processes, so that one poisoned worker is not read as many faults.

A pass is believed in any process. A failure is believed only as the first case of a process. So the
victims of one poisoning are cleared together, and each true fault costs one process.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from typing import Any

from jax_conformance.harness.errors import UsageError
from jax_conformance.harness.plan import cases_by_id, stable_hash
from jax_conformance.harness.results import NEWS, Result
from jax_conformance.harness.runner.isolation import Died, IsolatedWorker
from jax_conformance.harness.runner.pool import Coroner
from jax_conformance.harness.runner.worker import Worker
from jax_conformance.harness.settings import Settings


def _run_again(worker: Worker, case_id: str) -> Result:
    return worker.run(*cases_by_id(worker.settings, [case_id]))


@dataclass(frozen=True)
class _Attempt:
    process: IsolatedWorker
    suspect: Result
    fresh: bool


class Rechecker:
    """Leaves a cause and primitive alone once `confirmations` of its failures stood and none fell."""

    def __init__(
        self, failed: Sequence[Result], settings: Settings, coroner: Coroner, confirmations: int
    ) -> None:
        self.settings, self.coroner, self.confirmations = settings, coroner, confirmations
        # Shuffled, so that the first few of a cause are a fair sample of it.
        self.queue = deque(sorted(failed, key=lambda result: stable_hash(result.id)))
        # Failed in a used process; each must now be the first case of a fresh one.
        self.unproven: deque[Result] = deque()
        self.tally: Counter[tuple[str, str, str]] = Counter()
        self.running: dict[Any, _Attempt] = {}

    def run(self, workers: int, on_result: Callable[[Result], None]) -> None:
        try:
            while True:
                while len(self.running) < workers and (
                    suspect := self._next(self.unproven) or self._next(self.queue)
                ):
                    self._submit(_Attempt(IsolatedWorker(self.settings), suspect, fresh=True))
                if not self.running:
                    return
                for connection in wait(list(self.running)):
                    if result := self._conclude(self.running.pop(connection)):
                        on_result(result)
        finally:
            for attempt in self.running.values():
                attempt.process.close()

    def _next(self, queue: deque[Result]) -> Result | None:
        while queue:
            suspect = queue.popleft()
            confirmed = self.tally[suspect.primitive, suspect.cause, "confirmed"]
            if confirmed < self.confirmations or self.tally[suspect.primitive, suspect.cause, "cleared"]:
                return suspect
        return None

    def _submit(self, attempt: _Attempt) -> None:
        self.running[attempt.process.connection] = attempt
        attempt.process.submit(_run_again, attempt.suspect.id)

    def _conclude(self, attempt: _Attempt) -> Result | None:
        suspect = attempt.suspect
        try:
            result, alive = attempt.process.answer(), True
        except Died as death:
            result, alive = self.coroner(suspect.id, death.observation), False
        except UsageError:
            # The device no longer opens, so the first results stand.
            self.queue.clear()
            attempt.process.close()
            return None
        failed = result.status in NEWS
        if alive and not failed and (following := self._next(self.queue)):
            self._submit(_Attempt(attempt.process, following, fresh=False))
        else:
            attempt.process.close()
        if failed and not attempt.fresh:
            self.unproven.append(suspect)
            return None
        outcome = "confirmed" if failed else "cleared"
        self.tally[suspect.primitive, suspect.cause, outcome] += 1
        return replace(result, recheck=outcome, cause=result.cause or suspect.cause)
