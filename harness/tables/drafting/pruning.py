"""Prunes an open-ended entry: one that matches on `uses`, or has an `example`.

Which cases it matches is known only of those that ran. So a part of it goes once it is stale, excuses
nothing that the rest does not, and the standard tier has run for the functions in which it is stale.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax_conformance.harness.model.declarations import Case, tiers_up_to
from jax_conformance.harness.model.results import Result
from jax_conformance.harness.model.uses import any_glob
from jax_conformance.harness.tables.drafting.clauses import Clause
from jax_conformance.harness.tables.drafting.narrowing import listed, spelling
from jax_conformance.harness.tables.parsing import parse_clause


@dataclass(frozen=True)
class Pruned:
    # For each clause that changes, what takes its place.
    replacements: dict[int, list[Clause]]
    examples: list[str]


def _with_primitives(clause: Clause, primitives: Sequence[Any]) -> Clause:
    key = spelling(clause, "uses")
    value = list(primitives) if len(primitives) > 1 else primitives[0]
    return clause | {key: clause[key] | {spelling(clause[key], "primitive"): value}}


def _parts(clause: Clause) -> Iterator[tuple[Any, Clause]]:
    """One for each primitive that it lists, since a backend gains them one by one."""
    uses = clause.get(spelling(clause, "uses"), {})
    for primitive in listed(uses.get(spelling(uses, "primitive"))):
        yield primitive, _with_primitives(clause, [primitive]) if primitive else clause


def pruned(
    clauses: Sequence[Clause],
    examples: Sequence[str],
    stale: Sequence[Result],
    excused: Sequence[Result],
    cases: Mapping[str, Case],
    has_result: Callable[[str], bool],
    in_force: Sequence[bool],
) -> Pruned:
    """`in_force` says of each clause whether it is about the device and the JAX that ran."""

    def matched(part: Clause, results: Sequence[Result]) -> set[str]:
        match = parse_clause(part)
        return {
            r.id
            for r in results
            if r.id in cases and match.covers_case(cases[r.id]) and match.covers_uses(r.uses)
        }

    parts = {(place, name): part for place, clause in enumerate(clauses) for name, part in _parts(clause)}
    stale_in = {key: matched(part, stale if in_force[key[0]] else []) for key, part in parts.items()}
    excuses = {key: matched(part, excused if in_force[key[0]] else []) for key, part in parts.items()}
    accounted = set[str]().union(*(excuses[key] for key in parts if not stale_in[key]))

    def is_fixed(key: tuple[int, Any]) -> bool:
        functions = {cases[case_id].primitive for case_id in stale_in[key]}
        theirs = (
            case
            for case in cases.values()
            if case.primitive in functions and case.tier in tiers_up_to("standard")
        )
        return bool(functions) and excuses[key] <= accounted and all(has_result(case.id) for case in theirs)

    kept = [key for key in parts if not is_fixed(key)]
    replacements = {}
    for place, clause in enumerate(clauses):
        names = [name for at, name in kept if at == place]
        if len(names) < len(list(_parts(clause))):
            replacements[place] = [_with_primitives(clause, names)] if names else []
    gone = set[str]().union(*(stale_in[key] for key in parts if key not in kept))
    # What is stale here and still needed there holds in some cases only, so those that fail stand for it.
    partial = [key for key in kept if stale_in[key] - gone and excuses[key] - accounted]
    gone = gone.union(*(stale_in[key] for key in partial))
    left = [each for each in examples if not any(any_glob((each.lower(),), case_id) for case_id in gone)]
    # An entry that needs examples, and has none left, gets one for each of its parts.
    wanted = kept if not left and (examples or partial) else partial
    fresh = {min(excuses[key], key=lambda case_id: (len(case_id), case_id)) for key in wanted if excuses[key]}
    return Pruned(replacements, [*left, *sorted(fresh - set(left))])
