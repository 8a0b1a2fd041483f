"""Drafts limitation entries from the failures in one or more runs of one device."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from jax_conformance.harness.jobs.clauses import cover, one_or_list
from jax_conformance.harness.results import Result, Run
from jax_conformance.harness.verdict import gist
from jax_conformance.limitations.schema import family_of

MESSAGE_LENGTH = 100
SHORTEST_MESSAGE = 12
RecordedFailure = Mapping[str, Any]
# Picks out the failures that one entry is about.
Selector = Callable[[Result, RecordedFailure], bool]


def release_of(run: Run) -> str:
    return ".".join(run.header.versions["jax"].split(".")[:2])


def _cause(result: Result, failure: RecordedFailure) -> tuple[str, str]:
    """One error message is one cause, whatever the primitive. Wrong values and deaths go by primitive."""
    kind, message = failure["kind"], gist(failure["message"])
    if kind == "error":
        return kind, message
    return kind, result.primitive if kind == "wrong" else f"{result.primitive} {failure['stage']} {message}"


def _is_news(result: Result, failure: RecordedFailure) -> bool:
    return not failure["limitation"] and result.status != "error"


def new_entries(runs: Sequence[Run]) -> Iterator[tuple[str, dict[str, Any]]]:
    causes = defaultdict(list)
    for result in (result for run in runs for result in run.results.values()):
        for failure in result.failures:
            if _is_news(result, failure):
                causes[_cause(result, failure)].append((result, failure))
    for cause, examples in sorted(causes.items()):

        def selects(result: Result, failure: RecordedFailure, cause: tuple[str, str] = cause) -> bool:
            return _is_news(result, failure) and _cause(result, failure) == cause

        for intermittent in (False, True):
            if match := clauses_for(runs, selects, intermittent=intermittent):
                name, entry = _entry(runs, match, examples)
                yield (
                    (f"{name}-intermittent", entry | {"intermittent": True})
                    if intermittent
                    else (name, entry)
                )


def clauses_for(runs: Sequence[Run], selects: Selector, *, intermittent: bool) -> list[dict[str, Any]]:
    """Covers the cases that show the selected failures in every run of a JAX release, or only in some."""
    by_release: dict[str, list[dict[str, Any]]] = {}
    for release in sorted({release_of(run) for run in runs}):
        seen: dict[str, list[tuple[Result, list[RecordedFailure]]]] = defaultdict(list)
        for result in (r for run in runs if release_of(run) == release for r in run.results.values()):
            if result.observed != "none":
                seen[result.id].append((result, [f for f in result.failures if selects(result, f)]))
        shown = {key: [bool(failures) for _, failures in each] for key, each in seen.items()}
        failed = {key for key, flags in shown.items() if any(flags) and all(flags) != intermittent}
        first = {key: each[0][0] for key, each in sorted(seen.items())}
        covers = cover(
            [r for r in first.values() if r.id in failed], [r for r in first.values() if r.id not in failed]
        )
        by_release[release] = [
            clause | _narrowing([pair for result in covered for pair in seen[result.id]])
            for clause, covered in covers
        ]
    match = []
    for release, clauses in by_release.items():
        for clause in clauses:
            everywhere = all(clause in others for others in by_release.values())
            match.append(clause if everywhere else clause | {"jax": f"=={release}.*"})
    return [clause for position, clause in enumerate(match) if clause not in match[:position]]


def _narrowing(shown: Sequence[tuple[Result, Sequence[RecordedFailure]]]) -> dict[str, Any]:
    failures = [failure for _, each in shown for failure in each]
    narrowing = {}
    # An input is to blame only where another got through; a death on the first says nothing of the rest.
    if all(failure["inputs"] for failure in failures) and all(
        result.inputs or failure["kind"] == "wrong" for result, each in shown for failure in each
    ):
        narrowing["input"] = one_or_list(
            family_of(name) for failure in failures for name in failure["inputs"]
        )
    if checks := [failure["check"] for failure in failures if "check" in failure]:
        narrowing["check"] = one_or_list(checks)
    return narrowing


def _entry(
    runs: Sequence[Run], match: list[dict[str, Any]], examples: Sequence[tuple[Result, RecordedFailure]]
) -> tuple[str, dict[str, Any]]:
    result, failure = examples[0]
    entry: dict[str, Any] = {"match": match, "expect": failure["kind"]}
    if failure["kind"] == "error":
        entry["error"] = _expected_error([failure for _, failure in examples])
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
