"""Drafts the bounds of an entry from how far its failures went, with room for other random inputs."""

import glob
import importlib
import json
import math
import pkgutil
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.results import Result
from jax_conformance.harness.model.uses import function_of
from jax_conformance.harness.semantics.rules import elementwise
from jax_conformance.harness.tables.causes.symptoms import tolerance_of
from jax_conformance.harness.tables.drafting.clauses import one_or_list
from jax_conformance.harness.tables.schema import family_of

# The worst of many elements changes little with the seed, unless it stands far above their median, as it
# does near a root or a pole. One ratio for a whole input changes more.
LEAST_MARGIN = 4
SCALAR_MARGIN = 8
MOST_MARGIN = 64
# For the arguments at which a result becomes NaN, infinite or zero. An error that grows has no such edge.
SUDDEN_MARGIN = 1.2
MANY_ELEMENTS = 8
# A share has room for this many elements besides its margin.
SPARE_ELEMENTS = 8
# Past this relative error, margin included, a limit in ULP would admit zeros and other garbage.
GROSS = 0.2
# An input family whose limit is this many times the median one does not set the limit of the others.
OUTLYING = 32

Limits = dict[str, Any]
Span = tuple[float, float]
# Until a bound is written, the spans of each argument are under a key such as "args.0".
ARGS = "args."


def draft_bounds(
    examples: Iterable[tuple[Result, Mapping[str, Any]]], *, is_sample: bool = False
) -> list[dict[str, Any]]:
    """Empty if some failure does not say how far it went, as in results of the first release."""
    # By check, dtype and the kind of limit, and then by input family.
    found: dict[tuple[Any, ...], dict[str, list[Limits]]] = defaultdict(lambda: defaultdict(list))
    by_kind: list[Limits] = []
    for result, failure in examples:
        if "extent" not in failure and failure.get("error") is None:
            return []
        family = family_of(failure["inputs"][0]) if failure["inputs"] else ""
        # With no extent, the one error is both the median and the worst.
        groups = failure.get("extent") or [
            {"count": 1, "of": 1, "error": [failure["error"], failure["error"]]}
        ]
        for group in groups:
            limits = _limits(group)
            if is_by_kind(limits):
                by_kind.append({"check": [glob.escape(failure["check"])], **limits})
                continue
            if spans := _spans_by_argument(result, failure["check"], group):
                # A share is of one input family, and says nothing of other arguments.
                limits = {key: value for key, value in limits.items() if key != "share"} | spans
            if is_sample and _is_misplaced(result, failure["check"], group) and "share" in limits:
                limits = {"share": limits["share"]}
            # A sample has met few dtypes, and a limit with no unit holds in their like.
            has_unit = "error" in limits or "absolute" in limits
            dtype = result.dtype if has_unit or not is_sample else dtypes_like(result.dtype)
            kind = tuple((key, value if isinstance(value, str) else None) for key, value in limits.items())
            found[failure["check"], dtype, kind][family].append(limits)
    bounds = [
        {"check": [glob.escape(check)], "dtype": [dtype], **bound}
        for (check, dtype, _), by_family in found.items()
        for bound in _scoped({family: _widest(each) for family, each in by_family.items()})
    ]
    bounds += sorted(by_kind, key=json.dumps)
    for key in ("input", f"{ARGS}0", f"{ARGS}1", "dtype", "check"):
        bounds = _merged(bounds, key)
    for bound in list(bounds):
        if any(other is not bound and _admits_all_of(other, bound) for other in bounds):
            bounds.remove(bound)
    return list(map(_written, bounds))


def _written(bound: Limits) -> Limits:
    table: Limits = {}
    for key, value in bound.items():
        if key.startswith(ARGS):
            table.setdefault("args", {})[key.removeprefix(ARGS)] = _intervals(value)
        else:
            table[key] = one_or_list(value) if isinstance(value, list) else value
    return table


def _intervals(spans: Iterable[Span]) -> list[dict[str, float]]:
    """Those that overlap become one."""
    joined: list[dict[str, float]] = []
    for low, high in sorted(spans):
        if joined and low <= joined[-1]["max"]:
            joined[-1]["max"] = max(joined[-1]["max"], high)
        else:
            joined.append({"min": low, "max": high})
    unlimited = {"min": -math.inf, "max": math.inf}
    return [{end: at for end, at in each.items() if at != unlimited[end]} or each for each in joined]


