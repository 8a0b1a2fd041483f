"""Finds the limitation entries that fit the failure of one equation."""

from collections.abc import Sequence
from dataclasses import replace

from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.dtypes import NEEDS_X64
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.semantics.graph import Equation, Value
from jax_conformance.harness.tables.lookup import for_case
from jax_conformance.harness.tables.schema import Limitation

# Tables name the public function.
_FUNCTIONS = {
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
    **{f"reduce_window_{name}": "reduce_window" for name in ("sum", "max", "min")},
    "regularized_incomplete_beta": "betainc",
    "while": "while_loop",
    "geqrf": "qr",
}


def main_value(equation: Equation) -> Value:
    """The operand whose dtype a table means."""
    by_results = equation.name == "select_n" or equation.bodies or not equation.inputs
    return equation.outputs[0] if by_results else equation.inputs[0]


def fitting(entries: Sequence[Limitation], equation: Equation, failure: Failure) -> list[Limitation]:
    """An entry's input families mean nothing here, so it fits by primitive, dtype, shape and bound."""
    primitive, value = _FUNCTIONS.get(equation.name, equation.name.replace("-", "_")), main_value(equation)
    found: dict[str, Limitation] = {}
    for suite in ("lax", "linalg"):
        case = Case(
            id=f"{suite}.{primitive}.{value.dtype_name}.jit",
            suite=suite,
            primitive=primitive,
            aspect="",
            dtype=value.dtype_name,
            variant="jit",
            x64=value.dtype_name in NEEDS_X64,
            params={"shape": value.shape},
            tier="standard",
            declaration=None,  # type: ignore[arg-type]
        )
        found |= {
            each.name: each for each in for_case(entries, case) if _for_any_input(each).excuses(failure)
        }
    return list(found.values())


def _for_any_input(entry: Limitation) -> Limitation:
    bounds = entry.bounds and [replace(each, scope=replace(each.scope, input=())) for each in entry.bounds]
    return replace(entry, match=[replace(clause, input=()) for clause in entry.match], bounds=bounds)
