"""Which entries apply to a device, and to a case."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax_conformance
from jax_conformance.harness.model.accuracy import Accuracy, Function
from jax_conformance.harness.model.declarations import BUILT_IN_SUITES, Case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.loading import load_name, registered
from jax_conformance.harness.model.uses import Uses, function_of
from jax_conformance.harness.tables.parsing import SHARED_LAYERS, load_table
from jax_conformance.harness.tables.schema import Limitation, Match

FOLDER = Path(jax_conformance.__file__).parent / "limitations"
# Stands for all the entries of a table, shared or not.
_EVERY = (*SHARED_LAYERS, "")
# For each device, the layers that it borrows from other tables. Any other device takes `jax` from the CPU's.
_BORROWED: dict[str, dict[str, Sequence[str]]] = {
    "cpu": {},
    "gpu": {"cpu": ("jax", "xla")},
    "tpu": {"tpu-lowering": ("tpu-lowering",), "cpu": ("jax", "xla")},
    "tpu-lowering": {"cpu": ("jax", "xla", "xla-cpu")},
    "tpu-model": {"tpu": _EVERY, "tpu-lowering": _EVERY, "cpu": ("jax", "xla", "xla-cpu")},
    "tf": {"cpu": ("jax", "xla", "xla-cpu", "cpu-lowering")},
}


def built_in_tables() -> dict[str, Path]:
    """By device name: this package's tables, and those that other packages register."""
    others = {name: Path(load_name(name, "limitations")) for name in registered("limitations")}
    return others | {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def load_tables(
    device: str | None, user_files: Iterable[str], drafts: Mapping[str, str] | None = None
) -> list[Limitation]:
    """The user's entries, the built-in ones for `device`, and other devices' for code that it shares.

    `drafts` gives, for a table's resolved path, the file to read in its place.
    """

    def entries_in(path: Path) -> Sequence[Limitation]:
        source = Path((drafts or {}).get(str(path.resolve()), path))
        return own_table(source) if path.parent == FOLDER else load_table(source)

    built_in = built_in_tables()
    paths = list(map(Path, user_files))
    if device in built_in:
        paths.append(built_in[device])
    entries: dict[str, Limitation] = {}
    for entry in (entry for path in dict.fromkeys(paths) for entry in entries_in(path)):
        if entries.setdefault(entry.name, entry) is not entry:
            raise UsageError(
                f"{entries[entry.name].file}: entry [{entry.name}] is also in {entry.file}; rename it"
            )
    lenders = _BORROWED.get(device, {"cpu": ("jax",)}) if device else {}
    for lender, layers in lenders.items():
        # An entry of the same name takes the place of a borrowed one.
        for entry in entries_in(built_in[lender]):
            if entry.shared in layers:
                entries.setdefault(entry.name, replace(entry, borrowed=True))
    return list(entries.values())


@cache
def own_table(path: Path) -> Sequence[Limitation]:
    """This package's tables are about JAX's functions, and not about others of the same name."""
    return tuple(replace(entry, suites=BUILT_IN_SUITES) for entry in load_table(path))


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
        return not (entry.accuracy or is_superseded) and (not entry.suites or case.suite in entry.suites)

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
