"""A failing case in a few lines: its own public call, or else its traced program, shrunk."""

import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from jax_conformance.harness.device.crash_log import how_it_ended
from jax_conformance.harness.device.description import Description
from jax_conformance.harness.device.supervisor import Died, Supervisor
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.judging.cases.judge import as_declared
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.programs.tracing import trace
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.recordings import Arguments
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.borrowing import borrowed
from jax_conformance.harness.reduction.public_call import Shown, draft_scripts, has_right_answer
from jax_conformance.harness.reduction.shrinking import short_scripts

# In characters.
LONGEST_CALL = 4000
COMPARED_CHARACTERS = 60
# A syntax error has no traceback.
_EXCEPTION = re.compile(r"Traceback \(most recent call last\)|^(Syntax|Indentation)Error:", re.MULTILINE)


@dataclass(frozen=True)
class Short:
    """`files` has the script, and perhaps its StableHLO, by suffix."""

    files: Mapping[str, str]
    # What it printed, or else the line that says how it ended. Empty if there was no device to run it on.
    output: str = ""


def public_call(
    supervisor: Supervisor, case: Case, shown: Shown, device: Description, *, is_live: bool
) -> Short | None:
    settings, scripts = supervisor.settings, list[str]()
    if has_right_answer(shown.failure) and not settings.compile_only:
        with suppress(Died):
            scripts = supervisor.call(draft_scripts, case.id, shown, device.is_platform)
        # The script needs the device to itself.
        supervisor.stop()
    drafts = [{".py": script} for script in scripts if len(script) <= LONGEST_CALL]
    if is_live:
        return next(_failing(settings, drafts, shown.failure), None)
    # The longest is the nearest to the call that was seen to fail.
    return Short(drafts[-1]) if drafts else None


def shrunk_program(supervisor: Supervisor, case: Case, shown: Shown) -> Short | None:
    """Needs the device. None for a fault in JAX's Python, whose traced program is computed rightly."""
    settings, program = supervisor.settings, None
    # A hang is too slow to shrink.
    if case.variant == "jit" and shown.failure.kind != "timeout" and not settings.compile_only:
        with suppress(Died):
            program = supervisor.call(_as_program, case.id, shown.call.args)
        supervisor.stop()
    drafts = filter(None, short_scripts(settings, [program] if program else []))
    return next(_failing(settings, drafts, shown.failure), None)


def _as_program(worker: Worker, case_id: str, args: Arguments) -> Program | None:
    (case,) = cases_by_id(worker.settings.suite, [case_id])
    # A function that cannot be traced has no short form.
    with suppress(Exception), worker.accuracy.formats(case.x64):
        harness = case.harness()
        with as_declared(Subject(case, harness, (), worker.settings.seed), worker.backend):
            traced = trace(harness.fn, args)
            return None if harness.raises else borrowed(traced.graph, traced.args)
    return None


def _failing(settings: Settings, drafts: Iterable[Mapping[str, str]], failure: Failure) -> Iterator[Short]:
    seconds = settings.timeout + opening_timeout(settings.timeout)
    for files in drafts:
        with suppress(subprocess.TimeoutExpired):
            ran = subprocess.run(
                [sys.executable, "-"], input=files[".py"].encode(), capture_output=True, timeout=seconds
            )
            if ending := _ending(failure, ran.returncode, ran.stderr.decode(errors="replace")):
                printed = ran.stdout.decode(errors="replace").strip() if failure.kind == "wrong" else ""
                yield Short(files, printed or ending)


def _ending(failure: Failure, exit_code: int, stderr: str) -> str:
    """Empty unless the script failed in the same way as the case."""
    if not exit_code:
        return ""
    if failure.kind == "crash":
        is_alike = failure.message.partition(":")[0] == how_it_ended(exit_code)
        return failure.message if is_alike and not _EXCEPTION.search(stderr) else ""
    if failure.kind == "error" and _wording(failure.message)[:COMPARED_CHARACTERS] not in _wording(stderr):
        return ""
    sign = {"wrong": "AssertionError", "timeout": "Timeout ("}.get(failure.kind) or f"{failure.types[0]}:"
    return next((line for line in reversed(stderr.splitlines()) if sign in line), "")


def _wording(message: str) -> str:
    """Smaller arguments change the numbers in a message."""
    return re.sub(r"[\d\s]", "", message)
