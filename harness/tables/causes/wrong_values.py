"""Finds the primitive or dtype that explains wrong values in the functions that are built on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from jax_conformance.harness.model.results import Result
from jax_conformance.harness.model.uses import ARGUMENT, Feature, features_in, function_of
from jax_conformance.harness.tables.causes.symptoms import Symptom

# The share of a feature's users that must be wrong: less if the primitive's own cases are.
LEAST_SHARE = 0.75
LEAST_SHARE_IF_CONFIRMED = 0.15
# That share must also be this many times the share among the other cases.
LEAST_LIFT = 3
FEWEST_FUNCTIONS = 3


def explain(symptoms: Sequence[Symptom], results: Iterable[Result]) -> dict[Symptom, Feature]:
    """Leaves out those whose own function is all that is known."""
    judged = [result for result in results if result.inputs and "raises" not in result.checks]
    sound = [result for result in judged if not any(each["kind"] == "wrong" for each in result.failures)]
    sound_users = _users(sound)
    explained: dict[Symptom, Feature] = {}
    while left := [symptom for symptom in symptoms if symptom not in explained]:
        users = _users([symptom.result for symptom in left])
        ranked = []
        for feature, is_confirmed in _candidates(left):
            wrong = [left[position] for position in sorted(_positions(feature, users))]
            spared = len(_positions(feature, sound_users))
            share = len(wrong) / (len(wrong) + spared)
            others = len(left) - len(wrong)
            without = others + len(sound) - spared
            stands_out = share >= LEAST_LIFT * others / max(without, 1)
            is_widespread = len({symptom.result.primitive for symptom in wrong}) >= FEWEST_FUNCTIONS
            if is_confirmed:
                is_likely = share >= LEAST_SHARE_IF_CONFIRMED
            else:
                # What every case uses may be no more than how their operands are built.
                is_likely = share >= LEAST_SHARE and is_widespread and without > 0
            if is_likely and stands_out:
                ranked.append(((len(wrong) * share**0.5, is_confirmed), feature, wrong))
        if not ranked:
            break
        _, feature, wrong = max(ranked, key=lambda each: each[0])
        explained |= dict.fromkeys(wrong, feature)
    # A primitive that is wrong where it needs no suspect has a fault of its own.
    independent = {s.result.primitive for s in symptoms if s not in explained and _own_primitive(s.result)}
    return {s: feature for s, feature in explained.items() if s.result.primitive not in independent}


def _own_primitive(result: Result) -> str:
    """A derivative is mostly made of other primitives."""
    own = (primitive for primitive in result.uses if function_of(primitive) == result.primitive)
    return "" if "grad" in result.variant else next(own, "")


def _candidates(symptoms: Sequence[Symptom]) -> Iterator[tuple[Feature, bool]]:
    """Each with whether its own cases are wrong. If they are, it is a suspect in their dtypes."""
    confirmed = defaultdict(set)
    for result in (symptom.result for symptom in symptoms):
        if primitive := _own_primitive(result):
            names = result.uses[primitive]
            confirmed[primitive].update([result.dtype] if result.dtype in names else names)
    for primitive, wrong_in in sorted(confirmed.items()):
        yield Feature((primitive,), tuple(sorted(wrong_in))), True
    uses = [symptom.result.uses for symptom in symptoms]
    for primitive in sorted({primitive for each in uses for primitive in each} - {ARGUMENT, *confirmed}):
        yield Feature((primitive,)), False
    for name in sorted({name for each in uses for names in each.values() for name in names}):
        yield Feature(dtypes=(name,)), False


def _users(results: Sequence[Result]) -> dict[Feature, set[int]]:
    """The positions of the results that use each single primitive, dtype, and pair of the two."""
    users = defaultdict(set)
    for position, result in enumerate(results):
        for feature in features_in(result.uses):
            users[feature].add(position)
    return users


def _positions(feature: Feature, users: dict[Feature, set[int]]) -> set[int]:
    return set().union(*(users[part] for part in feature.parts()))
