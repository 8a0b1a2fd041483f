"""Compiles cases in other processes, into a cache that the one process with the device then reads.

They take the cases from the last to the first, until they meet that process, so none is compiled twice.
Nothing that they see counts: a case that they fail on is simply not in the cache.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.supervisor import POLL_SECONDS, Died, Supervisor, in_threads
from jax_conformance.harness.judging.cases.running import run_by_id
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.settings import Settings, host_memory, usable_cores

# The TPU compiler grows to 5 GB.
BYTES_PER_COMPILER = 6e9
# A compiler takes seconds to start, so it needs this many cases to pay for itself.
CASES_PER_COMPILER = 20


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
    settings = replace(settings, compile_only=True, tier="standard", scratch=None, out_folder=None)
    left, lock = list(ids), threading.Lock()

    def last_left() -> str | None:
        """Takes it. None once the compilers have met the run, which comes from the other end."""
        with lock:
            if left and has_run(left[-1]):
                left.clear()
            return left.pop() if left else None

    def serve(supervisor: Supervisor) -> None:
        # The device's own process goes first, so that nothing can come between it and the device.
        while not has_run(ids[0]) and not supervisor.is_interrupted:
            time.sleep(POLL_SECONDS)
        # There may be no such compiler here.
        with suppress(UsageError, OSError):
            while case_id := last_left():
                with suppress(Died):
                    supervisor.call(run_by_id, case_id)

    with in_threads(serve, [Supervisor(settings, open_compiler) for _ in range(count)]):
        yield
