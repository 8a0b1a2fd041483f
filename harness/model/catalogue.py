"""Finds suites, and their cases."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from jax_conformance.harness.model.crossing import Crossing, crossed
from jax_conformance.harness.model.declarations import BUILT_IN_SUITES, TIER_ORDER, Case, Declaration
from jax_conformance.harness.model.errors import HarnessError, UsageError
from jax_conformance.harness.model.loading import is_file_name, load_module, registered

BUILT_IN = tuple(f"jax_conformance.suites.{name}" for name in BUILT_IN_SUITES)


def suite_name(source: str) -> str:
    name = Path(source).stem if is_file_name(source) else source.rpartition(".")[2]
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _modules(source: str) -> Iterator[ModuleType]:
    root = load_module(source)
    yield root
    for folder in map(Path, getattr(root, "__path__", [])):
        for path in sorted(folder.rglob("[!_.]*.py")):
            yield load_module(".".join([source, *path.relative_to(folder).with_suffix("").parts]))


def _top_level(modules: Iterable[ModuleType]) -> list[object]:
    named = (value for module in modules for value in vars(module).values())
    return [item for value in named for item in (value if isinstance(value, list) else [value])]


def declared_in(source: str) -> list[object]:
    return _top_level(_modules(source))


def cases_in(modules: Iterable[ModuleType], suite: str) -> list[Case]:
    values = _top_level(modules)
    declarations = dict.fromkeys(value for value in values if isinstance(value, Declaration))
    cases = [case for declaration in declarations for case in declaration.cases(suite)]
    by_id: dict[str, Case] = {}
    # A row that two grids share belongs to the earlier tier.
    for case in sorted(cases, key=lambda case: TIER_ORDER.index(case.tier)):
        first = by_id.setdefault(case.id, case)
        if first.declaration is not case.declaration or first.params != case.params:
            raise HarnessError(f"two cases have the id {case.id}; give one of them an `aspect`")
    declared = list(by_id.values())
    return [*declared, *crossed(declared, [value for value in values if isinstance(value, Crossing)])]


@cache
def suite_cases(source: str) -> tuple[Case, ...]:
    """Every case that a file, a module, a package or an entry point declares at its top level."""
    entry_point = registered("suites").get(source)
    try:
        cases = cases_in(_modules(entry_point.module if entry_point else source), suite_name(source))
    except HarnessError as error:
        raise UsageError(f"{source}: {error}") from error
    if not cases and source not in BUILT_IN:
        raise UsageError(f"{source} declares no case; decorate a top-level function with @harnesses")
    return tuple(cases)


def all_sources(own_suites: Sequence[str]) -> dict[str, str]:
    """The source of each suite, by the suite's name."""
    sources: dict[str, str] = {}
    for source in (*BUILT_IN, *own_suites):
        if sources.setdefault(name := suite_name(source), source) != source:
            raise UsageError(f"two suites are named {name!r}; rename {source}")
    return sources


def every_case(own_suites: Sequence[str] = ()) -> list[Case]:
    return [case for source in all_sources(own_suites).values() for case in suite_cases(source)]


def cases_by_id(own_suites: Sequence[str], ids: Sequence[str]) -> list[Case]:
    """Loads only the suites that the ids name."""
    sources = all_sources(own_suites)
    suites = {case_id.partition(".")[0] for case_id in ids}
    known = {case.id: case for suite in suites for case in suite_cases(sources[suite])}
    return [known[case_id] for case_id in ids]
