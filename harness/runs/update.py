"""Brings a limitations file up to date with runs."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

import tomlkit

from jax_conformance.harness.model.accuracy import Function
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.files import replacing
from jax_conformance.harness.model.ownership import exclusive
from jax_conformance.harness.model.results import Run
from jax_conformance.harness.tables.drafting import editing
from jax_conformance.harness.tables.drafting.clauses import Clause, one_or_list
from jax_conformance.harness.tables.drafting.drafts import extended, is_draft, new_entries
from jax_conformance.harness.tables.drafting.evidence import release_of
from jax_conformance.harness.tables.drafting.figures import figure_entries
from jax_conformance.harness.tables.drafting.findings import entries_for
from jax_conformance.harness.tables.drafting.narrowing import listed, matched_cases, narrowed
from jax_conformance.harness.tables.drafting.pruning import Pruned, pruned
from jax_conformance.harness.tables.parsing import FORMAT, load_table
from jax_conformance.harness.tables.schema import Limitation, Match


class Seen(Enum):
    """What the runs that tried a case say of an entry."""

    STALE = auto()
    NEEDED = auto()
    DISAGREE = auto()


# By JAX release and case.
Staleness = dict[tuple[str, str], Seen]


@dataclass
class Redraft:
    """The next text of a table, and the file that will replace it."""

    # Those that it has now.
    entries: Sequence[Limitation]
    text: str
    newline: str
    file: Path

    def written(self) -> Path:
        self.file.write_text(self.text, encoding="utf-8", newline=self.newline)
        # Only a table that loads may replace one.
        load_table(self.file)
        return self.file


@contextmanager
def redrafting(path: Path) -> Iterator[Redraft]:
    """The table is replaced at the end, unless there is an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(path), replacing(path) as file:
        entries = load_table(path).entries if path.exists() else []
        stored = path.read_bytes().decode("utf-8-sig") if path.exists() else f"format = {FORMAT}\n"
        yield Redraft(entries, stored.replace("\r\n", "\n"), "\r\n" if "\r\n" in stored else "\n", file)


def update_limitations(
    runs: Sequence[Run],
    path: Path,
    findings: Sequence[Path] = (),
    prove: Callable[[Mapping[Path, Path]], list[str]] = lambda drafts: [],
    rejudged: Callable[[Mapping[Path, Path]], Sequence[Run] | None] = lambda drafts: None,
) -> list[str]:
    """Returns a line for each change, and for each stale entry or failure that had to stay.

    `prove` is given the new table before it replaces the old one, and may refuse it. `rejudged` gives the
    runs as they would be with a table, if it can.
    """
    drafted = [entry for each in findings for entry in entries_for(each)]
    if len(devices := {run.header.device for run in runs}) > 1:
        raise UsageError(f"a table is for one device, and these runs are of {' and '.join(sorted(devices))}")
    changes = []
    with redrafting(path) as draft:
        for entry in draft.entries:
            revised, change = _revised(draft.text, entry, runs)
            if change:
                draft.text = editing.with_comments_of(draft.text, revised)
                changes.append(change)
        left, plain = runs, draft.text
        draft.text, added = _with_figures(draft, runs)
        # Only judging shows which failures a figure leaves.
        if added and (judged := rejudged({path: draft.written()})):
            left, changes = judged, changes + added
        else:
            draft.text = plain
        draft.text, added = with_entries(draft.text, runs, [*(new_entries(left) if left else ()), *drafted])
        changes += added
        written = draft.written()
        changes += prove({path: written}) if changes else []
    if broken := [r.id for run in runs for r in run.results.values() if r.status == "error"]:
        changes.append(
            f"left {len(broken)} errors of the suite's own, which no entry excuses: see {broken[0]}"
        )
    return changes


