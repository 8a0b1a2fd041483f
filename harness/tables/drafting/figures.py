"""Drafts an `accuracy` entry for a function that is slightly off on ordinary arguments.

One figure then covers all that is built on the function, where bounds would have to list those cases.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.deviations import SLIGHT
from jax_conformance.harness.model.results import Result, Run
from jax_conformance.harness.semantics.widening import FUNCTIONS
from jax_conformance.harness.tables.drafting.clauses import one_or_list
from jax_conformance.harness.tables.drafting.drafts import draft_reason, slug
from jax_conformance.harness.tables.drafting.evidence import Evidence

ORDINARY = "typical"
# Of the ordinary arguments, so many must fail. A fault in a corner gets a bound, which is narrower.
LEAST_SHARE = 0.1
# The worst of many thousand elements changes little with the seed.
MARGIN = 1.5
# An input family that is this many times further off than the ordinary one has a fault of its own.
OUTLYING = 4
# In 16 bits even these few ULP are past `SLIGHT`.
FEW_ULPS = 8


def figure_entries(runs: Sequence[Run]) -> Iterator[tuple[str, dict[str, Any]]]:
    evidence, by_function = Evidence(runs), defaultdict[str, list[Result]](list)
    for result in evidence.results:
        if not result.passed_alone and not result.is_shared and _worst_ulps(result):
            by_function[result.primitive].append(result)
    for function, results in sorted(by_function.items()):
        # The worst of several runs comes last, and stays.
        figures = {each.dtype: _worst_ulps(each) for each in sorted(results, key=_worst_ulps)}
        ulps = {dtype: {function: float(f"{MARGIN * worst:.2g}")} for dtype, worst in figures.items()}
        yield (
            slug(f"{function}-accuracy"),
            {
                "match": {"device_kind": "*"},
                "expect": "accuracy",
                "ulps": ulps,
                "example": one_or_list(each.id for each in results),
                "reason": draft_reason(results[0].id, f"errors of up to {figures[results[0].dtype]:g} ULP"),
                "measured": evidence.title,
            },
        )


def _worst_ulps(result: Result) -> float:
    """0, unless this is a function's main case and it has lost accuracy throughout."""
    is_main = result.id == f"lax.{result.primitive}.{result.dtype}.jit"
    if not is_main or result.primitive not in FUNCTIONS or result.dtype not in dtypes.FLOAT:
        return 0
    slight = [
        (failure["inputs"], group)
        for failure in result.new_failures
        for group in failure.get("extent", ())
        if failure["check"] == "values" and _is_slight(group)
    ]
    ordinary = [group for inputs, group in slight if inputs == [ORDINARY]]
    if not ordinary or sum(group["count"] for group in ordinary) < LEAST_SHARE * ordinary[0]["of"]:
        return 0
    limit = OUTLYING * max(group["error"][-1] for group in ordinary)
    return float(max(worst for _, group in slight if (worst := group["error"][-1]) <= limit))


def _is_slight(group: Mapping[str, Any]) -> bool:
    if "observed" in group or not {"error", "relative"} <= group.keys():
        return False
    return bool(group["relative"][-1] <= SLIGHT or group["error"][-1] <= FEW_ULPS)
