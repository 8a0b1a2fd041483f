"""Chooses what a drafted entry matches: a feature, a function, or just the cases that failed."""

import glob
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jax_conformance.harness.tables.causes.refusals import REFUSALS_OF_A_FACT
from jax_conformance.harness.tables.causes.roots import RootCause
from jax_conformance.harness.tables.causes.symptoms import Symptom
from jax_conformance.harness.tables.drafting.clauses import (
    Clause,
    cover,
    cover_by_size,
    one_or_list,
    with_version_ranges,
)
from jax_conformance.harness.tables.drafting.evidence import Evidence
from jax_conformance.harness.tables.drafting.margins import dtypes_like
from jax_conformance.harness.tables.schema import family_of

MANY_FAMILIES = 4


@dataclass(frozen=True)
class Scope:
    match: list[Clause]
    # Given if the clauses may take cases that pass.
    examples: list[str] = field(default_factory=list)
    intermittent: bool = False

    def __add__(self, other: "Scope") -> "Scope":
        return Scope(self.match + other.match, self.examples + other.examples)


def is_missing(cause: RootCause) -> bool:
    """Whether every case that uses the cause's features can be expected to stop."""
    if not cause.features or cause.is_partial:
        return False
    is_whole = all(not (feature.primitives and feature.dtypes) for feature in cause.features)
    return (is_whole and cause.is_named) or len(cause.results) >= REFUSALS_OF_A_FACT * len(cause.parts)


def _by_release(
    symptoms: Sequence[Symptom], evidence: Evidence, clauses: Callable[[str, list[Symptom]], list[Clause]]
) -> list[Clause]:
    shown = {release: [s for s in symptoms if evidence.release(s) == release] for release in evidence.tried}
    return with_version_ranges({key: clauses(key, each) if each else [] for key, each in shown.items()})


def by_features(causes: Sequence[RootCause], evidence: Evidence, are_missing: bool = True) -> Scope:
    """Open-ended. The entry's message keeps it from excusing any other failure."""
    cause_of = {symptom: cause for cause in causes for symptom in cause.symptoms}

    def clauses(release: str, symptoms: list[Symptom]) -> list[Clause]:
        # The primitives that are refused in the same dtypes share a clause.
        primitives, whole_dtypes, functions = defaultdict(set), set(), set()
        for symptom in symptoms:
            cause = cause_of[symptom]
            if not cause.features:
                functions.add(symptom.result.primitive)
            elif any(feature.primitives for feature in cause.features):
                is_narrow = are_missing and all(feature.dtypes for feature in cause.features)
                names = tuple(sorted(part.dtypes[0] for part in cause.parts)) if is_narrow else ()
                primitives[names].add(cause.name)
            else:
                whole_dtypes.add(cause.name)
        found = [{"uses": {"dtype": one_or_list(whole_dtypes)}}] if whole_dtypes else []
        for names, group in sorted(primitives.items()):
            narrowing = {"dtype": one_or_list(names)} if names else {}
            found.append({"uses": {"primitive": one_or_list(group), **narrowing}})
        if functions:
            found.append({"primitive": one_or_list(functions)})
        return found

    def example(cause: RootCause) -> str:
        lasting = list(filter(evidence.is_in_every_release, cause.symptoms))
        return replace(cause, symptoms=lasting or cause.symptoms).smallest.result.id

    examples = [] if are_missing else sorted(set(map(example, causes)))
    return Scope(_by_release(list(cause_of), evidence, clauses), examples)


def by_functions(symptoms: Sequence[Symptom], evidence: Evidence) -> Scope:
    """For wrong values in a sample, which cannot show just which cases fail. The bound keeps it narrow."""
    groups = defaultdict(list)
    for symptom in symptoms:
        groups[symptom.result.suite, symptom.result.primitive].append(symptom)

    def clauses(release: str, shown: list[Symptom]) -> list[Clause]:
        return [
            {"suite": suite, "primitive": function, "dtype": _kinds_of(own)} | _checks(own)
            for (suite, function), group in sorted(groups.items())
            if (own := [symptom for symptom in group if symptom in shown])
        ]

    # The case with the most failures is the likeliest to fail with another seed too.
    candidates = (list(filter(evidence.is_in_every_release, group)) for group in groups.values())
    surest = (max(group, key=lambda symptom: len(symptom.failures)) for group in candidates if group)
    return Scope(_by_release(symptoms, evidence, clauses), sorted(each.result.id for each in surest))


def _kinds_of(symptoms: Sequence[Symptom]) -> Any:
    return one_or_list(dtypes_like(symptom.result.dtype) for symptom in symptoms)


def by_cases(symptoms: Sequence[Symptom], evidence: Evidence) -> Scope:
    """Covers the cases that failed, and none that passed."""

    def clauses(release: str, shown: list[Symptom]) -> list[Clause]:
        ids = {symptom.result.id for symptom in shown}
        tried = [results[0] for _, results in sorted(evidence.tried[release].items())]
        failed = [each for each in tried if each.id in ids]
        others = [each for each in tried if each.id not in ids]
        covers = cover_by_size(failed, others) if shown[0].kind == "timeout" else cover(failed, others)
        found = []
        for clause, covered in covers:
            own = [symptom for symptom in shown if any(symptom.result.id == each.id for each in covered)]
            found.append(clause | _inputs(own) | _checks(own))
        return found

    return Scope(_by_release(symptoms, evidence, clauses))


def _checks(symptoms: Sequence[Symptom]) -> Clause:
    checks = {failure["check"] for symptom in symptoms for failure in symptom.failures if "check" in failure}
    return {"check": one_or_list(map(glob.escape, checks))} if checks else {}


def _inputs(symptoms: Sequence[Symptom]) -> Clause:
    failures = [failure for symptom in symptoms for failure in symptom.failures]
    # After a crash or a hang, the inputs that were not reached may be as fatal.
    families = {family_of(name) for each in failures for name in (*each["inputs"], *each.get("untried", ()))}
    # So many that the fault is not about the input, and the bounds say what may happen on each.
    if len(families) >= MANY_FAMILIES and all("extent" in failure for failure in failures):
        return {}
    # An input is to blame only where another got through.
    if not all(
        each["inputs"] and (s.result.inputs or "check" in each) for s in symptoms for each in s.failures
    ):
        return {}
    return {"input": one_or_list(map(glob.escape, families))}
