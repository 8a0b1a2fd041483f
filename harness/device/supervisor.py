"""Does one piece of work with the device in another process, since the device may crash or hang it."""

import multiprocessing
import signal
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.crash_log import OPENING, WorkerState
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.model.errors import UsageError, one_line
from jax_conformance.harness.model.observations import Observation
from jax_conformance.harness.model.settings import Settings

Opener = Callable[[], Backend]


class Died(Exception):
    """The process crashed or timed out in the task."""

    def __init__(self, observation: Observation) -> None:
        super().__init__(observation.failures[0].message)
        self.observation = observation


def _serve(connection: Connection, settings: Settings, folder: Path, opener: Opener | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        worker = Worker(settings, folder, opener)
    except Exception as error:
        problem = (
            str(error)
            if isinstance(error, UsageError)
            else f"cannot open {settings.device}: {one_line(error)}"
        )
        connection.send(UsageError(problem))
        return
    while True:
        task, args = connection.recv()
        worker.crash_log.mark("inputs")
        connection.send(task(worker, *args))


class IsolatedWorker:
    """A `Worker` in a process of its own, forked from one that has imported JAX and opened no device."""

    def __init__(
        self,
        settings: Settings,
        start_method: str = "forkserver",
        opener: Opener | None = None,
        preload: str = f"{__package__}.preload",
    ) -> None:
        """The first worker's `preload` names a module that all of them find imported."""
        self.settings = settings
        self._folder = tempfile.TemporaryDirectory(prefix="jax-conformance-")
        # On macOS, the system libraries that JAX loads do not survive a fork.
        context: Any = multiprocessing.get_context("spawn" if sys.platform == "darwin" else start_method)
        context.set_forkserver_preload([preload])
        self.connection, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, settings, Path(self._folder.name), opener), daemon=True
        )
        self._process.start()
        theirs.close()

    def submit(self, task: Callable[..., Any], *args: Any) -> None:
        """Starts `task(worker, *args)`."""
        self.connection.send((task, args))

    def answer(self) -> Any:
        """Raises Died if the task killed the process, and UsageError if the device did not open."""
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionResetError):
            self._process.join()
            state, exit_code = self.state(), self._process.exitcode
            if state.stage != OPENING:
                raise Died(state.observation(exit_code, self.settings.timeout)) from None
            (death,) = state.observation(exit_code, opening_timeout(self.settings.timeout)).failures
            answer = UsageError(f"cannot open {self.settings.device}: {death.message}")
        if isinstance(answer, UsageError) and self.state().stage != OPENING:
            raise answer
        if isinstance(answer, UsageError):
            raise UsageError(f"{answer}{self.state().explanation()}")
        return answer

    def state(self) -> WorkerState:
        return WorkerState.read(Path(self._folder.name))

    def call(self, task: Callable[..., Any], *args: Any) -> Any:
        self.submit(task, *args)
        return self.answer()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()
        self.connection.close()
        self._folder.cleanup()
