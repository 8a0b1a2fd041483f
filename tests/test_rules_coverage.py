"""Whatever the suites cover, the interpreter can run."""

from jax_conformance.harness.semantics import graph, shards
from jax_conformance.harness.semantics.registry import built_in_rules
from tools.primitive_coverage import covered_on_page, exported

# `graph_of` puts the jaxpr of its solver in its place.
INLINED = (*graph.CALLS, "custom_linear_solve")


def test_every_covered_primitive_has_a_rule():
    # An older JAX lacks some, and those are taken to be named as they are exported.
    primitives = exported()
    names = {
        primitives[label].name if label in primitives else label.removeprefix("linalg.")
        for label in covered_on_page()
    }
    assert {"scatter-add", "svd"} <= names
    assert sorted(names - {*built_in_rules(), *graph.CONTROL_FLOW, *INLINED}) == []


def test_every_collective_has_a_rule():
    assert set(shards.COLLECTIVES) <= set(built_in_rules())
