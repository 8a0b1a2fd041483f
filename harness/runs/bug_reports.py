"""Finds a case that fails as a limitation says, and a short script for it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import TIERS, Case
from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.measures import ACCURACY
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.model.uses import any_glob
from jax_conformance.harness.reduction.public_call import Shown, has_right_answer
from jax_conformance.harness.reduction.short_script import Short, public_call, shrunk_program
from jax_conformance.harness.runs.evidence import Source
from jax_conformance.harness.tables.classification import FAULT, rank
from jax_conformance.harness.tables.layers import JAX_LAYER
from jax_conformance.harness.tables.lookup import for_case, for_untraced_case, for_uses
from jax_conformance.harness.tables.schema import FATAL, Limitation

MOST_CASES = 4
LARGEST_PLAIN_SIZE = 9


@dataclass(frozen=True)
class Example:
    # The ids of the cases that were tried. The last is that of `shown`.
    tried: Sequence[str]
    shown: Shown | None = None
    short: Short | None = None
    # What keeps it from being ready to file, if anything does.
    shortfall: str = ""


def unreported_faults(in_force: Sequence[Limitation], names: Sequence[str]) -> list[Limitation]:
    """Worst first."""
    by_name = {entry.name: entry for entry in in_force}
    for name in names:
        if name not in by_name:
            raise UsageError(
                f"no entry [{name}] is in force on this device and JAX{suggestion(name, by_name)}"
            )
        if by_name[name].nature != FAULT:
            raise UsageError(f'entry [{name}] does not say nature = "fault"')
        if by_name[name].link:
            raise UsageError(f"entry [{name}] has a report already: {by_name[name].link}")
    unreported = [entry for entry in in_force if entry.nature == FAULT and not entry.link]
    chosen = [entry for entry in unreported if not names or entry.name in names]
    return sorted(chosen, key=lambda entry: rank(entry.severity, entry.nature))


def example_of(entry: Limitation, source: Source) -> Example:
    tried, refusal = [], ""
    for case, inputs in islice(_candidates(entry, source), MOST_CASES):
        tried.append(case.id)
        try:
            failures = [each for each in source.seen(case, inputs).failures if entry.name in each.excuses]
        except UsageError as error:
            failures, refusal = [], f"; {error}"
        if failures:
            shown = min(failures, key=_clearness)
            if short := _short(entry, case, shown, source):
                return Example(tried, shown, short)
            why = _why_not_short(source.settings, shown.failure)
            return Example(tried, shown, shortfall=f"there is no short script: {why}")
    if tried:
        return Example(tried, shortfall=f"no case shows the fault here, of {len(tried)} tried{refusal}")
    none = "the run recorded none that it excuses" if source.run else "the entry matches none that may be run"
    return Example(tried, shortfall=f"no case shows the fault here, since {none}")


def _candidates(entry: Limitation, source: Source) -> Iterator[tuple[Case, list[str]]]:
    """Cases and their inputs, less those that a table says not to run, or that another fault makes fatal."""
    cases = sorted((case for case in every_case(source.settings.suite) if case.tier in TIERS), key=_plainness)
    if source.run:
        failed = {key: each for key, each in source.run.results.items() if each.recording and each.failures}
        named = (
            case
            for case in cases
            if case.id in failed and for_uses(for_case([entry], case), failed[case.id].uses)
        )
        # First those that it excused in the run. It may have been written since.
        yield from (
            (case, []) for case in sorted(named, key=lambda x: entry.name not in failed[x.id].limitations)
        )
        return
    if entry.examples:
        cases = [case for case in cases if any_glob(entry.examples, case.id) and for_case([entry], case)]
    else:
        cases = [case for case in cases if for_untraced_case([entry], case)]
    others = source.checked.entries
    avoided = [e for e in others if e.expect == "skip" or (e.expect in FATAL and e.name != entry.name)]
    for case in cases:
        withheld = for_untraced_case(avoided, case)
        inputs = [name for name in case.harness().inputs if not any(e.covers_input([name]) for e in withheld)]
        (narrowed,) = for_case([entry], case)
        if covered := [name for name in inputs if narrowed.covers_input([name])]:
            # The first input is run twice, and one that shows a fault may be slow.
            yield case, list(dict.fromkeys([inputs[0], *covered]))


def _plainness(case: Case) -> tuple[object, ...]:
    """Those come first that make the shortest script: few numbers, a usual dtype, and a plain call."""
    largest_size = max(map(int, re.findall(r"\d+", str(list(case.params.values())))), default=0)
    return (
        case.primitive != "shrunk",
        largest_size > LARGEST_PLAIN_SIZE,
        case.variant != "jit",
        case.dtype != "float32",
        TIERS.index(case.tier),
        len(case.id),
        case.id,
    )


def _clearness(shown: Shown) -> tuple[bool, bool, float]:
    """One that a short script can show comes first, and of those the worst."""
    failure = shown.failure
    error = failure.measure.error if failure.measure else 0.0
    return not has_right_answer(failure), failure.check.startswith(ACCURACY), -error


def _short(entry: Limitation, case: Case, shown: Shown, source: Source) -> Short | None:
    with source.supervisor() as supervisor:
        if short := public_call(supervisor, case, shown, source.checked.device, is_live=not source.run):
            return short
        # Otherwise whatever the shrinker finds, in minutes, is likely to be another fault than the entry's.
        is_in_the_program = entry.layer != JAX_LAYER and has_right_answer(shown.failure)
        return shrunk_program(supervisor, case, shown) if is_in_the_program and not source.run else None


def _why_not_short(settings: Settings, failure: Failure) -> str:
    if settings.compile_only:
        return "the case is only compiled"
    if not has_right_answer(failure):
        return f"the check {failure.check} gives no right values to compare with"
    return "the call did not come down to a few lines that fail"
