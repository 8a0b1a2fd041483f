"""What one worker process does: open the device once, and load its tables."""

from collections.abc import Callable
from pathlib import Path

import jax

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.chips import claim_chip
from jax_conformance.harness.device.choice import open_backend
from jax_conformance.harness.device.crash_log import CrashLog
from jax_conformance.harness.device.memory import MemoryKeeper
from jax_conformance.harness.device.opening import once_free
from jax_conformance.harness.model.settings import DEFAULT_TIMEOUT, Settings
from jax_conformance.harness.tables.lookup import (
    accuracy_of,
    by_function,
    in_force,
    load_tables,
    unknown_kind_notice,
)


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
        if settings.one_chip_each:
            claim_chip(folder.parent)

        def attempt() -> Backend:
            with self.crash_log.recording(opening_timeout(settings.timeout)):
                return opener() if opener else open_backend(settings.target)

        self.backend = once_free(attempt)
        entries, kind = load_tables(self.backend.name, settings.limitations), self.backend.kind
        self.entries = in_force(entries, kind, jax.__version__)
        self.candidates = by_function(self.entries)
        self.accuracy = accuracy_of(self.entries)
        self.notice = unknown_kind_notice(entries, kind, jax.__version__)
        self.memory = MemoryKeeper()
