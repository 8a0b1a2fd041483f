"""Checks a program in a process of its own. If a step ends or spoils that, it starts again without it."""

import pickle
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from types import ModuleType
from typing import Any

from jax_conformance.harness.device.crash_log import WorkerState
from jax_conformance.harness.device.probe import measure_products
from jax_conformance.harness.device.supervisor import Died, Supervisor, step_limits
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.against.judge import judge_against
from jax_conformance.harness.judging.programs.device import Device, Spoilt
from jax_conformance.harness.judging.programs.findings import Findings
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.support import unsupported_findings
from jax_conformance.harness.judging.programs.tracing import LONGEST_MESSAGE, brief, trace
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.errors import HarnessError, UsageError, suggestion
from jax_conformance.harness.model.files import replacing
from jax_conformance.harness.model.loading import load_name
from jax_conformance.harness.model.observations import BACKEND_STAGES, Failure
from jax_conformance.harness.model.settings import CHECK_MINUTES, DEFAULT_TIMEOUT, TPUS, Settings
from jax_conformance.harness.reduction.borrowing import borrowed
from jax_conformance.harness.runs.options import device_name
from jax_conformance.harness.runs.pickling import packed
from jax_conformance.harness.semantics.graph import Graph
from jax_conformance.harness.semantics.rule import Arrays, Unjudged

# Gives `(fn, args)` and the reference, or None. It is called in the worker.
Loader = Callable[[], Any]

# Each death costs a new start, and a hang the whole time-out too.
MOST_DEATHS = {"crash": 16, "error": 16, "timeout": 4}
# In a worker's folder: what it has found so far, and all of that once the verdict stands.
_SO_FAR, _VERDICT = "findings", "verdict"


class Interrupted(KeyboardInterrupt):
    def __init__(self, findings: Findings) -> None:
        self.findings = findings


def check(
    fn: Callable[..., Any],
    args: Sequence[Any],
    *,
    against: Callable[..., Any] | None = None,
    device: str = "cpu",
    limitations: Sequence[str | PathLike[str]] = (),
    timeout: float = DEFAULT_TIMEOUT,
    topology: str | None = None,
    compiler_options: Mapping[str, Any] | None = None,
    minutes: float = CHECK_MINUTES,
) -> Findings:
    """Judges `fn(*args)` on a device. `assert check(fn, args)` passes only if the verdict is `right`.

    With `against`, `fn` is a kernel, and is judged against that reference in plain JAX.
    """
    if topology and topology.lower() not in TPUS:
        raise UsageError(f"unknown topology {topology!r}{suggestion(topology, TPUS)}")
    loader = packed(((fn, args), against))
    settings = Settings(
        device_name(device),
        limitations=[fspath(each) for each in limitations],
        timeout=timeout,
        topology=topology and topology.lower(),
        compiler_option=[f"{name}={value}" for name, value in (compiler_options or {}).items()],
    )
    # Otherwise multiprocessing would run the caller's script again in the worker.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        return check_isolated(loader, settings, lambda text: None, time.monotonic() + 60 * minutes)
    finally:
        sys.modules["__main__"] = main


def from_files(program: str, against: str | None) -> Any:
    build, reference = load_name(program), against and load_name(against)
    if not callable(build):
        raise UsageError(f"{program} is not a function; it must take no arguments and return (fn, args)")
    return build(), reference


def check_isolated(
    load: Loader, settings: Settings, on_progress: Callable[[str], None], deadline: float, most_parts: int = 0
) -> Findings:
    """At `deadline`, by `time.monotonic`, it gives what it has found so far. So does its Interrupted."""
    deaths: dict[str, Failure] = {}
    with Supervisor(settings) as supervisor:
        supervisor.deadline, findings = deadline, None
        try:
            measure_products(supervisor)
            while findings is None:
                findings = _attempt(supervisor, load, deaths, on_progress, most_parts)
            return replace(findings, measured=supervisor.settings.measured)
        except InterruptedError:
            return _so_far(supervisor, deaths, "its minutes ran out")
        except UsageError as error:
            # The search for unstable lines needs more memory than the verdict, which must outlive it.
            if not (supervisor.folder / _VERDICT).exists():
                raise
            return _so_far(supervisor, deaths, str(error))
        except KeyboardInterrupt:
            raise Interrupted(_so_far(supervisor, deaths, "it was interrupted")) from None


