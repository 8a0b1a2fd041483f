"""Gives each of several workers one of the host's TPU chips."""

import os
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

# The system frees a lock when its worker dies, and the replacement then takes that chip.
_claims: list[FileLock] = []


def claim_chip(scratch: Path) -> None:
    """Call it before the device is opened. The variables are those that libtpu reads to split a host."""
    chips = [each for each in os.environ.get("TPU_VISIBLE_CHIPS", "").split(",") if each]
    for number in count():
        lock = FileLock(scratch / f"chip-{number}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        _claims.append(lock)
        os.environ |= {
            "TPU_VISIBLE_CHIPS": chips[number] if number < len(chips) else str(number),
            "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
            "TPU_PROCESS_BOUNDS": "1,1,1",
            "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        }
        return
