"""Checks a program in a process of its own. After a crash or a hang it starts again, and skips that step."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike, fspath
from types import ModuleType
from typing import Any, NamedTuple

from jax_conformance.harness.device.supervisor import Died, IsolatedWorker
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.programs.device import Device
from jax_conformance.harness.judging.programs.findings import Findings
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.support import unsupported_findings
from jax_conformance.harness.judging.programs.tracing import brief, trace
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.loading import load_name
from jax_conformance.harness.model.observations import BACKEND_STAGES, Failure
from jax_conformance.harness.model.settings import DEFAULT_TIMEOUT, TPUS, Settings
from jax_conformance.harness.reduction.borrowing import borrowed
from jax_conformance.harness.runs.options import device_name
from jax_conformance.harness.runs.pickling import packed
from jax_conformance.harness.semantics.graph import Graph
from jax_conformance.harness.semantics.rule import Arrays, Unjudged

# Gives `(fn, args)`. It is called in the worker.
Loader = Callable[[], Any]

# Each death costs a new start, and a hang the whole time-out too.
MOST_DEATHS = {"crash": 16, "timeout": 4}
# The parent times each step on the device, so this only ends a worker that has lost its parent.
_ORPHAN_TIMEOUT = 1e6


class _Step(NamedTuple):
    """Stands in the crash log where a case has the names of its inputs."""

    label: str
    progress: str


def check(
    fn: Callable[..., Any],
    args: Sequence[Any],
    *,
    device: str = "cpu",
    limitations: Sequence[str | PathLike[str]] = (),
    timeout: float = DEFAULT_TIMEOUT,
    topology: str | None = None,
) -> Findings:
    """Judges `fn(*args)` on a device. `assert check(fn, args)` passes only if the verdict is `right`."""
    if topology and topology.lower() not in TPUS:
        raise UsageError(f"unknown topology {topology!r}{suggestion(topology, TPUS)}")
    loader = packed(fn, args)
    settings = Settings(
        device_name(device),
        limitations=[fspath(each) for each in limitations],
        timeout=timeout,
        topology=topology and topology.lower(),
    )
    # Otherwise multiprocessing would run the caller's script again in the worker.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        return check_isolated(loader, settings, on_progress=lambda text: None)
    finally:
        sys.modules["__main__"] = main


def from_file(reference: str) -> Any:
    build = load_name(reference, "programs")
    if not callable(build):
        raise UsageError(f"{reference} is not a function; it must take no arguments and return (fn, args)")
    return build()


def check_isolated(
    load: Loader, settings: Settings, on_progress: Callable[[str], None], most_parts: int = 0
) -> Findings:
    deaths: dict[str, Failure] = {}
    while True:
        kinds = [death.kind for death in deaths.values()]
        may_die = all(kinds.count(kind) < most for kind, most in MOST_DEATHS.items())
        with closing(IsolatedWorker(settings)) as process:
            process.submit(check_here, load, deaths, may_die, most_parts)
            outcome = _outcome(process, settings.timeout, on_progress)
        if isinstance(outcome, Findings):
            return outcome
        if outcome.stage not in BACKEND_STAGES:
            doing = "loading the program" if outcome.stage == "inputs" else "computing on the host"
            hint = "; it may have run out of memory" if "SIGKILL" in outcome.message else ""
            raise UsageError(f"while {doing}, {outcome.message}{hint}")
        label = _Step(*outcome.inputs).label
        if not may_die:
            return Findings("wrong", f"the device keeps dying, last in {label}: {outcome.message}")
        deaths[label] = outcome


def _outcome(
    process: IsolatedWorker, timeout: float, on_progress: Callable[[str], None]
) -> Findings | Failure:
    last, since = None, time.monotonic()
    while not process.connection.poll(0.2):
        if (state := process.state()) != last:
            last, since = state, time.monotonic()
            on_progress(_Step(*state.inputs).progress if state.inputs else "loading the program")
        elif state.stage in BACKEND_STAGES and time.monotonic() - since > timeout:
            return Failure("timeout", state.stage, f"no answer within {timeout:g} s", tuple(state.inputs))
    try:
        findings: Findings = process.answer()
    except Died as death:
        return death.observation.failures[0]
    return findings


class _ProgressLog:
    """Keeps in the crash log what the parent needs: the stage, the step's label and the progress."""

    def __init__(self, worker: Worker) -> None:
        self.crash_log, self.progress, self.marks = worker.crash_log, "", 0

    def on_stage(self, stage: str, label: str) -> None:
        self.marks += 1
        self.crash_log.mark(stage, _Step(label, self.progress), self.marks)

    def on_progress(self, text: str) -> None:
        self.progress = text
        self.on_stage("judge", "")


def check_here(
    worker: Worker, load: Loader, deaths: Mapping[str, Failure], may_die: bool, most_parts: int = 0
) -> Findings | UsageError:
    log, parts = _ProgressLog(worker), dict[int, Program]()

    def keep(number: int, graph: Graph, args: Arrays) -> None:
        if len(parts) < most_parts and (program := borrowed(graph, args)):
            parts[number] = program

    with worker.crash_log.recording(_ORPHAN_TIMEOUT):
        try:
            traced = trace(*_loaded(load))
            if (not_run := unsupported_findings(worker.backend, traced)) is not None:
                return not_run
            device = Device(worker.backend, traced, log.on_stage, deaths)
            findings = judge(
                device, worker.entries, on_progress=log.on_progress, may_die=may_die, on_part=keep
            )
            return replace(findings, notice=worker.notice, parts=parts)
        except UsageError as error:
            return error
        except Unjudged as doubt:
            return Findings("undecided", "the program cannot be judged", doubts=[str(doubt)])
        except MemoryError:
            return UsageError("the program is too large for the host's memory; check it on smaller arguments")
        except Exception as error:
            return UsageError(f"check cannot judge this program: {brief(error)}")


def _loaded(load: Loader) -> tuple[Any, Any]:
    try:
        program = load()
    except (UsageError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot build the program: {brief(error)}") from error
    if not isinstance(program, tuple | list) or len(program) != 2:
        raise UsageError(
            f"the program's builder must return (fn, args), and it returned {type(program).__name__}"
        )
    return program[0], program[1]
