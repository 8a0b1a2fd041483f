"""Brings a limitations file up to date with runs, and keeps what its owner wrote."""

import itertools
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from jax_conformance.harness.errors import UsageError
from jax_conformance.harness.jobs.drafts import clauses_for, new_entries, release_of
from jax_conformance.harness.plan import every_case
from jax_conformance.harness.results import Run
from jax_conformance.limitations.schema import Limitation
from jax_conformance.limitations.tables import FORMAT, for_case, load_table


def update_limitations(runs: Sequence[Run], path: Path) -> list[str]:
    """Returns a line for each change, and for each stale entry that had to stay."""
    if len(devices := {run.header.device for run in runs}) > 1:
        raise UsageError(f"a table is for one device, and these runs are of {' and '.join(sorted(devices))}")
    entries = load_table(path) if path.exists() else []
    text = path.read_text(encoding="utf-8-sig") if path.exists() else f"format = {FORMAT}\n"
    document = tomlkit.parse(text)
    changes = [line for entry in entries for line in _revise(entry, document[entry.name], runs)]
    text = tomlkit.dumps(document)
    # Deleting a whole table would take along the comments that stand above the next one.
    for name in (entry.name for entry in entries if not document[entry.name]):
        key = rf"""["']?{re.escape(name)}["']?"""
        text = re.sub(
            rf"(?m)^[ \t]*(\[[ \t]*{key}[ \t]*\]|{key}[ \t]*=[ \t]*\{{[ \t]*\}})[ \t]*\n?", "", text
        )
    taken = {*document, *(name for run in runs for name in run.header.limitations)}
    for wanted, body in new_entries(runs):
        table = tomlkit.table()
        table.update({key: _inline(value) for key, value in body.items()})
        # The same runs, given twice, draft the same entry.
        if not any(table.unwrap() | {"reason": ""} == _without_reason(document[e.name]) for e in entries):
            name = next(n for i in itertools.count(1) if (n := wanted + f"-{i}" * (i > 1)) not in taken)
            taken.add(name)
            text = f"{text.rstrip()}\n\n{tomlkit.dumps({name: table})}"
            changes.append(f"added [{name}]: confirm the fault, and replace the draft reason with its cause")
    _replace(path, text)
    return changes


def _without_reason(table: Any) -> dict[str, Any]:
    return dict(table.unwrap(), reason="")


def _inline(value: Any) -> Any:
    if isinstance(value, list) and isinstance(value[0], Mapping):
        if len(value) == 1:
            return _inline(value[0])
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array.multiline(True)
    if not isinstance(value, Mapping):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table


def _replace(path: Path, text: str) -> None:
    """In one step, and only by a table that loads."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.draft")
    try:
        draft.write_text(text, encoding="utf-8")
        load_table(draft)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _revise(entry: Limitation, table: Any, runs: Sequence[Run]) -> Iterator[str]:
    # For each JAX release and case, whether the entry was stale in each run that tried it.
    stale: dict[tuple[str, str], set[bool]] = defaultdict(set)
    for run in runs:
        for result in run.results.values():
            excused = any(failure["limitation"] == entry.name for failure in result.failures)
            if excused or entry.name in result.limitations:
                stale[release_of(run), result.id].add(result.status == "stale" and not excused)
    if not any(True in flags for flags in stale.values()):
        return
    keys = {key.lower(): key for key in table}
    if any(len(flags) > 1 for flags in stale.values()):
        table[keys.get("intermittent", "intermittent")] = True
        yield f"marked [{entry.name}] intermittent: the runs disagree"
    elif not _wholly_tried(entry, runs, {case_id for _, case_id in stale}):
        yield f"kept [{entry.name}]: it is stale in some cases, but others that it matches did not run"
    elif match := clauses_for(
        runs, lambda _, failure: failure["limitation"] == entry.name, intermittent=False
    ):
        if any(clause.jax or clause.device_kind for clause in entry.match):
            yield f"kept [{entry.name}]: it is stale in some cases; narrow it by hand, as it has ranges"
            return
        table[keys["match"]] = _inline(match)
        yield f"narrowed [{entry.name}] to the cases that still fail"
    else:
        for key in keys.values():
            del table[key]
        yield f"removed [{entry.name}]: every case that it matches now passes"


def _wholly_tried(entry: Limitation, runs: Sequence[Run], tried: set[str]) -> bool:
    headers = [run.header for run in runs]
    if not all(any(c.covers_device(h.device_kind, h.versions["jax"]) for h in headers) for c in entry.match):
        return False
    untried = (case for header in headers for case in every_case(header.settings()) if case.id not in tried)
    return not any(
        narrowed.covers_input(list(case.harness().inputs))
        for case in untried
        for narrowed in for_case([entry], case)
    )