@cache
def _elementwise_functions() -> set[str]:
    modules = pkgutil.iter_modules(elementwise.__path__, f"{elementwise.__name__}.")
    tables = (getattr(importlib.import_module(module.name), "RULES", {}) for module in modules)
    return {function_of(name) for table in tables for name in table}


def _spans_by_argument(result: Result, check: str, group: Mapping[str, Any]) -> dict[str, list[Span]]:
    """For each argument that tells where the fault lies, if one does.

    Each is taken alone, so a fault that needs a relation, such as x near y, gets a wider bound than it needs.
    """
    is_primitive = result.suite == "lax" and not result.aspect and check == "values"
    if not is_primitive or result.primitive not in _elementwise_functions():
        return {}
    if result.dtype not in dtypes.INEXACT:
        return {}
    sizes = [dtypes.tiny(result.dtype) ** 0.5, 1, dtypes.huge(result.dtype) ** 0.5]
    landmarks = sizes if dtypes.kind(result.dtype) == "c" else [*sizes, *(-size for size in sizes)]
    found = {}
    for position, members in enumerate(group.get("args", [])):
        ranges = [each for each in members if isinstance(each, dict)]
        # Few or scattered failures fall elsewhere with another seed.
        is_dense = all(LEAST_MARGIN * each["count"] >= each["of"] for each in ranges)
        if not members or "nan" in members or not is_dense or (ranges and group["count"] < MANY_ELEMENTS):
            continue
        spans = [_span(each, dtypes.huge(result.dtype), is_sudden="observed" in group) for each in ranges]
        spans += [(0.0, 0.0)] if "zero" in members else []
        spans += [(-math.inf, -math.inf), (math.inf, math.inf)] if "inf" in members else []
        if not all(any(low <= mark <= high for low, high in spans) for mark in landmarks):
            found[f"{ARGS}{position}"] = spans
    return found


def _span(seen: Mapping[str, float], huge: float, *, is_sudden: bool) -> Span:
    """With a margin of several times the gap between failed values, which are drawn by their exponents."""
    near, far = sorted([abs(seen["min"]), abs(seen["max"])])
    gaps = (far / near) ** min(SPARE_ELEMENTS / seen["count"], 1)
    margin = (SUDDEN_MARGIN if is_sudden else LEAST_MARGIN) * gaps
    near, far = near / margin, far * margin
    if is_sudden:
        near, far = float(f"{near:.2g}"), float(f"{far:.2g}")
    else:
        near, far = float(f"{1 / _rounded_up(1 / max(near, 1e-300)):.1g}"), _rounded_up(far)
    near, far = near if near > 1e-300 else 0.0, far if far < huge / LEAST_MARGIN else math.inf
    return (near, far) if seen["min"] > 0 else (-far, -near)


def bounds_of_finding(extent: Sequence[Mapping[str, Any]]) -> list[Limits]:
    """Shrinking leaves plain values, so another campaign's errors are much like these."""
    by_kind = defaultdict(list)
    for group in extent:
        # Neither a share nor a unit of error carries over to another program.
        limits = {key: value for key, value in _limits(group).items() if key not in ("share", "error")}
        if not limits and "absolute" in group:
            limits = {"absolute": _with_margin(group["absolute"], group["count"])}
        by_kind[tuple((k, v if isinstance(v, str) else None) for k, v in limits.items())].append(limits)
    return [_widest(alike) or {"share": 1.0} for alike in by_kind.values()]


def is_by_kind(limits: Limits) -> bool:
    """Whether it admits only a lost NaN or infinity, or a zero of the other sign: the same in any dtype."""
    return "expected" in limits or limits.get("absolute") == 0