def with_entries(
    text: str, runs: Sequence[Run], drafted: Sequence[tuple[str, dict[str, Any]]]
) -> tuple[str, list[str]]:
    changes = []
    document = tomlkit.parse(text).unwrap()
    taken = {*document, *(name for run in runs for name in run.header.limitations)}
    for wanted, body in drafted:
        present = {name: each for name, each in document.items() if isinstance(each, dict)}
        # The same runs, given twice, draft the same entry.
        if any(extended(each, body) == each for each in present.values()):
            continue
        if is_draft(present.get(wanted, {})) and (longer := extended(present[wanted], body)):
            edited: Any = tomlkit.parse(text)
            edited[wanted].update(
                {k: editing.inline(v) for k, v in longer.items() if v != present[wanted][k]}
            )
            text = editing.with_comments_of(text, tomlkit.dumps(edited))
            document[wanted] = longer
            changes.append(f"extended the draft [{wanted}]")
            continue
        name = _unused_name(wanted, taken)
        taken.add(name)
        text = editing.with_entry(text, name, body)
        changes.append(f"added [{name}]: confirm the fault, and replace the draft reason with its cause")
        if body["expect"] == "wrong" and "bound" not in body and "program" not in listed(body["match"])[0]:
            changes.append(f"[{name}] has no bound, as these results do not say how wrong; make a new run")
    return text, changes


def _with_figures(draft: Redraft, runs: Sequence[Run]) -> tuple[str, list[str]]:
    """A figure of the owner's stands, and what goes past it gets a bound."""
    text, changes = draft.text, []
    present = tomlkit.parse(text).unwrap()
    for name, body in figure_entries(runs):
        figures = {Function(function, dtype) for dtype, row in body["ulps"].items() for function in row}
        stated = {x.name for x in draft.entries if x.accuracy and not figures.isdisjoint(x.accuracy.figures)}
        if name in present and is_draft(old := present[name]) and stated <= {name}:
            edited: Any = tomlkit.parse(text)
            examples = one_or_list([*listed(old.get("example", [])), *listed(body["example"])])
            edited[name]["ulps"] = editing.inline(old.get("ulps", {}) | body["ulps"])
            edited[name]["example"] = editing.inline(examples)
            text = editing.with_comments_of(text, tomlkit.dumps(edited))
            changes.append(f"extended the draft [{name}]")
        elif not stated:
            text, added = with_entries(text, runs, [(name, body)])
            changes += added
    return text, changes


