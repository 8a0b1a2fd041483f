"""Finds few `match` clauses that cover the cases that failed, and none that did not."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jax_conformance.harness.results import Result

# For each key that it constrains, the values that a clause admits.
Box = dict[str, set[Any]]
_PARAM = "params."


def _traits(result: Result) -> dict[str, Any]:
    """In the order in which a clause gives them up. It always keeps the last two."""
    params = {_PARAM + name: value for name, value in result.params.items()}
    keys = ("suite", "x64", "variant", "aspect", "dtype", "primitive")
    return params | {key: getattr(result, key) for key in keys}


def _inside(box: Box, traits: Mapping[str, Any]) -> bool:
    return all(traits.get(key) in values for key, values in box.items())


def _grow(
    seed: Mapping[str, Any], wanted: Sequence[Mapping[str, Any]], barred: Sequence[Mapping[str, Any]]
) -> Box:
    def safe(box: Box) -> bool:
        return not any(_inside(box, traits) for traits in barred)

    box: Box = {key: {value} for key, value in seed.items()}
    for key in list(box)[:-2]:
        if safe(looser := {other: values for other, values in box.items() if other != key}):
            box = looser
    for traits in wanted:
        if all(key in traits for key in box) and not _inside(box, traits):
            wider = {key: values | {traits[key]} for key, values in box.items()}
            box = wider if safe(wider) else box
    return box if safe(box) else {}


def cover(failed: Sequence[Result], sound: Iterable[Result]) -> list[tuple[dict[str, Any], list[Result]]]:
    """Clauses, each with the failed cases that it covers."""
    primitives = {result.primitive for result in failed}
    barred = [_traits(result) for result in sound if result.primitive in primitives]
    left = [(result, _traits(result)) for result in failed]
    clauses = []
    while left:
        first, seed = left[0]
        box = _grow(seed, [traits for _, traits in left], barred)
        covered = [result for result, traits in left if _inside(box, traits)] if box else [first]
        clauses.append((_clause(box or {"id": {first.id}}), covered))
        done = {result.id for result in covered}
        left = [pair for pair in left if pair[0].id not in done]
    return clauses


def one_or_list(values: Iterable[Any]) -> Any:
    ordered = sorted(set(values))
    return ordered[0] if len(ordered) == 1 else ordered


def _clause(box: Box) -> dict[str, Any]:
    clause: dict[str, Any] = {}
    for key, values in reversed(box.items()):
        if key.startswith(_PARAM):
            clause.setdefault("params", {})[key.removeprefix(_PARAM)] = one_or_list(values)
        elif key != "x64" or len(values) == 1:
            clause[key] = one_or_list(values)
    return {key: clause[key] for key in sorted(clause, key=lambda key: key == "params")}
