"""Writes a text to file upstream for a fault that has no report yet."""

import shlex
from pathlib import Path

from jax_conformance.harness.judging.cases.verdict import MAX_MESSAGE
from jax_conformance.harness.model.declarations import stable_hash
from jax_conformance.harness.model.files import replacing
from jax_conformance.harness.model.ownership import is_free, is_unedited, refuse_to_replace, sealed
from jax_conformance.harness.reports.render import render_template
from jax_conformance.harness.runs.bug_reports import Example
from jax_conformance.harness.runs.evidence import Source
from jax_conformance.harness.tables.drafting.drafts import slug
from jax_conformance.harness.tables.schema import Limitation

LONGEST_FILE_NAME = 100
_OPENING = r"# .*\n\n(?s:.*)## What happens\n"


def _file_name(entry: Limitation) -> str:
    """An entry's name may be any text. A hash keeps apart the names that had to be changed."""
    stem = slug(entry.name)[:LONGEST_FILE_NAME]
    if stem and stem == entry.name:
        return f"{stem}.md"
    return f"{stem or 'entry'}-{stable_hash(entry.name) % 2**32:08x}.md"


def replaceable_path(entry: Limitation, out: Path) -> Path:
    path = out / _file_name(entry)
    if path.is_dir() or not (is_free(path) or is_unedited(path, _OPENING)):
        raise refuse_to_replace(path)
    return path


def write_bug_report(entry: Limitation, example: Example, source: Source, out: Path) -> Path:
    short, shown = example.short, example.shown
    text = render_template(
        "bug_report.md.j2",
        entry=entry,
        device=source.checked.device,
        example=example,
        # Its last line is a seal, which means nothing upstream.
        script=short.files[".py"].rstrip().rpartition("\n")[0] if short else "",
        failure=str(shown.failure)[:MAX_MESSAGE] if shown else "",
        command=_repro_command(source, example.tried[-1], shown.input) if shown else "",
    )
    # Somebody may have edited it while the example was sought.
    with replacing(path := replaceable_path(entry, out)) as draft:
        draft.write_text(sealed(text), encoding="utf-8")
    return path


def _repro_command(source: Source, case_id: str, input_name: str) -> str:
    settings = source.settings
    words = [f"--device={settings.device}", *([f"--seed={settings.seed}"] if settings.seed else [])]
    words = [f"--from={source.folder}"] if source.run else words + settings.target_and_suite_options()
    return (
        f"{settings.launcher} {shlex.join(['repro', case_id, *words, f'--input={input_name}'])} --out=fault"
    )
