"""Holds a drafted script to its case. One that computes something else would blame JAX wrongly."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import jax

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.call import Caller, Job, fingerprint
from jax_conformance.harness.judging.sources.program import Program, function_in
from jax_conformance.harness.model.errors import one_line
from jax_conformance.harness.model.recordings import Call
from jax_conformance.harness.model.records import Harness
from jax_conformance.harness.reduction.literals import Unprintable, param_source
from jax_conformance.harness.semantics.rule import Arrays


class Fidelity:
    """Runs a case's functions in its harness's context, and a draft with only what its script sets."""

    def __init__(self, harness: Harness, backend: Backend, mesh: jax.sharding.Mesh | None) -> None:
        self.harness, self.backend, self.mesh = harness, backend, mesh
        usual = dict(jax.config.values)
        with self.as_in_case():
            # An option that an import in the context defines has no usual value, and none in a script.
            self.config = {name: x for name, x in jax.config.values.items() if x != usual.get(name, x)}

    def config_lines(self) -> list[str]:
        return [f'jax.config.update("{name}", {param_source(x)})' for name, x in self.config.items()]

    def as_in_case(self) -> AbstractContextManager[Any]:
        return self.harness.context(self.backend) if self.harness.context else nullcontext()

    @contextmanager
    def _as_in_script(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, value in self.config.items():
                stack.callback(jax.config.update, name, jax.config.values[name])
                jax.config.update(name, value)
            yield

    def outputs_of_case(self, fn: Callable[..., Any], call: Program) -> Arrays:
        with self.as_in_case():
            return self._outputs(fn, call)

    def require_values(self, draft: Program, wanted: Arrays, output: int | None = None) -> None:
        """Raises Unprintable unless the draft gives these bits, in all its outputs or in that one."""
        with self._as_in_script():
            got = self._outputs(function_in(draft.source), draft)
        got = got if output is None else [got[output]]
        if _signature(got) != _signature(wanted) or fingerprint(got) != fingerprint(wanted):
            raise Unprintable("a call that gives other values than the case")

    def require_trace(self, draft: Program, fn: Callable[..., Any], args: Arrays) -> None:
        """For a call that gives no values. Raises Unprintable at a step that `fn` does not take."""
        with self.as_in_case():
            allowed = _steps(fn, args)
        with self._as_in_script():
            taken = _steps(function_in(draft.source), draft.args)
        if not taken <= allowed:
            raise Unprintable("a call that is traced unlike the case")

    def can_trace(self, fn: Callable[..., Any], args: Arrays) -> bool:
        try:
            with self.as_in_case():
                jax.eval_shape(fn, *args)
        except Exception:
            return False
        return True

    def _outputs(self, fn: Callable[..., Any], call: Program) -> Arrays:
        job = Job(fn, self.mesh, lambda args: call.specs) if self.mesh else Job(fn)
        recording = Caller(self.backend, job).call(Call(tuple(call.args)))
        if recording.error:
            raise Unprintable("a call that raises")
        return jax.tree.leaves(recording.outputs)


def _signature(arrays: Arrays) -> list[tuple[Any, ...]]:
    return [(x.shape, x.dtype) for x in arrays]


def _steps(fn: Callable[..., Any], args: Arrays) -> set[str]:
    """Each primitive with the types of its results, or else the error that ends the trace."""
    try:
        equations = jax.make_jaxpr(fn)(*args).eqns
    except Exception as error:
        return {one_line(error)}
    return {f"{each.primitive} {[result.aval for result in each.outvars]}" for each in equations}
