"""A rule says what one jaxpr primitive computes, and how far off a device may be."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.model.comparators import Comparator, Exact
from jax_conformance.harness.model.measures import Measure

Arrays = Sequence[np.ndarray]
Tolerance = Comparator | Sequence[Comparator]


class Unjudged(Exception):
    """No rule can judge this equation. The message says why."""


@dataclass(frozen=True)
class Rule:
    """Each function is also given, by keyword, those of the equation's params that it names.

    It may name `operand_dtypes` too, since floats arrive widened to double or to long double. Other dtypes
    arrive unchanged, and typed PRNG keys as structured arrays.
    """

    # `reference(*operands)` gives the unrounded result, or several. Masked elements are left open by JAX.
    # None where all values are.
    reference: Callable[..., Any] | None
    # A comparator, one for each result, or a function of the params that gives either.
    # The default means correctly rounded. None where the contract alone judges.
    bound: Tolerance | Callable[..., Tolerance] | None = field(default_factory=Exact)
    _: KW_ONLY
    # `contract(operands, results)` yields measures of the device's results, where several are right.
    contract: Callable[..., Iterable[Measure]] | None = None
    # `align(exact, observed)` makes the same free choices as the device, such as the signs of eigenvectors.
    align: Callable[..., Sequence[Any]] | None = None
    # `noise(*operands)` is the size of a typical error, where the bound is a worst case far above that.
    # It is infinite where only some orders of evaluation overflow.
    noise: Callable[..., Any] | None = None


# One rule, or one for each set of kinds of the first operand, such as {"f": real, "iu": whole}.
Rules = Mapping[str, Rule | Mapping[str, Rule]]


@dataclass(frozen=True)
class Combiner:
    """What a rule is given for a param that is a jaxpr on scalars, such as the operator of a reduction."""

    # Applies to whole arrays, element by element, and gives a list.
    apply: Callable[..., Sequence[Any]]
    # The names of its equations, in order.
    primitives: tuple[str, ...]


@dataclass(frozen=True)
class Oracle:
    """A rule for one choice of dtypes and params. The first three fields are those of a `Harness`."""

    reference: Callable[..., Any] | None
    tolerance: Tolerance | None
    check: Callable[..., Iterable[Measure]] | None
    align: Callable[..., Sequence[Any]] | None
    noise: Callable[..., Any] | None
    # If a device's figures have widened the tolerance: the oracle before that, and their entries.
    usual: "Oracle | None" = None
    widened_by: frozenset[str] = frozenset()

    @classmethod
    def of(cls, rule: Rule, params: Mapping[str, Any]) -> "Oracle":
        def given(function: Callable[..., Any] | None) -> Any:
            return function and partial(function, **_named_by(function, params))

        tolerance = given(rule.bound)() if callable(rule.bound) else rule.bound
        return cls(
            given(rule.reference), tolerance, given(rule.contract), given(rule.align), given(rule.noise)
        )


def listed(results: Any) -> list[Any]:
    """One result or several, as a list."""
    return list(results) if isinstance(results, list | tuple) else [results]


def _named_by(function: Callable[..., Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """A NumPy function gets none: its keywords, such as `dtype`, mean other things."""
    if not inspect.isfunction(function.func if isinstance(function, partial) else function):
        return {}
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return dict(params)
    return {name: value for name, value in params.items() if name in parameters}
