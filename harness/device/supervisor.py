"""Does work with the device in another process, since the device may crash, hang or spoil it."""

import fcntl
import math
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.crash_log import OPENING, WorkerState
from jax_conformance.harness.device.forking import PRELOAD, context_of
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.model.errors import HarnessError, UsageError, one_line
from jax_conformance.harness.model.observations import BACKEND_STAGES, Observation
from jax_conformance.harness.model.settings import Settings, usable_cores

T = TypeVar("T")
POLL_SECONDS = 0.1
Opener = Callable[[], Backend]


class Died(Exception):
    """The process crashed or timed out in the task. Its files are in `folder` until the next call."""

    def __init__(self, observation: Observation, folder: Path) -> None:
        self.observation, self.failure, self.folder = observation, observation.failures[0], folder
        super().__init__(self.failure.message)


def _end_with_parent() -> None:
    """When the parent's end of this pipe closes, Linux sends SIGIO, which ends even a process that hangs."""
    parent = multiprocessing.parent_process()
    assert parent
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    if not parent.is_alive():
        os._exit(1)


def _serve(connection: Connection, settings: Settings, folder: Path, opener: Opener | None) -> None:
    for number in (signal.SIGINT, signal.SIGHUP):
        # The terminal sends these to the whole group. Here they would look like a crash.
        signal.signal(number, signal.SIG_IGN)
    _end_with_parent()
    try:
        worker = Worker(settings, folder, opener)
    except Exception as error:
        is_ours = isinstance(error, UsageError)
        connection.send(error if is_ours else UsageError(f"cannot open {settings.device}: {one_line(error)}"))
        return
    with suppress(EOFError):
        while True:
            task, args = connection.recv()
            worker.leave_if_broken()
            try:
                with worker.crash_log.watching():
                    answer = task(worker, *args)
            except Exception as error:
                answer = error if isinstance(error, UsageError) else HarnessError(one_line(error))
            worker.crash_log.mark("inputs")
            connection.send(answer)


class Supervisor:
    """Keeps a `Worker` in a process of its own, and starts another whenever that one has ended.

    The process is forked from one that has imported JAX and opened no device. The first supervisor's
    `preload` names a module that all of them find imported.
    """

    def __init__(
        self,
        settings: Settings,
        opener: Opener | None = None,
        *,
        start_method: str = "forkserver",
        preload: str = PRELOAD,
    ) -> None:
        self.settings, self._opener, self.is_interrupted = settings, opener, False
        # By `time.monotonic`. After it, a call raises InterruptedError.
        self.deadline = math.inf
        self._context = context_of(start_method, preload)
        self._scratch = tempfile.TemporaryDirectory(prefix="jax-conformance-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name, "worker")
        self._process: Any = None

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._scratch.cleanup()

    def call(
        self,
        task: Callable[..., Any],
        *args: Any,
        limits: Mapping[str, float] | None = None,
        on_progress: Callable[[str], None] = lambda text: None,
    ) -> Any:
        """Gives `task(worker, *args)`. `limits` has the seconds that each step of some stages may take.

        Raises Died, UsageError if the device does not open, or HarnessError if the task raises.
        """
        is_fresh = not self._process
        if is_fresh:
            self._start()
        # A worker that could not open the device has gone, and its answer says why.
        with suppress(ConnectionError):
            self._connection.send((task, args))
        is_late = not self._answers_in_time(limits or {}, on_progress)
        try:
            answer = None if is_late else self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
        else:
            if not is_late:
                return self._unless_raised(answer)
        exit_code, state, timeout = self.stop(), WorkerState.read(self.folder), self.settings.timeout
        if state.stage != OPENING:
            raise Died(state.observation(exit_code, timeout, is_late=is_late), self.folder)
        if not is_fresh:
            return self.call(task, *args, limits=limits, on_progress=on_progress)
        (death,) = state.observation(exit_code, opening_timeout(timeout)).failures
        raise UsageError(f"cannot open {self.settings.device}: {death.message}{state.explanation()}")

    def stop(self) -> int | None:
        """Ends the process, so that the next call gets a fresh one. Returns its exit code."""
        process, self._process = self._process, None
        if not process:
            return None
        process.kill()
        process.join()
        self._connection.close()
        return int(process.exitcode)

    def _start(self) -> None:
        if self.is_interrupted:
            raise InterruptedError
        shutil.rmtree(self.folder, ignore_errors=True)
        self._connection, theirs = self._context.Pipe()
        arguments = theirs, self.settings, self.folder, self._opener
        process = self._context.Process(target=_serve, args=arguments, daemon=True)
        process.start()
        self._process = process
        theirs.close()

    def _answers_in_time(self, limits: Mapping[str, float], on_progress: Callable[[str], None]) -> bool:
        last, since = None, time.monotonic()
        while not self.is_interrupted and time.monotonic() < self.deadline:
            if self._connection.poll(POLL_SECONDS):
                return True
            if (state := WorkerState.read(self.folder)) != last:
                last, since = state, time.monotonic()
                on_progress(state.progress)
            elif time.monotonic() - since > limits.get(state.stage, math.inf):
                return False
        raise InterruptedError

    def _unless_raised(self, answer: Any) -> Any:
        if not isinstance(answer, UsageError | HarnessError):
            return answer
        if (state := WorkerState.read(self.folder)).stage == OPENING:
            self.stop()
            raise UsageError(f"{answer}{state.explanation()}")
        raise answer


def step_limits(timeout: float) -> dict[str, float]:
    """For each step on the device, and none for the host."""
    return dict.fromkeys(BACKEND_STAGES, timeout)


@contextmanager
def in_threads(
    work: Callable[[Supervisor], None], supervisors: Sequence[Supervisor]
) -> Iterator[Callable[..., None]]:
    """Gives each supervisor to `work` in a thread, and interrupts them all when the block ends.

    Yields a function that waits for them, and meanwhile calls its argument twice a second.
    """

    def supervised(supervisor: Supervisor) -> None:
        with supervisor, suppress(InterruptedError):
            work(supervisor)

    def finish(on_tick: Callable[[], None] = lambda: None) -> None:
        running = set(jobs)
        while running:
            ended, running = wait(running, timeout=0.5, return_when=FIRST_EXCEPTION)
            for job in ended:
                job.result()
            on_tick()

    with ThreadPoolExecutor(len(supervisors)) as pool:
        try:
            jobs = [pool.submit(supervised, each) for each in supervisors]
            yield finish
        finally:
            for each in supervisors:
                each.is_interrupted = True


def share_out(
    items: Sequence[T],
    work: Callable[[Supervisor, T], None],
    new_supervisor: Callable[[], Supervisor],
    *,
    per_process: int,
    on_progress: Callable[[int], None],
) -> None:
    """Works through `items` in order on the host's cores. `on_progress` gets the number begun.

    A process takes seconds to load the suites, so it needs `per_process` items to pay for itself.
    """
    queue = deque(items)

    def drain(supervisor: Supervisor) -> None:
        with suppress(IndexError):
            while True:
                work(supervisor, queue.popleft())

    count = min(usable_cores(), len(items) // per_process + 1)
    with in_threads(drain, [new_supervisor() for _ in range(count)]) as finish:
        finish(lambda: on_progress(len(items) - len(queue)))
