"""Takes each built-in limitation in turn, returns garbage where it matches, and expects a failure.

Usage: python benchmarks/sabotage/measure.py [NAME ...], where a name is that of a table, a glob of entries,
or quick. It exits 1 if an entry lets garbage pass and does not say why, or if too many say so.
"""

import fnmatch
import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import islice

from jax_conformance.harness.tables.parsing import load_table

# Read when NumPy loads. The processes already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from saboteur import GARBAGE, Saboteur

from jax_conformance.harness.judging.cases.execute import Execution
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.verdict import decide
from jax_conformance.harness.model.accuracy import Accuracy, Function
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import TIERS, Case, stable_hash
from jax_conformance.harness.model.uses import function_of
from jax_conformance.harness.tables.layers import FOLDER, load_tables
from jax_conformance.harness.tables.lookup import for_case
from jax_conformance.harness.tables.schema import Limitation, Match

MOST_EXEMPT = 15
# No entry may excuse these. A zero or a NaN is the very fault that many entries record, so those are
# only counted.
NEVER_EXCUSED = ("42", "noise", "bits")
CASES_PER_CLAUSE = 2
# The quick part takes one in so many of the entries that excuse wrong values.
QUICK_STRIDE = 6

saboteur = cache(Saboteur)


@dataclass
class Outcome:
    """Of one entry and one kind of garbage."""

    # Whether a run of all the matched cases fails. None if none has an element to spoil.
    run_fails: bool | None
    # Of a few cases of each clause: how many fail, and which do not.
    failed: int
    passed: list[str]


@cache
def table(device: str) -> list[Limitation]:
    """Every entry is in force, whatever JAX or device kind it names, so no real run excuses more."""
    return load_tables(device, [])


@cache
def shuffled_cases() -> list[Case]:
    cases = [case for case in every_case() if case.tier in TIERS]
    return sorted(cases, key=lambda case: stable_hash("sabotage", case.id))


def subjects_of(clause: Match) -> Iterator[Subject]:
    """With only the inputs that the clause matches."""
    cases = list(filter(clause.covers_case, shuffled_cases()))
    if clause.uses:
        # Only a trace shows what a case uses, so the likely ones go first.
        functions = set(map(function_of, clause.uses.primitives))
        cases.sort(key=lambda case: case.primitive not in functions)
    for case in cases:
        harness = case.harness()
        if inputs := [name for name in harness.inputs if clause.covers_input([name])]:
            subject = Subject(case, harness, inputs, seed=0)
            if not clause.uses or clause.covers_uses(
                Execution(subject, saboteur()).observe(only_trace=True).uses
            ):
                yield subject


def subjects_with_figures(accuracy: Accuracy) -> list[Subject]:
    """A case of each function and dtype that has a figure, to be judged with all of them in force."""
    cases = {
        Function(case.primitive, case.dtype): case
        for case in shuffled_cases()
        if case.id == f"lax.{case.primitive}.{case.dtype}.jit"
    }
    subjects = []
    for case in (cases[function] for function in accuracy.figures if function in cases):
        with accuracy.formats(case.x64):
            harness = case.harness()
        subjects.append(Subject(case, harness, list(harness.inputs), seed=0, accuracy=accuracy))
    return subjects


def fails(subject: Subject, entry: Limitation, entries: Sequence[Limitation]) -> bool | None:
    """None if the case cannot run here, or has no element to spoil."""
    with subject.accuracy.formats(subject.case.x64):
        observation = Execution(subject, saboteur()).observe()
    if not observation.failures:
        return None
    failures = decide(subject.case, observation, for_case(entries, subject.case)).new_failures
    # Where JAX refuses to trace, the garbage has no structure that a judge could take apart.
    return any(failure["kind"] == "wrong" or entry.expect == "error" for failure in failures)


def sabotage(device: str, name: str) -> dict[str, Outcome]:
    entry = next(entry for entry in table(device) if entry.name == name)
    # An exempt entry is not held against the others that it overlaps.
    entries = [each for each in table(device) if each is entry or not each.unbounded]
    if entry.accuracy:
        sample = subjects_with_figures(entry.accuracy)
    else:
        sample = [each for clause in entry.match for each in islice(subjects_of(clause), CASES_PER_CLAUSE)]
    outcomes = {}
    for kind, garbage in GARBAGE.items():
        saboteur().garbage = garbage
        seen = {subject.case.id: fails(subject, entry, entries) for subject in sample}
        passed = [case_id for case_id, failed in seen.items() if failed is False]
        judged = [failed for failed in seen.values() if failed is not None]
        run_fails = any(judged) if judged else None
        if entry.accuracy:
            # Each figure is an excuse of its own.
            run_fails = run_fails and not passed
        elif run_fails is False and kind in NEVER_EXCUSED and not entry.unbounded:
            run_fails = any(fails(each, entry, entries) for c in entry.match for each in subjects_of(c))
        outcomes[kind] = Outcome(run_fails, failed=judged.count(True), passed=passed)
    return outcomes


def chosen_entries(words: Sequence[str]) -> list[tuple[str, Limitation]]:
    def is_named(device: str, entry: Limitation, word: str) -> bool:
        if word == "quick":
            return entry.expect == "wrong" and stable_hash(entry.name) % QUICK_STRIDE == 0
        return word == device or fnmatch.fnmatch(entry.name, word)

    devices = sorted(path.stem for path in FOLDER.glob("*.toml") if not load_table(path).kept_by)
    return [
        (device, entry)
        for device in devices
        for entry in table(device)
        # An entry for a finding of `fuzz` alone matches no case.
        if not all(clause.program for clause in entry.match)
        if not entry.borrowed and any(is_named(device, entry, word) for word in words or ["*"])
    ]


def verdict_on(entry: Limitation, outcomes: Mapping[str, Outcome]) -> str:
    runs_fail = {outcomes[kind].run_fails for kind in NEVER_EXCUSED}
    if entry.unbounded:
        return "exempt"
    if False in runs_fail:
        return "MISSED"
    return "caught" if True in runs_fail else "nothing to spoil"


def totals(kind: str, outcomes: Sequence[Outcome]) -> str:
    tried = [outcome for outcome in outcomes if outcome.run_fails is not None]
    entries = len([outcome for outcome in tried if outcome.run_fails])
    failed, passed = sum(each.failed for each in tried), sum(len(each.passed) for each in tried)
    return f"{kind}: caught in {entries} of {len(tried)} entries, and in {failed} of {failed + passed} cases"


def main(words: Sequence[str]) -> int:
    if not (chosen := chosen_entries(words)):
        print(f"error: no table or entry is named {words[0]}", file=sys.stderr)
        return 2
    # Loaded before the forks, so only once.
    shuffled_cases()
    verdicts: Counter[str] = Counter()
    bounded = []
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        futures = [pool.submit(sabotage, device, entry.name) for device, entry in chosen]
        for (device, entry), future in zip(chosen, futures, strict=True):
            outcomes = future.result()
            verdicts[verdict := verdict_on(entry, outcomes)] += 1
            print(f"{device} [{entry.name}]: {verdict}. {entry.unbounded}".strip(), flush=True)
            if entry.unbounded:
                continue
            bounded.append(outcomes)
            for kind in NEVER_EXCUSED:
                for case_id in outcomes[kind].passed:
                    print(f"  {kind} passes in {case_id}")
    for kind in GARBAGE:
        print(totals(kind, [outcomes[kind] for outcomes in bounded]))
    print(f"{len(chosen)} entries: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return int(bool(verdicts["MISSED"]) or verdicts["exempt"] > MOST_EXEMPT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
