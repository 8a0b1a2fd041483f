"""Compiles cases in other processes, into a cache that the one process with the device then reads.

They take the cases from the last to the first, until they meet that process, so none is compiled twice.
Nothing that they see counts: a case that they fail on is simply not in the cache.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.supervisor import Died, IsolatedWorker
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.settings import Settings, host_memory, usable_cores
from jax_conformance.harness.runs.cases import run_by_id

# The TPU compiler grows to 5 GB.
BYTES_PER_COMPILER = 6e9
# A compiler takes seconds to start, so it needs this many cases to pay for itself.
CASES_PER_COMPILER = 20
POLL_SECONDS = 0.1


def default_compilers(cases: int, workers: int) -> int:
    spare = min(usable_cores(), int(host_memory() / BYTES_PER_COMPILER)) - workers
    return max(min(spare, cases // CASES_PER_COMPILER), 0)


@contextmanager
def compiling_ahead(
    open_compiler: Callable[[], Backend],
    settings: Settings,
    ids: Sequence[str],
    has_run: Callable[[str], bool],
    count: int,
) -> Iterator[None]:
    """`settings` name the cache."""
    # In the full tier they would try the known crashes and hangs too.
    settings = replace(settings, compile_only=True, tier="standard", scratch=None)
    left, lock, ended = list(ids), threading.Lock(), threading.Event()

    def last_left() -> str | None:
        """Takes it. None once the compilers have met the run, which comes from the other end."""
        with lock:
            if left and has_run(left[-1]):
                left.clear()
            return left.pop() if left else None

    def compile_until_death(process: IsolatedWorker) -> None:
        while case_id := last_left():
            process.submit(run_by_id, case_id)
            while not process.connection.poll(POLL_SECONDS):
                if ended.is_set():
                    return
            process.answer()

    def serve() -> None:
        # The device's own process goes first, so that nothing can come between it and the device.
        while not has_run(ids[0]) and not ended.wait(POLL_SECONDS):
            pass
        # There may be no such compiler here.
        with suppress(UsageError, OSError):
            while left and not ended.is_set():
                with closing(IsolatedWorker(settings, opener=open_compiler)) as process, suppress(Died):
                    compile_until_death(process)

    threads = [threading.Thread(target=serve, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        for thread in threads:
            thread.join()
