"""Writes a text to file upstream for each fault that has no report yet."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from jax_conformance.harness.model.declarations import stable_hash
from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.files import replacing
from jax_conformance.harness.model.ownership import is_free, is_unedited, refuse_to_replace, sealed
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.public_call import has_right_answer
from jax_conformance.harness.reduction.short_script import Short, public_call, shrunk_program
from jax_conformance.harness.reports.render import render_template
from jax_conformance.harness.runs.failing_case import FailingCase, find_failing_case
from jax_conformance.harness.runs.preflight import Preflight, preflight
from jax_conformance.harness.tables.classification import FAULT, rank
from jax_conformance.harness.tables.drafting.drafts import slug
from jax_conformance.harness.tables.schema import Limitation

LONGEST_FILE_NAME = 100
# It demands the seal, since anybody's report may have such headings.
_OPENING = r"# .*\n\n(?s:.*)## What happens\n(?s:.*)\n<!-- jax-conformance sha256 "


def write_bug_reports(settings: Settings, names: Sequence[str], out: Path) -> Iterator[str]:
    """Yields a line for each file as it is written, and then the counts. The caller locks `out`."""
    checked = preflight(settings)
    entries = _chosen(checked.entries, names)
    for entry in entries:
        _require_replaceable(out / _file_name(entry))
    ready = 0
    for entry in entries:
        text, shortfall = _bug_report(settings, entry, checked)
        path = out / _file_name(entry)
        # Somebody may have edited it while the earlier ones were made.
        _require_replaceable(path)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
        if shortfall:
            yield f"{path}: not ready: {shortfall}"
        else:
            ready += 1
            yield f"{path}: ready to file"
    yield f"Faults with no link: {ready} ready to file, {len(entries) - ready} not ready"


def _chosen(in_force: Sequence[Limitation], names: Sequence[str]) -> list[Limitation]:
    """Worst first."""
    by_name = {entry.name: entry for entry in in_force}
    for name in names:
        if name not in by_name:
            raise UsageError(
                f"no entry [{name}] is in force on this device and JAX{suggestion(name, by_name)}"
            )
        if by_name[name].nature != FAULT:
            raise UsageError(f'entry [{name}] does not say nature = "fault"')
        if by_name[name].link:
            raise UsageError(f"entry [{name}] has a report already: {by_name[name].link}")
    unreported = [entry for entry in in_force if entry.nature == FAULT and not entry.link]
    chosen = [entry for entry in unreported if not names or entry.name in names]
    return sorted(chosen, key=lambda entry: rank(entry.severity, entry.nature))


def _file_name(entry: Limitation) -> str:
    """An entry's name may be any text. A hash keeps apart the names that had to be changed."""
    stem = slug(entry.name)[:LONGEST_FILE_NAME]
    if stem and stem == entry.name:
        return f"{stem}.md"
    return f"{stem or 'entry'}-{stable_hash(entry.name) % 2**32:08x}.md"


def _require_replaceable(path: Path) -> None:
    if path.is_dir() or not (is_free(path) or is_unedited(path, _OPENING)):
        raise refuse_to_replace(path)


def _bug_report(settings: Settings, entry: Limitation, checked: Preflight) -> tuple[str, str]:
    """The text, and what keeps it from being ready to file, if anything does."""
    found, tried = find_failing_case(settings, entry, checked.entries)
    short, shortfall = None, ""
    if not tried:
        shortfall = "no case shows the fault here, since the entry matches none that may be run"
    elif not found:
        shortfall = f"no case shows the fault here, of {len(tried)} tried"
    elif not (short := _short(settings, entry, found)):
        shortfall = f"there is no short script: {_why_not_short(settings, found)}"
    text = render_template(
        "bug_report.md.j2",
        entry=entry,
        checked=checked,
        found=found,
        tried=tried,
        # Its last line is a seal, which means nothing upstream.
        script=short.files[".py"].rstrip().rpartition("\n")[0] if short else "",
        output=short.output if short else "",
        shortfall=shortfall,
        command=_repro_command(settings, found) if found else "",
    )
    return sealed(text), shortfall


def _short(settings: Settings, entry: Limitation, found: FailingCase) -> Short | None:
    failing = settings, found.case, found.input, found.failure
    if short := public_call(*failing):
        return short
    # Otherwise whatever the shrinker finds, in minutes, is likely to be another fault than the entry's.
    is_in_the_program = entry.shared != "jax" and has_right_answer(found.failure)
    return shrunk_program(*failing) if is_in_the_program else None


def _why_not_short(settings: Settings, found: FailingCase) -> str:
    if settings.compile_only:
        return "the case is only compiled"
    if not has_right_answer(found.failure):
        return f"the check {found.failure.check} gives no right values to compare with"
    return "the call did not come down to a few lines that fail"


def _repro_command(settings: Settings, found: FailingCase) -> str:
    words = ["repro", found.case.id, f"--device={settings.device}", f"--input={found.input}"]
    if settings.seed:
        words.append(f"--seed={settings.seed}")
    words += settings.target_and_suite_options()
    return f"{settings.launcher} {shlex.join(words)} --out=fault"
