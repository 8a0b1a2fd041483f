"""Gives the verdict on a program that uses what its backend declares missing."""

from jax.extend import core

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.survey import survey, unsupported
from jax_conformance.harness.judging.programs.device import described
from jax_conformance.harness.judging.programs.findings import Findings
from jax_conformance.harness.judging.programs.tracing import Traced
from jax_conformance.harness.semantics.registry import KEY


def unsupported_findings(backend: Backend, traced: Traced) -> Findings | None:
    """None if the backend has all that the program uses. Nothing is compiled or run."""
    uses = dict(survey(core.jaxpr_as_fun(traced.jaxpr), traced.jaxpr.in_avals))
    # A survey does not look into lowerings.
    for equation in (each for each in traced.graph.walk() if each.within):
        names = {value.dtype_name for value in (*equation.inputs, *equation.outputs)} - {KEY}
        uses[equation.name] = sorted(names.union(uses.get(equation.name, ())))
    missing = unsupported(uses, backend)
    if traced.mesh and not set(traced.mesh.devices.flat) <= set(backend.devices):
        missing.append(f"a mesh of these {traced.mesh.size} devices")
    if not missing:
        return None
    return Findings(
        "undecided",
        "the program was not run",
        doubts=[f"the backend declares no support for {', '.join(missing)}"],
        device=described(backend),
    )
