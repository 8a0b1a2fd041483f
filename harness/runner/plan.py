"""Finds suites, and selects and shards their cases."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from jax_conformance.harness.model.declarations import (
    BUILT_IN_SUITES,
    EXHAUSTIVE,
    SMOKE,
    TIER_ORDER,
    Case,
    Declaration,
    stable_hash,
    tiers_up_to,
)
from jax_conformance.harness.model.errors import HarnessError, UsageError, suggestion
from jax_conformance.harness.model.loading import is_file_name, load_module, registered
from jax_conformance.harness.model.settings import Selection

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


def cases_in(modules: Iterable[ModuleType], suite: str) -> list[Case]:
    values = (value for module in modules for value in vars(module).values())
    declarations = dict.fromkeys(value for value in values if isinstance(value, Declaration))
    cases = [case for declaration in declarations for case in declaration.cases(suite)]
    by_id: dict[str, Case] = {}
    # A row that two grids share belongs to the earlier tier.
    for case in sorted(cases, key=lambda case: TIER_ORDER.index(case.tier)):
        first = by_id.setdefault(case.id, case)
        if first.declaration is not case.declaration or first.params != case.params:
            raise HarnessError(f"two cases have the id {case.id}; give one of them an `aspect`")
    return list(by_id.values())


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


def _candidates(selection: Selection) -> list[Case]:
    """The cases of those suites that the selection can reach; importing the others would be waste."""
    sources = all_sources(selection.suite)
    named = {item.partition(".")[0] for item in selection.only}
    if named and named <= sources.keys():
        reached = [sources[name] for name in named]
    else:
        reached = list(sources.values() if named or not selection.suite else set(selection.suite))
    return [case for source in reached for case in suite_cases(source)]


def _named_by(item: str, cases: Sequence[Case]) -> list[Case]:
    glob, word = re.compile(fnmatch.translate(item), re.IGNORECASE), item.lower()
    found = [c for c in cases if word in (c.suite.lower(), c.primitive.lower()) or glob.match(c.id)]
    if not found:
        names = {name for case in cases for name in (case.suite, case.primitive)}
        raise UsageError(f"--only={item} names no suite, primitive or case{suggestion(item, names)}")
    return found


def plan(selection: Selection) -> list[Case]:
    """The selected cases of all shards, in the order of their ids or, on request, of `--only`."""
    cases = _candidates(selection)
    if selection.only:
        cases = [case for item in selection.only for case in _named_by(item, cases)]
    within = (EXHAUSTIVE,) if selection.exhaustive else tiers_up_to(selection.tier)
    by_id = {case.id: case for case in cases if case.tier in within}
    if not by_id:
        first = min((case.tier for case in cases), key=TIER_ORDER.index, default=selection.tier)
        advice = "--exhaustive" if first == EXHAUSTIVE else f"--tier={first}"
        raise UsageError(f"the selection has no {within[-1]} case; use {advice} instead")
    ids = list(by_id) if selection.in_order else sorted(by_id)
    return _sampled([by_id[case_id] for case_id in ids], selection.sample)


def _sampled(cases: list[Case], every: int) -> list[Case]:
    """Chosen by id alone, so that a case stays in a sample when others come and go."""
    sample = [case for case in cases if case.tier == SMOKE or stable_hash("sample", case.id) % every == 0]
    if not sample:
        raise UsageError(f"--sample={every} leaves none of the {len(cases)} selected cases")
    return sample


def in_shard(cases: Iterable[Case], shard: str) -> list[Case]:
    index, count = map(int, shard.split("/"))
    return [case for case in cases if stable_hash(case.id) % count == index - 1]


def plan_digest(cases: Iterable[Case]) -> str:
    return f"{stable_hash(*(case.id for case in cases)):032x}"
