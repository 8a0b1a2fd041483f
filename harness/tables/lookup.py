"""Which entries apply to a kind of device, and to a case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

from jax_conformance.harness.model.accuracy import Accuracy, Function
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.uses import Uses, any_glob, function_of
from jax_conformance.harness.tables.schema import Limitation, Match


def in_force(entries: Iterable[Limitation], kind: str, jax_version: str) -> list[Limitation]:
    return _narrowed(entries, lambda clause: clause.covers_device(kind, jax_version))


def accuracy_of(entries: Iterable[Limitation], product_bits: int | None = None) -> Accuracy:
    """Of entries that are in force. The first figure counts, so a user's comes before a built-in one."""
    stated = [entry.accuracy for entry in entries if entry.accuracy]
    figures = {function: figure for each in reversed(stated) for function, figure in each.figures.items()}
    pairs_entry = next((each.pairs_entry for each in stated if each.pairs_entry), "")
    return Accuracy(figures, pairs_entry, product_bits or Accuracy.product_bits)


def unknown_kind_notice(entries: Iterable[Limitation], kind: str, jax_version: str) -> str:
    """Empty, unless the tables have figures for other kinds of the device and none for this one."""
    stated = (entry for entry in entries if entry.accuracy)
    by_kind = [entry for entry in stated if all(each.device_kind not in ((), ("*",)) for each in entry.match)]
    if not by_kind or in_force(by_kind, kind, jax_version):
        return ""
    return (
        f"no accuracy figures are known for the device kind {kind!r}, so it gets no other kind's allowance; "
        'to state its own, add an entry with expect = "accuracy"'
    )


def by_function(entries: Sequence[Limitation]) -> Callable[[str, str], list[Limitation]]:
    """Gives the few entries that `for_case` need search, for a case's suite and primitive."""

    @cache
    def candidates(suite: str, primitive: str) -> list[Limitation]:
        return [
            entry
            for entry in entries
            if entry.accuracy or any(clause.may_cover(suite, primitive) for clause in entry.match)
        ]

    return candidates


def for_case(entries: Iterable[Limitation], case: Case) -> list[Limitation]:
    entries, function = list(entries), Function(case.primitive, case.dtype)
    has_figure = case.suite == "lax" and any(
        entry.accuracy and function in entry.accuracy.figures for entry in entries
    )

    def bears_on_it(entry: Limitation) -> bool:
        # What another device measured of a function's accuracy gives way to this device's own figure.
        is_superseded = has_figure and entry.borrowed and entry.expect == "assert"
        # A figure is an entry only of the cases in which it can go stale.
        is_elsewhere = entry.accuracy and not any_glob(entry.examples, case.id)
        return not (is_elsewhere or is_superseded) and (not entry.suites or case.suite in entry.suites)

    return _narrowed(filter(bears_on_it, entries), lambda clause: clause.covers_case(case))


def for_uses(entries: Iterable[Limitation], uses: Uses) -> list[Limitation]:
    """Narrows a case's entries once it is traced."""
    return _narrowed(entries, lambda clause: clause.covers_uses(uses))


def for_untraced_case(entries: Iterable[Limitation], case: Case) -> list[Limitation]:
    """Takes the case to use only its own primitive and dtype."""
    matching = for_case(entries, case)
    features = [clause.uses for entry in matching for clause in entry.match if clause.uses]
    own = [name for feature in features for name in feature.primitives if function_of(name) == case.primitive]
    return for_uses(matching, {primitive: [case.dtype] for primitive in (case.primitive, *own)})


def _narrowed(entries: Iterable[Limitation], keep: Callable[[Match], bool]) -> list[Limitation]:
    return [
        replace(entry, match=kept, bounds=entry.bounds and [b for b in entry.bounds if keep(b.scope)])
        for entry in entries
        if (kept := list(filter(keep, entry.match)))
    ]
