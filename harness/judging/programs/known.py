"""Finds the limitation entries that fit the failure of one equation.

A condition that cannot be checked for an equation keeps its clause, or its table of limits, from applying.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax import lax

from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.deviations import Deviation
from jax_conformance.harness.model.dtypes import NEEDS_X64
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.uses import any_glob, function_of
from jax_conformance.harness.semantics.graph import Equation, Graph, Value
from jax_conformance.harness.tables.bounds import within
from jax_conformance.harness.tables.classification import FAULT
from jax_conformance.harness.tables.layers import JAX_LAYER
from jax_conformance.harness.tables.lookup import for_case, for_uses
from jax_conformance.harness.tables.schema import FATAL, Limitation, Match

# In linear algebra, the first operand of every other primitive is a batch of matrices.
_ON_VECTORS = ("tridiagonal_solve", "lu_pivots_to_permutation")


def main_value(equation: Equation) -> Value:
    """The operand whose dtype a table means."""
    by_results = equation.name == "select_n" or equation.bodies or not equation.inputs
    return equation.outputs[0] if by_results else equation.inputs[0]


def fitting(entries: Sequence[Limitation], equation: Equation, failure: Failure) -> list[Limitation]:
    """Those that state the device's accuracy, if they are enough, or else those that record a fault."""
    about = _about(entries, equation, "", _sizes(equation))
    accuracy = [entry for entry in about if entry.expect == "assert"]
    return _excusing(accuracy, failure) or [e for e in _excusing(about, failure) if e.expect != "assert"]


def is_refused(entries: Sequence[Limitation], equation: Equation) -> bool:
    """Whether an entry says that the device gives no answer to any equation of this primitive and dtype."""
    refusals = [each for each in entries if each.expect in ("error", "skip", *FATAL) and not each.examples]
    clauses = (clause for each in _about(refusals, equation, "", _sizes(equation)) for clause in each.match)
    return any(not clause.input and not clause.params for clause in clauses)


def about_constant(entries: Sequence[Limitation], equation: Equation, failure: Failure) -> list[Limitation]:
    """Entries for what a compiler makes of this very constant, as the last operand."""
    constant = equation.inputs[-1].constant if equation.inputs else None
    if constant is None or constant.shape or constant.dtype.kind != "f":
        return []
    # By its shortest digits, as a table spells it.
    about = _about(entries, equation, "constant", {"y": float(str(constant))})
    return _excusing([each for each in about if any("y" in c.params for c in each.match)], failure)


def inherited_faults(entries: Sequence[Limitation], graph: Graph) -> dict[str, list[str]]:
    """By function: the entries for wrong values that it gives on any device, in a dtype that it has here."""
    faults = [
        e for e in entries if e.layer == JAX_LAYER and e.nature == FAULT and e.expect in ("wrong", "assert")
    ]
    types = defaultdict[tuple[str, str], set[str]](set)
    for equation in graph.walk():
        if equation.formula:
            types[equation.formula].update(value.dtype_name for value in equation.outputs)

    def is_about(clause: Match, suite: str, name: str) -> bool:
        has_dtype = any(any_glob(clause.fields.get("dtype", ("*",)), each) for each in types[suite, name])
        return "primitive" in clause.fields and clause.may_cover(suite, name) and has_dtype

    return {
        name: known
        for suite, name in sorted(types)
        if (known := [e.name for e in faults if any(is_about(clause, suite, name) for clause in e.match)])
    }


def _excusing(entries: Sequence[Limitation], failure: Failure) -> list[Limitation]:
    """One operand may reach into the ranges of several entries, so their bounds also count together."""
    # The failure names no input, so no clause or table with an `input` covers it.
    named = [entry for entry in entries if entry.names(failure.kind, (), failure.check)]
    if (alone := [entry for entry in named if entry.excuses(failure)]) or not failure.measure:
        return alone
    deviation = Deviation.of(failure.measure)
    if not within([limits for entry in named for limits in entry.limits_on(failure)], deviation):
        return []
    return [e for e in named if any(limits.admits(deviation).any() for limits in e.limits_on(failure))]


def _is_linalg(equation: Equation) -> bool:
    return hasattr(lax.linalg, f"{function_of(equation.name)}_p")


def _sizes(equation: Equation) -> dict[str, Any]:
    """The parameters that an equation has in common with the cases of its primitive."""
    shape, rank = main_value(equation).shape, 1 if equation.name in _ON_VECTORS else 2
    if not _is_linalg(equation):
        return {"shape": shape}
    return {"shape": shape[-rank:], "n": shape[-1], "batch": shape[:-rank]}


def _about(
    entries: Sequence[Limitation], equation: Equation, aspect: str, params: Mapping[str, Any]
) -> list[Limitation]:
    suite, primitive = "linalg" if _is_linalg(equation) else "lax", function_of(equation.name)
    used = [value.dtype_name for value in (*equation.inputs, *equation.outputs)]
    case = Case(
        # It fits only a glob that takes all of the function's cases.
        id=f"{suite}.{primitive}.",
        suite=suite,
        primitive=primitive,
        aspect=aspect,
        dtype=main_value(equation).dtype_name,
        variant="jit",
        # Narrow types do not show the mode.
        x64=any(dtype in NEEDS_X64 for dtype in used) or None,  # type: ignore[arg-type]
        params=params,
        tier="standard",
        declaration=None,  # type: ignore[arg-type]
    )

    def may_hold(exception: Match) -> bool:
        """Whether those of its conditions hold that can be checked."""
        return Match(
            {key: globs for key, globs in exception.fields.items() if key not in ("id", "aspect")},
            {name: values for name, values in exception.params.items() if name in params},
            exception.x64 if case.x64 else None,
        ).covers_case(case)

    def is_certain(clause: Match) -> bool:
        return not any(map(may_hold, clause.unless))

    return [
        replace(entry, match=kept, bounds=entry.bounds and [b for b in entry.bounds if is_certain(b.scope)])
        for entry in for_case(for_uses(entries, {equation.name: used}), case)
        if (kept := list(filter(is_certain, entry.match)))
    ]
