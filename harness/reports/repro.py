"""Writes a folder that reproduces one case where this package is not installed.

The folder carries the case's own source and not its compiled program: a fault in JAX's Python or in a
lowering rule would be frozen into that, and the script could never see it fixed.
"""

import inspect
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.device.supervisor import Died, IsolatedWorker
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.execute import execute
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.catalogue import cases_by_id, every_case
from jax_conformance.harness.model.declarations import EXHAUSTIVE, Case
from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.loading import USER_MODULE_PREFIX, is_file_name
from jax_conformance.harness.model.observations import Failure, Observation
from jax_conformance.harness.model.ownership import exclusive, is_free, is_unedited, refuse_to_replace, sealed
from jax_conformance.harness.model.records import REDRAWN
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.short_script import public_call, shrunk_program
from jax_conformance.harness.reports.render import render_template
from jax_conformance.harness.runs import replay
from jax_conformance.harness.runs.preflight import Preflight, preflight
from jax_conformance.harness.tables.lookup import accuracy_of, for_case
from jax_conformance.harness.tables.schema import FATAL, Limitation

BATCHED_VARIANTS = ("vmap", "vmap_grad", "grad_vmap", "export")
SECOND_CALL_CHECKS = ("determinism", "outputs-unchanged")
TARGET_CONFIG = "target-config.txtpb"
SHORT = "short"
DATA_FILES = (
    f"{SHORT}.py",
    f"{SHORT}.mlir",
    "checks.zip",
    "inputs.npz",
    "expected.npz",
    "observed.npz",
    "program.mlir",
    TARGET_CONFIG,
)
_SCRIPT = r'"""Reproduces \S+; see README\.md\.'
_NOTES = r"# \S+\n\nOn (?s:.*)\nRun `python repro\.py`"


def write_repro(settings: Settings, case_id: str, input_name: str | None, out: Path) -> str:
    case = next((case for case in every_case(settings.suite) if case.id == case_id), None)
    if case is None:
        raise UsageError(f"no case has the id {case_id}; `list --tier=full` prints them")
    names = list(case.harness().inputs)
    if input_name and re.sub(f"{REDRAWN}[1-9][0-9]*$", "", input_name) not in names:
        raise UsageError(f"{case_id} has no input {input_name!r}{suggestion(input_name, names)}")
    settings = replace(settings, only=[case_id], tier="full", exhaustive=case.tier == EXHAUSTIVE)
    _own_files(out, settings)
    checked = preflight(settings)
    out.mkdir(parents=True, exist_ok=True)
    # Made aside and moved in at the end, so that a failure leaves the last repro whole.
    with exclusive(out), tempfile.TemporaryDirectory(dir=out, prefix=".repro-") as draft:
        outcome = _write_files(settings, case, [input_name] if input_name else names, checked, Path(draft))
        for path in _own_files(out, settings):
            path.unlink()
        for name in ("README.md", "repro.py", *DATA_FILES):
            if (path := Path(draft, name)).exists():
                path.replace(out / name)
    short = (
        f", and the same fault in a few lines as {out / SHORT}.py" if (out / f"{SHORT}.py").exists() else ""
    )
    return f"{outcome} Wrote {out / 'repro.py'}{short}"


def _own_files(out: Path, settings: Settings) -> list[Path]:
    """What an earlier repro left in `out`. Any other file with one of those names is refused."""
    texts = {out / "repro.py": _SCRIPT, out / "README.md": _NOTES}
    for path, opening in texts.items():
        if not is_free(path) and not is_unedited(path, opening):
            raise refuse_to_replace(path)
    own = [path for path in texts if path.is_file()]
    said = "".join(path.read_text(encoding="utf-8-sig") for path in own)
    for name in DATA_FILES:
        # The notes list the data files, and the script names its target config.
        listed = f"\n| {name} |" in said or f"={name!r}" in said
        needed = name != TARGET_CONFIG or settings.target_config
        if listed and (out / name).is_file():
            own.append(out / name)
        elif needed and not is_free(out / name):
            raise refuse_to_replace(out / name)
    return own


