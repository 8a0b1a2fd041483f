"""Gathers what a repro folder holds of one case: its arrays, its program, its source and a short script."""

import re
import subprocess
import sys
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jax

from jax_conformance.harness.device.call import Caller
from jax_conformance.harness.device.supervisor import Died
from jax_conformance.harness.device.worker import Worker, opening_timeout
from jax_conformance.harness.judging.cases.judge import as_declared
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.variants import Variant
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.archives import save_arrays
from jax_conformance.harness.model.catalogue import cases_by_id, every_case
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.loading import USER_MODULE_PREFIX
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.quiet import quietly
from jax_conformance.harness.model.recordings import Call
from jax_conformance.harness.model.records import REDRAWN
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.short_script import Short, public_call, shrunk_program
from jax_conformance.harness.runs.evidence import Seen, Source
from jax_conformance.harness.tables.lookup import for_case
from jax_conformance.harness.tables.schema import FATAL


@dataclass(frozen=True)
class Exhibit:
    case: Case
    # The calls to make again, by their names in inputs.npz.
    calls: Mapping[str, Call]
    # The inputs to look at, and what went wrong in them.
    blamed: Sequence[str]
    failures: Sequence[Failure]
    short: Short | None


def case_named(settings: Settings, case_id: str, input_name: str | None) -> Case:
    case = next((case for case in every_case(settings.suite) if case.id == case_id), None)
    if case is None:
        raise UsageError(f"no case has the id {case_id}; `list --tier=full` prints them")
    names = list(case.harness().inputs)
    if input_name and re.sub(f"{REDRAWN}[1-9][0-9]*$", "", input_name) not in names:
        raise UsageError(f"{case_id} has no input {input_name!r}{suggestion(input_name, names)}")
    return case


def gather(source: Source, case: Case, input_name: str | None, out: Path) -> Exhibit:
    """Writes the data files to `out`. A new failure is chosen before a known one."""
    seen = _seen(source, case, input_name)
    shown = min(seen.failures, key=lambda each: bool(each.excuses), default=None)
    calls, blamed = seen.calls, [name for call in seen.calls for name in call.inputs]
    if shown and shown.failure.inputs:
        blamed = list(shown.failure.inputs)
        # A fault of the repeat needs the calls between.
        calls = calls if shown.call.is_repeat else [shown.call]
    labels = [",".join(call.inputs) for call in calls]
    named = {
        f"{x}#{i}" if x in labels[:i] else x: call
        for i, (x, call) in enumerate(zip(labels, calls, strict=True))
    }
    if shown and jax.tree.leaves(shown.outputs):
        save_arrays(out / "observed.npz", {blamed[0]: jax.tree.leaves(shown.outputs)})
    short = None
    with source.supervisor() as supervisor:
        main = shown.call if shown else calls[0]
        # Lowering may be the fault.
        with suppress(Died):
            supervisor.call(_write_data, case.id, named, main, blamed[0], out)
        supervisor.stop()
        # A script of a hang would keep the user waiting for one more time-out.
        if shown and shown.failure.kind != "timeout":
            short = None if source.run else shrunk_program(supervisor, case, shown)
            short = short or public_call(
                supervisor, case, shown, source.checked.device, is_live=not source.run
            )
    failures = [x.failure for x in seen.failures if x is shown or set(x.failure.inputs) & set(blamed)]
    return Exhibit(case, named, list(dict.fromkeys(blamed)), failures, short)


def _seen(source: Source, case: Case, input_name: str | None) -> Seen:
    if not source.run:
        names, entries = (
            [input_name] if input_name else list(case.harness().inputs),
            for_case(source.checked.entries, case),
        )
        fatal = [name for name in names if any(e.expect in FATAL and e.covers_input([name]) for e in entries)]
        seen = source.seen(case, [name for name in names if name not in fatal] or fatal[:1])
        return source.seen(case, fatal[:1]) if 0 < len(fatal) < len(names) and not seen.failures else seen
    if not (result := source.run.results.get(case.id)) or not result.recording:
        state = f"it is {result.status}, and was not recorded" if result else "it is not in that run"
        raise UsageError(f"{source.folder} has no recording of {case.id}: {state}")
    seen = source.seen(case, ())
    if not input_name:
        return seen
    if not (calls := [call for call in seen.calls if input_name in call.inputs]):
        raise UsageError(f"the run made no call of {case.id} with the input {input_name!r}")
    return Seen(
        calls, [each for each in seen.failures if input_name in (each.failure.inputs or [input_name])]
    )


def _write_data(
    worker: Worker, case_id: str, calls: Mapping[str, Call], main: Call, blamed: str, out: Path
) -> None:
    settings, (case,) = worker.settings, cases_by_id(worker.settings.suite, [case_id])
    with (
        worker.crash_log.watching(opening_timeout(settings.timeout)),
        worker.accuracy.formats(case.x64),
        quietly(),
    ):
        subject = Subject(case, case.harness(), main.inputs, settings.seed)
        variant, reference = Variant.of(subject), subject.harness.reference
        own = variant.own_arguments(main, blamed)
        save_arrays(out / "inputs.npz", {blamed: own} | {label: call.args for label, call in calls.items()})
        if reference:
            save_arrays(out / "expected.npz", {blamed: jax.tree.leaves(reference(*map(dtypes.widen, own)))})
        _bundle(out, settings, case)
        caller = Caller(worker.backend, variant.job(worker.backend))
        # A function that cannot be traced has no StableHLO, and that is then the fault.
        with suppress(Exception), caller.scope(case.x64), as_declared(subject, worker.backend):
            (out / "program.mlir").write_text(caller.stablehlo(main.args), encoding="utf-8")


def _bundle(out: Path, settings: Settings, case: Case) -> None:
    """Zips the engine, the suite and the backend. mpmath goes along if an oracle uses it."""
    packages = {"jax_conformance", "mpmath", case.declaration.module.partition(".")[0]}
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


def script_fails(out: Path, device: str) -> bool:
    return subprocess.run([sys.executable, out / "repro.py", device], capture_output=True).returncode != 0
