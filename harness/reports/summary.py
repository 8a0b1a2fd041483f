"""Counts and groups results, and says in plain text how a run went."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.results import NEWS, STATUSES, Result, Run, wholly_skipped

MAX_CAUSES = 25


def counts_line(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts.get(status)) or "no case"


def by_cause(results: Iterable[Result]) -> list[tuple[str, list[Result]]]:
    """The largest group first."""
    groups = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.recheck != "confirmed", result.id)):
        groups[result.cause].append(result)
    return sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))


def with_status(run: Run, *statuses: str) -> list[Result]:
    return [result for result in run.results.values() if result.status in statuses]


def why_incomplete(run: Run) -> str:
    """Empty for a run that has a verdict."""
    if with_status(run, "not-run") or len(run.results) < run.header.planned:
        return "has cases that did not run; finish it with --resume"
    if wholly_skipped(run):
        causes = [cause for cause, _ in by_cause(run.results.values())]
        return ": ".join(["judged nothing, since every case was skipped", *causes[:1]])
    return ""


def exit_code(run: Run) -> int:
    if why_incomplete(run):
        return 2
    return int(
        bool(with_status(run, *NEWS) or (run.header.flags.get("strict") and with_status(run, "stale")))
    )


def cases_text(count: int) -> str:
    return f"{count:,} case{'s' * (count != 1)}"


def notes(run: Run, *, with_skips: bool = False) -> list[str]:
    """A line for each cause that is neither a pass, nor a limitation, nor a new failure."""
    groups = {
        "not run": with_status(run, "not-run"),
        "failed in a used process, but not in a fresh one": [
            result for result in run.results.values() if result.recheck == "cleared"
        ],
        "poisoned": [result for result in run.results.values() if result.recheck == "poisoned"],
        "stale": with_status(run, "stale"),
        "skipped": [
            result for result in with_status(run, "skipped") if with_skips and not result.limitations
        ],
    }
    return [
        f"{cases_text(len(group))} {title}: {cause} (such as {group[0].id})"
        for title, results in groups.items()
        for cause, group in by_cause(results)
    ]


def console_summary(run: Run) -> str:
    lines = []
    news = by_cause(with_status(run, *NEWS))
    for cause, group in news[:MAX_CAUSES]:
        lines += ["", f"{cases_text(len(group))}: {cause}", group[0].describe(max_failures=3)]
    if len(news) > MAX_CAUSES:
        lines += ["", f"and {len(news) - MAX_CAUSES} more causes, in the report"]
    lines += notes(run)[:MAX_CAUSES]
    counts = Counter(result.status for result in run.results.values())
    judged = sum(result.inputs for result in run.results.values())
    lines += ["", f"{cases_text(len(run.results))}, {judged:,} inputs judged: {counts_line(counts)}"]
    return printable("\n".join(lines))