def _write_files(settings: Settings, case: Case, names: list[str], checked: Preflight, out: Path) -> str:
    inputs, blamed = _choose_inputs(settings, case, names, for_case(checked.entries, case))
    failures = _observe(settings, case, inputs, out, blamed)
    # A script of a hang would keep the user waiting for one more time-out.
    if failures and failures[0].kind != "timeout":
        failing = settings, case, blamed[0], failures[0]
        short = shrunk_program(*failing) or public_call(*failing)
        for suffix, text in short.files.items() if short else ():
            (out / f"{SHORT}{suffix}").write_text(text, encoding="utf-8")
    values = {
        "case": case,
        "settings": settings,
        "device": _portable(settings.device),
        "backend_file": _backend_file(settings.device),
        "compiler": _compiler_options(settings, out),
        "module": _portable_module(case),
        "inputs": inputs,
        "blamed": blamed,
        "accuracy": accuracy_of(checked.entries),
    }
    script = sealed(render_template("repro.py.j2", **values), "# {}")
    (out / "repro.py").write_text(script, encoding="utf-8")
    cpu_fails = bool(failures) if settings.device == "cpu" else _script_fails(out, "cpu")
    notes = render_template(
        "repro.md.j2",
        **values,
        failures="\n".join(map(str, failures)),
        cpu_fails=cpu_fails,
        checked=checked,
        source=inspect.getsource(case.declaration.build),
        files=[name for name in DATA_FILES if (out / name).exists()],
    )
    (out / "README.md").write_text(sealed(notes), encoding="utf-8")
    outcome = f"fails on {settings.device}: {failures[0]}" if failures else f"passes on {settings.device}"
    return f"{case.id} {outcome}\nOn the CPU it {'fails' if cpu_fails else 'passes'}."


def _choose_inputs(
    settings: Settings, case: Case, names: list[str], entries: Sequence[Limitation]
) -> tuple[list[str], list[str]]:
    """The inputs to run, and those of them that fail. A new failure comes before a known one."""
    fatal = [name for name in names if any(e.expect in FATAL and e.covers_input([name]) for e in entries)]
    safe = [name for name in names if name not in fatal]
    failures = _observe(settings, case, safe) if safe else []
    failures.sort(key=lambda failure: any(entry.excuses(failure) for entry in entries))
    if not failures or not failures[0].inputs:
        chosen = fatal[:1] if fatal and not failures else safe
        return chosen, chosen
    blamed = list(failures[0].inputs)
    # A batch needs its other members, and a fault of the second call needs the calls between.
    needs_others = case.variant in BATCHED_VARIANTS or failures[0].check in SECOND_CALL_CHECKS
    return safe if needs_others else blamed, blamed


def _observe(
    settings: Settings, case: Case, inputs: list[str], out: Path | None = None, blamed: Sequence[str] = ()
) -> list[Failure]:
    with closing(IsolatedWorker(settings)) as process:
        try:
            return list(process.call(_execute, case.id, inputs, out, blamed))
        except Died as death:
            return death.observation.failures


def _execute(
    worker: Worker, case_id: str, inputs: list[str], out: Path | None, blamed: Sequence[str]
) -> list[Failure]:
    (case,) = cases_by_id(worker.settings.suite, [case_id])
    settings, at_hand = worker.settings, list[str]()

    def on_stage(stage: str, names: Sequence[str], seen: Observation) -> None:
        at_hand[:] = names
        worker.crash_log.mark(stage, names, seen.judged)

    with worker.accuracy.formats(case.x64):
        subject = replay.StoredSubject(
            case, case.harness(), inputs, settings.seed, {}, accuracy=worker.accuracy
        )
        if out:
            _record(worker, subject, out, blamed[0], lambda: blamed[0] in at_hand)
        with worker.crash_log.recording(settings.timeout):
            seen = execute(subject, worker.backend, compile_only=settings.compile_only, on_stage=on_stage)
    if seen.unsupported:
        raise UsageError(f"{case_id} cannot run: the backend does not support {', '.join(seen.unsupported)}")
    faults = [failure for failure in seen.failures if not failure.within]
    return [replace(f, measure=f.measure and replace(f.measure, rejudge=None)) for f in faults]


