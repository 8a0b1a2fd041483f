"""Makes a harness from the rule of a primitive."""

from collections.abc import Callable, Mapping
from typing import Any

from jax import lax

from jax_conformance import Harness
from jax_conformance.harness.semantics.rule import Oracle


def judged_by(oracle: Oracle, fn: Callable[..., Any], inputs: Mapping[str, Any], **options: Any) -> Harness:
    assert oracle.tolerance is not None
    return Harness(fn, inputs, oracle.reference, oracle.tolerance, oracle.check, **options)


def reference_of(oracle: Oracle) -> Callable[..., Any]:
    assert oracle.reference is not None
    return oracle.reference


def with_precision(name: str, preferred: str | None = None) -> dict[str, Any]:
    """The params of a product, for a precision or an algorithm of that name."""
    precision = lax.DotAlgorithmPreset[name] if name.isupper() else (lax.Precision(name),) * 2
    return {"precision": precision, "preferred_element_type": preferred}