def _admits_all_of(wider: Limits, narrower: Limits) -> bool:
    """Two shares add up, so neither makes the other needless. A check's name alone admits no size."""

    def holds(key: str, value: Any) -> bool:
        if key.startswith(ARGS):
            return all(any(a <= low and high <= b for a, b in value) for low, high in narrower[key])
        if isinstance(value, list):
            return set(narrower[key]) <= set(value)
        return bool(narrower[key] == value if isinstance(value, str) else narrower[key] <= value)

    has_limit = any(not isinstance(value, list) for value in wider.values())
    return has_limit and "share" not in wider and all(k in narrower and holds(k, v) for k, v in wider.items())


def _limits(group: Mapping[str, Any]) -> Limits:
    limits: Limits = {key: group[key] for key in ("observed", "expected") if key in group}
    if "expected" in limits:
        # How many NaNs an input has is random, and each may be lost.
        return limits
    if group.get("observed") == "zero" and group.get("absolute") == [0, 0]:
        return limits | {"absolute": 0}
    slight = "relative" in group and _with_margin(group["relative"], group["count"]) <= GROSS
    gross = "error" not in group or ("absolute" in group and not slight)
    if "error" in group and "observed" not in group:
        limits["error"] = _with_margin(group["error"], group["count"])
    if "absolute" in group and (gross or "observed" in group):
        limits["absolute"] = _with_margin(group["absolute"], group["count"])
    share = (LEAST_MARGIN * group["count"] + SPARE_ELEMENTS) / group["of"]
    if (gross or "observed" in group) and share <= 0.5:
        limits["share"] = _rounded_up(share)
    # Values that are too far apart for a float can be admitted in no other way.
    return limits or ({"share": 1.0} if group.get("compared") else {})


def _is_misplaced(result: Result, check: str, group: Mapping[str, Any]) -> bool:
    """Whether an exact check met quite another value. Its distance is then the data's, not the fault's."""
    is_exact = tolerance_of(result, check) == 0
    return bool(is_exact and group.get("compared") and group.get("relative", [math.inf])[-1] > GROSS)


def dtypes_like(name: str) -> str:
    """A glob."""
    kinds = {"f": "*float*", "c": "complex*", "i": "*int*", "u": "*int*"}
    return kinds.get(dtypes.kind(name), name) if name in dtypes.ALL else glob.escape(name)


def _with_margin(sizes: Sequence[float], count: int) -> float:
    median, worst = sizes
    spread = worst / median if median else MOST_MARGIN
    least = LEAST_MARGIN if count >= MANY_ELEMENTS else SCALAR_MARGIN
    return _rounded_up(worst * min(max(spread, least), MOST_MARGIN))


def _rounded_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten, so that like limits are equal and can share a line."""
    if value == 0:
        return value
    if not 1e-300 < value < 1e308:
        return min(max(value, 1e-300), 1.79e308)
    power = math.floor(math.log10(value))
    return next(limit for digit in (1, 2, 5, 10) if (limit := float(f"{digit}e{power}")) >= value)


def _widest(alike: Sequence[Limits]) -> Limits:
    columns = {key: [limits[key] for limits in alike] for key in alike[0]}
    return {
        key: sorted(set().union(*column)) if key.startswith(ARGS) else max(column)
        for key, column in columns.items()
    }


def _scoped(by_family: Mapping[str, Limits]) -> Iterator[Limits]:
    """A plain loss of accuracy has one limit for all inputs, as another seed may make others fail."""
    plain = {family: each["error"] for family, each in by_family.items() if each.keys() == {"error"}}
    if plain:
        usual = OUTLYING * statistics.median_low(plain.values())
        plain = {family: error for family, error in plain.items() if error <= usual}
        yield {"error": max(plain.values())}
    for family, limits in by_family.items():
        if family not in plain:
            by_family_alone = family and not any(key.startswith(ARGS) for key in limits)
            yield {"input": [glob.escape(family)], **limits} if by_family_alone else limits


def _merged(bounds: Iterable[dict[str, Any]], key: str) -> list[dict[str, Any]]:
    """Joins the bounds that differ only in `key`."""
    merged: dict[str, dict[str, Any]] = {}
    for bound in bounds:
        first = merged.setdefault(json.dumps(bound | {key: key in bound}, sort_keys=True), dict(bound))
        if key in bound:
            first[key] = sorted({*first[key], *bound[key]})
    return list(merged.values())
