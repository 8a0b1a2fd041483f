"""Drafts limitation entries from the root causes of the failures in one or more runs of one device."""

import json
import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from jax_conformance.harness.model.results import Run
from jax_conformance.harness.model.uses import features_in
from jax_conformance.harness.tables.causes.roots import RootCause, root_causes
from jax_conformance.harness.tables.causes.symptoms import Symptom
from jax_conformance.harness.tables.drafting import messages
from jax_conformance.harness.tables.drafting.evidence import Evidence
from jax_conformance.harness.tables.drafting.margins import draft_bounds, is_by_kind
from jax_conformance.harness.tables.drafting.narrowing import listed
from jax_conformance.harness.tables.drafting.scopes import (
    Scope,
    by_cases,
    by_features,
    by_functions,
    is_missing,
)

# So many causes whose messages share a phrase are one fact, such as "no rule for this primitive".
CAUSES_OF_ONE_FACT = 3
DRAFT = "Draft, cause not yet known."
LONGEST_QUOTATION = 300


@dataclass(frozen=True)
class _Draft:
    name: str
    symptoms: Sequence[Symptom]
    scope: Scope
    # What the messages have in common, where that is why they are together.
    phrase: str = ""


def new_entries(runs: Sequence[Run]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Worst first."""
    evidence = Evidence(runs)
    drafts: list[_Draft] = []
    refusals: list[RootCause] = []
    for cause in root_causes(evidence.results, by_recheck=False):
        steady = [symptom for symptom in cause.symptoms if evidence.is_steady(symptom)]
        if unsteady := [symptom for symptom in cause.symptoms if symptom not in steady]:
            scope = replace(by_cases(unsteady, evidence), intermittent=True)
            drafts.append(_Draft(f"{_name(cause)}-intermittent", unsteady, scope))
        if steady and cause.kind == "error" and (cause.features or evidence.is_sample):
            refusals.append(replace(cause, symptoms=steady))
        elif steady:
            drafts.append(_Draft(_name(cause), steady, _scope(replace(cause, symptoms=steady), evidence)))
    for draft in (*_joined_by_kind(drafts, evidence), *_refusals(refusals, evidence)):
        yield draft.name, _entry(draft, evidence)


def _name(cause: RootCause) -> str:
    subject = cause.name if cause.features else cause.smallest.result.primitive
    return slug(f"{subject}-{cause.kind}")


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def _scope(cause: RootCause, evidence: Evidence) -> Scope:
    if cause.kind == "wrong":
        is_general = evidence.is_sample or _lies_in_arguments(cause.symptoms, evidence)
        general = by_functions(cause.symptoms, evidence) if is_general else None
        return general if general and general.examples else by_cases(cause.symptoms, evidence)
    # An entry for a crash or a hang keeps its cases from running, so it must take no sound one.
    ran = (r for r in evidence.results if r.inputs or any(each["stage"] == "run" for each in r.failures))
    is_sure = is_missing(cause) and all(cause.parts.isdisjoint(features_in(each.uses)) for each in ran)
    if is_sure:
        return by_features([cause], evidence)
    return reduce(operator.add, (by_cases(part.symptoms, evidence) for part in cause.by_message()))


def _lies_in_arguments(symptoms: Sequence[Symptom], evidence: Evidence) -> bool:
    """Whether the bounds say where the fault lies, and it needs no particular shape or variant."""
    results, bounds = [symptom.result for symptom in symptoms], _bounds(symptoms, evidence)
    plain = {f"lax.{result.primitive}.{result.dtype}.jit" for result in results}
    return (
        plain <= {result.id for result in results}
        and any("args" in bound for bound in bounds)
        and all("args" in bound or "input" in bound or is_by_kind(bound) for bound in bounds)
    )


def _bounds(symptoms: Sequence[Symptom], evidence: Evidence) -> list[dict[str, Any]]:
    failures = [(symptom.result, failure) for symptom in symptoms for failure in symptom.failures]
    return draft_bounds(failures, is_sample=evidence.is_sample)


def _joined_by_kind(drafts: Sequence[_Draft], evidence: Evidence) -> Iterator[_Draft]:
    """Functions that go wrong in the very same way, such as by losing a NaN, share an entry."""
    groups = defaultdict(list)
    for draft in drafts:
        bounds = _bounds(draft.symptoms, evidence) if draft.symptoms[0].kind == "wrong" else []
        is_alike = bounds and all(map(is_by_kind, bounds)) and not draft.scope.intermittent
        groups[json.dumps([bounds, bool(draft.scope.examples)]) if is_alike else id(draft)].append(draft)
    for first, *others in groups.values():
        joined = first
        for other in others:
            name = first.name.replace("-wrong", "-and-others-wrong")
            joined = _Draft(name, [*joined.symptoms, *other.symptoms], joined.scope + other.scope)
        yield joined


def _refusals(causes: Sequence[RootCause], evidence: Evidence) -> Iterator[_Draft]:
    stems = {symptom: messages.stem(symptom.message) for cause in causes for symptom in cause.symptoms}
    # A dtype and a primitive are different facts, whatever the words. So are a whole feature and a part.
    kinds = defaultdict(list)
    for cause in causes:
        kinds[any(not feature.primitives for feature in cause.features), is_missing(cause)].append(cause)
    for (_, are_missing), alike in sorted(kinds.items(), reverse=True):
        while True:
            left = [(cause, stems[s]) for cause in alike for s in cause.symptoms if s in stems]
            phrase, count = messages.most_shared(left)
            if count < CAUSES_OF_ONE_FACT:
                break
            parts = [
                replace(cause, symptoms=[s for s in cause.symptoms if phrase in stems.get(s, "")])
                for cause in alike
            ]
            parts = [part for part in parts if part.symptoms]
            symptoms = [symptom for part in parts for symptom in part.symptoms]
            for symptom in symptoms:
                del stems[symptom]
            name = slug(" ".join(phrase.split()[:6]) + ("" if are_missing else " at times"))
            yield _Draft(name, symptoms, by_features(parts, evidence, are_missing), phrase)
        for cause in alike:
            if rest := [symptom for symptom in cause.symptoms if symptom in stems]:
                scope = by_features([replace(cause, symptoms=rest)], evidence, are_missing)
                yield _Draft(_name(cause), rest, scope)


def _entry(draft: _Draft, evidence: Evidence) -> dict[str, Any]:
    first = draft.symptoms[0]
    entry: dict[str, Any] = {"match": draft.scope.match, "expect": first.kind}
    if first.kind == "error":
        failures = [failure for symptom in draft.symptoms for failure in symptom.failures]
        entry["error"] = messages.expected_error(failures, draft.phrase)
    if first.kind == "wrong" and (bounds := _bounds(draft.symptoms, evidence)):
        entry["bound"] = bounds
    if examples := draft.scope.examples:
        entry["example"] = examples if len(examples) > 1 else examples[0]
    if draft.scope.intermittent:
        entry["intermittent"] = True
    entry["reason"] = draft_reason(first.result.id, first.message)
    entry["measured"] = evidence.title
    return entry


def draft_reason(source: str, message: str) -> str:
    return f"{DRAFT} {source} gave: {message[:LONGEST_QUOTATION]}"


def is_draft(entry: Mapping[str, Any]) -> bool:
    """Once its owner has written the reason, an entry is never widened for them."""
    return str(entry.get("reason")).startswith(DRAFT)


def extended(entry: Mapping[str, Any], draft: Mapping[str, Any]) -> dict[str, Any] | None:
    """The entry with a further draft in it, or None if they are of different kinds."""

    def union(old: Any, new: Any) -> Any:
        added = [item for item in listed(new) if item not in listed(old)]
        return [*listed(old), *added] if added else old

    def kind(body: Mapping[str, Any]) -> tuple[Any, ...]:
        error = body.get("error", {})
        # The owner may classify a draft before writing its reason.
        keys = {key for key in body if key.lower() not in ("severity", "nature")}
        return keys, body.get("expect"), set(error), error.get("stage")

    if kind(entry) != kind(draft):
        return None
    joined = {key: union(entry[key], draft[key]) for key in ("match", "bound", "example") if key in draft}
    if "error" in draft:
        joined["error"] = {key: union(entry["error"][key], value) for key, value in draft["error"].items()}
    return {**entry, **joined}
