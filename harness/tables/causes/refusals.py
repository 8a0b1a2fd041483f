"""Finds the feature that explains an exception, a crash or a hang.

The evidence against a feature is the cases that use it and got through. A case that stopped for another
reason says nothing either way, since a backend names only the first thing that it lacks.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jax_conformance.harness.model.results import Result, gist
from jax_conformance.harness.model.uses import COMPLEX, Feature, features_in, function_of
from jax_conformance.harness.tables.causes.symptoms import Symptom

# How much more a feature counts if the message names it.
NAMED_WEIGHT = 4
# A feature that no message names, and that is no case's own, must stop this share of its users.
LEAST_SHARE = 0.5
# Fewer refusals than this, with none to the contrary, may be chance.
REFUSALS_OF_A_FACT = 3
# These primitives are English words, so they count as named only in quotes.
_COMMON_WORDS = {"and", "or", "not", "while"}


def got_through(result: Result) -> bool:
    answered = (result.inputs > 0 and "raises" not in result.checks) or result.observed == "compiled"
    return answered and all(failure["kind"] == "wrong" for failure in result.failures)


def is_named(feature: Feature, message: str) -> bool:
    name = re.escape((feature.primitives or feature.dtypes)[0]).replace(r"\*", r"\d*")
    pattern = f"['\"`]{name}['\"`]" if name in _COMMON_WORDS else rf"(?<![a-z0-9_]){name}(?![a-z0-9_])"
    return re.search(pattern, message, re.IGNORECASE) is not None


@dataclass
class _Evidence:
    features: dict[Symptom, set[Feature]]
    # For each feature, how many of its users got through, and how many were stopped.
    through: Counter[Feature]
    stopped: Counter[Feature]

    def candidates(self, group: Sequence[Symptom]) -> Iterator[tuple[Feature, list[Symptom], int]]:
        """Each with the symptoms that it would explain, and the number of its users that got through."""
        users = defaultdict(list)
        for symptom in group:
            for feature in self.features[symptom]:
                if not (feature.primitives and feature.dtypes):
                    users[feature].append(symptom)
        for feature, symptoms in sorted(users.items()):
            if feature.primitives and all(self._is_blocked_anyway(each, feature) for each in symptoms):
                continue
            if feature.primitives and self.through[feature] and (names := self._dtypes(feature, symptoms)):
                yield Feature(feature.primitives, names), symptoms, 0
            else:
                yield feature, symptoms, self.through[feature]

    def _is_blocked_anyway(self, symptom: Symptom, suspect: Feature) -> bool:
        """A missing dtype clears any primitive, and a missing primitive clears one that works elsewhere."""
        return any(
            not self.through[other] and self.stopped[other] >= REFUSALS_OF_A_FACT
            for other in self.features[symptom]
            if not other.primitives or (self.through[suspect] and not other.dtypes)
        )

    def _dtypes(self, feature: Feature, symptoms: Sequence[Symptom]) -> tuple[str, ...]:
        """Those in which the primitive alone never got through, if they explain all of the symptoms."""

        def refused(symptom: Symptom) -> set[str]:
            return {
                name
                for name in symptom.result.uses[feature.primitives[0]]
                if not self.through[Feature(feature.primitives, (name,))]
                and self.through[Feature(dtypes=(name,))]
            }

        found = list(map(refused, symptoms))
        return tuple(sorted(set().union(*found))) if all(found) else ()

    def best(self, group: Sequence[Symptom]) -> tuple[Feature, list[Symptom]] | None:
        ranked = []
        for feature, symptoms, through in self.candidates(group):
            share = len(symptoms) / (len(symptoms) + through)
            named = is_named(feature, symptoms[0].message)
            functions = set(map(function_of, feature.primitives))
            own = any(symptom.result.primitive in functions for symptom in symptoms)
            if share >= LEAST_SHARE or (feature.primitives and (named or own)):
                weight = NAMED_WEIGHT if named else 1
                # The square root lets a case's own primitive, though mostly sound, beat a chance companion.
                score = len(symptoms) * weight * (share**0.5 if own or named else share)
                # Among equals, what stopped most cases under any message is the likeliest.
                rank = score, self.stopped[feature], feature.dtypes == (COMPLEX,), own
                ranked.append((rank, feature, symptoms))
        if not ranked:
            return None
        _, feature, symptoms = max(ranked, key=lambda each: each[0])
        return feature, symptoms


def explain(symptoms: Sequence[Symptom], results: Iterable[Result]) -> dict[Symptom, Feature]:
    """Leaves out those that no feature explains."""
    features = {symptom: features_in(symptom.result.uses) for symptom in symptoms}
    evidence = _Evidence(
        features,
        through=Counter(
            feature for each in filter(got_through, results) for feature in features_in(each.uses)
        ),
        stopped=Counter(feature for each in features.values() for feature in each),
    )
    by_message = defaultdict(list)
    for symptom in symptoms:
        by_message[gist(symptom.message)].append(symptom)
    explained: dict[Symptom, Feature] = {}
    for group in by_message.values():
        while found := evidence.best([symptom for symptom in group if symptom not in explained]):
            feature, its_symptoms = found
            explained |= dict.fromkeys(its_symptoms, feature)
    return explained