def _unused_name(wanted: str, taken: set[str]) -> str:
    numbered = (f"{wanted}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([wanted], numbered) if name not in taken)


def staleness(entry: Limitation, runs: Sequence[Run]) -> Staleness:
    stale: Staleness = {}
    for run in runs:
        # A run that had other clauses under this name says nothing of these.
        if run.header.limitations.get(entry.name, entry.written).get("match") != entry.written["match"]:
            continue
        for result in run.results.values():
            excused = any(failure["limitation"] == entry.name for failure in result.failures)
            if excused or entry.name in result.limitations:
                key = release_of(run), result.id
                seen = Seen.STALE if result.status == "stale" and not excused else Seen.NEEDED
                stale[key] = seen if stale.get(key, seen) is seen else Seen.DISAGREE
    return stale


def _revised(text: str, entry: Limitation, runs: Sequence[Run]) -> tuple[str, str]:
    stale = staleness(entry, runs)
    if all(seen is Seen.NEEDED for seen in stale.values()):
        return text, ""
    if entry.accuracy:
        return _revised_figures(text, entry, stale)
    document = tomlkit.parse(text)
    table: Any = document[entry.name]
    keys = {key.lower(): key for key in table}
    if Seen.DISAGREE in stale.values():
        table[keys.get("intermittent", "intermittent")] = True
        return tomlkit.dumps(document), f"marked [{entry.name}] intermittent: the runs disagree"
    clauses = listed(table[keys["match"]].unwrap())
    examples = before = listed(entry.written.get("example", []))
    if entry.needs_trace or entry.examples:
        if len({release for release, _ in stale}) > 1:
            return (
                text,
                f"kept [{entry.name}]: prune it with runs of one JAX release, or give it a `jax` range",
            )
        outcome = _pruned(entry, clauses, stale, runs)
        replacements, examples = outcome.replacements, outcome.examples
    else:
        replacements = {
            position: narrower
            for position, (written, clause) in enumerate(zip(clauses, entry.match, strict=True))
            if (narrower := _replacement(written, clause, stale, runs)) != [written]
        }
    if not replacements and examples == before:
        case_id = min(case_id for (_, case_id), seen in stale.items() if seen is Seen.STALE)
        return text, (
            f"kept [{entry.name}]: it is stale in {case_id}, but others that it matches did not run; "
            "update from a --tier=full run of its functions, or exclude the stale cases with `unless`"
        )
    if len(replacements) == len(clauses) and not any(replacements.values()):
        removed = editing.without_entry(text, entry.name)
        return removed, f"removed [{entry.name}]: every case that it matches now passes"
    if before and not examples:
        del table[keys["example"]]
    elif examples != before:
        table[keys.get("example", "example")] = editing.inline(examples if len(examples) > 1 else examples[0])
    if not replacements:
        return tomlkit.dumps(document), f"gave [{entry.name}] an example: only some of its cases fail"
    editing.replace_clauses(table, keys["match"], replacements)
    return tomlkit.dumps(document), f"narrowed [{entry.name}] to the cases that still fail"


def _revised_figures(text: str, entry: Limitation, stale: Staleness) -> tuple[str, str]:
    mended = {case_id for (_, case_id), seen in stale.items() if seen is Seen.STALE}
    if set(stale.values()) == {Seen.STALE} and mended >= set(entry.examples):
        return editing.without_entry(text, entry.name), f"removed [{entry.name}]: no case needs it now"
    return (
        text,
        f"kept [{entry.name}]: some cases may need it; delete the figures and examples that are stale",
    )


def _pruned(entry: Limitation, clauses: Sequence[Clause], stale: Staleness, runs: Sequence[Run]) -> Pruned:
    ran = [
        (result, stale.get((release_of(run), result.id)))
        for run in runs
        for result in run.results.values()
        if result.status != "not-run"
    ]
    ids = {result.id for result, _ in ran}
    return pruned(
        clauses,
        listed(entry.written.get("example", [])),
        stale=[result for result, seen in ran if seen is Seen.STALE],
        excused=[result for result, seen in ran if seen is Seen.NEEDED],
        cases={case.id: case for run in runs for case in every_case(run.header.settings().suite)},
        has_result=ids.__contains__,
        in_force=[any(_is_in_force(clause, run) for run in runs) for clause in entry.match],
    )


def _is_in_force(clause: Match, run: Run) -> bool:
    return clause.covers_device(run.header.device_kind, run.header.versions["jax"])


def _replacement(written: Clause, clause: Match, stale: Staleness, runs: Sequence[Run]) -> list[Clause]:
    """The clause itself, unless every case that it matches has run, or needs what the device lacks."""
    in_force = [run for run in runs if _is_in_force(clause, run)]
    known = {case.id: case for run in in_force for case in every_case(run.header.settings().suite)}
    cases = matched_cases(written, known.values())
    ids = {case.id for case in cases}
    results = [run.results[key] for run in in_force for key in ids & run.results.keys()]
    ran = {result.id for result in results if result.observed != "none"}
    cannot_run = {result.id for result in results if result.status == "skipped" and not result.limitations}
    if not ran or ids - ran - cannot_run:
        return [written]

    def fixed_in(release: str) -> set[str]:
        """Those that cannot run stay in the clause for as long as any other does."""
        fixed = {key for key in ran if stale.get((release, key)) is Seen.STALE}
        return ids if fixed == ran else fixed

    releases = sorted(set(map(release_of, in_force)))
    return narrowed(written, cases, {release: fixed_in(release) for release in releases})
