"""Finds few `match` clauses that cover the cases that failed, and none that did not."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax_conformance.harness.model.declarations import size_of_label
from jax_conformance.harness.model.results import Result

# One table of an entry's `match`, as it is written.
Clause = dict[str, Any]
# For each key that it constrains, the values that a clause admits.
Box = dict[str, Any]
Traits = Mapping[str, Any]
_PARAM = "params."
_ALWAYS_KEPT = ("dtype", "primitive")
# So many failing sizes, with none that passes among or above them, are taken for a threshold.
_SIZES_OF_A_THRESHOLD = 4


@dataclass(frozen=True)
class _AtLeast:
    size: float

    def __contains__(self, label: Any) -> bool:
        return size_of_label(label) >= self.size


def _traits(result: Result) -> dict[str, Any]:
    """In the order in which a clause gives them up."""
    params = {_PARAM + name: value for name, value in result.params.items()}
    keys = ("suite", "x64", "variant", "aspect", *_ALWAYS_KEPT)
    return params | {key: getattr(result, key) for key in keys}


def _inside(box: Box, traits: Traits) -> bool:
    return all(traits.get(key) in values for key, values in box.items())


def _is_safe(box: Box, barred: Sequence[Traits]) -> bool:
    return not any(_inside(box, traits) for traits in barred)


def _loosened(seed: Traits, order: Iterable[str], barred: Sequence[Traits]) -> Box:
    box: Box = {key: {value} for key, value in seed.items()}
    for key in order:
        if _is_safe(looser := {other: values for other, values in box.items() if other != key}, barred):
            box = looser
    return box


def _widened(box: Box, wanted: Sequence[Traits], barred: Sequence[Traits]) -> Box:
    for traits in wanted:
        if all(key in traits for key in box) and not _inside(box, traits):
            wider = {key: values | {traits[key]} for key, values in box.items()}
            box = wider if _is_safe(wider, barred) else box
    return box


def _best_box(wanted: Sequence[Traits], barred: Sequence[Traits]) -> Box:
    """Around the first case. The key that covers most cases with the fewest values is the likeliest cause."""
    optional = [key for key in wanted[0] if key not in _ALWAYS_KEPT]
    orders = ([key for key in optional if key != last] + [last] for last in reversed(optional))
    starts = {tuple(box): box for box in (_loosened(wanted[0], order, barred) for order in orders)}
    boxes = [_widened(box, wanted, barred) for box in starts.values() if _is_safe(box, barred)]

    def merit(box: Box) -> tuple[int, int]:
        return sum(_inside(box, traits) for traits in wanted), -sum(map(len, box.values()))

    return max(boxes, key=merit, default={})


def _with_thresholds(box: Box, barred: Sequence[Traits]) -> Box:
    for key, values in list(box.items()):
        sizes = [size_of_label(value) for value in values]
        if key.startswith(_PARAM) and len(sizes) >= _SIZES_OF_A_THRESHOLD and not any(map(math.isnan, sizes)):
            ranged = box | {key: _AtLeast(min(sizes))}
            box = ranged if _is_safe(ranged, barred) else box
    return box


def cover(
    failed: Sequence[Result], sound: Iterable[Result], *, thresholds: bool = True
) -> list[tuple[Clause, list[Result]]]:
    """Clauses, each with the failed cases that it covers."""
    primitives = {result.primitive for result in failed}
    barred = [_traits(result) for result in sound if result.primitive in primitives]
    left = [(result, _traits(result)) for result in failed]
    clauses = []
    while left:
        first, _ = left[0]
        box = _best_box([traits for _, traits in left], barred)
        box = _with_thresholds(box, barred) if thresholds else box
        covered = [result for result, traits in left if _inside(box, traits)] if box else [first]
        clauses.append((_clause(box or {"id": {first.id}}), covered))
        done = {result.id for result in covered}
        left = [(result, traits) for result, traits in left if result.id not in done]
    return clauses


def cover_by_size(failed: Sequence[Result], others: Sequence[Result]) -> list[tuple[Clause, list[Result]]]:
    """For time-outs: a function that is too slow at one size is too slow past it, in any dtype or variant."""
    clauses, left = [], list(failed)
    for suite, function in sorted({(result.suite, result.primitive) for result in failed}):
        own = [result for result in failed if (result.suite, result.primitive) == (suite, function)]
        # One that raised might have been slow too.
        done = [r for r in others if (r.suite, r.primitive) == (suite, function) and r.observed != "error"]
        for name in own[0].params:
            largest = max(
                (size for r in done if (size := size_of_label(r.params.get(name))) >= 0), default=math.nan
            )
            if past := [r for r in own if r in left and size_of_label(r.params.get(name)) > largest]:
                least = min(size_of_label(result.params[name]) for result in past)
                clauses.append(
                    ({"suite": suite, "primitive": function, "params": {name: {"min": least}}}, past)
                )
                left = [result for result in left if result not in past]
    return clauses + cover(left, others)


def with_version_ranges(by_release: Mapping[str, Sequence[Clause]]) -> list[Clause]:
    """One list of clauses, in which those that only some JAX releases need say so."""
    match: list[Clause] = []
    for release, clauses in by_release.items():
        for clause in clauses:
            if not all(clause in others for others in by_release.values()):
                key = next((key for key in clause if key.lower() == "jax"), "jax")
                clause = clause | {key: ",".join(filter(None, [clause.get(key), f"=={release}.*"]))}
            if clause not in match:
                match.append(clause)
    return match


def one_or_list(values: Iterable[Any]) -> Any:
    ordered = sorted(set(values))
    return ordered[0] if len(ordered) == 1 else ordered


def _clause(box: Box) -> Clause:
    clause: Clause = {}
    for key, values in reversed(box.items()):
        if key.startswith(_PARAM):
            wanted = {"min": values.size} if isinstance(values, _AtLeast) else one_or_list(values)
            clause.setdefault("params", {})[key.removeprefix(_PARAM)] = wanted
        elif key != "x64" or len(values) == 1:
            clause[key] = one_or_list(values)
    return {key: clause[key] for key in sorted(clause, key=lambda key: key == "params")}
