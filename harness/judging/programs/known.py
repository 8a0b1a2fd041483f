"""Finds the limitation entries that fit the failure of one equation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.dtypes import NEEDS_X64
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.uses import function_of
from jax_conformance.harness.semantics.graph import Equation, Value
from jax_conformance.harness.tables.lookup import for_case, for_uses
from jax_conformance.harness.tables.schema import FATAL, Limitation


def main_value(equation: Equation) -> Value:
    """The operand whose dtype a table means."""
    by_results = equation.name == "select_n" or equation.bodies or not equation.inputs
    return equation.outputs[0] if by_results else equation.inputs[0]


def fitting(entries: Sequence[Limitation], equation: Equation, failure: Failure) -> list[Limitation]:
    """An entry's input families mean nothing here, so it fits by primitive, dtype, shape and bound."""
    found = (each for each in _about(entries, equation) if _for_any_input(each).excuses(failure))
    return list({entry.name: entry for entry in found}.values())


def _about(entries: Sequence[Limitation], equation: Equation) -> list[Limitation]:
    uses = {equation.name: [value.dtype_name for value in (*equation.inputs, *equation.outputs)]}
    entries = for_uses(entries, uses)
    params = {"shape": main_value(equation).shape}
    return [
        each for suite in ("lax", "linalg") for each in for_case(entries, _case(equation, suite, "", params))
    ]


def is_refused(entries: Sequence[Limitation], equation: Equation) -> bool:
    """Whether an entry says that the device gives no answer to any equation of this primitive and dtype."""
    refusals = [each for each in entries if each.expect in ("error", "skip", *FATAL) and not each.examples]
    clauses = (clause for each in _about(refusals, equation) for clause in each.match)
    return any(not clause.input and not clause.params for clause in clauses)


def about_constant(entries: Sequence[Limitation], equation: Equation, failure: Failure) -> list[Limitation]:
    """Entries for what a compiler makes of this very constant, as the last operand."""
    constant = equation.inputs[-1].constant if equation.inputs else None
    if constant is None or constant.shape or constant.dtype.kind != "f":
        return []
    # By its shortest digits, as a table spells it.
    case = _case(equation, "lax", "constant", {"y": float(str(constant))})
    about_it = (
        each for each in for_case(entries, case) if any("y" in clause.params for clause in each.match)
    )
    return [each for each in about_it if _for_any_input(each).excuses(failure)]


def _case(equation: Equation, suite: str, aspect: str, params: Mapping[str, Any]) -> Case:
    primitive = function_of(equation.name)
    dtype = main_value(equation).dtype_name
    return Case(
        id=f"{suite}.{primitive}.{dtype}.jit",
        suite=suite,
        primitive=primitive,
        aspect=aspect,
        dtype=dtype,
        variant="jit",
        x64=dtype in NEEDS_X64,
        params=params,
        tier="standard",
        declaration=None,  # type: ignore[arg-type]
    )


def _for_any_input(entry: Limitation) -> Limitation:
    bounds = entry.bounds and [replace(each, scope=replace(each.scope, input=())) for each in entry.bounds]
    return replace(entry, match=[replace(clause, input=()) for clause in entry.match], bounds=bounds)
