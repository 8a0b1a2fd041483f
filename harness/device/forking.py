"""How a supervisor's processes start. This imports no JAX, so that their server can start before it."""

import multiprocessing
import sys
from multiprocessing import forkserver
from typing import Any

PRELOAD = "jax_conformance.harness.runs.preload"


def context_of(start_method: str, preload: str) -> Any:
    # On macOS, the system libraries that JAX loads do not survive a fork.
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "darwin" else start_method)
    context.set_forkserver_preload([preload])
    return context


def start_server() -> None:
    """It then imports JAX while the caller does."""
    if context_of("forkserver", PRELOAD).get_start_method() == "forkserver":
        forkserver.ensure_running()
