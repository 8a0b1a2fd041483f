"""Which entries apply to a device, and to a case."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import jax_conformance
from jax_conformance.harness.model.declarations import BUILT_IN_SUITES, Case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.loading import load_name, registered
from jax_conformance.harness.model.uses import Uses
from jax_conformance.harness.tables.parsing import SHARED_LAYERS, load_table
from jax_conformance.harness.tables.schema import Limitation, Match

FOLDER = Path(jax_conformance.__file__).parent / "limitations"
_LAYERS_OF = {"gpu": SHARED_LAYERS[:2], "tpu-lowering": SHARED_LAYERS[:3], "tf": SHARED_LAYERS}


def built_in_tables() -> dict[str, Path]:
    """By device name: this package's tables, and those that other packages register."""
    others = {name: Path(load_name(name, "limitations")) for name in registered("limitations")}
    return others | {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def load_tables(device: str | None, user_files: Iterable[str]) -> list[Limitation]:
    """The user's entries, the built-in ones for `device`, and the CPU's for code that `device` shares."""
    built_in = built_in_tables()
    paths = dict.fromkeys([*map(Path, user_files), *([built_in[device]] if device in built_in else [])])
    entries: dict[str, Limitation] = {}
    for entry in (entry for path in paths for entry in _scoped(path)):
        if entries.setdefault(entry.name, entry) is not entry:
            raise UsageError(
                f"{entries[entry.name].file}: entry [{entry.name}] is also in {entry.file}; rename it"
            )
    if device and device != "cpu":
        layers = _LAYERS_OF.get(device, SHARED_LAYERS[:1])
        # An entry of the same name takes the place of a borrowed one.
        for entry in _scoped(built_in["cpu"]):
            if entry.shared in layers:
                entries.setdefault(entry.name, replace(entry, borrowed=True))
    return list(entries.values())


def _scoped(path: Path) -> list[Limitation]:
    """This package's tables are about JAX's functions, and not about others of the same name."""
    suites = BUILT_IN_SUITES if path.parent == FOLDER else ()
    return [replace(entry, suites=suites) for entry in load_table(path)]


def in_force(entries: Iterable[Limitation], kind: str, jax_version: str) -> list[Limitation]:
    return _narrowed(entries, lambda clause: clause.covers_device(kind, jax_version))


def for_case(entries: Iterable[Limitation], case: Case) -> list[Limitation]:
    about_suite = (entry for entry in entries if not entry.suites or case.suite in entry.suites)
    return _narrowed(about_suite, lambda clause: clause.covers_case(case))


def for_uses(entries: Iterable[Limitation], uses: Uses) -> list[Limitation]:
    """Narrows a case's entries once it is traced."""
    return _narrowed(entries, lambda clause: clause.covers_uses(uses))


def _narrowed(entries: Iterable[Limitation], keep: Callable[[Match], bool]) -> list[Limitation]:
    return [
        replace(entry, match=kept, bounds=entry.bounds and [b for b in entry.bounds if keep(b.scope)])
        for entry in entries
        if (kept := list(filter(keep, entry.match)))
    ]
