"""Compares two runs from their results alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax_conformance.harness.model.compiler_options import spelled
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.results import FAILING, WORSE_FACTOR, Header, Result, Run, error_size
from jax_conformance.harness.reports.summary import cases_text
from jax_conformance.harness.tables.schema import family_of

FAULTY = ("wrong", "error", "crash", "timeout")
# An error has grown if it is this many times larger, and by this share of its tolerance.
GROWTH_FACTOR = 2.0
GROWTH_SHARE = 0.05
# The first release kept no more of a case's failures than this.
TRUNCATED_AT = 40
# Of each group, without --all.
CASES_NAMED = 2
REGRESSIONS = "Regressions"
FIXES = "Fixes"
STREAMS = "Random streams that changed"
GROWTH = "Errors that grew, and still pass"


@dataclass(frozen=True)
class Change:
    section: str
    result: Result
    # Changes of one primitive with the same summary are shown as one line.
    summary: str
    detail: str = ""


def _is_faulty(result: Result) -> bool:
    """A case that a table keeps from running is known to be faulty."""
    withheld = result.status in ("skipped", "limited") and bool(result.limitations)
    return result.observed in FAULTY or withheld


def _faults(result: Result) -> dict[tuple[str, str, str], float]:
    """The worst error of each kind of failure, check and input family."""
    faults: dict[tuple[str, str, str], float] = {}
    for failure in result.failures:
        for name in failure["inputs"] or [""]:
            key = failure["kind"], failure.get("check", ""), family_of(name)
            faults[key] = max(error_size(failure), faults.get(key, 0.0))
    return faults


def _why(result: Result) -> str:
    return f"known as [{'], ['.join(result.limitations)}]" if result.status not in FAILING else result.cause


def _changes(old: Result, new: Result, same_inputs: bool, same_device: bool) -> Iterator[Change]:
    was_right = old.observed in ("ok", "compiled") and not _is_faulty(old)
    is_right = new.observed == "ok" and not _is_faulty(new) and new.status not in FAILING
    before, after = _faults(old), _faults(new)
    fresh = after.keys() - before.keys()
    if len(old.failures) == TRUNCATED_AT and not any("extent" in failure for failure in old.failures):
        fresh = {key for key in fresh if key[0] != "wrong"}
    grew = new.status in FAILING and any(
        after[key] > WORSE_FACTOR * before[key] for key in after.keys() & before
    )
    worse = same_inputs and before and (fresh or grew) and not new.status == old.status == "limited"
    # A case that passed alone may only have been another's victim.
    now_fails_alone = new.recheck == "confirmed" and old.passed_alone
    is_new_failure = new.status in FAILING and (old.status not in FAILING or now_fails_alone)
    if (was_right and _is_faulty(new)) or is_new_failure or worse:
        yield Change(REGRESSIONS, new, _why(new))
    elif _is_faulty(old) and is_right:
        yield Change(FIXES, new, _why(old))
    elif (old.observed == "ok" and new.observed in ("none", "compiled")) or (
        old.observed in FAULTY and new.observed == "none" and not new.limitations
    ):
        yield Change("No longer judged", new, new.cause or new.status)
    if any(check.startswith("stream") for _, check, _ in fresh):
        yield Change(STREAMS, new, "no longer the known function of the key")
    elif (
        new.suite == "random"
        and same_device
        and _comparable(old, new, same_inputs)
        and old.digest != new.digest
    ):
        yield Change(STREAMS, new, "other bits from the same keys")
    if same_inputs and old.status == new.status == "pass":
        for check, (error, tolerance) in new.checks.items():
            was = old.checks.get(check, [None])[0]
            if was is None or not error or not tolerance:
                continue
            if error >= GROWTH_FACTOR * was and error - was >= GROWTH_SHARE * tolerance:
                detail = f"{was:g} to {error:g}, of {tolerance:g} allowed"
                yield Change(GROWTH, new, f"check {check}", detail)


def _comparable(old: Result, new: Result, same_inputs: bool) -> bool:
    """Whether the two digests are of the same calls."""
    return same_inputs and bool(old.digest and new.digest) and old.inputs == new.inputs


def _setup(header: Header) -> dict[str, Any]:
    flags = {name: value for name, value in header.flags.items() if name != "launcher"}
    # An earlier release had none.
    flags["compiler_option"] = ", ".join(spelled(flags.get("compiler_option", ()))) or "none"
    basics = {
        "device": header.device,
        "device kind": header.device_kind,
        "seed": header.seed,
        "shard": header.shard,
    }
    return basics | header.versions | flags | header.environment


def _section(title: str, changes: Sequence[Change], every_case: bool) -> Iterator[str]:
    groups = defaultdict(list)
    for change in changes:
        groups[change.result.primitive, change.summary].append(change)
    yield f"\n{title}: {cases_text(len({change.result.id for change in changes}))}"
    for (primitive, summary), group in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])):
        yield f"  {primitive}, {cases_text(len(group))}: {summary.removeprefix(f'{primitive}: ')}"
        for change in group if every_case else group[:CASES_NAMED]:
            detail = f": {change.detail}" if change.detail else ""
            yield f"    {change.result.id}{detail}"


def _agreement(pairs: Sequence[tuple[Result, Result]], every_case: bool) -> Iterator[str]:
    total = Counter(new.primitive for _, new in pairs)
    equal = [new for old, new in pairs if old.digest == new.digest]
    agreeing = Counter(result.primitive for result in equal)
    yield f"\nBit for bit: {len(equal):,} of {cases_text(len(pairs))} agree"
    shares: Mapping[str, list[str]] = {
        "in every case": [name for name in total if agreeing[name] == total[name]],
        "in some": [
            f"{name} {agreeing[name]}/{total[name]}" for name in total if 0 < agreeing[name] < total[name]
        ],
        "in none": [name for name in total if not agreeing[name]],
    }
    yield from (f"  {title}: {', '.join(sorted(names))}" for title, names in shares.items() if names)
    if every_case:
        yield from (f"    {result.id}" for result in equal)


def _pairs(old: Run, new: Run) -> list[tuple[Result, Result]]:
    common = sorted(new.results.keys() & old.results.keys())
    return [(old.results[key].uncleared(), new.results[key].uncleared()) for key in common]


def _likeness(old: Run, new: Run) -> tuple[bool, bool]:
    """Whether they had the same inputs, and the same device."""
    devices = {(run.header.device, run.header.device_kind) for run in (old, new)}
    return old.header.seed == new.header.seed, len(devices) == 1


def changes_by_section(old: Run, new: Run) -> dict[str, list[Change]]:
    sections: dict[str, list[Change]] = {title: [] for title in (REGRESSIONS, FIXES, STREAMS, GROWTH)}
    likeness = _likeness(old, new)
    changes = [change for pair in _pairs(old, new) for change in _changes(*pair, *likeness)]
    added = [result.uncleared() for key, result in new.results.items() if key not in old.results]
    changes += [
        Change("Failures in cases that the old run lacks", r, r.cause) for r in added if r.status in FAILING
    ]
    for change in changes:
        sections.setdefault(change.section, []).append(change)
    return sections


def diff_text(old: Run, new: Run, sections: Mapping[str, Sequence[Change]], *, every_case: bool) -> str:
    before, after = _setup(old.header), _setup(new.header)
    differing = [name for name in before | after if before.get(name) != after.get(name)]
    lines = ["Versions and flags" + ("" if differing else ": the same")]
    lines += [f"  {name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}" for name in differing]
    same_inputs, same_device = _likeness(old, new)
    if not same_inputs:
        lines.append("  The seeds differ, so bits and errors are not compared.")
    pairs = _pairs(old, new)
    for title, listed in sections.items():
        lines += _section(title, listed, every_case)
    if same_inputs and not same_device:
        lines += _agreement([pair for pair in pairs if _comparable(*pair, same_inputs)], every_case)
    only_old, only_new = (len(run.results) - len(pairs) for run in (old, new))
    lines.append(f"\n{cases_text(len(pairs))} compared; {only_old:,} only in OLD, {only_new:,} only in NEW")
    return printable("\n".join(lines))
