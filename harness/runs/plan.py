"""Selects cases, and shards them."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

from jax_conformance.harness.model.catalogue import all_sources, suite_cases
from jax_conformance.harness.model.declarations import (
    EXHAUSTIVE,
    SMOKE,
    TIER_ORDER,
    Case,
    stable_hash,
    tiers_up_to,
)
from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.settings import Selection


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
        exact = {case.id: [case] for case in cases}
        cases = [case for item in selection.only for case in exact.get(item) or _named_by(item, cases)]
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
    """By id alone, so that a case stays in its shard when others come and go."""
    index, count = map(int, shard.split("/"))
    return [case for case in cases if stable_hash(case.id) % count == index - 1]


def plan_digest(cases: Iterable[Case]) -> str:
    return f"{stable_hash(*(case.id for case in cases)):032x}"


def unless_empty(cases: list[Case], shard: str) -> list[Case]:
    """absl takes no empty list of tests."""
    if not cases:
        raise UsageError(f"shard {shard} has no case")
    return cases
