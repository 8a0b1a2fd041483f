"""Counts and groups results, and says in plain text how a run went."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.results import FAILING, STATUSES, Result, Run, wholly_skipped
from jax_conformance.harness.tables.causes.roots import RootCause, root_causes

MAX_CAUSES = 15
# More examples than this would push the list off the screen.
MAX_EXAMPLES = 10
MAX_NOTES = 25
UNSUPPORTED = "unsupported"
SHARED = "The host's CPU fails alike in these, so they are JAX's or XLA's and not the backend's"


def counted_as(result: Result) -> str:
    return UNSUPPORTED if result.is_unsupported else result.status


def counts_line(counts: Mapping[str, int]) -> str:
    words = (*STATUSES, UNSUPPORTED)
    return ", ".join(f"{counts[word]} {word}" for word in words if counts.get(word)) or "no case"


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
    if run.gaps:
        return f"is incomplete: {run.gaps[0]}"
    if with_status(run, "not-run") or len(run.results) < run.header.planned:
        return "has cases that did not run; finish it with --resume"
    if wholly_skipped(run):
        causes = [cause for cause, _ in by_cause(run.results.values())]
        return ": ".join(["judged nothing, since every case was skipped", *causes[:1]])
    return ""


def _fails(run: Run) -> bool:
    return bool(with_status(run, *FAILING) or (run.header.flags.get("strict") and with_status(run, "stale")))


def exit_code(run: Run) -> int:
    return 2 if why_incomplete(run) else int(_fails(run))


def verdict(run: Run) -> str:
    """A failure stands, even if a part of the run is missing."""
    words = ["fail"] * _fails(run) + ["incomplete"] * bool(why_incomplete(run))
    return " and ".join(words) or ("compiled" if run.header.flags.get("compile_only") else "pass")


def caveat(run: Run) -> str:
    """Empty, unless the run says little of the device."""
    count = sum(
        each.is_unsupported or (each.status == "limited" and not each.inputs) for each in run.results.values()
    )
    return (
        f"{count:,} of {cases_text(len(run.results))} were unsupported"
        if 2 * count > len(run.results)
        else ""
    )


def cases_text(count: int) -> str:
    return "1 case" if count == 1 else f"{count:,} cases"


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
            result
            for result in with_status(run, "skipped")
            if with_skips and not (result.limitations or result.blocked_by)
        ],
    }
    return [
        f"{cases_text(len(group))} {title}: {cause} (such as {group[0].id})"
        for title, results in groups.items()
        for cause, group in by_cause(results)
    ]


class MissingFeature(NamedTuple):
    name: str
    # Counts of cases: those that it blocks, and those that nothing else blocks.
    blocked: int
    alone: int


def missing_features(run: Run) -> list[MissingFeature]:
    """Those that are known to be missing. The one that alone blocks the most cases comes first."""
    blocked = [result.blocked_by for result in run.results.values() if result.blocked_by]
    counts = Counter(name for names in blocked for name in names)
    alone = Counter(names[0] for names in blocked if len(names) == 1)
    features = [MissingFeature(name, blocked=count, alone=alone[name]) for name, count in counts.items()]
    return sorted(features, key=lambda feature: (-feature.alone, -feature.blocked, feature.name))


def by_blame(run: Run) -> dict[str, list[RootCause]]:
    """Under their headings: the device's own root causes, and those that the CPU shares."""
    groups = defaultdict(list)
    for cause in root_causes(run.results.values()):
        groups[SHARED if cause.is_shared else "Root causes, worst first"].append(cause)
    return groups


def _to_do_list(heading: str, causes: Sequence[RootCause]) -> list[str]:
    lines = ["", f"{heading}:", f"  {'severity':18} cases unblocks  cause (smallest example)"]
    for cause in causes[:MAX_CAUSES]:
        counts = f"{len(cause.results):5} {cause.unblocks:8}"
        lines.append(f"  {cause.severity!s:18} {counts}  {cause.title} ({cause.smallest.result.id})")
        if cause.accepted:
            lines.append(f"  {'':18} {'':{len(counts)}}  but not the use in {cause.accepted}")
    if rest := Counter(cause.severity for cause in causes[MAX_CAUSES:]):
        kinds = ", ".join(f"{severity}: {count}" for severity, count in rest.items())
        lines.append(f"  and {rest.total()} more, in the report ({kinds})")
    return lines


def console_summary(run: Run) -> str:
    groups, lines = by_blame(run), list(filter(None, [caveat(run)]))
    causes = [cause for group in groups.values() for cause in group]
    lines += [line for heading, group in groups.items() for line in _to_do_list(heading, group)]
    examples = [result for cause in causes for result in cause.examples]
    for result in examples if len(examples) <= MAX_EXAMPLES else examples[:1]:
        lines += ["", result.describe(max_failures=3)]
    lines += notes(run)[:MAX_NOTES]
    if too_large := sum(result.lacked_memory for result in run.results.values()):
        lines.append(f"{cases_text(too_large)} skipped: too large for the memory that the backend offers")
    if causes and run.header.notice:
        lines += ["", f"note: {run.header.notice}"]
    counts = Counter(map(counted_as, run.results.values()))
    judged = sum(result.inputs for result in run.results.values())
    lines += ["", f"{cases_text(len(run.results))}, {judged:,} inputs judged: {counts_line(counts)}"]
    return printable("\n".join(lines))
