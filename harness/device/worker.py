"""What one worker process does: open the device once, and load its tables."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import jax
from filelock import FileLock

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.call import Caller, TrivialCaller
from jax_conformance.harness.device.chips import claim_chip
from jax_conformance.harness.device.choice import open_backend
from jax_conformance.harness.device.crash_log import OPENING, CrashLog
from jax_conformance.harness.device.memory import MemoryKeeper
from jax_conformance.harness.device.opening import once_free
from jax_conformance.harness.model.accuracy import Accuracy
from jax_conformance.harness.model.compiler_options import options_in
from jax_conformance.harness.model.records import TURNS_FROM
from jax_conformance.harness.model.settings import DEFAULT_TIMEOUT, Settings
from jax_conformance.harness.tables.layers import load_tables
from jax_conformance.harness.tables.lookup import accuracy_of, by_function, in_force, unknown_kind_notice

BYTES_PER_TIMEOUT = 4e9


def opening_timeout(timeout: float) -> float:
    """Opening a TPU or a large GPU takes far longer than a small --timeout."""
    return max(timeout, DEFAULT_TIMEOUT)


def _configure_cache(folder: str | None) -> None:
    """Whatever the environment says: a cache would hide a compiler that changed and kept its version."""
    jax.config.update("jax_enable_compilation_cache", bool(folder))
    if folder:
        jax.config.update("jax_compilation_cache_dir", folder)
        # By default JAX keeps only what took a second to compile, which few cases do.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class Worker:
    def __init__(self, settings: Settings, folder: Path, opener: Callable[[], Backend] | None = None) -> None:
        """`opener` gives another backend than the one that the settings name."""
        self.settings, self.crash_log = settings, CrashLog(folder)
        _configure_cache(settings.compilation_cache)
        if settings.split:
            claim_chip(folder.parent, *settings.split)

        def attempt() -> Backend:
            with self.crash_log.watching(opening_timeout(settings.timeout)):
                return opener() if opener else open_backend(settings.target)

        self.backend = once_free(attempt, self.crash_log.all_stderr)
        if opener:
            self.backend.compiler_options = options_in(settings.compiler_option)
        entries, kind = (
            load_tables(self.backend.name, settings.limitations, settings.drafts),
            self.backend.kind,
        )
        self.entries = in_force(entries, kind, jax.__version__)
        self.candidates = by_function(self.entries)
        self.backend.product_bits = self.backend.product_bits or settings.product_bits
        self._stated_accuracy = accuracy_of(self.entries)
        self.notice = unknown_kind_notice(entries, kind, jax.__version__)
        self.memory, self._hoards = MemoryKeeper(), False
        self._trivial = TrivialCaller(self.backend)
        # If even a fresh process cannot make the trivial call, that says nothing of a used one.
        self._replaced = folder.parent / "replaced"
        self._can_tell = not settings.compile_only and (not self._replaced.exists() or self._answers())

    @property
    def accuracy(self) -> Accuracy:
        return replace(self._stated_accuracy, product_bits=self.backend.product_bits or Accuracy.product_bits)

    def _answers(self) -> bool:
        with self.crash_log.watching(opening_timeout(self.settings.timeout)):
            return not self._trivial.failure()

    def is_broken(self) -> bool:
        """Whether an error has spoilt the process, as a GPU's illegal address does."""
        if not (self._can_tell and Caller.has_raised):
            return False
        Caller.has_raised = not self._answers()
        return Caller.has_raised

    @contextmanager
    def watching_case(self, memory: int) -> Iterator[None]:
        """One that needs much memory waits for any other such case, and has longer than the time-out."""
        takes_turns = TURNS_FROM < memory <= self.backend.memory and not self.settings.compile_only
        with (
            FileLock(self.crash_log.folder.parent / "turn") if takes_turns else nullcontext(),
            self.crash_log.watching(self.settings.timeout * (1 + takes_turns * memory / BYTES_PER_TIMEOUT)),
        ):
            yield
        # An accelerator's allocator keeps what it has had, which the next worker in turn would lack.
        self._hoards |= takes_turns and self.backend.name == "gpu"

    def leave_if_broken(self) -> None:
        """Between two tasks. Whoever started the process then gives the next task to a new one."""
        self.crash_log.mark(OPENING)
        if self._hoards or self.is_broken():
            self._replaced.touch()
            os._exit(1)
        self.crash_log.mark("inputs")
