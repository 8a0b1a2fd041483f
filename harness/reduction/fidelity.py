"""Holds a drafted script to its case. One that computes something else would blame JAX wrongly."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.judging.cases.subject import fingerprint
from jax_conformance.harness.judging.sources.program import Program, function_in
from jax_conformance.harness.model.errors import one_line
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
        places: Sequence[Any] = [self.backend.devices[0]] * len(call.args)
        if self.mesh:
            places = [NamedSharding(self.mesh, PartitionSpec(*spec)) for spec in call.specs]
        placed = [self.backend.put(x, place) for x, place in zip(call.args, places, strict=True)]
        outputs = self.backend.run(self.backend.compile(fn, placed), placed)
        return list(map(np.array, jax.tree.leaves(outputs)))


def _signature(arrays: Arrays) -> list[tuple[Any, ...]]:
    return [(x.shape, x.dtype) for x in arrays]


def _steps(fn: Callable[..., Any], args: Arrays) -> set[str]:
    """Each primitive with the types of its results, or else the error that ends the trace."""
    try:
        equations = jax.make_jaxpr(fn)(*args).eqns
    except Exception as error:
        return {one_line(error)}
    return {f"{each.primitive} {[result.aval for result in each.outvars]}" for each in equations}
