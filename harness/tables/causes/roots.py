"""The root causes of new failures, worst first, and those that the CPU shares last."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from jax_conformance.harness.model.declarations import size_of_label
from jax_conformance.harness.model.results import FAILING, Result, gist
from jax_conformance.harness.model.uses import Feature, features_in, function_of
from jax_conformance.harness.tables.causes import refusals, wrong_values
from jax_conformance.harness.tables.causes.symptoms import Symptom, symptoms_of
from jax_conformance.harness.tables.classification import Severity

MOST_EXAMPLES = 4


@dataclass(eq=False)
class RootCause:
    kind: str
    # A primitive, a dtype or a function; failing that, a message.
    name: str
    symptoms: list[Symptom] = field(default_factory=list)
    features: set[Feature] = field(default_factory=set)
    # Of a refusal: the id of a case that uses its features and got through, if there is one.
    accepted: str = ""
    # The cases that it alone stands in the way of.
    unblocks: int = 0

    @property
    def severity(self) -> Severity:
        return self.smallest.severity

    @property
    def is_shared(self) -> bool:
        """Whether the host's CPU has it too."""
        return all(symptom.result.is_shared for symptom in self.symptoms)

    @property
    def is_partial(self) -> bool:
        return bool(self.accepted)

    @property
    def results(self) -> list[Result]:
        return list({symptom.result.id: symptom.result for symptom in self.symptoms}.values())

    @property
    def parts(self) -> set[Feature]:
        return {part for feature in self.features for part in feature.parts()}

    @property
    def is_named(self) -> bool:
        """Whether the backend's own message names the feature."""
        return any(refusals.is_named(f, symptom.message) for f in self.features for symptom in self.symptoms)

    @property
    def functions(self) -> list[str]:
        return sorted({symptom.result.primitive for symptom in self.symptoms})

    @property
    def smallest(self) -> Symptom:
        """The worst, and of those the plainest and the smallest.

        Another function magnifies a primitive's error, so it comes first only with an error of no size.
        """

        def rank(symptom: Symptom) -> tuple[object, ...]:
            result = symptom.result
            elements = sum(size for size in map(size_of_label, result.params.values()) if size >= 0)
            plainness = len(result.uses), result.variant != "jit", elements, len(result.id)
            is_own = function_of(self.name) == result.primitive
            return (
                not (is_own or symptom.is_immeasurable),
                symptom.severity,
                not is_own,
                *plainness,
                result.id,
            )

        return min(self.symptoms, key=rank)

    def by_message(self) -> list["RootCause"]:
        """Its parts that fail in the same words, at the same stage. All wrong values are one part."""
        groups = defaultdict(list)
        for symptom in self.symptoms:
            stages = frozenset(failure["stage"] for failure in symptom.failures)
            groups[None if self.kind == "wrong" else (gist(symptom.message), stages)].append(symptom)
        return [replace(self, symptoms=symptoms) for symptoms in groups.values()]

    @property
    def examples(self) -> list[Result]:
        """The smallest, and then one for each other message, or a more typical wrong value."""
        others = [part.smallest for part in self.by_message() if self.smallest not in part.symptoms]
        typical = [symptom for symptom in self.symptoms if not symptom.result.aspect]
        # An unusual case may be the worst for a reason of its own.
        if self.kind == "wrong" and self.smallest.result.aspect and typical:
            others.append(replace(self, symptoms=typical).smallest)
        return [symptom.result for symptom in (self.smallest, *others)][:MOST_EXAMPLES]

    @property
    def title(self) -> str:
        names = sorted({name for feature in self.features for name in feature.dtypes})
        if self.kind != "wrong" and all(feature.primitives and feature.dtypes for feature in self.features):
            return " in ".join(filter(None, [self.name, ", ".join(names)]))
        return f"some uses of {self.name}" if self.is_partial else self.name


def root_causes(results: Iterable[Result], *, by_recheck: bool = True) -> list[RootCause]:
    """`results` are all of one device's, since those that passed are evidence too."""
    results = list(results)
    causes: dict[tuple[str, str, bool], RootCause] = {}

    def is_shared(symptom: Symptom) -> bool:
        return by_recheck and symptom.result.is_shared

    def add(symptom: Symptom, name: str, feature: Feature | None = None) -> None:
        cause = causes.setdefault((symptom.kind, name, is_shared(symptom)), RootCause(symptom.kind, name))
        cause.symptoms.append(symptom)
        if feature:
            cause.features.add(feature)

    by_kind = defaultdict(list)
    for result in sorted((each for each in results if each.status in FAILING), key=lambda each: each.id):
        symptoms = symptoms_of(result)
        # A recheck has said more of these than their programs can.
        is_unstable = result.passed_alone or not symptoms
        if result.status == "error" or (by_recheck and is_unstable):
            for symptom in symptoms or [Symptom(result, "wrong", ())]:
                add(symptom, result.cause)
        else:
            for symptom in symptoms:
                if symptom.unspecified:
                    add(symptom, f"{symptom.unspecified}, which StableHLO leaves open")
                else:
                    by_kind[symptom.kind, is_shared(symptom)].append(symptom)
    for (kind, _), symptoms in by_kind.items():
        explained = (wrong_values if kind == "wrong" else refusals).explain(symptoms, results)
        for symptom in symptoms:
            add(symptom, _name(symptom, explained.get(symptom)), explained.get(symptom))
    _count_unblocked(list(causes.values()), results)
    return sorted(
        causes.values(), key=lambda c: (c.is_shared, c.severity, -c.unblocks, -len(c.results), c.name)
    )


def _name(symptom: Symptom, feature: Feature | None) -> str:
    if symptom.kind == "wrong" and feature and feature.primitives:
        return function_of(feature.primitives[0])
    if feature:
        return (feature.primitives or feature.dtypes)[0]
    if symptom.kind == "error":
        return gist(symptom.message)
    return symptom.result.primitive


def _count_unblocked(causes: Sequence[RootCause], results: Sequence[Result]) -> None:
    """A case that stops at one missing feature may need a second."""
    through = sorted(filter(refusals.got_through, results), key=lambda result: result.id)
    working = {feature: result.id for result in through for feature in features_in(result.uses)}
    missing = defaultdict(set)
    for cause in causes:
        if cause.kind != "wrong":
            cause.accepted = min((working[part] for part in cause.parts if part in working), default="")
            for part in cause.parts.difference(working):
                missing[part].add(cause)
    obstacles: dict[str, set[RootCause]] = defaultdict(set)
    for cause in causes:
        for result in cause.results:
            obstacles[result.id] |= {cause}.union(*(missing[each] for each in features_in(result.uses)))
    for cause in causes:
        cause.unblocks = sum(obstacles[result.id] == {cause} for result in cause.results)
