"""Brings a device's built-in tables up to date with runs on one release of JAX, and keeps them for others."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jax_conformance.harness.device.description import Description
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.results import FAILING, Result, Run
from jax_conformance.harness.runs.update import Redraft, Seen, redrafting, staleness, with_entries
from jax_conformance.harness.tables.drafting import editing
from jax_conformance.harness.tables.drafting.clauses import Clause
from jax_conformance.harness.tables.drafting.drafts import new_entries
from jax_conformance.harness.tables.drafting.narrowing import listed, matched_cases, narrowed
from jax_conformance.harness.tables.drafting.releases import Releases
from jax_conformance.harness.tables.layers import built_in_tables, load_tables
from jax_conformance.harness.tables.parsing import load_table
from jax_conformance.harness.tables.schema import Limitation, Match

Files = Mapping[Path, Path]
# What takes the place of the numbered clause: clauses, each with its releases.
Parts = Iterator[tuple[int, Clause, set[Version]]]


def update_built_in(
    runs: Sequence[Run],
    prove: Callable[[Files], list[str]],
    rejudged: Callable[[Files], Sequence[Run] | None] = lambda drafts: None,
) -> list[str]:
    """Ranges gain the release where an entry explains a failure, and lose it where one is stale.

    The failures that are left are drafted in the device's own table.
    """
    setups = {(Description.of_run(run.header).name, run.header.versions["jax"]) for run in runs}
    if len(setups) != 1:
        raise UsageError("--built-in takes runs of one device on one release of JAX")
    ((device, version),) = setups
    if not (own := built_in_tables().get(device)):
        raise UsageError(f"there is no built-in table for {device!r}; name yours with --file")
    release, entries = Version(Version(version).base_version), load_tables(device, [])
    releases = Releases.up_to({release, *(each for entry in entries for each in entry.releases)})
    paths = dict.fromkeys([own, *(Path(entry.file) for entry in entries if not entry.borrowed)])
    with ExitStack() as stack:
        drafts = {path: stack.enter_context(redrafting(path)) for path in paths}
        revision = _Revision(drafts, runs, release, releases)
        changes = [*revision.extend_ranges(rejudged), *revision.end_ranges()]
        drafted = [
            (name, body | {"match": [releases.limited(each, {release}) for each in listed(body["match"])]})
            for name, body in new_entries(revision.runs)
        ]
        drafts[own].text, added = with_entries(drafts[own].text, runs, drafted)
        changes += [f"{own.name}: {change}" for change in added]
        written = revision.written()
        return changes + prove(written) if changes else []


@dataclass
class _Revision:
    drafts: Mapping[Path, Redraft]
    # As judged with the drafts, where the recordings allow it.
    runs: Sequence[Run]
    release: Version
    releases: Releases

    @cached_property
    def cases(self) -> Mapping[str, Case]:
        return {case.id: case for case in every_case()}

    def written(self) -> Files:
        return {path: draft.written() for path, draft in self.drafts.items()}

    def extend_ranges(self, rejudged: Callable[[Files], Sequence[Run] | None]) -> list[str]:
        """Only judging shows whether an entry that names a failure also excuses it."""
        # The tables may have changed since the runs, as for another release.
        self.runs = rejudged(self.written()) or self.runs
        failed = [x for run in self.runs for x in run.results.values() if x.status in FAILING]
        before = {path: draft.text for path, draft in self.drafts.items()}
        names = {entry.name for draft in self.drafts.values() for entry in draft.entries}
        while True:
            extended = self._extended(names, failed)
            judged = (rejudged(self.written()) or ()) if extended else self.runs
            after = (run.results[x.id] for run in judged for x in failed if x.id in run.results)
            applied = {name for result in after for name in _excusing(result)}
            if extended.keys() <= applied:
                self.runs = judged
                return [
                    f"{path.name}: [{name}] takes in JAX {self.release}" for name, path in extended.items()
                ]
            names = extended.keys() & applied
            for path, text in before.items():
                self.drafts[path].text = text

    def _extended(self, names: Collection[str], failed: Sequence[Result]) -> dict[str, Path]:
        return {
            entry.name: path
            for path, draft in self.drafts.items()
            for entry in draft.entries
            if entry.name in names and self._extend(draft, entry, failed)
        }

    def _extend(self, draft: Redraft, entry: Limitation, failed: Sequence[Result]) -> bool:
        def covers(clause: Match, result: Result) -> bool:
            return (
                result.id in self.cases
                and replace(clause, jax=SpecifierSet()).covers_device(self._kind, str(self.release))
                and clause.covers_case(self.cases[result.id])
                and clause.covers_uses(result.uses)
                and any(
                    replace(entry, match=[clause]).names(x["kind"], x["inputs"], x.get("check", ""))
                    for x in result.new_failures
                )
            )

        def parts(scopes: Sequence[Match], written: Sequence[Clause]) -> Parts:
            for place, (clause, scope) in enumerate(zip(written, scopes, strict=True)):
                is_needed = any(covers(scope, result) for result in named)
                yield place, clause, self.releases.of(clause) | ({self.release} if is_needed else set())

        if not (named := [result for result in failed if any(covers(each, result) for each in entry.match)]):
            return False
        bounds = [bound.scope for bound in entry.bounds or ()]
        edits = [
            self._edit(draft, entry.name, key, partial(parts, scopes))
            for key, scopes in (("match", entry.match), ("bound", bounds))
            if scopes
        ]
        return any(edits)

    def end_ranges(self) -> Iterator[str]:
        for path, draft in self.drafts.items():
            for entry in load_table(draft.written()).entries:
                if change := self._end(draft, entry):
                    yield f"{path.name}: {change}"

    def _end(self, draft: Redraft, entry: Limitation) -> str:
        seen = {case_id: each for (_, case_id), each in staleness(entry, self.runs).items()}
        if not (stale := {case_id for case_id, each in seen.items() if each is Seen.STALE}):
            return ""
        tried = [x for run in self.runs for x in run.results.values() if x.id in seen and x.id in self.cases]

        def parts(written: Sequence[Clause]) -> Parts:
            for place, (clause, scope) in enumerate(zip(written, entry.match, strict=True)):
                held = self.releases.of(clause)
                own = {
                    x.id for x in tried if scope.covers_case(self.cases[x.id]) and scope.covers_uses(x.uses)
                }
                is_amid = any(x < self.release for x in held) and any(x > self.release for x in held)
                # Where no case needs the entry, an untried clause ends too, unless that would leave a hole.
                ends = own <= stale if own else stale == seen.keys() and not is_amid
                splits = not ends and not own.isdisjoint(stale) and not scope.uses
                if not (ends or splits) or not scope.covers_device(self._kind, str(self.release)):
                    yield place, clause, held
                    continue
                yield place, clause, held - {self.release}
                if splits:
                    # A crossed case follows its origin, and would go stale if a clause named it.
                    plain = (x for x in self.cases.values() if not (x.origin and scope.covers_case(x.origin)))
                    rest = narrowed(clause, matched_cases(clause, plain), {"": stale})
                    yield from ((place, each, {self.release}) for each in rest)

        if not self._edit(draft, entry.name, "match", parts):
            return f"kept [{entry.name}]: it is stale in {min(stale)}, and other cases still need it"
        extent = "all" if stale == seen.keys() else "some"
        return f"[{entry.name}] leaves out JAX {self.release} in {extent} of its cases"

    @property
    def _kind(self) -> str:
        return self.runs[0].header.device_kind

    def _edit(self, draft: Redraft, name: str, key: str, parts: Callable[[Sequence[Clause]], Parts]) -> bool:
        """Returns whether anything changed. An entry that is left with no release is removed."""
        document = tomlkit.parse(draft.text)
        table: Any = document[name]
        written = listed(table[key].unwrap())
        joined = self.releases.joined(parts(written))
        replacements = {
            place: clauses
            for place, clause in enumerate(written)
            if (clauses := [each for own, each in joined if own == place]) != [clause]
        }
        if replacements and joined:
            editing.replace_clauses(table, key, replacements)
        revised = tomlkit.dumps(document) if joined else editing.without_entry(draft.text, name)
        draft.text = editing.with_comments_of(draft.text, revised)
        return bool(replacements)


def _excusing(result: Result) -> set[str]:
    """The `limitations` of a stale case are those that it did not need."""
    own = {failure["limitation"] for failure in result.failures}
    return own if result.status == "stale" else own | set(result.limitations)
