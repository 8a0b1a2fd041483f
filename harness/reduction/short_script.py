"""A failing case in a few lines: its own public call, or else its traced program, shrunk."""

import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass

import jax

from jax_conformance.harness.device.crash_log import how_it_ended
from jax_conformance.harness.device.supervisor import Died, IsolatedWorker
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.programs.tracing import trace
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.borrowing import borrowed
from jax_conformance.harness.reduction.public_call import draft_scripts, has_right_answer
from jax_conformance.harness.reduction.shrinking import short_scripts

# In characters.
LONGEST_CALL = 4000
COMPARED_CHARACTERS = 60
# A syntax error has no traceback.
_EXCEPTION = re.compile(r"Traceback \(most recent call last\)|^(Syntax|Indentation)Error:", re.MULTILINE)


@dataclass(frozen=True)
class Short:
    """A script that has been run and has failed. `files` has it, and perhaps its StableHLO, by suffix."""

    files: Mapping[str, str]
    # What it printed, or else the line that says how it ended.
    output: str


def public_call(settings: Settings, case: Case, input_name: str, failure: Failure) -> Short | None:
    scripts: list[str] = []
    if has_right_answer(failure) and not settings.compile_only:
        with closing(IsolatedWorker(settings)) as process, suppress(Died):
            scripts = process.call(draft_scripts, case.id, input_name, failure)
    drafts = ({".py": script} for script in scripts if len(script) <= LONGEST_CALL)
    return next(_failing(settings, drafts, failure), None)


def shrunk_program(settings: Settings, case: Case, input_name: str, failure: Failure) -> Short | None:
    """None for a fault in JAX's Python, since the traced program is then computed rightly."""
    program = None
    # A hang is too slow to shrink.
    if case.variant == "jit" and failure.kind != "timeout" and not settings.compile_only:
        with closing(IsolatedWorker(settings)) as process, suppress(Died):
            program = process.call(_as_program, case.id, input_name)
    drafts = filter(None, short_scripts(settings, [program] if program else []))
    return next(_failing(settings, drafts, failure), None)


def _as_program(worker: Worker, case_id: str, name: str) -> Program | None:
    (case,) = cases_by_id(worker.settings.suite, [case_id])
    # A function that cannot be traced has no short form.
    with suppress(Exception), worker.accuracy.formats(case.x64), jax.enable_x64(case.x64):
        harness = case.harness()
        if harness.raises:
            return None
        args = Subject(case, harness, [name], worker.settings.seed).arguments(name)
        with harness.context(worker.backend) if harness.context else nullcontext():
            traced = trace(harness.fn, args)
        return borrowed(traced.graph, traced.args)
    return None


def _failing(settings: Settings, drafts: Iterator[Mapping[str, str]], failure: Failure) -> Iterator[Short]:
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
