"""Gives each of several workers one of the host's TPU chips or GPUs."""

import os
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

# The variable that lists the chips that a process sees.
_VISIBLE = {"gpu": "CUDA_VISIBLE_DEVICES", "tpu": "TPU_VISIBLE_CHIPS"}
# What libtpu reads besides, to split a host. It does not document them, so no TPU host is split by default.
_ONE_OF_SEVERAL = {
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
    "TPU_PROCESS_BOUNDS": "1,1,1",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}
# The system frees a lock when its worker dies, and the replacement then takes that chip.
_claims: list[FileLock] = []


def claim_chip(scratch: Path, kind: str, chips: int) -> None:
    """Call it before the device is opened. More workers than GPUs share them evenly."""
    visible = [each.strip() for each in os.environ.get(_VISIBLE[kind], "").split(",") if each.strip()]
    for number in count():
        lock = FileLock(scratch / f"chip-{number}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        _claims.append(lock)
        os.environ[_VISIBLE[kind]] = str((visible or range(chips))[number % chips])
        os.environ |= _ONE_OF_SEVERAL if kind == "tpu" else {}
        return
