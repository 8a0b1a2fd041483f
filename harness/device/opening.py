"""Opens a device that may be busy for a moment, as a TPU chip is after its last owner exits."""

import re
import time
from collections.abc import Callable

from jax.extend.backend import clear_backends

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.model.errors import UsageError, one_line

BUSY_WAIT_SECONDS = 60.0
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 4.0
# What the kernel, libtpu and CUDA's exclusive mode say.
_BUSY = re.compile(
    r"(?im)^.*(\bbusy\b|\bin use\b|lock ?file|temporarily unavailable|CUDA_ERROR_DEVICES?_UNAVAILABLE).*$"
)


def is_busy(message: str) -> bool:
    return _BUSY.search(message) is not None


def once_free(
    attempt: Callable[[], Backend], logged: Callable[[], str] = str, patience: float = BUSY_WAIT_SECONDS
) -> Backend:
    """`logged` gives what the last attempt wrote to stderr. XLA says only there that a GPU is busy."""
    deadline, pause = time.monotonic() + patience, FIRST_PAUSE
    while True:
        try:
            return attempt()
        except Exception as error:
            if not (busy := _BUSY.search(f"{one_line(error.__cause__ or error)}\n{logged()}")):
                raise
            if time.monotonic() + pause > deadline:
                raise UsageError(
                    f"the device is still busy after {patience:g} s; end the process that holds it: {busy[0]}"
                ) from error
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)
        # JAX remembers that a platform failed to open.
        clear_backends()
