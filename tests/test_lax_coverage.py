"""Every primitive that `jax.lax` exports is in some case's traced program, or has a reason why not."""

from contextlib import ExitStack
from functools import cache

import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive, jaxprs_in_params

from jax_conformance import Backend
from jax_conformance.harness.judging.cases.judge import as_declared
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.variants import Variant
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import TIER_ORDER
from jax_conformance.harness.semantics import graph, shards
from jax_conformance.harness.semantics.registry import built_in_rules

# How many cases of one name are traced before the search moves on.
ATTEMPTS = 12
LEFT_OUT = {
    "after_all": "It joins tokens, which order side effects and hold no value.",
    "create_token": "It makes a token, which holds no value.",
    "dce_sink": "It keeps its operand from being removed as dead code, and has no result.",
    "stage": "It hands a value to the current trace, and leaves nothing in the program.",
}


def exported():
    modules = {"": jax.lax, "linalg.": jax.lax.linalg}
    return {
        prefix + name.removesuffix("_p"): value
        for prefix, module in modules.items()
        for name, value in vars(module).items()
        if isinstance(value, Primitive)
    }


def _primitives_in(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive
        for inner in jaxprs_in_params(equation.params):
            yield from _primitives_in(inner)


@cache
def _cases_by_name():
    """Smoke cases come first."""
    found = {}
    for case in sorted(every_case(), key=lambda case: TIER_ORDER.index(case.tier)):
        found.setdefault(case.primitive, {})[case.id] = case
    return found


@cache
def _traced(name, case_id):
    """Nothing, for a case that this JAX cannot trace, or whose arguments are invalid."""
    case, backend = _cases_by_name()[name][case_id], Backend("cpu")
    harness = case.harness()
    if harness.raises:
        return frozenset()
    with ExitStack() as stack, np.errstate(all="ignore"):
        variant = Variant.of(Subject(case, harness, list(harness.inputs), seed=0))
        job = variant.job(backend)
        stack.enter_context(backend.scope(job.mesh))
        stack.enter_context(as_declared(variant.subject, backend))
        args = next(variant.calls()).args
        try:
            return frozenset(_primitives_in(jax.make_jaxpr(job.fn)(*args).jaxpr))
        except (AttributeError, NotImplementedError, OverflowError, TypeError, ValueError):
            return frozenset()


def reaches(name, primitive, attempts=ATTEMPTS):
    """Whether one of the first cases that `--only=name` selects has the primitive in its program."""
    return any(
        primitive in _traced(name, case_id) for case_id in list(_cases_by_name().get(name, ()))[:attempts]
    )


def _name_that_reaches(label, primitive):
    """Tries the names that are most like the primitive's first."""
    own = label.removeprefix("linalg.")
    names = sorted(
        _cases_by_name(), key=lambda name: (name != own, name not in own and own not in name, name)
    )
    for name in names:
        if reaches(name, primitive, ATTEMPTS if name in own or own in name else 1):
            return name
    return ""


def test_every_exported_primitive_is_either_covered_or_left_out():
    primitives = {label: each for label, each in exported().items() if label not in LEFT_OUT}
    assert len(primitives) > 100
    assert [label for label, each in primitives.items() if not _name_that_reaches(label, each)] == []


def test_every_covered_primitive_has_a_rule():
    names = {each.name for label, each in exported().items() if label not in LEFT_OUT}
    assert {"scatter-add", "svd"} <= names
    # `graph_of` puts the jaxpr of a linear solve's solver in its place.
    assert names - {*built_in_rules(), *graph.CONTROL_FLOW, *graph.CALLS, "custom_linear_solve"} == set()
    assert set(shards.COLLECTIVES) <= set(built_in_rules())


def test_the_trace_decides_and_not_the_name():
    assert reaches("scan", lax.rev_p), "in the loop's body"
    assert not reaches("transpose", lax.sort_p)
    assert not reaches("no_such_name", lax.sort_p)
