"""Runs the product's command line as a user would, and accounts for what it used."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKERS = 2


@dataclass(frozen=True)
class Usage:
    wall: float
    cpu: float
    megabytes: float
    exit_code: int


def conformance(*words: object, **variables: str) -> Usage:
    """The CPU time includes that of the workers."""
    command = [sys.executable, str(HERE.parents[1] / "run_conformance.py"), *map(str, words)]
    started = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    # Exit 1 is a finding, and leaves the figures valid.
    if process.returncode not in (0, 1):
        raise SystemExit(f"error: exit {process.returncode} from {' '.join(command)}")
    wall = time.perf_counter() - started
    return Usage(wall, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6, process.returncode)
