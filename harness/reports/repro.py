"""Writes a folder that reproduces one case where this package is not installed.

The folder carries the case's own source and not its compiled program: a fault in JAX's Python or in a
lowering rule would be frozen into that, and the script could never see it fixed.
"""

import inspect
import shutil
from pathlib import Path
from typing import Any

from jax_conformance.harness.judging.cases.verdict import MAX_MESSAGE
from jax_conformance.harness.model.files import checksum
from jax_conformance.harness.model.loading import USER_MODULE_PREFIX, is_file_name
from jax_conformance.harness.model.ownership import is_free, is_unedited, refuse_to_replace, sealed
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reports.render import render_template
from jax_conformance.harness.runs.evidence import Source
from jax_conformance.harness.runs.repro import Exhibit
from jax_conformance.harness.tables.lookup import accuracy_of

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


def own_files(out: Path, settings: Settings) -> list[Path]:
    """What an earlier repro left in `out`, unchanged. Any other file with one of those names is refused."""
    texts = {out / "repro.py": _SCRIPT, out / "README.md": _NOTES}
    for path, opening in texts.items():
        if not is_free(path) and not is_unedited(path, opening):
            raise refuse_to_replace(path)
    notes = "" if is_free(out / "README.md") else (out / "README.md").read_text(encoding="utf-8-sig")
    # A target config of the user's is in the way only if the folder is to have one.
    names = [x for x in DATA_FILES if x != TARGET_CONFIG or settings.target_config or f"<!-- {x} " in notes]
    for path in (out / name for name in names):
        if not is_free(path) and _checksum_line(path) not in notes:
            raise refuse_to_replace(path)
    return [path for path in (*texts, *(out / name for name in names)) if path.is_file()]


def _checksum_line(path: Path) -> str:
    return f"<!-- {path.name} sha256 {checksum(path)} -->"


def write_script(exhibit: Exhibit, source: Source, out: Path) -> None:
    settings = source.settings
    for suffix, text in exhibit.short.files.items() if exhibit.short else ():
        (out / f"{SHORT}{suffix}").write_text(text, encoding="utf-8")
    script = render_template(
        "repro.py.j2",
        **_values(exhibit, settings),
        compiler=_compiler_options(settings, out),
        module=exhibit.case.declaration.module.removeprefix(USER_MODULE_PREFIX),
        calls={label: call.inputs for label, call in exhibit.calls.items()},
        accuracy=accuracy_of(source.checked.entries, source.checked.device.product_bits),
    )
    (out / "repro.py").write_text(sealed(script, "# {}"), encoding="utf-8")


def write_notes(exhibit: Exhibit, source: Source, out: Path, *, cpu_fails: bool) -> None:
    files = [name for name in DATA_FILES if (out / name).exists()]
    build = exhibit.case.declaration.build
    notes = render_template(
        "repro.md.j2",
        **_values(exhibit, source.settings),
        failures="\n".join(str(each)[:MAX_MESSAGE] for each in exhibit.failures),
        cpu_fails=cpu_fails,
        is_recorded=bool(source.run),
        described=source.checked.device,
        source=inspect.getsource(getattr(build, "func", build)),
        files=files,
    )
    checksums = "".join(f"{_checksum_line(out / name)}\n" for name in files)
    (out / "README.md").write_text(sealed(f"{notes}\n{checksums}"), encoding="utf-8")


def _values(exhibit: Exhibit, settings: Settings) -> dict[str, Any]:
    source, _, name = settings.device.rpartition(":")
    is_file = is_file_name(source)
    return {
        "case": exhibit.case,
        "blamed": exhibit.blamed,
        "settings": settings,
        # A backend in a file is a module of the bundle.
        "device": f"{Path(source).stem}:{name}" if is_file else settings.device,
        "backend_file": str(Path(source).resolve()) if is_file else None,
    }


def _compiler_options(settings: Settings, out: Path) -> dict[str, Any]:
    """A target config travels with the folder."""
    copy = settings.target_config and Path(shutil.copyfile(settings.target_config, out / TARGET_CONFIG)).name
    names = "compile_only", "topology", "compiler_option"
    return {name: getattr(settings, name) for name in names} | {"target_config": copy}
