"""Drafts limitation entries from the failures in one or more runs of one device."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap, takewhile
from typing import Any

from jax_conformance.harness.model.results import Result, Run, gist
from jax_conformance.harness.tables.drafting.clauses import cover, one_or_list, with_version_ranges
from jax_conformance.harness.tables.drafting.margins import draft_bounds
from jax_conformance.harness.tables.schema import family_of

MESSAGE_LENGTH = 100
SHORTEST_MESSAGE = 12
MANY_FAMILIES = 4
RecordedFailure = Mapping[str, Any]
Found = dict[tuple[int, str], list[RecordedFailure]]
# A case's result in each run, with those of its failures that one entry is about.
Shown = list[tuple[Result, list[RecordedFailure]]]


def release_of(run: Run) -> str:
    return ".".join(run.header.versions["jax"].split(".")[:2])


def _cause(result: Result, failure: RecordedFailure) -> tuple[str, str]:
    """One error message is one cause, whatever the primitive. Wrong values and deaths go by primitive."""
    kind, message = failure["kind"], gist(failure["message"])
    if kind == "error":
        return kind, message
    return kind, result.primitive if kind == "wrong" else f"{result.primitive} {failure['stage']} {message}"


def _to_draft(run: Run, result: Result) -> list[RecordedFailure]:
    # The entry for an exception covers the later ones that it causes, by way of the recheck.
    return [] if result.status == "error" or run.is_victim(result) else list(result.new_failures)


def new_entries(runs: Sequence[Run]) -> Iterator[tuple[str, dict[str, Any]]]:
    # For each cause, its failures by the position of their run and the id of their case.
    causes: dict[tuple[str, str], Found] = defaultdict(lambda: defaultdict(list))
    for position, run in enumerate(runs):
        for result in run.results.values():
            for failure in _to_draft(run, result):
                causes[_cause(result, failure)][position, result.id].append(failure)
    for _, found in sorted(causes.items()):
        examples = [(runs[i].results[key], failure) for (i, key), each in found.items() for failure in each]
        for intermittent in (False, True):
            if match := _clauses(runs, found, intermittent=intermittent):
                name, entry = _entry(runs, match, examples)
                yield (
                    (f"{name}-intermittent", entry | {"intermittent": True})
                    if intermittent
                    else (name, entry)
                )


def _is_steady(result: Result, failures: Sequence[RecordedFailure]) -> bool:
    return result.recheck in ("", "confirmed") and any(each.get("recurred", True) for each in failures)


def _clauses(runs: Sequence[Run], found: Found, *, intermittent: bool) -> list[dict[str, Any]]:
    """Covers the cases that show the failures every time on a JAX release, or only sometimes."""
    by_release: dict[str, list[dict[str, Any]]] = {}
    for release in sorted({release_of(run) for run in runs}):
        seen: dict[str, Shown] = defaultdict(list)
        for position, run in enumerate(runs):
            for result in run.results.values() if release_of(run) == release else ():
                if result.observed != "none":
                    seen[result.id].append((result, found.get((position, result.id), [])))
        failed = {
            key
            for key, each in seen.items()
            if any(failures for _, failures in each) and all(starmap(_is_steady, each)) != intermittent
        }
        first = [each[0][0] for _, each in sorted(seen.items())]
        covers = cover([r for r in first if r.id in failed], [r for r in first if r.id not in failed])
        by_release[release] = [
            clause | _inputs_and_checks([pair for result in covered for pair in seen[result.id]])
            for clause, covered in covers
        ]
    return with_version_ranges(by_release)


def _inputs_and_checks(shown: Shown) -> dict[str, Any]:
    failures = [failure for _, each in shown for failure in each]
    # After a death, the inputs that were not reached may be as fatal.
    families = {family_of(name) for each in failures for name in (*each["inputs"], *each.get("untried", ()))}
    checks = {failure["check"] for failure in failures if "check" in failure}
    # So many that the fault is not about the input, and the bounds say what may happen on each.
    if len(families) >= MANY_FAMILIES and all("extent" in failure for failure in failures):
        families.clear()
    # An input is to blame only where another got through.
    if not all(
        failure["inputs"] and (r.inputs or "check" in failure) for r, each in shown for failure in each
    ):
        families.clear()
    named = {"input": families, "check": checks}
    return {key: one_or_list(map(glob.escape, names)) for key, names in named.items() if names}


def _entry(
    runs: Sequence[Run], match: list[dict[str, Any]], examples: Sequence[tuple[Result, RecordedFailure]]
) -> tuple[str, dict[str, Any]]:
    result, failure = examples[0]
    entry: dict[str, Any] = {"match": match, "expect": failure["kind"]}
    if failure["kind"] == "error":
        entry["error"] = _expected_error([failure for _, failure in examples])
    if failure["kind"] == "wrong" and (bounds := draft_bounds(examples)):
        entry["bound"] = bounds
    observed = failure["message"][: 3 * MESSAGE_LENGTH]
    entry["reason"] = f"Draft, cause not yet known. {result.id} gave: {observed}"
    entry["measured"] = "; ".join(dict.fromkeys(run.header.title for run in runs))
    others = "-and-others" * any(other.primitive != result.primitive for other, _ in examples)
    return re.sub(r"[^a-z0-9]+", "-", f"{result.primitive}{others}-{failure['kind']}".lower()), entry


def _expected_error(failures: Sequence[RecordedFailure]) -> dict[str, Any]:
    texts = [
        (failure["message"].partition(": ")[2] or failure["message"])[:MESSAGE_LENGTH] for failure in failures
    ]
    common = "".join(
        letters[0] for letters in takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False))
    )
    error = {
        "type": one_or_list(failure["type"] for failure in failures),
        "message": common.strip() if len(common) >= SHORTEST_MESSAGE else one_or_list(texts),
    }
    stages = {failure["stage"] for failure in failures}
    return error | ({"stage": stages.pop()} if len(stages) == 1 else {})
