"""Skips the steps that a loop repeats. Its counters, flags and constants are most of what a solver does."""

import math
from collections.abc import Hashable

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.equations import oracle_of
from jax_conformance.harness.semantics.graph import Equation
from jax_conformance.harness.semantics.interpreter import Step
from jax_conformance.harness.semantics.rule import Arrays, Unjudged
from jax_conformance.harness.semantics.rules import identities, shapes

# Over all of an equation's operands and results. With more, the arithmetic is the cost, and repeats are rare.
MOST_ELEMENTS = 256
MOST_REMEMBERED = 100_000


def remembering(step: Step, *, rounds_each_anew: bool = False) -> Step:
    """The same step, made once for equations of one signature on the same bits, and once for each equation.

    What a backward pass computes again then has the same rounding, as is usual. But a compiler may round each
    equation in its own way, and `rounds_each_anew` shares no step between equations that round.
    """
    known: dict[Hashable, Arrays] = {}
    # A number is quicker to hash than a signature.
    kinds: dict[Hashable, int] = {}
    kind_of: dict[Equation, int | None] = {}

    def remembered(equation: Equation, operands: Arrays) -> Arrays:
        if is_new := equation not in kind_of:
            alike = equation if rounds_each_anew and may_round(equation) else equation.signature
            kind_of[equation] = kinds.setdefault(alike, len(kinds)) if _is_worth_it(equation) else None
        if (kind := kind_of[equation]) is None:
            return step(equation, operands)
        key = kind, *[each.tobytes() for each in operands]
        if is_new or (results := known.get(key)) is None:
            if len(known) == MOST_REMEMBERED:
                known.clear()
            results = known[key] = step(equation, operands)
        return results

    return remembered


def may_round(equation: Equation) -> bool:
    only_moves = equation.name in shapes.RULES or equation.name in identities.RULES
    return not only_moves and any(dtypes.is_inexact(value.dtype) for value in equation.outputs)


def _is_worth_it(equation: Equation) -> bool:
    """One with no reference may have state, as `rng_uniform` has."""
    size = sum(math.prod(value.shape) for value in (*equation.inputs, *equation.outputs))
    try:
        return size <= MOST_ELEMENTS and oracle_of(equation).reference is not None
    except Unjudged:
        return False
