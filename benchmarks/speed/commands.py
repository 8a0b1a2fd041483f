"""Runs the product's command line as a user would, and accounts for what it used."""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPT = HERE.parents[1] / "run_conformance.py"
WORKERS = 2


@dataclass(frozen=True)
class Usage:
    wall: float
    cpu: float
    megabytes: float
    exit_code: int


def conformance(*words: object, **variables: str) -> Usage:
    return python(SCRIPT, *words, **variables)


def python(*words: object, **variables: str) -> Usage:
    """The CPU time includes that of the workers, but for those of a fork server."""
    command = [sys.executable, *map(str, words)]
    # A child's peak memory starts at its parent's size, so a small process stands between.
    answer = subprocess.check_output([sys.executable, __file__, *command], env=os.environ | variables)
    usage = Usage(*json.loads(answer))
    # Exit 1 is a finding, and leaves the figures valid.
    if usage.exit_code not in (0, 1):
        raise SystemExit(f"error: exit {usage.exit_code} from {' '.join(command)}")
    return usage


def _account_for(command: list[str]) -> None:
    started = time.perf_counter()
    exit_code = subprocess.call(command, stdout=subprocess.DEVNULL)
    wall, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps([wall, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6, exit_code]))


if __name__ == "__main__":
    _account_for(sys.argv[1:])
