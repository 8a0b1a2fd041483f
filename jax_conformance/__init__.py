"""The public API: all that a suite, a comparator or a backend needs. See docs/writing-suites.md."""

import importlib
from typing import TYPE_CHECKING, Any

from jax_conformance import _links  # noqa: F401
from jax_conformance.harness.model import dtypes, inputs
from jax_conformance.harness.model.comparators import Accumulated, Close, Comparator, Exact, Residual, Ulp
from jax_conformance.harness.model.crossing import Crossing
from jax_conformance.harness.model.declarations import grid, harnesses
from jax_conformance.harness.model.inputs import families
from jax_conformance.harness.model.measures import Measure, at_most, holds
from jax_conformance.harness.model.records import Budget, Derivative, Harness, Raises, Requires, Spec
from jax_conformance.harness.semantics.registry import oracle_for, register_rule
from jax_conformance.harness.semantics.rule import Rule

if TYPE_CHECKING:
    from jax_conformance.harness.device.backend import Backend
    from jax_conformance.harness.device.backends.hosted import Hosted
    from jax_conformance.harness.device.choice import open_device
    from jax_conformance.harness.runs.checking import check

__all__ = [
    "Accumulated",
    "Backend",
    "Budget",
    "Close",
    "Comparator",
    "Crossing",
    "Derivative",
    "Exact",
    "Harness",
    "Hosted",
    "Measure",
    "Raises",
    "Requires",
    "Residual",
    "Rule",
    "Spec",
    "Ulp",
    "at_most",
    "check",
    "dtypes",
    "families",
    "grid",
    "harnesses",
    "holds",
    "inputs",
    "open_device",
    "oracle_for",
    "register_rule",
]


# These import JAX, which `--help` and `report` do without.
_IMPORTED_ON_USE = {
    "Backend": "device.backend",
    "Hosted": "device.backends.hosted",
    "check": "runs.checking",
    "open_device": "device.choice",
}


def __getattr__(name: str) -> Any:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.harness.{_IMPORTED_ON_USE[name]}"), name)
