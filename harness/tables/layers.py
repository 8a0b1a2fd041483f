"""Finds a device's tables, and those that they inherit."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax_conformance
from jax_conformance.harness.model.declarations import BUILT_IN_SUITES
from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.loading import load_name, registered
from jax_conformance.harness.tables.parsing import load_table
from jax_conformance.harness.tables.schema import Limitation, Table

FOLDER = Path(jax_conformance.__file__).parent / "limitations"
# Every device runs JAX's own Python.
JAX_LAYER = "jax"
# For a table's resolved path, the file to read in its place.
Drafts = Mapping[str, str]


def built_in_tables() -> dict[str, Path]:
    """By name: this package's tables, and those that other packages register."""
    others = {name: Path(load_name(name, "limitations")) for name in registered("limitations")}
    return others | {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def load_tables(
    device: str | None, user_files: Iterable[str], drafts: Drafts | None = None
) -> list[Limitation]:
    """The user's entries and, given a device, its built-in ones and all that these tables inherit."""
    built_in = built_in_tables()
    paths = [*map(Path, user_files), *([built_in[device]] if device in built_in else [])]
    tables = [_read(path, built_in, drafts) for path in dict.fromkeys(paths)]
    own = [entry for table in tables for entry in table.entries]
    borrowed: list[Limitation] = []
    for name, layer in _inherited(tables, built_in, drafts).items() if device else ():
        is_kept = device in layer.kept_by
        (own if is_kept else borrowed).extend(
            replace(entry, layer=name, borrowed=not is_kept) for entry in layer.entries
        )
    entries: dict[str, Limitation] = {}
    for entry in own:
        if entries.setdefault(entry.name, entry) is not entry:
            raise UsageError(
                f"{entries[entry.name].file}: entry [{entry.name}] is also in {entry.file}; rename it"
            )
    # An entry of the same name takes the place of a borrowed one.
    for entry in borrowed:
        entries.setdefault(entry.name, entry)
    return list(entries.values())


def _inherited(tables: list[Table], built_in: Mapping[str, Path], drafts: Drafts | None) -> dict[str, Table]:
    """The nearest first. One that a run already has is not inherited again."""
    seen = {table.path for table in tables}

    def below(names: Iterable[str]) -> Iterator[tuple[str, Table]]:
        for name in names:
            if built_in[name] not in seen:
                seen.add(built_in[name])
                yield name, (table := _read(built_in[name], built_in, drafts))
                yield from below(table.inherits)

    return dict(below([*(name for table in tables for name in table.inherits), JAX_LAYER]))


def _read(path: Path, known: Collection[str], drafts: Drafts | None) -> Table:
    source = Path((drafts or {}).get(str(path.resolve()), path))
    # A draft may be written several times, so it is never remembered.
    load_own = _remembered_table if source == path else _own_table
    table = load_own(source) if path.parent == FOLDER else load_table(source)
    for name in table.inherits:
        if name not in known:
            raise UsageError(f"{path} inherits {name!r}, which is no built-in table{suggestion(name, known)}")
    return replace(table, path=path)


def _own_table(path: Path) -> Table:
    """This package's tables are about JAX's functions, and not about others of the same name."""
    table = load_table(path)
    return replace(table, entries=[replace(entry, suites=BUILT_IN_SUITES) for entry in table.entries])


_remembered_table = cache(_own_table)