def _record(
    worker: Worker, subject: replay.StoredSubject, out: Path, blamed: str, is_at_hand: Callable[[], bool]
) -> None:
    """Has the backend write each file before the step that may kill the process."""
    wide = map(dtypes.widen, subject.arguments(blamed))
    if subject.harness.reference:
        with np.errstate(all="ignore"):
            replay.save_arrays(
                out / "expected.npz", {blamed: jax.tree.leaves(subject.harness.reference(*wide))}
            )
    replay.save_arrays(out / "inputs.npz", subject.stored)
    _bundle(out, worker.settings, subject.case)
    saved = len(subject.stored)
    backend: Any = worker.backend
    compile_program, run_program = backend.compile, backend.run

    def save_program(fn: Callable[..., Any], args: Sequence[Any]) -> None:
        # A function that cannot be traced has no StableHLO, and that is then the fault.
        with suppress(Exception):
            platforms = (backend.lowering,) if backend.lowering else None
            lowered = jax.jit(fn).trace(*args).lower(lowering_platforms=platforms)
            (out / "program.mlir").write_text(lowered.as_text(), encoding="utf-8")

    def compile_and_record(fn: Callable[..., Any], args: Sequence[Any]) -> Any:
        save_program(fn, args)
        return compile_program(fn, args)

    def run_and_record(program: Callable[..., Any], args: Sequence[Any]) -> Any:
        nonlocal saved
        if len(subject.stored) > saved:
            saved = len(subject.stored)
            replay.save_arrays(out / "inputs.npz", subject.stored)
        if not (out / "program.mlir").exists():
            save_program(program, args)
        outputs = run_program(program, args)
        if is_at_hand() and not (out / "observed.npz").exists():
            replay.save_arrays(out / "observed.npz", {blamed: jax.tree.leaves(outputs)})
        return outputs

    backend.compile, backend.run = compile_and_record, run_and_record


def _compiler_options(settings: Settings, out: Path) -> dict[str, Any]:
    """A target config travels with the folder."""
    if not settings.compile_only:
        return {"topology": settings.topology}
    copy = settings.target_config and Path(shutil.copyfile(settings.target_config, out / TARGET_CONFIG)).name
    return {"compile_only": True, "topology": settings.topology, "target_config": copy}


def _portable(device: str) -> str:
    """A backend in a file is a module of the bundle."""
    source, _, name = device.rpartition(":")
    return f"{Path(source).stem}:{name}" if is_file_name(source) else device


def _backend_file(device: str) -> str | None:
    source = device.rpartition(":")[0]
    return str(Path(source).resolve()) if is_file_name(source) else None


def _portable_module(case: Case) -> str:
    return case.declaration.build.__module__.removeprefix(USER_MODULE_PREFIX)


def _bundle(out: Path, settings: Settings, case: Case) -> None:
    """Zips the engine, the suite and the backend. mpmath goes along if an oracle uses it."""
    packages = {"jax_conformance", "mpmath", case.declaration.build.__module__.partition(".")[0]}
    packages.add(settings.device.rpartition(":")[0].partition(".")[0])
    modules = dict(sys.modules)
    user_folders = {
        Path(m.__file__ or "").parent for n, m in modules.items() if n.startswith(USER_MODULE_PREFIX)
    }
    files: dict[str, Path] = {}
    for name, module in modules.items():
        if name in packages and hasattr(module, "__path__"):
            for folder in map(Path, module.__path__):
                # Child by child, since rglob does not follow the links of a checkout.
                paths = [
                    *folder.glob("*.py"),
                    *(path for child in folder.iterdir() for path in child.rglob("*.py")),
                ]
                files |= {f"{name}/{path.relative_to(folder).as_posix()}": path for path in paths}
        elif (file := getattr(module, "__file__", None)) and (
            name in packages or Path(file).parent in user_folders
        ):
            files[Path(file).name] = Path(file)
    with zipfile.ZipFile(out / "checks.zip", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        # zipimport finds a package with no __init__.py only by its folder's own entry.
        for folder_name in sorted(
            {parent.as_posix() for name in files for parent in Path(name).parents[:-1]}
        ):
            archive.mkdir(folder_name)
        for name, path in sorted(files.items()):
            archive.write(path, name)


def _script_fails(out: Path, device: str) -> bool:
    return subprocess.run([sys.executable, out / "repro.py", device], capture_output=True).returncode != 0
