"""The public API: all that a suite, a comparator or a backend needs. See docs/writing-suites.md."""

from typing import TYPE_CHECKING, Any

from jax_conformance import _links  # noqa: F401
from jax_conformance.harness.model import dtypes, inputs
from jax_conformance.harness.model.comparators import Accumulated, Close, Comparator, Exact, Residual, Ulp
from jax_conformance.harness.model.declarations import grid, harnesses
from jax_conformance.harness.model.inputs import families
from jax_conformance.harness.model.measures import Measure, at_most, holds
from jax_conformance.harness.model.records import Budget, Derivative, Harness, Raises, Requires, Spec
from jax_conformance.harness.semantics.registry import oracle_for, register_rule
from jax_conformance.harness.semantics.rule import Rule

if TYPE_CHECKING:
    from jax_conformance.harness.backends.backend import Backend

__all__ = [
    "Accumulated",
    "Backend",
    "Budget",
    "Close",
    "Comparator",
    "Derivative",
    "Exact",
    "Harness",
    "Measure",
    "Raises",
    "Requires",
    "Residual",
    "Rule",
    "Spec",
    "Ulp",
    "at_most",
    "dtypes",
    "families",
    "grid",
    "harnesses",
    "holds",
    "inputs",
    "oracle_for",
    "register_rule",
]


def __getattr__(name: str) -> Any:
    if name != "Backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # It imports JAX, which `--help` and `report` do without.
    from jax_conformance.harness.backends.backend import Backend

    return Backend
