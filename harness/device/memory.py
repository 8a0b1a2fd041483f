"""Limits how far a worker grows over a long run, and keeps its garbage collections cheap."""

import ctypes
import gc

import jax

# Eager calls leave about a megabyte a case in JAX's caches.
CASES_BETWEEN_CLEARS = 200
CASES_BETWEEN_TRIMS = 10
# Python's default of 700 new objects starts a collection several times in each trace.
OBJECTS_BETWEEN_COLLECTIONS = 50_000
# glibc keeps what large arrays have freed until it is asked. Other C libraries lack the function.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class MemoryKeeper:
    def __init__(self) -> None:
        self.cases_run = 0
        # The plan and JAX's modules live as long as the process, and each full collection would scan them.
        gc.freeze()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)

    def after_case(self) -> None:
        self.cases_run += 1
        if self.cases_run % CASES_BETWEEN_CLEARS == 0:
            jax.clear_caches()
            gc.collect()
        else:
            # Only the young objects, among which are the cycles that hold this case's arrays.
            gc.collect(1)
        if _malloc_trim and self.cases_run % CASES_BETWEEN_TRIMS == 0:
            _malloc_trim(0)