def _attempt(
    supervisor: Supervisor,
    load: Loader,
    deaths: dict[str, Failure],
    on_progress: Callable[[str], None],
    most_parts: int,
) -> Findings | None:
    """None after a death, which it adds to `deaths`."""
    kinds, limits = [death.kind for death in deaths.values()], step_limits(supervisor.settings.timeout)
    may_die = all(kinds.count(kind) < most for kind, most in MOST_DEATHS.items())
    try:
        outcome: Findings | Failure = supervisor.call(
            check_here, load, deaths, may_die, most_parts, limits=limits, on_progress=on_progress
        )
    except Died as death:
        outcome = death.failure
    except HarnessError as error:
        raise UsageError(f"check cannot judge this program: {str(error)[:LONGEST_MESSAGE]}") from error
    if isinstance(outcome, Findings):
        return outcome
    if outcome.stage not in BACKEND_STAGES:
        doing = "loading the program" if outcome.stage == "inputs" else "computing on the host"
        hint = "; it may have run out of memory" if "SIGKILL" in outcome.message else ""
        raise UsageError(f"while {doing}, {outcome.message}{hint}")
    (label,) = outcome.inputs
    if not may_die:
        return Findings("wrong", f"the device keeps dying, last in {label}: {outcome.message}")
    deaths[label] = replace(outcome, inputs=())
    return None


def _so_far(supervisor: Supervisor, deaths: Mapping[str, Failure], why: str) -> Findings:
    supervisor.stop()
    stored, step = supervisor.folder / _SO_FAR, WorkerState.read(supervisor.folder).progress
    if (settled := supervisor.folder / _VERDICT).exists():
        findings: Findings = pickle.loads(settled.read_bytes())
        return replace(findings, doubts=[*findings.doubts, f"whether the program is stable, since {why}"])
    findings = pickle.loads(stored.read_bytes()) if stored.exists() else Findings("undecided", "")
    findings = replace(
        findings, doubts=[f"the rest, since {why} at: {step or 'the start'}", *findings.doubts]
    )
    if findings.verdict == "wrong":
        return findings
    for label, death in deaths.items():
        return replace(findings, verdict="wrong", headline=f"the device died in {label}: {death.message}")
    return replace(findings, verdict="undecided", headline="no fault was found before the check had to end")


def check_here(
    worker: Worker, load: Loader, deaths: Mapping[str, Failure], may_die: bool, most_parts: int = 0
) -> Findings | Failure:
    """A failure is one that has spoilt this process."""
    log, parts = worker.crash_log, dict[int, Program]()

    def keep(number: int, graph: Graph, args: Arrays) -> None:
        if len(parts) < most_parts and (program := borrowed(graph, args)):
            parts[number] = program

    def on_progress(text: str, stage: str = "judge") -> None:
        log.progress = text
        log.mark(stage)

    def store(name: str, findings: Findings) -> None:
        with replacing(log.folder / name) as draft:
            draft.write_bytes(pickle.dumps(findings))

    try:
        on_progress("loading the program", "inputs")
        fn, args, reference = _loaded(load)
        device_for = partial(
            Device, worker.backend, on_stage=log.mark, deaths=deaths, is_broken=worker.is_broken
        )
        if reference is not None:
            findings = judge_against(
                fn,
                args,
                reference,
                device_for,
                worker.entries,
                on_progress=on_progress,
                on_findings=partial(store, _SO_FAR),
            )
            return replace(findings, notice=worker.notice, parts=findings.parts if most_parts else {})
        traced = trace(fn, args)
        if (not_run := unsupported_findings(worker.backend, traced)) is not None:
            return not_run
        findings = judge(
            device_for(traced),
            worker.entries,
            on_progress=on_progress,
            may_die=may_die,
            on_part=keep,
            on_findings=partial(store, _SO_FAR),
            on_verdict=partial(store, _VERDICT),
            loop_seconds=worker.settings.timeout,
        )
        return replace(findings, notice=worker.notice, parts=parts)
    except Spoilt as spoilt:
        return spoilt.failure
    except Unjudged as doubt:
        return Findings("undecided", "the program cannot be judged", doubts=[str(doubt)])
    except MemoryError:
        raise UsageError(
            "the program is too large for the host's memory; check it on smaller arguments"
        ) from None


def _loaded(load: Loader) -> tuple[Any, Any, Any]:
    try:
        program, reference = load()
    except (UsageError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot build the program: {brief(error)}") from error
    if not isinstance(program, tuple | list) or len(program) != 2:
        raise UsageError(
            f"the program's builder must return (fn, args), and it returned {type(program).__name__}"
        )
    if reference is not None and not callable(reference):
        raise UsageError(
            f"the reference must be a function of the kernel's arguments, not {type(reference).__name__}"
        )
    return program[0], program[1], reference
