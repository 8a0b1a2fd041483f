"""Narrows one clause of an entry. Conditions are only added or tightened, so it can match nothing new."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jax_conformance.harness.model.declarations import Case, label
from jax_conformance.harness.model.results import bare_result
from jax_conformance.harness.model.uses import any_glob
from jax_conformance.harness.tables.drafting.clauses import Clause, cover, with_version_ranges
from jax_conformance.harness.tables.parsing import parse_clause
from jax_conformance.harness.tables.schema import CASE_KEYS, family_of


def matched_cases(written: Clause, cases: Iterable[Case]) -> list[Case]:
    clause = parse_clause(written)
    covered = filter(clause.covers_case, cases)
    return [case for case in covered if not clause.input or clause.covers_input(list(case.harness().inputs))]


def narrowed(written: Clause, cases: Sequence[Case], stale: Mapping[str, set[str]]) -> list[Clause]:
    """Clauses for those of the clause's `cases` that are not stale. `stale` has ids by JAX release."""
    by_release: dict[str, list[Clause]] = {}
    for release, ids in stale.items():
        results = [bare_result(case, "ok", "pass") for case in cases]
        kept = [result for result in results if result.id not in ids]
        gone = [result for result in results if result.id in ids]
        if not gone:
            by_release[release] = [written]
            continue
        by_release[release] = []
        for box, covered in cover(kept, gone, thresholds=False):
            left = {result.id for result in covered}
            tighter = _tightened(written, box, cases)
            by_release[release].append(_pruned(tighter, [case for case in cases if case.id in left]))
    return with_version_ranges(by_release)


def spelling(table: Mapping[str, Any], key: str) -> str:
    return next((each for each in table if each.lower() == key.lower()), key)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tightened(written: Clause, box: Clause, cases: Sequence[Case]) -> Clause:
    """The box's values all come from cases that the clause matches, so each is within what it replaces."""
    clause = dict(written)
    for key, values in box.items():
        if key == "params":
            name = spelling(clause, key)
            params = clause.get(name, {})
            clause[name] = params | {spelling(params, each): value for each, value in values.items()}
        elif not all(getattr(case, key) in listed(values) for case in cases):
            clause[spelling(clause, key)] = values
    return clause


def _pruned(clause: Clause, cases: Sequence[Case]) -> Clause:
    """Without the values that no case has any more, which lint would refuse."""

    def in_use(values: Any, words: Iterable[str]) -> Any:
        if not isinstance(values, list):
            return values
        words = set(words)
        globs = [(value, (" ".join(label(value).lower().split()),)) for value in values]
        kept = [value for value, pattern in globs if any(any_glob(pattern, word) for word in words)]
        return kept[0] if len(kept) == 1 else kept

    pruned = dict(clause)
    for written, values in clause.items():
        if (key := written.lower()) in CASE_KEYS:
            pruned[written] = in_use(values, (getattr(case, key) for case in cases))
        elif key == "input":
            pruned[written] = in_use(values, (family_of(name) for c in cases for name in c.harness().inputs))
        elif key == "params":
            pruned[written] = {
                name: in_use(each, (label(case.params[name.lower()]) for case in cases))
                for name, each in values.items()
            }
    return pruned
