"""A CPU whose compiler fuses a wide operation with its neighbour, and gets that kernel wrong."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from defects import Defect, apply, width_of
from jax.extend import core

from jax_conformance import Backend

# A compiler picks its kernel by the shape. The faulty one is for this many contracted terms or more.
LEAST_WIDTH = 512
# A compiler inlines these before it fuses.
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_CONTROL_FLOW = ("scan", "while", "cond")


def _interpret(
    closed: Any, args: Sequence[Any], step: Callable[[core.JaxprEqn, list[Any]], Any]
) -> list[Any]:
    """Evaluates a jaxpr and the calls within it. `step` computes each of the other equations."""
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        if eqn.primitive.name in _CALLS:
            callee = eqn.params["jaxpr" if "jaxpr" in eqn.params else "call_jaxpr"]
            results = _interpret(callee, read(eqn.invars), step)
        else:
            with eqn.ctx.manager:
                results = step(eqn, read(eqn.invars))
            results = results if eqn.primitive.multiple_results else [results]
        values.update(zip(eqn.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _retraced(closed: Any, step: Callable[[core.JaxprEqn, list[Any]], Any]) -> Any:
    return jax.make_jaxpr(lambda *args: _interpret(closed, args, step))(*closed.in_avals)


def inlined(closed: Any) -> Any:
    return _retraced(closed, lambda eqn, operands: apply(eqn, *operands))


class FaultyFusion(Backend):
    """A CPU with `defect` where a wide `primitive` feeds a `neighbour` or is fed by one, in one program."""

    def __init__(self, primitive: str, neighbour: str, defect: Defect) -> None:
        super().__init__()
        self.primitive, self.neighbour, self.defect = primitive, neighbour, defect

    def has_faulty_kernel(self, eqn: core.JaxprEqn) -> bool:
        return eqn.primitive.name == self.primitive and width_of(eqn) >= LEAST_WIDTH

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        fused = self._fused(closed)
        if fused is closed:
            return super().compile(fn, args)

        def faulty(*args: Any) -> Any:
            results = core.jaxpr_as_fun(fused)(*jax.tree.leaves(args))
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        faulty.jit_options = getattr(fn, "jit_options", {})  # type: ignore[attr-defined]
        return super().compile(faulty, args)

    def _may_fuse(self, jaxpr: core.Jaxpr) -> bool:
        return any(
            self.has_faulty_kernel(eqn) or any(map(self._may_fuse, core.jaxprs_in_params(eqn.params)))
            for eqn in jaxpr.eqns
        )

    def _fused(self, closed: Any) -> Any:
        if type(closed) is tuple:
            return tuple(map(self._fused, closed))
        if not isinstance(closed, core.ClosedJaxpr) or not self._may_fuse(closed.jaxpr):
            return closed
        flat = inlined(closed)
        neighbours = [eqn for eqn in flat.jaxpr.eqns if eqn.primitive.name == self.neighbour]
        # By identity, since a literal has no hash.
        read = {id(atom) for eqn in neighbours for atom in eqn.invars}
        written = {id(atom) for eqn in neighbours for atom in eqn.outvars}
        products = {
            id(eqn.outvars[0])
            for eqn in filter(self.has_faulty_kernel, flat.jaxpr.eqns)
            if id(eqn.outvars[0]) in read or written.intersection(map(id, eqn.invars))
        }

        def step(eqn: core.JaxprEqn, operands: list[Any]) -> Any:
            if eqn.primitive.name in _CONTROL_FLOW:
                bodies = {name: self._fused(param) for name, param in eqn.params.items()}
                return apply(eqn.replace(params=bodies), *operands)
            if products.intersection(map(id, eqn.outvars)):
                return self.defect.product(eqn, operands)
            positions = [i for i, atom in enumerate(eqn.invars) if id(atom) in products]
            if positions and eqn.primitive.name == self.neighbour:
                return self.defect.epilogue(eqn, operands, positions[0])
            return apply(eqn, *operands)

        return _retraced(flat, step)
