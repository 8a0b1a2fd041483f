"""The CPU backend, logging what each case spends in it and how large the worker has grown."""

import os
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jax_conformance import Backend


class Stopwatch(Backend):
    def __init__(self) -> None:
        super().__init__("cpu")
        self.features.add("eager")
        self.log = Path(os.environ["STOPWATCH_LOGS"], f"{os.getpid()}.log")
        self.compiling = self.running = 0.0

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        started = time.process_time()
        try:
            return super().compile(fn, args)
        finally:
            self.compiling += time.process_time() - started

    def run(self, program: Callable[..., Any], args: Sequence[Any]) -> Any:
        started = time.process_time()
        try:
            return super().run(program, args)
        finally:
            self.running += time.process_time() - started

    @contextmanager
    def scope(self, mesh: Any) -> Iterator[None]:
        with super().scope(mesh):
            yield
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        with self.log.open("a") as log:
            print(self.compiling, self.running, resident, peak, file=log)
