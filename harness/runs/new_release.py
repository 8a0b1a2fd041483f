"""Brings a device's built-in tables up to date with runs on one release of JAX, and keeps them for others."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tomlkit
from packaging.version import Version

from jax_conformance.harness.device.description import Description
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import Run
from jax_conformance.harness.runs.update import Seen, redrafting, staleness, with_entries
from jax_conformance.harness.tables.drafting import editing
from jax_conformance.harness.tables.drafting.clauses import Clause
from jax_conformance.harness.tables.drafting.drafts import new_entries
from jax_conformance.harness.tables.drafting.narrowing import listed, matched_cases, narrowed
from jax_conformance.harness.tables.drafting.releases import limited_to, sides
from jax_conformance.harness.tables.layers import built_in_tables, load_tables
from jax_conformance.harness.tables.schema import Limitation, Match


def update_built_in(runs: Sequence[Run], prove: Callable[[Mapping[Path, Path]], list[str]]) -> list[str]:
    """A stale entry gets a range without the release. A new failure is drafted in the device's own table."""
    setups = {(Description.of_run(run.header).name, run.header.versions["jax"]) for run in runs}
    if len(setups) != 1:
        raise UsageError("--built-in takes runs of one device on one release of JAX")
    ((device, version),) = setups
    if not (own := built_in_tables().get(device)):
        raise UsageError(f"there is no built-in table for {device!r}; name yours with --file")
    release, entries = Version(Version(version).base_version), load_tables(device, [])
    kept = defaultdict[Path, list[Limitation]](list, {own: []})
    for entry in entries:
        if not entry.borrowed:
            kept[Path(entry.file)].append(entry)
    _, from_now = sides(release, {each for entry in entries for each in entry.releases})
    drafted = [
        (name, body | {"match": [limited_to(clause, from_now) for clause in listed(body["match"])]})
        for name, body in new_entries(runs)
    ]
    cases = {case.id: case for case in every_case()}
    changes: list[str] = []
    with ExitStack() as stack:
        drafts = {path: stack.enter_context(redrafting(path)) for path in kept}
        for path, draft in drafts.items():
            for entry in kept[path]:
                revised, change = _ended(draft.text, entry, runs, release, cases)
                if change:
                    draft.text = editing.with_comments_of(draft.text, revised)
                    changes.append(f"{path.name}: {change}")
        drafts[own].text, added = with_entries(drafts[own].text, runs, drafted)
        changes += [f"{own.name}: {change}" for change in added]
        written = {path: draft.written() for path, draft in drafts.items()}
        return changes + prove(written) if changes else []


def _ended(
    text: str, entry: Limitation, runs: Sequence[Run], release: Version, cases: Mapping[str, Case]
) -> tuple[str, str]:
    seen = {case_id: each for (_, case_id), each in staleness(entry, runs).items()}
    if not (stale := {case_id for case_id, each in seen.items() if each is Seen.STALE}):
        return text, ""
    uses = {key: result.uses for run in runs for key, result in run.results.items()}

    def replacement(written: Clause, clause: Match) -> list[Clause]:
        own = {k for k in seen.keys() & cases if clause.covers_case(cases[k]) and clause.covers_uses(uses[k])}
        others, this = sides(release, list(filter(clause.jax.contains, entry.releases)))
        # Where no case needs the entry, the clauses that no case has tried end too.
        if stale == seen.keys() or (own and own <= stale):
            return [limited_to(written, others)]
        if own.isdisjoint(stale) or clause.uses or entry.examples:
            return [written]
        rest = narrowed(written, matched_cases(written, cases.values()), {"": stale})
        return [limited_to(written, others), *(limited_to(each, this) for each in rest)]

    document = tomlkit.parse(text)
    table: Any = document[entry.name]
    replacements = {
        position: clauses
        for position, (written, clause) in enumerate(
            zip(listed(table["match"].unwrap()), entry.match, strict=True)
        )
        if clause.covers_device(runs[0].header.device_kind, str(release))
        and (clauses := replacement(written, clause)) != [written]
    }
    if not replacements:
        return text, f"kept [{entry.name}]: it is stale in {min(stale)}, and other cases still need it"
    editing.replace_clauses(table, "match", replacements)
    extent = "all" if stale == seen.keys() else "some"
    return tomlkit.dumps(document), f"[{entry.name}] leaves out JAX {release} in {extent} of its cases"
