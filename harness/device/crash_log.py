"""What a worker is doing, kept in files that outlive it, so that a crash or a hang can be reported."""

import faulthandler
import json
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from jax_conformance.harness.model.errors import one_line
from jax_conformance.harness.model.observations import Failure, Observation
from jax_conformance.harness.model.uses import Uses

STDERR_LINES = 15
STDERR_BYTES = 4000
SEARCHED_BYTES = 200_000
# The stage before a task. A death in it is no task's doing.
OPENING = "open"
SPOOL = "spool"


def _last_bytes(path: Path, count: int) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - count))
        return file.read().decode(errors="replace")


def _tail(path: Path) -> str:
    return "\n".join(_last_bytes(path, STDERR_BYTES).strip().splitlines()[-STDERR_LINES:])


def _failed_check(path: Path) -> str:
    """XLA logs why it aborts, and then a stack that pushes the reason out of the tail."""
    fatal = re.search(r"(?m)^F\d{4} [^\]\n]*\] (.{1,300})", _last_bytes(path, SEARCHED_BYTES))
    return f": {fatal[1].strip()}" if fatal else ""


def how_it_ended(exit_code: int | None) -> str:
    """Starts the message of a crash. `exit_code` is negative for a signal, as in `subprocess`."""
    if exit_code is None or exit_code >= 0:
        return f"the process exited with code {exit_code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"the process died of {names.get(-exit_code, f'signal {-exit_code}')}"


def give_up_opening(folder: Path, error: Exception) -> NoReturn:
    """Ends the process, and leaves the reason where the controller looks for it."""
    with (folder / "stderr").open("a", encoding="utf-8", errors="replace") as file:
        print(one_line(error), file=file)
    os._exit(1)


class CrashLog:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self._state = os.open(folder / "state", os.O_WRONLY | os.O_CREAT)
        self._stderr, self._traceback, self._failures, self._uses = (
            os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            for name in ("stderr", "traceback", "failures", "uses")
        )
        self._marks = 0
        self.progress = ""
        self.mark(OPENING)

    def mark(
        self, stage: str, inputs: Sequence[str] = (), judged: int = 0, untried: Sequence[str] = ()
    ) -> None:
        # Overwritten in place; only the first line is read.
        self._marks += 1
        state = [os.getpid(), stage, inputs, judged, untried, self.progress, self._marks]
        os.pwrite(self._state, json.dumps(state).encode() + b"\n", 0)

    def keep(self, failure: dict[str, Any]) -> None:
        """So that a crash on a later input does not erase it."""
        os.write(self._failures, json.dumps(failure).encode() + b"\n")

    def keep_uses(self, uses: Uses) -> None:
        os.write(self._uses, json.dumps(uses).encode() + b"\n")

    def stderr(self) -> str:
        return _tail(self.folder / "stderr")

    def all_stderr(self) -> str:
        return _last_bytes(self.folder / "stderr", SEARCHED_BYTES)

    @contextmanager
    def watching(self, timeout: float | None = None) -> Iterator[None]:
        """Keeps stderr, and ends the process after `timeout`, even if C code holds the interpreter lock."""
        for descriptor in (self._stderr, self._failures, self._uses):
            os.ftruncate(descriptor, 0)
        # LAPACK and some drivers complain on stdout, so that goes to the same file.
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        for descriptor in originals:
            os.dup2(self._stderr, descriptor)
        if timeout:
            faulthandler.dump_traceback_later(timeout, exit=True, file=self._traceback)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            sys.stderr.flush()
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)


@dataclass(frozen=True)
class WorkerState:
    """What a worker last wrote to its crash log."""

    folder: Path
    pid: int | None = None
    stage: str = OPENING
    inputs: Sequence[str] = ()
    judged: int = 0
    untried: Sequence[str] = ()
    # What to show the user, and a count that tells a step from the next one like it.
    progress: str = ""
    marks: int = 0

    @classmethod
    def read(cls, folder: Path) -> "WorkerState":
        with suppress(OSError, ValueError):
            return cls(folder, *json.loads((folder / "state").read_bytes().partition(b"\n")[0]))
        return cls(folder)

    def stderr(self) -> str:
        return _tail(self.folder / "stderr") if self.pid else ""

    def explanation(self) -> str:
        """Of a device that did not open. A plugin says why only on stderr, and JAX's hints are warnings."""
        said = _last_bytes(self.folder / "stderr", SEARCHED_BYTES).strip() if self.pid else ""
        warnings = re.findall(r"\w*Warning: (.{1,400})", said)[-1:]
        last = [line[:STDERR_BYTES] for line in said.splitlines()[-1:] if "warnings.warn(" not in line]
        return "".join([*(f"; it warned: {x}" for x in warnings), *(f"; stderr ends: {x}" for x in last)])

    def observation(self, exit_code: int | None, timeout: float, *, is_late: bool = False) -> Observation:
        """`is_late` says that its supervisor ended it."""
        if is_late or (self.pid and (self.folder / "traceback").stat().st_size):
            kind, how = "timeout", f"no answer within {timeout:g} s"
        else:
            kind, how = "crash", how_it_ended(exit_code)
        if kind == "crash" and self.pid:
            how += _failed_check(self.folder / "stderr")
        return Observation(
            [Failure(kind, self.stage, how, tuple(self.inputs), untried=tuple(self.untried))],
            judged=self.judged,
            before_death=self._kept("failures"),
            uses=next(iter(self._kept("uses")), {}),
            stderr=self.stderr(),
        )

    def _kept(self, name: str) -> list[Any]:
        # The last line is empty, or torn.
        lines = (self.folder / name).read_bytes().split(b"\n")[:-1] if self.pid else []
        return list(map(json.loads, lines))
